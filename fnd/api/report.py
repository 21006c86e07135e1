"""`fnd report`: the tables and documents that are derived from a run directory."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fnd.analysis.alignment import lacks_validation_predictions
from fnd.analysis.run_analysis import AnalyzedRun, RunAnalysis
from fnd.errors import InputError, format_argument, format_command
from fnd.experiments.budget import check_margin, check_metric
from fnd.experiments.suite import check_price
from fnd.file_utils import check_path_arguments
from fnd.report.main_rows import create_main_frame
from fnd.storage.locking import lock_output_directory
from fnd.storage.merge import filter_run_by_paper, includes_stored_run, merge_runs
from fnd.storage.run import (
    Run,
    delete_stale_tracebacks,
    get_traceback_path,
    is_run_directory,
    read_run,
    write_run,
    write_table,
)


def build_report(
    *folders: str | Path,
    metric: str | None = None,
    margin: float | None = None,
    price_per_hour: float | None = None,
    out: str | Path | None = None,
) -> Run:
    """Rebuild a run's statistics and report, or merge several runs. No corpus is needed.

    Args:
        *folders: Run directories.
        metric: Replaces the metric that selects each family's model and decides the verdicts. Epochs, grid points and
            thresholds stay as the run selected them.
        margin: Replaces the difference in the deciding metric that counts as equivalent.
        price_per_hour: Replaces what an hour costs, for every machine. Without it, each keeps the price of its run.
        out: The output directory. By default one run is rebuilt in place, and several are merged into a new directory
            under `reports/`.

    Returns:
        The rebuilt or merged run.

    Raises:
        InputError: A run is damaged, the runs cannot be merged, `out` holds another run, or `metric` is set for a run
            without validation predictions.
    """
    check_path_arguments(out=out)
    if not folders:
        raise InputError("Name at least one run directory.")
    runs = [read_run(directory) for directory in folders]
    if len({run.record.kind for run in runs}) > 1:
        raise InputError("These directories come from different commands. Merge bench runs with bench runs, and so on.")
    run = merge_runs(runs)
    if metric is not None:
        check_metric(metric)
        for source_run in runs:
            _require_validation_predictions(source_run)
        run = replace(run, record=run.record.model_copy(update={"metric": metric}))
    if margin is not None:
        run = replace(run, record=run.record.model_copy(update={"margin": check_margin(margin)}))
    if price_per_hour is not None:
        run = replace(run, record=run.record.apply_price(check_price(price_per_hour)))
    is_in_place = len(runs) == 1 and (
        out is None or Path(out).expanduser().resolve() == Path(folders[0]).expanduser().resolve()
    )
    with lock_output_directory(folders[0] if is_in_place else out) as directory:
        if not is_in_place and is_run_directory(directory) and not includes_stored_run(run, directory):
            raise InputError(f"{out} already holds another run. Set {format_argument('out')} to a new directory.")
        run = AnalyzedRun.from_run(replace(run, folder=directory))
        if not is_in_place or any(value is not None for value in (margin, metric, price_per_hour)):
            run.analysis.create_tables()  # runs whose predictions do not pair are refused before anything is written
            write_run(run, directory)  # before the report, so that an interrupted merge is recognised when repeated
            _copy_tracebacks(runs, run, directory)
            delete_stale_tracebacks(run, directory)
        return write_report(run, directory)


def write_report(run: Run, directory: Path, include_documents: bool = True) -> AnalyzedRun:
    """Write the derived tables and, with `include_documents`, the report. Return `run` with its statistics."""
    run = AnalyzedRun.from_run(run)
    for file_name, table in run.analysis.create_tables().items():
        write_table(table, directory / file_name)
    if run.record.kind == "bench":
        write_table(create_main_frame(run.analysis), directory / "main.csv")
    if include_documents:
        from fnd.report.builder import build_document
        from fnd.report.escaping import slugify_name
        from fnd.report.render import render_document
        from fnd.report.study_links import update_study_links

        render_document(build_document(run.analysis), directory)
        for paper_run in run.record.papers if len(run.record.papers) > 1 else ():
            document = build_document(RunAnalysis(filter_run_by_paper(run, paper_run)))
            render_document(document, directory / "papers" / slugify_name(paper_run.paper.name))
        update_study_links(directory)
    return run


def _require_validation_predictions(run: Run) -> None:
    """Raise `InputError` unless the models of `run` can be selected by another metric."""
    if run.record.kind != "bench":
        raise InputError(
            f"{format_argument('metric')} applies to runs of {format_command('bench')}, and {run.folder} is one of "
            f"{format_command(run.record.kind)}. Omit it."
        )
    if lacks_validation_predictions(run):
        raise InputError(
            f"{run.folder} is from an earlier fnd, which stored no validation predictions, so its models cannot be "
            f"selected by another metric. Omit {format_argument('metric')}, or give it to a new "
            f"{format_command('bench')}."
        )


def _copy_tracebacks(source_runs: Sequence[Run], merged_run: Run, directory: Path) -> None:
    for cell_id in merged_run.results.filter(status="failed")["cell_id"]:
        target_path = get_traceback_path(directory, cell_id)
        for source_path in (get_traceback_path(run.folder, cell_id) for run in source_runs if run.folder):
            if source_path.exists() and not target_path.exists():
                target_path.parent.mkdir(exist_ok=True)
                shutil.copyfile(source_path, target_path)
