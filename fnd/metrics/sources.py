"""Intervals and paired tests whose sampling unit is a source, such as a publisher.

Sources are few and unequal, and often have one class each, so the plain cluster-robust variance is too small. These
methods use the linearised cluster jackknife, with a t distribution. No interval is narrower than the metric's own on
independent rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from fnd.metrics.base import Metric
from fnd.metrics.influence import Influence
from fnd.metrics.statistics import (
    ALPHA,
    CRITICAL_Z,
    PRIOR_ERROR_COUNT,
    Interval,
    PairedInterval,
    compute_proportion_interval,
    compute_t_test,
    estimate_seed_variance,
)

_MAX_LEVERAGE = 0.9  # the jackknife cannot omit the only source of a class


@dataclass(frozen=True, eq=False)
class Sources:
    """The sources of a set of test rows.

    Attributes:
        indices: Each row's source, from 0.
        leverages: Each source's largest fraction of the rows of a class.
        degrees_of_freedom: The effective number of sources, minus 1.
    """

    indices: np.ndarray
    leverages: np.ndarray
    degrees_of_freedom: float

    @classmethod
    def from_rows(cls, source_ids: np.ndarray, labels: np.ndarray) -> Sources:
        """Group the rows by `source_ids`."""
        indices, class_indices = (np.unique(values, return_inverse=True)[1] for values in (source_ids, labels))
        counts = np.zeros((indices.max() + 1, class_indices.max() + 1))
        np.add.at(counts, (indices, class_indices), 1)
        fractions = counts / counts.sum(axis=0)
        effective_count = 1 / float((fractions.mean(axis=1) ** 2).sum())  # Kish's
        return cls(indices, np.minimum(fractions.max(axis=1), _MAX_LEVERAGE), max(1.0, effective_count - 1))

    @property
    def count(self) -> int:
        return len(self.leverages)

    def compute_interval(self, metric: Metric, score: Influence, is_error: np.ndarray) -> Interval:
        """Return Korn and Graubard's (1998) interval of `score`. `is_error` marks the rows that any seed gets wrong."""
        variance, degrees_of_freedom = self._estimate_variance(score, None, is_error)
        prior_weight = self._compute_prior_weight(is_error)
        inflation_factor = (float(special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2)) / CRITICAL_Z) ** 2
        sample_size = (score.row_variance + prior_weight / self.count) / variance / inflation_factor
        row_interval = metric.compute_interval(score, np.arange(len(self.indices)))
        return row_interval.include_interval(compute_proportion_interval(score, sample_size))

    def compute_difference(
        self, metric: Metric, first_score: Influence, second_score: Influence, is_discordant: np.ndarray
    ) -> PairedInterval:
        """Return the paired t test. `is_discordant` marks the rows on which the two models' correctness differs."""
        variance, degrees_of_freedom = self._estimate_variance(first_score, second_score, is_discordant)
        row_test = metric.compute_difference(first_score, second_score, np.arange(len(self.indices)))
        prior_variance = self._compute_prior_weight(is_discordant) / self.count**2
        source_test = compute_t_test(row_test.estimate, float(np.sqrt(variance)), degrees_of_freedom, prior_variance)
        return row_test.include_test(source_test)

    def _estimate_variance(
        self, first_score: Influence, second_score: Influence | None, has_event: np.ndarray
    ) -> tuple[float, float]:
        """Return the variance of a score or a difference, and Satterthwaite's degrees of freedom."""
        values = first_score.values.mean(axis=0) - (second_score.values.mean(axis=0) if second_score else 0)
        source_variance = (
            self._compute_jackknife_variance(values) + self._compute_prior_weight(has_event) / self.count**2
        )
        seed_variance, denominator = estimate_seed_variance(first_score, second_score, self._compute_jackknife_variance)
        variance = source_variance + seed_variance
        degrees_of_freedom = variance**2 / (source_variance**2 / self.degrees_of_freedom + denominator)
        return variance, max(1.0, degrees_of_freedom)

    def _compute_jackknife_variance(self, values: np.ndarray) -> float:
        changes = np.bincount(self.indices, values - values.mean()) / len(values) / (1 - self.leverages)
        return float(changes @ changes) * (self.count - 1) / self.count

    def _compute_prior_weight(self, has_event: np.ndarray) -> float:
        """Return how many entirely wrong sources to add to the variance. Without any, no error would mean certainty."""
        return PRIOR_ERROR_COUNT / (1 + len(np.unique(self.indices[has_event]))) ** 2
