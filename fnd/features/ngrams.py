"""N-gram counts and TF-IDF, computed on integer token IDs. The values equal those of scikit-learn's vectorisers."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from itertools import chain
from typing import Any, Self

import numpy as np
from loky import cpu_count
from scipy import sparse

from fnd.features.base import TextVectorizer, convert_to_text_sequence
from fnd.features.config import FEATURES, Features
from fnd.features.tokenization import UNKNOWN_ID, Vocabulary, adapt_cleaning_to_script

_BLOCK_TOKEN_COUNT = 500_000  # bounds the temporary memory, so that each sort fits in the CPU cache
_BLOCK_ROW_COUNT = 1_000
_TEXT_SEPARATOR = np.array([UNKNOWN_ID], np.int32)  # prevents n-grams that span two texts

# The non-zero counts of a block of texts, their columns, and each text's number of entries.
type _BlockCounts = tuple[np.ndarray, np.ndarray, np.ndarray]


class NgramVectorizer(TextVectorizer):
    """Converts raw texts to a sparse matrix of counts or TF-IDF weights.

    An n-gram's code is the index of its first n - 1 tokens among the fitted (n - 1)-grams, times the vocabulary size,
    plus the ID of its last token. A term ID is an index into the fitted n-grams of all sizes in `features.ngrams`.

    Attributes:
        codes_: The sorted codes of the fitted n-grams, for each n above 1.
        columns_: The column of each term ID, or `UNKNOWN_ID` for a pruned term. It is None if no term was pruned.
        idf_: Each column's inverse document frequency, or None for counts.
    """

    def __init__(self, features: Features = FEATURES["tfidf"]) -> None:
        self.features = features

    def fit_transform(self, texts: Iterable[str], y: Any = None) -> sparse.csr_array:
        """Fit the vocabulary and the IDF, and return a row for each text. Raises `ValueError` if no term remains."""
        features, texts = self.features, convert_to_text_sequence(texts)
        self.vocabulary_ = Vocabulary(adapt_cleaning_to_script(features.cleaning, texts))
        blocks: Iterable[list[np.ndarray]] = self._encode_blocks(texts)
        self.codes_: list[np.ndarray] = []
        self.columns_: np.ndarray | None = None
        if features.ngrams[1] > 1:
            blocks = list(blocks)
            self._fit_ngram_codes(_concatenate_token_ids(chain.from_iterable(blocks)))
            with ThreadPoolExecutor(cpu_count()) as pool:  # NumPy releases the GIL while it sorts
                block_counts = list(pool.map(self._count_terms, blocks))
        else:
            block_counts = [self._count_terms(block) for block in blocks]
        counts = self._stack_blocks(block_counts)
        del blocks, block_counts
        self.vocabulary_.freeze()
        document_frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
        is_retained = (document_frequencies >= features.min_df) & (
            document_frequencies <= features.max_df * counts.shape[0]
        )
        if features.max_features:  # a tie is resolved in favour of the lower term ID
            term_frequencies = document_frequencies if features.binary else counts.sum(axis=0)
            is_retained[np.argsort(-term_frequencies * is_retained, kind="stable")[features.max_features :]] = False
        if not is_retained.any():
            raise ValueError("No term is left after cleaning: the texts hold only stop words, numbers or short words.")
        if not is_retained.all():
            counts = counts[:, np.flatnonzero(is_retained)]
            self.columns_ = np.where(is_retained, np.cumsum(is_retained) - 1, UNKNOWN_ID).astype(np.int32)
        self.column_count_ = counts.shape[1]
        return self._fit_weights(counts)

    def reweight_counts(self, features: Features, counts: sparse.csr_array) -> tuple[Self, sparse.csr_array]:
        """Derive a vectoriser with another weighting from this fitted one, without counting again.

        Args:
            features: The target features. Without their weighting, they must equal `self.features`.
            counts: The result of `fit_transform`, which is not modified.

        Returns:
            The fitted vectoriser for `features`, and its matrix of the train texts.
        """
        if features.unweighted_features != self.features:
            raise ValueError("`features` may differ from the fitted features only in their weighting.")
        vectorizer = copy(self).set_params(features=features)
        matrix = sparse.csr_array((counts.data.copy(), counts.indices, counts.indptr), counts.shape)
        return vectorizer, vectorizer._fit_weights(matrix)

    def transform(self, texts: Iterable[str]) -> sparse.csr_array:
        """Return a row for each text."""
        blocks = self._encode_blocks(convert_to_text_sequence(texts))
        return self._weight_matrix(self._stack_blocks([self._count_terms(block) for block in blocks]))

    def compute_row_entries(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns and values of the row for `text`, without the overhead of creating a sparse matrix."""
        token_ids = self.vocabulary_.encode(text)
        term_ids = np.concatenate(
            [ids for ids, _ in self._find_terms(token_ids, needs_positions=False)], dtype=np.int32
        )
        term_ids.sort()
        columns, counts = self._map_to_columns(*_count_sorted_values(term_ids))
        values = self._weight_values(columns, counts.astype(np.float64))
        if self.idf_ is not None and len(values):
            values /= np.sqrt(values @ values)
        return columns, values

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the term of each column."""
        return self.get_term_names(np.arange(self.column_count_))

    def get_term_names(self, columns: Any) -> np.ndarray:
        """Return the terms at the indices `columns`, with a space between the tokens of an n-gram."""
        tokens, indices = np.array(list(self.vocabulary_.token_ids), dtype=object), np.array(columns, np.int64)
        if self.columns_ is not None:
            indices = np.flatnonzero(self.columns_ != UNKNOWN_ID)[indices]

        def decode_ngrams(size: int, indices: np.ndarray) -> np.ndarray:
            if size == 1:
                return tokens[indices]
            prefix_indices, last_token_ids = np.divmod(self.codes_[size - 2][indices], len(tokens))
            return decode_ngrams(size - 1, prefix_indices) + " " + tokens[last_token_ids]

        names = np.empty(len(indices), object)
        for size, ngram_count in list(enumerate(self._count_ngrams_by_size(), 1))[self.features.ngrams[0] - 1 :]:
            is_current_size = (indices >= 0) & (indices < ngram_count)
            names[is_current_size] = decode_ngrams(size, indices[is_current_size])
            indices -= ngram_count
        return names

    def count_columns(self) -> int:
        """Return the number of terms that were not pruned."""
        if self.columns_ is None:
            return sum(self._count_ngrams_by_size()[self.features.ngrams[0] - 1 :])
        return int((self.columns_ != UNKNOWN_ID).sum())

    def _fit_weights(self, counts: sparse.csr_array) -> sparse.csr_array:
        self.idf_: np.ndarray | None = None
        if self.features.kind == "tfidf":
            self.idf_ = (
                np.log((1 + counts.shape[0]) / (1 + np.bincount(counts.indices, minlength=self.column_count_))) + 1
            )
        return self._weight_matrix(counts)

    def _encode_blocks(self, texts: Iterable[str]) -> Iterator[list[np.ndarray]]:
        block: list[np.ndarray] = []
        token_count = 0
        for text in texts:
            if token_count > _BLOCK_TOKEN_COUNT:
                yield block
                block, token_count = [], 0
            block.append(self.vocabulary_.encode(text))
            token_count += len(block[-1])
        yield block

    def _fit_ngram_codes(self, token_ids: np.ndarray) -> None:
        indices = token_ids
        for size in range(2, self.features.ngrams[1] + 1):
            codes = self._compute_codes(indices, token_ids, size)
            self.codes_.append(_count_sorted_values(np.sort(codes[codes != UNKNOWN_ID]))[0])
            if size < self.features.ngrams[1]:
                indices = _find_code_indices(codes, self.codes_[-1])

    def _compute_codes(self, indices: np.ndarray, token_ids: np.ndarray, size: int) -> np.ndarray:
        """Return the code of the `size`-gram at each position, from the `indices` of the (`size` - 1)-grams."""
        prefix_indices, last_token_ids = indices[:-1], token_ids[size - 1 :]
        codes = prefix_indices.astype(np.int64) * len(self.vocabulary_.token_ids) + last_token_ids
        codes[(prefix_indices == UNKNOWN_ID) | (last_token_ids == UNKNOWN_ID)] = UNKNOWN_ID
        return codes

    def _count_terms(self, block: list[np.ndarray]) -> _BlockCounts:
        # A key has the text's index in its high 32 bits, and the term ID in its low 32 bits.
        row_keys = np.arange(len(block) + 1, dtype=np.int64) << 32
        row_keys_by_position = np.repeat(row_keys[:-1], [len(token_ids) + 1 for token_ids in block])
        keys = [
            row_keys_by_position[positions] + term_ids
            for term_ids, positions in self._find_terms(_concatenate_token_ids(block), needs_positions=True)
        ]
        unique_keys, counts = _count_sorted_values(np.sort(np.concatenate(keys)))
        columns, counts, unique_keys = self._map_to_columns(
            (unique_keys & 0xFFFFFFFF).astype(np.int32), counts, unique_keys
        )
        row_pointers = np.searchsorted(unique_keys, row_keys)
        return counts.astype(np.float64), columns, row_pointers[1:] - row_pointers[:-1]

    def _find_terms(self, token_ids: np.ndarray, needs_positions: bool) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield the term IDs for each n-gram size, and their start positions, which are valid if `needs_positions`."""
        indices, offset = token_ids, 0
        min_size, max_size = self.features.ngrams
        for size, ngram_count in enumerate(self._count_ngrams_by_size(), 1):
            if size > 1:
                codes = self._compute_codes(indices, token_ids, size)
                indices = _find_code_indices(
                    codes, self.codes_[size - 2], needs_input_order=needs_positions or size < max_size
                )
            if size >= min_size:
                positions = (indices != UNKNOWN_ID).nonzero()[0]
                yield indices.take(positions) + offset, positions
                offset += ngram_count

    def _map_to_columns(self, term_ids: np.ndarray, *parallel_arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the columns of `term_ids`, and `parallel_arrays`, without the entries of pruned terms."""
        if self.columns_ is None:
            return term_ids, *parallel_arrays
        columns = self.columns_[term_ids]
        is_retained = columns != UNKNOWN_ID
        return columns[is_retained], *(values[is_retained] for values in parallel_arrays)

    def _count_ngrams_by_size(self) -> list[int]:
        return [len(self.vocabulary_.token_ids), *map(len, self.codes_)]

    def _stack_blocks(self, blocks: list[_BlockCounts]) -> sparse.csr_array:
        counts, columns, row_lengths = (np.concatenate(arrays) for arrays in zip(*blocks, strict=True))
        row_pointers = np.zeros(len(row_lengths) + 1, np.int32 if len(counts) < 2**31 else np.int64)
        np.cumsum(row_lengths, out=row_pointers[1:])
        column_count = self.count_columns() if self.columns_ is None else self.column_count_
        return sparse.csr_array((counts, columns, row_pointers), (len(row_lengths), column_count))

    def _weight_values(self, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Convert the counts in `values` to unnormalised weights, in place."""
        if self.features.binary:
            values.fill(1)
        if self.features.sublinear:
            np.log(values, out=values)
            values += 1
        if self.idf_ is not None:
            values *= self.idf_.take(columns)
        return values

    def _weight_matrix(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Convert the counts in `matrix` to weights, in place. TF-IDF rows are L2-normalised."""
        for start_index in range(0, matrix.shape[0], _BLOCK_ROW_COUNT):
            row_pointers = matrix.indptr[start_index : start_index + _BLOCK_ROW_COUNT + 1]
            entries = slice(row_pointers[0], row_pointers[-1])
            values = self._weight_values(matrix.indices[entries], matrix.data[entries])
            if self.idf_ is not None and len(values):
                row_lengths = row_pointers[1:] - row_pointers[:-1]
                row_offsets, row_lengths = (
                    (row_pointers[:-1] - row_pointers[0])[row_lengths > 0],
                    row_lengths[row_lengths > 0],
                )
                values /= np.repeat(np.sqrt(np.add.reduceat(values * values, row_offsets)), row_lengths)
        return matrix


def _concatenate_token_ids(encoded_texts: Iterable[np.ndarray]) -> np.ndarray:
    arrays = (array for token_ids in encoded_texts for array in (token_ids, _TEXT_SEPARATOR))
    return np.concatenate([_TEXT_SEPARATOR[:0], *arrays])


def _count_sorted_values(sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct elements of `sorted_values`, and their counts."""
    is_boundary = np.empty(len(sorted_values) + 1, bool)
    is_boundary[0] = is_boundary[-1] = True
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_boundary[1:-1])
    boundaries = is_boundary.nonzero()[0]
    return sorted_values.take(boundaries[:-1]), boundaries[1:] - boundaries[:-1]


def _find_code_indices(codes: np.ndarray, fitted_codes: np.ndarray, needs_input_order: bool = True) -> np.ndarray:
    """Return each code's index in `fitted_codes`, or `UNKNOWN_ID`. The order is arbitrary unless `needs_input_order`.

    The codes are sorted before the binary search, which reduces cache misses.
    """
    if not len(fitted_codes):
        return np.full(len(codes), UNKNOWN_ID)
    order = codes.argsort() if needs_input_order else None
    sorted_codes = np.sort(codes) if order is None else codes[order]
    indices = fitted_codes[:-1].searchsorted(sorted_codes)
    indices[fitted_codes.take(indices) != sorted_codes] = UNKNOWN_ID
    if order is not None:
        indices[order] = indices.copy()
    return indices
