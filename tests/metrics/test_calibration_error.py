"""Calibration, against scikit-learn."""

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.naive_bayes import MultinomialNB

from fnd.data.labels import LabelSchema
from fnd.metrics.base import MetricInput
from fnd.metrics.calibration import ScoreType, convert_to_probabilities, infer_score_type, measure_calibration
from fnd.models.estimators.construction import compute_class_scores


@pytest.mark.parametrize("class_count", [2, 4])
def test_calibration_matches_scikit_learn(class_count):
    rng = np.random.default_rng(class_count)
    labels, probabilities = rng.integers(class_count, size=500), rng.dirichlet(np.ones(class_count), 500)
    is_binary = class_count == 2
    outcomes = labels if is_binary else probabilities.argmax(axis=1) == labels
    confidences = probabilities[:, 1] if is_binary else probabilities.max(axis=1)
    frequencies, means = calibration_curve(outcomes, confidences, n_bins=10, strategy="uniform")
    bin_sizes = np.histogram(confidences, np.linspace(0, 1, 11))[0]
    calibration = measure_calibration(labels, np.tile(probabilities, (2, 1, 1)))
    assert calibration.brier_score == pytest.approx(brier_score_loss(labels, probabilities))
    assert calibration.observed_frequencies == pytest.approx(frequencies)
    assert calibration.mean_probabilities == pytest.approx(means)
    assert calibration.expected_error == pytest.approx(
        np.average(abs(frequencies - means), weights=bin_sizes[bin_sizes > 0])
    )


def test_opposite_errors_of_two_seeds_do_not_cancel():
    probabilities = np.array([[[0.59, 0.41]] * 20, [[0.51, 0.49]] * 20])
    assert measure_calibration((np.arange(20) < 9) * 1, probabilities).expected_error == pytest.approx(0.04)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    ("classifier_type", "score_type"),
    [
        (LogisticRegression, ScoreType.LOG_ODDS),
        (MultinomialNB, ScoreType.LOGIT),
        (MultinomialNB, ScoreType.PROBABILITY),
    ],
)
def test_stored_scores_give_the_probabilities_of_the_classifier(class_count, classifier_type, score_type):
    matrix, labels = np.random.default_rng(0).integers(4, size=(30, 5)), np.arange(30) % class_count
    classifier = classifier_type().fit(matrix, labels)
    expected = classifier.predict_proba(matrix)
    scores = expected if score_type is ScoreType.PROBABILITY else compute_class_scores(classifier, matrix)
    stored = MetricInput.from_one_seed(LabelSchema(tuple("abc"[:class_count])), labels, labels, scores)
    assert convert_to_probabilities(stored.class_scores, score_type)[0] == pytest.approx(expected)


def test_margins_between_0_and_1_are_not_probabilities():
    margins = np.outer([0.2, 0.9], [-1, 1])
    assert convert_to_probabilities(margins[None], infer_score_type(margins)) is None
