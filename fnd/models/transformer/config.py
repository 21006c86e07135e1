"""The parameters of a fine-tuned transformer."""

import math
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from fnd.config import StrictModel
from fnd.models.catalog import FULL_EPOCH_COUNT, FULL_TOKEN_COUNT
from fnd.models.transformer.backends import DEFAULT_BACKEND, INT8_BACKEND

DEFAULT_MIN_STEP_COUNT = 800  # docs/method.md has the validation scores that it is based on
_MAX_VALIDATION_COUNT = 10


class FineTuningConfig(StrictModel):
    """The keys of a transformer's `parameters`.

    Attributes:
        min_steps: Epochs are added until there are this many optimizer steps. The added ones may stop early.
        windows: Read whole texts, in consecutive windows of `max_tokens`, instead of truncating them.
        int8: Short for the back end `int8`.
        backend: An entry of `BACKENDS`. Unless it `changes_training`, it reuses the fit of the default back end.
    """

    epochs: PositiveInt = FULL_EPOCH_COUNT
    min_steps: NonNegativeInt = 0
    max_tokens: int = Field(default=FULL_TOKEN_COUNT, ge=3, le=FULL_TOKEN_COUNT)
    learning_rate: PositiveFloat | None = None
    batch_size: PositiveInt = 16
    warmup: float = Field(default=0.1, ge=0, lt=1)
    weight_decay: float = Field(default=0.01, ge=0)
    windows: bool = False
    int8: bool = False
    backend: str | None = None

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        if self.int8 and self.backend not in (None, INT8_BACKEND):
            raise ValueError(f"int8 selects the back end {INT8_BACKEND}, so it conflicts with {self.backend!r}")
        return self

    def count_epoch_steps(self, row_count: int) -> int:
        """Return the number of optimizer steps in one epoch over `row_count` train rows."""
        return math.ceil(row_count / self.batch_size)

    def count_epochs(self, row_count: int) -> int:
        """Return the number of epochs over `row_count` train rows that the learning-rate schedule spans."""
        return max(self.epochs, math.ceil(self.min_steps / self.count_epoch_steps(row_count)))

    def list_validation_epochs(self, row_count: int) -> list[int]:
        """Return the epochs after which to validate: all of several, or evenly spaced ones if `min_steps` adds many."""
        epoch_count = self.count_epochs(row_count)
        interval = 1 if epoch_count == self.epochs else math.ceil(epoch_count / _MAX_VALIDATION_COUNT)
        return [*range(interval, epoch_count, interval), epoch_count] if epoch_count > 1 else []

    @property
    def backend_name(self) -> str:
        """The key of the inference back end."""
        return self.backend or (INT8_BACKEND if self.int8 else DEFAULT_BACKEND)

    @property
    def peak_learning_rate(self) -> float:
        """`learning_rate`, or by default 2e-5, and 5e-5 for a single epoch."""
        return self.learning_rate or (5e-5 if self.epochs == 1 else 2e-5)
