"""`fnd audit`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from fnd.api.arguments import convert_to_list, create_repository, create_split_settings, format_command_line
from fnd.api.report import write_report
from fnd.auditing.runner import count_defects, probe_metadata, probe_shuffled_labels, probe_text
from fnd.auditing.shortcuts import create_audit_table
from fnd.auditing.sources import find_leaking_source_column
from fnd.data.reading import Reading
from fnd.data.repository import DatasetInput
from fnd.data.splits.protocols import GROUP_PROTOCOL
from fnd.data.splits.sources import resolve_source_column
from fnd.errors import InputError, format_argument
from fnd.experiments.budget import DEFAULT_MARGIN
from fnd.file_utils import check_path_arguments
from fnd.runner.machine import describe_local_machine
from fnd.runner.planning.suites import plan_splits
from fnd.runner.resume import read_existing_record
from fnd.runner.runner import create_run
from fnd.storage.locking import lock_output_directory
from fnd.storage.run import Run, write_run
from fnd.storage.schema import TABLE_SCHEMAS


def audit(
    datasets: DatasetInput | Sequence[DatasetInput],
    *,
    group: str | None = None,
    split_seed: int = 0,
    reading: Reading | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
) -> Run:
    """Look for shortcuts and duplicates in corpora, and write `audit.csv`, `copies.csv` and a report.

    Args:
        datasets: A built-in corpus's name, a path, `hf:OWNER/NAME`, a frame, a `datasets.Dataset` or a loaded corpus;
            or several.
        group: The column with each row's source. Default: a built-in corpus's own, or any column of repeated names.
        split_seed: The seed of splits and samples. Default: 0.
        reading: The columns, labels and encoding of your own data.
        data_dir: The directory of corpora. Default: `FND_DATA`.
        out: The run directory. Default: a new one under `reports/`.

    Returns:
        The run, whose `audit` has a row for each probe. If the sources give the label away, their column's row has the
        `recommended_command` that holds them out.

    Raises:
        InputError: An argument, a corpus or the output directory is invalid.
    """
    check_path_arguments(data_dir=data_dir, out=out)
    dataset_names, repository = create_repository(datasets, reading, data_dir)
    settings = create_split_settings(dataset_names, split_seed=split_seed, reading=reading, group=group)
    plan = plan_splits(settings, repository)
    splitters = [repository.get_splitter(name, settings.reading, settings.split_seed) for name in dataset_names]
    source_columns = [
        resolve_source_column(splitter.corpus, group) if group else splitter.corpus.info.group_column
        for splitter in splitters
    ]
    arguments = {"datasets": dataset_names, "group": group, "split_seed": split_seed or None}
    arguments |= settings.reading.model_dump()
    command = format_command_line(["audit"], arguments)
    run = create_run("audit", command, arguments, DEFAULT_MARGIN, describe_local_machine(None), plan)
    with lock_output_directory(out) as directory:
        stored_record = read_existing_record(directory, "audit")
        split_ids = {split.split_id for split in plan.splits}
        if stored_record and {split.split_id for split in stored_record.splits} != split_ids:
            raise InputError(
                f"{directory} holds the audit of other data. Set {format_argument('out')} to a new directory."
            )
        audit_tables, defect_rows = [], []
        named_datasets = [dataset for dataset in convert_to_list(datasets) if isinstance(dataset, str)]
        for name, splitter, source_column, (split, probe_results) in zip(
            dataset_names, splitters, source_columns, probe_text(plan.splits).items(), strict=True
        ):
            probe_results += [*probe_metadata(split, splitter.corpus, source_column), probe_shuffled_labels(split)]
            audit_table = create_audit_table(split, splitter.corpus.info.edition, probe_results)
            if column := find_leaking_source_column(splitter, audit_table, source_column):
                bench_arguments = arguments | {"datasets": name, "group": column, "data_dir": data_dir}
                command = _format_group_command(bench_arguments, is_in_memory=name not in named_datasets)
                audit_table = audit_table.with_columns(
                    recommended_command=pl.when(probe="metadata", subject=column).then(pl.lit(command))
                )
            audit_tables.append(audit_table)
            defect_rows += [(split.dataset, *defect) for defect in count_defects(splitter)]
        defects = pl.DataFrame(defect_rows, TABLE_SCHEMAS["copies.csv"], orient="row")
        run = replace(run, audit=pl.concat(audit_tables), copies=defects, folder=directory)
        write_run(run, directory)
        return write_report(run, directory)


def _format_group_command(arguments: dict[str, Any], is_in_memory: bool) -> str:
    """Return the `bench` command with the protocol `group`, or its Python call for a corpus that has no path."""
    if is_in_memory:
        return f"fnd.bench(..., protocols={GROUP_PROTOCOL!r}, group={arguments['group']!r})"
    return format_command_line(["bench"], {"datasets": arguments["datasets"], "protocols": GROUP_PROTOCOL} | arguments)
