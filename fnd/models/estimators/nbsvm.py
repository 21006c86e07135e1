"""NB-SVM: S. Wang and C. Manning, "Baselines and bigrams", ACL 2012, section 2.3."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.svm import LinearSVC
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_non_negative


class NaiveBayesSVC(ClassifierMixin, BaseEstimator):
    """A linear SVM on features that are scaled by naive Bayes's log-count ratios, interpolated with naive Bayes.

    With the ratios r and the SVM's weights w, the features' weights are r * ((1 - beta) * mean(|w|) + beta * w). The
    intercept is interpolated likewise, with the log odds of the prior. More than two classes are fitted one-versus-rest.
    The paper's features are binary counts, and the defaults are its values.

    Args:
        C: The SVM's penalty on the squared hinge loss.
        alpha: The count that is added to each feature in each class.
        beta: The weight of the SVM: 0 gives the labels of multinomial naive Bayes, and 1 the SVM alone.
        fit_intercept: Whether there is an intercept, as in the paper's equations. The authors' code has none.
        tol: As in `LinearSVC`.
        max_iter: As in `LinearSVC`.
        random_state: As in `LinearSVC`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "C": [Interval(Real, 0, None, closed="neither")],
        "alpha": [Interval(Real, 0, None, closed="neither")],
        "beta": [Interval(Real, 0, 1, closed="both")],
        "fit_intercept": ["boolean"],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        C: float = 1.0,
        alpha: float = 1.0,
        beta: float = 0.25,
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = 10_000,
        random_state: int | None = None,
    ) -> None:
        self.C = C
        self.alpha = alpha
        self.beta = beta
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: np.ndarray | None = None) -> Self:
        """Fit to the non-negative `X`. `sample_weight` multiplies a row's counts, its prior and its loss."""
        self._validate_params()
        X = sparse.csr_array(X, dtype=np.float64)
        check_non_negative(X, "NB-SVM")
        self.classes_, y = np.unique(y, return_inverse=True)
        sample_weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        positive_labels = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        solutions = [self._solve_binary_problem(X, y == label, sample_weight) for label in positive_labels]
        self.coef_, self.intercept_ = map(np.array, zip(*solutions, strict=True))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the margin for two classes, and for more each class's margin against the rest."""
        margins = np.asarray(X @ self.coef_.T + self.intercept_)
        return margins[:, 0] if len(self.classes_) == 2 else margins

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class."""
        margins = self.decision_function(X)
        return np.asarray(self.classes_[(margins > 0).astype(int) if margins.ndim == 1 else margins.argmax(axis=1)])

    def _solve_binary_problem(
        self, X: sparse.csr_array, is_positive: np.ndarray, sample_weight: np.ndarray
    ) -> tuple[np.ndarray, float]:
        positive_weights, negative_weights = sample_weight * is_positive, sample_weight * ~is_positive
        positive_counts, negative_counts = self.alpha + positive_weights @ X, self.alpha + negative_weights @ X
        ratios = np.log(positive_counts / negative_counts * (negative_counts.sum() / positive_counts.sum()))
        scaled_matrix = sparse.csr_array((X.data * ratios.take(X.indices), X.indices, X.indptr), X.shape)
        svm = LinearSVC(
            C=self.C,
            fit_intercept=self.fit_intercept,
            tol=self.tol,
            max_iter=self.max_iter,
            random_state=self.random_state,
        ).fit(scaled_matrix, is_positive, sample_weight)
        bayes_weight = (1 - self.beta) * np.abs(svm.coef_).mean()
        weights = ratios * (bayes_weight + self.beta * svm.coef_[0])
        if not self.fit_intercept:
            return weights, 0.0
        prior_log_odds = np.log(positive_weights.sum() / negative_weights.sum())
        return weights, bayes_weight * prior_log_odds + self.beta * svm.intercept_[0]
