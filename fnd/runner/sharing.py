"""The files through which the jobs of one machine share features and fits, and their lifetimes."""

import shutil
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self
from uuid import uuid4

import xxhash

from fnd.runner.job import Job
from fnd.runner.shared_work import SharedDirectory
from fnd.runner.tasks import Failure, JobOutcome, Task
from fnd.storage.codes import Status
from fnd.storage.schema import Machine

_SHARED_DIRECTORY_NAME, _FITS_DIRECTORY_NAME = "shared", "fits"


class SharedStorage:
    """Gives jobs their directories under `checkpoint_root`, and deletes each when its last reader has ended.

    After an interruption or an error, only the fits of savable stages stay, for the resumed run. Pickles go to a
    directory with a random name, so that a run never unpickles a file that it found in its output directory.
    """

    def __init__(self, tasks: Sequence[Task], checkpoint_root: Path, machine: Machine) -> None:
        self._checkpoint_root, self._machine = checkpoint_root, machine
        shared_root = checkpoint_root / _SHARED_DIRECTORY_NAME
        self._fits_root, self._pickle_root = shared_root / _FITS_DIRECTORY_NAME, shared_root / uuid4().hex
        self._paths_by_task = {task: list(self._list_paths(task)) for task in tasks}
        self._use_counts = Counter(path for paths in self._paths_by_task.values() for path in paths)
        self._failures_by_fit_key: dict[Hashable, Failure] = {}

    def __enter__(self) -> Self:
        delete_shared_files(self._checkpoint_root, keep_fits=True)
        return self

    def __exit__(self, *exception_info: object) -> None:
        delete_shared_files(self._checkpoint_root, keep_fits=True)

    def create_job(self, task: Task) -> Job:
        """Return the job of `task`, with its checkpoint directory and its shared directories."""
        return self._add_directories(task.create_job(self._get_checkpoint_path(task)), task)

    def find_stage_failure(self, task: Task) -> Failure | None:
        """Return the outcome of `task` if one of its stages has ended without a fit."""
        for stage_task in task.list_nested_tasks()[:-1]:
            if failure := self._failures_by_fit_key.get(stage_task.fit_key):
                return failure.propagate_from_stage(stage_task.first_cell.model.name)
        return None

    def record_outcome(self, task: Task, outcome: JobOutcome) -> None:
        """Note a failure for the tasks that build on `task`. Call this before any of them starts."""
        if isinstance(outcome, Failure):
            self._failures_by_fit_key[task.fit_key] = outcome

    def release_files(self, task: Task, outcome: JobOutcome) -> None:
        """Delete what only `task` needed, once its `outcome` is stored. A failed task keeps its checkpoints and stages."""
        has_failed = isinstance(outcome, Failure) and outcome.status is Status.FAILED
        for path in self._paths_by_task[task]:
            if has_failed and path.parent == self._fits_root:
                continue
            self._use_counts[path] -= 1
            if not self._use_counts[path]:
                shutil.rmtree(path, ignore_errors=True)
        if not isinstance(outcome, Failure):
            shutil.rmtree(self._get_checkpoint_path(task), ignore_errors=True)

    def _add_directories(self, job: Job, task: Task) -> Job:
        return replace(
            job,
            fit_directory=self._create_shared_directory(self._get_fit_path(task)),
            work_directories=[
                self._create_shared_directory(path) if path else None for path in self._list_work_paths(task)
            ],
            stages=tuple(
                self._add_directories(stage_job, stage_task)
                for stage_job, stage_task in zip(job.stages, task.stage_tasks, strict=True)
            ),
        )

    def _create_shared_directory(self, path: Path) -> SharedDirectory:
        return SharedDirectory(path, is_needed_later=self._use_counts[path] > 1)

    def _list_paths(self, task: Task) -> Iterator[Path]:
        for nested_task in task.list_nested_tasks():
            yield self._get_fit_path(nested_task)
            yield from filter(None, self._list_work_paths(nested_task))

    def _list_work_paths(self, task: Task) -> list[Path | None]:
        return [self._pickle_root / _hash_key(key) if key else None for key in task.work_keys]

    def _get_fit_path(self, task: Task) -> Path:
        root = self._fits_root if task.traits.can_save else self._pickle_root
        return root / _hash_key((task.fit_key, task.device, self._machine.name, sorted(self._machine.versions.items())))

    def _get_checkpoint_path(self, task: Task) -> Path:
        return self._checkpoint_root / task.get_checkpoint_name(self._machine)


def share_work_within_job(job: Job, root: Path) -> Job:
    """Return `job` with work directories under `root` for the points of a grid that have the same cache key."""
    keys = [job.factory.get_cache_key(spec, job.context.seed) for _, spec in job.candidates]
    return replace(
        job,
        work_directories=[
            None if key is None else SharedDirectory(root / _hash_key(key), keys.count(key) > 1) for key in keys
        ],
        stages=tuple(share_work_within_job(stage_job, root) for stage_job in job.stages),
    )


def delete_shared_files(checkpoint_root: Path, keep_fits: bool) -> None:
    """Delete the shared files under `checkpoint_root`, and then the directories that this leaves empty."""
    shared_root = checkpoint_root / _SHARED_DIRECTORY_NAME
    fits_root = shared_root / _FITS_DIRECTORY_NAME
    for path in list(shared_root.glob("*")):
        if not (keep_fits and path == fits_root):
            shutil.rmtree(path, ignore_errors=True)
    for path in (fits_root, shared_root, checkpoint_root):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _hash_key(key: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(key).encode())
