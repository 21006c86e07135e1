"""The outputs of the cells whose predictions were made elsewhere."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fnd.errors import InputError
from fnd.metrics.registry import METRICS
from fnd.models.base import PrecomputedPredictions, Predictions
from fnd.models.decision import DecisionRule, apply_decision_rule, tune_decision_rule
from fnd.models.imported.abstentions import convert_abstentions_to_errors
from fnd.runner.job import CellOutput
from fnd.runner.planning.plan import Cell
from fnd.storage.cell_record import Measurements, ReportedCosts


def attach_precomputed_outputs(cells: Sequence[Cell]) -> list[Cell]:
    """Give each cell of a precomputed model its predictions, or a skip reason if there are none for its split."""
    specs = {cell.model.name: cell.model for cell in cells if cell.model.traits.is_precomputed}
    sources = {name: spec.factory.open_predictions(spec) for name, spec in specs.items()}

    def attach_output(cell: Cell) -> Cell:
        if cell.split is None or cell.model.name not in sources:
            return cell
        if (predictions := sources[cell.model.name].read_predictions(cell.split)) is None:
            return replace(cell, is_timed=False, skip_reason="The file has no row of this split.")
        return replace(cell, is_timed=False, precomputed_output=_create_output(cell, *predictions))

    cells = list(map(attach_output, cells))
    for source in sources.values():
        source.require_all_predictions_used()
    return cells


def _create_output(cell: Cell, valid: PrecomputedPredictions | None, test: PrecomputedPredictions) -> CellOutput:
    split = cell.split
    assert split
    rule = _tune_rule(cell, valid, test) if cell.handles_imbalance else None

    def finalize_predictions(part: PrecomputedPredictions, part_name: str) -> Predictions:
        true_labels, class_count = split.parts[part_name]["label"].to_numpy(), split.label_schema.class_count
        predictions = apply_decision_rule(rule, part.predictions)
        return convert_abstentions_to_errors(predictions, part.is_abstention, true_labels, class_count)

    abstained_rows = sorted(split.test["row"].filter(test.is_abstention))
    return CellOutput(
        finalize_predictions(valid, "valid") if valid else None,
        finalize_predictions(test, "test"),
        Measurements(backend="made elsewhere", abstentions=len(abstained_rows), reported=_summarize_costs(test)),
        {"abstained_rows": abstained_rows} if abstained_rows else {},
        rule,
    )


def _tune_rule(cell: Cell, valid: PrecomputedPredictions | None, test: PrecomputedPredictions) -> DecisionRule:
    """Tune on the validation rows that have an answer. Raises `InputError` if either part lacks scores."""
    assert cell.split
    if valid is None or valid.predictions.scores is None or test.predictions.scores is None:
        raise InputError(
            f"{cell.model.name} sets `handle_imbalance`, which needs scores for the validation and test rows. "
            "Add them, or remove that key."
        )
    is_answered = ~valid.is_abstention
    answers = Predictions(valid.predictions.labels[is_answered], valid.predictions.scores[is_answered])
    true_labels = cell.split.valid["label"].to_numpy()[is_answered]
    return tune_decision_rule(cell.split.label_schema, METRICS[cell.metric], true_labels, answers)


def _summarize_costs(test: PrecomputedPredictions) -> ReportedCosts:
    costs = ReportedCosts(cost_per_million=None if test.costs is None else 1e6 * float(test.costs.mean()))
    if test.latencies_ms is None:
        return costs
    p50_ms, p95_ms = np.percentile(test.latencies_ms, [50, 95]).tolist()
    return replace(costs, latency_p50_ms=p50_ms, latency_p95_ms=p95_ms, latency_mean_ms=float(test.latencies_ms.mean()))
