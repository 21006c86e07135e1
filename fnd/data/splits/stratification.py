"""Stratified splits of rows whose groups of near duplicates must each be in one part, for any group size.

Three strategies are tried in order, until one is stratified: a random order of the groups, packing the large groups
first, and packing after truncating the groups that are too large for any held-out part.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from fnd.data.drop_reasons import DropReason
from fnd.data.splits.partition import (
    PART_FRACTIONS,
    TRAIN_AND_VALIDATION_FRACTIONS,
    RowSelection,
    assign_part_by_position,
    compute_positions,
    compute_random_keys,
)

_FOLD_BIN_FRACTIONS = (0.1,) * 10  # every part of every fold is a union of these bins

_MAX_CLASS_RATIO_ERROR = 0.15
_MAX_SIZE_ERROR = 0.25
_TOLERANCE_ROW_COUNT = 2
_MAX_GROUP_FRACTION = 0.6  # of a class; a larger group would leave the train part few other texts of that class
_TRUNCATED_GROUP_FRACTION = 0.1

_GROUP_SIZE = pl.len().over("group", "label")
_IS_LARGE_GROUP = (0.02 * pl.col("group").n_unique().over("label")).clip(lower_bound=5) < _GROUP_SIZE

# Takes the rows and a seed. Returns each row's position between 0 and 1, which near duplicates share.
PositionFunction = Callable[[pl.DataFrame, int], pl.Series]


def assign_parts(rows: RowSelection, seed: int) -> RowSelection:
    """Assign rows to train, validation and test parts of 70%, 10% and 20% of each class."""

    def create_assignments(rows: RowSelection, position_function: PositionFunction) -> list[RowSelection]:
        return [rows.assign_parts(assign_part_by_position(position_function(rows.frame, seed)))]

    return _find_stratified_assignments(rows, create_assignments, PART_FRACTIONS, list(PART_FRACTIONS.values()))[0]


def assign_validation_part(rows: RowSelection, seed: int) -> RowSelection:
    """Move an eighth of each class's train rows to the validation part."""
    fractions = TRAIN_AND_VALIDATION_FRACTIONS

    def create_assignments(rows: RowSelection, position_function: PositionFunction) -> list[RowSelection]:
        is_train = position_function(rows.frame, seed) < fractions["train"]
        return [rows.assign_parts(pl.when(is_train).then(pl.lit("train")).otherwise(pl.lit("valid")))]

    train_rows = RowSelection(rows.frame.filter(part="train"), rows.drop_counts)
    (assignment,) = _find_stratified_assignments(train_rows, create_assignments, fractions, list(fractions.values()))
    return RowSelection(pl.concat([rows.frame.remove(part="train"), assignment.frame]), assignment.drop_counts)


def assign_folds(rows: RowSelection, seeds: Sequence[int], fold_count: int) -> list[RowSelection]:
    """Return `fold_count` assignments of 70%, 10% and 20% for each seed, whose test parts partition `rows`."""

    def create_assignments(rows: RowSelection, position_function: PositionFunction) -> list[RowSelection]:
        positions_by_seed = [position_function(rows.frame, seed) for seed in seeds]
        return [
            rows.assign_parts(assign_part_by_position((positions + fold_index / fold_count) % 1))
            for positions in positions_by_seed
            for fold_index in range(fold_count)
        ]

    return _find_stratified_assignments(rows, create_assignments, PART_FRACTIONS, _FOLD_BIN_FRACTIONS)


def _find_stratified_assignments(
    rows: RowSelection,
    create_assignments: Callable[[RowSelection, PositionFunction], list[RowSelection]],
    part_fractions: Mapping[str, float],
    bin_fractions: Sequence[float],
) -> list[RowSelection]:
    def pack_groups(frame: pl.DataFrame, seed: int) -> pl.Series:
        return _pack_groups(frame, seed, np.array(bin_fractions))

    if not rows.frame.select(_IS_LARGE_GROUP.any()).item():
        return create_assignments(rows, compute_positions)
    if rows.frame.select((_MAX_GROUP_FRACTION * pl.len().over("label") >= _GROUP_SIZE).all()).item():
        for position_function in (compute_positions, pack_groups):
            assignments = create_assignments(rows, position_function)
            if all(_is_stratified(assignment.frame, part_fractions) for assignment in assignments):
                return assignments
    return create_assignments(_truncate_groups(rows), pack_groups)


def _is_stratified(frame: pl.DataFrame, part_fractions: Mapping[str, float]) -> bool:
    """Return whether each part's size and class ratio are within `_MAX_SIZE_ERROR` and `_MAX_CLASS_RATIO_ERROR`."""
    class_sizes = np.bincount(frame["label"])
    labels = np.flatnonzero(class_sizes)
    for part, fraction in part_fractions.items():
        class_counts = np.bincount(frame.filter(part=part)["label"], minlength=len(class_sizes))[labels]
        min_fractions, max_fractions = (
            (class_counts + sign * _TOLERANCE_ROW_COUNT) / class_sizes[labels] for sign in (-1, 1)
        )
        is_class_ratio_valid = min_fractions.max() <= (1 + _MAX_CLASS_RATIO_ERROR) * max_fractions.min()
        is_size_valid = (
            max_fractions.min() >= (1 - _MAX_SIZE_ERROR) * fraction
            and min_fractions.max() <= (1 + _MAX_SIZE_ERROR) * fraction
        )
        if not (is_class_ratio_valid and is_size_valid):
            return False
    return True


def _pack_groups(frame: pl.DataFrame, seed: int, bin_fractions: np.ndarray) -> pl.Series:
    """Return the centre of each row's bin.

    Large groups are assigned first, in decreasing size, to the bin with the most free capacity (the
    longest-processing-time rule). The other groups then fill the capacity that each class has left.
    """
    frame = frame.with_columns(
        is_large=_IS_LARGE_GROUP, size=pl.len().over("group"), order=compute_positions(frame, seed)
    )
    frame = frame.with_columns(pl.col("is_large").any().over("group")).with_row_index("index")
    capacity = np.outer(bin_fractions, np.bincount(frame["label"]))
    bins = np.zeros(len(frame), np.intp)
    large_rows = frame.filter("is_large").sort("size", "order", "digest", descending=True)
    for _, group in large_rows.group_by("group", maintain_order=True):
        class_counts = np.bincount(group["label"], minlength=capacity.shape[1])
        bins[group["index"]] = best_bin = (capacity - class_counts)[:, class_counts > 0].min(axis=1).argmax()
        capacity[best_bin] -= class_counts
    small_rows = frame.remove("is_large")
    small_rows = small_rows.with_columns(order=compute_positions(small_rows, seed), label=pl.min("label").over("group"))
    for (label,), class_rows in small_rows.group_by("label"):
        boundaries = capacity[:, label].clip(min=0).cumsum()
        bins[class_rows["index"]] = boundaries.searchsorted(class_rows["order"].to_numpy() * boundaries[-1])
    return pl.Series((bin_fractions.cumsum() - bin_fractions / 2)[bins])


def _truncate_groups(rows: RowSelection) -> RowSelection:
    """Drop the fewest rows such that no group exceeds `_TRUNCATED_GROUP_FRACTION` of a class, where that is possible."""
    max_group_sizes = {
        label: _compute_max_group_size(class_rows["group"].unique_counts().to_numpy())
        for (label,), class_rows in rows.frame.group_by("label")
    }
    rank_in_group = pl.col("key").rank("ordinal").over("group", "label")
    keyed_rows = rows.frame.with_columns(key=compute_random_keys(rows.frame, "truncate"))
    is_surplus = keyed_rows.select(rank_in_group > pl.col("label").replace_strict(max_group_sizes)).to_series()
    return rows.drop_rows(pl.lit(is_surplus), DropReason.SURPLUS_NEAR_DUPLICATE)


def _compute_max_group_size(group_sizes: np.ndarray) -> int:
    """Iterate to the fixed point. A class of too few groups has none, and is not truncated."""
    limit = int(group_sizes.max())
    while (next_limit := int(_TRUNCATED_GROUP_FRACTION * np.minimum(group_sizes, limit).sum() + 1e-9)) < limit:
        limit = next_limit
    return limit or int(group_sizes.max())
