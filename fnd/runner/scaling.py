"""Timing a classifier at several train sizes, for a paper's scaling claim."""

import warnings
from collections.abc import Sequence
from time import process_time
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC
from sklearn.utils import resample

from fnd.features.config import Features
from fnd.models.base import Examples
from fnd.models.classical.model import fit_features
from fnd.models.estimators.svm import KernelSVC
from fnd.storage.claim_measurements import ScalingMeasurement

_SIZE_COUNT = 6
_MIN_CLASS_ROW_COUNT = 5


def list_train_sizes(labels: np.ndarray, max_rows: int | None) -> list[int]:
    """Return ascending sizes that double up to `max_rows` or all rows, except those too small to sample each class."""
    largest_size = min(len(labels), max_rows or len(labels))
    sizes = (largest_size // 2**halving_count for halving_count in reversed(range(_SIZE_COUNT)))
    return [size for size in sizes if size * np.bincount(labels).min() >= _MIN_CLASS_ROW_COUNT * len(labels)]


def measure_scaling(
    features: Features, estimator: Any, solver: str, train: Examples, max_rows: int | None, seed: int
) -> ScalingMeasurement:
    """Time `estimator.fit` on a stratified sample of each size. `solver` describes `estimator`.

    The features are fitted to each sample, untimed, so that the vocabulary grows with the rows. CPU time is measured,
    which excludes the time that other processes hold the core.
    """
    if isinstance(estimator, KernelSVC):  # its working set has another time complexity than the solver that papers use
        solver = f"scikit-learn's SVC, {estimator.kernel} kernel"
        estimator = SVC(kernel=estimator.kernel, C=estimator.C, tol=estimator.tol)
    row_counts = list_train_sizes(train.labels, max_rows)
    cpu_seconds: list[float] = []
    for row_count in row_counts:
        indices: Sequence[int] = resample(
            range(len(train.labels)), n_samples=row_count, replace=False, stratify=train.labels, random_state=seed
        )
        _, matrix = fit_features(features, seed, [train.texts[int(index)] for index in indices])
        if not cpu_seconds:  # the first fit of a process also imports modules and fills caches
            _time_fit(estimator, matrix, train.labels[indices])
        cpu_seconds.append(_time_fit(estimator, matrix, train.labels[indices]))
    return ScalingMeasurement(solver=solver, row_counts=tuple(row_counts), cpu_seconds=tuple(cpu_seconds))


def _time_fit(estimator: Any, matrix: Any, labels: np.ndarray) -> float:
    unfitted_estimator = clone(estimator)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start_time = process_time()
        unfitted_estimator.fit(matrix, labels)
        return process_time() - start_time
