"""`fnd train` on imbalanced corpora: the deciding metric and the stored decision rule."""

import random
from pathlib import Path

import pytest
from factories import RANDOM_WORDS, create_random_rows, write_csv
from fastapi.testclient import TestClient
from sklearn.metrics import brier_score_loss, f1_score, roc_auc_score

import fnd
from fnd.serve.app import build_app

pytestmark = pytest.mark.usefixtures("inline_jobs")


@pytest.fixture
def corpus_path():
    """One row in ten is fake, and has a few of 20 words that are also in some real rows."""
    rng = random.Random(0)
    rows = [
        {"text": f"{row['text']} {' '.join(rng.choices(RANDOM_WORDS[:20], k=4))}", "label": "fake"}
        if index % 10 == 0
        else row | {"label": "real"}
        for index, row in enumerate(create_random_rows(1_500))
    ]
    return write_csv("imbalanced.csv", rows)


@pytest.mark.parametrize("model_name", ["tfidf+pac", "bow+tree"])
def test_saved_model_gives_the_test_predictions_of_the_run(corpus_path, model_name):
    run = fnd.bench(datasets=corpus_path, models=model_name, accuracy_only=True)
    fnd.train(corpus_path, "model", run=run)
    texts = fnd.load_corpus(corpus_path).frame["text"].gather(run.predictions["row"])
    predictions = fnd.load_model("model").predict(texts)
    assert predictions["label"].to_list() == run.predictions["predicted"].to_list()
    threshold = fnd.load_model("model").card.class_thresholds[1]
    assert (predictions["p_fake"] > threshold).to_list() == (predictions["label"] == "fake").to_list()


def test_probabilities_are_frequencies_where_the_threshold_has_low_precision():
    rng = random.Random(0)
    rows = []
    for index, row in enumerate(create_random_rows(3_000, word_count=8)):
        label, cue_rate = ("fake", 0.5) if index % 20 == 0 else ("real", 0.2)
        cue_words = [f"cue{letter}" for letter in "abcdef" if rng.random() < cue_rate]
        rows.append({"text": " ".join([row["text"], *cue_words]), "label": label})
    path = write_csv("weak.csv", rows)
    model = {"name": "cues", "like": "bow+logreg", "features": {"ngrams": [1, 1], "max_features": 6}}
    predictor = fnd.train(path, "model", models=model, metric="balanced_accuracy")
    test_rows = fnd.load_split(path)["test"].to_polars()
    predictions, base_rate = predictor.predict(test_rows["text"]), test_rows["label"].mean()
    assert predictor.card.scores["precision"] < 0.5
    assert brier_score_loss(test_rows["label"], predictions["p_fake"]) < base_rate * (1 - base_rate)
    assert predictions["p_fake"].mean() == pytest.approx(base_rate, abs=0.015)
    assert roc_auc_score(test_rows["label"], predictions["p_fake"]) == pytest.approx(
        predictor.card.scores["roc_auc"], abs=0.005
    )
    threshold = predictor.card.class_thresholds[1]
    assert predictions.filter(label="real")["p_fake"].max() < threshold
    assert threshold < predictions.filter(label="fake")["p_fake"].min() < 0.5
    assert f"is above {threshold:.6f}" in Path("model/README.md").read_text()


@pytest.mark.parametrize("handle_imbalance", [True, False])
def test_card_and_page_of_several_classes_mention_thresholds_only_with_a_rule(handle_imbalance):
    labels = ["satire", "fake", *["real"] * 6]
    rows = [row | {"label": labels[index % 8]} for index, row in enumerate(create_random_rows(240))]
    model = {"name": "nb", "like": "bow+nb", "handle_imbalance": handle_imbalance}
    predictor = fnd.train(write_csv("three.csv", rows), "model", models=model, reading=fnd.Reading(multiclass=True))
    for text in (TestClient(build_app(predictor)).get("/").text, Path("model/README.md").read_text()):
        assert ("can favour a rare class" in text) == handle_imbalance


def test_saved_model_applies_the_threshold_instead_of_the_highest_score(corpus_path):
    predictor = fnd.train(corpus_path, "model", models="tfidf+nb")
    test_rows = fnd.load_split(corpus_path)["test"].to_polars()
    is_predicted_fake = predictor.predict(test_rows["text"])["label"] == "fake"
    assert (is_predicted_fake.to_numpy() != predictor.model.predict(test_rows["text"].to_list()).labels).any()
    card, expected_score = predictor.card, f1_score(test_rows["label"], is_predicted_fake, average="macro")
    assert (card.metric, card.scores["macro_f1"]) == ("macro_f1", pytest.approx(expected_score))
    assert card.interval[0] < expected_score < card.interval[1]
    assert "Macro-F1 has a 95% interval" in Path("model/README.md").read_text()
    assert f"scored {100 * expected_score:.1f}% (Macro-F1)" in TestClient(build_app(predictor)).get("/").text


@pytest.fixture
def candidate_models():
    """On `corpus_path`, the first is the more accurate and the second finds more of the fakes."""
    return [
        "majority",
        {
            "name": "nb",
            "like": "bow+nb",
            "features": {"ngrams": [1, 1]},
            "parameters": {"class_prior": [0.01, 0.99]},
            "handle_imbalance": False,
        },
    ]


def test_metric_selects_the_saved_model(corpus_path, candidate_models):
    cards = [
        fnd.train(corpus_path, "model", models=candidate_models, metric=metric).card
        for metric in ("accuracy", "balanced_accuracy")
    ]
    assert [(card.model, card.metric) for card in cards] == [("majority", "accuracy"), ("nb", "balanced_accuracy")]
    assert [card.candidates[0].valid_score for card in cards] == pytest.approx([0.9, 0.5])
    assert cards[1].command.endswith("--metric balanced_accuracy")


def test_run_that_was_decided_again_selects_by_its_new_metric(corpus_path, candidate_models):
    run = fnd.bench(datasets=corpus_path, models=candidate_models, metric="accuracy", accuracy_only=True)
    assert fnd.train(corpus_path, "model", run=run).card.model == "majority"
    run = fnd.build_report(run.folder, metric="balanced_accuracy")
    card = fnd.train(corpus_path, "model", run=run).card
    assert (card.model, card.metric) == ("nb", "balanced_accuracy")
    with pytest.raises(fnd.InputError, match="Leave out `metric`"):
        fnd.train(corpus_path, "model", run=run, metric="f1")


def test_run_that_was_decided_again_is_refitted_with_its_original_threshold(corpus_path):
    run = fnd.bench(datasets=corpus_path, models="tfidf+nb", metric="balanced_accuracy", accuracy_only=True)
    predictor = fnd.train(corpus_path, "model", run=fnd.build_report(run.folder, metric="accuracy"))
    assert predictor.manifest.decision_rule.threshold == pytest.approx(run.results["threshold"].item())
    assert predictor.card.metric == "accuracy"


@pytest.mark.parametrize(("model_name", "is_constant"), [("majority", True), ("tfidf+pac", False)])
def test_card_and_page_say_whether_the_model_resembles_a_constant_answer(corpus_path, model_name, is_constant):
    page_html = TestClient(build_app(fnd.train(corpus_path, "model", models=model_name))).get("/").text
    for text in (page_html, Path("model/README.md").read_text()):
        assert ("cannot be told from a constant answer" in text) == is_constant
