"""The committed reference study, and the tools that generate it."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import rankdata

import fnd
from fnd.analysis.run_analysis import RunAnalysis
from fnd.experiments.suite import load_suite
from fnd.report.builder import build_document
from fnd.report.render import render_markdown
from fnd.storage.run import write_table

PROJECT_ROOT = Path(__file__).parents[1]
COMPACT_RUNS_GLOBALS = runpy.run_path(str(PROJECT_ROOT / "benchmarks" / "compact_runs.py"))
STUDY_DIRECTORY = PROJECT_ROOT / "reports" / "reference"
UNCOMMITTED_PATHS = {STUDY_DIRECTORY / "appendix.pdf", STUDY_DIRECTORY / "pairs.csv"}
RUN_DIRECTORIES = {"bench": STUDY_DIRECTORY, "audit": STUDY_DIRECTORY / "audit", "claims": STUDY_DIRECTORY / "claims"}


def test_bert_and_classical_models_have_the_same_split_and_machine_on_all_corpora():
    results = fnd.read_run(STUDY_DIRECTORY).results
    timed_cells = results.filter(status="ok", protocol="fair").drop_nulls("train_seconds")
    classical_cells = timed_cells.filter(family="classical")
    paired_cells = timed_cells.filter(model="bert-base").join(classical_cells, on=["split_id", "machine"], how="semi")
    assert sorted(paired_cells["dataset"]) == ["constraint", "isot", "liar", "mcintire"]
    assert set(results["status"]) == {"ok"}


@pytest.mark.parametrize("kind", RUN_DIRECTORIES)
def test_committed_report_matches_rebuilt_report(kind):
    """After a change to the report, run `fnd report` on the run directory, and commit what it writes."""
    analysis = RunAnalysis(fnd.read_run(RUN_DIRECTORIES[kind]))
    document = build_document(analysis)
    for file_stem in ("report", "appendix") if document.appendix else ("report",):
        expected = (RUN_DIRECTORIES[kind] / f"{file_stem}.md").read_text(encoding="utf-8")
        assert render_markdown(document, file_stem) == expected
    for name, table in analysis.create_tables().items():
        if RUN_DIRECTORIES[kind] / name in UNCOMMITTED_PATHS:
            continue
        write_table(table, Path(name))
        assert_frame_equal(
            *(pl.read_csv(path, infer_schema_length=None) for path in (RUN_DIRECTORIES[kind] / name, name))
        )


def test_study_is_under_10_mb_and_contains_no_local_path_or_corpus_text():
    ignored_paths = {
        *STUDY_DIRECTORY.rglob("figures/*.pdf"),
        *STUDY_DIRECTORY.glob("claims/papers/**/*"),
        *UNCOMMITTED_PATHS,
    }
    file_paths = [path for path in STUDY_DIRECTORY.rglob("*") if path.is_file() and path not in ignored_paths]
    assert 5e6 < sum(path.stat().st_size for path in file_paths) < 10e6
    file_contents = [
        path.read_text(encoding="utf-8") for path in file_paths if path.suffix in (".csv", ".json", ".md", ".tex")
    ]
    details = [fnd.read_run(directory).details["json"].str.join().item() for directory in RUN_DIRECTORIES.values()]
    assert re.findall(r"(?:(?<![\w/.])/(?:home|root|tmp|work|Users)|\.\.)/\S*", " ".join(file_contents + details)) == []
    assert [len(fnd.read_run(directory).examples) for directory in RUN_DIRECTORIES.values()] == [0, 0, 0]


def test_readme_contains_verdict_table_without_its_caveats_column():
    table = re.search(r"(?m)(^\|.*\n)+", (STUDY_DIRECTORY / "report.md").read_text(encoding="utf-8"))[0]
    assert table.count("BERT-base") >= 4
    assert re.sub(r"(?m)[^|]*\|$", "", table) in (PROJECT_ROOT / "README.md").read_text(encoding="utf-8")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.floats(1 - 1e-9, 1), min_size=1))
def test_score_truncation_preserves_order_and_ties(scores):
    truncated_scores = COMPACT_RUNS_GLOBALS["truncate_scores"](np.array(scores))
    assert rankdata(truncated_scores).tolist() == rankdata(scores).tolist()
    np.testing.assert_allclose(truncated_scores, scores, rtol=2**-12, atol=1e-300)


@pytest.mark.renders_figures
def test_compaction_preserves_report(sample_run):
    shutil.copytree(sample_run.folder, "copy")
    COMPACT_RUNS_GLOBALS["compact_run"](Path("copy"))
    assert not fnd.build_report("copy").predictions["score"].equals(sample_run.predictions["score"])
    for name in ("report.html", "scores.csv", "pairs.csv"):
        assert Path("copy", name).read_bytes() == (sample_run.folder / name).read_bytes(), name


def test_full_budget_overrides_apply_to_every_transformer():
    suite = load_suite("reference", {"epochs": 3, "max_tokens": 512, "seeds": 3, "train_rows": 50_000})
    budgets = {
        (model.budget.epochs, model.budget.max_tokens, study.seeds, study.train_rows)
        for study in suite.study
        for model in study.models
        if model.budget
    }
    assert budgets == {(3, 512, 3, 50_000)}


@pytest.mark.parametrize(("name", "dataset"), [("bench", "constraint"), ("liar6", "liar6"), ("karim", "isot")])
def test_documented_gpu_accuracy_matches_the_stored_predictions(name, dataset):
    run = fnd.read_run(PROJECT_ROOT / "reports" / "h100" / name)
    cell_id = run.results.filter(status="ok", dataset=dataset, train_device="cuda")["cell_id"].item()
    predictions = run.predictions.filter(cell_id=cell_id)
    accuracy = (predictions["label"] == predictions["predicted"]).mean()
    assert f"{accuracy:.2%}" in (PROJECT_ROOT / "docs" / "performance.md").read_text()


def test_documented_cascade_matches_its_stored_run():
    run = fnd.read_run(PROJECT_ROOT / "reports" / "parts" / "constraint")
    (cascade,) = RunAnalysis(run).create_tables()["cascades.csv"].to_dicts()
    expected_phrase = (
        f"escalates {cascade['escalated']:.1%} of the posts. It gets {cascade['score']:.2%} against BERT-base's "
        f"{cascade['second_score']:.2%}, at {cascade['latency_ratio']:.0%} of its mean latency"
    )
    assert expected_phrase in " ".join((PROJECT_ROOT / "README.md").read_text(encoding="utf-8").split())


def test_at_most_five_printed_figures_with_available_data_are_unchecked():
    claims = fnd.read_run(RUN_DIRECTORIES["claims"]).table("claims")
    verdicts = claims.filter(pl.col("paper") != "shamim", kind="value")["verdict"]
    assert len(verdicts) == 63
    assert verdicts.is_in(["not comparable", "not run"]).sum() <= 5
