"""The karim paper's pipeline on stock libraries. As a script, it is the peer of the `grid` benchmark.

Usage: python peer_pipeline.py INPUT_PICKLE OUTPUT_PICKLE
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from gensim.parsing.preprocessing import STOPWORDS
from gensim.utils import simple_preprocess

_NLTK_STOP_WORDS = (Path(__file__).parents[2] / "fnd" / "features" / "stop_words_english.txt").read_text().split()
STOP_WORDS = STOPWORDS | frozenset(_NLTK_STOP_WORDS)


def tokenize_text(text: str) -> list[str]:
    """Return the lower-case words of at least three letters that are not stop words."""
    return [token for token in simple_preprocess(text, min_len=3) if token not in STOP_WORDS]


def return_unchanged[T](value: T) -> T:
    """Disable a step of a vectoriser. Unlike a lambda, this can be pickled."""
    return value


def create_vectorizer_options(is_pretokenized: bool) -> dict[str, object]:
    """Return scikit-learn's options for unigrams and bigrams, of token lists or else of raw texts."""
    return {
        "preprocessor": return_unchanged,
        "tokenizer": return_unchanged if is_pretokenized else tokenize_text,
        "token_pattern": None,
        "ngram_range": (1, 2),
    }


def predict_grid(train_texts: list[str], labels: np.ndarray, held_out_texts: list[str]) -> dict[str, np.ndarray]:
    """Tokenise and count once, fit the six SVMs with scikit-learn-intelex, and return their predictions by name."""
    from gensim.models import Word2Vec
    from loky import cpu_count
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
    from sklearnex.svm import SVC

    train_tokens, held_out_tokens = ([tokenize_text(text) for text in texts] for texts in (train_texts, held_out_texts))
    vectorizer = CountVectorizer(dtype=np.float64, **create_vectorizer_options(is_pretokenized=True))
    train_counts, held_out_counts = vectorizer.fit_transform(train_tokens), vectorizer.transform(held_out_tokens)
    word_vectors = Word2Vec(train_tokens, min_count=1, workers=cpu_count(), seed=0).wv

    def compute_mean_vector(tokens: list[str]) -> np.ndarray:
        indices = [word_vectors.key_to_index[token] for token in tokens if token in word_vectors.key_to_index]
        return word_vectors.vectors[indices].mean(axis=0) if indices else np.zeros(100)

    tfidf_transformer = TfidfTransformer()
    matrices = {
        "bow": (train_counts, held_out_counts),
        "tfidf": (tfidf_transformer.fit_transform(train_counts), tfidf_transformer.transform(held_out_counts)),
        "word2vec": [
            np.array([compute_mean_vector(tokens) for tokens in token_lists], np.float64)
            for token_lists in (train_tokens, held_out_tokens)
        ],
    }
    return {
        f"{features}+{classifier}": SVC(kernel=kernel).fit(train_matrix, labels).predict(held_out_matrix)
        for features, (train_matrix, held_out_matrix) in matrices.items()
        for classifier, kernel in (("svm", "linear"), ("svm-rbf", "rbf"))
    }


if __name__ == "__main__":
    inputs = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps(predict_grid(*inputs)))
