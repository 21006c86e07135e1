"""Tokenisation, stop words and warnings for languages other than English."""

import unicodedata

import pytest
from factories import create_random_rows, write_csv

from fnd.features.config import Cleaning, Features
from fnd.features.ngrams import NgramVectorizer


def extract_terms(texts, **cleaning_settings):
    features = Features(kind="counts", ngrams=(1, 1), cleaning=Cleaning(**cleaning_settings))
    return list(NgramVectorizer(features).fit(texts).get_feature_names_out())


@pytest.mark.parametrize(
    ("text", "expected_terms"),
    [
        ("यह ख़बर झूठी है।", unicodedata.normalize("NFC", "यह ख़बर झूठी है").split()),
        ("这是假新闻。", list("这是假新闻")),
        ("가짜 뉴스", ["가짜", "뉴스"]),
        (unicodedata.normalize("NFD", "Niño está allí"), ["niño", "está", "allí"]),
        ("Niño está allí", ["niño", "está", "allí"]),
        ("Достопримечательности города", ["достопримечательности", "города"]),
    ],
)
def test_default_cleaning_preserves_accents_and_non_latin_scripts(text, expected_terms):
    assert extract_terms([text]) == expected_terms


def test_language_selects_stop_words_and_stemmer():
    terms = extract_terms(["Los niños corriendo para the canciones"], language="es-MX", stem=True)
    assert terms == ["niñ", "corr", "the", "cancion"]


def test_english_encoder_on_non_english_corpus_warns(cli, inline_jobs, reference_machine_speed):
    path = write_csv("t.csv", create_random_rows(60))
    flags = ("--model", "bert-tiny", "--model", "bow+pac", "--epochs", 1, "--accuracy-only", "--language", "id")
    exit_status, stdout, stderr = cli("bench", "--dataset", path, *flags)
    assert exit_status == 0
    _, spec = inline_jobs[-1].candidates[0]
    assert spec.features.cleaning.language == "id"
    assert "bert-tiny had only English pretraining" in stderr
    assert "English encoder" in " ".join(stdout.split())
    assert (
        "had only English pretraining"
        not in cli("bench", "--dataset", "sample", "--model", "bert-tiny", "--dry-run")[2]
    )
