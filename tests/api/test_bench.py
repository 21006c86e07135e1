"""`fnd bench`: its results, isolation of test rows, input validation, suites and profiling."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from bench_helpers import run_bench
from factories import create_random_rows, write_csv
from sklearn import metrics

import fnd
from fnd.experiments.suite import load_suite
from fnd.metrics.registry import METRICS
from fnd.models.base import Examples, InferenceVariant
from fnd.models.factory import ModelContext, TrainingBudget
from fnd.models.spec import ModelSpec
from fnd.runner.job import Job, JobRunner
from fnd.runner.process import Worker
from fnd.runner.profiling import LoadMonitor, MemoryMonitor, measure_latencies_ms

CPU_COST_COLUMNS = [
    "train_seconds",
    "cpu_latency_p50_ms",
    "cpu_latency_p95_ms",
    "cpu_docs_per_second",
    "peak_memory_mb",
    "model_size_mb",
]


def get_model_name(job):
    return job.candidates[0][1].name


def test_timed_run_has_one_split_all_cpu_costs_and_a_reason_for_missing_gpu_costs(sample_run):
    results = pl.read_csv(sample_run.folder / "results.csv").filter(protocol="fair")
    assert results["status"].to_list() == ["ok"] * 3
    assert results["split_id"].n_unique() == 1
    assert (results.select(CPU_COST_COLUMNS).to_numpy() > 0).all()
    assert results["gpu_latency_p50_ms"].count() == 0
    assert results["reason"].str.contains("GPU costs not measured").all()
    bert_cell = results.row(2, named=True)
    assert bert_cell["reduced"] == "2 of 3 epochs, 32 tokens"
    assert bert_cell["cpu_full_length_p50_ms"] > 0


def test_scores_match_scikit_learn_on_the_stored_predictions(sample_run):
    run, labels = fnd.read_run(sample_run.folder), fnd.load_corpus("sample").frame["label"]
    for cell in run.results.iter_rows(named=True):
        rows = run.predictions.filter(cell_id=cell["cell_id"])
        assert set(rows["row"]) == set(run.splits.filter(part="test")["row"])
        y_true, y_pred = rows["label"] == "fake", rows["predicted"] == "fake"
        assert y_true.to_list() == (labels.gather(rows["row"]) == 1).to_list()
        expected = {
            "accuracy": metrics.accuracy_score(y_true, y_pred),
            "precision": metrics.precision_score(y_true, y_pred) if y_pred.any() else None,
            "recall": metrics.recall_score(y_true, y_pred),
            "f1": metrics.f1_score(y_true, y_pred),
            "macro_f1": metrics.f1_score(y_true, y_pred, average="macro"),
            "roc_auc": metrics.roc_auc_score(y_true, rows["score"]),
        }
        assert {name: cell[name] for name in expected} == pytest.approx(expected)


def test_models_are_fitted_on_train_rows_only(inline_jobs, monkeypatch):
    from fnd.features.tokenization import Vocabulary
    from fnd.models.transformer.network import Network

    vocabulary_texts, gradient_texts = set(), []
    original_encode, original_accumulate = Vocabulary.encode, Network.accumulate_gradients

    def record_vocabulary_text(self, text):
        if not self.is_frozen:
            vocabulary_texts.add(text)
        return original_encode(self, text)

    def record_gradient_texts(self, batch, *arguments):
        gradient_texts.extend(batch.token_id_sequences)
        return original_accumulate(self, batch, *arguments)

    monkeypatch.setattr(Vocabulary, "encode", record_vocabulary_text)
    monkeypatch.setattr(Network, "accumulate_gradients", record_gradient_texts)
    rows = create_random_rows(60)
    models = ["bow+svm", "tfidf+pac", "word2vec+svm-rbf", "chars+linear-svc", "bert-tiny"]
    run = fnd.bench(datasets=write_csv("corpus.csv", rows), models=models, epochs=2, accuracy_only=True)
    train_texts = {rows[index]["text"] for index in run.splits.filter(part="train")["row"]}
    assert run.results["status"].to_list() == ["ok"] * 5
    assert vocabulary_texts & {row["text"] for row in rows} == train_texts
    assert len(gradient_texts) == 3 + 2 * len(train_texts)  # 3 fixed warm-up texts, then 2 epochs
    assert len(inline_jobs) == 5
    for job in inline_jobs:
        assert set(job.train.texts) == train_texts
        assert set(job.test_sets[0]).isdisjoint({*train_texts, *job.valid.texts})


@pytest.mark.parametrize("model", ["tfidf+svm", "word2vec+pac", "bert-tiny"])
def test_validation_scores_do_not_depend_on_test_rows(model):
    texts = [row["text"] for row in create_random_rows(70)]
    train_examples, valid_examples = Examples(texts[:40], np.arange(40) % 2), Examples(texts[40:50], np.arange(10) % 2)
    spec = ModelSpec.model_validate(model).apply_budget(epochs=1, max_tokens=None)

    def compute_validation_scores(test_texts):
        job = Job(
            spec.factory,
            spec.expand_grid(),
            ModelContext(),
            METRICS["accuracy"],
            False,
            train_examples,
            valid_examples,
            (test_texts,),
        )
        runner = JobRunner()
        runner.prepare_process(job.factory, [spec for _, spec in job.candidates])
        return runner.run_job(job)[0].valid_predictions.scores

    np.testing.assert_array_equal(compute_validation_scores(texts[50:60]), compute_validation_scores(texts[60:]))


def test_predictions_are_deterministic_across_processes(sample_run, request):
    """The jobs of `sample_run` and `word2vec_run` run in worker processes, and those of `run` in this one."""
    bench_arguments = {"datasets": "sample", "epochs": 2, "max_tokens": 32, "device": "cpu", "accuracy_only": True}
    word2vec_run = fnd.bench(models="word2vec+pac", **bench_arguments)
    request.getfixturevalue("inline_jobs")
    run = fnd.bench(models=["word2vec+pac", "tfidf+svm", "bert-tiny"], **bench_arguments)
    assert run.predictions[:48].equals(word2vec_run.predictions)
    assert run.predictions[48:].drop("cell_id").equals(sample_run.predictions[48:].drop("cell_id"))
    assert run.results.select(CPU_COST_COLUMNS).count().sum_horizontal().item() == 0
    assert not (run.folder / "report.html").exists()


def test_failed_cell_does_not_affect_other_cells_and_is_retried(cli, inline_jobs):
    rows = [{"text": f"{index} {index + 1000}", "label": ("fake", "real")[index % 2]} for index in range(40)]
    arguments = ["--dataset", write_csv("corpus.csv", rows), "--model", "bow+pac", "--model", "chars+pac"]
    for _ in range(2):
        exit_status, stdout, _ = cli("bench", *arguments, "--out", "run")
        assert exit_status == 1
        assert "No term is left" in stdout
    assert fnd.read_run("run").results["status"].to_list() == ["failed", "ok"]
    assert list(map(get_model_name, inline_jobs)) == ["bow+pac", "chars+pac", "bow+pac"]


def test_interrupted_run_reports_its_missing_cells_and_resumes(inline_jobs, monkeypatch):
    bench_arguments = {"datasets": "sample", "models": ["majority", "bow+pac"], "accuracy_only": True, "out": "run"}
    original_run_job = JobRunner.run_job

    def interrupt_second_job(self, job):
        if get_model_name(job) == "bow+pac":
            raise KeyboardInterrupt
        return original_run_job(self, job)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(JobRunner, "run_job", interrupt_second_job)
        fnd.bench(**bench_arguments)
    assert "1 fit gave no result" in (fnd.build_report("run", out="report").folder / "report.md").read_text()
    assert fnd.bench(**bench_arguments).results["status"].to_list() == ["ok", "ok"]
    assert list(map(get_model_name, inline_jobs)) == ["majority", "bow+pac", "bow+pac"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dataset isto", "Did you mean 'isot'"),
        ("--dataset absent.csv", "does not exist"),
        ("--dataset fake_only.csv", "no real rows"),
        ("--dataset isot", "Put True.csv, Fake.csv in isot/ under the data directory"),
        ("--dataset sample --model tfidf+svn", "Unknown classifier 'svn'"),
        ("--dataset sample --model bret", "Unknown model 'bret'"),
        ("--dataset sample --protocol fiar", "Did you mean 'fair'"),
        ("--dataset sample --protocol cross", "needs another corpus"),
        ("--dataset sample --device cuda", "finds no GPU"),
        ("--dataset sample --seeds 0", "greater than 0"),
        ("--dataset sample --max-tokens 513", "512"),
        ("--dataset sample --train-rows 1", "would have no"),
        ("--dataset sample --margin 1", "0.01 is one point"),
        ("--dataset sample --out .", "not a run directory"),
        ("--data-dir absent", "does not exist"),
        ("quik", "Did you mean 'quick'"),
        ("bad.toml", "bad.toml: study[1].sedes: no such key"),
    ],
)
def test_invalid_input_exits_with_status_2_and_one_message_before_training(
    cli, inline_jobs, monkeypatch, arguments, message
):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    Path("fake_only.csv").write_text("text,label\na,fake\nb,fake\n")
    Path("bad.toml").write_text('[[study]]\ndatasets = ["sample"]\nmodels = ["majority"]\nsedes = 2\n')
    exit_status, _, stderr = cli("bench", *arguments.split())
    assert (exit_status, stderr.count("Error: "), stderr.count(message)) == (2, 1, 1), stderr
    assert inline_jobs == []
    assert not Path("reports").exists()


def test_suite_falls_back_to_sample_when_no_corpus_is_available(cli, inline_jobs):
    exit_status, _, _ = cli("bench", "--model", "bow+pac")
    results = fnd.read_run("reports/latest").results
    assert exit_status == 0
    assert results.filter(model="bow+pac").select("dataset", "status").rows() == [
        ("isot", "skipped"),
        ("constraint", "skipped"),
        ("sample", "ok"),
    ]
    assert "only a demonstration" in Path("reports/latest/report.md").read_text()[:400]


def test_new_run_does_not_overwrite_an_existing_run(inline_jobs, sample_run):
    first_run, second_run = (fnd.bench(datasets="sample", models="majority", accuracy_only=True) for _ in range(2))
    assert Path("reports/latest").resolve() == second_run.folder.resolve() != first_run.folder.resolve()
    assert len(fnd.read_run(first_run.folder).results) == 1
    shutil.copytree(sample_run.folder, "existing")
    with pytest.raises(fnd.InputError, match="would replace"):
        fnd.bench(datasets="sample", models="majority", out="existing")
    with pytest.raises(fnd.InputError, match=r"holds a run of `fnd\.bench`"):
        fnd.audit("sample", out="existing")
    assert fnd.read_run("existing").results.equals(sample_run.results)


def test_dry_run_lists_the_cells_and_writes_nothing(cli, inline_jobs, monkeypatch):
    measured_devices = []

    def record_measurement(worker, function, device):
        measured_devices.append(device)
        return function(device)

    monkeypatch.setattr(Worker, "call_function", record_measurement)
    exit_status, stdout, _ = cli("bench", "full", "--dataset", "sample", "--dry-run")
    assert (exit_status, inline_jobs, list(Path().iterdir())) == (0, [], [])
    assert measured_devices == ["cpu"]
    assert "60 cells" in stdout
    assert len(re.findall(r"\sbert-base\s", stdout)) == 3


def test_builtin_suites_have_both_baselines_and_ad_hoc_suites_have_no_budget():
    for name in ("quick", "full"):
        studies = load_suite(name, {}).study
        assert {"transformer", "cascade"} <= {model.family for model in studies[0].models}
        for study in studies:
            assert {"majority", "chars+linear-svc", "bow+pac"} <= {model.name for model in study.models}
        assert "bert-base" in {model.name for model in studies[0].models}
    (study,) = load_suite(None, {"datasets": ["isot"], "models": ["bow+svm"]}).study
    assert (len(study.models), study.train_rows, study.max_tokens, study.seeds) == (1, None, None, 1)


def test_budget_precedence_is_override_then_model_then_suite():
    model = '{ name = "bert-tiny", parameters.epochs = 1 }'
    Path("suite.toml").write_text(f'datasets = ["sample"]\nepochs = 2\nmax_tokens = 9\nmodels = [{model}]')
    budgets = [load_suite("suite.toml", overrides).study[0].models[-1].budget for overrides in ({}, {"epochs": 4})]
    assert budgets == [TrainingBudget(epochs=1, max_tokens=9), TrainingBudget(epochs=4, max_tokens=9)]


@pytest.mark.parametrize(
    "model",
    [{"name": "chars+pac", "features": {"ngrams": [2, 4]}}, {"name": "word2vec+pac", "features": {"min_df": 5}}],
)
def test_inapplicable_feature_setting_is_rejected(model):
    with pytest.raises(fnd.InputError, match=next(iter(model["features"]))):
        load_suite(None, {"datasets": ["sample"], "models": [model]})


def test_latency_is_measured_on_single_texts_after_warm_up():
    batches, texts = [], [str(index) for index in range(300)]
    assert len(measure_latencies_ms(InferenceVariant(batches.append), texts)) == 100
    assert batches[:5] == [[text] for text in texts[-5:]]
    assert sorted(batches[5:]) == sorted([text] for text in texts[:100])


def test_memory_monitor_reports_the_peak_after_memory_is_freed():
    def measure_peak_mb(allocation_mb):
        monitor = MemoryMonitor()
        np.ones(allocation_mb * 10**6, np.uint8)
        return monitor.get_peak_mb()

    with Worker(1) as worker:
        assert worker.call_function(measure_peak_mb, 200) == pytest.approx(200, abs=15)


def test_load_monitor_measures_the_cpu_time_of_another_process():
    core_count = len(psutil.Process().cpu_affinity()) if psutil.LINUX else psutil.cpu_count()
    monitor, start_time = LoadMonitor(), time.perf_counter()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 1: pass"], check=True)
    elapsed_seconds = time.perf_counter() - start_time
    assert monitor.get_other_load() * elapsed_seconds * core_count > 0.8


def test_list_command_prints_every_catalog(cli):
    exit_status, stdout, _ = cli("list")
    assert exit_status == 0
    assert all(name in stdout for name in ("liar6", "bert-base", "word2vec", "svm-rbf", "deleaked", "quick"))


def test_data_frames_are_accepted_and_notebook_html_is_escaped(inline_jobs):
    run = run_bench(
        {"name": "<b>x</b>", "like": "bow+pac"},
        datasets=[pd.DataFrame(create_random_rows(60)), pl.DataFrame(create_random_rows(60, 1))],
    )
    assert run.results["dataset"].to_list() == ["data", "data (2)"]
    assert "&lt;b&gt;x&lt;/b&gt;" in run._repr_html_()
