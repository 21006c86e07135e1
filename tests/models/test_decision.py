"""Tuning a decision rule on validation rows."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from fnd.data.labels import FAKE_NEWS_LABELS, LabelSchema
from fnd.metrics.base import compute_positive_scores
from fnd.metrics.registry import METRICS
from fnd.models.base import FitContext, Predictions
from fnd.models.decision import ImbalancedFitContext, tune_decision_rule

REFERENCE_METRICS = {
    "accuracy": metrics.accuracy_score,
    "macro_f1": lambda *labels: metrics.f1_score(*labels, average="macro"),
    "f1": metrics.f1_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "mcc": metrics.matthews_corrcoef,
}


def tune_binary_rule(labels, scores, metric_name="macro_f1"):
    return tune_decision_rule(FAKE_NEWS_LABELS, METRICS[metric_name], labels, Predictions.from_scores(scores))


def draw_margins(rng, real_count, fake_count, separation):
    """Return labels and unit-variance margins that are all far below 0, as from a model that never predicts fake."""
    labels = np.repeat([0, 1], [real_count, fake_count])
    return labels, np.outer(rng.normal(separation * labels - 20), [-1, 1])


def test_threshold_is_in_the_middle_of_the_gap_between_separable_classes():
    margins = np.array([*np.linspace(-9, -7, 500), -3, -2.5, -2])
    assert tune_binary_rule(np.repeat([0, 1], [500, 3]), np.outer(margins, [-1, 1])).threshold == pytest.approx(-5)


@pytest.mark.parametrize("metric_name", REFERENCE_METRICS)
def test_threshold_is_near_the_optimum_of_an_exhaustive_search(metric_name):
    labels, scores = draw_margins(np.random.default_rng(0), 4_500, 500, separation=2)
    compute_score = REFERENCE_METRICS[metric_name]
    best_score = max(compute_score(labels, scores[:, 1] > threshold) for threshold in np.linspace(-20, -17, 31))
    predicted_labels = tune_binary_rule(labels, scores, metric_name).apply(scores).labels
    assert compute_score(labels, predicted_labels) == pytest.approx(best_score, abs=0.015)


def test_threshold_from_six_rows_generalises_better_than_the_best_validation_threshold():
    rng = np.random.default_rng(0)
    test_labels, test_scores = draw_margins(rng, 29_700, 300, separation=4)

    def compute_test_f1(threshold):
        is_predicted = test_scores[:, 1] > threshold
        return 2 * test_labels[is_predicted].sum() / (is_predicted.sum() + test_labels.sum())

    gains = []
    for _ in range(60):
        labels, scores = draw_margins(rng, 594, 6, separation=4)
        precisions, recalls, thresholds = metrics.precision_recall_curve(labels, scores[:, 1])
        best_threshold = thresholds[np.argmax(precisions * recalls / (precisions + recalls + 1e-12))]
        gains.append(
            compute_test_f1(tune_binary_rule(labels, scores, "f1").threshold) - compute_test_f1(best_threshold)
        )
    assert np.mean(gains) > 0.01


@pytest.mark.parametrize("convert_scores", [np.asarray, lambda scores: softmax(scores / 8, axis=1), lambda x: x + 50])
def test_stored_scores_above_the_threshold_are_those_predicted_fake(convert_scores):
    labels, margins = draw_margins(np.random.default_rng(0), 300, 30, separation=3)
    scores = convert_scores(margins)
    rule = tune_binary_rule(labels, scores)
    predictions = rule.apply(scores)
    assert 20 < predictions.labels.sum() < 40
    np.testing.assert_array_equal(predictions.labels, compute_positive_scores(scores) > rule.threshold)
    np.testing.assert_array_equal(predictions.scores, scores)


def test_roc_auc_is_tuned_as_macro_f1():
    labels, scores = draw_margins(np.random.default_rng(0), 300, 30, separation=2)
    assert tune_binary_rule(labels, scores, "roc_auc") == tune_binary_rule(labels, scores, "macro_f1")


@pytest.mark.parametrize("scores", [np.tile([0.9, 0.1], (20, 1)), np.eye(2)[[0] * 17 + [1] * 3]])
def test_constant_or_binary_scores_keep_their_labels(scores):
    predictions = tune_binary_rule(np.repeat([0, 1], [18, 2]), scores).apply(scores)
    np.testing.assert_array_equal(predictions.labels, scores.argmax(axis=1))


def test_offsets_recover_two_rare_classes_of_four():
    rng, schema = np.random.default_rng(0), LabelSchema(tuple("abcd"))
    labels = np.repeat(range(4), [900, 900, 100, 40])
    unbiased_logits = rng.normal(4 * np.eye(4)[labels])
    scores = softmax(unbiased_logits - [0, 0, 6, 8], axis=1)
    rule = tune_decision_rule(schema, METRICS["macro_f1"], labels, Predictions.from_scores(scores))
    compute_macro_f1 = REFERENCE_METRICS["macro_f1"]
    assert compute_macro_f1(labels, scores.argmax(axis=1)) < 0.6
    assert compute_macro_f1(labels, rule.apply(scores).labels) > compute_macro_f1(
        labels, unbiased_logits.argmax(axis=1)
    )
    assert rule.threshold is None


def test_epoch_of_an_imbalanced_fit_is_scored_with_its_tuned_rule():
    labels, scores = draw_margins(np.random.default_rng(0), 100, 5, separation=10)
    plain_score, tuned_score = (
        context_type(metric=METRICS["f1"]).compute_validation_score(labels, Predictions.from_scores(scores))
        for context_type in (FitContext, ImbalancedFitContext)
    )
    assert (plain_score, tuned_score) == (0, pytest.approx(1))
