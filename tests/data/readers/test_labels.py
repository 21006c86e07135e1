import polars as pl
import pytest
from factories import write_csv

import fnd
from fnd import InputError, Reading
from fnd.data.repository import CorpusRepository

THREE_CLASSES = ["real", "satire", "fake"]


def write_labels(labels, path="t.csv"):
    return str(write_csv(path, [{"text": f"text {index}", "label": label} for index, label in enumerate(labels)]))


def get_class_names(corpus):
    return [None if label is None else corpus.info.classes[label] for label in corpus.frame["label"]]


@pytest.mark.parametrize("labels", [["Unreliable", "reliable"], ["fake", "legit"], ["rumor", "non-rumor"]])
def test_class_keywords_need_no_arguments(labels):
    assert get_class_names(fnd.load_corpus(write_labels(labels))) == ["fake", "real"]


@pytest.mark.parametrize(
    ("labels", "reading_arguments", "expected_names"),
    [
        (["Real", "satire ", "FAKE", ""], {}, [*THREE_CLASSES, None]),
        (["true", "false", "hoax"], {}, ["true", "false", "hoax"]),
        (["-1", "0.0", "1"], {}, ["-1", "0", "1"]),
        (["a", "b", "c", "d"], {"fake": ["a", "b"]}, ["fake", "fake", "c", "d"]),
        (["sátira", "sa\u0301tira", "b", "c"], {}, ["sátira", "sátira", "b", "c"]),
    ],
)
def test_each_label_is_a_class_on_request(labels, reading_arguments, expected_names):
    corpus = fnd.load_corpus(write_labels(labels), reading=Reading(multiclass=True, **reading_arguments))
    assert get_class_names(corpus) == expected_names
    assert list(corpus.info.classes) == sorted(set(filter(None, expected_names)))


@pytest.mark.parametrize("class_count", [2, 101])
def test_implausible_class_count_is_rejected(class_count):
    with pytest.raises(InputError, match=f"has {class_count} classes, and .* needs 3 to 100"):
        fnd.load_corpus(write_labels(range(class_count)), reading=Reading(multiclass=True))


def test_third_label_error_suggests_multiclass():
    with pytest.raises(InputError, match=r"use `reading\.multiclass`"):
        fnd.load_corpus(write_labels(THREE_CLASSES))


def test_requested_label_minus_one_is_not_unlabelled():
    parts = {"train": pl.read_csv(write_labels([-1, 1])), "test": pl.read_csv(write_labels([-1, -1]))}
    assert get_class_names(fnd.load_corpus(parts, reading=Reading(fake=-1, real=1))) == ["fake", "real", "fake", "fake"]


@pytest.mark.parametrize(
    ("corpus_labels", "reading", "test_label", "expected_name"),
    [([0, 1], Reading(fake=0, real=1), 0, "fake"), (THREE_CLASSES, Reading(multiclass=True), "satire", "satire")],
)
def test_test_set_has_the_classes_of_its_corpus(corpus_labels, reading, test_label, expected_name):
    repository = CorpusRepository(None)
    corpus = repository.get_corpus(write_labels(corpus_labels), reading)
    test_set = repository.get_test_set(write_labels([test_label], "other/t.csv"), corpus, reading)
    assert (test_set.info.name, test_set.info.classes) == ("t (2)", corpus.info.classes)
    assert get_class_names(test_set) == [expected_name]
    assert repository.get_test_set("other/t.csv", corpus, reading) is test_set


def test_test_set_with_another_class_is_rejected():
    repository, reading = CorpusRepository(None), Reading(multiclass=True)
    corpus = repository.get_corpus(write_labels(THREE_CLASSES), reading)
    with pytest.raises(InputError, match="must have only the classes fake, real, satire"):
        repository.get_test_set(write_labels(["fake", "opinion"], "other.csv"), corpus, reading)
