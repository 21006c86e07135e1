"""Failure isolation, limits, signals, locks and full disks."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from bench_helpers import SETTINGS

import fnd
from fnd.experiments.limits import Limits
from fnd.runner.tasks import Task
from fnd.storage.locking import lock_output_directory

HANGING_MODEL_SOURCE = """
import pathlib, re

class HangingModel:
    def fit(self, train, valid):
        pathlib.Path("fitting").touch()
        re.match("(a+)+b", "a" * 99)  # holds the GIL, so no other thread of the worker can run
    def scores(self, texts): ...
"""
FAILING_MODEL_SOURCE = """
def divide_by(divisor):
    return 1 / divisor

class FailingModel:
    def fit(self, train, valid):
        divide_by(0)
    def scores(self, texts):
        return [[0, len(text)] for text in texts]
"""


def test_exception_crash_or_exceeded_limit_fails_only_its_cell():
    class FaultyModel:
        def __init__(self, inject_fault):
            self.inject_fault = inject_fault

        def fit(self, train, valid):
            self.inject_fault()

        def scores(self, texts): ...

    faults_by_reason = {
        "ZeroDivisionError": lambda: 1 / 0,
        "segmentation fault": lambda: ctypes.string_at(0),
        "time limit of 4 s": lambda: time.sleep(600),
        "memory limit of 0.7 GB": lambda: [(np.ones(10**7), time.sleep(0.01)) for _ in range(40)],
        "was killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "The process crashed.": lambda: os._exit(9),
    }
    models = [{"name": reason, "model": FaultyModel(fault)} for reason, fault in faults_by_reason.items()]
    results = fnd.bench(**SETTINGS | {"models": [*models, "bow+pac"]}, time_limit="4s", memory_limit="700MB").results
    assert results["status"].to_list() == ["failed"] * 6 + ["ok"]
    for expected, actual in zip(faults_by_reason, results["reason"], strict=False):
        assert expected in actual


def test_traceback_has_worker_frames_is_merged_and_is_deleted_after_success(request, monkeypatch):
    monkeypatch.setattr("fnd.report.render.render_document", lambda *_: None)
    settings = SETTINGS | {"models": "py:failing.py:FailingModel"}
    Path("failing.py").write_text(FAILING_MODEL_SOURCE)
    cell_id = fnd.bench(**settings).results["cell_id"].item()
    traceback = Path("run/tracebacks", f"{cell_id}.txt").read_text()
    assert re.findall(r'failing\.py", line (\d+), in (\w+)', traceback) == [("7", "fit"), ("3", "divide_by")]
    assert "return 1 / divisor" in traceback
    assert traceback.endswith("ZeroDivisionError: division by zero\n")

    request.getfixturevalue("inline_jobs")  # only the first run needs a worker process
    fnd.bench(**SETTINGS | {"models": "majority", "out": "baseline"})
    fnd.build_report("baseline", "run", out="merged")
    assert Path("merged/tracebacks", f"{cell_id}.txt").read_text() == traceback

    Path("failing.py").write_text(FAILING_MODEL_SOURCE.replace("divide_by(0)", "divide_by(10)"))  # changes the cell ID
    assert fnd.bench(**settings).results["status"].to_list() == ["ok"]
    assert not Path("run/tracebacks").exists()


@pytest.mark.parametrize(
    ("time_limit", "memory_limit", "expected_seconds", "expected_gb"),
    [("90", "8", 90, 8), ("1.5h", "500 MB", 5400, 0.5), (2, 3, 2, 3)],
)
def test_limits_parse_units(time_limit, memory_limit, expected_seconds, expected_gb):
    limits = Limits(time_limit=time_limit, memory_limit=memory_limit)
    assert (limits.time_limit, limits.memory_limit) == (expected_seconds, expected_gb)


@pytest.mark.parametrize(
    "command_line", ["--time-limit 0", "--time-limit soon", "--memory-limit 3parsecs", "--cluster nonsense://"]
)
def test_invalid_limit_or_cluster_address_exits_with_status_2(cli, command_line):
    exit_status, _, stderr = cli("bench", "--dataset", "sample", *command_line.split())
    assert (exit_status, stderr.count("Error: ")) == (2, 1)


@pytest.mark.parametrize(
    ("signal_number", "expected_status", "expected_hint_count"),
    [(signal.SIGINT, 130, 2), (signal.SIGTERM, 130, 2), (signal.SIGKILL, -9, 1)],
)
def test_run_locks_its_directory_and_a_signal_terminates_its_worker(
    signal_number, expected_status, expected_hint_count
):
    Path("hanging.py").write_text(HANGING_MODEL_SOURCE)
    arguments = ["bench", "--dataset", "sample", "--model", "py:hanging.py:HangingModel", "--accuracy-only"]
    process = subprocess.Popen(
        [sys.executable, "-m", "fnd", *arguments, "--out", "run"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("fitting").exists() and process.poll() is None:
        time.sleep(0.05)
    try:
        with pytest.raises(fnd.InputError, match="Another run is writing"):
            fnd.bench(**SETTINGS)
    finally:
        process.send_signal(signal_number)
    stderr = process.communicate(timeout=30)[1]  # the worker inherits this pipe, so EOF means that it has exited
    assert process.returncode == expected_status
    assert stderr.count("repeat the command with --out run") == expected_hint_count
    assert "Traceback" not in stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("file_name", ["predictions.parquet", "results.csv", "run.json"])
def test_full_disk_is_reported_and_finished_cells_are_preserved(inline_jobs, monkeypatch, file_name):
    create_job = Task.create_job

    def create_job_and_fill_disk(task, checkpoint_directory):
        if task.first_cell.model.name == "tfidf+svm":
            Path("run", f".{file_name}.part").symlink_to("/dev/full")
        return create_job(task, checkpoint_directory)

    with monkeypatch.context() as patch, pytest.raises(fnd.InputError, match="disk that holds run is full"):
        patch.setattr(Task, "create_job", create_job_and_fill_disk)
        fnd.bench(**SETTINGS)
    assert fnd.read_run("run").results.filter(status="ok")["model"].to_list() == ["majority", "bow+pac"]
    assert len(fnd.bench(**SETTINGS).predictions) == 3 * 48
    assert len(inline_jobs) == 4


def test_locked_directory_is_unaffected_when_the_latest_link_is_repointed(inline_jobs):
    expected_directory = fnd.bench(**SETTINGS | {"out": None}).folder
    with lock_output_directory("reports/latest") as directory:
        fnd.bench(**SETTINGS | {"out": None})
        assert directory.samefile(expected_directory)
