"""The interface of an executor, and the steps that all executors share."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fnd.experiments.limits import Limits
from fnd.runner.job import Job, JobRunner
from fnd.runner.process import Worker
from fnd.runner.tasks import Failure, JobOutcome, Task
from fnd.storage.schema import Machine

_PREPARATION_TIMEOUT_SECONDS = 120  # added to a time limit for starting a process and importing libraries

type Completions = Generator[tuple[Task, JobOutcome, Machine]]


@dataclass(frozen=True)
class ExecutionContext:
    """The directory and callbacks that a run passes to `Executor.run_jobs`.

    Attributes:
        checkpoint_root: The local directory for each fit's checkpoints, and for what fits share.
        report_start: Called, from any thread, when a task starts.
        wait_until_idle: Blocks while the run does background work on this machine. Called before a timed fit.
    """

    checkpoint_root: Path
    report_start: Callable[[Task], None] = lambda task: None
    wait_until_idle: Callable[[], None] = lambda: None


class Executor(ABC):
    """Decides where and when jobs run. Nothing else may run on the cores of a task that `needs_all_cores`.

    Attributes:
        machine: This machine.
        limits: Apply to each job.
        shares_files: Whether a job can reuse the features and the fits of earlier ones.
    """

    shares_files = True

    def __init__(self, machine: Machine, limits: Limits) -> None:
        self.machine, self.limits = machine, limits

    @property
    def gpu_device(self) -> str | None:
        """The device of the models that can use a GPU, or None if they get none."""
        return self.machine.gpu_device

    @property
    def memory_gb(self) -> float:
        """The maximum memory available to a job, ignoring `limits`."""
        return self.machine.memory_gb * 2**30 / 1e9

    @abstractmethod
    def run_jobs(self, tasks: Sequence[Task], context: ExecutionContext) -> Completions:
        """Yield each task when it ends, with its outcome and the machine that ran it. In `tasks`, each follows its stages.

        Checkpoints stay until the caller, which stores the outcome, resumes the generator. Closing it stops all jobs.
        """

    def close(self) -> None:
        """Release any connection."""
        return None


def run_job_on_worker(
    worker: Worker,
    job: Job,
    limits: Limits,
    wait_until_idle: Callable[[], None] = lambda: None,
    method: Callable[[JobRunner, Job], Any] = JobRunner.run_job,
) -> JobOutcome:
    """Prepare the process of `worker`, and call `method` on `job` within `limits`. Preparation is not counted as time."""

    def prepare_and_run_job() -> Any:
        time_limit = limits.time_limit and limits.time_limit + _PREPARATION_TIMEOUT_SECONDS
        worker.set_limits(limits.model_copy(update={"time_limit": time_limit}))
        for factory, specs in job.list_preparations():
            worker.call_method(JobRunner, JobRunner.prepare_process, factory, specs)
        if job.is_timed:
            wait_until_idle()
        worker.set_limits(limits)
        return worker.call_method(JobRunner, method, job)

    return capture_failure(prepare_and_run_job)


def capture_failure(function: Callable[[], JobOutcome]) -> JobOutcome:
    """Return the result of `function`, or what it raises as a `Failure`. An interrupt propagates."""
    try:
        return function()
    except (Exception, SystemExit) as error:
        return Failure.from_exception(error)


def delete_checkpoints(directory: Path) -> None:
    """Delete a fit's checkpoint directory, and its parent once that is empty."""
    shutil.rmtree(directory, ignore_errors=True)
    if directory.parent.is_dir() and not any(directory.parent.iterdir()):
        shutil.rmtree(directory.parent, ignore_errors=True)
