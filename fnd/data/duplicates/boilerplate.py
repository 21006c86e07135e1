"""Boilerplate: passages that many distinct texts share, such as a footer or a template.

One story under many headlines shares passages too, and its variants must remain duplicates. A story has one label,
is a small part of its class, and leaves each variant little unique content. So the fewer of these properties a passage
has, the less unique content a text needs in order to be compared without it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from fnd.data.duplicates.shingles import (
    SHINGLE_TOKEN_COUNT,
    ShingleIndex,
    TokenHasher,
    build_shingle_index,
    hash_ngrams,
)

PASSAGE_TOKEN_COUNT = 8
MIN_BOILERPLATE_TEXT_COUNT = 20
MIN_REPORTED_FRACTION = 0.1

_MIN_PASSAGE_FRACTION = 1 / 3
# A cross-class passage occurs in this many texts of a second class, at this fraction of its highest rate in a class.
_MIN_SECOND_CLASS_TEXT_COUNT, _MIN_SECOND_CLASS_RATE = 10, 1 / 3
_MIN_CLASS_WIDE_RATE = 0.25
# A widespread passage occurs in this fraction of the corpus, or in this many texts.
_WIDESPREAD_FRACTION, _WIDESPREAD_TEXT_COUNT = 0.05, 200


@dataclass(frozen=True)
class _ContentThreshold:
    """The unique content that a text needs: `min_token_count` consecutive tokens, and `min_fraction` of its shingles."""

    min_token_count: int
    min_fraction: float = 0.0


@dataclass(frozen=True)
class Boilerplate:
    """The hashes of the boilerplate's shingles, and the indices of the texts to compare only without them."""

    shingles: np.ndarray
    text_indices: np.ndarray


def find_boilerplate(
    texts: pl.Series, labels: np.ndarray, candidate_indices: np.ndarray, hasher: TokenHasher
) -> Iterator[Boilerplate]:
    """Find the texts that are mostly boilerplate and still have unique content.

    Args:
        texts: The distinct texts of a corpus.
        labels: Their class indices.
        candidate_indices: The indices of the texts to examine.
        hasher: The token cache.

    Yields:
        The boilerplate of each kind. No text is listed twice.
    """
    if len(candidate_indices) < MIN_BOILERPLATE_TEXT_COUNT:
        return
    token_hashes = list(hasher.hash_texts(texts.gather(candidate_indices)))
    passages = build_shingle_index(token_hashes, PASSAGE_TOKEN_COUNT)
    class_counts = passages.matrix.T @ np.eye(labels.max() + 1, dtype=np.int32)[labels[candidate_indices]]
    is_pending = np.ones(len(candidate_indices), bool)
    for column_mask, threshold in _classify_passages(class_counts, np.bincount(labels)):
        is_selected = is_pending & (passages.count_shingles(column_mask) >= _MIN_PASSAGE_FRACTION * passages.sizes)
        if not is_selected.any():
            continue
        shingles = _collect_shingles(token_hashes, passages, column_mask)
        row_indices = np.flatnonzero(is_selected)
        is_selected[row_indices] = [
            _has_unique_content(token_hashes[row_index], shingles, threshold) for row_index in row_indices
        ]
        is_pending &= ~is_selected
        if is_selected.any():
            yield Boilerplate(shingles, candidate_indices[is_selected])


def has_boilerplate(texts: pl.Series) -> np.ndarray:
    """Return a mask of the distinct `texts` in which at least `MIN_REPORTED_FRACTION` of the passages are frequent."""
    passages = build_shingle_index(TokenHasher().hash_texts(texts), PASSAGE_TOKEN_COUNT)
    return (
        passages.count_shingles(passages.text_counts >= MIN_BOILERPLATE_TEXT_COUNT)
        >= MIN_REPORTED_FRACTION * passages.sizes
    )


def _classify_passages(class_counts: np.ndarray, class_sizes: np.ndarray) -> list[tuple[np.ndarray, _ContentThreshold]]:
    """Return nested masks of the passages, widest first, from each passage's number of texts in each class."""
    text_counts, rates = class_counts.sum(axis=1), class_counts / class_sizes.clip(min=1)
    highest_rates = rates.max(axis=1, keepdims=True)
    is_in_class = (class_counts >= _MIN_SECOND_CLASS_TEXT_COUNT) & (rates >= _MIN_SECOND_CLASS_RATE * highest_rates)
    is_cross_class = is_in_class.sum(axis=1) > 1
    is_class_wide = ((class_counts >= MIN_BOILERPLATE_TEXT_COUNT) & (rates >= _MIN_CLASS_WIDE_RATE)).any(axis=1)
    min_widespread_count = np.clip(
        _WIDESPREAD_FRACTION * class_sizes.sum(), MIN_BOILERPLATE_TEXT_COUNT, _WIDESPREAD_TEXT_COUNT
    )
    return [
        (
            is_cross_class | is_class_wide | (text_counts >= min_widespread_count),
            _ContentThreshold(16, min_fraction=0.1),
        ),
        (is_cross_class | is_class_wide, _ContentThreshold(8, min_fraction=0.05)),
        (is_cross_class | is_class_wide, _ContentThreshold(16)),
        (is_cross_class, _ContentThreshold(4, min_fraction=0.05)),
    ]


def _collect_shingles(
    token_hashes: Sequence[np.ndarray], passages: ShingleIndex, column_mask: np.ndarray
) -> np.ndarray:
    """Return the sorted hashes of the shingles in the passages of `column_mask`, from one text per passage."""
    postings = passages.matrix[:, np.flatnonzero(column_mask)].tocsc()
    passage_hashes = np.sort(passages.hashes[column_mask])
    window = np.ones(PASSAGE_TOKEN_COUNT - SHINGLE_TOKEN_COUNT + 1, bool)
    shingles = []
    for row_index in np.unique(postings.indices[postings.indptr[:-1]]):
        is_passage_start = _is_in_sorted_array(
            hash_ngrams(token_hashes[row_index], PASSAGE_TOKEN_COUNT), passage_hashes
        )
        text_shingles = hash_ngrams(token_hashes[row_index], SHINGLE_TOKEN_COUNT)
        shingles.append(text_shingles[np.convolve(is_passage_start, window)[: len(text_shingles)]])
    return np.unique(np.concatenate(shingles))


def _has_unique_content(
    token_hashes: np.ndarray, boilerplate_shingles: np.ndarray, threshold: _ContentThreshold
) -> bool:
    is_boilerplate = _is_in_sorted_array(hash_ngrams(token_hashes, SHINGLE_TOKEN_COUNT), boilerplate_shingles)
    start_indices = np.concatenate(([-SHINGLE_TOKEN_COUNT], np.flatnonzero(is_boilerplate), [len(token_hashes)]))
    max_gap_length = (start_indices[1:] - start_indices[:-1]).max() - SHINGLE_TOKEN_COUNT
    unique_shingle_count = np.count_nonzero(~is_boilerplate)
    return bool(
        max_gap_length >= threshold.min_token_count
        and unique_shingle_count >= threshold.min_fraction * len(is_boilerplate)
    )


def _is_in_sorted_array(values: np.ndarray, sorted_values: np.ndarray) -> np.ndarray:
    return np.asarray(sorted_values[sorted_values[:-1].searchsorted(values)] == values)
