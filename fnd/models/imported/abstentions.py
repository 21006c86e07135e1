"""Scoring abstentions, which count as errors in every metric."""

import numpy as np

from fnd.models.base import Predictions


def convert_abstentions_to_errors(
    predictions: Predictions, is_abstention: np.ndarray, true_labels: np.ndarray, class_count: int
) -> Predictions:
    """Return `predictions` with the worst possible answer in each row of the mask `is_abstention`.

    Its label is the most frequent class other than the true one. Its score is below those of all other rows for the
    true class, and above them for the other classes, so ROC-AUC counts each of its pairs as misranked.
    """
    if not is_abstention.any():
        return predictions
    most_frequent, second_most_frequent = np.argsort(-np.bincount(true_labels, minlength=class_count), stable=True)[:2]
    wrong_labels = np.where(true_labels == most_frequent, second_most_frequent, most_frequent)
    labels, scores = np.where(is_abstention, wrong_labels, predictions.labels), predictions.scores
    if scores is None:
        return Predictions(labels)
    answered_scores = scores[~is_abstention]
    margin = 1e-9 * max(1.0, float(np.abs(answered_scores).max()))
    is_true_class = true_labels[:, None] == np.arange(class_count)
    worst_scores = np.where(is_true_class, answered_scores.min(axis=0) - margin, answered_scores.max(axis=0) + margin)
    return Predictions(labels, np.where(is_abstention[:, None], worst_scores, scores))
