"""Intervals and paired tests on one test set.

The sampling unit is a group of near duplicates, never a seed: rows are averaged over seeds first. Duplicates and seeds
enter through an effective sample size (Korn and Graubard 1998). With one seed and no duplicates that is the number of
rows, and the methods for accuracy are exactly the Clopper-Pearson interval, Tango's interval and McNemar's exact test.

`groups` always has the non-negative integer ID of each test row's group of near duplicates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import optimize, special

from fnd.metrics.influence import Influence

ALPHA = 0.05
CRITICAL_Z = float(special.ndtri(1 - ALPHA / 2))

# With few errors, the observed variance is unreliable. It is shrunk towards that of this many worst-case errors: those
# that every seed makes, on every duplicate of a text.
PRIOR_ERROR_COUNT = 3


@dataclass(frozen=True)
class Interval:
    """An estimate, with its 95% confidence limits."""

    estimate: float
    low: float
    high: float

    def include_interval(self, other: Interval) -> Self:
        """Return a copy whose limits also enclose those of `other`."""
        return replace(self, low=min(self.low, other.low), high=max(self.high, other.high))

    def clip_limits(self, lower_bound: float, upper_bound: float) -> Self:
        return replace(self, low=max(lower_bound, self.low), high=min(upper_bound, self.high))


@dataclass(frozen=True)
class PairedInterval(Interval):
    """The first model's score minus the second's, with the two-sided p-value of their equality.

    Attributes:
        prior_variance: The part of `variance` that a prior adds. It shrinks as 1/n², and the rest as 1/n.
    """

    p_value: float
    prior_variance: float = field(default=0.0, kw_only=True)

    @property
    def variance(self) -> float:
        """The variance of a normal interval of this width."""
        return ((self.high - self.low) / (2 * CRITICAL_Z)) ** 2

    @property
    def sampling_variance(self) -> float:
        """`variance` without `prior_variance`."""
        return max(0.0, self.variance - self.prior_variance)

    def include_test(self, other: PairedInterval) -> Self:
        """Return a copy with the wider limits and the larger p-value, so that both tests must reject."""
        return replace(
            self.include_interval(other),
            p_value=max(self.p_value, other.p_value),
            prior_variance=max(self.variance, other.variance) - max(self.sampling_variance, other.sampling_variance),
        )


@dataclass(frozen=True)
class Difference(PairedInterval):
    """A paired interval, with the rows on which the two models disagree.

    Attributes:
        win_count: The number of rows that only the first model classifies correctly, averaged over seeds.
        loss_count: The same for the second model.
    """

    win_count: float
    loss_count: float


def compute_score_interval(score: Influence, groups: np.ndarray) -> Interval:
    """Return the Clopper-Pearson interval of `score`, on the effective sample size."""
    return compute_proportion_interval(score, _compute_effective_sample_size(score, None, groups, score.row_variance))


def compute_proportion_interval(score: Influence, sample_size: float) -> Interval:
    """Return the Clopper-Pearson interval of `score`, as a proportion of its range in `sample_size` trials."""
    proportion = score.proportion
    success_count, failure_count = proportion * sample_size, (1 - proportion) * sample_size
    lower_limit = special.betaincinv(success_count, failure_count + 1, ALPHA / 2) if success_count else 0.0
    upper_limit = special.betaincinv(success_count + 1, failure_count, 1 - ALPHA / 2) if failure_count else 1.0
    return Interval(
        *(score.min_value + score.range_width * float(value) for value in (proportion, lower_limit, upper_limit))
    )


def count_wins_and_losses(first_accuracy: Influence, second_accuracy: Influence) -> tuple[float, float]:
    """Return the number of rows that only the first model classifies correctly, and that only the second does."""
    differences = first_accuracy.values.mean(axis=0) - second_accuracy.values.mean(axis=0)
    return float(differences[differences > 0].sum()), abs(float(differences[differences < 0].sum()))


def compare_accuracies(first_score: Influence, second_score: Influence, groups: np.ndarray) -> Difference:
    """Return McNemar's exact test and Tango's (1998) score interval, for two models on the same rows.

    The interval is widened to include 0 if the exact test does not reject, so the two never disagree.
    """
    row_count = len(groups)
    win_count, loss_count = count_wins_and_losses(first_score, second_score)
    estimate = (win_count - loss_count) / row_count
    row_variance = (win_count + loss_count) / row_count - estimate**2
    sample_size = _compute_effective_sample_size(first_score, second_score, groups, row_variance)
    effective_win_count, effective_loss_count = (
        win_count * sample_size / row_count,
        loss_count * sample_size / row_count,
    )
    min_count, max_count = sorted((effective_win_count, effective_loss_count))
    p_value = min(1.0, 2 * float(special.betainc(max_count, min_count + 1, 0.5))) if max_count else 1.0
    lower_limit = _compute_tango_lower_limit(effective_win_count, effective_loss_count, sample_size)
    upper_limit = -_compute_tango_lower_limit(effective_loss_count, effective_win_count, sample_size)
    if p_value >= ALPHA:
        lower_limit, upper_limit = min(lower_limit, 0.0), max(upper_limit, 0.0)
    return Difference(estimate, lower_limit, upper_limit, p_value, win_count, loss_count)


def compare_scores(
    first_score: Influence, second_score: Influence, groups: np.ndarray, prior_error_count: float = PRIOR_ERROR_COUNT
) -> PairedInterval:
    """Return the paired normal interval and test of any metric, from the variance of the rows' influences.

    The variance of `prior_error_count` further discordant rows is added. With 3, the test
    applied to accuracy almost always agrees with McNemar's exact test.
    """
    variance, inflation_factor = _estimate_variance(first_score, second_score, groups)
    score_change = max(_get_score_change_per_group(score, groups) for score in (first_score, second_score))
    prior_variance = prior_error_count * score_change**2
    standard_error = float(np.sqrt(variance * inflation_factor + prior_variance))
    difference = compute_t_test(first_score.mean - second_score.mean, standard_error, np.inf, prior_variance)
    return difference.clip_limits(-first_score.range_width, first_score.range_width)


def compute_t_test(
    estimate: float, standard_error: float, degrees_of_freedom: float, prior_variance: float = 0
) -> PairedInterval:
    """Return the t interval around `estimate`, and the p-value of 0. Infinite `degrees_of_freedom` give the z test.

    `prior_variance` is the part of the squared `standard_error` that a prior adds.
    """
    t_quantile = float(special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2))
    half_width = t_quantile * standard_error
    if standard_error:
        p_value = 2 * float(special.stdtr(degrees_of_freedom, -abs(estimate) / standard_error))
    else:
        p_value = float(estimate == 0)
    prior_variance *= (t_quantile / CRITICAL_Z) ** 2
    return PairedInterval(
        estimate, estimate - half_width, estimate + half_width, p_value, prior_variance=prior_variance
    )


def differ_significantly(first: Interval, second: Interval) -> bool:
    """Tell whether two scores on independent rows differ at 5%, from the root sum of squares of their half-widths."""
    lower, higher = sorted((first, second), key=lambda interval: interval.estimate)
    half_width = float(np.hypot(lower.high - lower.estimate, higher.estimate - higher.low))
    return higher.estimate - lower.estimate > half_width


def compute_corrected_t_test(fold_values: np.ndarray, test_train_ratio: float) -> PairedInterval:
    """Return Nadeau and Bengio's (2003) interval and p-value for the mean over folds whose train sets overlap.

    Args:
        fold_values: A score, or a difference of scores, for each fold.
        test_train_ratio: The number of a fold's test rows divided by that of its train rows.
    """
    standard_error = float(np.sqrt(fold_values.var(ddof=1) * (1 / len(fold_values) + test_train_ratio)))
    return compute_t_test(float(fold_values.mean()), standard_error, len(fold_values) - 1)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return Holm's (1979) adjusted p-values. statsmodels gives the same, but runs the garbage collector each time."""
    sorted_indices = np.argsort(p_values)
    adjusted_values = np.maximum.accumulate(
        np.asarray(p_values)[sorted_indices] * np.arange(len(sorted_indices), 0, -1)
    )
    return [min(1.0, float(value)) for value in adjusted_values[np.argsort(sorted_indices)]]


def _compute_tango_lower_limit(win_count: float, loss_count: float, sample_size: float) -> float:
    def evaluate_score_equation(difference: float) -> float:
        """Return a value that is positive if the score test rejects `difference` as too low."""
        # The constrained maximum-likelihood estimate of the loss probability is the root of a quadratic.
        linear_term = -win_count - loss_count + (2 * sample_size - win_count + loss_count) * difference
        discriminant = linear_term**2 + 8 * sample_size * loss_count * difference * (1 - difference)
        loss_probability = (np.sqrt(max(0.0, discriminant)) - linear_term) / (4 * sample_size)
        variance = sample_size * (2 * loss_probability + difference * (1 - difference))
        return float(win_count - loss_count - sample_size * difference - CRITICAL_Z * np.sqrt(max(0.0, variance)))

    lower_bound, upper_bound = -1 + 1e-9, (win_count - loss_count) / sample_size - 1e-12
    if lower_bound < upper_bound and evaluate_score_equation(lower_bound) > 0 > evaluate_score_equation(upper_bound):
        return float(optimize.brentq(evaluate_score_equation, lower_bound, upper_bound))
    return -1.0


def estimate_seed_variance(
    first_score: Influence, second_score: Influence | None, compute_variance_of_mean: Callable[[np.ndarray], float]
) -> tuple[float, float]:
    """Return the between-seed variance that the rows do not explain, and its term of Satterthwaite's denominator."""
    variance = satterthwaite_denominator = 0.0
    for score in (first_score, second_score):
        if score is None or len(score.values) <= 1:
            continue
        values, seed_count = score.values, len(score.values)
        explained_variance = sum(map(compute_variance_of_mean, values - values.mean(axis=0))) / (seed_count - 1)
        seed_variance = float(values.mean(axis=1).var(ddof=1))
        variance += max(0.0, seed_variance - explained_variance) / seed_count
        satterthwaite_denominator += (seed_variance / seed_count) ** 2 / (seed_count - 1)
    return variance, satterthwaite_denominator


def _get_score_change_per_group(score: Influence, groups: np.ndarray) -> float:
    return float(score.score_change_per_row * len(groups) / np.count_nonzero(np.bincount(groups)))


def _compute_effective_sample_size(
    first_score: Influence, second_score: Influence | None, groups: np.ndarray, row_variance: float
) -> float:
    """Return the number of independent rows, each of variance `row_variance`, that would give the same precision."""
    variance, inflation_factor = _estimate_variance(first_score, second_score, groups)
    score_change_per_group = _get_score_change_per_group(first_score, groups)
    return (
        (row_variance + PRIOR_ERROR_COUNT * score_change_per_group * first_score.range_width)
        / (variance + PRIOR_ERROR_COUNT * score_change_per_group**2)
        / inflation_factor
    )


def _estimate_variance(
    first_score: Influence, second_score: Influence | None, groups: np.ndarray
) -> tuple[float, float]:
    """Return the variance of a score or a difference, and an inflation factor for estimating it from few seeds.

    The row component is the cluster-robust variance, but at least the variance with one row per group. The seed
    component is the between-seed variance that the rows do not explain. The factor is (t / z)², on Satterthwaite's
    degrees of freedom.
    """
    group_count = np.count_nonzero(np.bincount(groups))

    def compute_variance_of_mean(values: np.ndarray) -> float:
        residuals = (values - values.mean()) / len(values)
        cluster_variance = (np.bincount(groups, residuals) ** 2).sum()
        return float(max(cluster_variance, (residuals**2).sum() * len(values) / group_count))

    variance = compute_variance_of_mean(
        first_score.values.mean(axis=0) - (second_score.values.mean(axis=0) if second_score else 0)
    )
    seed_variance, satterthwaite_denominator = estimate_seed_variance(
        first_score, second_score, compute_variance_of_mean
    )
    variance += seed_variance
    if not (variance and satterthwaite_denominator > 1e-30):
        return variance, 1.0
    t_quantile = float(special.stdtrit(variance**2 / satterthwaite_denominator, 1 - ALPHA / 2))
    return variance, (t_quantile / CRITICAL_Z) ** 2
