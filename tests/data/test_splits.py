"""Split protocols, split IDs, date parsing and source masking."""

import random
from dataclasses import replace
from datetime import date, timedelta
from itertools import combinations, product

import polars as pl
import pytest
from factories import RANDOM_WORDS, create_corpus, create_random_rows, create_splits, is_near_duplicate
from hypothesis import given
from hypothesis import strategies as st

from fnd.data.splits.dates import parse_dates
from fnd.data.splits.masking import mask_sources
from fnd.data.splits.protocols import PROTOCOLS, SplitContext, resolve_protocol_names
from fnd.data.splits.split import describe_dropped_rows
from fnd.data.splits.splitter import Splitter
from fnd.errors import InputError, UnavailableError

START_DATE = date(2020, 1, 1)


def create_rows_with_duplicates(seed, distinct_row_count=60):
    """Return `distinct_row_count` rows with a date and a source, and half as many exact duplicates, near duplicates and blank texts."""
    rng, rows = random.Random(seed), create_random_rows(distinct_row_count, seed)
    for row in rng.choices(rows, k=distinct_row_count // 2):
        text = rng.choice([row["text"], row["text"].upper(), f"{row['text']} {rng.choice(RANDOM_WORDS)}", " "])
        label = row["label"] if rng.random() < 0.8 else rng.choice(["fake", "real"])
        rows.append({"text": text, "label": label})
    rows = [row | {"date": str(START_DATE + timedelta(rng.randrange(300)))} for row in rows]
    return [row | {"source": f"site {rng.randrange(40)}"} for row in rows]


def create_series(protocol, corpus, target_corpus, seed=0, **row_limits):
    """Return the splits of any protocol. `target_corpus` is both the other corpus and the further test set."""
    other_splitters = [Splitter(target_corpus, seed)]
    return PROTOCOLS[protocol].create_series(
        SplitContext(Splitter(corpus, seed), other_splitters, group="source", test_sets=[target_corpus], **row_limits)
    )


def create_default_split(rows, seed=0):
    """Return the split of `fair`, without the check that every part has every class."""
    return Splitter(create_corpus(rows), seed).create_default_split("fair")


@pytest.fixture(scope="module")
def imbalanced_split():
    """The default split of 400 rows, of which a quarter are fake."""
    rows = create_random_rows(400)
    return create_default_split([row | {"label": "real" if index % 4 else "fake"} for index, row in enumerate(rows)])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_protocol_satisfies_the_split_contract(protocol):
    corpus = create_corpus(create_rows_with_duplicates(0, 200))
    target_corpus = create_corpus(create_random_rows(100, 99), "target")
    labels_by_dataset = {
        loaded_corpus.info.name: loaded_corpus.frame["label"] for loaded_corpus in (corpus, target_corpus)
    }
    splits = create_series(protocol, corpus, target_corpus, train_rows=130, test_rows=16)

    info = PROTOCOLS[protocol].info
    assert info.name == protocol
    assert info.description
    assert info.baseline is None or (info.baseline in PROTOCOLS and info.modification)
    assert {split.protocol for split in splits} == {protocol}
    assert splits[0].series
    assert {split.series for split in splits} == {splits[0].series}
    assert len({split.split_id for split in splits}) == len(splits)
    for split in splits:
        assert len(split.train) <= 130
        assert len(split.valid) == len(split.test) == 16
        for name, part in split.parts.items():
            corpus_labels = labels_by_dataset[split.test_dataset if name == "test" else split.dataset]
            assert part.columns == ["row", "text", "label", "group"]
            assert part["row"].is_unique().all()
            assert part["label"].to_list() == corpus_labels.gather(part["row"]).to_list()
            assert set(part["label"]) == {0, 1}
            assert part["label"][: len(part) // 2].sum() == pytest.approx(part["label"].sum() / 2, abs=1.5)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_protocol_does_not_depend_on_row_order(protocol, request):
    if protocol == "temporal":
        reason = "Of identical texts with different dates, the first row in the file determines the date."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    rows, target_corpus = create_rows_with_duplicates(0, 200), create_corpus(create_random_rows(100, 99), "target")
    splits = create_series(protocol, create_corpus(rows), target_corpus)
    reversed_splits = create_series(protocol, create_corpus(rows[::-1]), target_corpus)
    assert [split.split_id for split in reversed_splits] == [split.split_id for split in splits]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("has_official_split", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_duplicates_do_not_span_parts_and_row_counts_sum_to_the_total(protocol, has_official_split, seed):
    rows = create_rows_with_duplicates(seed, 80)
    if has_official_split:
        rng = random.Random(seed)
        rows = [row | {"part": rng.choice(["train", "train", "valid", "test"])} for row in rows]
    target_corpus = create_corpus(create_random_rows(40, 99) + create_random_rows(30, seed), "target")
    splits = create_series(protocol, create_corpus(rows), target_corpus, seed)
    for split in splits[:2]:
        for first_part, second_part in combinations(split.parts.values(), 2):
            assert not any(is_near_duplicate(*pair) for pair in product(first_part["text"], second_part["text"]))
    info = splits[0].info
    if protocol == "test-set":
        assert info.available["test"] + info.dropped_row_count == len(target_corpus.frame)
    else:
        assert sum(info.available.values()) + info.dropped_row_count == len(rows)


@pytest.mark.parametrize("protocol", ["perturbed", "test-set"])
@pytest.mark.parametrize("row_limits", [{}, {"train_rows": 50, "test_rows": 10}])
def test_shifted_tests_reuse_the_fit_of_fair(protocol, row_limits):
    corpus, target_corpus = create_corpus(create_rows_with_duplicates(0, 200)), create_corpus(create_random_rows(40, 9))
    (fair_split,) = create_series("fair", corpus, target_corpus, **row_limits)
    splits = create_series(protocol, corpus, target_corpus, **row_limits)
    assert {(split.fit_id, split.baseline_split_id) for split in splits} == {(fair_split.fit_id, fair_split.split_id)}


@pytest.mark.parametrize(
    ("names", "group", "test_sets", "expected"),
    [
        (["group"], None, (), ["fair", "group"]),
        (["perturbed", "fair"], None, (), ["perturbed", "fair"]),
        (["fair"], "site", ["a.csv"], ["fair", "group", "test-set"]),
        (["cv"], None, ["a.csv"], ["fair", "cv", "test-set"]),
        (["deleaked"], None, (), ["deleaked"]),
    ],
)
def test_baselines_and_implied_protocols_are_added(names, group, test_sets, expected):
    assert resolve_protocol_names(names, group, test_sets) == expected


def test_test_set_drops_duplicates_of_train_and_validation_rows_only():
    corpus = create_corpus(create_random_rows(100), "news")
    (fair_split,) = create_splits("fair", corpus)
    train_text, valid_text, test_text = (part["text"][0] for part in fair_split.parts.values())
    texts = [train_text.upper(), f"{valid_text} suffix", " ", test_text, "a new text", "a new text"]
    rows = [{"text": text, "label": "real" if index == 0 else "fake"} for index, text in enumerate(texts)]
    (split,) = create_series("test-set", corpus, create_corpus(rows, "extra"))
    assert sorted(split.test["row"]) == [3, 4, 5]
    assert split.test["group"].n_unique() == 2
    assert describe_dropped_rows([split.info]) == [
        "Under test-set, 3 of the 6 rows of extra were dropped "
        "(blank text: 1; duplicate of a train or validation row: 2)."
    ]


def test_test_set_of_train_rows_raises_input_error():
    corpus = create_corpus(create_random_rows(100), "news")
    train_rows = create_splits("fair", corpus)[0].train.select("text", label=pl.Series(["real", "fake"] * 35))
    with pytest.raises(InputError, match=r"No row of extra is left .* train or validation row: 70"):
        create_series("test-set", corpus, create_corpus(train_rows, "extra"))


def test_test_set_protocol_without_a_file_raises_input_error():
    with pytest.raises(InputError, match="Name one with `test_sets`"):
        create_splits("test-set", create_corpus(create_random_rows(100)))


def test_official_test_rows_are_retained_and_dropped_rows_are_counted_by_reason():
    long_text = " ".join(RANDOM_WORDS[:20])
    rows = [
        ("train", "fake", "repeated"),
        ("train", "fake", "Repeated "),
        ("train", "real", ""),
        ("train", "real", "in test"),
        ("train", "fake", "conflict"),
        ("train", "real", "conflict"),
        ("train", "real", f"{long_text} suffix"),
        ("valid", "real", "unique"),
        ("test", "real", "in test"),
        ("test", "real", "in test"),
        ("test", "real", long_text),
        ("test", "fake", "conflict"),
    ]
    split = create_default_split([dict(zip(("part", "label", "text"), row, strict=True)) for row in rows])
    assert sorted(split.test["row"]) == [8, 9, 10, 11]
    assert split.train["text"].str.to_lowercase().to_list() == ["repeated"]
    assert split.dropped == {
        "blank_text": 1,
        "conflicting_labels": 2,
        "exact_duplicate": 2,
        "duplicate_of_held_out_row": 1,
    }


def test_default_split_is_stratified_70_10_20():
    rows = [row | {"label": "fake" if index < 200 else "real"} for index, row in enumerate(create_random_rows(1000))]
    assert create_default_split(rows).info.counts == {
        "train": {"real": 560, "fake": 140},
        "valid": {"real": 80, "fake": 20},
        "test": {"real": 160, "fake": 40},
    }


def test_split_id_depends_on_content_and_parts_but_not_on_row_order():
    rows = create_rows_with_duplicates(0)
    split = create_default_split(rows)
    assert create_default_split(rows[::-1]).split_id == split.split_id
    assert create_default_split(rows, seed=1).split_id != split.split_id
    for columns in ({"text": pl.col("text") + "!"}, {"label": 1 - pl.col("label")}):
        assert replace(split, test=split.test.with_columns(**columns)).split_id != split.split_id
    assert replace(split, valid=split.test, test=split.valid).split_id != split.split_id


@pytest.mark.parametrize("part", ["train", "valid", "test"])
def test_split_id_changes_if_a_row_is_removed_from_any_part(sample_split, part):
    assert replace(sample_split, **{part: sample_split.parts[part][1:]}).split_id != sample_split.split_id


@given(train_row_count=st.integers(4, 200), extra_row_count=st.integers(4, 200), test_row_count=st.integers(4, 60))
def test_row_limits_give_nested_stratified_independent_samples(
    imbalanced_split, train_row_count, extra_row_count, test_row_count
):
    small_split = imbalanced_split.limit_rows(train_row_count, test_row_count)
    large_split = imbalanced_split.limit_rows(train_row_count + extra_row_count, test_row_count)
    assert set(small_split.train["row"]) <= set(large_split.train["row"])
    assert small_split.test.equals(large_split.test)
    assert small_split.train.equals(imbalanced_split.limit_rows(train_row_count, None).train)
    assert (len(small_split.test), len(small_split.valid)) == (test_row_count, min(40, test_row_count))
    assert abs(small_split.train["label"].sum() - train_row_count / 4) <= 1


def test_sample_with_a_missing_class_raises_input_error():
    with pytest.raises(InputError, match="train part of synthetic would have no"):
        create_splits("fair", create_corpus(create_random_rows(100), "synthetic"), train_rows=1)


def test_cv_tests_every_row_once_per_repetition():
    splits = create_splits("cv", create_corpus(create_random_rows(200)))
    for folds in (splits[:5], splits[5:]):
        assert sorted(row for split in folds for row in split.test["row"]) == list(range(200))
    assert len({split.split_id for split in splits}) == 10


def test_curve_has_nested_train_sets_and_one_test_set():
    splits = create_splits("curve", create_corpus(create_random_rows(2000, word_count=5)), train_rows=1100)
    assert [len(split.train) for split in splits] == [100, 300, 1100]
    assert all(split.test.equals(splits[0].test) for split in splits)
    assert all(split.train[:100].equals(splits[0].train) for split in splits)


@pytest.mark.parametrize(
    ("train_sizes", "train_rows", "expected_sizes"),
    [([500, 40], None, [40, 500]), ([40, 1300, 1400, 9000], None, [40, 1300, 1400]), ([40, 500], 200, [40, 200])],
)
def test_curve_has_the_requested_sizes_and_the_default_series(train_sizes, train_rows, expected_sizes):
    corpus = create_corpus(create_random_rows(2000, word_count=5))
    splits = create_series("curve", corpus, corpus, train_sizes=train_sizes, train_rows=train_rows)
    assert [len(split.train) for split in splits] == expected_sizes
    assert {split.series for split in splits} == {create_splits("curve", corpus)[0].series}


def test_cross_uses_the_fair_test_rows_of_the_target_corpus():
    source_corpus = create_corpus(create_random_rows(100, 1), "source")
    target_corpus = create_corpus(create_random_rows(100, 2), "target")
    source_split, transfer_split = create_splits("cross", source_corpus, other_corpora=[target_corpus])
    assert (transfer_split.test_dataset, transfer_split.fit_id) == ("target", source_split.fit_id)
    assert transfer_split.test.equals(create_splits("fair", target_corpus)[0].test)


def test_cross_is_unavailable_with_one_corpus():
    with pytest.raises(UnavailableError, match="another corpus"):
        create_splits("cross", create_corpus(create_random_rows(100)))


def test_temporal_parts_are_in_chronological_order():
    rows = create_rows_with_duplicates(0, 200)
    (split,) = create_splits("temporal", create_corpus(rows))
    train_dates, valid_dates, test_dates = (
        [rows[index]["date"] for index in part["row"]] for part in split.parts.values()
    )
    assert max(train_dates) < min(valid_dates) <= max(valid_dates) < min(test_dates)


@pytest.mark.parametrize(
    ("create_date", "message"),
    [
        (lambda index, is_fake: str(START_DATE + timedelta(index + (180 if is_fake else 0))), "barely overlap"),
        (lambda index, is_fake: "01/02/2020", "ambiguous, such as '01/02/2020'"),
    ],
)
def test_temporal_is_unavailable_with_disjoint_or_ambiguous_dates(create_date, message):
    rows = [
        row | {"date": create_date(index, row["label"] == "fake")} for index, row in enumerate(create_random_rows(200))
    ]
    with pytest.raises(UnavailableError, match=message):
        create_splits("temporal", create_corpus(rows))


def test_parse_dates_accepts_only_unambiguous_formats():
    valid_values = [
        "February 9, 2018 ",
        "Feb 9, 2018",
        "9-Feb-18",
        "2018-02-09T10:00:00Z",
        "9 February 2018",
        "2018/02/09",
    ]
    dates = parse_dates(pl.Series([*valid_values, "09/02/18", "https://x"]))
    assert dates.to_list() == [date(2018, 2, 9)] * len(valid_values) + [None, None]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Vote due NEW YORK/OSLO (Reuters) - The town’s vote", "vote due the town s vote"),
        ("Vote due (VIDEO) The town s vote", "vote due the town s vote"),
        ("A clerk told Reuters so.Then @clerk left https://t.co/x1", "a clerk told so. then left"),
        ("It rained. Featured image via Some One/Getty Images", "it rained."),
        ("His image by now is history.Gov. Lee agrees", "his image by now is history. gov. lee agrees"),
        ("Ends. Featured image via video screen capture", "ends."),
        ("Ends. Featured image is a screenshot from the embedded video", "ends."),
        ("See pic.twitter.com/abc and example.com/page!!!", "see and"),
    ],
)
def test_source_markers_are_masked(text, expected):
    assert pl.select(mask_sources(pl.lit(text))).item() == expected


def test_deleaked_has_the_test_rows_of_fair_without_source_markers():
    corpus = create_corpus([row | {"text": f"(Reuters) {row['text']}"} for row in create_random_rows(100)])
    (masked_split,) = create_splits("deleaked", corpus)
    (fair_split,) = create_splits("fair", corpus)
    assert masked_split.test["row"].equals(fair_split.test["row"])
    assert not any("reuters" in text.lower() for part in masked_split.parts.values() for text in part["text"])
