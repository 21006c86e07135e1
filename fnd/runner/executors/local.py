"""Running jobs in child processes of this machine."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from queue import SimpleQueue

from fnd.runner.executors.base import Completions, ExecutionContext, Executor, capture_failure, run_job_on_worker
from fnd.runner.executors.task_queue import TaskQueue
from fnd.runner.forking import WorkerFactory
from fnd.runner.job import JobRunner
from fnd.runner.machine import list_gpu_ids
from fnd.runner.process import Worker
from fnd.runner.resources import estimate_cell
from fnd.runner.sharing import SharedStorage
from fnd.runner.tasks import Failure, JobOutcome, Task

_MEMORY_SAFETY_FACTOR = 2.5  # estimates are rough

type _TaskFunction = Callable[[Task, Worker], JobOutcome]


class LocalExecutor(Executor):
    """Tasks that need all cores or a GPU get a new process each. The others share a pool of processes.

    The caller runs between timed tasks, never during one.
    """

    def run_jobs(self, tasks: Sequence[Task], context: ExecutionContext) -> Completions:
        with (
            SharedStorage(tasks, context.checkpoint_root, self.machine) as storage,
            closing(self._run_tasks(tasks, context, storage)) as outcomes,
        ):
            for task, outcome in outcomes:
                storage.record_outcome(task, outcome)
                yield task, outcome, self.machine
                storage.release_files(task, outcome)

    def _run_tasks(
        self, tasks: Sequence[Task], context: ExecutionContext, storage: SharedStorage
    ) -> Generator[tuple[Task, JobOutcome]]:
        def run_task(task: Task, worker: Worker, method: Callable[..., object] = JobRunner.run_job) -> JobOutcome:
            context.report_start(task)
            return storage.find_stage_failure(task) or run_job_on_worker(
                worker, storage.create_job(task), self.limits, context.wait_until_idle, method
            )

        gpu_ids = list_gpu_ids() if self.gpu_device == "cuda" else []
        with closing(WorkerFactory(self.machine.threads)) as worker_factory:
            for group in _group_concurrent_tasks(tasks, len(gpu_ids)):
                if _is_pooled(task := group[0]):
                    yield from self._run_tasks_in_pool(group, run_task)
                elif task.device == "cuda" and len(gpu_ids) > 1:
                    yield from self._run_tasks_on_gpus(group, gpu_ids, partial(run_task, method=JobRunner.fit))
                else:
                    with worker_factory.create_worker(task) as worker:
                        outcome = run_task(task, worker)
                    yield task, outcome

    def _run_tasks_on_gpus(
        self, tasks: Sequence[Task], gpu_ids: Sequence[str], fit_task: _TaskFunction
    ) -> Iterator[tuple[Task, JobOutcome]]:
        """Fit one task on each GPU concurrently, and then profile them one by one, each with all cores."""
        workers = [
            Worker(self.machine.threads, task.traits.retains_freed_memory, gpu_id)
            for task, gpu_id in zip(tasks, gpu_ids, strict=False)
        ]
        with _open_thread_pool(workers) as pool:
            fit_outcomes = list(pool.map(fit_task, tasks, workers))
            for task, worker, outcome in zip(tasks, workers, fit_outcomes, strict=True):
                finish_job = partial(worker.call_method, JobRunner, JobRunner.profile_and_save_model)
                yield task, outcome if isinstance(outcome, Failure) else capture_failure(finish_job)

    def _run_tasks_in_pool(self, tasks: Sequence[Task], run_task: _TaskFunction) -> Iterator[tuple[Task, JobOutcome]]:
        """Divide the threads among as many workers as fit in memory."""
        estimates = {task: estimate_cell(task.first_cell) for task in tasks}
        max_memory_gb = max(estimate.memory_gb if estimate else 1 for estimate in estimates.values())
        max_worker_count = int(self.memory_gb / (_MEMORY_SAFETY_FACTOR * max_memory_gb))
        worker_count = max(1, min(self.machine.threads, len(tasks), max_worker_count))
        workers = [Worker(self.machine.threads // worker_count) for _ in range(worker_count)]
        queue, outcomes = TaskQueue(estimates), SimpleQueue[tuple[Task, JobOutcome] | BaseException]()

        def drain_queue(worker: Worker) -> None:
            try:
                while task := queue.take_task():
                    outcomes.put((task, run_task(task, worker)))
                    queue.finish_task(task)
            except BaseException as error:  # raised again in the caller's thread
                outcomes.put(error)

        with _open_thread_pool(workers) as pool:
            try:
                for worker in workers:
                    pool.submit(drain_queue, worker)
                for _ in tasks:
                    if isinstance(outcome := outcomes.get(), BaseException):
                        raise outcome
                    yield outcome
            finally:
                queue.discard_tasks()


def _is_pooled(task: Task) -> bool:
    return not (task.needs_all_cores or task.device != "cpu")


def _group_concurrent_tasks(tasks: Sequence[Task], gpu_count: int) -> Iterator[list[Task]]:
    """Yield the groups of `tasks` that run concurrently, each after the groups of its stages.

    Pooled tasks, which have no stages, run last, except on the rows where another task builds on one of them.
    """
    pending_tasks = {task.fit_key: task for task in tasks}

    def has_pending_stage(task: Task) -> bool:
        return any(stage_task.fit_key in pending_tasks for stage_task in task.list_nested_tasks()[:-1])

    for task in (task for task in tasks if not _is_pooled(task)):
        while task.fit_key in pending_tasks:
            if has_pending_stage(task):
                group = [other for other in pending_tasks.values() if _is_pooled(other) and other.fit_id == task.fit_id]
                assert group, "tasks must follow their stages"
            elif task.device == "cuda" and gpu_count > 1:
                gpu_tasks = (other for other in pending_tasks.values() if other.device == "cuda")
                group = [other for other in gpu_tasks if not has_pending_stage(other)][:gpu_count]
            else:
                group = [task]
            yield group
            for finished_task in group:
                del pending_tasks[finished_task.fit_key]
    if pending_tasks:
        yield list(pending_tasks.values())


@contextmanager
def _open_thread_pool(workers: Sequence[Worker]) -> Iterator[ThreadPoolExecutor]:
    """Yield a thread for each worker. On exit, workers stop first, so that the threads end at once."""
    stop_event = threading.Event()
    with ThreadPoolExecutor(len(workers)) as pool, ExitStack() as stack:
        for worker in workers:
            stack.enter_context(worker).is_cancelled = stop_event.is_set
        stack.callback(stop_event.set)
        yield pool
