"""Adapters from a user's scikit-learn estimator or `fnd.Model` to the runner's `Model`."""

import copy
import random
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fnd.errors import InputError
from fnd.metrics.calibration import ScoreType
from fnd.models.base import (
    Examples,
    FitContext,
    FitResult,
    InferenceVariant,
    Model,
    Predictions,
    compute_pickled_size,
    validate_scores,
)
from fnd.models.classical.model import fit_features, prepare_features
from fnd.models.custom.protocol import implements_protocol
from fnd.models.estimators.construction import configure_estimator, get_score_type
from fnd.models.factory import ModelContext
from fnd.models.spec import ModelSpec

_DEFAULT_BACKEND = "your own"
_DETAILS_KEY = "own"  # fixed by the run format


def prepare_adapter(spec: ModelSpec) -> None:
    """Load the resources of any features, and the libraries that an estimator's constructor imports."""
    if spec.features:
        prepare_features(spec.features)
    if not implements_protocol(spec.code):
        _create_estimator(spec, seed=0)


def create_adapter(spec: ModelSpec, context: ModelContext) -> ProtocolAdapter | EstimatorAdapter:
    """Wrap a new copy of `spec.code`. Raises `InputError` if it does not take `spec.parameters`."""
    return ProtocolAdapter(spec, context) if implements_protocol(spec.code) else EstimatorAdapter(spec, context.seed)


class ProtocolAdapter(Model):
    """Runs an `fnd.Model`, with the global random generators seeded."""

    def __init__(self, spec: ModelSpec, context: ModelContext) -> None:
        random.seed(context.seed)
        np.random.seed(context.seed)
        self.class_count = context.label_schema.class_count
        if isinstance(spec.code, type):
            self.model = spec.code(**spec.parameters)
        else:
            self.model = copy.deepcopy(spec.code)
            for name, value in spec.parameters.items():
                if not hasattr(self.model, name):
                    raise InputError(f"The model {spec.name!r} has no attribute {name!r}.")
                setattr(self.model, name, value)
        if hasattr(self.model, "random_state"):
            self.model.random_state = context.seed + (self.model.random_state or 0)

    def load_resources(self) -> None:
        """Call the model's set-up hook, if it has one."""
        _call_setup_hook(self.model)

    def fit(self, train: Examples, valid: Examples, context: FitContext) -> FitResult:
        train, valid = _copy_examples(train), _copy_examples(valid)
        start_time = perf_counter()
        self.model.fit(train, valid)
        train_seconds = perf_counter() - start_time
        return FitResult(
            str(self.model.backend()) if hasattr(self.model, "backend") else _DEFAULT_BACKEND,
            train_seconds=train_seconds,
        )

    def predict(self, texts: Sequence[str]) -> Predictions:
        scores = validate_scores(self.model.scores(list(texts)), len(texts), self.class_count)
        # A label depends only on the score differences within its row, so rows are centred before they are ranked.
        return Predictions.from_scores(scores - scores.mean(axis=1, keepdims=True))

    def list_inference_variants(self) -> Iterator[InferenceVariant]:
        yield InferenceVariant(
            lambda texts: self._compute_scores(texts).argmax(axis=1), compute_scores=self._compute_scores
        )

    def get_size_bytes(self) -> int | None:
        return self.model.size_bytes() if hasattr(self.model, "size_bytes") else compute_pickled_size(self.model)

    def get_details(self) -> dict[str, Any]:
        return {_DETAILS_KEY: self.model.details()} if hasattr(self.model, "details") else {}

    def _compute_scores(self, texts: Sequence[str]) -> np.ndarray:
        return np.asarray(self.model.scores(list(texts)))


class EstimatorAdapter(Model):
    """Runs a scikit-learn estimator with its own threads. Its labels come from `predict`, not from its scores.

    Its features are never shared, since it might modify the matrix.
    """

    def __init__(self, spec: ModelSpec, seed: int) -> None:
        self.features, self.seed, self.estimator = spec.features, seed, _create_estimator(spec, seed)
        self.vectorizer: Any = None

    def load_resources(self) -> None:
        """Call the set-up hook of the estimator or, if it is a pipeline, of each step."""
        _call_setup_hook(self.estimator)

    def fit(self, train: Examples, valid: Examples, context: FitContext) -> FitResult:
        train = _copy_examples(train)
        start_time = perf_counter()
        np.random.seed(self.seed)
        inputs = train.texts
        if self.features:
            self.vectorizer, inputs = fit_features(self.features, self.seed, train.texts)
        self.estimator.fit(inputs, train.labels)
        return FitResult(_DEFAULT_BACKEND, train_seconds=perf_counter() - start_time)

    def predict(self, texts: Sequence[str]) -> Predictions:
        scores = self._compute_scores(texts) if self._score_method else None
        return Predictions(self._predict_labels(texts), scores)

    def list_inference_variants(self) -> Iterator[InferenceVariant]:
        yield InferenceVariant(self._predict_labels, compute_scores=self._compute_scores)

    def get_size_bytes(self) -> int | None:
        return compute_pickled_size((self.vectorizer, self.estimator))

    @property
    def score_type(self) -> ScoreType | None:
        return get_score_type(self.estimator) if hasattr(self.estimator, "decision_function") else None

    @property
    def _score_method(self) -> Any:
        return getattr(self.estimator, "decision_function", None) or getattr(self.estimator, "predict_proba", None)

    def _compute_scores(self, texts: Sequence[str]) -> np.ndarray:
        scores = np.asarray(self._score_method(self._transform_texts(texts)))
        return np.outer(scores, [-1, 1]) if scores.ndim == 1 else scores

    def _predict_labels(self, texts: Sequence[str]) -> Any:
        return self.estimator.predict(self._transform_texts(texts))

    def _transform_texts(self, texts: Sequence[str]) -> Any:
        return self.vectorizer.transform(texts) if self.features else list(texts)


def _create_estimator(spec: ModelSpec, seed: int) -> Any:
    if isinstance(spec.code, type) and not hasattr(spec.code, "get_params"):
        return spec.code(**spec.parameters)
    estimator = spec.code() if isinstance(spec.code, type) else clone(spec.code, safe=False)
    return configure_estimator(estimator, spec.name, spec.parameters, seed)


def _call_setup_hook(model_object: Any) -> None:
    if hasattr(model_object, "load_resources"):
        model_object.load_resources()
    elif isinstance(model_object, Pipeline):
        for _, step in model_object.steps:
            _call_setup_hook(step)


def _copy_examples(examples: Examples) -> Examples:
    """Return a copy of `examples` that a custom model may mutate. The training time excludes the copying."""
    return Examples(list(examples.texts), examples.labels.copy())
