"""Word n-grams and character n-grams in one matrix."""

from collections.abc import Iterable
from copy import copy
from typing import Any, Self

import numpy as np
from scipy import sparse

from fnd.features.base import TextVectorizer, convert_to_text_sequence
from fnd.features.config import FEATURES, Features
from fnd.features.ngrams import NgramVectorizer


class JoinedVectorizer(TextVectorizer):
    """The columns of `words_`, then those of `characters_`, with the methods of an `NgramVectorizer`.

    Each part is pruned and normalised separately, as in scikit-learn's `FeatureUnion`.
    """

    def __init__(self, features: Features = FEATURES["words-chars"]) -> None:
        self.features = features

    def fit_transform(self, texts: Iterable[str], y: Any = None) -> sparse.csr_array:
        """Fit both parts, and return a row for each text. Raises `ValueError` if a part has no term."""
        texts = convert_to_text_sequence(texts)
        self.words_, self.characters_ = map(NgramVectorizer, self.features.split_parts())
        return _join_columns(self.words_.fit_transform(texts), self.characters_.fit_transform(texts))

    def reweight_counts(self, features: Features, counts: sparse.csr_array) -> tuple[Self, sparse.csr_array]:
        """Apply `NgramVectorizer.reweight_counts` to both parts."""
        vectorizer, offset = copy(self).set_params(features=features), self.words_.column_count_
        word_features, character_features = features.split_parts()
        vectorizer.words_, word_matrix = self.words_.reweight_counts(word_features, counts[:, :offset])
        vectorizer.characters_, character_matrix = self.characters_.reweight_counts(
            character_features, counts[:, offset:]
        )
        return vectorizer, _join_columns(word_matrix, character_matrix)

    def transform(self, texts: Iterable[str]) -> sparse.csr_array:
        """Return a row for each text."""
        texts = convert_to_text_sequence(texts)
        return _join_columns(self.words_.transform(texts), self.characters_.transform(texts))

    def compute_row_entries(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns and values of the row for `text`."""
        word_columns, word_values = self.words_.compute_row_entries(text)
        character_columns, character_values = self.characters_.compute_row_entries(text)
        return (
            np.concatenate([word_columns, character_columns + self.words_.column_count_]),
            np.concatenate([word_values, character_values]),
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the term of each column."""
        return self.get_term_names(np.arange(self.words_.column_count_ + self.characters_.column_count_))

    def get_term_names(self, columns: Any) -> np.ndarray:
        """Return the terms at the indices `columns`. Brackets distinguish a character n-gram from an equal word."""
        columns, offset = np.array(columns, np.int64), self.words_.column_count_
        names, is_word = np.empty(len(columns), object), columns < offset
        names[is_word] = self.words_.get_term_names(columns[is_word])
        names[~is_word] = "[" + self.characters_.get_term_names(columns[~is_word] - offset) + "]"
        return names


# A vectoriser whose columns are terms. It is not a `type` alias, which `isinstance` rejects.
TermVectorizer = NgramVectorizer | JoinedVectorizer


def _join_columns(*matrices: sparse.csr_array) -> sparse.csr_array:
    return sparse.hstack(matrices, format="csr")
