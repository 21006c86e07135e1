"""Finding exact and near duplicates among texts."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import xxhash
from scipy import sparse

from fnd.data.duplicates.boilerplate import MIN_BOILERPLATE_TEXT_COUNT, Boilerplate, find_boilerplate
from fnd.data.duplicates.shingles import (
    SHINGLE_TOKEN_COUNT,
    ShingleIndex,
    TokenHasher,
    build_shingle_index,
    normalize_text,
)
from fnd.data.duplicates.similarity import JACCARD_THRESHOLD, group_similar_sets

# Two texts with the same content may be on opposite sides of the threshold for ignoring boilerplate, so a text with at
# least this lower fraction of boilerplate shingles is compared both with and without them.
_MIN_STRIPPED_FRACTION = 1 / 3
_MIN_REMAINING_SHINGLE_COUNT = 6


def compute_digests(texts: Sequence[str] | pl.Series) -> np.ndarray:
    """Return a hash of each text that ignores letter case, spacing and Unicode form, so exact duplicates share it."""
    hashes = (xxhash.xxh3_64_intdigest(normalize_text(text).encode()) for text in texts)
    return np.fromiter(hashes, np.uint64, len(texts))


def mark_duplicates(frame: pl.DataFrame) -> pl.DataFrame:
    """Add the columns `digest`, which exact duplicates share, and `group`, which near duplicates share too.

    Each distinct text is processed once. Rows whose `label` is null are not processed, and get nulls.
    """
    indexed_rows = frame.select("text", "label").with_row_index()
    rows = indexed_rows.drop_nulls("label").with_columns(first=pl.col("index").first().over("text"))
    unique_rows = rows.filter(pl.col("index") == pl.col("first"))
    rows = rows.join(unique_rows.select("first", digest=pl.Series(compute_digests(unique_rows["text"]))), on="first")
    # In the order of the digests, the result does not depend on the order of the rows.
    distinct_rows = rows.group_by("digest").agg(pl.min("index", "label")).sort("digest")
    groups = _find_groups(frame["text"].gather(distinct_rows["index"]), distinct_rows["label"].to_numpy())
    duplicate_columns = rows.join(distinct_rows.select("digest", group=pl.Series(groups, dtype=pl.Int64)), on="digest")
    duplicate_columns = indexed_rows.select("index").join(
        duplicate_columns, on="index", how="left", maintain_order="left"
    )
    return frame.with_columns(duplicate_columns.select("digest", "group"))


def _find_groups(texts: pl.Series, labels: np.ndarray) -> np.ndarray:
    """Return a group ID for each of the distinct `texts`: its connected component of near duplicates."""
    if not len(texts):
        return np.zeros(0, np.int64)
    hasher = TokenHasher()
    index = build_shingle_index(hasher.hash_texts(texts), SHINGLE_TOKEN_COUNT)
    # With fewer frequent shingles than this, boilerplate cannot make a text similar to another.
    is_candidate = (
        index.count_shingles(index.text_counts >= MIN_BOILERPLATE_TEXT_COUNT) >= JACCARD_THRESHOLD * index.sizes
    )
    boilerplates = list(find_boilerplate(texts, labels, np.flatnonzero(is_candidate), hasher))
    shingle_sets, sizes, text_indices = _strip_boilerplate(index, boilerplates)
    groups = np.zeros(len(texts), np.int64)
    groups[text_indices] = group_similar_sets(shingle_sets, sizes, text_indices)
    return groups


def _strip_boilerplate(
    index: ShingleIndex, boilerplates: Sequence[Boilerplate]
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Return the shingle sets to compare, their sizes, and their text indices. Every text has at least one set."""
    is_unstripped = np.ones(len(index.sizes), bool)
    if not boilerplates:
        return index.matrix, index.sizes, np.flatnonzero(is_unstripped)
    variants = []
    for boilerplate in boilerplates:
        column_mask = np.isin(index.hashes, boilerplate.shingles)
        remaining_counts = index.sizes - index.count_shingles(column_mask)
        is_stripped = (remaining_counts <= (1 - _MIN_STRIPPED_FRACTION) * index.sizes) & (
            remaining_counts >= _MIN_REMAINING_SHINGLE_COUNT
        )
        is_stripped[boilerplate.text_indices], is_unstripped[boilerplate.text_indices] = True, False
        row_indices = np.flatnonzero(is_stripped)
        stripped_matrix = index.matrix[row_indices]
        stripped_matrix.data = ~column_mask[stripped_matrix.indices]
        stripped_matrix.eliminate_zeros()
        variants.append((stripped_matrix, remaining_counts[row_indices], row_indices))
    row_indices = np.flatnonzero(is_unstripped)
    matrices, sizes, text_indices = zip(
        (index.matrix[row_indices], index.sizes[row_indices], row_indices), *variants, strict=True
    )
    return sparse.vstack(matrices, format="csr"), np.concatenate(sizes), np.concatenate(text_indices)
