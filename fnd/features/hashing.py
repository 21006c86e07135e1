"""Hashed n-grams, which need no vocabulary and therefore no pass over the corpus."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain, pairwise
from typing import Any

from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import normalize

from fnd.features.config import Cleaning
from fnd.features.tokenization import split_into_chunks, tokenize_chunk

HASHED_COLUMN_COUNT = 2**18
_MAX_CACHED_CHUNK_COUNT = 2**16


class HashedNgramVectorizer:
    """L2-normalised counts of word 1- and 2-grams, equal to those of `HashingVectorizer(alternate_sign=False)`."""

    def __init__(self, cleaning: Cleaning) -> None:
        self.cleaning = cleaning
        self._tokenize_chunk = lru_cache(_MAX_CACHED_CHUNK_COUNT)(partial(tokenize_chunk, cleaning=cleaning))
        self._hasher = FeatureHasher(HASHED_COLUMN_COUNT, input_type="string", alternate_sign=False)

    def transform(self, texts: Sequence[str]) -> Any:
        """Return a sparse matrix with a row for each text."""
        return normalize(self._hasher.transform(map(self._extract_terms, texts)), copy=False)

    def _extract_terms(self, text: str) -> list[str]:
        tokens = list(chain.from_iterable(map(self._tokenize_chunk, split_into_chunks(text, self.cleaning))))
        return [*tokens, *map(" ".join, pairwise(tokens))]
