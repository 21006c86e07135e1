"""Budgets: the limits that suites and paper files set, and how a cell's budget compares with the full one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydantic import Field, PositiveInt

from fnd.config import StrictModel
from fnd.data.splits.split import SplitInfo
from fnd.errors import InputError, create_unknown_name_error
from fnd.metrics.selection import DECIDING_METRICS
from fnd.models.catalog import FULL_EPOCH_COUNT, FULL_TOKEN_COUNT

DEFAULT_MARGIN = 0.01
_MAX_MARGIN = 0.2


class Budget(StrictModel):
    """Limits on the rows of every model, and on a transformer's epochs and tokens per text."""

    train_rows: PositiveInt | None = None
    test_rows: PositiveInt | None = None
    epochs: PositiveInt | None = None
    max_tokens: int | None = Field(default=None, ge=3, le=FULL_TOKEN_COUNT)


@dataclass(frozen=True)
class BudgetReduction:
    """A cell had `used` of the `full` amount of one resource."""

    resource: Literal["train_rows", "test_rows", "epochs", "max_tokens"]
    used: int
    full: int

    def __str__(self) -> str:
        if self.resource == "max_tokens":
            return f"{self.used} tokens"
        return f"{self.used:,} of {self.full:,} {self.resource.replace('_', ' ')}"


def list_budget_reductions(
    split: SplitInfo,
    epochs: int | None,
    max_tokens: int | None,
    truncated_fraction: float | None,
    full_epoch_count: int = FULL_EPOCH_COUNT,
    full_token_count: int = FULL_TOKEN_COUNT,
) -> tuple[BudgetReduction, ...]:
    """List the resources of which a cell had less than the full budget.

    `epochs` and `max_tokens` are None for a model without a training budget. `max_tokens` is not a reduction if
    `truncated_fraction`, the fraction of test texts that it truncated, is 0.
    """
    row_counts = {part: sum(counts.values()) for part, counts in split.counts.items()}
    candidates = [
        BudgetReduction("train_rows", row_counts["train"], split.available["train"]),
        BudgetReduction("test_rows", row_counts["test"], split.available["test"]),
    ]
    if epochs is not None:
        candidates.append(BudgetReduction("epochs", epochs, full_epoch_count))
    if max_tokens is not None and truncated_fraction != 0:
        candidates.append(BudgetReduction("max_tokens", max_tokens, full_token_count))
    return tuple(reduction for reduction in candidates if reduction.used < reduction.full)


def format_budget_reductions(reductions: Iterable[BudgetReduction]) -> str | None:
    """Join `reductions` with commas, or return None if there are none."""
    return ", ".join(map(str, reductions)) or None


def check_margin(margin: float) -> float:
    """Return `margin`. Raises `InputError` if it is out of range, as when it is in percentage points."""
    if not 0 < margin <= _MAX_MARGIN:
        raise InputError(
            f"The margin must be above 0 and at most {_MAX_MARGIN}, where 0.01 is one point; not {margin:g}."
        )
    return margin


def check_metric(name: str) -> str:
    """Return `name`. Raises `InputError` unless that metric can decide a verdict."""
    if name not in DECIDING_METRICS:
        raise create_unknown_name_error("metric", name, DECIDING_METRICS)
    return name
