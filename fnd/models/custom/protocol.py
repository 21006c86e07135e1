"""The interface of a user's own model, which is public as `fnd.Model`."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from fnd.models.base import Examples


class CustomModel(Protocol):
    """An object that `fnd.bench` takes as a model.

    `size_bytes()`, `backend()` and `details()` are optional. So is `load_resources()`, which is called before `fit`,
    without data, and is not part of the training time.
    """

    def fit(self, train: Examples, valid: Examples) -> None:
        """Fit to `train`. `valid` may be used for model selection, such as of the epoch, but not for training."""

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row for each text and a column for each class. The highest score is the prediction."""


def implements_protocol(model: Any) -> bool:
    """Return whether `model`, an object or a class, has a callable `scores`, which no scikit-learn estimator has."""
    return callable(getattr(model, "scores", None))
