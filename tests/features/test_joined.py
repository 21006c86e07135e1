"""Joined word and character n-grams, compared with scikit-learn's `FeatureUnion`."""

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union

from fnd.features.config import FEATURES, Cleaning, Features, create_minimal_cleaning
from fnd.features.joined import JoinedVectorizer


def test_terms_and_values_match_a_feature_union(sample_split):
    options = {"lowercase": False, "sublinear_tf": True, "min_df": 2}
    words = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), **options)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), **options)
    reference, vectorizer = make_union(words, characters), JoinedVectorizer()
    train_texts, test_texts = sample_split.train["text"].to_list(), [*sample_split.test["text"], ""]
    expected_matrix, matrix = reference.fit_transform(train_texts), vectorizer.fit_transform(train_texts)
    expected_terms = [*words.get_feature_names_out(), *(f"[{term}]" for term in characters.get_feature_names_out())]
    terms = vectorizer.get_feature_names_out().tolist()
    assert sorted(terms) == sorted(expected_terms)
    columns = list(map({term: column for column, term in enumerate(terms)}.get, expected_terms))
    assert abs(matrix[:, columns] - expected_matrix).max() < 1e-12
    assert abs(vectorizer.transform(test_texts)[:, columns] - reference.transform(test_texts)).max() < 1e-12


def test_replaced_patterns_are_absent_from_both_parts():
    features = Features(kind="counts", cleaning=Cleaning(replace=(("reuters", ""),)), with_characters=True)
    terms = JoinedVectorizer(features).fit(["Reuters said", "said Reuters"]).get_feature_names_out()
    assert {"said", "[said]"} <= set(terms)
    assert not any("r" in term.lower() for term in terms)


def test_reweighted_counts_equal_a_direct_fit(sample_split):
    features, texts = FEATURES["words-chars"], sample_split.train["text"].to_list()
    counter = JoinedVectorizer(features.unweighted_features)
    vectorizer, matrix = counter.reweight_counts(features, counter.fit_transform(texts))
    expected_matrix = JoinedVectorizer(features).fit_transform(texts)
    np.testing.assert_array_equal(matrix.data, expected_matrix.data)
    np.testing.assert_array_equal(vectorizer.transform(texts).data, expected_matrix.data)


@pytest.mark.parametrize(
    "settings",
    [{"kind": "word2vec"}, {"kind": "tfidf", "ngrams": (1, 1), "cleaning": create_minimal_cleaning("characters")}],
)
def test_with_characters_needs_word_ngrams(settings):
    with pytest.raises(ValidationError, match="with_characters"):
        Features(with_characters=True, **settings)
