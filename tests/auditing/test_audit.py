"""The probes and the defect counts of `fnd audit`."""

import random
import shlex
from dataclasses import replace

import polars as pl
import pytest
from factories import create_corpus, create_random_rows, create_splits, write_csv
from sklearn.metrics import balanced_accuracy_score, f1_score, matthews_corrcoef

import fnd
from fnd.auditing.runner import probe_text
from fnd.auditing.shortcuts import create_audit_table
from fnd.errors import InputError


@pytest.fixture
def disabled_report(monkeypatch):
    """Skip rendering the report, for tests that read only the tables."""
    monkeypatch.setattr("fnd.api.audit.write_report", lambda run, directory: run)


def run_audit(rows):
    return fnd.audit(write_csv("t.csv", rows), out="out")


def create_rows_with_shortcut(create_overrides):
    """Return random rows, updated with `create_overrides(row, is_marked)`. About 90% of the fake rows are marked."""
    rng = random.Random(1)
    rows = [row | {"desk": rng.choice("ab"), "views": rng.randrange(100)} for row in create_random_rows(800)]
    return [row | create_overrides(row, row["label"] == "fake" and rng.random() < 0.9) for row in rows]


@pytest.mark.usefixtures("disabled_report")
@pytest.mark.parametrize(
    ("create_overrides", "expected_probes", "expected_detail"),
    [
        (lambda row, is_marked: {}, set(), None),
        (
            lambda row, is_marked: {"text": row["text"][:-6] + "zzzzzz"} if is_marked else {},
            {"token"},
            "“zzzzzz”: fake with it",
        ),
        (lambda row, is_marked: {"text": row["text"].title()} if is_marked else {}, {"style"}, "capitals"),
        (lambda row, is_marked: {"text": row["text"] + "x" * 9} if is_marked else {}, {"length"}, "characters"),
        (lambda row, is_marked: {"desk": "c"} if is_marked else {}, {"metadata"}, "“desk”"),
        (
            lambda row, is_marked: {"views": row["views"] + 100} if is_marked else {},
            {"metadata"},
            "“views”, as numbers",
        ),
    ],
    ids=["none", "token", "style", "length", "text column", "numeric column"],
)
def test_only_the_injected_shortcut_is_detected(create_overrides, expected_probes, expected_detail):
    audit_table = run_audit(create_rows_with_shortcut(create_overrides)).audit
    shortcuts = audit_table.filter("shortcut")
    assert set(shortcuts["probe"]) == expected_probes
    assert all(expected_detail in detail for detail in shortcuts["detail"])
    assert (shortcuts["accuracy"] > 0.9).all()
    assert audit_table.filter(probe="shuffled")["accuracy"].item() < 0.58


@pytest.mark.usefixtures("disabled_report")
def test_duplicates_label_conflicts_and_blank_texts_are_counted():
    rows = create_random_rows(100)
    rows += [
        rows[0],
        rows[1] | {"label": "real"},
        rows[2] | {"text": rows[2]["text"] + " more"},
        {"text": " ", "label": "fake"},
    ]
    assert dict(run_audit(rows).copies.select("check", "rows").rows()) == {
        "rows labelled real": 53,
        "rows labelled fake": 51,
        "blank texts": 1,
        "exact duplicates of an earlier row": 2,
        "near duplicates of an earlier row": 1,
        "rows whose text has conflicting labels": 2,
    }


def test_isot_leaks_labels_through_a_token_and_metadata(isot_sample_directory, cli):
    exit_status, stdout, _ = cli("audit", "--dataset", "isot", "--data-dir", isot_sample_directory, "--out", "out")
    assert exit_status == 0
    assert "reuters" in stdout
    max_accuracies = dict(fnd.read_run("out").audit.group_by("probe").max().select("probe", "accuracy").rows())
    assert max_accuracies["token"] > 0.98
    assert max_accuracies["metadata"] > 0.99
    assert max_accuracies["shuffled"] < 0.56


@pytest.mark.usefixtures("disabled_report")
def test_class_name_inside_an_identifier_is_detected():
    rows = [row | {"id": f"{row['label'].title()}_{index}"} for index, row in enumerate(create_random_rows(200))]
    assert run_audit(rows).audit.filter("shortcut").select("probe", "accuracy").rows() == [("metadata", 1.0)]


def test_underpowered_audit_is_reported_as_inconclusive():
    run = run_audit([row | {"desk": row["label"][0]} for row in create_random_rows(30)])
    assert not run.audit["shortcut"].any()
    assert "too few to tell" in (run.folder / "report.md").read_text()


def test_identical_corpora_get_separate_report_rows():
    paths = [write_csv(f"{name}.csv", create_random_rows(100, seed)) for name, seed in (("a", 0), ("b", 0), ("c", 1))]
    report = (fnd.audit(paths, out="out").folder / "report.md").read_text()
    assert report.count(", fair |") == 3
    assert report.count("| majority |") == 3


def create_imbalanced_rows(create_overrides):
    """Return 4,000 rows, of which 1% are fake. 90% of those are marked, and 3% of the real ones."""
    rng, rows = random.Random(2), []
    for index, row in enumerate(create_random_rows(4000, word_count=4)):
        is_fake = index % 100 == 0
        row |= {"label": "fake" if is_fake else "real", "desk": rng.choice("ab")}
        is_marked = index % 1000 != 0 if is_fake else rng.random() < 0.03
        rows.append(row | create_overrides(row) if is_marked else row)
    return rows


@pytest.mark.usefixtures("disabled_report")
@pytest.mark.parametrize(
    ("create_overrides", "expected_probes"),
    [
        (lambda row: {}, set()),
        (lambda row: {"text": row["text"][:-6] + "zzzzzz"}, {"token"}),
        (lambda row: {"text": row["text"].title(), "desk": "c"}, {"style", "metadata"}),
        (lambda row: {"text": row["text"] + "x"}, {"length"}),
    ],
    ids=["none", "token", "style and column", "length"],
)
def test_shortcut_is_detected_although_a_constant_is_more_accurate(create_overrides, expected_probes):
    audit_table = run_audit(create_imbalanced_rows(create_overrides)).audit
    assert set(audit_table["metric"]) == {"balanced_accuracy"}
    assert audit_table.filter(probe="majority").select("accuracy", "balanced_accuracy").row(0) == (0.99, 0.5)
    assert set(audit_table.filter("shortcut")["probe"]) == expected_probes
    assert (audit_table.filter("shortcut")["accuracy"] < 0.99).all()


def test_token_in_half_of_eight_fake_test_rows_is_a_shortcut():
    (split,) = create_splits("fair", create_corpus(create_imbalanced_rows(lambda row: {})))
    is_marked = (pl.col("label") == 1) & (pl.col("label").cum_sum() % 2 == 0)
    text = pl.when(is_marked).then(pl.col("text").str.head(-6) + "zzzzzz").otherwise("text").alias("text")
    split = replace(split, **{name: part.with_columns(text) for name, part in split.parts.items()})
    audit_table = create_audit_table(split, "own", probe_text([split])[split])
    assert audit_table.filter("shortcut").select("subject", "balanced_accuracy").rows() == [("zzzzzz", 0.75)]


def test_probe_scores_match_scikit_learn():
    rows = create_imbalanced_rows(lambda row: {"text": row["text"].title()})
    (split,) = create_splits("fair", create_corpus(rows))
    results = probe_text([split])[split]
    table = create_audit_table(split, "own", results).select("balanced_accuracy", "macro_f1", "f1", "mcc")
    for result, scores in zip(results, table.rows(), strict=True):
        arguments = split.test["label"].to_numpy(), result.test_predictions[0]
        expected_scores = (
            balanced_accuracy_score(*arguments),
            f1_score(*arguments, average="macro"),
            f1_score(*arguments),
            matthews_corrcoef(*arguments),
        )
        assert scores == pytest.approx(expected_scores)


def test_corpus_with_three_classes_is_audited():
    class_names = ["hoax", "satire", "trusted"]
    rows = [
        row | {"label": class_names[index % 3], "desk": "abc"[index % 3]}
        for index, row in enumerate(create_random_rows(150))
    ]
    run = fnd.audit(write_csv("t.csv", rows), reading=fnd.Reading(multiclass=True), out="out")
    assert run.audit.filter("shortcut").select("subject", "accuracy").rows() == [("desk", 1.0)]
    assert run.audit.filter(probe="majority")["accuracy"].item() == pytest.approx(1 / 3)
    assert "rows labelled satire" in (run.folder / "report.md").read_text()


def create_rows_with_sources(source_count=20):
    """Return rows whose `site name` gives the label away, as does a unique `url`."""
    return [
        row | {"site name": f"site{index % source_count}", "url": f"{row['label']}/{index}"}
        for index, row in enumerate(create_random_rows(200))
    ]


def test_recommended_command_holds_out_the_leaking_column(cli, inline_jobs):
    rows = [row | {"label": {"fake": "x", "real": "y"}[row["label"]]} for row in create_rows_with_sources()]
    path = write_csv("my news.csv", rows)
    _, stdout, _ = cli("audit", "--dataset", path, "--fake", "x", "--real", "y", "--out", "out")
    ((column, command),) = (
        fnd.read_run("out").audit.drop_nulls("recommended_command").select("subject", "recommended_command").rows()
    )
    assert column == "site name"
    assert command in stdout
    exit_status, plan_text, _ = cli(*shlex.split(command)[1:], "--model", "majority", "--dry-run")
    assert exit_status == 0
    assert "6 cells" in plan_text
    assert "group 4" in plan_text


@pytest.mark.usefixtures("disabled_report")
def test_numeric_source_column_is_recommended_if_it_is_named():
    frame = pl.DataFrame(create_random_rows(400)).with_columns(author=pl.int_range(400) % 50)
    audit_table = fnd.audit(frame, group="Author", out="out").audit
    assert audit_table["recommended_command"].drop_nulls().to_list() == [
        "fnd.bench(..., protocols='group', group='author')"
    ]


@pytest.mark.usefixtures("disabled_report")
def test_column_with_too_few_sources_is_not_recommended():
    audit_table = run_audit(create_rows_with_sources(source_count=4)).audit
    assert "site name" in audit_table.filter("shortcut")["subject"]
    assert audit_table["recommended_command"].is_null().all()


def test_unknown_group_column_raises_input_error():
    with pytest.raises(InputError, match="Did you mean 'site name'"):
        fnd.audit(write_csv("t.csv", create_rows_with_sources()), group="sitename", out="out")
