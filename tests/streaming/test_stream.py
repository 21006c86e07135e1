"""Feature hashing, external sorting and prequential evaluation."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from factories import clean_with_gensim, create_random_rows, write_csv
from sklearn.feature_extraction.text import HashingVectorizer

import fnd
from fnd.data.repository import create_reader
from fnd.features.config import Cleaning
from fnd.features.hashing import HASHED_COLUMN_COUNT, HashedNgramVectorizer
from fnd.streaming.external_sort import open_sorted_corpus


def add_dates(rows, day_offsets):
    return [
        row | {"date": str(date(2020, 1, 1) + timedelta(offset))} for row, offset in zip(rows, day_offsets, strict=True)
    ]


def sort_rows(rows):
    """Return the `SortedCorpus` of `rows`, and its texts in order."""
    with open_sorted_corpus(create_reader(write_csv("t.csv", rows)), seed=0) as corpus:
        return corpus, [text for texts, _ in corpus.read_batches(7) for text in texts]


def test_hashed_features_match_hashing_vectorizer(sample_split):
    reference = HashingVectorizer(
        preprocessor=lambda text: " ".join(clean_with_gensim(text)),
        ngram_range=(1, 2),
        n_features=HASHED_COLUMN_COUNT,
        alternate_sign=False,
    )
    texts = sample_split.test["text"].to_list()
    assert abs(HashedNgramVectorizer(Cleaning()).transform(texts) - reference.transform(texts)).max() < 1e-12


def test_rows_are_sorted_by_date_and_dropped_rows_are_counted():
    rows = add_dates(create_random_rows(2500, word_count=4), range(2500, 0, -1))
    invalid_rows = [
        rows[5],
        rows[0] | {"label": "fake"},
        rows[1] | {"text": " "},
        rows[1] | {"text": "new", "date": "soon"},
    ]
    corpus, texts = sort_rows(rows + invalid_rows)
    assert texts == [row["text"] for row in rows[:0:-1]]
    assert corpus.dropped_row_counts == {"exact_duplicate": 1, "conflicting_labels": 2, "blank_text": 1, "no_date": 1}
    assert not list(Path("cache").iterdir())


@pytest.mark.parametrize(("day_offsets", "reason"), [(None, "no readable dates"), (range(200), "barely overlap")])
def test_rows_without_usable_dates_are_shuffled_with_a_reason(day_offsets, reason):
    rows = sorted(create_random_rows(200), key=lambda row: row["label"])
    corpus, texts = sort_rows(add_dates(rows, day_offsets) if day_offsets else rows)
    assert reason in corpus.order_description
    assert sorted(texts) == sorted(row["text"] for row in rows)
    assert 35 < len(set(texts[:100]) & {row["text"] for row in rows[:100]}) < 65


def test_batches_are_evaluated_before_training(cli, small_hash_space):
    exit_status, stdout, _ = cli("stream", "--dataset", write_csv("t.csv", create_random_rows(600)), "--out", "out")
    assert exit_status == 0
    assert "shuffled" in stdout
    accuracies = np.loadtxt("out/stream.csv", delimiter=",", skiprows=1, usecols=1)
    assert len(accuracies) == 5
    assert (np.abs(accuracies - 0.5) < 0.08).all()  # evaluation after training would give nearly 1
    assert Path("out/figures/rolling-accuracy.png").exists()


def test_online_models_adapt_to_concept_drift_and_the_frozen_model_does_not(small_hash_space):
    rows = create_random_rows(1000, word_count=3)
    for index, row in enumerate(rows):
        is_after_drift = index >= 200
        marker = "omega" if (row["label"] == "fake") != is_after_drift else "alpha"
        row["text"] += f" {marker} {marker}"
    result = fnd.stream(write_csv("t.csv", add_dates(rows, range(1000))))
    assert (result.warm_up_row_count, result.batches["rows"].sum()) == (100, 900)
    final_counts = result.batches[-30:].sum().row(0, named=True)
    assert min(final_counts["pac"], final_counts["logreg"]) > 0.95 * final_counts["rows"]
    assert final_counts["frozen pac"] < 0.05 * final_counts["rows"]


def test_multiclass_reading_is_refused_before_any_output():
    rows = [row | {"label": "abc"[index % 3]} for index, row in enumerate(create_random_rows(60))]
    with pytest.raises(fnd.InputError, match=r"fake and real\. Leave out `reading\.multiclass`"):
        fnd.stream(write_csv("t.csv", rows), reading=fnd.Reading(multiclass=True), out="out")
    assert not Path("out").exists()
