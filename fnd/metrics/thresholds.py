"""Tuning decision thresholds on validation rows.

The threshold with the best validation score lies next to one particular row, and overfits a rare class. So every
threshold within one standard error of the best counts as tied with it, as in the one-standard-error rule of Breiman et
al. (1984), and the middle of those is taken.
"""

import numpy as np

from fnd.data.labels import LabelSchema
from fnd.metrics.base import Metric, MetricInput

_CANDIDATE_COUNT_PER_SIDE = 40
_MULTICLASS_SWEEP_COUNT = 2
_SCORE_TOLERANCE = 1e-12


def tune_class_offsets(label_schema: LabelSchema, metric: Metric, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return an offset per class, such that the argmax of `scores + offsets` has a near-optimal `metric`.

    For more than two classes, this is a coordinate ascent from the rarest class to the most frequent.

    Args:
        label_schema: The classes.
        metric: A metric of predicted labels.
        labels: The true label of each validation row.
        scores: Margins or log probabilities, with a row per validation row and a column per class.
    """
    offsets = np.zeros(label_schema.class_count)
    labels_by_frequency = np.argsort(np.bincount(labels, minlength=len(offsets)), kind="stable").tolist()
    for label in [1] if label_schema.is_binary else labels_by_frequency * _MULTICLASS_SWEEP_COUNT:
        offsets[label] -= _select_threshold(label_schema, metric, labels, scores + offsets, label)
    return offsets


def _select_threshold(
    label_schema: LabelSchema, metric: Metric, labels: np.ndarray, scores: np.ndarray, label: int
) -> float:
    """Return the margin over the other classes' best score above which `label` is predicted."""
    other_scores = np.where(np.arange(label_schema.class_count) == label, -np.inf, scores)
    margins, other_labels = scores[:, label] - other_scores.max(axis=1), other_scores.argmax(axis=1)
    edges = _list_interval_edges(margins, int((labels == label).sum()))
    if len(edges) < 2:  # all margins are equal
        return 0.0

    def compute_row_values(threshold: float) -> np.ndarray:
        predicted_labels = np.where(margins > threshold, label, other_labels)
        influence = metric.compute_influence(MetricInput.from_one_seed(label_schema, labels, predicted_labels))
        return np.zeros(len(labels)) if influence is None else influence.values[0]

    thresholds = (edges[:-1] + edges[1:]) / 2
    metric_values = np.array([compute_row_values(threshold).mean() for threshold in thresholds])
    standard_error = compute_row_values(thresholds[metric_values.argmax()]).std() / np.sqrt(len(labels))
    is_near_optimal = metric_values >= metric_values.max() - standard_error - _SCORE_TOLERANCE
    # The median of the near-optimal intervals' union, which unlike their mean lies within one of them.
    cumulative_lengths = np.cumsum(np.diff(edges) * is_near_optimal)
    half_length = cumulative_lengths[-1] / 2
    index = int(np.searchsorted(cumulative_lengths, half_length))
    return float(edges[index + 1] - (cumulative_lengths[index] - half_length))


def _list_interval_edges(margins: np.ndarray, class_row_count: int) -> np.ndarray:
    """Return a bounded number of distinct `margins` in ascending order, including the lowest and the highest.

    They are densest where a threshold predicts the class `class_row_count` times, since a good model's optimum is
    narrow and lies there.
    """
    distances = np.geomspace(1, len(margins), _CANDIDATE_COUNT_PER_SIDE).round().astype(int)
    indices = len(margins) - class_row_count + np.concatenate([-distances, [0], distances])
    return np.unique(np.sort(margins).take(indices, mode="clip"))
