"""The card of a model that `fnd train` has fitted: its provenance, its scores and the audit's best probe."""

from collections.abc import Sequence
from datetime import date

from fnd.api.latency_budget import get_measured_latency_ms
from fnd.artifacts.manifest import Candidate, Card, Shortcut
from fnd.auditing.runner import probe_text
from fnd.auditing.shortcuts import (
    create_audit_table,
    get_probe_metric_name,
    get_probe_score,
    select_best_text_probe,
)
from fnd.data.corpus import Corpus
from fnd.data.splits.split import Split
from fnd.experiments.budget import format_budget_reductions
from fnd.metrics.base import Metric, MetricInput
from fnd.metrics.chance import resembles_constant
from fnd.models.base import Predictions
from fnd.runner.job import CellOutput
from fnd.runner.tasks import CellResult
from fnd.storage.cell_record import CellRecord

type ScoredCell = tuple[CellResult, CellRecord]


def create_card(
    saved_cell: ScoredCell, candidate_cells: Sequence[ScoredCell], metric: Metric, corpus: Corpus, command: str
) -> Card:
    """Return the card of `saved_cell`, which the deciding `metric` selected from `candidate_cells`."""
    result, record = saved_cell
    split, output = result.cell.split, result.outcome
    assert split and isinstance(output, CellOutput)
    test_input, groups = _create_metric_input(split, "test", output.test_predictions), split.test["group"].to_numpy()
    influence = metric.compute_influence(test_input)
    assert influence  # a savable model gives scores, and the test rows have every class
    interval = metric.compute_interval(influence, groups)
    return Card(
        model=record.model,
        date=date.today().isoformat(),
        command=command,
        corpus=corpus.info,
        split=split.info,
        text_columns=corpus.text_fields,
        candidates=tuple(_create_candidate(*cell, metric) for cell in candidate_cells),
        scores={name: value for name, value in record.scores.items() if value is not None},
        metric=metric.name,
        interval=(interval.low, interval.high),
        resembles_constant=resembles_constant(test_input, groups, influence if metric.name == "roc_auc" else None),
        shortcut=_find_shortcut(split, corpus),
        reduced=format_budget_reductions(record.reduced),
        packages=result.machine.packages,
    )


def _create_metric_input(split: Split, part: str, predictions: Predictions) -> MetricInput:
    labels = split.parts[part]["label"].to_numpy()
    return MetricInput.from_one_seed(split.label_schema, labels, predictions.labels, predictions.scores)


def _create_candidate(result: CellResult, record: CellRecord, metric: Metric) -> Candidate:
    """`record.valid_score` is not used: a run that was decided again was fitted with another metric than `metric`."""
    split, output, valid_score = result.cell.split, result.outcome, None
    if split and isinstance(output, CellOutput) and output.valid_predictions:
        valid_score = metric.compute_value(_create_metric_input(split, "valid", output.valid_predictions))
    return Candidate(
        name=record.model,
        status=record.status.value,
        reason=None if record.scores else record.reason,
        valid_score=valid_score,
        valid_accuracy=record.valid_accuracy,
        valid_roc_auc=record.valid_roc_auc,
        latency_ms=get_measured_latency_ms(record),
    )


def _find_shortcut(split: Split, corpus: Corpus) -> Shortcut:
    audit_table = create_audit_table(split, corpus.info.edition, probe_text([split])[split])
    probe = select_best_text_probe(audit_table, [split.split_id])
    assert probe
    return Shortcut(
        **{name: probe[name] for name in ("probe", "detail", "accuracy", "shortcut")},
        metric=get_probe_metric_name(probe),
        score=get_probe_score(probe),
    )
