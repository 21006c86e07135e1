"""Logging a run's progress and its estimated remaining time."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from fnd.logging_utils import format_duration, logger
from fnd.models.factory import MachineSpeed
from fnd.runner.resources import estimate_seconds_by_cell
from fnd.runner.tasks import Task

_DEFAULT_TASK_SECONDS = 10.0
# On a GPU, a small encoder takes nearly as long as a large one, so one factor could not correct a CPU's estimates.
_SPEEDS_BY_DEVICE = {"cpu": MachineSpeed(), "cuda": MachineSpeed(flops=3e14), "mps": MachineSpeed()}
_MIN_PROBED_SECONDS = 300  # timing the CPU takes seconds, which only a long fit justifies


class ProgressLogger:
    """The remaining time is the sum of the estimates, each corrected by the finished tasks of its category.

    CPUs differ severalfold in matrix products, so a long neural task on one is scaled by `measure_cpu_speed()`.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        shares_files: bool = True,
        measure_cpu_speed: Callable[[], MachineSpeed] = MachineSpeed,
    ) -> None:
        self._task_count, self._lock = len(tasks), threading.Lock()
        self._remaining_estimates: dict[Task, float] = {}
        self._categories: dict[Task, tuple[str, str]] = {}
        seconds_by_cell = estimate_seconds_by_cell(tasks, _SPEEDS_BY_DEVICE, shares_files)
        neural_cells = (task.first_cell for task in tasks if task.traits.uses_gpu and task.device == "cpu")
        if sum(seconds_by_cell.get(cell, 0) for cell in neural_cells) >= _MIN_PROBED_SECONDS:
            speeds_by_device = _SPEEDS_BY_DEVICE | {"cpu": measure_cpu_speed()}
            seconds_by_cell = estimate_seconds_by_cell(tasks, speeds_by_device, shares_files)
        for task in tasks:
            seconds, model = seconds_by_cell.get(task.first_cell), task.first_cell.model
            self._remaining_estimates[task] = seconds or _DEFAULT_TASK_SECONDS
            self._categories[task] = model.name if seconds is None else model.family, task.device
        self._start_times: dict[Task, float] = {}
        self._actual_seconds: dict[tuple[str, str], float] = defaultdict(float)
        self._estimated_seconds: dict[tuple[str, str], float] = defaultdict(float)
        self._max_concurrency = 1

    def report_start(self, task: Task) -> None:
        """Log that `task` starts."""
        cell = task.first_cell
        with self._lock:
            self._start_times[task] = time.monotonic()
            running_count = sum(started_task in self._remaining_estimates for started_task in self._start_times)
            self._max_concurrency = max(self._max_concurrency, running_count)
            remaining_seconds = self._estimate_remaining_seconds()
            remaining_time_text = (
                "" if remaining_seconds is None else f", about {format_duration(remaining_seconds)} left"
            )
            logger.info(
                f"[{len(self._start_times)}/{self._task_count}{remaining_time_text}] "
                f"{cell.paper or cell.dataset}, {cell.protocol}, {cell.model.name}, seed {cell.seed}"
            )

    def report_end(self, task: Task) -> None:
        """Record how long `task` took."""
        with self._lock:
            self._actual_seconds[self._categories[task]] += time.monotonic() - self._start_times[task]
            self._estimated_seconds[self._categories[task]] += self._remaining_estimates.pop(task)

    def _estimate_remaining_seconds(self) -> float | None:
        """GPUs differ widely, so there is no estimate until a task of each category on one has ended."""
        correction_factors = {
            key: self._actual_seconds[key] / estimate for key, estimate in self._estimated_seconds.items()
        }
        if any(
            task.device != "cpu" and self._categories[task] not in correction_factors
            for task in self._remaining_estimates
        ):
            return None
        corrected_seconds = (
            estimated_seconds * correction_factors.get(self._categories[task], 1)
            for task, estimated_seconds in self._remaining_estimates.items()
        )
        return sum(corrected_seconds) / self._max_concurrency
