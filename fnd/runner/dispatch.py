"""Choosing an executor, and sending a plan's cells to it."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from fnd.config import translate_validation_errors
from fnd.errors import InputError, format_argument
from fnd.experiments.limits import Limits
from fnd.logging_utils import logger
from fnd.models.factory import MachineSpeed
from fnd.models.spec import ModelSpec
from fnd.runner.executors.base import ExecutionContext, Executor
from fnd.runner.executors.dask import DaskExecutor
from fnd.runner.executors.local import LocalExecutor
from fnd.runner.machine import check_device, describe_local_machine, find_gpu
from fnd.runner.planning.plan import Cell, Plan
from fnd.runner.progress import ProgressLogger
from fnd.runner.resources import estimate_cell, measure_machine_speed
from fnd.runner.scoring import Scorer
from fnd.runner.tasks import CellResult, Failure, group_cells_into_tasks
from fnd.storage.codes import ReasonCode

CHECKPOINT_DIRECTORY_NAME = "checkpoints"
_MIN_ENFORCED_MEMORY_GB = 4  # smaller estimates are too rough to skip a cell for


@contextmanager
def open_executor(
    device: str | None,
    models: Iterable[ModelSpec],
    cluster: str | None = None,
    time_limit: float | str | None = None,
    memory_limit: float | str | None = None,
) -> Iterator[Executor]:
    """Yield the executor for this machine or for `cluster`. It looks for a GPU only if one of `models` can use it.

    Raises:
        InputError: The device or a limit is invalid, or the cluster or a required GPU cannot be used.
    """
    device, uses_gpu = check_device(device), any(model.traits.uses_gpu for model in models)
    with translate_validation_errors("Bad limit"):
        limits = Limits.model_validate({"time_limit": time_limit, "memory_limit": memory_limit})
    if cluster is not None and device == "mps":
        raise InputError(
            f"{format_argument('device', 'mps')} runs on this machine only. Leave out {format_argument('cluster')}."
        )
    executor: Executor
    if cluster is None:
        executor = LocalExecutor(describe_local_machine(find_gpu(device, uses_gpu)), limits)
    else:
        executor = DaskExecutor(cluster, device, uses_gpu, limits)
    with closing(executor):
        yield executor


def skip_cells_exceeding_memory(plan: Plan, executor: Executor) -> Plan:
    """Give a skip reason to each cell whose estimate has a `memory_cause` and exceeds the available memory."""
    available_gb = min(executor.memory_gb, executor.limits.memory_limit or executor.memory_gb)

    def skip_oversized_cell(cell: Cell) -> Cell:
        estimate = estimate_cell(cell) if cell.is_runnable else None
        if not (cell.split and estimate and estimate.memory_cause):
            return cell
        if estimate.memory_gb <= max(available_gb, _MIN_ENFORCED_MEMORY_GB):
            return cell
        return replace(
            cell,
            skip_reason=f"On {len(cell.split.train):,} train rows it would need about {estimate.memory_gb:,.0f} GB, "
            f"because {estimate.memory_cause}, and there are {available_gb:.0f} GB. Use "
            f"{format_argument('train_rows')}, or a linear model on words.",
        )

    return replace(plan, cells=tuple(map(skip_oversized_cell, plan.cells)))


def execute_cells(
    cells: Sequence[Cell], executor: Executor, scorer: Scorer, working_directory: Path, save_models: bool = False
) -> Generator[list[CellResult]]:
    """Yield the results of the cells that need no fit, and then those of each fit as it ends.

    Checkpoints go under `working_directory`. With `save_models`, so does each fitted model, in a numbered directory.
    """
    if results := [_create_result_without_fit(cell, executor) for cell in cells if not cell.needs_fit]:
        yield results
    tasks = group_cells_into_tasks([cell for cell in cells if cell.needs_fit], executor.gpu_device)
    if save_models:
        tasks = [replace(task, save_directory=working_directory / str(index)) for index, task in enumerate(tasks)]

    def measure_cpu_speed() -> MachineSpeed:
        if isinstance(executor, DaskExecutor):  # this machine says nothing about the workers
            return MachineSpeed()
        scorer.wait_until_idle()
        return measure_machine_speed(executor.machine.threads, "cpu")

    progress = ProgressLogger(tasks, executor.shares_files, measure_cpu_speed)
    context = ExecutionContext(
        working_directory / CHECKPOINT_DIRECTORY_NAME, progress.report_start, scorer.wait_until_idle
    )
    with closing(executor.run_jobs(tasks, context)) as completions:
        for task, outcome, machine in completions:
            progress.report_end(task)
            if isinstance(outcome, Failure):
                logger.warning(f"  {task.first_cell.model.name} {outcome.status}: {outcome.reason}")
            yield task.list_results(outcome, machine)


def _create_result_without_fit(cell: Cell, executor: Executor) -> CellResult:
    outcome = cell.precomputed_output or Failure(ReasonCode.UNAVAILABLE, str(cell.skip_reason))
    return CellResult(cell, executor.machine, outcome)
