"""Calibration: mapping a model's scores to probabilities.

Without a decision rule, the most probable class is the label. A rule moves the label away from the most probable class
on purpose, so its calibration has intercepts.
"""

from typing import Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from fnd.config import StrictModel

# The minimum distance of a calibrated probability from 0, 0.5 and 1, so rounding to 6 decimals preserves the label.
_PROBABILITY_EPSILON = 1e-6
_MIN_INPUT_PROBABILITY = 1e-3  # a decision tree outputs exact zeros, whose logarithm is infinite


class SigmoidCalibration(StrictModel):
    """For two classes: a sigmoid of the margin, as in Platt (1999), but constrained to 0.5 at the decision threshold.

    A separate slope for each predicted class replaces the intercept.

    Attributes:
        probabilities: Whether the scores are probabilities, in which case the margin is their log odds.
    """

    probabilities: bool
    real_slope: NonNegativeFloat
    fake_slope: NonNegativeFloat

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        """Fit to the `scores` (a column per class) and the true `labels` of validation rows."""
        is_probability = _are_probabilities(scores)
        sorted_logits = np.sort(_convert_to_logits(scores, is_probability), axis=1)
        is_predicted_fake = scores[:, 1] > scores[:, 0]
        is_correct = is_predicted_fake == labels
        # A class that is never predicted gets the slope of the other class.
        masks = (mask if mask.any() else ~mask for mask in (~is_predicted_fake, is_predicted_fake))
        real_slope, fake_slope = (
            _fit_slope(sorted_logits[mask], _compute_platt_targets(is_correct[mask])) for mask in masks
        )
        return cls(probabilities=is_probability, real_slope=real_slope, fake_slope=fake_slope)

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return one column: the probability of class 1, which is above 0.5 exactly where it has the higher score."""
        is_predicted_fake = scores[:, 1:] > scores[:, :1]
        logits = _convert_to_logits(scores, self.probabilities)
        # A table lookup and two comparisons, since `np.where` and `np.clip` take several times as long for one row.
        negative_slopes = np.array((-self.real_slope, -self.fake_slope)).take(is_predicted_fake)
        confidences = 1 / (1 + np.exp(np.abs(logits[:, 1:] - logits[:, :1]) * negative_slopes))
        confidences = np.minimum(np.maximum(confidences, 0.5 + _PROBABILITY_EPSILON), 1 - _PROBABILITY_EPSILON)
        return np.where(is_predicted_fake, confidences, 1 - confidences)

    def get_log_odds_coefficients(self, label: int, alternative: int) -> tuple[float, float]:
        """Return the slope and intercept that map the margin of the predicted `label` over `alternative` to log odds."""
        return self.fake_slope if label == 1 else self.real_slope, 0.0


class SoftmaxCalibration(StrictModel):
    """For more classes: temperature scaling (Guo et al. 2017), which preserves the order of a text's classes.

    Attributes:
        probabilities: Whether the scores are probabilities, in which case the logits are their logarithms.
        slope: The inverse of the temperature.
    """

    probabilities: bool
    slope: NonNegativeFloat

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        """Fit to the `scores` (a column per class) and the true `labels` of validation rows."""
        is_probability, (row_count, class_count) = _are_probabilities(scores), scores.shape
        # Laplace smoothing with one pseudo-row per class keeps the slope finite if there are no errors.
        targets = (row_count * np.eye(class_count)[labels] + 1) / (row_count + class_count)
        return cls(probabilities=is_probability, slope=_fit_slope(_convert_to_logits(scores, is_probability), targets))

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return a column for each class. No class is more probable than the one with the highest score."""
        logits = _convert_to_logits(scores, self.probabilities)
        return _compute_softmax(self.slope * (logits - logits.max(axis=1, keepdims=True)))

    def get_log_odds_coefficients(self, label: int, alternative: int) -> tuple[float, float]:
        """Return the slope and intercept that map the margin of `label` over `alternative` to log odds."""
        return self.slope, 0.0


class PlattCalibration(StrictModel):
    """For the shifted scores of a decision rule: the softmax of `slope * scores + intercepts`.

    For two classes, this is Platt scaling (Platt 1999).
    """

    slope: PositiveFloat
    intercepts: tuple[float, ...]

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        """Fit to the `scores` (margins or log probabilities, a column per class) and `labels` of validation rows."""
        from fnd.metrics.scaling import fit_platt_scaling  # deferred, since prediction does not need its optimiser

        # Centring decouples the slope from the intercepts. A constant per row does not change the softmax.
        logits = scores - scores.mean(axis=1, keepdims=True, dtype=float)
        means = logits.mean(axis=0)
        (slope,), intercepts = fit_platt_scaling(logits - means, labels, np.ones((len(labels), 1)), has_intercepts=True)
        return cls(slope=float(slope), intercepts=tuple((intercepts - slope * means).tolist()))

    @property
    def class_thresholds(self) -> tuple[float, ...]:
        """The probabilities at which all classes tie. The label has the highest ratio of probability to threshold."""
        return tuple(_compute_softmax(np.array([self.intercepts]))[0].tolist())

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return a column for each class, or for two classes only that of class 1."""
        probabilities = _compute_softmax(self.slope * scores.astype(float) + self.intercepts)
        if len(self.intercepts) > 2:
            return probabilities
        return np.clip(probabilities[:, 1:], _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON)

    def get_log_odds_coefficients(self, label: int, alternative: int) -> tuple[float, float]:
        """Return the slope and intercept that map the shifted margin of `label` over `alternative` to log odds."""
        return self.slope, self.intercepts[label] - self.intercepts[alternative]


Calibration = SigmoidCalibration | SoftmaxCalibration | PlattCalibration


def fit_calibration(scores: np.ndarray, labels: np.ndarray) -> Calibration:
    """Fit to the validation rows of a model without a decision rule, whose highest score gives the label."""
    return (SigmoidCalibration if scores.shape[1] == 2 else SoftmaxCalibration).fit(scores, labels)


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities: np.ndarray = weights / weights.sum(axis=1, keepdims=True)
    return probabilities


def _are_probabilities(scores: np.ndarray) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(axis=1), 1))


def _convert_to_logits(scores: np.ndarray, is_probability: bool) -> np.ndarray:
    return np.log(np.maximum(scores, _MIN_INPUT_PROBABILITY)) if is_probability else scores


def _compute_platt_targets(is_correct: np.ndarray) -> np.ndarray:
    """Return smoothed targets for the other class and the predicted class, so that a slope is finite without errors."""
    correct_count, error_count = is_correct.sum(), (~is_correct).sum()
    targets = np.where(is_correct, (correct_count + 1) / (correct_count + 2), 1 / (error_count + 2))
    return np.column_stack([1 - targets, targets])


def _fit_slope(logits: np.ndarray, targets: np.ndarray) -> float:
    """Return the factor of `logits` whose softmax has the lowest cross-entropy with `targets`, of the same shape."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    scale = float(np.median(np.ptp(logits, axis=1))) or 1.0

    def compute_log_loss(log_slope: float) -> float:
        return float(-np.mean(targets * log_softmax(np.exp(log_slope) * logits / scale, axis=1)))

    return float(np.exp(minimize_scalar(compute_log_loss, bounds=(-14, 7), method="bounded").x) / scale)
