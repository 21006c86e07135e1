"""Near duplicates, boilerplate, and the splits and messages that depend on them."""

import random
from itertools import combinations
from pathlib import Path
from unittest import mock

import polars as pl
import pytest
import xxhash
from factories import RANDOM_WORDS, create_corpus, create_random_rows, create_splits, is_near_duplicate, write_csv
from hypothesis import given
from hypothesis import strategies as st

import fnd
from fnd.data.duplicates import search, shingles, similarity
from fnd.data.duplicates.search import mark_duplicates

pytestmark = pytest.mark.no_fast_paths


def list_characters(first_code_point, last_code_point, combining_marks=("",)):
    return [
        chr(code_point) + mark
        for code_point in range(first_code_point, last_code_point + 1)
        for mark in combining_marks
    ]


# The tokens of each script, and the separator between them.
TOKENS_AND_SEPARATOR_BY_SCRIPT = {
    "Latin": (RANDOM_WORDS, " "),
    "Chinese": (list_characters(0x4E00, 0x53FF), ""),
    "Japanese": (list_characters(0x3041, 0x3093) + list_characters(0x30A1, 0x30F3), ""),
    "Thai": (list_characters(0x0E01, 0x0E2E, ("", "\u0e34", "\u0e48")), ""),
    "Khmer": (list_characters(0x1780, 0x17A2, ("", "\u17b6")), ""),
    "Myanmar": (list_characters(0x1000, 0x1021, ("", "\u102c")), ""),
    "Tai Tham": (list_characters(0x1A20, 0x1A4C), ""),
    "Javanese": (list_characters(0xA98F, 0xA9B2), ""),
    "Tibetan": (list_characters(0x0F49, 0x0F66), "\u0f0b"),
}


def find_groups(texts, labels=None):
    labels = [0] * len(texts) if labels is None else labels
    return mark_duplicates(pl.DataFrame({"text": texts, "label": labels}))["group"].to_numpy()


def create_text(rng, token_count, script="Latin"):
    tokens, separator = TOKENS_AND_SEPARATOR_BY_SCRIPT[script]
    return separator.join(rng.choices(tokens, k=token_count))


def create_variants(rng, variant_count, token_count=60, edit_count=1, script="Latin"):
    """Return `variant_count` near duplicates of one random text, each with `edit_count` tokens replaced."""
    tokens, separator = TOKENS_AND_SEPARATOR_BY_SCRIPT[script]
    original_tokens, variants = rng.choices(tokens, k=token_count), []
    for _ in range(variant_count):
        edited_indices = set(rng.sample(range(token_count), edit_count))
        variants.append(
            separator.join(
                rng.choice(tokens) if index in edited_indices else token for index, token in enumerate(original_tokens)
            )
        )
    return variants


def assert_groups_match_clusters(clusters, labels=None):
    groups = find_groups([text for cluster in clusters for text in cluster], labels)
    expected_groups = [index for index, cluster in enumerate(clusters) for _ in cluster]
    assert len(set(zip(groups, expected_groups, strict=True))) == len(set(groups)) == len(clusters)


def create_rows_with_cluster(seed, fake_count, real_count=0):
    """Return 500 fake and 500 real rows, of which `fake_count` and `real_count` form one group of near duplicates."""
    rows = create_random_rows(1000, seed)
    variants = iter(create_variants(random.Random(seed), fake_count + real_count, 200, 2))
    for row in rows[1::2][:fake_count] + rows[::2][:real_count]:
        row["text"] = next(variants)
    return rows


def get_fake_fractions(split):
    return [part["label"].mean() for part in split.parts.values()]


def count_cross_part_groups(split):
    return sum(
        len(set(first_part["group"]) & set(second_part["group"]))
        for first_part, second_part in combinations(split.parts.values(), 2)
    )


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=14).map(" ".join), min_size=1, max_size=25))
def test_groups_are_the_connected_components_of_near_duplicates(texts):
    expected_groups = list(range(len(texts)))
    for first_index, second_index in combinations(range(len(texts)), 2):
        if is_near_duplicate(texts[first_index], texts[second_index]):
            expected_groups = [
                expected_groups[first_index] if group == expected_groups[second_index] else group
                for group in expected_groups
            ]
    groups = find_groups(texts)
    assert all(
        (groups[first_index] == groups[second_index]) == (expected_groups[first_index] == expected_groups[second_index])
        for first_index, second_index in combinations(range(len(texts)), 2)
    )


@pytest.mark.parametrize("seed", range(3))
def test_long_texts_near_the_threshold_match_brute_force_comparison(seed):
    rng, texts = random.Random(seed), []
    for row in create_random_rows(40, seed, word_count=300):
        words = row["text"].split()[: rng.randrange(30, 300)]
        texts += [" ".join(words), " ".join(word if rng.random() > 0.09 else "x" for word in words)]
    groups = find_groups(texts)
    expected = [is_near_duplicate(*texts[index : index + 2]) for index in range(0, 80, 2)]
    assert 5 < sum(expected) < 35  # both outcomes are covered
    assert (groups[::2] == groups[1::2]).tolist() == expected


def test_groups_do_not_depend_on_the_block_size(monkeypatch):
    texts = [row["text"] + suffix for row in create_random_rows(100) for suffix in ("", " more", " and more")]
    expected_groups = find_groups(texts)
    monkeypatch.setattr("fnd.data.duplicates.similarity._BLOCK_ENTRY_COUNT", 50)
    groups = find_groups(texts)
    assert len(set(zip(expected_groups, groups, strict=True))) == len(set(expected_groups)) == len(set(groups))


@pytest.mark.parametrize("script", TOKENS_AND_SEPARATOR_BY_SCRIPT)
def test_near_duplicates_are_detected_in_every_script(script):
    rng = random.Random(script)
    assert_groups_match_clusters([create_variants(rng, 3, script=script) for _ in range(100)])


@pytest.mark.parametrize("script", ["Latin", "Chinese", "Thai"])
@pytest.mark.parametrize("template", ["{body}{0}{1}", "{0}{1}{body}", "{0}{body}{1}"])
@pytest.mark.parametrize(("body_token_count", "class_count"), [(20, 1), (20, 2), (7, 2)])
def test_boilerplate_does_not_make_distinct_texts_duplicates(script, template, body_token_count, class_count):
    rng, separator = random.Random(script), TOKENS_AND_SEPARATOR_BY_SCRIPT[script][1]
    passages = [separator + create_text(rng, 60, script) + separator for _ in range(2)]
    texts = [template.format(*passages, body=create_text(rng, body_token_count, script)) for _ in range(100)]
    assert len(set(find_groups(texts, [index % class_count for index in range(100)]))) == 100


def test_duplicates_are_detected_with_and_without_boilerplate():
    rng = random.Random(0)
    footer, clusters = create_text(rng, 200), [create_variants(rng, 3, 40) for _ in range(60)]
    clusters = [
        [f"{first_text} {footer}", f"{second_text} {footer}", third_text]
        for first_text, second_text, third_text in clusters
    ]
    assert_groups_match_clusters([*clusters, [footer]], [index // 3 % 2 for index in range(181)])


def test_duplicates_are_detected_at_every_ratio_of_boilerplate_to_content():
    rng = random.Random(0)
    footer = create_text(rng, 100)
    bodies = [create_text(rng, token_count) for token_count in range(30, 330, 3)]
    clusters = [[f"{body} {footer}", f"{create_text(rng, 10)} {body} {footer}"] for body in bodies]
    assert_groups_match_clusters(clusters, [index // 2 % 2 for index in range(200)])


@pytest.mark.parametrize("script", ["Latin", "Thai"])
@pytest.mark.parametrize("variant_count", [30, 110, 500])
def test_large_clusters_of_near_duplicates_are_not_classified_as_boilerplate(script, variant_count):
    rng = random.Random(variant_count)
    clusters = [create_variants(rng, variant_count, 150, 3, script) for _ in range(2)]
    assert_groups_match_clusters(clusters, [0] * variant_count + [1] * variant_count)


@pytest.mark.parametrize(
    ("body_token_count", "headline_token_count", "variant_labels", "singleton_labels"),
    [
        (80, 12, [1] * 60, [0, 1] * 250),
        (400, 12, [1] * 60, [0, 1] * 250),
        (30, 9, [1] * 220, [0, 1] * 800),
        pytest.param(400, 6, [1] + [0] * 24, [1] * 25 + [0] * 475, id="one mislabelled duplicate, imbalanced"),
        pytest.param(400, 6, [1] * 7 + [0] * 18, [0, 1] * 250, id="seven mislabelled duplicates"),
        pytest.param(300, 9, [1] * 25, [1] * 75 + [0] * 400, id="a quarter of a small class"),
        pytest.param(300, 5, [1] * 30 + [0] * 10, [0, 1] * 150, id="in both classes"),
    ],
)
def test_same_body_with_different_headlines_is_one_group(
    body_token_count, headline_token_count, variant_labels, singleton_labels
):
    rng = random.Random(1)
    body = create_text(rng, body_token_count)
    variants = [f"{create_text(rng, headline_token_count)} {body}" for _ in variant_labels]
    singletons = [[row["text"]] for row in create_random_rows(len(singleton_labels))]
    assert_groups_match_clusters([variants, *singletons], variant_labels + singleton_labels)


@pytest.mark.parametrize(
    ("body_token_count", "footer_token_count", "footer_row_count"),
    [(25, 300, 300), (20, 600, 300), (10, 100, 100), (20, 120, 50)],
)
def test_footer_in_one_class_does_not_make_distinct_texts_duplicates(
    body_token_count, footer_token_count, footer_row_count
):
    rng = random.Random(1)
    footer = create_text(rng, footer_token_count)
    texts = [
        f"{create_text(rng, body_token_count)} {footer if index < footer_row_count else ''}" for index in range(600)
    ]
    assert len(set(find_groups(texts, [1] * 300 + [0] * 300))) == 600


@pytest.mark.parametrize("kind", ["footer", "repeats", "variants"])
def test_candidate_pair_count_is_linear_in_the_row_count(monkeypatch, kind):
    pair_counts, list_candidates, rng = [], similarity._list_candidates, random.Random(0)

    def count_candidates(prefixes, required_matches):
        pair_counts.append(int((prefixes.sum(axis=0) ** 2).sum()))
        return list_candidates(prefixes, required_matches)

    monkeypatch.setattr(similarity, "_list_candidates", count_candidates)
    footer = create_text(rng, 120)
    texts = {
        "footer": [f"{create_text(rng, 20)} {footer}" for _ in range(3000)],
        "repeats": [footer] * 3000,
        "variants": create_variants(rng, 3000),
    }[kind]
    assert len(set(find_groups(texts))) == (3000 if kind == "footer" else 1)
    assert sum(pair_counts) < 20 * len(texts)  # all pairs would be 1,500 for each row


def test_repeated_and_unlabelled_rows_are_not_hashed(monkeypatch):
    hashed_texts, compute_digests = [], search.compute_digests
    monkeypatch.setattr(search, "compute_digests", lambda texts: hashed_texts.extend(texts) or compute_digests(texts))
    frame = mark_duplicates(pl.DataFrame({"text": ["a", "b", "a", "c", "a"], "label": [0, None, 0, 1, 0]}))
    assert sorted(hashed_texts) == ["a", "c"]
    assert frame["group"].is_null().to_list() == [False, True, False, False, False]


def test_corpus_with_a_common_footer_is_split_70_10_20():
    footer = create_text(random.Random(1), 120)
    rows = [row | {"text": f"{row['text']} {footer}"} for row in create_random_rows(400)]
    (split,) = create_splits("fair", create_corpus(rows))
    assert split.info.counts == {
        part: {"real": count, "fake": count} for part, count in (("train", 140), ("valid", 20), ("test", 40))
    }


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("fake_count", "real_count"), [(60, 0), (300, 0), (200, 200), (250, 50)])
def test_large_group_preserves_stratification_without_dropping_rows(seed, fake_count, real_count):
    (split,) = create_splits("fair", create_corpus(create_rows_with_cluster(seed, fake_count, real_count)), seed)
    assert get_fake_fractions(split) == pytest.approx([0.5] * 3, abs=0.045)
    assert [len(part) for part in split.parts.values()] == pytest.approx([700, 100, 200], rel=0.25)
    assert (split.dropped, count_cross_part_groups(split)) == ({}, 0)


@pytest.mark.parametrize("seed", range(4))
def test_large_group_preserves_stratification_of_an_official_split(seed):
    rows = [row | {"part": "train"} for row in create_rows_with_cluster(seed, 300)]
    rows += [row | {"part": "test"} for row in create_random_rows(100, seed + 10)]
    (split,) = create_splits("fair", create_corpus(rows), seed)
    assert get_fake_fractions(split) == pytest.approx([0.5] * 3, abs=0.03)
    assert len(split.test) == 100


@pytest.mark.parametrize(("protocol", "fake_count"), [("fair", 400), ("cv", 200)])
def test_oversized_group_is_truncated_and_dropped_rows_are_counted(protocol, fake_count):
    rows = create_rows_with_cluster(0, fake_count)
    splits = create_splits(protocol, create_corpus(rows))
    retained_row_count = 1000 - splits[0].dropped["surplus_near_duplicate"]
    for split in splits:
        assert sum(split.info.available.values()) == retained_row_count
        assert get_fake_fractions(split) == pytest.approx([1 - 500 / retained_row_count] * 3, abs=0.04)
    assert retained_row_count - (1000 - fake_count) == (500 - fake_count) // 9  # a tenth of the retained fake rows
    assert create_splits(protocol, create_corpus(rows[::-1]))[0].split_id == splits[0].split_id


@pytest.mark.parametrize("protocol", ["fair", "cv"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("real_group_size", [1, 20])
def test_medium_sized_groups_are_split_without_dropping_rows(protocol, seed, real_group_size):
    rng = random.Random(seed)
    rows = [
        {"text": text, "label": label}
        for label, group_size in (("fake", 20), ("real", real_group_size))
        for _ in range(440 // group_size)
        for text in create_variants(rng, group_size, 100, 2)
    ]
    for split in create_splits(protocol, create_corpus(rows), seed):
        assert (split.dropped, count_cross_part_groups(split)) == ({}, 0)
        assert split.test["label"].mean() == pytest.approx(0.5, abs=0.04 if protocol == "fair" else 0.11)


def test_corpus_of_one_group_raises_input_error_with_the_cause():
    variants = create_variants(random.Random(0), 100, 200)
    rows = [row | {"text": text} for row, text in zip(create_random_rows(100), variants, strict=True)]
    with pytest.raises(fnd.InputError, match="50 real rows form only 1 group"):
        fnd.export(write_csv("t.csv", rows), "out")


@pytest.mark.parametrize(
    ("test_rows", "message"),
    [
        (create_random_rows(60), "Every test row of parts is also a train row"),
        (create_random_rows(60) + create_random_rows(10, 1), "60 of the 70 test rows of parts are also train rows"),
    ],
)
def test_train_part_contained_in_the_test_part_raises_input_error(test_rows, message):
    write_csv("parts/train.csv", create_random_rows(60))
    write_csv("parts/test.csv", test_rows)
    with pytest.raises(fnd.InputError, match=message):
        fnd.bench(datasets="parts", models="majority")


def test_cli_output_and_report_summary_count_dropped_rows(cli, inline_jobs):
    rows = create_random_rows(100)
    write_csv("t.csv", rows + [row | {"label": "fake" if row["label"] == "real" else "real"} for row in rows[:36]])
    expected = "Under fair, 72 of the 136 rows of t were dropped (conflicting labels: 72)."
    assert expected in cli("export", "--dataset", "t.csv", "--out", "exported")[2]
    assert expected in cli("bench", "--dataset", "t.csv", "--model", "majority", "--out", "run")[1]
    assert "after dropping 72 rows (conflicting labels: 72)" in Path("run/report.md").read_text()


def test_audit_summary_lists_defects_in_at_least_one_percent_of_rows():
    rng, rows = random.Random(1), create_random_rows(396)
    footer = create_text(rng, 15)
    rows[:100] = [row | {"text": f"{row['text']} {footer}"} for row in rows[:100]]
    rows += [*(row | {"label": "fake"} for row in rows[200:206:2]), rows[300] | {"text": rows[300]["text"] + " more"}]
    summary = (fnd.audit(write_csv("t.csv", rows), out="out").folder / "report.md").read_text().split("\n## ")[0]
    assert "as read: 6 rows whose text has conflicting labels (2%); 100 rows with boilerplate (25%)." in summary


@pytest.mark.parametrize(
    ("name", "expected_split_id"), [("liar", "ef84f57b4a8c6754"), ("constraint", "e84d2d8c46d1a382")]
)
def test_builtin_corpora_have_the_split_ids_of_the_reference_study(real_data_directory, name, expected_split_id):
    assert create_splits("fair", fnd.load_corpus(name, real_data_directory))[0].split_id == expected_split_id


@given(
    st.lists(st.text("ab É.,\t\n\u00a0\u0301\u4e2d\ufb01", max_size=30), min_size=1, max_size=12), st.integers(1, 60)
)
def test_token_hashes_match_whole_text_tokenization_for_any_batch_size(texts, batch_bytes):
    with mock.patch.object(shingles, "_BATCH_BYTES", batch_bytes):
        actual = [hashes.tobytes() for hashes in shingles.TokenHasher().hash_texts(pl.Series(texts))]
    token_lists = [shingles._TOKEN_PATTERN.findall(text) or [text] for text in map(shingles.normalize_text, texts)]
    assert actual == [b"".join(xxhash.xxh3_64_digest(token.encode()) for token in tokens) for tokens in token_lists]
