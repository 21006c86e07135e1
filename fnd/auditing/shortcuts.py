"""Scoring the audit's probes, and deciding which indicate a shortcut."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from fnd.auditing.probes import TEXT_PROBES
from fnd.data.splits.split import Split, SplitInfo
from fnd.metrics.base import MetricInput
from fnd.metrics.chance import compute_association_p_value
from fnd.metrics.influence import Influence
from fnd.metrics.registry import METRICS
from fnd.metrics.selection import ValidationScore, is_imbalanced, select_best_candidate
from fnd.metrics.statistics import ALPHA, Interval, apply_holm_correction
from fnd.storage.schema import TABLE_SCHEMAS

if TYPE_CHECKING:
    from fnd.auditing.runner import ProbeResult

MIN_REMOVED_ERROR_FRACTION = 0.25

# The columns of `audit.csv` with the estimate and the confidence limits of each metric.
_SCORE_COLUMNS = {"accuracy": ("accuracy", "low", "high")} | {
    name: (name, f"{name}_low", f"{name}_high") for name in ("balanced_accuracy", "macro_f1", "f1", "mcc")
}


def create_audit_table(split: Split, edition: str, results: Sequence["ProbeResult"]) -> pl.DataFrame:
    """Return a row of `audit.csv` for each of the probes' `results` on `split`.

    A probe is a shortcut if it scores significantly above the best constant classifier on the test rows, after Holm's
    correction, and removes at least `MIN_REMOVED_ERROR_FRACTION` of that classifier's errors. The score is accuracy, or
    balanced accuracy if the train or test rows are imbalanced, since a constant classifier then makes almost no errors.
    The test is McNemar's exact test for the former, and Fisher's for the latter.
    """
    has_imbalanced_part = any(is_imbalanced(split.info.counts[part].values()) for part in ("train", "test"))
    metric = METRICS["balanced_accuracy" if has_imbalanced_part else "accuracy"]
    labels, groups = split.test["label"].to_numpy(), split.test["group"].to_numpy()

    def compute_score(metric_name: str, part: str, predictions: np.ndarray) -> Influence:
        metric_input = MetricInput(
            split.label_schema, split.parts[part]["label"].to_numpy(), np.atleast_2d(predictions)
        )
        influence = METRICS[metric_name].compute_influence(metric_input)
        assert influence
        return influence

    constant_score = compute_score(metric.name, "test", np.full(len(labels), np.bincount(labels).argmax()))
    scores = [compute_score(metric.name, "test", probe_result.test_predictions) for probe_result in results]
    if has_imbalanced_part:  # a normal test has too little power on a handful of minority rows
        metric_inputs = (MetricInput(split.label_schema, labels, result.test_predictions) for result in results)
        p_values = [compute_association_p_value(metric_input, len(np.unique(groups))) for metric_input in metric_inputs]
    else:
        p_values = [metric.compute_p_value(score, constant_score, groups) for score in scores]
    rows = []
    for probe_result, score, p_value in zip(results, scores, apply_holm_correction(p_values), strict=True):
        row: dict[str, Any] = {
            "dataset": split.test_dataset,
            "probe": probe_result.probe,
            "detail": probe_result.detail,
            "shortcut": p_value < ALPHA and is_large_gain(score.mean - constant_score.mean, constant_score.mean),
            "split_id": split.split_id,
            "edition": edition,
            "subject": probe_result.subject,
            "metric": metric.name,
        }
        for name, columns in _SCORE_COLUMNS.items():
            interval = METRICS[name].compute_interval(
                compute_score(name, "test", probe_result.test_predictions), groups
            )
            row |= dict(zip(columns, (interval.estimate, interval.low, interval.high), strict=True))
        if probe_result.valid_predictions is not None:
            row["valid_accuracy"] = compute_score("accuracy", "valid", probe_result.valid_predictions).mean
            row["valid_score"] = compute_score(metric.name, "valid", probe_result.valid_predictions).mean
        rows.append(row)
    return pl.DataFrame(rows, schema=TABLE_SCHEMAS["audit.csv"])


def is_large_gain(
    gain: float, constant_score: float, min_removed_error_fraction: float = MIN_REMOVED_ERROR_FRACTION
) -> bool:
    """Return whether `gain` is positive, and removes `min_removed_error_fraction` of a constant classifier's errors."""
    return gain > 0 and gain >= min_removed_error_fraction * (1 - constant_score)


def get_probe_metric_name(probe: Mapping[str, Any]) -> str:
    """Return the metric that judged a row of `audit.csv`. Runs of formats 1 to 3 have none, and used accuracy."""
    return probe["metric"] or "accuracy"


def get_probe_interval(probe: Mapping[str, Any], metric_name: str) -> Interval | None:
    """Return the test score in a row of `audit.csv`, or None if the row does not have that metric."""
    columns = _SCORE_COLUMNS.get(metric_name)
    return Interval(*(probe[column] for column in columns)) if columns and probe[columns[0]] is not None else None


def get_probe_score(probe: Mapping[str, Any]) -> float:
    """Return the test score in a row of `audit.csv`, in the metric that judged it."""
    return float(probe[get_probe_metric_name(probe)])


def compute_constant_score(split: SplitInfo, metric_name: str) -> float:
    """Return the best constant classifier's `accuracy` or `balanced_accuracy` on the test rows of `split`."""
    if metric_name == "accuracy":
        return split.get_majority_class("test")[1]
    return 1 / sum(map(bool, split.counts["test"].values()))


def select_best_text_probe(audit_table: pl.DataFrame, split_ids: Sequence[str]) -> dict[str, Any] | None:
    """Return the row of `audit_table` for the text probe with the highest validation score, or None if it has none.

    With several `split_ids`, the probe is selected on the first, and its scores and intervals are averaged over all.
    """
    rows = audit_table.filter(pl.col("split_id").is_in(split_ids), pl.col("probe").is_in(list(TEXT_PROBES)))
    if rows.is_empty():
        return None
    rows = rows.with_columns(valid_score=pl.coalesce("valid_score", "valid_accuracy"))
    probe_rows = rows.filter(split_id=rows["split_id"][0]).to_dicts()
    best_probe = select_best_candidate(probe_rows, lambda probe: ValidationScore(probe["valid_score"])) or probe_rows[0]
    score_means = pl.mean(*(column for columns in _SCORE_COLUMNS.values() for column in columns))
    return rows.filter(probe=best_probe["probe"]).with_columns(score_means, pl.col("shortcut").all()).row(0, named=True)
