"""`SVC`'s problem, solved by libsvm on precomputed kernels.

On sparse n-grams libsvm spends nearly all its time on single kernel values; as matrix products they are far cheaper.
The full kernel matrix takes O(n²) memory, so the solver receives only a working set of candidate support vectors.
"""

import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import Any, Literal, Self

import numpy as np
from loky import cpu_count
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.extmath import row_norms, safe_sparse_dot

type Matrix = Any  # a CSR matrix or a dense array

_MIN_BLOCK_ROW_COUNT, _BLOCK_ELEMENT_COUNT = 32, 400_000  # a block of the kernel matrix should fit in the CPU cache
_TILE_ROW_COUNT = 2_500
_INITIAL_ROW_COUNT = 3_000
_MAX_FULL_SOLVE_ROW_COUNT = 11_000  # their kernel matrix takes about 1 GB
_APPROXIMATE_SUPPORT_MARGIN, _NEAR_MARGIN = 1.02, 1.1
_SPARE_ROW_FRACTION = 0.08  # for the support vectors that the approximate margins miss


class KernelSVC(ClassifierMixin, BaseEstimator):
    """Gives the solution of `SVC(kernel, C, gamma="scale", tol, break_ties=True)`, one-versus-one as in libsvm."""

    def __init__(self, kernel: Literal["linear", "rbf"] = "linear", C: float = 1.0, tol: float = 1e-3) -> None:
        self.kernel = kernel
        self.C = C
        self.tol = tol

    def fit(self, X: Matrix, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        """Solve the problem of each pair of classes. `sample_weight` multiplies each row's `C`, and must be positive."""
        if self.kernel not in ("linear", "rbf"):
            raise ValueError(f"kernel must be 'linear' or 'rbf', not {self.kernel!r}")
        X = _convert_to_float64(X)
        self.classes_, y = np.unique(y, return_inverse=True)
        element_count = X.shape[0] * X.shape[1]
        variance = row_norms(X, squared=True).sum() / element_count - (X.sum() / element_count) ** 2
        self.gamma_ = 1 / (X.shape[1] * variance) if variance > 0 else 1.0
        self.pairs_ = np.array(list(combinations(range(len(self.classes_)), 2)))
        weights = np.zeros((X.shape[0], len(self.pairs_)))
        self.intercept_ = np.zeros(len(self.pairs_))
        sample_weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        for pair_index, (negative_class, positive_class) in enumerate(self.pairs_):
            indices = np.flatnonzero((y == negative_class) | (y == positive_class))
            weights[indices, pair_index], self.intercept_[pair_index] = self._solve_binary_problem(
                X[indices], np.where(y[indices] == positive_class, 1, -1), sample_weight[indices]
            )
        self.support_ = np.flatnonzero(weights.any(axis=1))
        self.expansion_ = _Expansion(self, X[self.support_], weights[self.support_])
        return self

    @property
    def coef_(self) -> np.ndarray:
        """The weights of a linear SVM, with a row for each pair of classes."""
        if self.kernel != "linear":
            raise AttributeError("Only a linear kernel has weights.")
        return np.asarray(self.expansion_.weights.T)

    def decision_function(self, X: Matrix) -> np.ndarray:
        """Return the margin for two classes; for more, each class's votes, with the margins as a tie-break."""
        margins = self.expansion_(_convert_to_float64(X)) + self.intercept_
        if len(self.classes_) == 2:
            return margins[:, 0]
        negative_one_hot, positive_one_hot = np.eye(len(self.classes_))[self.pairs_.T]
        confidence = margins @ (positive_one_hot - negative_one_hot)
        votes = (margins > 0) @ positive_one_hot + (margins <= 0) @ negative_one_hot
        return votes + confidence / (3 * (np.abs(confidence) + 1))

    def predict(self, X: Matrix) -> np.ndarray:
        """Return each row's class."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _solve_binary_problem(
        self, X: Matrix, signs: np.ndarray, sample_weight: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Solve on a working set, and add the rows that violate the margin until none does.

        The excluded rows then meet the optimality conditions with a weight of zero, so the full problem is solved.
        """
        indices = np.flatnonzero(self._select_initial_rows(X, signs, sample_weight))
        kernel_matrix = _compute_kernel_matrix(self, X[indices])
        weights, intercept = np.zeros(len(signs)), 0.0
        margins = np.full(len(signs), -np.inf)  # outside the working set, these may be lower bounds
        is_pruned = np.zeros(len(signs), bool)
        # Shrinking only adds overhead if nearly every row is a support vector, as after `_approximate_margins`.
        uses_shrinking = not sparse.issparse(X) or len(indices) == len(signs)
        while True:
            with config_context(assume_finite=True):
                solver = SVC(kernel="precomputed", C=self.C, tol=self.tol, shrinking=uses_shrinking)
                solver.fit(kernel_matrix, signs[indices], sample_weight[indices])
            previous_weights, previous_intercept = weights, intercept
            weights, intercept = np.zeros(len(signs)), float(solver.intercept_[0])
            weights[indices[solver.support_]] = solver.dual_coef_[0]
            if len(indices) == len(signs):
                return weights, intercept

            weight_changes = (weights - previous_weights)[indices]
            margins -= self._bound_score_change(kernel_matrix, weight_changes) + abs(intercept - previous_intercept)
            margins[indices] = signs[indices] * (kernel_matrix @ weights[indices] + intercept)
            inactive_indices = np.delete(np.arange(len(signs)), indices)
            if len(checked_indices := inactive_indices[margins[inactive_indices] < 1]):
                scores = _Expansion(self, X[weights != 0], weights[weights != 0, None])(X[checked_indices])[:, 0]
                margins[checked_indices] = signs[checked_indices] * (scores + intercept)
            if not (violator_count := np.count_nonzero(margins[inactive_indices] < 1 - self.tol)):
                return weights, intercept

            # Rows just outside the margin save iterations. A row is pruned only once, so the loop terminates.
            candidate_indices = inactive_indices[np.argsort(margins[inactive_indices], kind="stable")]
            candidate_indices = candidate_indices[margins[candidate_indices] < _NEAR_MARGIN]
            slots = np.flatnonzero(((weights == 0) & (margins >= _NEAR_MARGIN) & ~is_pruned)[indices])
            if violator_count <= len(slots):  # replace rows in place, which keeps the rest of the kernel matrix
                slots = slots[np.argsort(-margins[indices[slots]], kind="stable")[: len(candidate_indices)]]
                is_pruned[indices[slots]] = True
                indices[slots] = candidate_indices[: len(slots)]
                kernel_matrix[slots] = _Kernel(self, X[indices])(X[indices[slots]])
                kernel_matrix[:, slots] = kernel_matrix[slots].T
                continue
            is_pruned[indices[slots]] = True
            candidate_count = max(_INITIAL_ROW_COUNT, len(solver.support_) // 2)
            indices = np.union1d(np.delete(indices, slots), candidate_indices[:candidate_count])
            if len(signs) <= _MAX_FULL_SOLVE_ROW_COUNT and 3 * len(solver.support_) > len(kernel_matrix):
                indices = np.arange(len(signs))  # most rows will be needed, and one full solve is faster than several
            del kernel_matrix  # so that two matrices never coexist
            kernel_matrix = _compute_kernel_matrix(self, X[indices])

    def _bound_score_change(self, kernel_matrix: np.ndarray, weight_changes: np.ndarray) -> float:
        """Return an upper bound on the change of any row's score, without the intercept, from `weight_changes`.

        The RBF kernel maps a row to a unit vector, so Cauchy-Schwarz bounds it by the norm of the hyperplane's change.
        Linear scores are cheap to compute, and get no bound.
        """
        if self.kernel == "linear":
            return np.inf
        return float(np.sqrt(max(0, weight_changes @ kernel_matrix @ weight_changes)))

    def _select_initial_rows(self, X: Matrix, signs: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
        """Return the mask of the first working set. It affects the number of iterations, and not the optimum."""
        stride = len(signs) // _INITIAL_ROW_COUNT
        is_active = np.full(len(signs), stride <= 1)
        if stride <= 1:
            return is_active
        if not sparse.issparse(X):
            for sign in (-1, 1):
                is_active[np.flatnonzero(signs == sign)[::stride]] = True
            return is_active
        margins = self._approximate_margins(X, signs, sample_weight)
        row_count = np.count_nonzero(margins < _APPROXIMATE_SUPPORT_MARGIN) + _SPARE_ROW_FRACTION * len(signs)
        is_active[np.argsort(margins, kind="stable")[: int(row_count)]] = True
        for sign in (-1, 1):  # libsvm needs both classes
            is_active[np.where(signs == sign, margins, np.inf).argmin()] = True
        return is_active

    def _approximate_margins(self, X: Matrix, signs: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
        """Return the margins after a few passes of liblinear, each of which takes O(non-zero values).

        Two texts share few terms, so the RBF kernel is close to its first-order expansion in their dot product. A
        column for each row restores the kernel's diagonal of 1.
        """
        if self.kernel == "rbf":
            norms = self.gamma_ * row_norms(X, squared=True)
            scales = np.exp(-norms)
            diagonal = np.sqrt(np.maximum(0, 1 - scales**2 * (1 + 2 * norms)))
            linear_terms = sparse.diags_array(scales * np.sqrt(2 * self.gamma_), format="csr") @ X
            other_terms = sparse.csr_array(scales[:, None]), sparse.diags_array(diagonal, format="csr")
            X = sparse.hstack([linear_terms, *other_terms], format="csr")
        X = sparse.csr_array((X.data, *sparse.safely_cast_index_arrays(X, np.int32)), X.shape)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm = LinearSVC(loss="hinge", C=self.C, tol=0.1, max_iter=30, random_state=0).fit(X, signs, sample_weight)
        return np.asarray(signs * svm.decision_function(X))


class _Kernel:
    """The kernel values between input rows and `reference_rows`."""

    def __init__(self, svm: KernelSVC, reference_rows: Matrix) -> None:
        self.gamma = svm.gamma_ if svm.kernel == "rbf" else None
        self.columns = reference_rows.T.tocsr() if sparse.issparse(reference_rows) else reference_rows.T
        self.norms = row_norms(reference_rows, squared=True)

    def __call__(self, X: Matrix, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the kernel matrix, or its product with `weights` without materialising the matrix."""
        if X.shape[0] <= _MIN_BLOCK_ROW_COUNT:
            return self._compute_block(X, weights)
        output = np.empty((X.shape[0], len(self.norms) if weights is None else weights.shape[1]))
        self.fill_output(output, X, weights)
        return output

    def fill_output(self, output: np.ndarray, X: Matrix, weights: np.ndarray | None = None) -> None:
        """Write the result of a call into `output`."""
        block_row_count = max(_MIN_BLOCK_ROW_COUNT, _BLOCK_ELEMENT_COUNT // len(self.norms))

        def fill_block(start_index: int) -> None:
            block = slice(start_index, start_index + block_row_count)
            output[block] = self._compute_block(X[block], weights)

        # Dense products already use every core.
        with ThreadPoolExecutor(cpu_count() if sparse.issparse(X) else 1) as pool:
            list(pool.map(fill_block, range(0, X.shape[0], block_row_count)))

    def _compute_block(self, X: Matrix, weights: np.ndarray | None) -> np.ndarray:
        values = safe_sparse_dot(X, self.columns, dense_output=True)
        if self.gamma is not None:
            values *= 2
            values -= self.norms
            values -= row_norms(X, squared=True)[:, None]
            values *= self.gamma
            np.exp(values, out=values)
        return values if weights is None else np.einsum("ij,jk->ik", values, weights)


class _Expansion:
    """A weighted sum of kernels. A linear one reduces to one weight per feature."""

    def __init__(self, svm: KernelSVC, support_vectors: Matrix, weights: np.ndarray) -> None:
        self.kernel = _Kernel(svm, support_vectors) if svm.kernel == "rbf" else None
        self.weights = weights if self.kernel else support_vectors.T @ weights

    def __call__(self, X: Matrix) -> np.ndarray:
        return self.kernel(X, self.weights) if self.kernel else X @ self.weights


def _compute_kernel_matrix(svm: KernelSVC, X: Matrix) -> np.ndarray:
    """Return the kernel matrix of `X` with itself. The tiles above the diagonal are copied from those below it."""
    row_count = X.shape[0]
    matrix = np.empty((row_count, row_count))
    for start_index in range(0, row_count, _TILE_ROW_COUNT):
        tile = slice(start_index, start_index + _TILE_ROW_COUNT)
        _Kernel(svm, X[tile]).fill_output(matrix[start_index:, tile], X[start_index:])
        for row_index in range(tile.stop, row_count, _MIN_BLOCK_ROW_COUNT):
            block = slice(row_index, row_index + _MIN_BLOCK_ROW_COUNT)
            matrix[tile, block] = matrix[block, tile].T
    return matrix


def _convert_to_float64(X: Matrix) -> Matrix:
    return (X.tocsr() if sparse.issparse(X) else np.asarray(X)).astype(np.float64, copy=False)
