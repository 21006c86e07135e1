"""`fnd train --max-latency-ms`."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from bench_helpers import run_bench, write_signal_corpus

import fnd
from fnd.runner import records

LATENCIES_MS = {"majority": 1.0, "bow+nb": 5.0}


@pytest.fixture
def corpus(inline_jobs, monkeypatch):
    """A corpus on which `bow+nb` beats `majority`. A timed fit of `train` has the latency in `LATENCIES_MS`."""

    def create_record(*arguments):
        record = records.create_record(*arguments)
        assert record.measurements.cpu.latency_mean_ms > 0
        costs = replace(record.measurements.cpu, latency_mean_ms=LATENCIES_MS[record.model])
        return replace(record, measurements=replace(record.measurements, cpu=costs))

    monkeypatch.setattr("fnd.api.train.create_record", create_record)
    return write_signal_corpus(60, 60)


@pytest.mark.parametrize(("limit", "expected"), [(5, "bow+nb"), (4.9, "majority")])
def test_best_model_within_the_limit_is_saved(corpus, limit, expected):
    assert fnd.train(corpus, "model", models=list(LATENCIES_MS), max_latency_ms=limit).card.model == expected
    assert ("over the limit" in Path("model/README.md").read_text()) == (expected == "majority")


def test_error_names_the_fastest_model_if_none_is_within_the_limit(corpus, cli):
    models = ["--model", "bow+nb", "--model", "majority"]
    status, _, error = cli("train", "--dataset", corpus, "--out", "model", *models, "--max-latency-ms", 0.5)
    assert status == 2
    assert "--max-latency-ms 0.5, so none was saved. The fastest, majority, took a mean of 1.00 ms" in error
    assert not Path("model").exists()


def test_latencies_of_a_run_select_the_model_and_this_machine_must_confirm_them(corpus):
    run = run_bench(*LATENCIES_MS, datasets=corpus)
    with pytest.raises(fnd.InputError, match="this run has none"):
        fnd.train(corpus, "model", run=run, max_latency_ms=2)
    run = replace(run, results=run.results.with_columns(cpu_latency_mean_ms=pl.Series([0.1, 3.0])))
    assert fnd.train(corpus, "model", run=run, max_latency_ms=2).card.model == "majority"
    with pytest.raises(fnd.InputError, match=r"5\.00 ms per text on this machine"):
        fnd.train(corpus, "model", run=run, max_latency_ms=4)


@pytest.mark.parametrize("limit", [0, float("nan"), "5"])
def test_invalid_limit_is_rejected(limit):
    with pytest.raises(fnd.InputError, match="`max_latency_ms` must be a number above 0"):
        fnd.train("sample", "model", max_latency_ms=limit)
