"""Assigning fits to the GPUs of one machine."""

import os
import time
from pathlib import Path

from bench_helpers import create_cell

from fnd.experiments.limits import Limits
from fnd.runner.executors.base import ExecutionContext
from fnd.runner.executors.local import LocalExecutor
from fnd.runner.machine import describe_local_machine, list_gpu_ids
from fnd.runner.tasks import Task


def test_gpu_ids_include_only_the_first_gpu_model(monkeypatch):
    monkeypatch.setattr("fnd.models.transformer.devices.list_gpu_names", lambda: ["A", "B", "A"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    assert list_gpu_ids() == ["4", "7"]


def test_gpu_tasks_are_fitted_concurrently_on_separate_gpus(monkeypatch, sample_split, tmp_path):
    class StubJobRunner:
        def prepare_process(self, factory, specs):
            pass

        def fit(self, job):
            Path(tmp_path, f"started-{job.context.seed}").touch()
            while len(list(tmp_path.glob("started-*"))) < 2:  # a barrier, which sequential fits would never pass
                time.sleep(0.05)

        def profile_and_save_model(self):
            return [os.environ["CUDA_VISIBLE_DEVICES"]]

        run_job = None  # the single-GPU entry point

    monkeypatch.setattr("fnd.runner.executors.local.list_gpu_ids", lambda: ["4", "7"])
    monkeypatch.setattr("fnd.runner.executors.local.JobRunner", StubJobRunner)
    monkeypatch.setattr("fnd.runner.executors.base.JobRunner", StubJobRunner)
    tasks = [Task((create_cell("majority", sample_split, seed),), "cuda") for seed in range(3)]
    executor = LocalExecutor(describe_local_machine("A"), Limits(time_limit=60))
    completions = executor.run_jobs(tasks, ExecutionContext(tmp_path / "checkpoints"))
    assert [outcome for _, outcome, _ in completions] == [["4"], ["7"], ["4"]]
