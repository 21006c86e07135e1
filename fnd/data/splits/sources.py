"""Folds that hold out whole sources, such as publishers or speakers."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from fnd.data.corpus import Corpus
from fnd.data.drop_reasons import DropReason
from fnd.data.duplicates.search import compute_digests
from fnd.data.duplicates.shingles import normalize_text
from fnd.data.splits.partition import (
    TRAIN_AND_VALIDATION_FRACTIONS,
    RowSelection,
    compute_random_keys,
    drop_cross_part_duplicates,
    drop_invalid_and_duplicate_rows,
)
from fnd.errors import UnavailableError, create_unknown_name_error, format_argument

# Of a class. Above either, the folds would measure the loss of that class's train rows, not the change of source.
_MAX_BLANK_FRACTION = 0.5
_MAX_SOURCE_FRACTION = 0.75


def resolve_source_column(corpus: Corpus, requested_column: str | None) -> str:
    """Return the field of `corpus` that is `requested_column` in any letter case, or else the corpus's own column.

    Raises:
        InputError: `corpus` has no field `requested_column`.
        UnavailableError: No column is requested, and `corpus` has none of its own.
    """
    column, metadata_columns = requested_column or corpus.info.group_column, corpus.metadata.columns
    if not metadata_columns and not column:
        raise UnavailableError(f"{corpus.info.name} has no column besides its text and label, so no row has a source.")
    if not column:
        raise UnavailableError(
            f"Name the column that has the source of each row of {corpus.info.name} with {format_argument('group')}. "
            f"Choose from: {', '.join(metadata_columns)}."
        )
    if column in corpus.fields.columns:
        return column
    for name in corpus.fields.columns:
        if normalize_text(name) == normalize_text(column):
            return name
    raise create_unknown_name_error(f"group column of {corpus.info.name}", column, corpus.fields.columns)


def read_sources(corpus: Corpus, column: str) -> pl.Series:
    """Return each row's source without differences of letter case, spacing and Unicode form, or null if it is blank."""
    return pl.Series([normalize_text(value or "") or None for value in corpus.fields[column]], dtype=pl.String)


def assign_source_folds(
    frame: pl.DataFrame, corpus: Corpus, column: str, seed: int, fold_count: int
) -> list[RowSelection]:
    """Return `fold_count` assignments that keep each source in one part, and whose test parts partition the rows.

    Duplicates do not connect sources, since syndicated stories would connect all of them. Instead, each fold drops the
    train and validation rows that duplicate one of its held-out rows. In the result, `group` identifies the source.

    Args:
        frame: Every row of `corpus`, with the columns that `mark_duplicates` adds.
        corpus: The corpus. Its official split is ignored.
        column: The field with each row's source. A row in which it is blank may belong to any source, and is dropped.
        seed: The split seed.
        fold_count: The number of folds.

    Raises:
        UnavailableError: The sources cannot give every part of every fold a representative sample of every class.
    """
    class_names, subject = corpus.info.classes, f"The column “{column}” of {corpus.info.name}"
    frame = frame.with_columns(part=pl.lit(None, pl.String), source=read_sources(corpus, column))
    # Of identical texts, the one with the first source is retained, whatever the order of the rows.
    rows = drop_invalid_and_duplicate_rows(frame, {}, [pl.col("source").is_null(), pl.col("text"), pl.col("source")])
    class_sizes = np.bincount(rows.frame["label"], minlength=len(class_names))
    rows = rows.drop_rows(pl.col("source").is_null(), DropReason.NO_SOURCE)
    sources = rows.frame["source"].unique().sort()
    source_indices = sources.search_sorted(rows.frame["source"]).cast(pl.Int64)
    class_counts = np.zeros((len(sources), len(class_names)), np.int64)
    np.add.at(class_counts, (source_indices.to_numpy(), rows.frame["label"].to_numpy()), 1)
    _check_sources(subject, sources, class_counts, class_sizes, class_names, fold_count)

    random_keys = compute_random_keys(pl.DataFrame({"digest": compute_digests(sources)}), f"source {seed}")
    size_factors = 0.5 + random_keys.to_numpy() / 2.0**64
    source_folds = _pack_sources(class_counts, size_factors, [1 / fold_count] * fold_count)
    folds = []
    for fold_index in range(fold_count):
        is_fitted = source_folds != fold_index
        bins = _pack_sources(
            class_counts[is_fitted], size_factors[is_fitted], list(TRAIN_AND_VALIDATION_FRACTIONS.values())
        )
        source_parts = np.full(len(sources), "test", dtype="U5")
        source_parts[is_fitted] = np.array(list(TRAIN_AND_VALIDATION_FRACTIONS))[bins]
        fold = drop_cross_part_duplicates(rows.assign_parts(pl.Series(source_parts).gather(source_indices)))
        _check_fold(subject, fold.frame, class_names)
        fold_frame = fold.frame.with_columns(group=sources.search_sorted(fold.frame["source"]).cast(pl.Int64))
        folds.append(RowSelection(fold_frame, fold.drop_counts))
    return folds


def _pack_sources(class_counts: np.ndarray, size_factors: np.ndarray, bin_fractions: Sequence[float]) -> np.ndarray:
    """Return each source's bin, such that each bin has about its fraction of every class.

    In decreasing order of size, each source goes to the bin in which it adds least to the chi-squared distance from
    that target. For one class, this is the longest-processing-time rule.

    Args:
        class_counts: A row per source and a column per class.
        size_factors: A random factor for each source, which makes the order depend on the seed.
        bin_fractions: The target fraction of each bin.
    """
    weights, inverse_fractions = class_counts / class_counts.sum(axis=0).clip(min=1), 1 / np.array(bin_fractions)
    loads, bins = np.zeros((len(bin_fractions), weights.shape[1])), np.zeros(len(weights), np.intp)
    for source_index in np.argsort(-weights.sum(axis=1) * size_factors, kind="stable"):
        weight = weights[source_index]
        costs = ((2 * loads + weight) * weight).sum(axis=1) * inverse_fractions
        bins[source_index] = best_bin = costs.argmin()
        loads[best_bin] += weight
    _fill_missing_classes(bins, weights, len(bin_fractions))
    return bins


def _fill_missing_classes(bins: np.ndarray, weights: np.ndarray, bin_count: int) -> None:
    """Move a source into each bin that lacks a class: the smallest whose own bin keeps all its classes, if any."""
    has_class = weights > 0
    for bin_index, label in np.ndindex(bin_count, weights.shape[1]):
        if has_class[bins == bin_index, label].any():
            continue
        source_counts = np.array([has_class[bins == index].sum(axis=0) for index in range(bin_count)])
        is_required = (has_class & (source_counts[bins] == 1)).any(axis=1)
        if len(candidates := np.flatnonzero(has_class[:, label] & ~is_required)):
            bins[candidates[weights[candidates].sum(axis=1).argmin()]] = bin_index


def _check_sources(
    subject: str,
    sources: pl.Series,
    class_counts: np.ndarray,
    class_sizes: np.ndarray,
    class_names: Sequence[str],
    fold_count: int,
) -> None:
    """Raise `UnavailableError` if a class has mostly blank sources, too few sources, or one dominant source."""
    remedy = f"Name another column with {format_argument('group')}, or add rows from other sources."
    for class_name, class_size, row_counts in zip(class_names, class_sizes, class_counts.T, strict=True):
        if (blank_count := class_size - row_counts.sum()) > _MAX_BLANK_FRACTION * class_size:
            raise UnavailableError(
                f"{subject} is blank in {blank_count:,} of the {class_size:,} {class_name} rows, and at most "
                f"{_MAX_BLANK_FRACTION:.0%} may be. {remedy}"
            )
        if (source_count := np.count_nonzero(row_counts)) < fold_count:
            raise UnavailableError(
                f"{subject} has {source_count} source(s) of {class_name} rows, and {fold_count} folds need "
                f"{fold_count} for each class. {remedy}"
            )
        if (fraction := row_counts.max() / row_counts.sum()) > _MAX_SOURCE_FRACTION:
            raise UnavailableError(
                f"{subject} has {sources[int(row_counts.argmax())][:60]!r} in {fraction:.0%} of the {class_name} rows, "
                f"and one source may have at most {_MAX_SOURCE_FRACTION:.0%}: its fold would have almost no "
                f"{class_name} rows to train on. {remedy}"
            )


def _check_fold(subject: str, frame: pl.DataFrame, class_names: Sequence[str]) -> None:
    """Raise `UnavailableError` if a part of the fold `frame` lacks a class."""
    for part in ("test", "valid", "train"):
        if missing_labels := set(range(len(class_names))) - set(frame.filter(part=part)["label"].unique()):
            raise UnavailableError(
                f"{subject} gives a fold whose {part} part has no {class_names[min(missing_labels)]} row, because the "
                "sources of that class are too few, or their texts duplicate each other's. Name another column with "
                f"{format_argument('group')}, or add rows from other sources."
            )
