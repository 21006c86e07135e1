"""Tasks, which group the cells that share a fit, and the result of a cell."""

import traceback
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl
import xxhash
from loky.process_executor import TerminatedWorkerError

from fnd.data.splits.split import Split
from fnd.data.texts import Texts
from fnd.errors import UnavailableError
from fnd.experiments.limits import LimitExceededError
from fnd.metrics.registry import METRICS
from fnd.models.base import Examples
from fnd.models.factory import ModelContext, ModelTraits
from fnd.runner.fitting import StageError
from fnd.runner.job import CellOutput, Job
from fnd.runner.planning.plan import Cell
from fnd.storage.codes import ReasonCode, Status, describe_stage_failure
from fnd.storage.schema import Machine

CHECKPOINT_INTERVAL_SECONDS = 120.0
_MAX_REASON_LENGTH = 300


@dataclass(frozen=True)
class Failure:
    """Why a cell has no result. `traceback` is set if an exception caused it."""

    code: ReasonCode
    reason: str
    traceback: str | None = None

    @classmethod
    def from_exception(cls, error: BaseException) -> Failure:
        """Describe what a job raised. An exception from a worker carries that process's traceback as its cause."""
        if isinstance(error, UnavailableError):
            return cls(ReasonCode.UNAVAILABLE, str(error))
        if isinstance(error, LimitExceededError):
            return cls(ReasonCode.ERROR, str(error))
        if not isinstance(error, TerminatedWorkerError):
            reason = " ".join(str(error).split())[:_MAX_REASON_LENGTH]
            reason = reason if isinstance(error, StageError) else f"{type(error).__name__}: {reason}"
        elif "SIGKILL" in str(error):  # loky gives the signal only in its message
            reason = "The process was killed, perhaps for lack of memory."
        else:
            reason = "The process crashed (segmentation fault)." if "SIGSEGV" in str(error) else "The process crashed."
        return cls(ReasonCode.ERROR, reason, "".join(traceback.format_exception(error)))

    def propagate_from_stage(self, stage_name: str) -> Failure:
        """Return the failure of a model whose stage has this failure."""
        return Failure(self.code, describe_stage_failure(stage_name, self.status, self.reason))

    @property
    def status(self) -> Status:
        """`failed` for an error, and otherwise `skipped`."""
        return Status.FAILED if self.code is ReasonCode.ERROR else Status.SKIPPED


type JobOutcome = Sequence[CellOutput] | Failure


@dataclass(frozen=True)
class CellResult:
    """A cell's outcome. `device` is None unless a fit was started, and `model_directory` unless it was to be saved."""

    cell: Cell
    machine: Machine
    outcome: CellOutput | Failure
    device: str | None = None
    model_directory: Path | None = None


@dataclass(frozen=True, eq=False)
class Task:
    """Cells that share a fit, with the timed ones first.

    Attributes:
        has_timed_dependent: Whether it is a stage of a timed task, which is charged its costs.
    """

    cells: tuple[Cell, ...]
    device: str
    save_directory: Path | None = None
    has_timed_dependent: bool = False

    @property
    def first_cell(self) -> Cell:
        """A cell that represents all of them, except in its test rows and its model's name."""
        return self.cells[0]

    @cached_property
    def traits(self) -> ModelTraits:
        """The traits of the model."""
        return self.first_cell.model.traits

    @property
    def needs_all_cores(self) -> bool:
        """The scheduling rule of every executor: nothing else may run on the cores of such a task."""
        return self.is_timed or (self.traits.is_exclusive and self.device == "cpu")

    @property
    def is_timed(self) -> bool:
        """Whether the costs of the fit are measured."""
        return self.first_cell.is_timed or self.has_timed_dependent

    @property
    def fit_id(self) -> str | None:
        """The ID of the train and validation rows."""
        return self.first_cell.split.fit_id if self.first_cell.split else None

    @property
    def fit_key(self) -> Hashable:
        """Equal for a task and any stage task that has the same fit."""
        return self.first_cell.fit_key

    @cached_property
    def work_keys(self) -> list[Hashable]:
        """For each point of the grid, a key that is equal for fits that share work, or None.

        A timed fit shares nothing with an untimed one, whose work may run beside other tasks.
        """
        cell = self.first_cell
        cache_keys = (spec.factory.get_cache_key(spec, cell.seed) for _, spec in cell.model.expand_grid())
        return [None if key is None else (self.fit_id, self.is_timed, self.device, key) for key in cache_keys]

    @cached_property
    def stage_tasks(self) -> list[Task]:
        """A task for each stage, which runs inside this one unless the run has stored its fit."""
        return [
            Task(
                (cell,),
                cell.get_device(None if self.device == "cpu" else self.device),
                has_timed_dependent=self.is_timed,
            )
            for cell in self.first_cell.stage_cells
        ]

    def list_nested_tasks(self) -> list[Task]:
        """Return the stage tasks at any depth, each before the task that builds on it, and lastly this task."""
        return [*(task for stage_task in self.stage_tasks for task in stage_task.list_nested_tasks()), self]

    @cached_property
    def tested_splits(self) -> dict[Cell, Split]:
        """The first cell for each test set. A later one, such as the end of a `curve` after `fair`, shares its output."""
        first_cell_by_split_id: dict[str, tuple[Cell, Split]] = {}
        for cell in self.cells:
            assert cell.split
            first_cell_by_split_id.setdefault(cell.split.split_id, (cell, cell.split))
        return dict(first_cell_by_split_id.values())

    def get_checkpoint_name(self, machine: Machine) -> str:
        """Return the checkpoint directory's name. It depends on `machine`, since times cannot be summed across hardware."""
        return xxhash.xxh3_64_hexdigest(self.first_cell.compute_id(machine, self.device).encode())

    def create_job(self, checkpoint_directory: Path | None) -> Job:
        """Return the `Job` that a worker runs for this task."""
        cell, splits = self.first_cell, list(self.tested_splits.values())
        profiled_split_ids = {cell.split.split_id for cell in self.cells if cell.split and cell.is_profiled}
        train, valid = create_examples(splits[0].train), create_examples(splits[0].valid)
        return Job(
            factory=cell.model.factory,
            candidates=cell.model.expand_grid(),
            context=ModelContext(cell.seed, splits[0].label_schema, self.device),
            metric=METRICS[cell.metric],
            handles_imbalance=cell.handles_imbalance,
            is_timed=self.is_timed,
            train=train,
            valid=valid,
            test_sets=tuple(Texts(split.test["text"]) for split in splits),
            checkpoint_directory=checkpoint_directory,
            checkpoint_interval=CHECKPOINT_INTERVAL_SECONDS,
            save_directory=self.save_directory,
            unprofiled_indices=frozenset(
                index for index, split in enumerate(splits) if split.split_id not in profiled_split_ids
            ),
            spec=cell.model,
            can_save=self.traits.can_save,
            stages=tuple(
                replace(task.create_job(None), train=train, valid=valid, test_sets=()) for task in self.stage_tasks
            ),
        )

    def list_results(self, outcome: JobOutcome, machine: Machine) -> list[CellResult]:
        """Return a result for each cell: `outcome` if it is a `Failure`, or else the output for the cell's test rows."""
        split_ids = [split.split_id for split in self.tested_splits.values()]
        return [
            CellResult(
                cell,
                machine,
                outcome
                if isinstance(outcome, Failure)
                else _restrict_output(outcome[split_ids.index(cell.split.split_id)], cell),
                self.device,
                self.save_directory,
            )
            for cell in self.cells
            if cell.split
        ]


def create_examples(part: pl.DataFrame) -> Examples:
    """Return the texts and labels of the train or validation `part`."""
    return Examples(Texts(part["text"]), part["label"].to_numpy())


def group_cells_into_tasks(cells: Sequence[Cell], gpu_device: str | None) -> list[Task]:
    """Group runnable cells by their fit, in an order that keeps shared files for a short time.

    Tasks on the same rows are adjacent, as are those among them that share work. A task follows its last stage.
    """
    groups: dict[Hashable, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(cell.fit_key, []).append(cell)
    tasks = [
        Task(tuple(sorted(group, key=lambda cell: not cell.is_timed)), group[0].get_device(gpu_device))
        for group in groups.values()
    ]
    timed_keys = {stage.fit_key for task in tasks if task.is_timed for stage in task.list_nested_tasks()[:-1]}
    tasks = [replace(task, has_timed_dependent=task.fit_key in timed_keys) for task in tasks]
    first_indices: dict[Hashable, int] = {}
    sort_keys: dict[Hashable, tuple[int, ...]] = {}
    for index, task in enumerate(tasks):
        group_keys = (task.fit_id, task.work_keys[0] or task)
        sort_keys[task.fit_key] = (*(first_indices.setdefault(key, index) for key in group_keys), index)

    def compute_sort_key(task: Task) -> tuple[int, ...]:
        stage_keys = [compute_sort_key(stage) for stage in task.list_nested_tasks()[:-1] if stage.fit_key in sort_keys]
        return (*max(stage_keys), sort_keys[task.fit_key][-1]) if stage_keys else sort_keys[task.fit_key]

    return sorted(tasks, key=compute_sort_key)


def _restrict_output(output: CellOutput, cell: Cell) -> CellOutput:
    """Drop the costs for an untimed cell, so that its row does not depend on the cells that share its fit."""
    return output if cell.is_timed else replace(output, measurements=output.measurements.drop_costs())
