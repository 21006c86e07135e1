"""Running jobs in this process, for tests and debuggers."""

from collections.abc import Sequence
from functools import partial

from fnd.runner.executors.base import Completions, ExecutionContext, Executor, capture_failure
from fnd.runner.job import CellOutput, Job, JobRunner
from fnd.runner.sharing import SharedStorage
from fnd.runner.tasks import Task


class InlineExecutor(Executor):
    """Runs jobs in order. It enforces no limits, and its costs include this process's state, so no command uses it."""

    def run_jobs(self, tasks: Sequence[Task], context: ExecutionContext) -> Completions:
        with SharedStorage(tasks, context.checkpoint_root, self.machine) as storage:
            for task in tasks:
                context.report_start(task)
                outcome = storage.find_stage_failure(task) or capture_failure(
                    partial(self.run_job, JobRunner(), storage.create_job(task))
                )
                storage.record_outcome(task, outcome)
                yield task, outcome, self.machine
                storage.release_files(task, outcome)

    def run_job(self, runner: JobRunner, job: Job) -> list[CellOutput]:
        """Prepare and run one job."""
        for factory, specs in job.list_preparations():
            runner.prepare_process(factory, specs)
        return runner.run_job(job)
