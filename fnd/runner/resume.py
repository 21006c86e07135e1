"""Resuming: the finished cells that a run reuses from its directory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from fnd.data.splits.split import SplitInfo
from fnd.errors import InputError, format_argument, format_command
from fnd.runner.planning.plan import Cell, Plan
from fnd.storage.run import Run, is_run_directory, read_record, read_table, recover_table
from fnd.storage.schema import TRUNCATED_PROTOCOL_INFO, Machine, RunRecord, Truncation

CELL_FILE_NAMES = ("results.csv", "predictions.parquet", "valid_predictions.parquet", "details.parquet")
CELL_TABLE_NAMES = tuple(Path(file_name).stem for file_name in CELL_FILE_NAMES)
_IS_REFIT = pl.col("protocol") == TRUNCATED_PROTOCOL_INFO.name


def read_existing_record(directory: Path, kind: str) -> RunRecord | None:
    """Return the record of the run in `directory`, if any. Raises `InputError` if that run is not of this `kind`."""
    record = read_record(directory) if is_run_directory(directory) else None
    if record and record.kind != kind:
        raise InputError(
            f"{directory} holds a run of {format_command(record.kind)}. Set {format_argument('out')} to a new directory."
        )
    return record


def load_finished_cells(
    run: Run, directory: Path, cells: Sequence[Cell], gpu_device: str | None
) -> tuple[Run, dict[str, Cell]]:
    """Return `run` with the finished cells in `directory`, from any machine, and those of `cells` by their IDs.

    Failed and skipped cells run again. So do those in a damaged file, if the settings have not changed. Finished refits
    on truncated texts are loaded too, although they are planned only later, for `replace_refits`.

    Raises:
        InputError: `directory` has a finished cell that is not among `cells`, and would be lost.
    """
    stored_record = read_existing_record(directory, run.record.kind)
    if stored_record is None:
        return run, {}
    machines = [machine for machine in stored_record.machines if machine.versions == run.record.machines[0].versions]
    cells_by_id = _index_cells_by_id(cells, machines, gpu_device)
    is_unchanged = (stored_record.models, _list_planned_splits(stored_record), list(stored_record.machines)) == (
        run.record.models,
        run.record.splits,
        machines,
    )
    results, predictions, valid_predictions, details = (
        (recover_table if is_unchanged else read_table)(directory / file_name) for file_name in CELL_FILE_NAMES
    )
    finished_cells = results.filter(status="ok")
    if len(unplanned_cells := finished_cells.filter(~_IS_REFIT, ~pl.col("cell_id").is_in(list(cells_by_id)))):
        raise _create_conflict_error(directory, stored_record, run.record, unplanned_cells.row(0, named=True))
    finished_cells = finished_cells.join(predictions, on="cell_id", how="semi").join(details, on="cell_id", how="semi")
    finished_cells = finished_cells.filter(
        pl.col("valid_accuracy").is_null() | pl.col("cell_id").is_in(valid_predictions["cell_id"].implode())
    )
    is_finished = pl.col("cell_id").is_in(finished_cells["cell_id"].implode())
    run = replace(
        run,
        results=finished_cells,
        predictions=predictions.filter(is_finished),
        valid_predictions=valid_predictions.filter(is_finished),
        details=details.filter(is_finished),
    )
    if refit_splits := [split for split in stored_record.splits if split.protocol == TRUNCATED_PROTOCOL_INFO.name]:
        is_refit_split = pl.col("split_id").is_in([split.split_id for split in refit_splits])
        membership_table = recover_table(directory / "splits.parquet").filter(is_refit_split)
        run = _replace_refit_splits(run, refit_splits, stored_record.truncations, [membership_table])
    return add_machines(run, machines), _select_finished_cells(run, cells_by_id)


def replace_refits(run: Run, refit_plan: Plan, gpu_device: str | None) -> tuple[Run, dict[str, Cell]]:
    """Return `run` with the splits of `refit_plan`, and its finished cells by their IDs.

    Any other refit is removed, since a further model has changed the selection that it was made for.
    """
    cells_by_id = _index_cells_by_id(refit_plan.cells, run.record.machines, gpu_device)
    stale_ids = run.results.filter(_IS_REFIT, ~pl.col("cell_id").is_in(list(cells_by_id)))["cell_id"]
    is_stale = pl.col("cell_id").is_in(stale_ids.implode())
    run = replace(run, **{name: getattr(run, name).remove(is_stale) for name in CELL_TABLE_NAMES})
    run = _replace_refit_splits(
        run,
        [split.info for split in refit_plan.splits],
        refit_plan.truncations,
        [split.create_membership_table() for split in refit_plan.splits],
    )
    return run, _select_finished_cells(run, cells_by_id)


def add_machines(run: Run, machines: Sequence[Machine]) -> Run:
    """Add `machines` to a run's record. One that was seen with and without its GPU is listed once, with it."""
    distinct_machines = {(machine.name, machine.gpu): machine for machine in (*run.record.machines, *machines)}.values()
    names_with_gpu = {machine.name for machine in distinct_machines if machine.gpu}
    recorded_machines = tuple(
        machine for machine in distinct_machines if machine.gpu or machine.name not in names_with_gpu
    )
    return replace(run, record=run.record.model_copy(update={"machines": recorded_machines}))


def _index_cells_by_id(cells: Sequence[Cell], machines: Sequence[Machine], gpu_device: str | None) -> dict[str, Cell]:
    """Return each of `cells` by its ID on each of `machines`."""
    return {cell.compute_id(machine, cell.get_device(gpu_device)): cell for machine in machines for cell in cells}


def _select_finished_cells(run: Run, cells_by_id: dict[str, Cell]) -> dict[str, Cell]:
    return {cell_id: cells_by_id[cell_id] for cell_id in run.results["cell_id"] if cell_id in cells_by_id}


def _list_planned_splits(record: RunRecord) -> tuple[SplitInfo, ...]:
    """Return the splits of a run's first stage."""
    return tuple(split for split in record.splits if split.protocol != TRUNCATED_PROTOCOL_INFO.name)


def _replace_refit_splits(
    run: Run, splits: Sequence[SplitInfo], truncations: Sequence[Truncation], membership_tables: Sequence[pl.DataFrame]
) -> Run:
    planned_splits = _list_planned_splits(run.record)
    protocols = {split.protocol: run.record.get_protocol(split.protocol) for split in (*planned_splits, *splits)}
    updates = {"splits": (*planned_splits, *splits), "truncations": tuple(truncations), "protocols": protocols}
    planned_rows = run.splits.filter(pl.col("split_id").is_in([split.split_id for split in planned_splits]))
    return replace(
        run, record=run.record.model_copy(update=updates), splits=pl.concat([planned_rows, *membership_tables])
    )


def _create_conflict_error(
    directory: Path, stored_record: RunRecord, planned_record: RunRecord, cell: dict[str, Any]
) -> InputError:
    """Explain why the finished `cell` of a stored run is not part of the planned one."""
    new_directory_hint = f"{format_argument('out')} to a new directory; {format_command('report')} merges runs."
    current_versions = planned_record.machines[0].versions
    for machine in stored_record.machines:
        for package, version in machine.versions.items():
            if current_versions.get(package) != version:
                return InputError(
                    f"{directory} holds results from another version of {package}, which this run would replace. "
                    f"Set {new_directory_hint}"
                )
    revisions = {(model.name, model.like): model.revision for model in planned_record.models}
    for model in stored_record.models:
        if model.revision and (revision := revisions.get((model.name, model.like), model.revision)) != model.revision:
            return InputError(
                f"{directory} holds results of {model.name} at revision {model.revision}, but this run "
                + (f"would load {revision}. " if revision else "could not resolve its revision. ")
                + f'To resume, declare the model with revision = "{model.revision}". Or set {new_directory_hint}'
            )
    remedy = f"Set {new_directory_hint}"
    if len(stored_record.commands) == 1:
        remedy = (
            f"To resume it, repeat `{stored_record.commands[0]}`, with any further models. Or set {new_directory_hint}"
        )
    budget_phrase = f", {cell['epochs']} epochs and {cell['max_tokens']} tokens" if cell["epochs"] else ""
    metric_phrase = f", selected by {cell['selection_metric']}" if stored_record.metric != planned_record.metric else ""
    return InputError(
        f"{directory} holds results from other settings, data or devices, which this run would replace: such as "
        f"{cell['model']} on {cell['dataset']}, with {cell['n_train']:,} train rows{budget_phrase}{metric_phrase}. {remedy}"
    )
