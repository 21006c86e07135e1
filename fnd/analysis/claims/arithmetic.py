"""Checks that a paper's printed values are consistent with each other. It needs no corpus and no training."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fnd.analysis.claims.base import ClaimResult, PrintedValue
from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.data.splits.split import Leak
from fnd.experiments.claims import (
    ArithmeticCheck,
    ConfusionCounts,
    F1Check,
    MatrixCheck,
    PairCheck,
    ReplayCheck,
    SumCheck,
    ValuesClaim,
)
from fnd.experiments.paper import Paper
from fnd.metrics.base import MetricInput
from fnd.metrics.registry import get_metric


@dataclass(frozen=True)
class _CheckResult:
    """The paper's value and the value derived from its other numbers, each normalised and in the printed format."""

    printed_text: str
    reported_value: str
    derived_value: str
    derived_text: str
    is_consistent: bool
    reason: str

    @classmethod
    def from_score(
        cls, printed_value: PrintedValue, derived_value: float, is_consistent: bool, reason: str
    ) -> _CheckResult:
        return cls(
            printed_value.text,
            f"{printed_value.value:f}",
            f"{derived_value:.6f}",
            printed_value.format_value(derived_value),
            is_consistent,
            reason,
        )

    @classmethod
    def from_count(cls, printed_value: int, derived_value: int, reason: str) -> _CheckResult:
        return cls(
            f"{printed_value:,}",
            str(printed_value),
            str(derived_value),
            f"{derived_value:,}",
            printed_value == derived_value,
            reason,
        )


def evaluate_arithmetic(paper: Paper) -> Iterator[ClaimResult]:
    """Yield a result for each declared check, then for the implicit checks of each table of values.

    A table's F1 is checked against its precision and recall, and its accuracy against the model's confusion matrix.
    """
    results = [(check.claim, check.place, _run_check(check, paper)) for check in paper.arithmetic]
    for table in paper.values:
        results += _run_implicit_checks(paper, table)
    for claim, location, result in results:
        yield ClaimResult(
            paper=paper.name,
            claim=claim,
            kind="arithmetic",
            reported=result.reported_value,
            measured=result.derived_value,
            verdict="consistent" if result.is_consistent else "inconsistent",
            reason=result.reason,
            place=location,
            printed=result.printed_text,
            shown=result.derived_text,
        )


def _run_implicit_checks(paper: Paper, table: ValuesClaim) -> Iterator[tuple[str, str, _CheckResult]]:
    """Yield the claim, the location in the paper and the result of each check that `table` implies."""
    for model_name, printed_texts in table.rows.items():
        row = {
            metric: PrintedValue(text)
            for metric, text in zip(table.columns.values(), printed_texts, strict=True)
            if text
        }
        if "accuracy" in row:
            for check in _create_matrix_checks(paper, table, model_name, row["accuracy"]):
                yield check.claim, check.place, _check_matrix(check)
        for class_name in FAKE_NEWS_LABELS.names:
            precision, recall, f1 = (row.get(f"{metric}:{class_name}") for metric in ("precision", "recall", "f1"))
            if precision and recall and f1:
                claim = f"{model_name}: F1 follows from precision and recall"
                yield claim, table.place, _check_f1(precision, recall, f1)


def _create_matrix_checks(
    paper: Paper, table: ValuesClaim, model_name: str, accuracy: PrintedValue
) -> Iterator[MatrixCheck]:
    declared_checks = {(check.counts, check.figure) for check in paper.arithmetic if isinstance(check, MatrixCheck)}
    for matrix in paper.confusion:
        is_same_model = (matrix.recipe, matrix.model) == (table.recipe, model_name)
        if is_same_model and (matrix.counts, accuracy.text) not in declared_checks:
            yield MatrixCheck(
                claim=f"{model_name}: the confusion matrix gives its accuracy",
                place=f"{matrix.place} and {table.place}",
                check="matrix",
                counts=matrix.counts,
                figure=accuracy.text,
            )


def _run_check(check: ArithmeticCheck, paper: Paper) -> _CheckResult:
    if isinstance(check, MatrixCheck):
        return _check_matrix(check)
    if isinstance(check, SumCheck):
        return _check_sum(check)
    if isinstance(check, F1Check):
        return _check_f1(PrintedValue(check.precision), PrintedValue(check.recall), PrintedValue(check.figure))
    if isinstance(check, ReplayCheck):
        return _check_replayed_split(check, paper)
    return _check_pair(check)


def _check_matrix(check: MatrixCheck) -> _CheckResult:
    printed_value = PrintedValue(check.figure)
    value = get_metric(check.measure).compute_value(_create_metric_input(check.counts))
    assert value is not None
    matrix = [list(row) for row in check.counts]
    reason = f"The matrix {matrix} gives {printed_value.format_value(value)} for {check.measure}."
    return _CheckResult.from_score(printed_value, value, printed_value.overlaps_range(value, value), reason)


def _create_metric_input(counts: ConfusionCounts) -> MetricInput:
    """Return labels and predictions that have the confusion matrix `counts`, whose first class is fake."""
    repeat_counts = np.ravel(counts)
    labels, predicted_labels = np.repeat([1, 1, 0, 0], repeat_counts), np.repeat([1, 0, 1, 0], repeat_counts)
    return MetricInput.from_one_seed(FAKE_NEWS_LABELS, labels, predicted_labels)


def _check_sum(check: SumCheck) -> _CheckResult:
    sum_expression = " + ".join(f"{term:,}" for term in check.parts)
    return _CheckResult.from_count(check.total, sum(check.parts), f"{sum_expression} = {sum(check.parts):,}.")


def _check_pair(check: PairCheck) -> _CheckResult:
    first_value, second_value = map(PrintedValue, check.figures)
    if check.check == "same":
        is_consistent = first_value.overlaps_range(*second_value.bounds)
        verb = "can" if is_consistent else "cannot"
        reason = f"{first_value.text} and {second_value.text} {verb} be one value, rounded or truncated."
    else:
        # Values of equal precision were rounded in the same way, which preserves their order.
        is_consistent = first_value.bounds[1] > second_value.bounds[0] and (
            first_value.value >= second_value.value or first_value.exponent != second_value.exponent
        )
        reason = f"{first_value.text} {'can be' if is_consistent else 'is not'} above {second_value.text}."
    return _CheckResult(
        first_value.text, f"{first_value.value:f}", f"{second_value.value:f}", second_value.text, is_consistent, reason
    )


def _check_f1(precision: PrintedValue, recall: PrintedValue, f1: PrintedValue) -> _CheckResult:
    low, high = map(_compute_harmonic_mean, precision.bounds, recall.bounds, strict=True)
    is_consistent = f1.overlaps_range(low, high)
    value = _compute_harmonic_mean(float(precision.value), float(recall.value))
    conclusion = (
        "which agrees within the printed digits" if is_consistent else "so the three are not scores of one class"
    )
    reason = f"The harmonic mean of {precision.text} and {recall.text} is {f1.format_value(value)}, {conclusion}."
    return _CheckResult.from_score(f1, value, is_consistent, reason)


def _compute_harmonic_mean(first_value: float, second_value: float) -> float:
    return (
        2 * first_value * second_value / (first_value + second_value) if first_value > 0 and second_value > 0 else 0.0
    )


def replay_split(check: ReplayCheck, paper: Paper) -> tuple[int, Leak | None]:
    """Replay a recipe's split on row numbers. Return the count that `check` is about, and any repeated test rows."""
    labels = np.repeat([FAKE_NEWS_LABELS.get_label(name) for name in check.rows], list(check.rows.values()))
    train_indices, test_indices = paper.recipes[check.recipe].split.split_indices(labels)
    part_labels = labels[train_indices if check.part == "train" else test_indices]
    row_count = int((part_labels == FAKE_NEWS_LABELS.get_label(check.label)).sum())
    leaked_row_count = int(np.isin(test_indices, train_indices).sum())
    if not leaked_row_count:
        return row_count, None
    return row_count, Leak(code="repeated_rows", row_count=leaked_row_count, test_row_count=len(test_indices))


def _check_replayed_split(check: ReplayCheck, paper: Paper) -> _CheckResult:
    row_count, leak = replay_split(check, paper)
    reason = f"Replaying the split on {sum(check.rows.values()):,} row numbers gives {row_count:,}."
    if leak:
        reason += f" In the replay, {leak.row_count:,} of the {leak.test_row_count:,} test rows are also train rows."
    return _CheckResult.from_count(check.count, row_count, reason)
