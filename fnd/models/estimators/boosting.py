"""AdaBoost on decision stumps, which skip the columns that cannot give the best split."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

_MIN_SEPARABLE_VALUE = 1e-6  # scikit-learn does not split between values that differ by less than 1e-7
_MIN_PROBED_WEIGHT = 0.01  # as a fraction of all rows; any value gives a valid bound
_ROUNDING_MARGIN = 1e-6


class DecisionStump(ClassifierMixin, BaseEstimator):
    """The split of `DecisionTreeClassifier(max_depth=1)`. Among equally good splits, it may draw another."""

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        """Find the split with the lowest weighted Gini impurity."""
        self.classes_, y = np.unique(y, return_inverse=True)
        self.n_features_in_ = X.shape[1]
        sample_weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        if sparse.issparse(X) and X.nnz and X.data.min() > _MIN_SEPARABLE_VALUE:
            X = sparse.csr_array(X)
            columns = _find_candidate_columns(X, np.eye(len(self.classes_))[y] * sample_weight[:, None])
        else:
            columns = np.arange(X.shape[1])
        classifier = DecisionTreeClassifier(max_depth=1, random_state=self.random_state)
        tree = classifier.fit(X[:, columns], y, sample_weight).tree_
        self.column_, self.threshold_ = int(columns[max(0, tree.feature[0])]), float(tree.threshold[0])
        self.leaf_classes_ = self.classes_[tree.value[-2:, 0].argmax(axis=1)]  # a single class if there is no split
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class. As in scikit-learn's trees, the values are rounded to float32."""
        column = X[:, self.column_ : self.column_ + 1]
        values = (column.toarray() if sparse.issparse(column) else column).ravel().astype(np.float32)
        return np.where(values <= np.float64(self.threshold_), self.leaf_classes_[0], self.leaf_classes_[-1])

    @property
    def feature_importances_(self) -> np.ndarray:
        """1 for the column of the split, and 0 for the others."""
        return (np.arange(self.n_features_in_) == self.column_) * (len(self.leaf_classes_) - 1.0)


def create_adaboost(**parameters: Any) -> AdaBoostClassifier:
    """Return scikit-learn's AdaBoost on stumps. `parameters` replace its defaults."""
    return AdaBoostClassifier(DecisionStump(), **parameters)


def _find_candidate_columns(X: sparse.csr_array, class_weights: np.ndarray) -> np.ndarray:
    """Return the columns of `X`, whose stored values are positive, that may have the best split.

    Let the weights sum to 1, with the class fractions p. A side with the class weights l and their sum L reduces the
    impurity by |l - L p|² / (L (1 - L)), which is at most max |e - p|² L / (1 - L) over the unit vectors e. One side of
    any split has only rows in which the column is non-zero, so their weight bounds L. A column is dropped if that
    bound is below the reduction that another column achieves by a split at zero.

    Args:
        X: The features.
        class_weights: A row for each row of `X`, with its weight in the column of its class.
    """
    class_weights = class_weights / class_weights.sum()
    class_fractions = class_weights.sum(axis=0)
    pattern = sparse.csr_array((np.ones(X.nnz), X.indices, X.indptr), X.shape)
    weights_by_class = pattern.T @ class_weights
    column_weights = weights_by_class @ np.ones(len(class_fractions))
    probed_columns = np.flatnonzero((column_weights > _MIN_PROBED_WEIGHT) & (column_weights < 1 - _MIN_PROBED_WEIGHT))
    side_weights = column_weights[probed_columns]
    deviations = weights_by_class[probed_columns] - np.outer(side_weights, class_fractions)
    best_reduction = ((deviations**2).sum(axis=1) / (side_weights * (1 - side_weights))).max(initial=0)
    max_deviation = 1 - 2 * class_fractions.min() + class_fractions @ class_fractions
    min_weight = best_reduction / (best_reduction + max_deviation) if best_reduction else 0
    return np.flatnonzero(column_weights >= min_weight * (1 - _ROUNDING_MARGIN))
