"""The reasons for dropping a row of a corpus."""

from collections.abc import Mapping
from enum import StrEnum, auto


class DropReason(StrEnum):
    """The values are stored in runs and saved models."""

    OTHER_LABEL = auto()
    NOT_SAMPLED = auto()
    BLANK_TEXT = auto()
    CONFLICTING_LABELS = auto()
    EXACT_DUPLICATE = auto()
    DUPLICATE_OF_HELD_OUT_ROW = auto()
    DUPLICATE_IN_OTHER_CORPUS = auto()
    SURPLUS_NEAR_DUPLICATE = auto()
    NO_DATE = auto()
    NO_SOURCE = auto()
    DUPLICATE_OF_FITTED_ROW = auto()


_DESCRIPTIONS = {
    DropReason.OTHER_LABEL: "other label",
    DropReason.NOT_SAMPLED: "not sampled",
    DropReason.BLANK_TEXT: "blank text",
    DropReason.CONFLICTING_LABELS: "conflicting labels",
    DropReason.EXACT_DUPLICATE: "exact duplicate",
    DropReason.DUPLICATE_OF_HELD_OUT_ROW: "near duplicate of a held-out row",
    DropReason.DUPLICATE_IN_OTHER_CORPUS: "duplicate of another corpus's test row",
    DropReason.SURPLUS_NEAR_DUPLICATE: "surplus near duplicate",
    DropReason.NO_DATE: "no readable date",
    DropReason.NO_SOURCE: "blank source",
    DropReason.DUPLICATE_OF_FITTED_ROW: "duplicate of a train or validation row",
}


def format_drop_counts(drop_counts: Mapping[DropReason, int]) -> str:
    """Format the number of dropped rows for each reason."""
    return "; ".join(f"{_DESCRIPTIONS[reason]}: {row_count:,}" for reason, row_count in drop_counts.items()) or "none"
