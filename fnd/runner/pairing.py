"""Detecting a model whose stage is not the fit that the stage's own cell reports.

A stage is fitted again on a cluster, or when a model is added to a finished run. On a GPU, or on other hardware, that
fit may differ from the first.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import xxhash

from fnd.logging_utils import logger
from fnd.models.base import Predictions
from fnd.runner.job import CellOutput
from fnd.runner.planning.plan import Cell
from fnd.storage.codes import ReasonCode, describe_missing_costs
from fnd.storage.run import Run

_FIT_KEY, _STAGES_KEY = "fit_digest", "stage_digests"


def compute_fit_digests(output: CellOutput) -> dict[str, Any]:
    """Return entries for a cell's details: hashes of the validation labels that its fit and its stages predict."""
    digests: dict[str, Any] = {_FIT_KEY: _hash_labels(output.valid_predictions)} if output.valid_predictions else {}
    stage_digests = list(map(_hash_labels, output.stage_valid_predictions))
    return digests | ({_STAGES_KEY: stage_digests} if stage_digests else {})


def mark_refitted_stages(run: Run, cells_by_id: Mapping[str, Cell]) -> Run:
    """Give the reason `STAGE_REFITTED` to each finished cell that has such a stage, and log a warning."""
    if not any(cell.model.stages for cell in cells_by_id.values()):
        return run
    details_by_id = {cell_id: json.loads(text) for cell_id, text in run.details.rows() if cell_id in cells_by_id}
    digests = {cells_by_id[cell_id].fit_key: details.get(_FIT_KEY) for cell_id, details in details_by_id.items()}
    reasons_by_id = {}
    for cell_id, details in details_by_id.items():
        cell = cells_by_id[cell_id]
        stage_digests = zip(cell.stage_cells, details.get(_STAGES_KEY, ()), strict=True)
        if any(digests.get(stage_cell.fit_key, digest) != digest for stage_cell, digest in stage_digests):
            reasons_by_id[cell_id] = describe_missing_costs((ReasonCode.STAGE_REFITTED, cell.model.name))
    for reason in dict.fromkeys(reasons_by_id.values()):
        logger.warning(reason)
    codes_by_id = dict.fromkeys(reasons_by_id, ReasonCode.STAGE_REFITTED.value)
    columns = {
        name: pl.col("cell_id").replace_strict(values, default=pl.col(name), return_dtype=pl.String)
        for name, values in (("reason", reasons_by_id), ("reason_code", codes_by_id))
    }
    return replace(run, results=run.results.with_columns(**columns)) if reasons_by_id else run


def _hash_labels(predictions: Predictions) -> str:
    return xxhash.xxh3_64_hexdigest(predictions.labels.astype(np.int64).tobytes())
