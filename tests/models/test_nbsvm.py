"""NB-SVM, compared with a case that is solved on paper and with the two classifiers that it interpolates."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.naive_bayes import MultinomialNB

from fnd.errors import InputError
from fnd.models.estimators.nbsvm import NaiveBayesSVC
from fnd.models.spec import ModelSpec


def create_binary_counts(class_count):
    rng = np.random.default_rng(0)
    labels = rng.choice(class_count, 120, p=np.arange(1, class_count + 1) / sum(range(class_count + 1)))
    is_present = rng.random((120, 30)) < rng.uniform(0.1, 0.5, (class_count, 30))[labels]
    return sparse.csr_array(is_present.astype(float)), labels


def test_weights_match_a_case_solved_on_paper():
    # Three positive texts have only the first term, and one negative text has only the second.
    # p = (4, 1) and q = (1, 2), so r = log((4/5, 1/5) / (1/3, 2/3)) = (log 2.4, log 0.3).
    ratios = np.log([2.4, 0.3])
    # Without an intercept the weights are independent. A term in n texts minimises w² / 2 + n (1 - |r| w)².
    svm_weights = np.array([6 * ratios[0] / (1 + 6 * ratios[0] ** 2), -2 * ratios[1] / (1 + 2 * ratios[1] ** 2)])
    expected_weights = ratios * (0.75 * svm_weights.mean() + 0.25 * svm_weights)
    estimator = NaiveBayesSVC(fit_intercept=False, tol=1e-10).fit([[1, 0], [1, 0], [1, 0], [0, 1]], [1, 1, 1, 0])
    np.testing.assert_allclose(estimator.coef_, [expected_weights], atol=1e-8)
    np.testing.assert_allclose(estimator.decision_function(np.ones((1, 2))), [expected_weights.sum()], atol=1e-8)


def test_intercept_matches_the_solution_of_the_normal_equations():
    # The same texts. Each has a positive loss, so the SVM is ridge regression, with liblinear's penalised intercept.
    X, signs, ratios = np.array([[1, 0], [1, 0], [1, 0], [0, 1]]), np.array([1, 1, 1, -1]), np.log([2.4, 0.3])
    design = np.column_stack([X * ratios, np.ones(4)])
    *svm_weights, svm_intercept = np.linalg.solve(np.eye(3) + 2 * design.T @ design, 2 * design.T @ signs)
    expected_intercept = 0.75 * np.abs(svm_weights).mean() * np.log(3) + 0.25 * svm_intercept
    assert NaiveBayesSVC(tol=1e-10).fit(X, signs).intercept_ == pytest.approx([expected_intercept])


def test_beta_of_zero_gives_scores_proportional_to_naive_bayes():
    X, labels = create_binary_counts(2)
    sample_weight = np.random.default_rng(1).uniform(0.5, 2, len(labels))
    log_odds = MultinomialNB(alpha=0.5).fit(X, labels, sample_weight).predict_joint_log_proba(X) @ [-1, 1]
    margins = NaiveBayesSVC(alpha=0.5, beta=0).fit(X, labels, sample_weight).decision_function(X)
    np.testing.assert_allclose(margins / np.abs(margins).sum(), log_odds / np.abs(log_odds).sum(), atol=1e-12)


def test_integer_sample_weights_equal_repeated_rows():
    X, labels = create_binary_counts(2)
    indices = np.repeat(np.arange(len(labels)), 3 - 2 * labels)
    expected_weights = NaiveBayesSVC(tol=1e-8).fit(X[indices], labels[indices]).coef_
    np.testing.assert_allclose(
        NaiveBayesSVC(tol=1e-8).fit(X, labels, 3 - 2 * labels).coef_, expected_weights, atol=1e-5
    )


def test_more_classes_are_fitted_one_versus_rest():
    X, labels = create_binary_counts(3)
    expected_margins = np.column_stack(
        [NaiveBayesSVC().fit(X, labels == label).decision_function(X) for label in range(3)]
    )
    estimator = NaiveBayesSVC().fit(X, labels)
    np.testing.assert_allclose(estimator.decision_function(X), expected_margins, atol=1e-3)
    np.testing.assert_array_equal(estimator.predict(X), expected_margins.argmax(axis=1))


@pytest.mark.parametrize("features_name", ["bow", "tfidf", "chars", "words-chars"])
def test_features_default_to_binary_counts(features_name):
    features = ModelSpec.model_validate(f"{features_name}+nbsvm").features
    assert (features.kind, features.binary, features.sublinear) == ("counts", True, False)


def test_word2vec_is_incompatible():
    spec = ModelSpec.model_validate("word2vec+nbsvm")
    assert "needs counts" in spec.factory.get_incompatibility(spec)


@pytest.mark.parametrize(("name", "value"), [("beta", 1.5), ("alpha", 0), ("C", "much")])
def test_error_for_an_invalid_parameter_names_it(name, value):
    spec = ModelSpec.model_validate({"name": "bow+nbsvm", "parameters": {name: value}})
    with pytest.raises(InputError, match=f"'{name}' parameter"):
        spec.factory.check_parameters(spec)
