"""The folds of the protocol `group`."""

import random
from collections import Counter
from dataclasses import replace
from itertools import combinations

import polars as pl
import pytest
from factories import create_corpus, create_random_rows
from hypothesis import given, settings
from hypothesis import strategies as st

from fnd.data.splits.protocols import PROTOCOLS, SplitContext
from fnd.data.splits.split import describe_dropped_rows
from fnd.data.splits.splitter import Splitter
from fnd.errors import InputError, UnavailableError


def create_rows(class_counts):
    """Return distinct rows, from a count of real rows and a count of fake rows for each source."""
    labels_and_sources = [
        {"label": label, "site": f"site {index}"}
        for index, counts in enumerate(class_counts)
        for label, row_count in zip(("real", "fake"), counts, strict=True)
        for _ in range(row_count)
    ]
    texts = create_random_rows(len(labels_and_sources), word_count=6)
    return [row | columns for row, columns in zip(texts, labels_and_sources, strict=True)]


def create_folds(rows, seed=0, column="site"):
    return Splitter(create_corpus(rows, "news"), seed).create_source_folds("group", column, 5)


SINGLE_CLASS_SOURCES = [(10, 0), (0, 10)] * 10


@settings(max_examples=25)
@given(
    mixed_counts=st.lists(st.tuples(st.integers(4, 40), st.integers(4, 40)), max_size=7),
    row_counts=st.lists(st.integers(4, 40), min_size=16, max_size=16),
    extra_source_count=st.integers(0, 3),
    seed=st.integers(0, 9),
)
def test_five_sources_per_class_give_disjoint_parts_with_every_class(
    mixed_counts, row_counts, extra_source_count, seed
):
    source_count = max(0, 5 - len(mixed_counts)) + extra_source_count
    real_counts = [(row_count, 0) for row_count in row_counts[:source_count]]
    fake_counts = [(0, row_count) for row_count in row_counts[8 : 8 + source_count]]
    rows = create_rows([*mixed_counts, *real_counts, *fake_counts])
    folds = create_folds(rows, seed)
    assert sorted(row for fold in folds for row in fold.test["row"]) == list(range(len(rows)))
    for fold in folds:
        assert sum(map(len, fold.parts.values())) == len(rows)
        assert all(set(part["label"]) == {0, 1} for part in fold.parts.values())
        source_sets = [{rows[index]["site"] for index in part["row"]} for part in fold.parts.values()]
        assert all(first.isdisjoint(second) for first, second in combinations(source_sets, 2))
    test_rows = pl.concat(fold.test for fold in folds)
    pairs = {(rows[index]["site"], group) for index, group in test_rows.select("row", "group").rows()}
    assert len(pairs) == test_rows["group"].n_unique() == len(mixed_counts) + 2 * source_count


@pytest.mark.parametrize("seed", range(3))
def test_many_sources_of_unequal_size_give_stratified_70_10_20_folds(seed):
    rng = random.Random(seed)
    class_counts = [(200 // rank, 0) for rank in range(3, 40)] + [(0, 60 // rank) for rank in range(3, 30)]
    class_counts += [(rng.randrange(9), rng.randrange(3)) for _ in range(20)]
    class_sizes = dict(zip(("real", "fake"), map(sum, zip(*class_counts, strict=True)), strict=True))
    for fold in create_folds(create_rows(class_counts), seed):
        for part, expected_fraction in {"train": 0.7, "valid": 0.1, "test": 0.2}.items():
            fractions = [row_count / class_sizes[name] for name, row_count in fold.info.counts[part].items()]
            assert fractions == pytest.approx([expected_fraction] * 2, abs=0.02)


def test_seed_changes_which_sources_share_a_fold():
    rows = create_rows(SINGLE_CLASS_SOURCES)
    first_folds, second_folds = ({frozenset(fold.test["row"]) for fold in create_folds(rows, seed)} for seed in (0, 1))
    assert first_folds != second_folds


def test_syndicated_story_neither_connects_sources_nor_spans_parts():
    rows = create_rows(SINGLE_CLASS_SOURCES)
    story = create_random_rows(1, seed=5, word_count=30)[0]["text"]
    story_indices = range(len(rows), len(rows) + 10)
    rows += [{"text": f"{story} credit{index}", "label": "real", "site": f"site {2 * index}"} for index in range(10)]
    folds = create_folds(rows)
    assert sorted(row for fold in folds for row in fold.test["row"]) == list(range(len(rows)))
    for fold in folds:
        story_counts = [sum(index in story_indices for index in part["row"]) for part in fold.parts.values()]
        assert story_counts == [0, 0, 2]
        assert fold.dropped == {"duplicate_of_held_out_row": 8}


def test_dropped_rows_of_unequal_folds_are_described_once():
    rows = create_rows(SINGLE_CLASS_SOURCES)
    story = create_random_rows(1, seed=5, word_count=30)[0]["text"]
    rows += [{"text": f"{story} credit{index}", "label": "real", "site": f"site {2 * index}"} for index in range(3)]
    folds = create_folds(rows)
    max_count = max(len(rows) - sum(map(len, fold.parts.values())) for fold in folds)
    assert describe_dropped_rows(fold.info for fold in folds) == [
        f"Under group, up to {max_count} of the 203 rows of news were dropped in a fold "
        f"(near duplicate of a held-out row: {max_count})."
    ]


def test_sources_ignore_case_and_spacing_and_blank_ones_are_dropped():
    rows = create_rows(SINGLE_CLASS_SOURCES)
    rows = [row | {"site": f" {row['site'].upper()}"} if index % 2 else row for index, row in enumerate(rows)]
    rows[0]["site"] = rows[1]["site"] = " "
    rows.insert(0, rows[2] | {"site": ""})  # its identical text has a source, and is the one that is tested
    folds = create_folds(rows)
    assert folds[0].dropped == {"exact_duplicate": 1, "no_source": 2}
    assert Counter(pl.concat(fold.test for fold in folds)["group"].unique_counts()) == {10: 19, 8: 1}


def test_dominant_source_is_tested_whole_and_never_used_for_validation():
    folds = create_folds(create_rows([(150, 0), *SINGLE_CLASS_SOURCES]))
    dominant_parts = [name for fold in folds for name, part in fold.parts.items() if 0 in part["row"]]
    assert Counter(dominant_parts) == {"train": 4, "test": 1}
    assert sorted(fold.info.counts["test"]["real"] for fold in folds) == [20, 20, 30, 30, 150]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (create_rows([(10, 0)] * 9 + [(0, 10)] * 4), r"has 4 source\(s\) of fake rows, and 5 folds need 5"),
        (create_rows([(400, 0), *SINGLE_CLASS_SOURCES]), "'site 0' in 80% of the real rows"),
        (
            [row | {"site": ""} if index < 130 else row for index, row in enumerate(create_rows(SINGLE_CLASS_SOURCES))],
            "blank in 70 of the 100 real rows",
        ),
        (
            create_rows([(10, 0)] * 5)
            + [{"text": f"a b c d e f g h {index}", "label": "fake", "site": f"x{index}"} for index in range(5)],
            "valid part has no fake row",
        ),
    ],
    ids=["few sources", "dominant source", "blank sources", "one story"],
)
def test_unsuitable_sources_make_the_protocol_unavailable(rows, message):
    with pytest.raises(UnavailableError, match=message):
        create_folds(rows)


def test_own_column_of_the_corpus_is_the_default():
    corpus = create_corpus(create_rows(SINGLE_CLASS_SOURCES), "news")
    with pytest.raises(UnavailableError, match=r"with `group`\. Choose from: site"):
        PROTOCOLS["group"].create_series(SplitContext(Splitter(corpus, 0)))
    corpus = replace(corpus, info=corpus.info.model_copy(update={"group_column": "site"}))
    folds = PROTOCOLS["group"].create_series(SplitContext(Splitter(corpus, 0)))
    assert folds[0].origin == "5 folds of the 20 sources in “site”, seed 0"


def test_unknown_column_is_an_error_instead_of_a_skip():
    with pytest.raises(InputError, match="Did you mean 'site'") as error_info:
        create_folds(create_rows(SINGLE_CLASS_SOURCES), column="sites")
    assert not isinstance(error_info.value, UnavailableError)
