"""A classical model: features, then a scikit-learn classifier."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np
from joblib import parallel_config
from loky import cpu_count
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import MultinomialNB

from fnd.features.config import Features
from fnd.features.joined import TermVectorizer
from fnd.features.projections import MAX_PROJECTED_ROW_COUNT
from fnd.features.tokenization import Vocabulary
from fnd.metrics.calibration import ScoreType
from fnd.models.base import (
    Examples,
    FitContext,
    FitResult,
    InferenceVariant,
    Model,
    Predictions,
    SharedWork,
    compute_pickled_size,
)
from fnd.models.catalog import Classifier
from fnd.models.classical.serialization import load_components, save_components
from fnd.models.estimators.construction import (
    build_vectorizer,
    compute_class_scores,
    get_linear_weights,
    get_score_type,
    score_single_text,
)

_TOP_TERM_COUNT = 10


def prepare_features(features: Features) -> None:
    """Load the libraries, stop words, stemmers and lemmas of `features`, which would otherwise load during a fit."""
    build_vectorizer(features, seed=0)
    Vocabulary(features.cleaning).encode("dictionaries")


def fit_features(features: Features, seed: int, texts: Sequence[str]) -> tuple[Any, Any]:
    """Return a vectoriser that is fitted to `texts`, and their matrix."""
    vectorizer = build_vectorizer(features, seed)
    return vectorizer, vectorizer.fit_transform(texts)


def fit_estimator(
    estimator: Any, classifier: Classifier, matrix: Any, labels: np.ndarray, class_weights: np.ndarray | None
) -> FitResult:
    """Fit `estimator`, an instance of the catalogue entry `classifier`. Its `class_weight` replaces `class_weights`."""
    fit_parameters = {}
    if class_weights is not None and classifier.accepts_weights and not _has_class_weight(estimator):
        fit_parameters["sample_weight"] = class_weights[labels]
    start_time = perf_counter()
    # A forest fits its trees on every core. Prediction stays serial, since dispatching would dominate one text.
    with parallel_config("threading", n_jobs=cpu_count()), warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", ConvergenceWarning)
        estimator.fit(matrix, labels, **fit_parameters)
    classifier_seconds = perf_counter() - start_time
    for warning in caught_warnings:
        if warning.category is not ConvergenceWarning:
            warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    has_converged = all(warning.category is not ConvergenceWarning for warning in caught_warnings)
    return FitResult(classifier.solver, classifier.precision, has_converged, classifier_seconds=classifier_seconds)


class ClassicalModel(Model):
    """`estimator` is an unfitted instance of the catalogue entry `classifier`."""

    def __init__(self, features: Features, classifier: Classifier, estimator: Any, seed: int = 0) -> None:
        self.features, self.estimator, self.seed, self.classifier = features, estimator, seed, classifier
        feature_precision = "fp32" if features.kind == "word2vec" else "fp64"
        self.precision = " and ".join(sorted({feature_precision, *classifier.precision.split(" and ")}))
        self.vectorizer: Any = None
        self._shared_work = SharedWork()

    @classmethod
    def load(cls, directory: Path, classifier: Classifier) -> Self:
        """Load the model that `save` wrote to `directory`."""
        vectorizer, estimator = load_components(directory)
        model = cls(vectorizer.features, classifier, estimator)
        model.vectorizer = vectorizer
        return model

    def fit(self, train: Examples, valid: Examples, context: FitContext) -> FitResult:
        seed = self.features.get_effective_seed(self.seed)
        base_features, self._shared_work = self.features.unweighted_features, context.shared_work
        self.vectorizer, matrix = self._shared_work.compute_once(
            ("fit", base_features, seed), partial(fit_features, base_features, seed), train.texts
        )
        if self.features != base_features:
            self.vectorizer, matrix = self.vectorizer.reweight_counts(self.features, matrix)
        return self.fit_classifier(matrix, train.labels, context.class_weights)

    def fit_classifier(self, matrix: Any, labels: np.ndarray, class_weights: np.ndarray | None = None) -> FitResult:
        """Fit the classifier alone, to a matrix of features. A `class_weight` parameter replaces `class_weights`."""
        return replace(
            fit_estimator(self.estimator, self.classifier, matrix, labels, class_weights), precision=self.precision
        )

    def predict(self, texts: Sequence[str]) -> Predictions:
        if len(texts) == 1 and (scores := score_single_text(self.estimator, self.vectorizer, texts[0])) is not None:
            return Predictions.from_scores(scores)
        key = ("transform", self.features, self.features.get_effective_seed(self.seed))
        matrix = self._shared_work.compute_once(key, self.vectorizer.transform, texts)
        return Predictions.from_scores(compute_class_scores(self.estimator, matrix))

    def list_inference_variants(self) -> Iterator[InferenceVariant]:
        yield InferenceVariant(self.predict, precision=self.precision)

    def save(self, directory: Path) -> None:
        save_components(self.vectorizer, self.estimator, directory)

    def get_size_bytes(self) -> int | None:
        # Naive Bayes also keeps its counts, which prediction does not need.
        weights = get_linear_weights(self.estimator) if isinstance(self.estimator, MultinomialNB) else None
        return compute_pickled_size((self.vectorizer, weights or self.estimator))

    def get_details(self) -> dict[str, Any]:
        estimator = self.estimator
        details: dict[str, Any] = {}
        if hasattr(estimator, "support_"):
            details["support_vectors"] = len(estimator.support_)
            details["first_support_vectors"] = estimator.support_[estimator.support_ < MAX_PROJECTED_ROW_COUNT].tolist()
        if hasattr(estimator, "member_weights_"):
            details["members"] = estimator.member_weights_
        weights: Any = getattr(estimator, "coef_", ())
        if len(weights) == 1 and isinstance(self.vectorizer, TermVectorizer):
            sorted_indices = np.argsort(weights[0])
            details["terms"] = {
                name: self.vectorizer.get_term_names(
                    [index for index in indices if sign * weights[0, index] > 0]
                ).tolist()
                for name, indices, sign in (
                    ("real", sorted_indices[:_TOP_TERM_COUNT], -1),
                    ("fake", sorted_indices[::-1][:_TOP_TERM_COUNT], 1),
                )
            }
        return details

    @property
    def score_type(self) -> ScoreType:
        return ScoreType.LOGIT if type(self.estimator) is MultinomialNB else get_score_type(self.estimator)

    @property
    def is_linear(self) -> bool:
        return isinstance(self.vectorizer, TermVectorizer) and get_linear_weights(self.estimator) is not None

    def compute_term_weights(self, text: str, max_term_count: int, label: int) -> list[tuple[str, float]]:
        weights = get_linear_weights(self.estimator) if self.is_linear else None
        if weights is None:
            return []
        columns, values = self.vectorizer.compute_row_entries(text)
        class_weights = weights[0][label if len(weights[0]) > 1 else 0]
        contributions = class_weights.take(columns) * values
        sorted_indices = [
            index for index in np.argsort(-np.abs(contributions))[:max_term_count] if contributions[index]
        ]
        return list(
            zip(
                self.vectorizer.get_term_names(columns[sorted_indices]).tolist(),
                contributions[sorted_indices].tolist(),
                strict=True,
            )
        )


def _has_class_weight(estimator: Any) -> bool:
    return any(name.endswith("class_weight") and value for name, value in estimator.get_params().items())
