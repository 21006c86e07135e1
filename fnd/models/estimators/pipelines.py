"""Classifiers of several steps. A suite sets a step's parameter as `step__parameter`.

The names of the classes, their parameters and their fitted attributes are fixed by the saved-model format.
"""

import warnings
from typing import Any, Self

import numpy as np
from loky import cpu_count
from openTSNE import TSNE
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import pairwise_distances_chunked
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

_NEIGHBOR_COUNT = 15


class CommonestColumns(TransformerMixin, BaseEstimator):
    """Selects the `count` columns with the most non-zero values, since the MLP has 100 weights per column."""

    def __init__(self, count: int = 5_000) -> None:
        self.count = count

    def fit(self, X: Any, y: Any = None) -> Self:
        self.columns_ = np.sort(np.argsort(-(X != 0).sum(axis=0), kind="stable")[: self.count])
        return self

    def transform(self, X: Any) -> Any:
        return X[:, self.columns_]


class Components(TransformerMixin, BaseEstimator):
    """PCA with at most `count` components. ARPACK centres a sparse matrix without making it dense."""

    def __init__(self, count: int = 50, random_state: int | None = None) -> None:
        self.count = count
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        self.pca_ = PCA(min(self.count, min(X.shape) - 1), svd_solver="arpack", random_state=self.random_state).fit(X)
        return self

    def transform(self, X: Any) -> Any:
        return self.pca_.transform(X)


class Embedding(TransformerMixin, BaseEstimator):
    """Two-dimensional t-SNE of the train rows, by openTSNE.

    `transform` returns the median coordinates of a row's nearest train rows. Optimising those coordinates would make
    each test row depend on the others.
    """

    def __init__(self, perplexity: float = 30, random_state: int | None = None) -> None:
        self.perplexity = perplexity
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: np.ndarray, y: Any = None) -> np.ndarray:
        perplexity = min(self.perplexity, (len(X) - 1) / 3)
        embedding = TSNE(
            perplexity=perplexity, neighbors="exact", n_jobs=cpu_count(), random_state=self.random_state
        ).fit(X)
        self.rows_, self.places_ = np.array(X), np.array(embedding)
        return self.places_

    def transform(self, X: np.ndarray) -> np.ndarray:
        def compute_coordinates(distances: np.ndarray, start_index: int) -> np.ndarray:
            # As one expression, this takes mypy minutes.
            neighbor_indices: np.ndarray = distances.argsort(axis=1, kind="stable")[:, :_NEIGHBOR_COUNT]
            neighbor_coordinates: np.ndarray = self.places_[neighbor_indices]
            coordinates: np.ndarray = np.median(neighbor_coordinates, axis=1)
            return coordinates

        return np.vstack(
            list(pairwise_distances_chunked(X, self.rows_, reduce_func=compute_coordinates, working_memory=64))
        )


class Perceptron(MLPClassifier):
    """Keeps only what prediction needs. Adam's state and the copy of the best weights would count towards its size."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Got `batch_size`")  # on a tiny corpus, one batch holds every row
            super().fit(X, y, sample_weight)
        for attribute in ("_optimizer", "_best_coefs", "_best_intercepts"):
            self.__dict__.pop(attribute, None)
        return self


class WeightedPipeline(Pipeline):
    """Takes `sample_weight` like a bare classifier, as an ensemble requires of its members. Only the last step gets it."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        super().fit(X, y, **{f"{self.steps[-1][0]}__sample_weight": sample_weight} | params)
        return self


def _create_perceptron() -> Perceptron:
    """Early stopping uses 10% of the train rows. Small batches give a small corpus enough steps."""
    return Perceptron(early_stopping=True, batch_size=64, n_iter_no_change=5)


def create_mlp() -> Pipeline:
    """Build an MLP with one hidden layer of 100 units."""
    return WeightedPipeline([("columns", CommonestColumns()), ("mlp", _create_perceptron())])


def create_pca_mlp(*extra_steps: tuple[str, Any]) -> Pipeline:
    """Build an MLP on the principal components of standardised features. `extra_steps` follow the PCA."""
    reduction_steps = [
        ("columns", CommonestColumns()),
        ("scale", StandardScaler(with_mean=False)),
        ("pca", Components()),
    ]
    return WeightedPipeline(
        [*reduction_steps, *extra_steps, ("rescale", StandardScaler()), ("mlp", _create_perceptron())]
    )


def create_tsne_mlp() -> Pipeline:
    """Build an MLP on a t-SNE embedding of the principal components."""
    return create_pca_mlp(("tsne", Embedding()))


def create_unit_pac(**parameters: Any) -> Pipeline:
    """Build a passive-aggressive classifier with the update w += y * loss * x, for rows x of unit norm."""
    return Pipeline([("unit", Normalizer()), ("pac", SGDClassifier(fit_intercept=False, **parameters))])
