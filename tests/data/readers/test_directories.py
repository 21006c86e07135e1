import json
from collections import Counter
from pathlib import Path

import pytest
from factories import create_random_rows, write_csv

import fnd
from fnd import InputError, Reading
from fnd.experiments.suite import load_suite

UNPARSABLE_CONTENT = b'\x00\xff"'


def write_files(*names):
    """Write a one-row table, or a document, under `corpus` for each name. Its text is the name."""
    for name in names:
        path = Path("corpus", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        contents = {".csv": f"text\n{name}\n", ".json": json.dumps({"text": name}, indent=2)}
        path.write_text(contents.get(path.suffix, name))


def load_classes_by_text(dataset="corpus", **reading_arguments):
    corpus = fnd.load_corpus(dataset, reading=Reading(**reading_arguments))
    return {text: corpus.info.classes[label] for text, label in corpus.frame.select("text", "label").rows()}


@pytest.mark.parametrize(
    ("fake_names", "real_names"),
    [
        (["fakeNewsData/fake/1.txt", "other/fake/1.txt"], ["fakeNewsData/real/1.txt", "other/real/1.txt"]),
        (["fake/1.txt", "real/fake/1.txt"], ["fake/real/1.txt", "real/1.txt"]),
        (["politics_fake.csv", "celebrity_fake.csv"], ["politics_real.csv", "celebrity_real.csv"]),
        (["fake_1.csv", "fake_2.csv"], ["real_1.csv"]),
        (["politics_fake/a/1.json", "politics_fake/b/1.json"], ["politics_real/a/1.json"]),
        (["fake/true story.txt"], ["real/fake_news_1.csv", "real/fake_news_2.csv"]),
        (["fake_or_real_fake.csv"], ["fake_or_real_real.csv"]),
        (["2020_fake.json"], ["2020_real.json"]),
        (["unreliable.csv"], ["reliable.csv"]),
        (["fake/1.txt"], ["legit/1.txt"]),
        (["weibo_rumor.csv"], ["weibo_non-rumor.csv"]),
        (["rumours/1.txt"], ["non-rumours/1.txt"]),
        (["hoax.csv"], ["valid.csv"]),
        ([f"{number}fake.txt" for number in range(12)], [f"{number}legit.txt" for number in range(12)]),
    ],
)
def test_nearest_class_name_labels_each_file(fake_names, real_names):
    write_files(*fake_names, *real_names)
    assert load_classes_by_text() == dict.fromkeys(fake_names, "fake") | dict.fromkeys(real_names, "real")


@pytest.mark.parametrize("pattern", ["corpus/*/*/news_*.csv", "corpus/**/news_*.csv", "corpus/20*"])
def test_pattern_matches_at_any_depth(pattern):
    expected = {f"2020/{month}/news_{label}.csv": label for month in ("05", "07") for label in ("fake", "real")}
    write_files(*expected, "notes.csv", "2020/.backup/news_fake.csv")
    assert load_classes_by_text(pattern) == expected


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("name_template", "row_count"), [("{}.json", 4), ("fake train {}/a.json", 4), ("a{}.json", 30)]
)
def test_json_documents_are_one_table_whatever_their_names(name_template, row_count, indent):
    rows = create_random_rows(row_count)
    for index, row in enumerate(rows):
        path = Path("corpus", name_template.format(index))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"article": row["text"], "label": int(row["label"] == "real")}, indent=indent))
    assert load_classes_by_text(fake=0, real=1) == {row["text"]: row["label"] for row in rows}


@pytest.mark.parametrize("test_row", [{"id": 1, "text": "a"}, {"id": 1, "text": "a", "label": ""}])
def test_unlabelled_test_file_and_sample_submission_are_named_as_unused(capsys, test_row):
    write_csv("corpus/train.csv", [{"id": 1, "text": "a", "label": 1}, {"id": 2, "text": "b", "label": 0}])
    write_csv("corpus/test.csv", [test_row])
    Path("corpus/submit.csv").write_bytes(UNPARSABLE_CONTENT)
    frame = fnd.load_corpus("corpus", reading=Reading(fake=1, real=0)).frame.drop_nulls("label")
    assert frame.select("text", "label", "part").rows() == [("a", 1, None), ("b", 0, None)]
    stderr = capsys.readouterr().err
    assert "not used: submit.csv" in stderr
    assert ("the test part is not used" if "label" in test_row else "test.csv is not used") in stderr


def test_further_test_files_do_not_join_the_test_part(capsys):
    for seed, name in enumerate(("lun_train", "lun_test", "lun_test_restyled")):
        write_csv(f"corpus/{name}.csv", create_random_rows(4, seed))
    assert Counter(fnd.load_corpus("corpus").frame["part"]) == {"train": 4, "test": 4}
    assert "not used: lun_test_restyled.csv" in capsys.readouterr().err


def test_part_keyword_in_the_name_of_one_article_does_not_drop_the_others():
    write_files("train-crash/a.json", *(f"story-{number}/a.json" for number in range(21)))
    with pytest.raises(InputError, match=r"can be inferred for story-0, .* and 16 more"):
        fnd.load_corpus("corpus")


def test_valid_beside_test_is_a_part_and_not_a_class():
    for seed, name in enumerate(("valid", "test")):
        write_csv(f"corpus/{name}.csv", create_random_rows(4, seed))
    with pytest.raises(InputError, match=r"has no train part.*'valid' \(4\)"):
        fnd.load_corpus("corpus")


@pytest.mark.parametrize(("fake", "real"), [("NewsFake", "NewsReal"), ("fake", "real")])
def test_dropped_side_tables_are_never_parsed(fake, real):
    write_files("NewsFake.csv", "NewsReal.csv")
    for name in ("NewsFake_shares.csv", "NewsReal_shares.csv"):
        Path("corpus", name).write_bytes(UNPARSABLE_CONTENT)
    assert load_classes_by_text(fake=fake, real=real) == {"NewsFake.csv": "fake", "NewsReal.csv": "real"}


@pytest.mark.parametrize(
    ("names", "invalid_name", "flags"),
    [
        (["fake/1.txt", "trusted/1.txt", "trusted/2.txt"], "trusted.", "--fake fake --real trusted"),
        (["a/fake/1.txt", "a/trusted/1.txt"], "a/trusted.", "--fake fake --real trusted"),
        (["fake.csv", "true.csv", "fake_users.csv"], "fake_users.csv.", "--fake fake --real true"),
    ],
)
def test_refusal_names_the_unmatched_path_and_flags_that_work(cli, names, invalid_name, flags):
    write_files(*names)
    exit_status, _, stderr = cli("export", "--dataset", "corpus", "--out", "out")
    assert exit_status == 2
    assert f"can be inferred for {invalid_name}" in stderr
    assert flags in stderr
    _, fake, _, real = flags.split()
    assert list(load_classes_by_text(fake=fake, real=real).items())[:2] == [(names[0], "fake"), (names[1], "real")]


def test_class_files_may_have_a_finer_label_column():
    for name, labels in (("fake", ["pants-fire", "false"]), ("real", ["true", "mostly-true"])):
        write_csv(f"corpus/{name}.csv", [{"text": label, "label": label} for label in labels])
    assert load_classes_by_text() == {"pants-fire": "fake", "false": "fake", "true": "real", "mostly-true": "real"}
    assert fnd.load_corpus("corpus").metadata.columns == []
    assert all(text == name for text, name in load_classes_by_text(label="label", multiclass=True).items())


def test_numeric_label_column_that_crosses_the_class_files_is_rejected():
    for name in ("fake", "real"):
        write_csv(f"corpus/{name}.csv", [{"text": "a", "label": 0}, {"text": "b", "label": 1}])
    with pytest.raises(InputError, match="named for one class"):
        fnd.load_corpus("corpus")


@pytest.mark.parametrize("template", ["{}/1.txt", "news_{}.csv", "train/{}/1.txt"])
def test_names_are_the_classes_of_a_multiclass_corpus(template):
    expected = {template.format(name): name for name in ("true", "half-true", "satire")}
    write_files(*expected)
    assert load_classes_by_text(multiclass=True) == expected


def test_rules_of_a_suite_file_map_patterns_to_classes_and_parts(capsys):
    write_files(*(f"{year}/{name}/{number}.txt" for year in (2019, 2020) for name in "ab" for number in (1, 2)))
    Path("corpus/fake.csv").write_bytes(UNPARSABLE_CONTENT)
    Path("suite.toml").write_text("""
        datasets = ["corpus"]
        models = ["majority"]
        reading.files = [
            { pattern = "*/a/*.txt", label = "fake" },
            { pattern = "**/b", label = "Real" },
            { pattern = "2020", part = "test" },
            { pattern = "20*", part = "train" },
        ]
    """)
    frame = fnd.load_corpus("corpus", reading=load_suite("suite.toml", {}).study[0].reading).frame
    assert len(frame) == 8
    for text, label, part in frame.select("text", "label", "part").rows():
        assert (label, part) == (int("/a/" in text), "test" if "2020" in text else "train")
    assert "not used: fake.csv" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([{"pattern": "c.csv"}], "No file in corpus matches 'c.csv'"),
        ([{"pattern": "a.csv", "part": "train"}, {"pattern": "b.csv"}], "can be inferred for b.csv"),
        ([{"pattern": "a.csv", "part": "dev"}], r"files\[1\].part: Input should be 'train', 'valid' or 'test'"),
    ],
)
def test_invalid_rule_error_names_the_cause(rules, message):
    write_files("a.csv", "b.csv")
    with pytest.raises(InputError, match=message):
        load_classes_by_text(files=rules)
