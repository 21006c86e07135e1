"""Mean Word2Vec vectors, fitted to the train texts only."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gensim.models.word2vec import MAX_WORDS_IN_BATCH, Word2Vec

from fnd.features.base import TextVectorizer, convert_to_text_sequence
from fnd.features.config import FEATURES, Features
from fnd.features.tokenization import UNKNOWN_ID, Vocabulary, adapt_cleaning_to_script

DIMENSION_COUNT = 100
_TARGET_TOKEN_COUNT = 5_000_000  # over all epochs; with far fewer, every text has nearly the same mean


class MeanWord2Vec(TextVectorizer):
    """Converts a raw text to the mean CBOW vector of its in-vocabulary words, or to zeros if it has none."""

    def __init__(self, features: Features = FEATURES["word2vec"], random_state: int = 0) -> None:
        self.features = features
        self.random_state = random_state

    def fit_transform(self, texts: Iterable[str], y: Any = None) -> np.ndarray:
        """Train the word vectors, and return each text's mean vector. Raises `ValueError` if no word remains."""
        texts = convert_to_text_sequence(texts)
        self.vocabulary_ = Vocabulary(adapt_cleaning_to_script(self.features.cleaning, texts))
        encoded_texts = [self.vocabulary_.encode(text) for text in texts]
        self.vocabulary_.freeze()
        if not self.vocabulary_.token_ids:
            raise ValueError("No word is left after cleaning: the texts hold only stop words, numbers or short words.")
        words = np.array(list(self.vocabulary_.token_ids), dtype=object)
        # gensim ignores a sentence's tokens past MAX_WORDS_IN_BATCH, so a longer text becomes several sentences.
        sentences = [
            words[token_ids[start : start + MAX_WORDS_IN_BATCH]].tolist()
            for token_ids in encoded_texts
            for start in range(0, max(1, len(token_ids)), MAX_WORDS_IN_BATCH)
        ]
        model = Word2Vec(
            sentences,
            vector_size=DIMENSION_COUNT,
            window=5,
            min_count=1,
            workers=1,  # multi-threaded training is not deterministic
            seed=self.random_state,
            epochs=self._compute_epoch_count(sum(map(len, encoded_texts))),
        )
        self.vectors_ = model.wv.vectors[[model.wv.key_to_index[word] for word in words]]
        return self._compute_mean_vectors(encoded_texts)

    def transform(self, texts: Iterable[str]) -> np.ndarray:
        """Return each text's mean vector."""
        return self._compute_mean_vectors([self.vocabulary_.encode(text) for text in convert_to_text_sequence(texts)])

    def _compute_epoch_count(self, token_count: int) -> int:
        epochs = self.features.epochs
        return int(np.clip(round(_TARGET_TOKEN_COUNT / token_count), 5, 50)) if epochs == "auto" else epochs or 5

    def _compute_mean_vectors(self, encoded_texts: Sequence[np.ndarray]) -> np.ndarray:
        means = np.zeros((len(encoded_texts), DIMENSION_COUNT))
        for mean, token_ids in zip(means, encoded_texts, strict=True):
            if len(valid_ids := token_ids[token_ids != UNKNOWN_ID]):
                mean[:] = self.vectors_.take(valid_ids, axis=0).sum(axis=0) / len(valid_ids)
        return means
