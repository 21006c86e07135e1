"""The model that predicts the most frequent class. The audit and `fnd stream` use it too."""

from collections.abc import Iterator, Sequence, Sized
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from fnd.models.base import Examples, FitContext, FitResult, InferenceVariant, Model, Predictions

_FILE_NAME, _ARRAY_NAME = "arrays.safetensors", "shares"  # fixed by the saved-model format


class MajorityModel(Model):
    """A class's score is its fraction of the labels seen. A tie resolves to the lowest label."""

    def __init__(self, class_count: int) -> None:
        self.class_counts = np.zeros(class_count)
        self.class_fractions = np.zeros(class_count)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the model that `save` wrote to `directory`."""
        fractions = load_file(directory / _FILE_NAME)[_ARRAY_NAME]
        model = cls(len(fractions))
        model.class_fractions = fractions
        return model

    def add_labels(self, labels: np.ndarray) -> None:
        """Add `labels` to `class_counts`, and update `class_fractions`."""
        self.class_counts += np.bincount(labels, minlength=len(self.class_counts))
        self.class_fractions = self.class_counts / self.class_counts.sum()

    def fit(self, train: Examples, valid: Examples, context: FitContext) -> FitResult:
        self.add_labels(train.labels)
        return FitResult(backend="constant", precision="fp64")

    def predict(self, texts: Sequence[str] | Sized) -> Predictions:
        return Predictions.from_scores(np.tile(self.class_fractions, (len(texts), 1)))

    def list_inference_variants(self) -> Iterator[InferenceVariant]:
        yield InferenceVariant(self.predict, precision="fp64")

    def save(self, directory: Path) -> None:
        save_file({_ARRAY_NAME: self.class_fractions}, directory / _FILE_NAME)

    def get_size_bytes(self) -> int:
        return self.class_fractions.nbytes
