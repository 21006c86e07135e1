"""Work that cells share, the order of concurrent tasks, and the workers that run them."""

import ctypes
import mmap
import os
import signal
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from bench_helpers import create_cell, run_bench
from loky.process_executor import TerminatedWorkerError

from fnd.experiments.limits import LimitExceededError, Limits
from fnd.features.ngrams import NgramVectorizer
from fnd.models.base import InferenceVariant, Predictions
from fnd.models.factory import MachineSpeed, ResourceEstimate
from fnd.runner.costs import CostMeter
from fnd.runner.executors.task_queue import TaskQueue
from fnd.runner.forking import WorkerFactory
from fnd.runner.job import CellOutput
from fnd.runner.profiling import measure_latencies_ms, release_freed_memory
from fnd.runner.resources import estimate_cell, estimate_seconds_by_cell
from fnd.runner.shared_work import SharedDirectory, StoredWork
from fnd.runner.sharing import share_work_within_job
from fnd.runner.tasks import Failure, Task, group_cells_into_tasks
from fnd.storage.cell_record import Measurements

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers and resets peak memory")


def test_counts_are_computed_once_and_charged_to_each_cell_and_grid_point(inline_jobs, monkeypatch):
    fit_calls, batch_sizes = [], []
    original_fit, original_transform = NgramVectorizer.fit_transform, NgramVectorizer.transform
    monkeypatch.setattr("fnd.api.bench.write_report", lambda run, *_, **__: run)
    monkeypatch.setattr("fnd.api.bench.add_report_data", lambda run, *_, **__: run)
    monkeypatch.setattr("fnd.runner.costs.perf_counter", lambda: 1_000 * len(fit_calls))
    monkeypatch.setattr(NgramVectorizer, "fit_transform", lambda *call: fit_calls.append(1) or original_fit(*call))
    monkeypatch.setattr(
        NgramVectorizer,
        "transform",
        lambda self, texts: batch_sizes.append(len(texts)) or original_transform(self, texts),
    )
    grid_model = {"name": "tfidf+nb", "grid": {"alpha": [0.1, 1]}}
    run = run_bench("bow+pac", grid_model, "tfidf+pac", accuracy_only=False, out="run")
    assert len(fit_calls) == 1
    assert run.results["train_seconds"].to_list() == [1_000, 2_000, 1_000]
    assert batch_sizes.count(48) == 2 + 3  # the test rows of each weighting, and each cell's throughput
    assert not Path("run/checkpoints").exists()
    unshared_run = run_bench("tfidf+pac")
    assert run.predictions[-48:].drop("cell_id").equals(unshared_run.predictions.drop("cell_id"))


@requires_linux
def test_reader_is_charged_the_peak_memory_of_shared_work_but_not_that_of_its_writer(tmp_path):
    def compute_features(texts):
        return np.ones(200 * 10**6, np.uint8)[:1].copy()

    def measure_peak_mb(classifier_mb):
        meter = CostMeter("cpu")
        StoredWork(SharedDirectory(tmp_path, is_needed_later=True), meter).compute_once("key", compute_features, ["a"])
        np.ones(classifier_mb * 10**6, np.uint8)
        return meter.read_costs().peak_mb

    assert [measure_peak_mb(300), measure_peak_mb(0), measure_peak_mb(250)] == pytest.approx([300, 200, 250], abs=15)


@requires_linux
def test_peak_memory_after_shared_work_is_the_same_for_its_writer_and_its_reader(tmp_path):
    def compute_features(texts):
        return [bytearray(50_000) for _ in range(2_000)][::100]  # the remaining blocks keep the heap from shrinking

    def measure_peak_mb():
        meter = CostMeter("cpu")
        shared_work = StoredWork(SharedDirectory(tmp_path, is_needed_later=True), meter)
        features = shared_work.compute_once("key", compute_features, ["a"])
        with mmap.mmap(-1, 150 * 10**6, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
            return meter.read_costs().peak_mb, len(features)

    release_freed_memory()
    assert [measure_peak_mb()[0], measure_peak_mb()[0]] == pytest.approx([150, 150], abs=15)


def test_shared_work_distinguishes_keys_and_text_boundaries(tmp_path):
    shared_work = StoredWork(SharedDirectory(tmp_path, is_needed_later=True), CostMeter("cpu"))
    calls = [("key", ["ab", "c"]), ("key", ["a", "bc"]), ("other", ["ab", "c"]), ("key", ["ab", "c"])]
    results = [
        shared_work.compute_once(key, lambda _, index=index: index, texts) for index, (key, texts) in enumerate(calls)
    ]
    assert results == [0, 1, 2, 0]


def test_grid_points_on_a_cluster_share_work_only_if_their_cache_keys_are_equal(sample_split, tmp_path):
    model = {"name": "tfidf+nb", "grid": {"features.min_df": [1, 2], "alpha": [0.1, 1]}}
    job = share_work_within_job(Task((create_cell(model, sample_split),), "cpu").create_job(None), tmp_path)
    paths = [directory.path for directory in job.work_directories if directory.is_needed_later]
    assert paths[0] == paths[1] != paths[2] == paths[3]


def test_timed_and_untimed_cells_share_one_fit_and_only_the_timed_one_has_costs(sample_split):
    cells = [
        replace(create_cell("bow+pac", sample_split), is_timed=False),
        create_cell({"name": "b", "like": "bow+pac"}, sample_split),
    ]
    (task,) = group_cells_into_tasks(cells, gpu_device=None)
    output = CellOutput(None, Predictions(np.zeros(48)), Measurements(train_seconds=1, backend="solver"))
    assert [(result.cell.model.name, result.outcome.measurements) for result in task.list_results([output], None)] == [
        ("b", output.measurements),
        ("bow+pac", Measurements(backend="solver")),
    ]


@pytest.mark.parametrize("shares_files", [True, False])
def test_estimate_counts_shared_features_once(sample_split, shares_files):
    cells = [create_cell(name, sample_split) for name in ("word2vec+svm", "word2vec+pac")]
    seconds = estimate_seconds_by_cell(group_cells_into_tasks(cells, None), {"cpu": MachineSpeed()}, shares_files)
    assert seconds[cells[0]] == estimate_cell(cells[0]).seconds
    estimate = estimate_cell(cells[1])
    assert estimate.shared_seconds > 0
    assert estimate.seconds - seconds[cells[1]] == pytest.approx(estimate.shared_seconds if shares_files else 0)


def test_queue_starts_each_feature_set_with_its_quickest_task_and_then_spreads_the_others(sample_split):
    seconds_by_name = {"bow+svm": 20, "bow+pac": 10, "tfidf+svm-rbf": 90, "word2vec+svm": 60}
    tasks = {name: Task((create_cell(name, sample_split),), "cpu") for name in seconds_by_name}
    queue = TaskQueue({tasks[name]: ResourceEstimate(seconds, 1) for name, seconds in seconds_by_name.items()})
    assert [queue.take_task(), queue.take_task()] == [tasks["word2vec+svm"], tasks["bow+pac"]]
    queue.finish_task(tasks["bow+pac"])
    assert [queue.take_task() for _ in range(3)] == [tasks["tfidf+svm-rbf"], tasks["bow+svm"], None]


@pytest.mark.parametrize(
    ("compute_seconds", "needs_full_sample", "expected_count"),
    [
        (lambda length: 0.1 + length / 1e3, False, 40),
        (lambda length: 1e-4, False, 100),
        (lambda length: 10 if length % 5 == 3 else 0.1, False, 100),
        (lambda length: 0.1, True, 500),
        (lambda length: 1e-4, True, 600),
    ],
)
def test_latency_sampling_stops_only_if_it_is_slow_and_stable(
    monkeypatch, compute_seconds, needs_full_sample, expected_count
):
    monkeypatch.setattr("fnd.runner.profiling._time_prediction", lambda _, texts: compute_seconds(len(texts[0])))
    texts = ["a" * length for length in np.random.default_rng(0).permutation(100)] * 6
    latencies_ms = list(
        measure_latencies_ms(InferenceVariant(len, needs_full_sample=needs_full_sample), texts).values()
    )
    expected_latencies_ms = [1000 * compute_seconds(len(text)) for text in texts]
    assert len(latencies_ms) == expected_count
    for statistic in (np.mean, np.median, lambda values: np.percentile(values, 95)):
        assert statistic(latencies_ms) == pytest.approx(statistic(expected_latencies_ms), rel=0.02)


@requires_linux
def test_forks_share_one_template_and_no_state_and_report_their_failures(sample_split):
    def describe_process():
        os.environ["FORK_CALLS"] = os.environ.get("FORK_CALLS", "") + "1"
        return os.getppid(), os.environ["FORK_CALLS"], os.environ["OMP_NUM_THREADS"]

    faults_by_reason = {
        "ZeroDivisionError": lambda: 1 / 0,
        "segmentation fault": lambda: ctypes.string_at(0),
        "was killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "The process crashed.": lambda: os._exit(9),
        "time limit of 0.1 s": lambda: time.sleep(600),
    }
    task, descriptions = Task((create_cell("majority", sample_split),), "cpu"), set()
    with closing(WorkerFactory(thread_count=3)) as factory:
        for reason, inject_fault in faults_by_reason.items():
            with factory.create_worker(task) as worker:
                descriptions.add(worker.call_function(describe_process))
                worker.set_limits(Limits(time_limit=0.1 if "limit" in reason else None))
                with pytest.raises((ZeroDivisionError, TerminatedWorkerError, LimitExceededError)) as error_info:
                    worker.call_function(inject_fault)
            assert reason in Failure.from_exception(error_info.value).reason
    assert [description[1:] for description in descriptions] == [("1", "3")]
