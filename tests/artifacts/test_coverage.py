"""How much of a text a saved model knows, and when that is too little."""

from pathlib import Path

import pytest
from factories import REAL_TEXT
from sklearn.feature_extraction.text import CountVectorizer

import fnd
from fnd.artifacts.coverage import CoverageRule
from fnd.data.splits.splitter import Splitter

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
SPANISH_TEXT = "El gobierno anunció hoy nuevas medidas para las escuelas, según el council."
TRAIN_TEXTS = ["The council met. Council members, at https://example.test/vote, agreed.", "@mayor हिन्दी 新闻"] * 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The COUNCIL agreed!", (1, 3)),
        ("the vote", (3 / 7, 1)),
        ("met mayor @other http://other.test 2020", (3 / 8, 1)),
        ("हिन्दी 新年", (7 / 8, 2)),
        ("123 !!!", (0, 0)),
        ("met " * 125 + "unread", (1, 125)),
    ],
)
def test_known_fraction_counts_the_letters_of_train_words(text, expected):
    assert CoverageRule.fit(TRAIN_TEXTS, [text]).measure_text(text) == expected


def test_thresholds_reject_at_most_one_percent_of_the_validation_rows():
    valid_texts = [f"met {'x' * length}" for length in range(1, 401)]
    rule = CoverageRule.fit(TRAIN_TEXTS, valid_texts)
    assert (rule.min_known_fraction, rule.min_known_word_count) == (3 / 402, 1)
    assert [text for text in valid_texts if rule.assess_text(text)[1]] == valid_texts[-1:]


@pytest.mark.parametrize(
    ("text", "is_low"), [("the council met again", False), ("the council", True), ("the council met " + "x" * 9, True)]
)
def test_well_covered_validation_rows_do_not_raise_the_thresholds(text, is_low):
    assert CoverageRule.fit(TRAIN_TEXTS, TRAIN_TEXTS[:1]).assess_text(text)[1] == is_low


def test_topic_words_are_the_most_frequent_ones_without_stop_words():
    rule = CoverageRule.fit(["about virus", "about vaccine virus", "about vaccine virus"], ["virus"])
    assert rule.topic_words == ("virus", "vaccine")


def test_saved_rule_omits_the_words_of_a_single_text(tmp_path):
    CoverageRule.fit([*TRAIN_TEXTS, "Okonkwo met Okonkwo."], ["met"]).save(tmp_path)
    content = (tmp_path / "coverage.json").read_text()
    assert "council" in content
    assert "okonkwo" not in content


def test_full_chunk_cache_gives_the_same_counts(monkeypatch):
    monkeypatch.setattr("fnd.artifacts.coverage._MAX_CACHED_CHUNK_COUNT", 2)
    rule = CoverageRule.fit(TRAIN_TEXTS, ["met"])
    assert rule.measure_text("the council never met the mayor") == (16 / 26, 4)
    assert len(rule._chunk_counts) <= 2


def test_saved_model_flags_another_language(saved_model_directory):
    predictions = fnd.load_model(saved_model_directory).predict([REAL_TEXT, SPANISH_TEXT, " "], coverage=True)
    assert predictions["low_coverage"].to_list() == [False, True, None]
    train_rows = Splitter(fnd.load_corpus("sample"), 0).create_default_split("fair").train
    vectorizer = CountVectorizer(min_df=2, token_pattern="[a-z]+").fit(train_rows["text"])
    words = vectorizer.build_analyzer()(REAL_TEXT)
    known_words = [word for word in words if word in vectorizer.vocabulary_]
    assert predictions["known_fraction"][0] == len("".join(known_words)) / len("".join(words))


def test_saved_transformer_flags_another_language(inline_jobs):
    predictor = fnd.train("sample", "model", models="bert-tiny", epochs=1, max_tokens=16, device="cpu")
    assert predictor.predict([REAL_TEXT, SPANISH_TEXT], coverage=True)["low_coverage"].to_list() == [False, True]


@pytest.mark.parametrize(("model_name", "expected"), [("model-1-linear", True), ("model-1-encoder", None)])
def test_model_without_a_stored_rule_uses_its_vocabulary_if_it_has_one(model_name, expected):
    predictor = fnd.load_model(STORED_DIRECTORY / model_name, device="cpu")
    assert predictor.predict(SPANISH_TEXT, coverage=True)["low_coverage"].item() is expected


def test_predict_command_counts_the_texts_with_low_coverage(cli, saved_model_directory):
    Path("texts.txt").write_text(f"{SPANISH_TEXT}\n{' '.join(REAL_TEXT.split())}\n", encoding="utf-8")
    _, stdout, stderr = cli("predict", saved_model_directory, "texts.txt")
    assert stdout.splitlines()[0] == "label,p_fake"
    assert "1 of 2 texts have too few words" in stderr


def test_predict_command_measures_only_the_first_texts_of_a_long_file(cli, saved_model_directory):
    Path("texts.txt").write_text("El gobierno anunció medidas.\n" * 2_001, encoding="utf-8")
    _, stdout, stderr = cli("predict", saved_model_directory, "texts.txt")
    assert len(stdout.splitlines()) == 2_002
    assert "2,000 of the first 2,000 texts" in stderr
