"""A score as the mean of one value per test row, so that one method gives intervals and tests for every metric.

For accuracy the value is 1 or 0. For the others it is the score plus the row's influence on it: the delta method for
ratios, and the placement values of DeLong, DeLong and Clarke-Pearson (1988) for ROC-AUC.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata


@dataclass(frozen=True)
class Influence:
    """A score, decomposed by test row.

    Attributes:
        values: A row per seed and a column per test row. The mean of a row is that seed's score.
        score_change_per_row: How much one more misclassified test row can change the score.
        min_value: The lowest possible score. The highest is 1.
    """

    values: np.ndarray
    score_change_per_row: float
    min_value: float = 0

    @classmethod
    def from_correctness(cls, is_correct: np.ndarray) -> Influence:
        """Decompose accuracy. `is_correct` has the shape (rows) or (seeds, rows)."""
        return cls(np.atleast_2d(is_correct).astype(float), 1 / is_correct.shape[-1])

    @classmethod
    def from_ratio(cls, numerators: np.ndarray, denominators: np.ndarray) -> Influence:
        """Decompose `numerators.sum() / denominators.sum()`, which is 0 if the second sum is. Both are (seeds, rows)."""
        denominator_sums = np.maximum(denominators.sum(axis=1, keepdims=True), 1)
        ratio = numerators.sum(axis=1, keepdims=True) / denominator_sums
        return cls(
            ratio + numerators.shape[1] * (numerators - ratio * denominators) / denominator_sums,
            1 / float(denominator_sums.mean()),
        )

    @classmethod
    def from_ranking(cls, is_positive: np.ndarray, scores: np.ndarray) -> Influence:
        """Decompose the ROC-AUC of `scores`, which is (seeds, rows). `is_positive` needs both values."""
        ranks, values = rankdata(scores, axis=1), np.empty(scores.shape)
        for mask in (is_positive, ~is_positive):
            fraction_below = (ranks[:, mask] - rankdata(scores[:, mask], axis=1)) / (~mask).sum()
            placements = fraction_below if mask is is_positive else 1 - fraction_below
            auc = placements.mean(axis=1, keepdims=True)
            values[:, mask] = auc + (placements - auc) / mask.mean()
        return cls(values, 1 / min(is_positive.sum(), (~is_positive).sum()))

    @classmethod
    def from_correlation(cls, labels: np.ndarray, predicted: np.ndarray, class_count: int) -> Influence:
        """Decompose Matthews' correlation of `labels` with `predicted`, which is (seeds, rows)."""
        label_fractions = np.bincount(labels, minlength=class_count) / len(labels)
        label_variance = 1 - label_fractions @ label_fractions
        values = np.zeros(predicted.shape)
        for seed_values, seed_predicted in zip(values, predicted, strict=True):
            predicted_fractions = np.bincount(seed_predicted, minlength=class_count) / len(labels)
            predicted_variance = 1 - predicted_fractions @ predicted_fractions
            if not (scale := np.sqrt(label_variance * predicted_variance)):
                continue
            is_correct = seed_predicted == labels
            correlation = (is_correct.mean() - predicted_fractions @ label_fractions) / scale
            gradient = (is_correct - label_fractions[seed_predicted] - predicted_fractions[labels]) / scale
            gradient += correlation * predicted_fractions[seed_predicted] / predicted_variance
            gradient += correlation * label_fractions[labels] / label_variance
            seed_values += correlation + gradient - gradient.mean()
        return cls(values, 1 / max(1.0, float(len(labels) * label_variance)), min_value=-1)

    @property
    def mean(self) -> float:
        """The score, averaged over seeds."""
        return float(self.values.mean())

    @property
    def range_width(self) -> float:
        return 1 - self.min_value

    @property
    def proportion(self) -> float:
        """The position of the score within its range, from 0 to 1."""
        return float(np.clip(round((self.mean - self.min_value) / self.range_width, 12), 0, 1))

    @property
    def row_variance(self) -> float:
        """The variance of a row that takes only the two ends of the range, and has the score as its mean."""
        return self.proportion * (1 - self.proportion) * self.range_width**2
