"""Pairs each evaluation under distribution shift with the in-distribution evaluation of the same models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.data.splits.protocols import Aggregation
from fnd.metrics.base import Metric, MetricInput
from fnd.metrics.influence import Influence
from fnd.metrics.registry import METRICS
from fnd.metrics.statistics import ALPHA, Interval, differ_significantly


@dataclass(frozen=True)
class RobustnessComparison:
    """`shifted` has modified texts, other sources or another test corpus than `baseline`."""

    baseline: SplitEvaluation
    shifted: SplitEvaluation

    @property
    def absent_class_names(self) -> tuple[str, ...]:
        """The classes that the shifted test rows lack. Both sides are then compared on the other classes' rows."""
        return tuple(name for name, row_count in self.shifted.split.counts["test"].items() if not row_count)

    @property
    def metric(self) -> Metric:
        """The deciding metric, or accuracy if a class is absent, for which the other metrics are undefined."""
        return METRICS["accuracy"] if self.absent_class_names else self.shifted.metric

    @property
    def is_paired(self) -> bool:
        """Whether both sides test one fit on the same rows, so that their difference has a paired interval."""
        return self.shifted.split.variant is not None and self.shifted.rows["row"].equals(self.baseline.rows["row"])

    def find_baseline_result(self, result: ModelResult) -> ModelResult | None:
        """Return the result in `baseline` with the model and budget of `result`, or None.

        If `result` combines different models that were selected in each fold, return the selected one of its family.
        """
        if result.cells["model"].n_unique() > 1:
            return self.baseline.select_best_in_family(result.family)
        for candidate in self.baseline.model_results:
            if candidate.configuration_key == result.configuration_key:
                return candidate
        return None

    def compute_intervals(self, result: ModelResult) -> tuple[Interval, Interval] | None:
        """Return the baseline score and the shifted score of a `result` in `shifted`, or None if it lacks either."""
        baseline_result, metric = self.find_baseline_result(result), self.metric
        if not (baseline_result and baseline_result.has_metric(metric.name) and result.has_metric(metric.name)):
            return None
        shifted_interval = self.shifted.compute_interval(result, metric.name)
        if not self.absent_class_names:
            return self.baseline.compute_interval(baseline_result, metric.name), shifted_interval
        mask = np.isin(self.baseline.labels, self.shifted.labels)
        accuracy = Influence.from_correctness(baseline_result.predicted[:, mask] == self.baseline.labels[mask])
        return metric.compute_interval(accuracy, self.baseline.groups[mask]), shifted_interval

    def is_change_significant(self, result: ModelResult) -> bool:
        """Test the change of a `result` in `shifted` at 5%. Unless `is_paired`, the two sides count as independent."""
        baseline_result, intervals = self.find_baseline_result(result), self.compute_intervals(result)
        if not (baseline_result and intervals):
            return False
        if self.is_paired:
            return self.baseline.compute_difference(result, baseline_result, self.metric.name).p_value < ALPHA
        return differ_significantly(*intervals)

    def compute_constant_score(self) -> float:
        """Return the score of the best constant prediction on the shifted test rows."""
        schema, labels = self.shifted.split.label_schema, self.shifted.labels
        class_scores = np.zeros((len(labels), schema.class_count))
        metric_inputs = (
            MetricInput.from_one_seed(schema, labels, np.full(len(labels), label), class_scores)
            for label in range(schema.class_count)
        )
        return max(self.metric.compute_value(metric_input) or 0.0 for metric_input in metric_inputs)


def find_robustness_comparisons(evaluations: Sequence[SplitEvaluation]) -> list[RobustnessComparison]:
    """Pair each protocol with its baseline protocol, and each cross-corpus test with its fit's in-corpus test."""
    return [
        RobustnessComparison(candidate, shifted_evaluation)
        for shifted_evaluation in evaluations
        for candidate in evaluations
        if _is_baseline(candidate, shifted_evaluation)
    ]


def group_comparisons(comparisons: Sequence[RobustnessComparison]) -> list[list[RobustnessComparison]]:
    """Group the `comparisons` that test one fit under one protocol, and share their baseline scores. Others are alone."""
    groups: dict[tuple[object, ...], list[RobustnessComparison]] = {}
    for comparison in comparisons:
        shifted = comparison.shifted
        key = (comparison.baseline, shifted.protocol.name, comparison.metric.name, comparison.absent_class_names)
        groups.setdefault(key if shifted.protocol.aggregation is Aggregation.SHIFTED_TESTS else (shifted,), []).append(
            comparison
        )
    return list(groups.values())


def _is_baseline(candidate: SplitEvaluation, shifted_evaluation: SplitEvaluation) -> bool:
    split, shifted_split = candidate.split, shifted_evaluation.split
    if not split.dataset == split.test_dataset == shifted_split.dataset:
        return False
    if not shifted_evaluation.protocol.baseline:
        return split.series == shifted_split.series and shifted_split.test_dataset != shifted_split.dataset
    if split.protocol != shifted_evaluation.protocol.baseline:
        return False
    if shifted_split.baseline_split_id:
        return split.split_id == shifted_split.baseline_split_id
    has_baseline_rows = set(shifted_evaluation.rows["row"]) <= set(candidate.rows["row"])
    return candidate.row_limits == shifted_evaluation.row_limits and has_baseline_rows
