"""Shingles: hashed token n-grams, and their inverted index."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, pairwise

import numpy as np
import polars as pl
import regex
import xxhash
from scipy import sparse

from fnd.data.scripts import UNSPACED_SCRIPTS, UNSPACED_TOKEN

SHINGLE_TOKEN_COUNT = 3

# A word, or one character of a script without spaces.
_TOKEN_PATTERN = regex.compile(rf"[[\p{{L}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]+|{UNSPACED_TOKEN}", regex.V1)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BATCH_SIZE = 20_000
_BATCH_BYTES = 16_000_000
_BUCKET_COUNT = 256
_MAX_CACHED_CHUNK_LENGTH = 40


def normalize_text(text: str) -> str:
    """Remove differences of letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


class TokenHasher(dict[str, bytes]):
    """Hashes the tokens of texts. It caches each short whitespace-delimited chunk, since most of them repeat."""

    def hash_texts(self, texts: pl.Series) -> Iterator[np.ndarray]:
        """Yield each text's 64-bit hashes, one per token. A text without words is a single token."""
        batch_numbers = texts.str.len_bytes().cast(pl.Int64).cum_sum() // _BATCH_BYTES
        start_indices = [*batch_numbers.arg_unique(), len(texts)]
        for start_index, end_index in pairwise(start_indices):
            for index, hashes in enumerate(self._hash_batch(texts[start_index:end_index]), start_index):
                yield hashes if len(hashes) else np.frombuffer(_hash_token(normalize_text(texts[index])), np.uint64)

    def _hash_batch(self, texts: pl.Series) -> list[np.ndarray]:
        """Look up each distinct chunk once, and concatenate the chunks' hashes without a Python loop."""
        import pyarrow.compute

        chunk_lists = pyarrow.compute.ascii_split_whitespace(texts.to_arrow())
        chunks = chunk_lists.values.dictionary_encode()
        hashes = pl.Series(list(map(self.__getitem__, chunks.dictionary.to_pylist())), dtype=pl.Binary).to_arrow()
        _, byte_offsets, data = hashes.take(chunks.indices).buffers()
        text_offsets = np.frombuffer(byte_offsets, np.int64)[np.from_dlpack(chunk_lists.offsets)] // 8
        return np.split(np.frombuffer(data, np.uint64), text_offsets[1:])[:-1]

    def __missing__(self, chunk: str) -> bytes:
        hashes = b"".join(map(_hash_token, _TOKEN_PATTERN.findall(normalize_text(chunk))))
        if len(chunk) <= _MAX_CACHED_CHUNK_LENGTH:
            self[chunk] = hashes
        return hashes


def _hash_token(token: str) -> bytes:
    return xxhash.xxh3_64_digest(token.encode())


def hash_ngrams(token_hashes: np.ndarray, ngram_size: int) -> np.ndarray:
    """Return the hash of the n-gram at each position. Fewer than `ngram_size` tokens form one n-gram."""
    ngram_count = max(1, len(token_hashes) - ngram_size + 1)
    hashes = token_hashes[:ngram_count]
    for offset in range(1, min(ngram_size, len(token_hashes))):
        hashes = hashes * _HASH_MULTIPLIER + token_hashes[offset : offset + ngram_count]
    return hashes


@dataclass(frozen=True)
class ShingleIndex:
    """The shingle sets of a sequence of texts.

    Attributes:
        matrix: A row per text and a column per shingle, rarest first. Shingles of only one text have no column.
        sizes: The size of each text's set, including the shingles without a column.
        hashes: Each column's shingle.
        text_counts: The number of texts that contain each column's shingle.
    """

    matrix: sparse.csr_array
    sizes: np.ndarray
    hashes: np.ndarray
    text_counts: np.ndarray

    def count_shingles(self, column_mask: np.ndarray) -> np.ndarray:
        """Count each text's shingles among the columns that the boolean `column_mask` selects."""
        return np.diff(self.matrix[:, np.flatnonzero(column_mask)].indptr)


def build_shingle_index(token_hashes_per_text: Iterable[np.ndarray], ngram_size: int) -> ShingleIndex:
    """Index the `ngram_size`-grams of at least one text, given as the results of `TokenHasher.hash_texts`."""
    sizes: list[int] = []
    # Shingles are partitioned by their first byte, so that each sort fits in the CPU cache.
    buckets: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in range(_BUCKET_COUNT)]
    all_sets = (_sort_unique_values(hash_ngrams(token_hashes, ngram_size)) for token_hashes in token_hashes_per_text)
    for shingle_sets in batched(all_sets, _BATCH_SIZE):  # noqa: B911 (the last batch may be short)
        batch_sizes = list(map(len, shingle_sets))
        row_indices = np.repeat(np.arange(len(sizes), len(sizes) + len(batch_sizes), dtype=np.int32), batch_sizes)
        sizes += batch_sizes
        hashes = np.concatenate(shingle_sets)
        first_bytes = (hashes >> np.uint64(56)).astype(np.uint8)
        order = first_bytes.argsort(kind="stable")
        bucket_end_indices = np.bincount(first_bytes, minlength=_BUCKET_COUNT).cumsum()[:-1]
        for bucket, bucket_hashes, bucket_row_indices in zip(
            buckets,
            np.split(hashes[order], bucket_end_indices),
            np.split(row_indices[order], bucket_end_indices),
            strict=True,
        ):
            bucket.append((bucket_hashes, bucket_row_indices))
    hashes, text_counts, row_indices = map(np.concatenate, zip(*map(_find_shared_shingles, buckets), strict=True))
    del buckets
    pointers = np.concatenate(([0], np.cumsum(text_counts))).astype(np.int32 if len(row_indices) < 2**31 else np.int64)
    postings = sparse.csr_array((np.ones(len(row_indices), bool), row_indices, pointers), (len(hashes), len(sizes)))
    order = np.argsort(text_counts, kind="stable")
    return ShingleIndex(postings[order].T.tocsr(), np.array(sizes), hashes[order], text_counts[order])


def _sort_unique_values(values: np.ndarray) -> np.ndarray:
    values = np.sort(values)
    return values[np.concatenate(([True], values[1:] != values[:-1]))]


def _find_shared_shingles(bucket: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the shingles that several texts contain, their text counts, and their concatenated posting lists."""
    hashes, row_indices = map(np.concatenate, zip(*bucket, strict=True))
    # np.sort is several times as fast as argsort, so the low bits carry the indices. A stable sort resolves the ties.
    index_mask = np.uint64(2 ** len(hashes).bit_length() - 1)
    order = (
        np.sort((hashes << np.uint64(8)) & ~index_mask | np.arange(len(hashes), dtype=np.uint64)) & index_mask
    ).astype(np.intp)
    order = order[hashes[order].argsort(kind="stable")]
    hashes = hashes[order]
    is_first = np.ones(len(hashes), bool)
    is_first[1:] = hashes[1:] != hashes[:-1]
    start_indices = np.flatnonzero(is_first)
    text_counts = np.diff(start_indices, append=len(hashes))
    is_shared = text_counts > 1
    return (
        hashes[start_indices[is_shared]],
        text_counts[is_shared],
        row_indices[order[np.repeat(is_shared, text_counts)]],
    )
