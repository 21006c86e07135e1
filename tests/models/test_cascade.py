"""Cascades in a run, in its report and as saved models."""

import http.client
import json
import random
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from bench_helpers import run_bench
from factories import RANDOM_WORDS, write_csv

import fnd
from fnd.analysis.run_analysis import RunAnalysis
from fnd.data.splits.splitter import Splitter
from fnd.experiments.suite import add_cascade_stages, load_suite
from fnd.models.base import InferenceVariant, Model
from fnd.models.cascade.model import CascadeModel
from fnd.report.sections.cascades import describe_cascade
from fnd.report.tables import create_model_entry

# The first stage cannot read the short words that reveal the class of the difficult texts.
WEAK_MODEL = {"name": "weak", "like": "bow+nb", "features": {"cleaning": {"min_length": 6}}}
STRONG_MODEL, CASCADE = "tfidf+logreg", "cascade:weak,tfidf+logreg"
CLASS_WORDS = {"real": ("council", "vote"), "fake": ("miracle", "hoax"), "satire": ("comedian", "joke")}


def write_corpus(**row_counts):
    """Write texts that all have their class's short word. Four fifths have its long word too."""
    rng = random.Random(0)
    rows = [
        {
            "text": " ".join([*rng.choices(RANDOM_WORDS[:60], k=6), *CLASS_WORDS[label][index % 5 == 0 :] * 3]),
            "label": label,
        }
        for label, row_count in row_counts.items()
        for index in range(row_count)
    ]
    reading = fnd.Reading(multiclass=True) if len(row_counts) > 2 else None
    return fnd.load_corpus(write_csv("corpus.csv", rows), reading=reading)


def get_test_texts(corpus):
    return Splitter(corpus, 0).create_default_split("fair").test.sort("row")["text"].to_list()


def get_labels(run, model):
    cell_id = run.results.filter(model=model)["cell_id"].item()
    return run.predictions.filter(cell_id=cell_id)["predicted"].to_numpy()


def request_served_labels(model_directory, texts):
    """Start `fnd serve` in a new process, on a free loopback port, and return its labels for `texts`."""
    command = [sys.executable, "-m", "fnd", "serve", model_directory, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = next(match[1] for line in process.stderr if (match := re.search(r"127\.0\.0\.1:(\d+)", line)))
            with closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)) as connection:
                connection.request("POST", "/api/predict", json.dumps({"texts": texts}))
                return [row["label"] for row in json.load(connection.getresponse())["predictions"]]
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("row_counts", "is_served"),
    [
        ({"real": 250, "fake": 250}, False),
        ({"real": 420, "fake": 80}, True),
        ({"real": 200, "fake": 200, "satire": 90}, False),
    ],
)
def test_saved_cascade_gives_the_predictions_of_its_run(inline_jobs, row_counts, is_served):
    corpus = write_corpus(**row_counts)
    run = run_bench(WEAK_MODEL, CASCADE, datasets=corpus)
    assert run.results["model"].to_list() == ["weak", STRONG_MODEL, CASCADE]
    labels, (comparison,) = get_labels(run, CASCADE).tolist(), RunAnalysis(run).cascade_comparisons
    assert 0 < comparison.escalated_fraction < 0.5
    assert comparison.outcome == "pays"
    assert comparison.cascade.validation_score.value >= comparison.second.validation_score.value

    curve, point = comparison.compute_curve(), comparison.compute_point(comparison.policy.threshold)
    expected_scores = map(comparison.evaluation.get_score, (comparison.first, comparison.cascade, comparison.second))
    assert [curve[0].score, point.score, curve[-1].score] == pytest.approx(list(expected_scores))
    assert point.escalated_fraction == pytest.approx(comparison.escalated_fraction)

    predictor, texts = fnd.train(corpus, "model", models=[WEAK_MODEL, CASCADE]), get_test_texts(corpus)
    assert predictor.card.model == CASCADE
    assert predictor.predict(texts)["label"].to_list() == labels
    if is_served:
        assert request_served_labels("model", texts) == labels


def test_timed_cascade_is_charged_for_both_stages_and_reported(inline_jobs):
    run = fnd.bench(
        datasets=write_corpus(real=250, fake=250), models=[WEAK_MODEL, CASCADE], price_per_hour=2, out="run"
    )
    first, second, cascade = run.results.rows(named=True)
    assert cascade["train_seconds"] > first["train_seconds"] + second["train_seconds"]
    assert cascade["cpu_latency_texts"] >= cascade["n_test"]
    assert run.table("cascades")["latency_mean_ms"].item() == pytest.approx(cascade["cpu_latency_mean_ms"])
    assert run.table("recommendation")["cost_per_million"].null_count() == 0
    assert set(run.table("recommendation")["best"]) == {STRONG_MODEL}
    assert run.table("verdicts").is_empty()
    assert Path("run/figures/cascade-curve-corpus-fair.png").exists()

    def describe_with_latency(cascade_ms):
        results = run.results.with_columns(cpu_latency_mean_ms=pl.Series([1.0, 100.0, cascade_ms]))
        return describe_cascade(*RunAnalysis(replace(run, results=results)).cascade_comparisons)

    assert re.search(r" pays\. .* at 20% of its mean CPU latency", describe_with_latency(20))
    assert "does not pay, because it saves less than half" in describe_with_latency(70)


def test_cascade_does_not_pay_if_its_first_stage_is_better(inline_jobs):
    corpus = write_corpus(real=150, fake=150)
    run = run_bench(WEAK_MODEL, f"cascade:{STRONG_MODEL},weak", datasets=corpus)
    assert run.table("cascades").select("escalated", "outcome").row(0) == (0, "first_suffices")
    assert fnd.train(corpus, "model", run=run).card.model == STRONG_MODEL


def test_cascade_to_an_encoder_shows_its_budget_and_is_saved_with_checksums(inline_jobs):
    name = "cascade:majority,bert-tiny"
    run = run_bench(name, epochs=1, max_tokens=8, train_rows=32, device="cpu")
    (comparison,) = RunAnalysis(run).cascade_comparisons
    assert "escalated, 1 epoch, 8 tokens" in create_model_entry(comparison.cascade).note
    cascade_run = replace(run, results=run.results.filter(model=name))
    predictor = fnd.train("sample", "model", run=cascade_run, device="cpu")
    assert (
        predictor.predict(get_test_texts(fnd.load_corpus("sample")))["label"].to_list()
        == get_labels(run, name).tolist()
    )
    assert "1 of 3 epochs, 8 tokens" in predictor.card.reduced
    Path("model/second/config.json").write_text("{}")
    with pytest.raises(fnd.InputError, match=r"second/config\.json is missing or has changed"):
        fnd.load_model("model")
    Path("model/first/notes.txt").touch()
    with pytest.raises(fnd.InputError, match=r"also contains first/notes\.txt"):
        fnd.train("sample", "model")


def test_stages_of_nested_cascades_join_the_study_once():
    models = ["bow+pac", "cascade:bow+nb,cascade:bow+pac,bert-tiny"]
    suite = add_cascade_stages(load_suite(None, {"datasets": ["sample"], "models": models}))
    names = [spec.name for spec in suite.study[0].models]
    assert names == ["bow+pac", "bow+nb", "bert-tiny", "cascade:bow+pac,bert-tiny", models[1]]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("cascade:bow+nb", "two different models"),
        ("cascade:bow+nb,bow+nb", "two different models"),
        ("cascade:bow+nb,bert-bass", "Did you mean 'bert-base'"),
        ({"name": "cascade:bow+nb,bert-tiny", "parameters": {"epochs": 1}}, "Declare a model with those settings"),
    ],
)
def test_invalid_cascade_is_rejected_before_training(model, message):
    with pytest.raises(fnd.InputError, match=message):
        run_bench(model, dry_run=True)


class DeviceModel(Model):
    """Records the device of its current inference variant."""

    fit = predict = None

    def __init__(self, devices):
        self.devices = devices

    def list_inference_variants(self):
        for self.device in self.devices:  # noqa: B020
            yield InferenceVariant(self.predict, self.device)
            yield InferenceVariant(self.predict, self.device, is_full_length=True)


@pytest.mark.parametrize(
    ("first_devices", "second_devices", "expected"),
    [
        (["cpu"], ["cpu"], [("cpu", "cpu", "cpu")]),
        (["cpu"], ["cuda", "cpu"], [("cuda", "cpu", "cuda"), ("cpu", "cpu", "cpu")]),
        (["cuda", "cpu"], ["cuda", "cpu"], [("cuda", "cuda", "cuda"), ("cpu", "cpu", "cpu")]),
        (["cuda", "cpu"], ["cuda"], [("cuda", "cuda", "cuda")]),
    ],
)
def test_cpu_latency_has_both_stages_on_the_cpu(first_devices, second_devices, expected):
    cascade = CascadeModel()
    cascade.stage_models = first, second = DeviceModel(first_devices), DeviceModel(second_devices)
    assert [(variant.device, first.device, second.device) for variant in cascade.list_inference_variants()] == expected
