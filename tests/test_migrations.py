"""Runs and saved models of earlier formats, and the fields that the current run format adds."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import fnd
from fnd.analysis.run_analysis import RunAnalysis
from fnd.data.drop_reasons import DropReason, format_drop_counts
from fnd.data.splits.split import Leak, NonstandardInput
from fnd.migrations import migrate_run_record, migrate_run_table
from fnd.report.builder import build_document
from fnd.report.render import render_markdown
from fnd.storage.codes import CheckCode, ReasonCode, describe_missing_costs
from fnd.storage.run import write_run

STORED_DIRECTORY = Path(__file__).parent / "stored"
RUN_NAMES = sorted(path.parent.name for path in STORED_DIRECTORY.glob("*/run.json"))


def render_report(run):
    document = build_document(RunAnalysis(run))
    return render_markdown(replace(document, blocks=document.all_blocks))


def read_stored_record(name):
    return json.loads((STORED_DIRECTORY / name / "run.json").read_bytes())


@pytest.mark.parametrize("name", RUN_NAMES)
def test_migrated_run_has_the_same_report_after_it_is_rewritten(name):
    run = fnd.read_run(STORED_DIRECTORY / name)
    write_run(run, Path.cwd())
    assert json.loads(Path("run.json").read_bytes())["format_version"] == 4
    assert render_report(fnd.read_run(Path.cwd())) == render_report(run)


def test_run_with_a_new_record_and_legacy_tables_is_readable():
    shutil.copytree(STORED_DIRECTORY / "claims-3", "run")
    Path("run/run.json").write_text(fnd.read_run("run").record.model_dump_json())
    assert_frame_equal(fnd.read_run("run").results, fnd.read_run(STORED_DIRECTORY / "claims-3").results)


def test_stored_reasons_migrate_to_codes():
    results = fnd.read_run(STORED_DIRECTORY / "bench-3-interrupted").results
    assert dict(results.select("model", "reason_code").rows()) == {
        "predictions:answers.csv": "imported_predictions",
        "bow+pac": "cpu_only_model",
        "bert-tiny": "no_gpu",
        "tfidf+nb": "interrupted",
    }


@pytest.mark.parametrize(
    ("status", "reason", "expected_code"),
    [
        ("ok", None, None),
        ("ok", "Costs not measured: this cell ran for accuracy only.", "accuracy_only"),
        ("ok", "GPU costs not measured: your own code is timed as a whole, whatever device it uses.", "custom_code"),
        ("ok", "GPU latency not measured: int8 predicts on the CPU only.", "cpu_only_backend"),
        ("skipped", "isot could not be downloaded.", "unavailable"),
        ("failed", "The process crashed.", "error"),
    ],
)
def test_format_3_reason_migrates_to_its_code(status, reason, expected_code):
    columns = {"status": [status], "reason": [reason], "backend": ["liblinear"], "valid_accuracy": [None]}
    table = pl.DataFrame(columns).cast(pl.String)
    assert migrate_run_table("results.csv", table)["reason_code"].item() == expected_code
    if expected_code in ("accuracy_only", "custom_code"):  # the int8 sentence now names the model instead
        assert describe_missing_costs((ReasonCode(expected_code), "model")) == reason


def test_cpu_only_backend_reason_names_the_model():
    expected = "GPU latency not measured: the back end of bert-int8 runs on the CPU only."
    assert describe_missing_costs((ReasonCode.CPU_ONLY_BACKEND, "bert-int8")) == expected


def test_backend_suffix_migrates_to_the_converged_column():
    cell_results = fnd.read_run(STORED_DIRECTORY / "claims-3").results.filter(model="bow+logreg", protocol="fair")
    assert cell_results.select("backend", "converged").row(0) == ("logistic regression, L-BFGS", False)


def test_violations_and_drop_reasons_migrate_to_codes():
    published_split, fair_split = fnd.read_run(STORED_DIRECTORY / "claims-3").record.splits
    assert published_split.violations == (
        Leak(code="repeated_rows", row_count=24, test_row_count=50),
        NonstandardInput(columns=("text",)),
    )
    assert fair_split.dropped == {"other_label": 3, "blank_text": 1, "conflicting_labels": 2, "exact_duplicate": 4}


def test_violation_and_drop_reason_sentences_migrate_to_codes():
    record = read_stored_record("claims-3")
    violations = [
        "test rows that have a copy in another train row: 1,234 of 8,980",
        "the input is statement plus subject",
    ]
    reasons = ["not drawn", "near copy of a held-out row", "copy of another corpus's test row", "no readable date"]
    record["splits"][0] |= {"broken": violations, "dropped": dict.fromkeys(reasons, 1)}
    Path("run.json").write_text(json.dumps(migrate_run_record(record)))
    split = fnd.read_run(Path.cwd()).record.splits[0]
    assert split.violations == (
        Leak(code="duplicated_rows", row_count=1234, test_row_count=8980),
        NonstandardInput(columns=("statement", "subject")),
    )
    assert list(split.dropped) == ["not_sampled", "duplicate_of_held_out_row", "duplicate_in_other_corpus", "no_date"]


def test_every_drop_reason_has_a_description():
    assert format_drop_counts(dict.fromkeys(DropReason, 1)).count(": 1") == len(DropReason)


def test_audit_migration_adds_check_codes_and_probe_subjects():
    run = fnd.read_run(STORED_DIRECTORY / "audit-3")
    assert set(run.copies["check_code"]) == set(CheckCode) - {CheckCode.BOILERPLATE}
    assert run.copies.filter(check_code="test_any_in_train")["rows"].item() == 7
    assert run.audit.drop_nulls("subject").select("probe", "subject").rows() == [
        ("token", "been"),
        ("metadata", "date"),
    ]


def test_report_does_not_depend_on_the_wording_of_stored_sentences():
    run = fnd.read_run(STORED_DIRECTORY / "bench-3-interrupted")
    reworded_results = run.results.with_columns(pl.lit("reworded").alias(name) for name in ("reason", "reduced"))
    assert render_report(replace(run, results=reworded_results)) == render_report(run)


def test_report_prints_the_stored_solver():
    run = fnd.read_run(STORED_DIRECTORY / "bench-3-interrupted")
    results = run.results.with_columns(backend=pl.lit("an earlier solver"))
    assert "Classifier: an earlier solver" in render_report(replace(run, results=results))


def test_report_prints_the_stored_method_settings():
    run = fnd.read_run(STORED_DIRECTORY / "bench-3-interrupted")
    changes = {"latency_texts": 77, "jaccard_threshold": 0.9, "full_epochs": 5}
    record = run.record.model_copy(update={"methods": (run.record.methods[0].model_copy(update=changes),)})
    report = render_report(replace(run, record=record))
    assert [text for text in ("over 77 calls", "at least 0.9,", "1 of 5 epochs") if text not in report] == []


def test_validation_predictions_reproduce_the_stored_validation_scores(sample_run, sample_split):
    run = fnd.read_run(sample_run.folder)
    for cell in run.results.iter_rows(named=True):
        predictions = run.valid_predictions.filter(cell_id=cell["cell_id"])
        assert predictions["row"].to_list() == sorted(sample_split.valid["row"])
        assert (predictions["label"] == predictions["predicted"]).mean() == pytest.approx(cell["valid_accuracy"])
        roc_auc = roc_auc_score(predictions["label"] == "fake", predictions["score"])
        assert roc_auc == pytest.approx(cell["valid_roc_auc"])


def test_cell_with_corrupt_validation_predictions_is_rerun(inline_jobs):
    settings = {"datasets": "sample", "models": "majority", "accuracy_only": True, "out": "run"}
    expected = fnd.bench(**settings).valid_predictions
    Path("run/valid_predictions.parquet").write_bytes(b"damaged")
    assert_frame_equal(fnd.bench(**settings).valid_predictions, expected)
    assert len(inline_jobs) == 2


def test_training_from_a_run_with_a_changed_split_reports_the_cause(inline_jobs):
    run = fnd.bench(datasets="sample", models="bow+pac", accuracy_only=True, split_seed=1)
    settings = run.record.settings[0]
    settings = settings | {"study": [study | {"split_seed": 0} for study in settings["study"]]}
    run = replace(run, record=run.record.model_copy(update={"settings": (settings,)}))
    with pytest.raises(fnd.InputError, match="an earlier fnd split them differently"):
        fnd.train("sample", "model", run=run)
