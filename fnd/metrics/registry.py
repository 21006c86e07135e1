"""The built-in metrics, and the registry."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fnd.metrics.base import Metric, MetricInput
from fnd.metrics.influence import Influence
from fnd.metrics.statistics import PRIOR_ERROR_COUNT, PairedInterval, compare_accuracies, compare_scores
from fnd.registry import Registry


class Accuracy(Metric):
    """Its paired test is McNemar's exact test, with Tango's interval."""

    name, title = "accuracy", "Accuracy"

    def compute_influence(self, metric_input: MetricInput) -> Influence:
        return Influence.from_correctness(metric_input.predicted == metric_input.labels)

    def compute_difference(self, first_score: Influence, second_score: Influence, groups: np.ndarray) -> PairedInterval:
        return compare_accuracies(first_score, second_score, groups)


@dataclass
class PerClassMetric(Metric):
    """Precision, recall or F1, averaged over classes.

    Attributes:
        statistic: The score of each class.
        average: `positive` (the positive class of two, or the mean of several), `macro`, `weighted` or a class's name.
        can_be_undefined: Whether the metric is undefined if a class's ratio is 0 / 0, under any seed. Otherwise that
            class scores 0.
    """

    name: str
    title: str
    statistic: Literal["precision", "recall", "f1"]
    average: str = "positive"
    can_be_undefined: bool = False

    def compute_influence(self, metric_input: MetricInput) -> Influence | None:
        weights = self._get_weights(metric_input)
        denominator_labels = metric_input.predicted if self.statistic == "precision" else metric_input.labels
        if self.can_be_undefined and not all((denominator_labels == label).any(axis=-1).all() for label in weights):
            return None
        influences = [self._compute_class_influence(metric_input, label) for label in weights]
        # An error changes the recall of its true class only, and the other statistics of the predicted class too. Among
        # many classes, the two changes in precision add up to about one class's.
        has_two_class_effect = self.statistic == "f1" or (
            self.statistic == "precision" and metric_input.label_schema.is_binary
        )
        return _average_influences(influences, list(weights.values()), 2 if has_two_class_effect else 1)

    def _get_weights(self, metric_input: MetricInput) -> dict[int, float]:
        schema = metric_input.label_schema
        if self.average == "weighted":
            return dict(
                enumerate(np.bincount(metric_input.labels, minlength=schema.class_count) / len(metric_input.labels))
            )
        if self.average not in ("positive", "macro"):
            return {schema.get_label(self.average): 1.0}
        labels = schema.positive_labels if self.average == "positive" else range(schema.class_count)
        return dict.fromkeys(labels, 1 / len(labels))

    def _compute_class_influence(self, metric_input: MetricInput, label: int) -> Influence:
        is_actual, is_predicted = metric_input.labels == label, metric_input.predicted == label
        true_positives = is_actual & is_predicted
        if self.statistic == "precision":
            return Influence.from_ratio(true_positives, is_predicted)
        if self.statistic == "recall":
            return Influence.from_ratio(true_positives, np.broadcast_to(is_actual, is_predicted.shape))
        return Influence.from_ratio(2.0 * true_positives, 1.0 * is_actual + is_predicted)


class BalancedAccuracy(Metric):
    """The mean recall of the classes that have test rows."""

    name, title = "balanced_accuracy", "Balanced accuracy"

    def compute_influence(self, metric_input: MetricInput) -> Influence:
        labels, predicted = metric_input.labels, metric_input.predicted
        recalls = [
            Influence.from_ratio(
                (labels == label) & (predicted == label), np.broadcast_to(labels == label, predicted.shape)
            )
            for label in np.unique(labels)
        ]
        return _average_influences(recalls, [1 / len(recalls)] * len(recalls), 1)


class MatthewsCorrelation(Metric):
    """Matthews' correlation coefficient, in Gorodkin's form for any number of classes. It is 0 for a constant answer."""

    name, title = "mcc", "MCC"

    def compute_influence(self, metric_input: MetricInput) -> Influence:
        return Influence.from_correlation(
            metric_input.labels, metric_input.predicted, metric_input.label_schema.class_count
        )


class RocAuc(Metric):
    """Of the positive class, or the mean of one-versus-rest. It needs class scores, and rows of every class."""

    name, title = "roc_auc", "ROC-AUC"

    def compute_influence(self, metric_input: MetricInput) -> Influence | None:
        if (
            metric_input.class_scores is None
            or len(np.unique(metric_input.labels)) < metric_input.label_schema.class_count
        ):
            return None
        labels = metric_input.label_schema.positive_labels
        influences = [
            Influence.from_ranking(metric_input.labels == label, metric_input.class_scores[:, :, label])
            for label in labels
        ]
        return _average_influences(influences, [1 / len(labels)] * len(labels), 1)

    def compute_difference(self, first_score: Influence, second_score: Influence, groups: np.ndarray) -> PairedInterval:
        # A misranked row moves by a uniform fraction of the ranking, whose mean square is a third.
        return compare_scores(first_score, second_score, groups, PRIOR_ERROR_COUNT / 3)


def _average_influences(
    influences: Sequence[Influence], weights: Sequence[float], max_changed_class_count: int
) -> Influence:
    """Return the weighted mean of per-class scores, of which one error changes at most `max_changed_class_count`."""
    weighted_changes = sorted(
        weight * influence.score_change_per_row for weight, influence in zip(weights, influences, strict=True)
    )
    values = np.average([influence.values for influence in influences], axis=0, weights=weights)
    return Influence(values, float(sum(weighted_changes[-max_changed_class_count:])))


METRICS = Registry[Metric](
    "metric",
    Accuracy(),
    PerClassMetric("precision", "Precision", "precision", can_be_undefined=True),
    PerClassMetric("recall", "Recall", "recall", can_be_undefined=True),
    PerClassMetric("f1", "F1", "f1"),
    PerClassMetric("macro_f1", "Macro-F1", "f1", "macro"),
    RocAuc(),
    BalancedAccuracy(),
    MatthewsCorrelation(),
)


def get_metric(name: str) -> Metric:
    """Return a registered metric, or a variant such as `recall:real` or `f1:weighted`, as paper files name them.

    A ratio of 0 / 0 counts as 0, which is the convention of scikit-learn and of the papers that use it.

    Raises:
        InputError: No metric has the name before the colon.
    """
    base_name, _, average = name.partition(":")
    metric = METRICS.get_entry(base_name)
    if isinstance(metric, PerClassMetric):
        return PerClassMetric(name, metric.title, metric.statistic, average or metric.average)
    return metric
