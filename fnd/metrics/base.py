"""The interface of a metric."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fnd.data.labels import LabelSchema
from fnd.metrics.influence import Influence
from fnd.metrics.statistics import Interval, PairedInterval, compare_scores, compute_score_interval

_PROBABILITY_TOLERANCE = 1e-5  # of a row's sum, which may come from fp32


@dataclass(frozen=True)
class MetricInput:
    """One model's predictions on one set of rows, for one or more seeds.

    Attributes:
        label_schema: The classes.
        labels: The true labels, in the shape (rows).
        predicted: The predicted labels, in the shape (seeds, rows).
        class_scores: A score per class in the shape (seeds, rows, classes), or None if the model gives only labels.
            For two classes, column 1 is the stored `score` and column 0 is its negation.
    """

    label_schema: LabelSchema
    labels: np.ndarray
    predicted: np.ndarray
    class_scores: np.ndarray | None = None

    @classmethod
    def from_one_seed(
        cls,
        label_schema: LabelSchema,
        labels: np.ndarray,
        predicted_labels: np.ndarray,
        class_scores: np.ndarray | None = None,
    ) -> MetricInput:
        """Add the seed axis to a model's output, and give binary `class_scores` the form that a run stores."""
        if class_scores is not None and label_schema.is_binary:
            class_scores = np.outer(compute_positive_scores(class_scores), [-1, 1])
        return cls(label_schema, labels, predicted_labels[None], None if class_scores is None else class_scores[None])


def are_probabilities(class_scores: np.ndarray) -> bool:
    """Tell whether each row of `class_scores` is a probability distribution."""
    row_sums = class_scores.sum(axis=1)
    return bool(np.allclose(row_sums, 1, rtol=0, atol=_PROBABILITY_TOLERANCE) and (class_scores >= 0).all())


def compute_positive_scores(class_scores: np.ndarray) -> np.ndarray:
    """Reduce two scores per row to one that ranks the rows by their preference for class 1.

    That is column 1 itself for probabilities and for symmetric margins. Otherwise, as for logits, only the difference
    within a row is meaningful.
    """
    if are_probabilities(class_scores):
        return class_scores[:, 1]
    positive_scores: np.ndarray = (class_scores[:, 1] - class_scores[:, 0]) / 2
    return positive_scores


class Metric(ABC):
    """A score of at most 1, where higher is better. Its value, interval and test all follow from its influence.

    Attributes:
        name: Its column in `results.csv`, and its key in `METRICS`.
        title: Its heading in reports.
    """

    name: str
    title: str

    @abstractmethod
    def compute_influence(self, metric_input: MetricInput) -> Influence | None:
        """Decompose the score by test row, or return None if it is undefined for `metric_input`."""

    def compute_value(self, metric_input: MetricInput) -> float | None:
        """Return the score averaged over seeds, or None if it is undefined for `metric_input`."""
        influence = self.compute_influence(metric_input)
        return None if influence is None else influence.mean

    def compute_interval(self, influence: Influence, groups: np.ndarray) -> Interval:
        """Return the score with its 95% interval. `groups` has each row's group of near duplicates."""
        return compute_score_interval(influence, groups)

    def compute_difference(self, first_score: Influence, second_score: Influence, groups: np.ndarray) -> PairedInterval:
        """Return the paired interval and test of two models' scores on the same rows."""
        return compare_scores(first_score, second_score, groups)

    def compute_p_value(self, first_score: Influence, second_score: Influence, groups: np.ndarray) -> float:
        """Return the two-sided p-value of `compute_difference`."""
        return self.compute_difference(first_score, second_score, groups).p_value
