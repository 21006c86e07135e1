"""An explanation adds up to the probabilities and the label that `predict` gives."""

import math
from pathlib import Path

import polars as pl
import pytest
from factories import create_random_rows

import fnd
from fnd.artifacts.explanation import _sum_weights_by_word
from fnd.features.config import FEATURES

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def assert_explanations_add_up(predictor, texts):
    classes = predictor.card.corpus.classes
    for text, prediction in zip(texts, predictor.predict(texts).to_dicts(), strict=True):
        explanation = predictor.explain_text(text)
        total = explanation.prior + sum(term.weight for term in explanation.terms) + explanation.other_weight
        probabilities = {name: prediction.get(f"p_{name}", 1 - prediction[f"p_{classes[1]}"]) for name in classes}
        pair = [probabilities[prediction["label"]], probabilities[explanation.alternative]]
        assert 1 / (1 + math.exp(-total)) == pytest.approx(pair[0] / sum(pair), abs=2e-6)
        assert total == pytest.approx(explanation.log_odds)
        assert total >= explanation.threshold


@pytest.mark.parametrize(
    ("model_name", "labels", "has_threshold"),
    [
        ("chars+linear-svc", ["fake", "real"], False),
        ("words-chars+nbsvm", ["fake", "real"], False),
        ("bow+nb", ["fake", *["real"] * 7], True),
        ("tfidf+logreg", ["fake", "real", "satire"], False),
        ("tfidf+pac", ["fake", "satire", *["real"] * 6], True),
    ],
)
def test_explanation_adds_up_to_the_answer(inline_jobs, model_name, labels, has_threshold):
    row_labels = [labels[index % len(labels)] for index in range(240)]
    rows = pl.DataFrame(create_random_rows(240)).with_columns(label=pl.Series(row_labels))
    predictor = fnd.train(rows, "model", models=model_name, reading=fnd.Reading(multiclass="satire" in labels))
    assert bool(predictor.card.class_thresholds) == has_threshold
    assert_explanations_add_up(predictor, [*rows["text"][:40], "qzxjvk"])


def test_explanation_of_a_format_1_model_adds_up():
    texts = pl.read_csv(STORED_DIRECTORY / "model-1-linear.csv")["text"].drop_nulls()
    predictor = fnd.load_model(STORED_DIRECTORY / "model-1-linear")
    assert_explanations_add_up(predictor, [text for text in texts if text.strip()])


def test_model_that_is_not_linear_has_no_explanation():
    assert fnd.load_model(STORED_DIRECTORY / "model-2-mlp").explain_text("The council met.") is None


def test_character_ngram_weights_are_divided_among_the_words_that_contain_them():
    weights = _sum_weights_by_word({"[a]": 6, "[ b]": -1, "aa": 5}, "aa ba c", FEATURES["chars"].cleaning, "[{}]")
    assert weights == {"aa": 9, "ba": 1, "c": 0}
