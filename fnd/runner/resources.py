"""Estimating a cell's time and memory on this machine."""

import timeit
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from fnd.models.factory import MachineSpeed, ResourceEstimate, Workload
from fnd.runner.planning.plan import Cell
from fnd.runner.process import Worker
from fnd.runner.profiling import BATCH_TEXT_COUNT, LATENCY_TEXT_COUNT, time_reference_workload
from fnd.runner.tasks import Task

_REFERENCE_WORKLOAD_MS = 7.5  # on the machine that the factories' constants come from


def estimate_cell(cell: Cell, speed: MachineSpeed | None = None, reuses_fit: bool = False) -> ResourceEstimate | None:
    """Return the estimate of a cell's factory, if it has one. By default, `speed` is the reference machine's.

    The memory is at least that of any stage. The time excludes the fits of stages, and is by default that of their
    predictions.
    """
    if cell.split is None:
        return None
    fit_count, is_timed = (0, cell.is_profiled) if reuses_fit else (cell.model.grid_size, cell.is_timed)
    workload = Workload(
        cell.split.text_bytes, fit_count, is_timed, LATENCY_TEXT_COUNT, BATCH_TEXT_COUNT, speed or MachineSpeed()
    )
    estimate = cell.model.factory.estimate_resources(cell.model, workload)
    stage_estimates = list(filter(None, (estimate_cell(stage, speed, reuses_fit=True) for stage in cell.stage_cells)))
    if not stage_estimates:
        return estimate
    largest_estimate = max(filter(None, (estimate, *stage_estimates)), key=lambda estimate: estimate.memory_gb)
    seconds = estimate.seconds if estimate else sum(estimate.seconds for estimate in stage_estimates)
    return replace(largest_estimate, seconds=seconds, shared_seconds=estimate.shared_seconds if estimate else 0)


def estimate_seconds_by_cell(
    tasks: Sequence[Task], speeds_by_device: Mapping[str, MachineSpeed], shares_files: bool = True
) -> dict[Cell, float]:
    """Return the time that each cell adds to a run of `tasks`. Shared work counts for the first cell that needs it.

    A cell without an estimate is left out. Without `shares_files`, only the fits within one task share work.
    """
    seconds_by_cell: dict[Cell, float] = {}
    finished_keys: set[Hashable] = set()

    def estimate_fit_seconds(task: Task) -> float | None:
        stage_seconds = [
            estimate_fit_seconds(stage) for stage in task.stage_tasks if stage.fit_key not in finished_keys
        ]
        seconds = None
        if estimate := estimate_cell(task.first_cell, speeds_by_device[task.device]):
            work_keys = list(filter(None, task.work_keys))
            reuse_count = len(work_keys) - len(set(work_keys) - finished_keys)
            seconds = estimate.seconds - reuse_count * estimate.shared_seconds + sum(filter(None, stage_seconds))
        finished_keys.update(task.work_keys, [task.fit_key])
        return seconds

    for task in tasks:
        if not shares_files:
            finished_keys.clear()
        for cell in task.tested_splits:
            if cell is task.first_cell:
                seconds = estimate_fit_seconds(task)
            else:
                estimate = estimate_cell(cell, speeds_by_device[task.device], reuses_fit=True)
                seconds = estimate.seconds if estimate else None
            if seconds is not None:
                seconds_by_cell[cell] = seconds
    return seconds_by_cell


def measure_machine_speed(thread_count: int, device: str | None) -> MachineSpeed:
    """Time Python on this machine and, unless `device` is None, a matrix product there."""
    python_slowdown = time_reference_workload() / _REFERENCE_WORKLOAD_MS
    if device is None:
        return MachineSpeed(python_slowdown)
    with Worker(thread_count) as worker:
        return MachineSpeed(python_slowdown, worker.call_function(measure_flops, device))


def measure_flops(device: str) -> float:
    """Return the FLOP/s that `device` reaches in one large matrix product, at the precision that fnd trains in."""
    import torch

    from fnd.models.transformer.devices import activate_device, select_dtype

    row_count, dtype = 2_048 if device == "cpu" else 32_768, select_dtype(activate_device(device))
    left_matrix, right_matrix = (torch.randn(size, 768, device=device).to(dtype) for size in (row_count, 3_072))
    matmul_seconds = min(timeit.repeat(lambda: (left_matrix @ right_matrix.T)[0, 0].item(), number=1, repeat=12))
    return 2 * row_count * 768 * 3_072 / matmul_seconds
