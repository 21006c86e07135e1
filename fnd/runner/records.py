"""Converting the result of a cell to its rows in the run's tables."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from fnd.data.splits.split import Split
from fnd.experiments.budget import list_budget_reductions
from fnd.metrics.base import MetricInput, compute_positive_scores
from fnd.models.base import Predictions
from fnd.runner.job import CellOutput
from fnd.runner.pairing import compute_fit_digests
from fnd.runner.planning.plan import Cell
from fnd.runner.scoring import Scorer
from fnd.runner.tasks import CellResult, Failure
from fnd.storage.cell_record import CellRecord
from fnd.storage.codes import ReasonCode, Status, describe_missing_costs
from fnd.storage.run import Run
from fnd.storage.schema import TABLE_SCHEMAS, create_results_table

_UNOFFICIAL_EDITIONS = ("demonstration", "subset", "variant")  # least official first


def create_planned_record(cell: Cell, editions: Mapping[str, str]) -> CellRecord:
    """Return the record of `cell` before it runs. `editions` has each corpus's edition, by its name."""
    split, budget = cell.split, cell.model.budget
    test_dataset = split.test_dataset if split else cell.dataset
    # A score across two corpora is only as official as the less official one.
    corpus_editions = [editions.get(test_dataset), editions.get(cell.dataset)]
    record = CellRecord(
        dataset=cell.dataset,
        test_dataset=test_dataset,
        protocol=cell.protocol,
        paper=cell.paper,
        model=cell.model.name,
        like=cell.model.like,
        family=cell.model.family,
        epochs=budget.epochs if budget else None,
        max_tokens=budget.max_tokens if budget else None,
        seed=cell.seed,
        selection_metric=cell.metric,
        edition=next((name for name in _UNOFFICIAL_EDITIONS if name in corpus_editions), corpus_editions[0]),
        status=Status.PLANNED if cell.is_runnable else Status.SKIPPED,
        reason=cell.skip_reason,
        reason_code=None if cell.is_runnable else ReasonCode.UNAVAILABLE,
    )
    if split is None:
        return record
    return replace(
        record,
        fold=split.fold,
        variant=split.variant,
        split_id=split.split_id,
        broken_rules=split.violations,
        n_train=len(split.train),
        n_valid=len(split.valid),
        n_test=len(split.test),
    )


def create_record(cell_id: str, result: CellResult, editions: Mapping[str, str], scorer: Scorer) -> CellRecord:
    """Score a cell that has ended, and return its row of `results.csv`."""
    cell, outcome, split = result.cell, result.outcome, result.cell.split
    record = replace(
        create_planned_record(cell, editions),
        cell_id=cell_id,
        machine=result.machine.name,
        threads=result.machine.threads if cell.is_timed else None,
        train_device=result.device,
    )
    if isinstance(outcome, Failure):
        return replace(record, status=outcome.status, reason=outcome.reason, reason_code=outcome.code)
    assert split
    valid_scores = (
        _score_part(scorer, split, "valid", outcome.valid_predictions)
        if outcome.valid_predictions and len(split.valid)
        else {}
    )
    reason_code = _get_missing_cost_code(result, outcome)
    return replace(
        record,
        status=Status.OK,
        reason=describe_missing_costs((reason_code, cell.model.name)) if reason_code else None,
        reason_code=reason_code,
        scores=_score_part(scorer, split, "test", outcome.test_predictions),
        valid_accuracy=valid_scores.get("accuracy"),
        valid_roc_auc=valid_scores.get("roc_auc"),
        valid_score=valid_scores.get(cell.metric),
        threshold=outcome.decision_rule.threshold if outcome.decision_rule else None,
        measurements=outcome.measurements,
        reduced=list_budget_reductions(split.info, record.epochs, record.max_tokens, outcome.measurements.truncated),
    )


def add_results(run: Run, results: Mapping[str, CellResult], scorer: Scorer) -> Run:
    """Return `run` with `results`, which are keyed by cell ID, in place of any rows of `results.csv` with those IDs."""
    records = [create_record(cell_id, result, run.record.editions, scorer) for cell_id, result in results.items()]
    predictions, valid_predictions, details = [run.predictions], [run.valid_predictions], [run.details]
    for cell_id, result in results.items():
        if isinstance(output := result.outcome, CellOutput) and (split := result.cell.split):
            predictions.append(_tabulate_predictions(cell_id, split, "test", output.test_predictions))
            fit_details = {"decision_rule": output.decision_rule.model_dump()} if output.decision_rule else {}
            fit_details |= compute_fit_digests(output)
            details.append(pl.DataFrame({"cell_id": [cell_id], "json": [json.dumps(output.details | fit_details)]}))
            if output.valid_predictions and len(split.valid):
                valid_predictions.append(_tabulate_predictions(cell_id, split, "valid", output.valid_predictions))
    return replace(
        run,
        results=pl.concat([remove_results(run, list(results)).results, create_results_table(records)], how="diagonal"),
        predictions=pl.concat(predictions),
        valid_predictions=pl.concat(valid_predictions),
        details=pl.concat(details),
    )


def remove_results(run: Run, cell_ids: Sequence[str]) -> Run:
    """Return `run` without these cells' rows of `results.csv`."""
    return replace(run, results=run.results.remove(pl.col("cell_id").is_in(cell_ids)))


def _score_part(scorer: Scorer, split: Split, part: str, predictions: Predictions) -> dict[str, float | None]:
    labels = split.parts[part]["label"].to_numpy()
    return scorer.compute_scores(
        MetricInput.from_one_seed(split.label_schema, labels, predictions.labels, predictions.scores)
    )


def _get_missing_cost_code(result: CellResult, output: CellOutput) -> ReasonCode | None:
    traits = result.cell.model.traits
    if traits.is_precomputed:
        return ReasonCode.IMPORTED_PREDICTIONS
    if output.measurements.train_seconds is None:
        return ReasonCode.ACCURACY_ONLY
    if not result.cell.is_profiled and output.measurements.cpu.latency_p50_ms is None:
        return ReasonCode.SHARED_FIT
    if result.device not in (None, "cpu"):
        return ReasonCode.CPU_ONLY_BACKEND if output.measurements.gpu.latency_p50_ms is None else None
    if traits.uses_gpu:
        return ReasonCode.NO_GPU
    return ReasonCode.CUSTOM_CODE if traits.is_custom else ReasonCode.CPU_ONLY_MODEL


def _tabulate_predictions(cell_id: str, split: Split, part: str, predictions: Predictions) -> pl.DataFrame:
    schema, rows = split.label_schema, split.parts[part]
    scores = np.eye(schema.class_count)[predictions.labels] if predictions.scores is None else predictions.scores
    class_names = np.array(schema.names)
    columns = {
        "cell_id": cell_id,
        "row": rows["row"],
        "label": class_names[rows["label"].to_numpy()],
        "predicted": class_names[predictions.labels],
        "score": compute_positive_scores(scores) if schema.is_binary else scores.max(axis=1),
        "class_scores": None if schema.is_binary else scores.tolist(),
    }
    return pl.DataFrame(columns, schema=TABLE_SCHEMAS["predictions.parquet"]).sort("row", maintain_order=True)
