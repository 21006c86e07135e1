"""How well predicted probabilities match observed frequencies."""

from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
from scipy.special import softmax

from fnd.metrics.base import are_probabilities

BIN_COUNT = 10


class ScoreType(StrEnum):
    """What a model's class scores are. The values are stored in runs."""

    PROBABILITY = auto()
    LOGIT = auto()  # their softmax gives the probabilities
    LOG_ODDS = auto()  # like `LOGIT`, except that of two classes each score is the log odds of its class
    MARGIN = auto()  # they only rank


@dataclass(frozen=True)
class CalibrationResult:
    """The calibration of one model. Of two classes it is that of the positive class, and of more that of the top class.

    Attributes:
        expected_error: The ECE over `BIN_COUNT` bins of equal width, averaged over seeds.
        brier_score: From 0 to 1 for two classes, and from 0 to 2 for more, as in scikit-learn.
        mean_probabilities: The mean predicted probability in each bin that has rows, over all seeds.
        observed_frequencies: The observed frequency in each of those bins.
        row_fractions: The fraction of the rows in each of those bins.
    """

    expected_error: float
    brier_score: float
    mean_probabilities: np.ndarray
    observed_frequencies: np.ndarray
    row_fractions: np.ndarray


def infer_score_type(class_scores: np.ndarray | None) -> ScoreType | None:
    """Return the type of a model's output in the shape (rows, classes), or None if it gives only labels."""
    if class_scores is None:
        return None
    return ScoreType.PROBABILITY if are_probabilities(class_scores) else ScoreType.MARGIN


def convert_to_probabilities(class_scores: np.ndarray, score_type: str | None) -> np.ndarray | None:
    """Convert `MetricInput.class_scores` to probabilities of the same shape, or return None if they imply none."""
    is_binary = class_scores.shape[-1] == 2
    match score_type:
        case ScoreType.PROBABILITY:
            return class_scores + np.array([1, 0]) if is_binary else class_scores
        case ScoreType.LOG_ODDS if is_binary:
            return np.asarray(softmax(class_scores / 2, axis=-1))
        case ScoreType.LOG_ODDS | ScoreType.LOGIT:
            return np.asarray(softmax(class_scores, axis=-1))
    return None


def measure_calibration(labels: np.ndarray, probabilities: np.ndarray) -> CalibrationResult:
    """Compare `probabilities`, in the shape (seeds, rows, classes), with the true `labels`."""
    class_count = probabilities.shape[-1]
    brier_score = float(((probabilities - np.eye(class_count)[labels]) ** 2).sum(axis=-1).mean())
    if class_count == 2:
        confidences, outcomes = probabilities[..., 1], np.broadcast_to(labels == 1, probabilities.shape[:2])
        brier_score /= 2
    else:
        confidences, outcomes = probabilities.max(axis=-1), probabilities.argmax(axis=-1) == labels
    bin_indices = np.searchsorted(np.linspace(0, 1, BIN_COUNT + 1)[1:-1], confidences)
    row_counts, confidence_sums, outcome_sums = (
        np.array([np.bincount(*pair, minlength=BIN_COUNT) for pair in zip(bin_indices, weights, strict=True)])
        for weights in (np.ones(confidences.shape), confidences, outcomes)
    )
    bin_sizes = row_counts.sum(axis=0)
    has_rows = bin_sizes > 0
    return CalibrationResult(
        expected_error=float(np.abs(confidence_sums - outcome_sums).sum() / confidences.size),
        brier_score=brier_score,
        mean_probabilities=confidence_sums.sum(axis=0)[has_rows] / bin_sizes[has_rows],
        observed_frequencies=outcome_sums.sum(axis=0)[has_rows] / bin_sizes[has_rows],
        row_fractions=bin_sizes[has_rows] / confidences.size,
    )
