"""The contract of `Metric`: every registered metric, and every variant in a paper file, matches scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import (
    accuracy_score,
    balanced_accuracy_score,
    matthews_corrcoef,
    precision_recall_fscore_support,
    roc_auc_score,
)

from fnd.data.labels import FAKE_NEWS_LABELS, LabelSchema
from fnd.metrics.base import MetricInput
from fnd.metrics.registry import METRICS, get_metric
from fnd.metrics.selection import select_metric_name

CLASS_NAMES = ("real", "fake", "satire")


def compute_expected_values(labels, predicted_labels, scores):
    """Return scikit-learn's value for each metric name."""
    class_count = scores.shape[1]
    positive_labels = [1] if class_count == 2 else list(range(class_count))
    all_labels = list(range(class_count))
    variants = {
        "": (positive_labels, "macro"),
        ":macro": (all_labels, "macro"),
        ":weighted": (all_labels, "weighted"),
        **{f":{CLASS_NAMES[label]}": ([label], "macro") for label in all_labels},
    }
    values = {
        "accuracy": accuracy_score(labels, predicted_labels),
        "balanced_accuracy": balanced_accuracy_score(labels, predicted_labels),
        "mcc": matthews_corrcoef(labels, predicted_labels),
    }
    for suffix, (averaged_labels, average) in variants.items():
        precision, recall, f1, _ = precision_recall_fscore_support(
            labels, predicted_labels, labels=averaged_labels, average=average, zero_division=0
        )
        values |= {f"precision{suffix}": precision, f"recall{suffix}": recall, f"f1{suffix}": f1}
    values["macro_f1"] = values["f1:macro"]
    values["roc_auc"] = None
    if len(set(labels)) == class_count:
        ranking_scores = scores - scores[:, :1] if class_count == 2 else scores  # as for two logits
        values["roc_auc"] = np.mean(
            [roc_auc_score(labels == label, ranking_scores[:, label]) for label in positive_labels]
        )
    return values


@pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label was found")
@pytest.mark.parametrize("class_count", [2, 3])
@given(seed=st.integers(0, 2**32 - 1), row_count=st.integers(1, 40))
def test_metric_values_match_scikit_learn(class_count, seed, row_count):
    rng = np.random.default_rng(seed)
    labels = rng.integers(class_count, size=row_count)
    scores = rng.integers(4, size=(row_count, class_count)).astype(float)  # few distinct values, so ROC-AUC has ties
    predicted_labels = scores.argmax(axis=1)
    metric_input = MetricInput.from_one_seed(LabelSchema(CLASS_NAMES[:class_count]), labels, predicted_labels, scores)
    expected = compute_expected_values(labels, predicted_labels, scores)
    actual = {name: get_metric(name).compute_value(metric_input) for name in [*METRICS, *expected]}
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "predicted_labels", "expected"),
    [
        ([0, 1], [[0, 0]], {"precision": None, "recall": 0, "f1": 0}),
        ([0, 1], [[1, 0]], {"precision": 0, "recall": 0, "f1": 0}),
        ([0, 1], [[0, 1], [0, 0]], {"precision": None, "recall": 0.5, "f1": 0.5}),
        ([0, 0], [[0, 1]], {"precision": 0, "recall": None, "f1": 0}),
    ],
)
def test_ratio_of_zero_to_zero_is_undefined(labels, predicted_labels, expected):
    metric_input = MetricInput(FAKE_NEWS_LABELS, np.array(labels), np.array(predicted_labels))
    assert {name: METRICS[name].compute_value(metric_input) for name in expected} == expected


@pytest.mark.parametrize("class_count", [2, 3])
def test_mcc_influence_is_the_derivative_by_the_row_weight(class_count):
    rng, row_count, step = np.random.default_rng(class_count), 30, 1e-6
    labels = rng.integers(class_count, size=row_count)
    predicted_labels = np.where(rng.random(row_count) < 0.6, labels, 0)
    metric_input = MetricInput.from_one_seed(LabelSchema(CLASS_NAMES[:class_count]), labels, predicted_labels)
    influence = METRICS["mcc"].compute_influence(metric_input)
    shifted_scores = [
        matthews_corrcoef(labels, predicted_labels, sample_weight=weights) for weights in 1 + step * np.eye(row_count)
    ]
    expected = influence.mean + row_count * (np.array(shifted_scores) - influence.mean) / step
    assert influence.values[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("class_counts", "requested_name", "expected"),
    [
        ([60, 40], None, "accuracy"),
        ([601, 399], None, "macro_f1"),
        ([4, 5, 6], None, "accuracy"),
        ([3, 6, 6], None, "macro_f1"),
        ([99, 1], "mcc", "mcc"),
    ],
)
def test_default_metric_changes_at_80_percent_of_an_even_share(class_counts, requested_name, expected):
    assert select_metric_name(class_counts, requested_name) == expected
