from collections import Counter

import datasets
import pandas as pd
import polars as pl
import pytest
from factories import create_random_rows, create_splits, write_csv

import fnd
from fnd import InputError, Reading
from fnd.data.repository import create_reader
from fnd.streaming.external_sort import open_sorted_corpus


def create_rows(row_counts, column="split"):
    """Return distinct rows, with `row_counts[value]` rows for each value of the column."""
    values = Counter(row_counts).elements()
    return [
        row | {column: value} for row, value in zip(create_random_rows(sum(row_counts.values())), values, strict=True)
    ]


def count_rows_by_part(dataset, **reading_arguments):
    return Counter(fnd.load_corpus(dataset, reading=Reading(**reading_arguments)).frame["part"])


def test_split_column_sets_the_test_rows_and_is_logged(capsys):
    rows = create_rows({"train": 100, "test": 50})
    (split,) = create_splits("fair", fnd.load_corpus(write_csv("t.csv", rows)))
    assert set(split.test["text"]) == {row["text"] for row in rows[100:]}
    assert {*split.train["text"], *split.valid["text"]} == {row["text"] for row in rows[:100]}
    assert "predefined split from the column 'split': 100 train, 50 test" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("row_counts", "expected_counts"),
    [
        ({" Training": 6, "DEV ": 2, "Test set": 4}, {"train": 6, "valid": 2, "test": 4}),
        ({"train": 6, "val": 4}, {"train": 6, "test": 4}),
        ({"train": 6}, {None: 6}),
        ({"valid": 6}, {None: 6}),
    ],
)
@pytest.mark.parametrize("column", ["Split", "partition", "subset", "set", "data_split"])
def test_split_column_accepts_the_same_keywords_as_file_names(column, row_counts, expected_counts):
    assert count_rows_by_part(write_csv("t.csv", create_rows(row_counts, column))) == expected_counts


@pytest.mark.parametrize(
    "create_frame",
    [pl.DataFrame, pd.DataFrame, lambda rows: {"train": datasets.Dataset.from_list(rows).class_encode_column("split")}],
)
def test_frames_and_single_split_datasets_use_the_column(create_frame):
    assert count_rows_by_part(create_frame(create_rows({"train": 6, "test": 4}))) == {"train": 6, "test": 4}


def test_split_column_is_not_metadata():
    rows = [row | {"desk": "a"} for row in create_rows({"train": 6, "test": 4})]
    assert fnd.load_corpus(pl.DataFrame(rows)).metadata.columns == ["desk"]


def test_one_file_per_class_uses_the_column():
    table = pl.DataFrame(create_rows({"train": 6, "test": 4}))
    for label in ("fake", "real"):
        write_csv(f"corpus/{label}.csv", table.filter(label=label).drop("label").to_dicts())
    assert count_rows_by_part("corpus") == {"train": 6, "test": 4}
    write_csv("corpus/real.csv", table.filter(label="real").select("text").to_dicts())
    with pytest.raises(InputError, match=r"'\(blank\)' \(5\)"):
        count_rows_by_part("corpus")


def test_split_column_is_excluded_from_text_and_label_detection():
    table = pl.DataFrame(create_rows({"train": 6, "valid": 4})).rename({"text": "berita", "label": "tagging"})
    assert count_rows_by_part({"train": table[:6], "valid": table[6:]}) == {"train": 6, "test": 4}


@pytest.mark.parametrize(("value", "message"), [("", r"'\(blank\)' \(2\)"), ("holdout", r"'holdout' \(2\)")])
@pytest.mark.parametrize("column", ["split", "subset"])
def test_invalid_values_among_part_keywords_are_rejected(column, value, message):
    with pytest.raises(InputError, match=f"{message}. Set those rows to train, valid or test"):
        count_rows_by_part(pl.DataFrame(create_rows({"train": 6, "test": 4, value: 2}, column)))


def test_split_column_that_contradicts_file_names_is_rejected():
    rows = create_rows({"train": 6, "dev": 4})
    write_csv("corpus/train.csv", rows[:6])
    write_csv("corpus/valid.csv", rows[6:])
    assert count_rows_by_part("corpus") == {"train": 6, "test": 4}
    write_csv("corpus/valid.csv", rows[4:])
    with pytest.raises(InputError, match=r"'train' in 2 row\(s\) whose part is valid according to the names"):
        count_rows_by_part("corpus")


def test_train_file_may_mark_validation_rows():
    rows = create_rows({"train": 6, "dev": 2, "test": 4})
    write_csv("corpus/train.csv", rows[:8])
    write_csv("corpus/test.csv", rows[8:])
    assert count_rows_by_part("corpus") == {"train": 6, "valid": 2, "test": 4}


def test_conflicting_split_columns_are_rejected_unless_one_is_named_split():
    table = pl.DataFrame(create_rows({"train": 6, "test": 4})).with_columns(subset=pl.col("split").reverse())
    assert fnd.load_corpus(table).frame["part"].to_list() == table["split"].to_list()
    with pytest.raises(InputError, match="according to the column 'set'"):
        count_rows_by_part(table.rename({"split": "set"}))


def test_split_without_a_train_part_is_rejected():
    with pytest.raises(InputError, match="no train part"):
        count_rows_by_part(pl.DataFrame(create_rows({"dev": 6, "test": 4})))


def test_fold_numbers_are_ignored_with_a_warning(capsys):
    assert count_rows_by_part(pl.DataFrame(create_rows({0: 6, 1: 4}))) == {None: 10}
    assert "the column 'split' is not used" in capsys.readouterr().err


@pytest.mark.parametrize("row_counts", [{"health": 4, "development": 6}, {"liar": 9, "train": 1}])
def test_topics_in_a_subset_column_remain_metadata(row_counts):
    corpus = fnd.load_corpus(pl.DataFrame(create_rows(row_counts, "subset")))
    assert corpus.metadata.columns == ["subset"]
    assert corpus.frame["part"].count() == 0


def test_empty_test_part_is_rejected():
    table = pl.DataFrame(create_random_rows(6))
    with pytest.raises(InputError, match="test part has no rows"):
        count_rows_by_part({"train": table, "test": table[:0]})


def test_test_part_with_only_unmapped_labels_is_rejected():
    table = pl.DataFrame(create_random_rows(6))
    with pytest.raises(InputError, match=r"no row of the test part is fake or real; its labels are '1' \(6\)"):
        count_rows_by_part({"train": table, "test": table.with_columns(label=1)}, fake="fake", real="real")


def test_stream_reads_all_rows_and_logs_no_split(capsys):
    path = write_csv("t.csv", create_rows({"train": 1100, "test": 50, "": 2}))
    with open_sorted_corpus(create_reader(path), seed=0) as sorted_corpus:
        assert sorted_corpus.row_count == 1152
    assert "split" not in capsys.readouterr().err
