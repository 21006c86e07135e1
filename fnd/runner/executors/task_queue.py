"""The order in which concurrent workers take untimed tasks."""

import threading
from collections.abc import Hashable, Mapping

from fnd.models.factory import ResourceEstimate
from fnd.runner.tasks import Task


class TaskQueue:
    """A thread-safe queue in which tasks that share work wait for the quickest of them, which computes that work.

    The others then go to any free worker, longest first. They precede the next group, so that the shared files of few
    groups exist at once. Groups start with the longest first task, since no other worker can help with that one.
    """

    def __init__(self, estimates: Mapping[Task, ResourceEstimate | None]) -> None:
        self._seconds = {task: estimate.seconds if estimate else 0 for task, estimate in estimates.items()}
        groups: dict[Hashable, list[Task]] = {}
        for task in sorted(self._seconds, key=self._seconds.__getitem__):
            groups.setdefault(task.work_keys[0] or task, []).append(task)
        self._waiting_tasks = {group[0]: group[1:] for group in groups.values()}
        self._first_tasks = list(self._waiting_tasks)
        self._unblocked_tasks: list[Task] = []
        self._condition = threading.Condition()

    def take_task(self) -> Task | None:
        """Block until a task may start, and return it. Return None if no task is left."""
        with self._condition:
            self._condition.wait_for(
                lambda: self._unblocked_tasks or self._first_tasks or not any(self._waiting_tasks.values())
            )
            if not (tasks := self._unblocked_tasks or self._first_tasks):
                return None
            task = max(tasks, key=self._seconds.__getitem__)
            tasks.remove(task)
            return task

    def finish_task(self, task: Task) -> None:
        """Unblock the tasks that wait for `task`."""
        with self._condition:
            self._unblocked_tasks += self._waiting_tasks.pop(task, ())
            self._condition.notify_all()

    def discard_tasks(self) -> None:
        """Drop the tasks that have not started."""
        with self._condition:
            self._waiting_tasks, self._first_tasks, self._unblocked_tasks = {}, [], []
            self._condition.notify_all()
