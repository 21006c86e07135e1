"""Gaussian naive Bayes for sparse matrices."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.sparsefuncs import mean_variance_axis


class SparseGaussianNB(ClassifierMixin, BaseEstimator):
    """Equivalent to `GaussianNB`. The quadratic form is expanded, so that only the non-zero values are read."""

    def __init__(self, var_smoothing: float = 1e-9) -> None:
        self.var_smoothing = var_smoothing

    def fit(self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        """Estimate each class's prior, means and variances."""
        X = sparse.csr_array(X, dtype=np.float64)
        self.classes_, y = np.unique(y, return_inverse=True)
        class_counts = np.bincount(y, sample_weight)
        indices_by_class = [np.flatnonzero(y == label) for label in range(len(self.classes_))]
        moments = np.array(
            [
                mean_variance_axis(
                    X[indices], axis=0, weights=None if sample_weight is None else sample_weight[indices]
                )
                for indices in indices_by_class
            ]
        )
        means = moments[:, 0]
        variances = moments[:, 1] + self.var_smoothing * mean_variance_axis(X, axis=0)[1].max()
        self.quadratic_, self.linear_ = (-0.5 / variances).T.copy(), (means / variances).T.copy()
        log_priors = np.log(class_counts / class_counts.sum())
        self.constant_ = log_priors - 0.5 * (np.log(2 * np.pi * variances) + means**2 / variances).sum(axis=1)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log odds for two classes, and for more the centred joint log-likelihoods."""
        log_likelihoods = self._compute_joint_log_likelihood(X)
        if len(self.classes_) == 2:
            return log_likelihoods[:, 1] - log_likelihoods[:, 0]
        return log_likelihoods - log_likelihoods.mean(axis=1, keepdims=True)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability."""
        return np.asarray(softmax(self._compute_joint_log_likelihood(X), axis=1))

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class."""
        return np.asarray(self.classes_[self._compute_joint_log_likelihood(X).argmax(axis=1)])

    def _compute_joint_log_likelihood(self, X: Any) -> np.ndarray:
        X = sparse.csr_array(X, dtype=np.float64)
        return np.asarray(X.power(2) @ self.quadratic_ + X @ self.linear_ + self.constant_)
