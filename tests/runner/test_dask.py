"""The Dask executor, on a local cluster."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster

import fnd
from fnd.models.spec import ModelSpec
from fnd.runner.executors.dask import Node, select_task
from fnd.runner.machine import describe_local_machine
from fnd.runner.planning.plan import Cell
from fnd.runner.tasks import Task


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two worker processes on loopback, with a separate working directory and cache."""
    worker_directory = tmp_path_factory.mktemp("workers")
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "env": {"FND_CACHE": str(worker_directory)},
        "local_directory": worker_directory,
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **settings) as cluster:
        with cluster.get_client() as client:
            client.run(os.chdir, worker_directory)
        yield cluster


@pytest.fixture
def disabled_report(monkeypatch):
    monkeypatch.setattr("fnd.api.bench.write_report", lambda run, *_: run)
    monkeypatch.setattr("fnd.api.bench.add_report_data", lambda run, *_: run)


def create_stub_model(fit_callback):
    class StubModel:
        def fit(self, train, valid):
            fit_callback()

        def scores(self, texts):
            return np.array([[240, len(text)] for text in texts])

    return StubModel()


def test_cluster_matches_local_predictions_after_a_worker_failure(cluster, tmp_path, capsys, inline_jobs):
    def kill_dask_worker_once():
        with suppress(FileExistsError):
            (tmp_path / "killed").touch(exist_ok=False)
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)

    settings = {
        "datasets": "sample",
        "models": ["tfidf+svm", create_stub_model(kill_dask_worker_once), "word2vec+pac", "bert-tiny"],
        "epochs": 1,
        "max_tokens": 16,
        "accuracy_only": True,
        "device": "cpu",
    }
    remote_run = fnd.bench(**settings, cluster=cluster.scheduler_address, out="remote")
    assert "was lost" in capsys.readouterr().err
    assert remote_run.results.select("protocol", "status").rows() == [*[("fair", "ok")] * 4, ("truncated", "ok")]
    assert remote_run.predictions.equals(fnd.bench(**settings, out="local").predictions)


def test_timed_cells_run_exclusively_and_failures_are_reported(cluster, disabled_report, tmp_path):
    def hold_exclusive_lock():
        (tmp_path / "lock").touch(exist_ok=False)
        time.sleep(1.5)
        (tmp_path / "lock").unlink()

    def raise_error():
        raise RuntimeError("injected")

    callbacks = {
        "exclusive-1": hold_exclusive_lock,
        "exclusive-2": hold_exclusive_lock,
        "hanging": lambda: time.sleep(600),
        "raising": raise_error,
    }
    models = [{"name": name, "model": create_stub_model(callback)} for name, callback in callbacks.items()]
    cluster.wait_for_workers(2)
    run = fnd.bench(datasets="sample", models=models, cluster=cluster.scheduler_address, time_limit=5)
    assert run.results["status"].to_list() == ["ok", "ok", "failed", "failed"]
    assert run.results["train_seconds"][0] >= 1.5
    assert "in raise_error" in (run.folder / "tracebacks" / f"{run.results['cell_id'][3]}.txt").read_text()


def test_worker_with_different_package_version_is_rejected(cluster, monkeypatch):
    machine = describe_local_machine(None)
    client_machine = machine.model_copy(update={"packages": machine.packages | {"gensim": "0"}})
    monkeypatch.setattr("fnd.runner.executors.dask.describe_local_machine", lambda gpu_name: client_machine)
    with pytest.raises(fnd.InputError, match="has gensim"):
        fnd.bench(datasets="sample", models="majority", cluster=cluster.scheduler_address)
    assert not Path("reports").exists()


def test_gpu_task_is_assigned_only_to_a_worker_with_a_free_gpu():
    def create_task(model_name, device):
        return Task((Cell("sample", "fair", ModelSpec.model_validate(model_name), 0),), device)

    def create_node(core_id, gpu_name, gpu_uuid="0"):
        return Node(str(core_id), describe_local_machine(gpu_name), "host", frozenset([core_id]), gpu_uuid)

    cpu_task = create_task("bow+pac", "cpu")
    gpu_task, running_gpu_task = create_task("bert-tiny", "cuda"), create_task("bert-base", "cuda")
    assert select_task(create_node(0, None), [gpu_task], {}) is None
    assert select_task(create_node(0, None), [gpu_task, cpu_task], {}) is cpu_task
    assert select_task(create_node(1, "A"), [cpu_task, gpu_task], {}) is gpu_task
    assignments = {running_gpu_task: create_node(1, "A")}
    assert select_task(create_node(2, "A"), [gpu_task], assignments) is None
    assert select_task(create_node(2, "A", gpu_uuid="1"), [gpu_task], assignments) is gpu_task


def test_remote_job_has_the_allocator_and_thread_variables_of_a_local_job(cluster, disabled_report):
    class EnvironmentProbe:
        def fit(self, train, valid):
            pass

        def scores(self, texts):
            return np.zeros((len(texts), 2))

        def details(self):
            return {name: value for name, value in os.environ.items() if name.startswith("MALLOC") or "THREADS" in name}

    with cluster.get_client() as client:
        assert all(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values())
    remote_variables, local_variables = (
        json.loads(fnd.bench(datasets="sample", models=EnvironmentProbe(), cluster=address).details["json"][0])["own"]
        for address in (cluster.scheduler_address, None)
    )
    assert remote_variables == local_variables
    assert "MALLOC_TRIM_THRESHOLD_" not in remote_variables
