"""Cells that differ only in their test rows share one fit."""

from collections import Counter
from pathlib import Path

from bench_helpers import SETTINGS
from factories import create_random_rows, write_csv

import fnd


def test_last_curve_point_reuses_the_output_of_the_fair_cell(inline_jobs):
    settings = SETTINGS | {"models": "bow+pac", "protocols": ["fair", "curve"]}
    assert fnd.bench(**settings, dry_run=True).results["estimated_seconds"].count() == 2
    results = fnd.bench(**settings).results
    assert [len(job.test_sets) for job in inline_jobs] == [1, 1]
    assert results["n_train"].to_list() == [168, 100, 168]
    assert results["roc_auc"][0] == results["roc_auc"][2]


def test_cross_protocol_fits_once_for_all_test_sets(inline_jobs):
    paths = [write_csv(f"{seed}/news.csv", create_random_rows(60, seed)) for seed in (1, 2)]
    run = fnd.bench(datasets=paths, models="bow+pac", protocols="cross", out="run")
    assert run.results.select("dataset", "test_dataset").rows() == [
        ("news", "news"),
        ("news", "news (2)"),
        ("news (2)", "news (2)"),
        ("news (2)", "news"),
    ]
    assert len(inline_jobs) == 2
    assert "| BoW + PAC | news (2) |" in Path("run/appendix.md").read_text()


def test_shifted_tests_reuse_the_fair_fit_and_group_fits_once_per_fold(inline_jobs):
    rows = [
        row | {"text": f"Really, {row['text']}!", "source": f"site-{index % 15}"}
        for index, row in enumerate(create_random_rows(150))
    ]
    test_paths = [write_csv(f"restyled-{seed}.csv", create_random_rows(20, seed)) for seed in (1, 2)]
    settings = {"datasets": write_csv("corpus.csv", rows), "models": "bow+pac", "protocols": "perturbed"}
    results = fnd.bench(**SETTINGS | settings, group="source", test_sets=test_paths).results
    assert set(results["status"]) == {"ok"}
    assert Counter(results["protocol"]) == {"fair": 1, "perturbed": 4, "test-set": 2, "group": 5}
    assert [len(job.test_sets) for job in inline_jobs] == [1 + 4 + 2, *[1] * 5]


def test_latency_is_not_measured_again_on_shifted_tests(inline_jobs, monkeypatch):
    monkeypatch.setattr("fnd.api.bench.write_report", lambda run, *_: run)
    monkeypatch.setattr("fnd.api.bench.add_report_data", lambda run, *_: run)
    results = fnd.bench(datasets="sample", models="bow+pac", protocols=["perturbed", "fair"]).results
    assert len(inline_jobs) == 1
    assert results["train_seconds"].n_unique() == 1
    assert results.drop_nulls("cpu_latency_p50_ms")["protocol"].to_list() == ["fair"]
    assert set(results.filter(protocol="perturbed")["reason_code"]) == {"shared_fit"}
