"""The deciding metric of a run's cells, and which of them get a tuned threshold."""

import json
import time
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from bench_helpers import run_bench, write_signal_corpus
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, matthews_corrcoef

import fnd
from fnd.models.decision import tune_decision_rule
from fnd.runner.job import JobRunner

# So strongly regularised that, without weights and at its own threshold, it never predicts fake.
UNDERFITTED_MODEL = {"name": "underfitted", "like": "tfidf+logreg", "parameters": {"C": 0.01}}


class KeywordModel:
    """Ranks fake texts first, but never predicts fake."""

    def fit(self, train, valid): ...

    def scores(self, texts):
        return np.array([[99, sum(map(text.count, ("shocking", "secret", "miracle")))] for text in texts])


@pytest.fixture
def imbalanced_path():
    return write_signal_corpus(360, 40)


def get_cell_rows(table, run, cell_index):
    return table.filter(cell_id=run.results["cell_id"][cell_index])


def test_both_families_get_a_threshold_and_the_baseline_stays_constant(inline_jobs, imbalanced_path):
    transformer = {"name": "bert-tiny", "parameters": {"learning_rate": 3e-4}}
    run = run_bench("majority", UNDERFITTED_MODEL, transformer, datasets=imbalanced_path, epochs=2)
    assert run.results["selection_metric"].to_list() == ["macro_f1"] * 3
    assert run.results.select("f1", "threshold").row(0) == (0, None)
    for cell_index in (1, 2):
        cell, rows = run.results.row(cell_index, named=True), get_cell_rows(run.predictions, run, cell_index)
        assert cell["f1"] > 0.5
        assert (rows["predicted"] == "fake").equals(rows["score"] > cell["threshold"])
        valid_rows = get_cell_rows(run.valid_predictions, run, cell_index)
        assert cell["valid_score"] == pytest.approx(
            f1_score(valid_rows["label"], valid_rows["predicted"], average="macro")
        )


@pytest.mark.parametrize(
    ("model", "is_tuned_by_default"),
    [(UNDERFITTED_MODEL, True), ({"model": LogisticRegression()}, False), ({"model": KeywordModel()}, False)],
)
def test_model_table_opts_in_or_out(inline_jobs, imbalanced_path, model, is_tuned_by_default):
    models = [model | {"name": str(value), "handle_imbalance": value} for value in (None, False, True)]
    results = run_bench(*models, datasets=imbalanced_path).results
    assert results["threshold"].is_not_null().to_list() == [is_tuned_by_default, False, True]
    assert (results["f1"] > 0.5).to_list() == [is_tuned_by_default, False, True]


def test_imported_predictions_keep_their_answers_unless_they_opt_in(imbalanced_path):
    fnd.export(imbalanced_path, "split")
    rows = pl.concat(pl.read_ndjson(f"split/{part}.jsonl").select("id", "text") for part in ("valid", "test"))
    table = rows.select("id", predicted=pl.lit("real"), score=KeywordModel().scores(rows["text"])[:, 1])
    table.write_csv("scores.csv")
    tuned_model = {"name": "tuned", "like": "predictions:scores.csv", "handle_imbalance": True}
    results = run_bench("predictions:scores.csv", tuned_model, datasets=imbalanced_path).results
    assert results["f1"][0] == 0
    assert results["f1"][1] > 0.8
    assert results["threshold"].is_null().to_list() == [True, False]
    table.drop("score").write_csv("scores.csv")
    with pytest.raises(fnd.InputError, match="needs scores for the validation and test rows"):
        run_bench(tuned_model, datasets=imbalanced_path)


def test_baseline_cannot_opt_in():
    with pytest.raises(fnd.InputError, match="takes no `handle_imbalance`"):
        run_bench({"name": "majority", "handle_imbalance": True})


def test_balanced_corpus_keeps_its_predictions_under_any_metric(inline_jobs):
    default_run, mcc_run = (run_bench("tfidf+pac", metric=metric) for metric in (None, "mcc"))
    assert (default_run.record.metric, default_run.results["selection_metric"].item()) == (None, "accuracy")
    assert (mcc_run.record.metric, mcc_run.results["selection_metric"].item()) == ("mcc", "mcc")
    assert mcc_run.results["threshold"].item() is None
    assert mcc_run.predictions.drop("cell_id").equals(default_run.predictions.drop("cell_id"))
    valid_rows = mcc_run.valid_predictions
    assert mcc_run.results["valid_score"].item() == pytest.approx(
        matthews_corrcoef(valid_rows["label"], valid_rows["predicted"])
    )


def test_metric_decides_the_grid_point(inline_jobs, imbalanced_path):
    class KeywordGridModel(KeywordModel):
        is_constant = False

        def scores(self, texts):
            """Finds every fake text, at the cost of many false alarms."""
            has_no_real_word = ["council" not in text for text in texts]
            return np.eye(2)[np.array(has_no_real_word) * (not self.is_constant) * 1]

    model = {"model": KeywordGridModel(), "grid": {"is_constant": [True, False]}}
    chosen_points = [
        json.loads(run_bench(model, datasets=imbalanced_path, metric=metric).results["chosen"].item())
        for metric in ("accuracy", "balanced_accuracy")
    ]
    assert chosen_points == [{"is_constant": True}, {"is_constant": False}]


def test_row_limit_does_not_change_the_metric(inline_jobs):
    results = run_bench("majority", datasets=write_signal_corpus(115, 85), train_rows=3, dry_run=True).results
    assert results["selection_metric"].item() == "accuracy"  # although 1 of 3 rows would be imbalanced


def test_resume_rejects_another_metric(inline_jobs):
    run_bench("bow+pac", out="run")
    with pytest.raises(fnd.InputError, match="selected by accuracy"):
        run_bench("bow+pac", metric="f1", out="run")


@pytest.mark.parametrize("model", [UNDERFITTED_MODEL, {"model": LogisticRegression()}, {"model": KeywordModel()}])
def test_timed_job_includes_the_tuning_and_the_rule(inline_jobs, imbalanced_path, monkeypatch, model):
    run_bench(model | {"handle_imbalance": True}, datasets=imbalanced_path)
    job, tuning_durations, timed_labels = replace(inline_jobs[0], is_timed=True, unprofiled_indices=frozenset()), [], []

    def tune_with_clock_jump(*arguments):
        tuning_durations.append(1_000)
        return tune_decision_rule(*arguments)

    def record_labels(variant, texts):
        timed_labels.extend(variant.predict_labels([text]).labels.item() for text in texts)
        return {0: 1.0}

    monkeypatch.setattr("fnd.runner.costs.perf_counter", lambda: time.perf_counter() + sum(tuning_durations))
    monkeypatch.setattr("fnd.runner.fitting.tune_decision_rule", tune_with_clock_jump)
    monkeypatch.setattr("fnd.runner.job.measure_latencies_ms", record_labels)
    runner = JobRunner()
    runner.prepare_process(job.factory, [])
    (output,) = runner.run_job(job)
    assert output.measurements.train_seconds > 1_000
    assert any(timed_labels)
    assert timed_labels == output.test_predictions.labels.tolist()


def test_classifier_that_splits_its_train_rows_is_skipped_with_one_row_of_a_class(inline_jobs):
    names = [f"tfidf+{name}" for name in ("mlp", "pca-mlp", "tsne-mlp", "voting", "stacking")]
    unsplit_model = {
        "name": "unsplit",
        "like": "tfidf+mlp",
        "parameters": {"mlp__early_stopping": False, "mlp__max_iter": 2},
    }
    run = run_bench(*names, unsplit_model, datasets=write_signal_corpus(380, 20), train_rows=20)
    assert run.record.splits[0].counts["train"]["fake"] == 1
    assert run.results["status"].to_list() == ["skipped"] * 5 + ["ok"]
    for reason, row_count in zip(run.results["reason"], [2, 2, 2, 2, 3], strict=False):
        assert f"at least {row_count} of each class, but fake has 1. Raise `train_rows`" in reason
