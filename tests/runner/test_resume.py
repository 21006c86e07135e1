"""Resuming a run: damaged files, other machines, versions and data, and checkpoints."""

import os
import runpy
from pathlib import Path

import pytest
from bench_helpers import SETTINGS
from factories import create_random_rows, write_csv

import fnd
from fnd.runner.machine import describe_local_machine


def patch_local_machine(monkeypatch, **changes):
    monkeypatch.setattr(
        "fnd.runner.dispatch.describe_local_machine",
        lambda gpu_name: describe_local_machine(gpu_name).model_copy(update=changes),
    )


def test_killed_runs_resume_to_the_same_predictions(tmp_path):
    script_globals = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "kill_and_resume.py")
    outcomes = script_globals["check_resume_after_kills"](tmp_path, 1, ["tfidf+svm", "word2vec+pac", "bow+forest"])
    assert len(outcomes) == 1


@pytest.mark.parametrize(
    ("file_name", "rerun_count"),
    [("results.csv", 1), ("predictions.parquet", 3), ("details.parquet", 3), ("splits.parquet", 0)],
)
def test_truncated_table_is_reported_and_repaired_by_resuming(inline_jobs, file_name, rerun_count):
    expected_run = fnd.bench(**SETTINGS)
    path = Path("run", file_name)
    os.truncate(path, path.stat().st_size - 20)
    with pytest.raises(fnd.InputError, match=f"{file_name} is damaged"):
        fnd.build_report("run")
    assert fnd.bench(**SETTINGS).predictions.equals(expected_run.predictions)
    assert fnd.read_run("run").results.equals(expected_run.results)
    assert len(inline_jobs) == 3 + rerun_count


def test_missing_result_row_and_truncated_record_are_detected(inline_jobs):
    fnd.bench(**SETTINGS)
    results_path = Path("run/results.csv")
    results_path.write_text("".join(results_path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(fnd.InputError, match="lacks cells"):
        fnd.read_run("run")
    os.truncate("run/run.json", 100)
    with pytest.raises(fnd.InputError, match=r"run\.json is damaged"):
        fnd.bench(**SETTINGS)


def test_machine_name_depends_on_the_gpu():
    assert describe_local_machine("NVIDIA A100").name != describe_local_machine("Tesla T4").name


def test_run_resumes_on_another_machine_and_records_the_machine_of_each_cell(inline_jobs, monkeypatch):
    original_name = fnd.bench(**SETTINGS | {"models": "majority"}).record.machines[0].name
    patch_local_machine(monkeypatch, name="m-other")
    run = fnd.bench(**SETTINGS)
    assert run.results["machine"].to_list() == [original_name, "m-other", "m-other"]
    assert len(inline_jobs) == 3
    assert {machine.name for machine in run.record.machines} == {original_name, "m-other"}


@pytest.mark.parametrize("package", ["fnd", "scikit-learn"])
def test_resume_rejects_results_from_another_package_version(inline_jobs, monkeypatch, package):
    packages = fnd.bench(**SETTINGS).record.machines[0].packages
    patch_local_machine(monkeypatch, packages=packages | {package: "0"})
    with pytest.raises(fnd.InputError, match=f"another version of {package}"):
        fnd.bench(**SETTINGS)


def test_resume_rejects_results_for_a_reordered_file(inline_jobs):
    fnd.bench(**SETTINGS | {"datasets": write_csv("corpus.csv", create_random_rows(60))})
    with pytest.raises(fnd.InputError, match="other settings, data"):
        fnd.bench(**SETTINGS | {"datasets": write_csv("corpus.csv", create_random_rows(60)[::-1])})


def test_failed_transformer_resumes_from_its_checkpoint_and_success_deletes_checkpoint_and_traceback(
    inline_jobs, monkeypatch
):
    from fnd.models.transformer.optimizer import Optimizer

    settings = SETTINGS | {"models": "bert-tiny", "epochs": 1, "max_tokens": 16}
    original_step, learning_rates = Optimizer.step, []

    def fail_sixth_step(self, learning_rate):
        learning_rates.append(learning_rate)
        if len(learning_rates) == 6:
            raise RuntimeError("injected")
        original_step(self, learning_rate)

    with monkeypatch.context() as patch:
        patch.setattr("fnd.runner.tasks.CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(Optimizer, "step", fail_sixth_step)
        failed_cell = fnd.bench(**settings).results.row(0, named=True)
        assert failed_cell["status"] == "failed"
        assert "in fail_sixth_step" in Path("run/tracebacks", f"{failed_cell['cell_id']}.txt").read_text()
        resumed_run = fnd.bench(**settings)
    assert len(learning_rates) == 11 + 1 + 2  # 11 steps, a retry of the failed step, and a warm-up in both attempts
    assert not Path("run/checkpoints").exists()
    assert not Path("run/tracebacks").exists()
    assert resumed_run.predictions.equals(fnd.bench(**settings | {"out": "uninterrupted"}).predictions)
