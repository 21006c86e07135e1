"""The n-gram and Word2Vec vectorisers, compared with scikit-learn and gensim."""

from itertools import product

import numpy as np
import pytest
from factories import clean_with_gensim
from gensim.models import Word2Vec
from gensim.utils import simple_preprocess
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from fnd.errors import InputError
from fnd.features.config import FEATURES, Cleaning, Features
from fnd.features.ngrams import NgramVectorizer
from fnd.features.tokenization import Vocabulary
from fnd.features.word2vec import MeanWord2Vec

EDGE_CASE_TEXTS = [
    "",
    "the of",
    "Naïve İSTANBUL ΟΔΟΣ x²y_z _lead covid19vaccine don’t",
    "word\u00a0word\x1cword " + "a" * 16,
]
TEXT_LIST_STRATEGY = st.lists(
    st.lists(st.sampled_from(["aa", "Bb", "cc,", "dd-ee", "x", "é1"]), max_size=8).map(" ".join), min_size=1
)


def assert_vectorizers_match(vectorizer, reference_vectorizer, train_texts, test_texts):
    train_matrix = vectorizer.fit_transform(train_texts)
    expected_train_matrix = reference_vectorizer.fit_transform(train_texts)
    column_order = np.argsort(vectorizer.get_feature_names_out())
    assert list(vectorizer.get_feature_names_out()[column_order]) == list(reference_vectorizer.get_feature_names_out())
    for matrix, expected in (
        (train_matrix, expected_train_matrix),
        (vectorizer.transform(test_texts), reference_vectorizer.transform(test_texts)),
    ):
        assert abs(matrix[:, column_order] - expected).max() < 1e-12
    assert abs(vectorizer.transform(test_texts[:1]) - vectorizer.transform(test_texts)[[0]]).max() == 0
    for text, row in zip(test_texts, vectorizer.transform(test_texts), strict=True):
        column_indices, values = vectorizer.compute_row_entries(text)
        assert column_indices.tolist() == row.indices.tolist()
        np.testing.assert_allclose(values, row.data, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "reference_vectorizer"),
    [
        ("bow", CountVectorizer(preprocessor=lambda text: " ".join(clean_with_gensim(text)), ngram_range=(1, 2))),
        ("tfidf", TfidfVectorizer(preprocessor=lambda text: " ".join(clean_with_gensim(text)), ngram_range=(1, 2))),
        (
            "chars",
            TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), lowercase=False, sublinear_tf=True, min_df=2),
        ),
    ],
)
@pytest.mark.parametrize("block_token_count", [100, 500_000])
def test_named_features_match_gensim_and_scikit_learn(
    sample_split, monkeypatch, name, reference_vectorizer, block_token_count
):
    monkeypatch.setattr("fnd.features.ngrams._BLOCK_TOKEN_COUNT", block_token_count)
    train_texts, test_texts = (
        part["text"].to_list() + EDGE_CASE_TEXTS for part in (sample_split.train, sample_split.test)
    )
    assert_vectorizers_match(NgramVectorizer(FEATURES[name]), reference_vectorizer, train_texts, test_texts)


@given(st.text() | st.text("aZ_9² İΣé\u0301-", max_size=30))
def test_letter_tokens_match_gensim_simple_preprocess(text):
    vocabulary = Vocabulary(Cleaning(stop_words=(), min_length=1))
    token_ids = vocabulary.encode(text)
    assert [list(vocabulary.token_ids)[token_id] for token_id in token_ids] == simple_preprocess(text)


@given(
    TEXT_LIST_STRATEGY,
    TEXT_LIST_STRATEGY,
    st.sampled_from([(1, 1), (1, 3), (2, 2), (2, 4)]),
    st.booleans(),
    st.sampled_from([0.7, 1.0]),
)
def test_ngram_settings_match_scikit_learn(train_texts, test_texts, ngram_range, is_binary, max_df):
    reference_vectorizer = TfidfVectorizer(ngram_range=ngram_range, binary=is_binary, max_df=max_df)
    try:
        clone(reference_vectorizer).fit(train_texts)
    except ValueError:
        assume(False)
    cleaning = Cleaning(tokens="words", stop_words=(), min_length=2)
    features = Features(kind="tfidf", cleaning=cleaning, ngrams=ngram_range, binary=is_binary, max_df=max_df)
    assert_vectorizers_match(NgramVectorizer(features), reference_vectorizer, train_texts, test_texts)


def test_reweighted_counts_match_a_new_fit(sample_split):
    texts, count_vectorizer = sample_split.train["text"], NgramVectorizer(FEATURES["bow"])
    counts = count_vectorizer.fit_transform(texts)
    tfidf_vectorizer, matrix = count_vectorizer.reweight_counts(FEATURES["tfidf"], counts)
    expected = NgramVectorizer(FEATURES["tfidf"]).fit_transform(texts)
    assert abs(matrix - expected).max() == abs(tfidf_vectorizer.transform(texts) - expected).max() == 0
    assert abs(count_vectorizer.transform(texts) - counts).max() == 0


def test_word2vec_matches_the_mean_of_gensim_vectors(sample_split):
    train_texts, test_texts = sample_split.train["text"].to_list(), sample_split.test["text"].to_list()
    vectors = Word2Vec([clean_with_gensim(text) for text in train_texts], min_count=1, workers=1, seed=3).wv
    expected = [
        np.mean([vectors[word] for word in clean_with_gensim(text) if word in vectors], axis=0) for text in test_texts
    ]
    vectorizer = MeanWord2Vec(random_state=3).fit(train_texts)
    np.testing.assert_allclose(vectorizer.transform(test_texts), expected, atol=1e-7)
    assert not vectorizer.transform(["zzzz"]).any()


@pytest.mark.parametrize("vectorizer", [NgramVectorizer(), MeanWord2Vec()])
def test_vocabulary_is_frozen_after_fit(vectorizer):
    vocabulary = clone(vectorizer).fit(["apple pear"]).vocabulary_
    vocabulary.encode("plum apple")
    assert (list(vocabulary), list(vocabulary.token_ids)) == (["apple", "pear"], ["apple", "pear"])


@pytest.mark.parametrize("texts", ["apple pear", np.array([["apple"], ["pear"]])], ids=["string", "table"])
def test_string_or_table_input_raises_input_error(texts):
    with pytest.raises(InputError, match="list or a column of texts"):
        NgramVectorizer().fit(texts)


@pytest.mark.parametrize(
    ("cleaning_settings", "expected_tokens"),
    [
        ({"stem": True}, ["mice", "run", "studi", "com"]),
        ({"lemmas": True}, ["mouse", "run", "study", "com"]),
        ({"replace": ((r"\S+\.com", ""),), "stop_words": ()}, ["the", "mice", "were", "running", "studies"]),
    ],
)
def test_cleaning_steps_produce_expected_tokens(cleaning_settings, expected_tokens):
    vocabulary = Vocabulary(Cleaning(**{"tokens": "words", "stop_words": ("nltk",)} | cleaning_settings))
    vocabulary.encode("The mice were running studies X.COM")
    assert list(vocabulary.token_ids) == expected_tokens


@pytest.mark.parametrize(("is_binary", "expected_terms"), [(False, ["aaa", "bbb"]), (True, ["bbb", "ccc"])])
def test_max_features_retains_the_same_terms_as_scikit_learn(is_binary, expected_terms):
    texts = ["aaa aaa aaa aaa bbb ddd", "bbb ccc", "bbb ccc"]
    features = Features(kind="tfidf", ngrams=(1, 1), binary=is_binary, max_features=2)
    reference_vectorizer = TfidfVectorizer(binary=is_binary, max_features=2)
    assert_vectorizers_match(NgramVectorizer(features), reference_vectorizer, texts, texts)
    count_vectorizer = NgramVectorizer(features.unweighted_features)
    tfidf_vectorizer, _ = count_vectorizer.reweight_counts(features, count_vectorizer.fit_transform(texts))
    assert list(tfidf_vectorizer.get_feature_names_out()) == expected_terms


def test_auto_epochs_increase_word2vec_variance_on_a_small_corpus(sample_split):
    texts = sample_split.train["text"].to_list()
    auto_vectors, max_epoch_vectors, default_vectors = (
        MeanWord2Vec(Features(kind="word2vec", epochs=epochs)).fit_transform(texts) for epochs in ("auto", 50, None)
    )
    np.testing.assert_array_equal(auto_vectors, max_epoch_vectors)
    assert auto_vectors.std(axis=0).mean() > 2 * default_vectors.std(axis=0).mean()


def test_word2vec_trains_on_tokens_beyond_the_gensim_sentence_limit():
    words = ["".join(letters) for letters in product("bcdfghjklmnpqrstvwxz", repeat=3)]
    text = " ".join(f"{word}{suffix}" for suffix in "ao" for word in words)  # 16,000 distinct words: none is subsampled

    def fit_last_vector(epochs):
        return MeanWord2Vec(Features(kind="word2vec", epochs=epochs)).fit([text]).vectors_[-1]

    assert not np.array_equal(fit_last_vector(1), fit_last_vector(3))  # an untrained vector depends only on the seed
