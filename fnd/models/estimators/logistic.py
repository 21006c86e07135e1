"""Logistic regression whose regularisation is set through `C`, as for the SVMs."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import row_norms


class Logistic(LogisticRegression):
    """Suites, papers and grid searches set `C`. scikit-learn now takes its inverse, `alpha`."""

    def set_params(self, **params: Any) -> Self:
        """Set parameters, converting `C` to `alpha`. The result of `get_params` is accepted unchanged."""
        if "alpha" in params and params.get("C") != self.C:
            raise ValueError("Set the regularisation of logistic regression as C, which is 1 / alpha.")
        if (inverse_alpha := params.pop("C", self.C)) != self.C:
            if not (isinstance(inverse_alpha, Real) and float(inverse_alpha) > 0):
                raise ValueError(f"The 'C' parameter of logistic regression must be above 0. Got {inverse_alpha!r}.")
            params["alpha"] = 1 / float(inverse_alpha)
        super().set_params(**params)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit in an orthonormal basis of fewer columns, since L-BFGS's own cost is proportional to their number.

        The L2 penalty and L-BFGS's iterates are invariant under that change of basis. No element of the gradient
        shrinks in it, so the stopping criterion is at least as strict.
        """
        if not sparse.issparse(X) or self.l1_ratio or self.warm_start or self.solver not in ("auto", "lbfgs"):
            super().fit(X, y, sample_weight, **params)
            return self
        X = sparse.csr_array(X, dtype=np.float64)
        # Three quarters of a corpus's word 1- and 2-grams occur in a single text. Each text's become one column.
        entry_counts = np.bincount(X.indices, minlength=X.shape[1])
        shared_columns, single_columns = np.flatnonzero(entry_counts > 1), np.flatnonzero(entry_counts == 1)
        single_entries = X[:, single_columns]
        norms = row_norms(single_entries)
        row_indices = np.flatnonzero(norms)
        merged_columns = sparse.diags_array(norms, format="csr")[:, row_indices]
        super().fit(sparse.hstack([X[:, shared_columns], merged_columns], format="csr"), y, sample_weight, **params)
        shared_weights, merged_weights = np.hsplit(self.coef_, [len(shared_columns)])
        self.coef_: np.ndarray = np.zeros((len(shared_weights), X.shape[1]))
        self.coef_[:, shared_columns] = shared_weights
        self.coef_[:, single_columns] = merged_weights / norms[row_indices] @ single_entries[row_indices]
        self.n_features_in_ = X.shape[1]
        return self
