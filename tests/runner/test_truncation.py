"""The refit of the selected classical model on the texts that the transformer reads."""

import numpy as np
import polars as pl
import pytest
from bench_helpers import run_bench, write_signal_corpus
from factories import create_corpus, create_random_rows, create_simulated_run

import fnd
from fnd.analysis.alignment import evaluate_splits
from fnd.analysis.model_result import select_best_model
from fnd.errors import UnavailableError
from fnd.runner.planning.truncation import _select_best_results
from fnd.runner.tasks import Task
from fnd.storage.merge import merge_runs

WEAK_MODEL = {"name": "weak", "like": "bow+nb", "parameters": {"class_prior": [1, 1e-99]}}


@pytest.fixture
def settings():
    """The class shows only after the first 16 tokens."""
    path = write_signal_corpus(80, 80, noise_word_count=16)
    return {"datasets": path, "epochs": 1, "max_tokens": 16, "out": "run"}


def list_refits(run):
    return run.results.filter(protocol="truncated").select("model", "seed", "status").rows()


def test_selected_classical_model_is_refitted_to_the_same_rows_without_their_late_signal(inline_jobs, settings):
    run_bench(WEAK_MODEL, "bow+nb", "bert-tiny", **settings, seeds=2)
    run = fnd.read_run("run")
    assert list_refits(run) == [("bow+nb", 0, "ok"), ("bow+nb", 1, "ok")]
    full_accuracy, truncated_accuracy = run.results.filter(model="bow+nb", seed=0)["accuracy"]
    assert full_accuracy > 0.85
    assert truncated_accuracy < 0.7
    full_job, refit_job = inline_jobs[0], inline_jobs[-1]
    for full_texts, texts in (
        (full_job.train.texts, refit_job.train.texts),
        (*full_job.test_sets, *refit_job.test_sets),
    ):
        assert all(text and full_text.startswith(text) for full_text, text in zip(full_texts, texts, strict=True))
    fair_split, truncated_split = run.record.splits
    assert truncated_split.baseline_split_id == fair_split.split_id
    assert [tuple(dict(item).values()) for item in run.record.truncations] == [
        (truncated_split.split_id, "bert-tiny", 16)
    ]
    fair_rows, truncated_rows = run.splits.select("split_id", "row", "part", "group").partition_by(
        "split_id", include_key=False
    )
    assert truncated_rows.equals(fair_rows)


def create_seeded_predictor(error_counts, error_confidence=0.6):
    """Misclassify the first `error_counts[seed]` rows. Errors above a confidence of 0.8 also lower ROC-AUC."""

    def predict(part, seed):
        true_class_probabilities = np.where(np.arange(len(part)) < error_counts[seed], 1 - error_confidence, 0.8)
        return np.where(part["label"] == 1, true_class_probabilities, 1 - true_class_probabilities)

    return predict


@pytest.mark.parametrize(
    ("arguments_by_model", "expected_name"),
    [
        pytest.param({"a": [(0, 9, 0)], "b": [(2, 2, 2)], "c": [(1, 1, 7)]}, "b", id="mean of the seeds"),
        pytest.param({"a": [(1, 2, 3), 0.9], "b": [(3, 2, 1)], "c": [(2, 2, 2), 0.9]}, "b", id="ROC-AUC breaks a tie"),
        pytest.param({"c": [(1, 2, 3)], "a": [(3, 2, 1)], "b": [(2, 3, 1)]}, "a", id="the name breaks a tie"),
    ],
)
def test_refit_and_verdict_select_the_same_model(arguments_by_model, expected_name):
    predictors = {name: create_seeded_predictor(*arguments) for name, arguments in arguments_by_model.items()}
    run = create_simulated_run(create_corpus(create_random_rows(300, word_count=5)), predictors, seed_count=3)
    (evaluation,) = evaluate_splits(run)
    assert select_best_model(evaluation.model_results).name == expected_name
    refitted_cells = _select_best_results(run.results, "classical").select("model", "seed")
    assert sorted(refitted_cells.rows()) == [(expected_name, seed) for seed in range(3)]


def test_refit_resumes_merges_and_follows_a_changed_selection(inline_jobs, settings, monkeypatch):
    create_job = Task.create_job

    def interrupt_refit(task, checkpoint_directory):
        if task.first_cell.protocol == "truncated":
            raise KeyboardInterrupt
        return create_job(task, checkpoint_directory)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Task, "create_job", interrupt_refit)
        run_bench(WEAK_MODEL, "bert-tiny", **settings)
    interrupted_run = fnd.read_run("run")
    assert list_refits(interrupted_run) == [("weak", 0, "skipped")]

    finished_run = run_bench(WEAK_MODEL, "bert-tiny", **settings)
    assert list_refits(merge_runs([interrupted_run, finished_run])) == [("weak", 0, "ok")]
    assert run_bench(WEAK_MODEL, "bert-tiny", **settings).results.equals(finished_run.results)
    assert len(inline_jobs) == 3

    run_bench(WEAK_MODEL, "bow+nb", "bert-tiny", **settings)
    assert list_refits(fnd.read_run("run")) == [("bow+nb", 0, "ok")]
    assert len(inline_jobs) == 5


def test_refit_is_untimed_in_a_timed_run(sample_run):
    refit = sample_run.results.filter(protocol="truncated")
    assert refit.select("model", "status", "train_seconds").rows() == [("tfidf+svm", "ok", None)]


def test_no_refit_is_run_if_few_texts_are_truncated(inline_jobs, settings):
    run = run_bench("bow+nb", "bert-tiny", **settings | {"max_tokens": 512, "train_rows": 16})
    assert run.results["truncated"].max() < run.record.methods[0].min_truncated_fraction
    assert list_refits(run) == []


def test_refit_is_skipped_with_the_reason_if_the_texts_cannot_be_truncated(inline_jobs, settings, monkeypatch):
    def raise_unavailable(factory, spec, texts):
        raise UnavailableError("injected")

    monkeypatch.setattr("fnd.models.transformer.factory.TransformerFactory.truncate_texts", raise_unavailable)
    results = run_bench("bow+nb", "bert-tiny", **settings).results
    assert results.filter(pl.col("status") != "ok").select("protocol", "reason").rows() == [("truncated", "injected")]


def test_train_runs_no_refit(inline_jobs, settings):
    fnd.train(settings["datasets"], "model", models=["bow+nb", "bert-tiny"], epochs=1, max_tokens=16)
    assert len(inline_jobs) == 2


@pytest.mark.parametrize(("model", "is_mentioned"), [("bert-tiny", True), ("bow+pac", False)])
def test_dry_run_mentions_the_refit(cli, monkeypatch, model, is_mentioned):
    monkeypatch.setattr("fnd.runner.runner.measure_machine_speed", lambda *_: None)
    stderr = cli("bench", "--dataset", "sample", "--model", "bow+nb", "--model", model, "--dry-run")[2]
    assert ("under the protocol truncated" in " ".join(stderr.split())) == is_mentioned


def test_protocol_cannot_be_requested():
    with pytest.raises(fnd.InputError, match="cannot be requested"):
        run_bench("bow+nb", protocols="truncated")
