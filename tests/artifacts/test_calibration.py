"""Calibrated probabilities, against known true ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.svm import LinearSVC

from fnd.artifacts.calibration import PlattCalibration, fit_calibration


@given(arrays(float, (20, 2), elements=st.floats(-1e6, 1e6)), arrays(bool, 20), st.booleans())
def test_calibrated_probability_is_consistent_with_the_label(scores, labels, is_one_hot):
    scores = np.eye(2)[scores.argmax(axis=1)] if is_one_hot else scores
    (p_fake,) = fit_calibration(scores[:10], labels[:10]).compute_probabilities(scores).round(6).T
    assert ((p_fake > 0.5) == scores.argmax(axis=1)).all()
    assert ((p_fake > 0) & (p_fake < 1) & (p_fake != 0.5)).all()


@given(
    arrays(float, (20, 4), elements=st.floats(-1e6, 1e6, width=32)),
    arrays(int, 10, elements=st.integers(0, 3)),
    st.booleans(),
)
def test_predicted_class_of_several_has_the_highest_probability(scores, labels, is_one_hot):
    scores = np.eye(4)[scores.argmax(axis=1)] if is_one_hot else scores
    probabilities = fit_calibration(scores[:10], labels).compute_probabilities(scores)
    np.testing.assert_array_equal(probabilities[range(20), scores.argmax(axis=1)], probabilities.max(axis=1))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize(
    "compute_scores",
    [
        pytest.param(lambda logits: np.outer(logits, [-7, 7]), id="margins"),
        pytest.param(lambda logits: 1 / (1 + np.exp(np.outer(logits / 3, [1, -1]))), id="probabilities"),
    ],
)
def test_calibration_recovers_the_true_probabilities(compute_scores):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, 20_000)
    expected, scores = 1 / (1 + np.exp(-logits)), compute_scores(logits)
    calibration = fit_calibration(scores, rng.random(len(expected)) < expected)
    assert np.abs(calibration.compute_probabilities(scores)[:, 0] - expected).max() < 0.02


@pytest.mark.parametrize(
    "compute_scores",
    [
        pytest.param(lambda logits: 7 * logits - 3, id="margins"),
        pytest.param(lambda logits: softmax(logits / 3, axis=1), id="probabilities"),
    ],
)
def test_calibration_recovers_the_true_probabilities_of_several_classes(compute_scores):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 3))
    expected, scores = softmax(logits, axis=1), compute_scores(logits)
    calibration = fit_calibration(scores, rng.multinomial(1, expected).argmax(axis=1))
    assert np.abs(calibration.compute_probabilities(scores) - expected).max() < 0.02


def test_few_validation_rows_without_errors_do_not_give_certainty():
    labels = np.arange(12) % 3
    probabilities = fit_calibration(np.eye(3)[labels], labels).compute_probabilities(np.eye(3))
    assert probabilities.diagonal() == pytest.approx(13 / 15, abs=1e-4)  # Laplace's rule of succession


def test_platt_calibration_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels = (rng.random(500) < 0.05) * 1
    matrix = rng.normal(labels, 1)[:, np.newaxis]
    classifier = LinearSVC(class_weight="balanced").fit(matrix, labels)
    expected = CalibratedClassifierCV(FrozenEstimator(classifier)).fit(matrix, labels).predict_proba(matrix)
    scores = np.outer(classifier.decision_function(matrix), [-1, 1]) + np.array([0, -0.7])
    probabilities = PlattCalibration.fit(scores, labels).compute_probabilities(scores)
    np.testing.assert_allclose(probabilities, expected[:, 1:], atol=1e-4)


def test_platt_calibration_recovers_the_true_probabilities_of_imbalanced_classes():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1, (40_000, 3))
    expected, scores = softmax(logits + np.array([3, 1, 0]), axis=1), 7 * logits + np.array([-40, 0, 5])
    calibration = PlattCalibration.fit(scores, rng.multinomial(1, expected).argmax(axis=1))
    assert np.abs(calibration.compute_probabilities(scores) - expected).max() < 0.02


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("score_kind", ["informative", "inverted", "separable"])
def test_class_thresholds_give_the_label_of_the_highest_score(class_count, score_kind):
    rng = np.random.default_rng(0)
    labels = np.minimum(rng.geometric(0.8, 200), class_count) - 1
    signal = {"informative": 1, "inverted": -1, "separable": 20}[score_kind]
    scores = rng.normal(signal * np.eye(class_count)[labels])
    calibration = PlattCalibration.fit(scores, labels)
    probabilities = calibration.compute_probabilities(scores)
    if class_count == 2:
        probabilities = np.hstack([1 - probabilities, probabilities])
    np.testing.assert_array_equal((probabilities / calibration.class_thresholds).argmax(axis=1), scores.argmax(axis=1))


def test_constant_scores_give_the_class_frequencies_even_if_a_class_has_no_row():
    scores, labels = np.tile([0.1, 0.7, -0.3], (1_000, 1)), (np.arange(1_000) < 100) * 1
    probabilities = PlattCalibration.fit(scores, labels).compute_probabilities(scores)
    assert probabilities[0] == pytest.approx([0.9, 0.1, 0], abs=0.002)
