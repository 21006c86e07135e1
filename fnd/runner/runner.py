"""Running a plan into a run directory."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

import polars as pl

from fnd.auditing.shortcuts import MIN_REMOVED_ERROR_FRACTION
from fnd.data.duplicates.boilerplate import MIN_BOILERPLATE_TEXT_COUNT, MIN_REPORTED_FRACTION, PASSAGE_TOKEN_COUNT
from fnd.data.duplicates.shingles import SHINGLE_TOKEN_COUNT
from fnd.data.duplicates.similarity import JACCARD_THRESHOLD
from fnd.errors import format_argument
from fnd.logging_utils import logger
from fnd.models.catalog import FULL_EPOCH_COUNT, FULL_TOKEN_COUNT
from fnd.models.factory import DEVICES
from fnd.runner.dispatch import CHECKPOINT_DIRECTORY_NAME, execute_cells
from fnd.runner.executors.base import Executor
from fnd.runner.pairing import mark_refitted_stages
from fnd.runner.planning.plan import Cell, Plan
from fnd.runner.planning.truncation import MIN_TRUNCATED_FRACTION, log_possible_refits, plan_refits
from fnd.runner.profiling import BATCH_TEXT_COUNT, LATENCY_TEXT_COUNT, LATENCY_TOLERANCE, WARM_UP_TEXT_COUNT
from fnd.runner.records import add_results, create_planned_record, remove_results
from fnd.runner.resources import estimate_cell, estimate_seconds_by_cell, measure_machine_speed
from fnd.runner.resume import CELL_TABLE_NAMES, add_machines, load_finished_cells, replace_refits
from fnd.runner.scoring import Scorer
from fnd.runner.sharing import delete_shared_files
from fnd.runner.tasks import CellResult, Failure, group_cells_into_tasks
from fnd.storage.codes import ReasonCode, Status
from fnd.storage.run import Run, create_empty_table, delete_stale_tracebacks, get_traceback_path, write_run
from fnd.storage.schema import BoilerplateSettings, Machine, MethodSettings, RunRecord, create_results_table

_INTERRUPTION_FAILURE = Failure(
    ReasonCode.INTERRUPTED, "The run stopped before this cell. To resume, repeat it with this directory as its output."
)
_METHOD_SETTINGS = MethodSettings(
    latency_texts=LATENCY_TEXT_COUNT,
    latency_tolerance=LATENCY_TOLERANCE,
    warm_up_texts=WARM_UP_TEXT_COUNT,
    batch_texts=BATCH_TEXT_COUNT,
    shingle_tokens=SHINGLE_TOKEN_COUNT,
    jaccard_threshold=JACCARD_THRESHOLD,
    boilerplate=BoilerplateSettings(
        passage_tokens=PASSAGE_TOKEN_COUNT, min_texts=MIN_BOILERPLATE_TEXT_COUNT, min_fraction=MIN_REPORTED_FRACTION
    ),
    min_errors_removed=MIN_REMOVED_ERROR_FRACTION,
    full_epochs=FULL_EPOCH_COUNT,
    full_tokens=FULL_TOKEN_COUNT,
    min_truncated_fraction=MIN_TRUNCATED_FRACTION,
)


def create_run(
    kind: Literal["bench", "audit", "claims"],
    command: str,
    settings: dict[str, Any],
    margin: float,
    machine: Machine,
    plan: Plan,
) -> Run:
    """Return a run that has the models and splits of `plan`, and no results yet."""
    models = tuple({cell.model.model_dump_json(): cell.model for cell in plan.cells}.values())
    record = RunRecord(
        kind=kind,
        date=date.today().isoformat(),
        commands=(command,),
        settings=(settings,),
        methods=(_METHOD_SETTINGS,),
        margin=margin,
        metric=plan.metric,
        machines=(machine,),
        models=models,
        model_traits={model.like: model.traits for model in models},
        corpora=tuple(corpus.info for corpus in plan.corpora),
        splits=tuple(split.info for split in plan.splits),
    )
    protocols = {split.protocol: record.get_protocol(split.protocol) for split in plan.splits}
    membership_tables = {split.split_id: split.create_membership_table() for split in plan.splits}
    return Run(
        record.model_copy(update={"protocols": protocols}),
        splits=pl.concat([create_empty_table("splits.parquet"), *membership_tables.values()]),
    )


def run_cells(
    run: Run,
    plan: Plan,
    executor: Executor,
    scorer: Scorer,
    directory: Path,
    report_results: Callable[[Run], None] | None = None,
) -> Run:
    """Run the cells that `directory` lacks, and then any refits on truncated texts, storing each cell as it ends.

    Args:
        report_results: Called with the run so far after each fit but the refits, and never during a timed one.

    Returns:
        The run, with its cells in the plan's order and the refits last.
    """
    run, cells_by_id = load_finished_cells(replace(run, folder=directory), directory, plan.cells, executor.gpu_device)
    if cells_by_id:
        logger.info(f"Reusing the {len(set(cells_by_id.values()))} finished cells in {directory}.")
    elif plan.cells:
        logger.info(
            f"To resume this run if it is interrupted, repeat the command with {format_argument('out', directory)}"
        )
    run, cells_by_id = _run_pending_cells(run, plan.cells, cells_by_id, executor, scorer, directory, report_results)
    run = mark_refitted_stages(run, cells_by_id)
    refit_plan = plan_refits(run.results, cells_by_id)
    run, refits_by_id = replace_refits(run, refit_plan, executor.gpu_device)
    if refit_plan.cells:
        run, refits_by_id = _run_pending_cells(run, refit_plan.cells, refits_by_id, executor, scorer, directory)
    delete_shared_files(directory / CHECKPOINT_DIRECTORY_NAME, keep_fits=Status.FAILED in run.results["status"])
    indices = {cell: index for index, cell in enumerate((*plan.cells, *refit_plan.cells))}
    indices_by_cell_id = {cell_id: indices[cell] for cell_id, cell in (cells_by_id | refits_by_id).items()}
    plan_order = pl.col("cell_id").replace_strict(indices_by_cell_id, return_dtype=pl.Int64)
    used_machines = tuple(machine for machine in run.record.machines if machine.name in run.results["machine"])
    return replace(
        run,
        record=run.record.model_copy(update={"machines": used_machines or run.record.machines}),
        **{name: getattr(run, name).sort(plan_order, maintain_order=True) for name in CELL_TABLE_NAMES},
    )


def _run_pending_cells(
    run: Run,
    cells: Sequence[Cell],
    finished_cells_by_id: Mapping[str, Cell],
    executor: Executor,
    scorer: Scorer,
    directory: Path,
    report_results: Callable[[Run], None] | None = None,
) -> tuple[Run, dict[str, Cell]]:
    """Run those of `cells` that are not finished. Return `run` with their results, and all `cells` by their IDs."""
    cells_by_id, finished_cells = dict(finished_cells_by_id), set(finished_cells_by_id.values())
    pending_cells = [cell for cell in cells if cell not in finished_cells]
    # Each pending cell has a row from the start, so that an interrupted run lists it.
    placeholder_ids = {
        cell: cell.compute_id(executor.machine, cell.get_device(executor.gpu_device)) for cell in pending_cells
    }
    placeholders = {
        cell_id: CellResult(cell, executor.machine, _INTERRUPTION_FAILURE) for cell, cell_id in placeholder_ids.items()
    }
    run = add_results(run, placeholders, scorer)
    write_run(run, directory)
    delete_stale_tracebacks(run, directory)
    with closing(execute_cells(pending_cells, executor, scorer, directory)) as batches:
        for batch in batches:
            results = {
                result.cell.compute_id(result.machine, result.cell.get_device(executor.gpu_device)): result
                for result in batch
            }
            cells_by_id |= {cell_id: result.cell for cell_id, result in results.items()}
            run = remove_results(run, [placeholder_ids[result.cell] for result in batch])
            run = add_machines(add_results(run, results, scorer), [result.machine for result in batch])
            write_run(run, directory, CELL_TABLE_NAMES)
            for cell_id, result in results.items():
                if isinstance(result.outcome, Failure) and result.outcome.traceback:
                    _write_traceback(get_traceback_path(directory, cell_id), result.outcome.traceback)
            if report_results:
                report_results(run)
    return run, cells_by_id


def estimate_run(run: Run, plan: Plan, executor: Executor, out: str | Path | None) -> Run:
    """Return `run` with a row for each cell, and its estimated time and memory here. Those finished in `out` are `ok`."""
    cells_by_id = load_finished_cells(run, Path(out).expanduser(), plan.cells, executor.gpu_device)[1] if out else {}
    finished_cells = set(cells_by_id.values())
    pending_cells = [cell for cell in plan.cells if cell.needs_fit and cell not in finished_cells]
    tasks = group_cells_into_tasks(pending_cells, executor.machine.gpu_device)
    device = next((task.device for task in tasks if task.traits.uses_gpu), None)
    speed = measure_machine_speed(executor.machine.threads, device)
    seconds_by_cell = estimate_seconds_by_cell(tasks, dict.fromkeys(DEVICES, speed), executor.shares_files)
    log_possible_refits(plan)
    records = [create_planned_record(cell, run.record.editions) for cell in plan.cells]
    records = [
        replace(record, status=Status.OK) if cell in finished_cells else record
        for cell, record in zip(plan.cells, records, strict=True)
    ]
    memory_estimates_gb = [estimate.memory_gb if estimate else None for estimate in map(estimate_cell, plan.cells)]
    results = create_results_table(records).with_columns(
        estimated_seconds=pl.Series([seconds_by_cell.get(cell) for cell in plan.cells], dtype=pl.Float64),
        estimated_memory_gb=pl.Series(memory_estimates_gb, dtype=pl.Float64),
    )
    return replace(run, results=results)


def _write_traceback(path: Path, traceback: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(traceback, encoding="utf-8", errors="backslashreplace")
    logger.info(f"  Traceback: {path}")
