"""The deciding metric, and the rule that selects an epoch, a grid point, a probe and a family's best model by it.

`fnd --help` imports this module, so it imports no numerical library.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction

DECIDING_METRICS = ("accuracy", "macro_f1", "f1", "balanced_accuracy", "mcc", "roc_auc")

_MIN_BALANCED_SHARE = Fraction(4, 5)  # of an even share of the rows
_ROUNDING_DECIMAL_COUNT = 12  # so that floating-point summation order cannot break a tie


def is_imbalanced(class_counts: Iterable[int]) -> bool:
    """Tell whether the smallest of `class_counts`, the train rows per class, is below 80% of an even share."""
    counts = [int(count) for count in class_counts]
    return min(counts) * len(counts) < _MIN_BALANCED_SHARE * sum(counts)


def select_metric_name(class_counts: Iterable[int], requested_name: str | None = None) -> str:
    """Return `requested_name`, or else `macro_f1` if `class_counts` is imbalanced and `accuracy` if it is not."""
    return requested_name or ("macro_f1" if is_imbalanced(class_counts) else "accuracy")


def is_at_least(score: float, target_score: float) -> bool:
    """Tell whether `score` reaches `target_score`, apart from floating-point error."""
    return round(score - target_score, _ROUNDING_DECIMAL_COUNT) >= 0


@dataclass(frozen=True)
class ValidationScore:
    """A candidate's selection key: the highest `value`, then the highest `tie_breaker`, then the first `name`.

    Attributes:
        value: The selection metric on the validation rows, or None if the candidate has none.
        tie_breaker: ROC-AUC for a model, and the negated loss for an epoch.
        name: Makes the selection among models independent of their order.
    """

    value: float | None
    tie_breaker: float | None = None
    name: str = ""

    def is_better_than(self, other: ValidationScore | None) -> bool:
        """Return whether this score ranks above `other`, the best so far. False if `value` is None."""
        return self.value is not None and (other is None or self._sort_key < other._sort_key)

    @property
    def _sort_key(self) -> tuple[float, float, str]:
        return (
            -round(self.value or 0, _ROUNDING_DECIMAL_COUNT),
            -round(self.tie_breaker or 0, _ROUNDING_DECIMAL_COUNT),
            self.name,
        )


def select_best_candidate[T](candidates: Iterable[T], get_score: Callable[[T], ValidationScore]) -> T | None:
    """Return the best of `candidates`, the first among equals, or None if none has a validation score."""
    best_candidate, best_score = None, None
    for candidate in candidates:
        if (score := get_score(candidate)).is_better_than(best_score):
            best_candidate, best_score = candidate, score
    return best_candidate
