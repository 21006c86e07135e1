"""The primitives of split protocols: dropping invalid and duplicate rows, and partitioning the remaining rows.

A row's random key is a hash of its text and the seed, so a split does not depend on the order of a file's rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import xxhash

from fnd.data.corpus import Corpus
from fnd.data.drop_reasons import DropReason
from fnd.data.splits.split import PARTS, Split

PART_FRACTIONS = {"train": 0.7, "valid": 0.1, "test": 0.2}
TRAIN_AND_VALIDATION_FRACTIONS = {"train": 7 / 8, "valid": 1 / 8}  # of the rows outside the test part
_IS_TEST = pl.col("part").eq_missing("test")
# Of two duplicates in different parts, the one with the higher rank is retained: train < valid < test.
_PART_RANK = pl.col("part").replace_strict(PARTS, range(len(PARTS)), default=0)


@dataclass(frozen=True)
class RowSelection:
    """The remaining rows of a corpus, and the number of dropped rows for each reason."""

    frame: pl.DataFrame
    drop_counts: dict[DropReason, int]

    def drop_rows(self, condition: pl.Expr, reason: DropReason, can_drop_test_rows: bool = False) -> RowSelection:
        """Drop the rows that meet `condition` and count them under `reason`. By default, test rows are retained."""
        remaining_rows = self.frame.filter(~condition if can_drop_test_rows else _IS_TEST | ~condition)
        dropped_count = self.drop_counts.get(reason, 0) + len(self.frame) - len(remaining_rows)
        return RowSelection(remaining_rows, self.drop_counts | ({reason: dropped_count} if dropped_count else {}))

    def assign_parts(self, part: pl.Expr | pl.Series) -> RowSelection:
        """Return these rows with `part` as their `part` column."""
        return RowSelection(self.frame.with_columns(part=part), self.drop_counts)


def drop_invalid_and_duplicate_rows(
    frame: pl.DataFrame, drop_counts: dict[DropReason, int], sort_keys: Sequence[pl.Expr | str] = ("text",)
) -> RowSelection:
    """Drop unlabelled rows, blank texts, duplicates with conflicting labels, and all but one of exact duplicates.

    Args:
        frame: Rows with the columns that `mark_duplicates` adds. Labelled test rows are never dropped.
        drop_counts: The counts of the rows that were dropped earlier, which the result includes.
        sort_keys: Of the exact duplicates in one part, the first in this order is retained.
    """
    rows = RowSelection(frame.sort(-_PART_RANK, *sort_keys, "row"), drop_counts)
    rows = rows.drop_rows(pl.col("label").is_null(), DropReason.OTHER_LABEL, can_drop_test_rows=True)
    rows = rows.drop_rows(pl.col("text") == "", DropReason.BLANK_TEXT)
    rows = rows.drop_rows(pl.col("label").n_unique().over("digest") > 1, DropReason.CONFLICTING_LABELS)
    return rows.drop_rows(~pl.col("digest").is_first_distinct(), DropReason.EXACT_DUPLICATE)


def drop_cross_part_duplicates(rows: RowSelection) -> RowSelection:
    """Drop each row that has a near duplicate in a later part, for parts that were not assigned by `group`."""
    return rows.drop_rows(_PART_RANK.max().over("group") > _PART_RANK, DropReason.DUPLICATE_OF_HELD_OUT_ROW)


def compute_positions(frame: pl.DataFrame, seed: int) -> pl.Series:
    """Return a random position in (0, 1) for each row: uniform within each class, and equal within each `group`."""
    groups = (
        frame.with_columns(random_key=compute_random_keys(frame, f"deal {seed}"))
        .sort("random_key")
        .group_by("group", maintain_order=True)
        .agg(pl.col("label").first(), size=pl.len())
    )
    size = pl.col("size")
    group_positions = groups.select("group", position=((size.cum_sum() - size / 2) / size.sum()).over("label"))
    return frame.join(group_positions, on="group", how="left", maintain_order="left")["position"]


def assign_part_by_position(position: pl.Expr | pl.Series) -> pl.Expr:
    """Map a `position` between 0 and 1 to the name of a part, according to `PART_FRACTIONS`."""
    return (
        pl.when(position < PART_FRACTIONS["train"])
        .then(pl.lit("train"))
        .when(position < 1 - PART_FRACTIONS["test"])  # 0.7 + 0.1 is not the float 0.8
        .then(pl.lit("valid"))
        .otherwise(pl.lit("test"))
    )


def create_split(
    corpus: Corpus, rows: RowSelection, protocol: str, origin: str, seed: int, fold: int | None = None
) -> Split:
    """Create a split from `rows` that have their `part`. Any prefix of a part is a stratified random sample."""
    frame = rows.frame.with_columns(random_key=compute_random_keys(rows.frame, f"sample {seed}"))
    train_rows, validation_rows, test_rows = (
        sort_stratified(frame.filter(part=part)).select("row", "text", "label", "group") for part in PARTS
    )
    name = corpus.info.name
    return Split(
        name,
        name,
        protocol,
        origin,
        corpus.info.label_schema,
        train_rows,
        validation_rows,
        test_rows,
        rows.drop_counts,
        fold,
    )


def sort_stratified(part: pl.DataFrame) -> pl.DataFrame:
    """Sort each class by the column `random_key`, and interleave the classes in proportion to their sizes."""
    class_quantile = ((pl.col("random_key").rank("ordinal") - 0.5) / pl.len()).over("label")
    return part.sort(class_quantile, "random_key", "label", "row")


def compute_random_keys(frame: pl.DataFrame, salt: str) -> pl.Series:
    """Return a pseudorandom 64-bit key for each row: the hash of `salt` and its `digest`."""
    keys = (xxhash.xxh3_64_intdigest(f"{salt} {digest}".encode()) for digest in frame["digest"])
    return pl.Series(np.fromiter(keys, np.uint64, len(frame)))
