"""A scikit-learn classifier on frozen sentence embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file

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
from fnd.models.classical.model import fit_estimator
from fnd.models.classical.serialization import load_classifier, save_classifier
from fnd.models.embedding.encoder import SentenceEncoder
from fnd.models.estimators.construction import compute_class_scores, get_score_type

_CLASSIFIER_ARRAYS_FILE = "classifier.safetensors"  # fixed by the saved-model format


class EmbeddingModel(Model):
    """`estimator` is an instance of the catalogue entry `classifier`. Only it is trained."""

    def __init__(self, encoder: SentenceEncoder, classifier: Classifier, estimator: Any) -> None:
        self.encoder, self.classifier, self.estimator = encoder, classifier, estimator
        self._shared_work = SharedWork()

    @classmethod
    def load(cls, directory: Path, classifier: Classifier, device: str) -> Self:
        """Load the model that `save` wrote to `directory`."""
        estimator = load_classifier(directory, load_file(directory / _CLASSIFIER_ARRAYS_FILE))
        return cls(SentenceEncoder.load(directory, device), classifier, estimator)

    def fit(self, train: Examples, valid: Examples, context: FitContext) -> FitResult:
        self._shared_work, compiled_model = context.shared_work, self.encoder.compiled_model
        matrix = self._embed_texts(train.texts)
        result = fit_estimator(self.estimator, self.classifier, matrix, train.labels, context.class_weights)
        return replace(
            result, backend=f"{compiled_model.description}; {result.backend}", precision=compiled_model.precision
        )

    def predict(self, texts: Sequence[str]) -> Predictions:
        return Predictions.from_scores(compute_class_scores(self.estimator, self._embed_texts(texts)))

    def list_inference_variants(self) -> Iterator[InferenceVariant]:
        for device in dict.fromkeys((self.encoder.device, "cpu")):
            if device != self.encoder.device:
                self.encoder.compile_for_device(device)
            # `predict` keeps its own back end, so that no timing affects a stored prediction.
            model = EmbeddingModel(self.encoder.create_fastest_copy(), self.classifier, self.estimator)
            compiled_model = model.encoder.compiled_model
            yield InferenceVariant(model.predict, device, compiled_model.precision, backend=compiled_model.description)

    def optimize_latency(self) -> None:
        self.encoder = self.encoder.create_fastest_copy()

    def save(self, directory: Path) -> None:
        self.encoder.save(directory)
        arrays = save_classifier(self.estimator, directory)
        contiguous_arrays = {name: np.ascontiguousarray(values) for name, values in arrays.items()}
        save_file(contiguous_arrays, directory / _CLASSIFIER_ARRAYS_FILE)

    def get_size_bytes(self) -> int | None:
        classifier_bytes = compute_pickled_size(self.estimator)
        return classifier_bytes and classifier_bytes + self.encoder.get_size_bytes()

    def get_details(self) -> dict[str, Any]:
        return {"embedding": self.encoder.config.model_dump() | {"max_tokens": self.encoder.max_tokens}}

    def compute_truncated_fraction(self, texts: Sequence[str]) -> float:
        return self.encoder.compute_truncated_fraction(texts)

    @property
    def score_type(self) -> ScoreType:
        return get_score_type(self.estimator)

    def _embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """The factory's cache key identifies the weights."""
        key = ("embeddings", self.encoder.device, self.encoder.compiled_model.description)
        return self._shared_work.compute_once(key, self.encoder.embed_texts, texts)
