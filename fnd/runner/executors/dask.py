"""Running jobs on the workers of a Dask scheduler. No disk is shared: a job carries its rows.

fnd assigns tasks to workers, and retries them, itself. Dask's `resources` would have to be declared when a worker
starts, and cannot say that two workers share cores; its `retries` would move a timed task to any worker.
"""

import multiprocessing
import os
import socket
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle

from fnd.data.download import get_cache_directory
from fnd.errors import InputError, format_argument
from fnd.experiments.limits import Limits
from fnd.logging_utils import logger
from fnd.runner.executors.base import Completions, ExecutionContext, Executor, delete_checkpoints, run_job_on_worker
from fnd.runner.machine import describe_local_machine, find_gpu
from fnd.runner.process import Worker
from fnd.runner.sharing import share_work_within_job
from fnd.runner.tasks import Failure, JobOutcome, Task
from fnd.storage.codes import ReasonCode
from fnd.storage.schema import Machine

_MAX_ATTEMPT_COUNT = 3
_CONNECT_TIMEOUT_SECONDS = 15
_REFRESH_INTERVAL_SECONDS = 1  # the polling interval for new and lost workers


@dataclass(frozen=True)
class Node:
    """A Dask worker. `gpu_uuid` distinguishes a host's GPUs, and `gpu_error` says why its torch cannot use one."""

    address: str
    machine: Machine
    host: str
    cores: frozenset[int]
    gpu_uuid: str | None
    gpu_error: str | None = None

    def has_common_cores(self, other: Node) -> bool:
        """Tell whether this worker and `other` have a CPU core of one host in common."""
        return self.host == other.host and bool(self.cores & other.cores)


class DaskExecutor(Executor):
    """Gives each worker one task at a time. The constructor connects, and waits for the first worker.

    Args:
        address: The scheduler's address.
        device: `auto`, `cpu` or `cuda`.
        uses_gpu: Whether any model of the run can use a GPU.
        limits: Apply to each job.

    Raises:
        InputError: Dask is not installed, no scheduler answers, or a worker has other package versions.
    """

    shares_files = False

    def __init__(self, address: str, device: str, uses_gpu: bool, limits: Limits) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError(f"{format_argument('cluster')} needs Dask. Run `pip install distributed`.") from error
        try:
            self.client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Check {format_argument('cluster')}."
            ) from error
        super().__init__(describe_local_machine(None), limits)
        self._needs_gpu_detection = device != "cpu" and uses_gpu
        self.nodes: dict[str, Node] = {}
        try:
            if not self._refresh_nodes():
                logger.info("Waiting for the cluster's first worker.")
            while not self._refresh_nodes():
                self.client.wait_for_workers(1)
        except BaseException:
            self.client.close()
            raise
        self._has_gpu = device == "cuda" or any(node.machine.gpu for node in self.nodes.values())
        if self._needs_gpu_detection and not self._has_gpu:
            logger.info(
                "No worker has a GPU so far, so encoders will train on CPUs. To wait for a GPU, pass "
                f"{format_argument('device', 'cuda')}."
            )

    @property
    def gpu_device(self) -> str | None:
        return "cuda" if self._has_gpu else None

    @property
    def memory_gb(self) -> float:
        return float("inf")  # a larger worker may join

    def close(self) -> None:
        """Leave the cluster running. Running tasks stop."""
        self.client.close()

    def run_jobs(self, tasks: Sequence[Task], context: ExecutionContext) -> Completions:
        """The task of a lost worker returns to the front of the queue."""
        queue, attempt_counts, was_idle = list(tasks), Counter[Task](), False
        assignments: dict[Task, Node] = {}
        futures: dict[Task, Any] = {}
        while queue or futures:
            self._refresh_nodes()
            for task, future in list(futures.items()):
                if not future.done() and assignments[task].address in self.nodes and future.status != "lost":
                    continue
                node = assignments.pop(task)
                outcome = self._fetch_outcome(node, futures.pop(task))
                attempt_counts[task] += 1
                if outcome is None and attempt_counts[task] < _MAX_ATTEMPT_COUNT:
                    logger.warning(f"The worker {node.address} was lost. Its cell will run again.")
                    queue.insert(0, task)
                else:
                    failure = Failure(ReasonCode.ERROR, f"Its worker was lost {_MAX_ATTEMPT_COUNT} times.")
                    yield task, outcome or failure, node.machine
            for node in self.nodes.values():
                if next_task := select_task(node, queue, assignments):
                    queue.remove(next_task)
                    context.report_start(next_task)
                    if next_task.is_timed:  # the worker may be on this host
                        context.wait_until_idle()
                    assignments[next_task], futures[next_task] = node, self._submit_task(next_task, node)
            if queue and not futures and not was_idle:
                logger.info(
                    "Waiting for a worker with a GPU." if queue[0].device == "cuda" else "Waiting for a worker."
                )
            was_idle = not futures
            if futures:
                _wait_for_any_future(self.client, list(futures.values()))
            elif queue:
                time.sleep(_REFRESH_INTERVAL_SECONDS)

    def _submit_task(self, task: Task, node: Node) -> Any:
        import dask

        pickled_job = cloudpickle.dumps(task.create_job(Path(task.get_checkpoint_name(node.machine))))
        thread_count = node.machine.threads
        if not (task.needs_all_cores or task.device == "cuda"):
            thread_count = max(1, thread_count // sum(map(node.has_common_cores, self.nodes.values())))
        arguments = (pickled_job, thread_count, task.traits.retains_freed_memory, self.limits)
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.client.submit(_run_job_on_dask_worker, *arguments, workers=[node.address], pure=False)

    def _fetch_outcome(self, node: Node, future: Any) -> JobOutcome | None:
        """Return a future's outcome, or None if its worker is lost before it has sent that."""
        from distributed import KilledWorker

        while node.address in self._refresh_nodes() and future.status in ("finished", "error"):
            try:
                outcome: JobOutcome = future.result(timeout=2 * _REFRESH_INTERVAL_SECONDS)
                return outcome
            except TimeoutError:
                continue
            except KilledWorker:
                break
            except Exception as error:
                failure = Failure.from_exception(error)
                return replace(failure, reason=f"On the worker: {failure.reason}")
        future.cancel()
        return None

    def _refresh_nodes(self) -> dict[str, Node]:
        try:
            addresses = self.client.nthreads()
            new_addresses = [address for address in addresses if address not in self.nodes]
            new_nodes = {}
            if new_addresses:
                new_nodes = self.client.run(
                    _describe_node, self._needs_gpu_detection, workers=new_addresses, on_error="return"
                )
        except Exception as error:  # Dask has many exception types for a closed connection
            raise InputError(f"The Dask scheduler was lost ({error}). Repeat the command to resume.") from error
        self.nodes = {address: node for address, node in self.nodes.items() if address in addresses}
        for address, node in new_nodes.items():
            if isinstance(node, OSError):  # the worker disconnected during the call
                continue
            if not isinstance(node, Node):
                raise InputError(f"The worker {address} cannot run fnd ({node}). Install the same fnd there.")
            for package, expected_version in self.machine.versions.items():
                if (actual_version := node.machine.versions.get(package)) != expected_version:
                    raise InputError(
                        f"The worker {address} has {package} {actual_version}, not {expected_version}. Install the same version."
                    )
            if node.gpu_error:
                logger.warning(f"On the worker {address}, {node.gpu_error}")
            self.nodes[address] = node
        return self.nodes


def select_task(node: Node, queue: Sequence[Task], assignments: Mapping[Task, Node]) -> Task | None:
    """Return the first task that `node` may start given the running `assignments`, preferring those that need a GPU."""
    colocated_tasks = [task for task, busy_node in assignments.items() if busy_node.has_common_cores(node)]
    if node in assignments.values() or any(task.needs_all_cores for task in colocated_tasks):
        return None
    has_free_gpu = node.machine.gpu is not None and not any(
        task.device == "cuda" and (busy_node.host, busy_node.gpu_uuid) == (node.host, node.gpu_uuid)
        for task, busy_node in assignments.items()
    )

    def can_start_task(task: Task) -> bool:
        return (has_free_gpu or task.device != "cuda") and not (task.needs_all_cores and colocated_tasks)

    return min(filter(can_start_task, queue), key=lambda task: task.device != "cuda", default=None)


def _wait_for_any_future(client: Any, futures: Sequence[Any]) -> None:
    from distributed import wait

    with client.as_current(), suppress(TimeoutError, CancelledError):
        wait(futures, timeout=_REFRESH_INTERVAL_SECONDS, return_when="FIRST_COMPLETED")


def _describe_node(needs_gpu_detection: bool, dask_worker: Any) -> Node:
    core_ids = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    machine = describe_local_machine(find_gpu("auto", needs_gpu_detection))
    gpu_uuid = gpu_error = None
    if needs_gpu_detection:
        import torch

        from fnd.models.transformer.devices import activate_device, describe_unsupported_gpus

        gpu_error = describe_unsupported_gpus()
        if machine.gpu:  # by its UUID, since under Slurm every job has its GPU at index 0
            gpu_uuid = str(torch.cuda.get_device_properties(activate_device("cuda")).uuid)
    return Node(dask_worker.address, machine, socket.gethostname(), frozenset(core_ids), gpu_uuid, gpu_error)


def _run_job_on_dask_worker(
    pickled_job: bytes, thread_count: int, retain_freed_memory: bool, limits: Limits
) -> JobOutcome:
    """Run a job in a child process, as the local executor does. Checkpoints go to the worker's cache directory."""
    from distributed import get_worker
    from distributed.worker import thread_state

    multiprocessing.current_process().daemon = False  # Dask's workers are daemons, which may not start processes
    job, dask_task = cloudpickle.loads(pickled_job), get_worker().state.tasks[thread_state.key]
    checkpoint_directory = get_cache_directory() / "checkpoints" / job.checkpoint_directory
    job = replace(job, checkpoint_directory=checkpoint_directory)
    with TemporaryDirectory() as work_path, Worker(thread_count, retain_freed_memory) as worker:
        job = share_work_within_job(job, Path(work_path))
        worker.is_cancelled = lambda: dask_task.state not in ("executing", "long-running")
        outcome = run_job_on_worker(worker, job, limits)
    if not isinstance(outcome, Failure):
        delete_checkpoints(checkpoint_directory)
    return outcome
