"""`fnd.load_split` and the `evaluate` module, against a run's stored rows and scores."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from datasets import ClassLabel

import fnd
from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.metrics.base import MetricInput
from fnd.metrics.classification import Classification
from fnd.runner.scoring import Scorer

pytestmark = pytest.mark.no_fast_paths

SPLIT_ARGUMENTS = {"split_seed": 3, "train_rows": 60, "test_rows": 20}


def run_bench(**bench_arguments):
    return fnd.bench(datasets="sample", accuracy_only=True, **{"models": "bow+nb"} | bench_arguments)


@pytest.mark.parametrize("protocol", ["fair", "deleaked"])
def test_split_parts_equal_the_job_inputs(inline_jobs, protocol):
    run = run_bench(protocols=protocol, **SPLIT_ARGUMENTS)
    (job,) = inline_jobs
    for dataset in (
        fnd.load_split("sample", protocol=protocol, **SPLIT_ARGUMENTS),
        fnd.load_split("sample", protocol=protocol, run=run.folder),
    ):
        assert dataset["train"].features["label"] == ClassLabel(names=["real", "fake"])
        assert dataset["test"].info.description == run.results["split_id"].item()
        for part, examples in (("train", job.train), ("validation", job.valid)):
            assert list(dataset[part]["text"]) == list(examples.texts)
            assert list(dataset[part]["label"]) == examples.labels.tolist()
        assert list(dataset["test"]["text"]) == list(job.test_sets[0])
        assert list(dataset["test"]["row"]) == run.splits.filter(part="test")["row"].to_list()


def test_ids_are_accepted_as_imported_predictions(inline_jobs):
    test_rows = fnd.load_split("sample")["test"].to_polars()
    test_rows.select("id", predicted=pl.Series(["real", "fake"]).gather(test_rows["label"])).write_csv("oracle.csv")
    assert run_bench(models="predictions:oracle.csv").results["accuracy"].item() == 1


def test_fold_or_split_id_selects_one_of_several_splits(reference_machine_speed):
    planned_ids = run_bench(protocols="cv", dry_run=True).results["split_id"]
    with pytest.raises(fnd.InputError, match=f"select 10 splits.*`split_id` or `fold`: {planned_ids[0]}"):
        fnd.load_split("sample", protocol="cv")
    assert fnd.load_split("sample", protocol="cv", fold=7)["test"].info.description == planned_ids[7]
    assert fnd.load_split("sample", protocol="cv", split_id=planned_ids[2])["test"].info.description == planned_ids[2]


def test_run_with_conflicting_corpus_or_row_limit_is_rejected(inline_jobs):
    run = run_bench()
    pl.read_csv(Path(fnd.__file__).parent / "data" / "sample.csv").head(200).write_csv("shorter.csv")
    with pytest.raises(fnd.InputError, match="Its corpora are: sample"):
        fnd.load_split("shorter.csv", run=run)
    with pytest.raises(fnd.InputError, match="Leave out `train_rows`"):
        fnd.load_split("sample", run=run, train_rows=5)


def test_loaded_evaluate_module_reproduces_the_stored_scores(inline_jobs, monkeypatch, tmp_path):
    import evaluate

    monkeypatch.setattr("evaluate.config.HF_MODULES_CACHE", str(tmp_path / "modules"))
    run = run_bench()
    predictions = run.predictions.with_columns((pl.col("label", "predicted") == "fake").cast(int))
    scores = evaluate.load(fnd.get_metric_path(), cache_dir=tmp_path).compute(
        predictions=predictions["predicted"].to_list(),
        references=predictions["label"].to_list(),
        scores=predictions["score"].to_list(),
    )
    assert len(scores) == 8
    assert scores == pytest.approx(run.results.select(*scores).row(0, named=True))


def test_roc_auc_of_two_logits_ranks_rows_by_their_difference():
    labels, logits = [0, 1, 0, 1], [[9, 5], [0, 1], [8, 4], [1, 2]]
    module = Classification(keep_in_memory=True, cache_dir="cache")
    assert module.compute(predictions=labels, references=labels, scores=logits)["roc_auc"] == 1


def test_scorer_falls_back_if_helper_process_is_killed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "evaluate")
        scorer = Scorer()
    with scorer:
        for process in scorer._worker._pool._processes.values():
            os.kill(process.pid, signal.SIGKILL)
        scorer.wait_until_idle()
        metric_input = MetricInput.from_one_seed(FAKE_NEWS_LABELS, np.array([0, 1, 1, 1]), np.array([0, 1, 1, 0]))
        assert scorer.compute_scores(metric_input)["accuracy"] == 0.75


def test_run_imports_evaluate_only_in_a_helper_process():
    program = (
        "import sys, fnd; run = fnd.bench(datasets='sample', models='majority', accuracy_only=True); "
        "print(run.results['accuracy'].item(), 'evaluate' in sys.modules, 'torch' in sys.modules)"
    )
    stdout = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert stdout.split() == ["0.5", "False", "False"]
