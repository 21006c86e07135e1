"""AdaBoost on stumps that skip columns, compared with scikit-learn's."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import AdaBoostClassifier

from fnd.models.estimators.boosting import DecisionStump, _find_candidate_columns, create_adaboost


def create_term_matrix(class_count):
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=400)
    frequencies = rng.uniform(0.3, 1, (class_count, 300)) / np.arange(1, 301)
    return sparse.csr_array(rng.uniform(0.1, 1, (400, 300)) * (rng.random((400, 300)) < frequencies[labels])), labels


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    "convert_matrix", [sparse.csr_array, lambda X: -X, sparse.csr_array.toarray], ids=["sparse", "negative", "dense"]
)
def test_scores_match_scikit_learn(class_count, convert_matrix):
    X, labels = create_term_matrix(class_count)
    X, sample_weight = convert_matrix(X), np.random.default_rng(1).uniform(0.5, 2, len(labels))
    estimator = create_adaboost().set_params(n_estimators=15, random_state=0).fit(X, labels, sample_weight)
    reference = AdaBoostClassifier(n_estimators=15, random_state=0).fit(X, labels, sample_weight)
    np.testing.assert_allclose(estimator.decision_function(X), reference.decision_function(X), atol=1e-12)
    np.testing.assert_allclose(estimator.feature_importances_, reference.feature_importances_, atol=1e-12)


def test_rare_columns_are_not_candidates():
    X, labels = create_term_matrix(2)
    assert len(_find_candidate_columns(X, np.eye(2)[labels])) < X.shape[1] / 2


def test_constant_columns_give_the_majority_class():
    X = sparse.csr_array(np.ones((3, 2)))
    assert DecisionStump().fit(X, np.array([0, 1, 1])).predict(X).tolist() == [1, 1, 1]
