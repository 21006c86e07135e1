"""A run's second stage: where the selected transformer truncates many texts, the selected classical model is fitted
again to the texts as that transformer reads them.
"""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl
import xxhash

from fnd.data.splits.protocols import DEFAULT_PROTOCOL
from fnd.data.splits.split import Split
from fnd.data.texts import Texts
from fnd.errors import UnavailableError
from fnd.logging_utils import logger
from fnd.metrics.selection import select_best_candidate
from fnd.models.factory import CLASSICAL_FAMILY, TRANSFORMER_FAMILY
from fnd.models.spec import ModelSpec
from fnd.runner.planning.plan import Cell, Plan
from fnd.storage.schema import TRUNCATED_PROTOCOL_INFO, Truncation, read_validation_score

MIN_TRUNCATED_FRACTION = 0.1  # of the test texts


def log_possible_refits(plan: Plan) -> None:
    """Name the corpora for which the results of `plan` may call for a refit."""
    cells = [cell for cell in plan.cells if cell.needs_fit and _is_eligible(cell)]
    classical_datasets = {cell.dataset for cell in cells if cell.model.family == CLASSICAL_FAMILY}
    datasets = dict.fromkeys(
        cell.dataset
        for cell in cells
        if cell.model.family == TRANSFORMER_FAMILY and cell.model.budget and cell.dataset in classical_datasets
    )
    if datasets:
        logger.info(
            f"If the selected transformer truncates at least {MIN_TRUNCATED_FRACTION:.0%} of the test texts of "
            f"{' or '.join(datasets)}, the selected classical model is then fitted again to the truncated texts, "
            f"untimed, under the protocol {TRUNCATED_PROTOCOL_INFO.name}. The estimates exclude that fit."
        )


def plan_refits(results: pl.DataFrame, cells_by_id: Mapping[str, Cell]) -> Plan:
    """Return the plan of the refits that `results` call for. `cells_by_id` has the cells of the first stage."""
    eligible_ids = [cell_id for cell_id, cell in cells_by_id.items() if _is_eligible(cell)]
    results = results.sort("dataset", "split_id", "model", "seed")  # their order depends on when each cell ended
    cells, splits, truncations = [], [], []
    for split_results in results.filter(pl.col("cell_id").is_in(eligible_ids), status="ok").partition_by("split_id"):
        transformer_results = _select_best_results(split_results, TRANSFORMER_FAMILY)
        classical_results = _select_best_results(split_results, CLASSICAL_FAMILY)
        if transformer_results is None or classical_results is None:
            continue
        transformer_row = transformer_results.row(0, named=True)
        if (transformer_row["truncated"] or 0) < MIN_TRUNCATED_FRACTION:
            continue
        transformer = cells_by_id[transformer_row["cell_id"]].model
        classical_cells = list(dict.fromkeys(cells_by_id[cell_id] for cell_id in classical_results["cell_id"]))
        logger.info(
            f"{transformer.name} truncates {transformer_row['truncated']:.0%} of the test texts of "
            f"{transformer_row['dataset']}, so {classical_cells[0].model.name} is also fitted to the truncated texts."
        )
        split, skip_reason = None, None
        try:
            split = _truncate_split(classical_cells[0], transformer)
        except UnavailableError as error:
            skip_reason = str(error)
        else:
            splits.append(split)
            truncations.append(
                Truncation(split_id=split.split_id, model=transformer.name, max_tokens=transformer_row["max_tokens"])
            )
        cells += [
            replace(
                cell,
                protocol=TRUNCATED_PROTOCOL_INFO.name,
                split=split,
                skip_reason=skip_reason,
                is_timed=False,
                precomputed_output=None,
            )
            for cell in classical_cells
        ]
    return Plan(tuple(cells), splits=tuple(splits), truncations=tuple(truncations))


def _is_eligible(cell: Cell) -> bool:
    return cell.protocol == DEFAULT_PROTOCOL and cell.paper is None


def _select_best_results(results: pl.DataFrame, family: str) -> pl.DataFrame | None:
    """Return the rows of `results`, one per seed, of the model of `family` that a verdict selects."""
    candidates = results.filter(family=family).partition_by("model", "epochs", "max_tokens")
    if len(candidates) == 1:
        return candidates[0]
    return select_best_candidate(candidates, lambda cells: read_validation_score(cells["model"][0], cells))


def _truncate_split(classical_cell: Cell, transformer: ModelSpec) -> Split:
    """Return the split of `classical_cell` with the texts that `transformer` reads. Raises `UnavailableError`."""
    baseline_split, protocol = classical_cell.split, TRUNCATED_PROTOCOL_INFO.name
    assert baseline_split
    if not classical_cell.needs_fit:
        raise UnavailableError("Its predictions were made elsewhere, so it cannot be fitted to the truncated texts.")
    train_rows, valid_rows, test_rows = (
        part.with_columns(text=pl.Series(transformer.factory.truncate_texts(transformer, Texts(part["text"]))))
        for part in baseline_split.parts.values()
    )
    split = replace(
        baseline_split,
        protocol=protocol,
        origin=f"{baseline_split.origin}, texts cut to what {transformer.name} reads",
        train=train_rows,
        valid=valid_rows,
        test=test_rows,
        baseline_split_id=baseline_split.split_id,
    )
    return replace(split, series=xxhash.xxh3_64_hexdigest(f"{protocol} {split.split_id}".encode()))
