"""Resource estimates, dry runs and progress logging."""

import re
from dataclasses import replace
from types import SimpleNamespace

import polars as pl
import pytest
from bench_helpers import SETTINGS, create_cell

import fnd
from fnd.experiments.limits import Limits
from fnd.models.factory import MachineSpeed
from fnd.runner.dispatch import skip_cells_exceeding_memory
from fnd.runner.executors.local import LocalExecutor
from fnd.runner.machine import describe_local_machine
from fnd.runner.planning.plan import Plan
from fnd.runner.progress import ProgressLogger
from fnd.runner.resources import estimate_cell
from fnd.runner.tasks import Task


def test_cell_whose_memory_estimate_exceeds_the_limit_is_skipped(sample_split):
    large_split = replace(sample_split, train=pl.concat([sample_split.train] * 2_000))
    cells = tuple(create_cell(name, large_split) for name in ("tfidf+svm", "bow+voting", "tfidf+pac"))
    executor = LocalExecutor(describe_local_machine(None), Limits(memory_limit=16))
    plan = skip_cells_exceeding_memory(Plan(cells), executor)
    assert [cell.is_runnable for cell in plan.cells] == [False, False, True]
    assert "kernel matrix" in plan.cells[0].skip_reason


def test_time_estimate_scales_with_model_rows_grid_and_machine_speed(sample_split):
    def estimate_seconds(model, speed=None, train_row_limit=None):
        return estimate_cell(create_cell(model, sample_split.limit_rows(train_row_limit, None)), speed).seconds

    base_seconds = estimate_seconds("bert-base")
    assert (
        base_seconds
        > estimate_seconds("bert-base", train_row_limit=20)
        > estimate_seconds("bert-tiny")
        > estimate_seconds("tfidf+pac")
    )
    assert estimate_seconds("bert-base", MachineSpeed(flops=4e13)) < base_seconds / 5
    assert estimate_seconds({"name": "bert-base", "grid": {"warmup": [0, 0.1]}}) > 1.7 * base_seconds


def test_progress_log_has_remaining_time_and_no_escape_sequences(cli, inline_jobs):
    stderr = cli("bench", "--dataset", "sample", "--model", "majority", "--model", "bow+pac", "--accuracy-only")[2]
    assert [line[:12] for line in stderr.splitlines()] == ["To resume th", "[1/2, about ", "[2/2, about "]
    assert "\x1b" not in stderr


def test_remaining_time_on_a_gpu_grows_sublinearly_with_encoder_size(monkeypatch, sample_split):
    """On an H100, BERT-base trained on 6,035 posts in under three times the time of bert-tiny."""
    split = replace(sample_split, train=sample_split.train.sample(6_035, with_replacement=True, seed=0))
    tiny_task, base_task = (Task((create_cell(name, split),), "cuda") for name in ("bert-tiny", "bert-base"))
    messages, timestamps = [], iter([0, 20, 20])
    monkeypatch.setattr("fnd.runner.progress.logger", SimpleNamespace(info=messages.append))
    monkeypatch.setattr("fnd.runner.progress.time", SimpleNamespace(monotonic=lambda: next(timestamps)))
    progress_logger = ProgressLogger([tiny_task, base_task])
    progress_logger.report_start(tiny_task)
    progress_logger.report_end(tiny_task)
    progress_logger.report_start(base_task)
    assert messages[0].startswith("[1/2] ")
    assert 20 <= int(re.match(r"\[2/2, about (\d+) s left", messages[1])[1]) <= 60


@pytest.mark.parametrize(("train_row_count", "expected_ratio"), [(100, 1), (20_000, 4)])
def test_remaining_time_of_a_long_cpu_fit_follows_the_measured_speed(
    monkeypatch, sample_split, train_row_count, expected_ratio
):
    split = replace(sample_split, train=sample_split.train.sample(train_row_count, with_replacement=True, seed=0))
    task, remaining_seconds = Task((create_cell({"name": "bert-base", "parameters": {"epochs": 1}}, split),), "cpu"), []
    monkeypatch.setattr("fnd.runner.progress.format_duration", remaining_seconds.append)
    ProgressLogger([task]).report_start(task)
    ProgressLogger([task], measure_cpu_speed=lambda: MachineSpeed(4, MachineSpeed().flops / 4)).report_start(task)
    assert remaining_seconds[1] == pytest.approx(expected_ratio * remaining_seconds[0])


def test_dry_run_reports_finished_and_conflicting_cells_of_the_output_directory(inline_jobs):
    fnd.bench(**SETTINGS | {"models": "bow+pac"})
    results = fnd.bench(**SETTINGS, dry_run=True).results
    assert results.select("status", pl.col("estimated_seconds").is_null()).rows() == [
        ("planned", False),
        ("ok", True),
        ("planned", False),
    ]
    error_pattern = r"bow\+pac on sample, with 168 train rows.*repeat `fnd bench --dataset sample --model bow\+pac"
    with pytest.raises(fnd.InputError, match=error_pattern):
        fnd.bench(**SETTINGS, train_rows=50, dry_run=True)
