"""The tables that both the report and the terminal show."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import polars as pl

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.auditing.shortcuts import get_probe_interval
from fnd.metrics.registry import METRICS
from fnd.models.factory import BASELINE_FAMILY
from fnd.report.display_names import format_machine_label
from fnd.report.document import Table, TableEntry
from fnd.report.formatting import (
    COST_TITLES,
    capitalize_first,
    create_cost_entry,
    create_interval_entry,
    create_name_entry,
    describe_cpu_contention,
    describe_hardware,
    format_count,
    format_evaluation_name,
    format_list,
    format_metric_name,
    format_percent,
    format_probe_name,
    get_metric_title,
)
from fnd.storage.codes import ReasonCode
from fnd.storage.run import Run

_CONSTANT_NOTE = "like a constant answer"
_OPTIONAL_METRICS = ("balanced_accuracy", "mcc")  # a page fits them only where they decide; scores.csv has them


def format_block_name(prefix: str, evaluation: SplitEvaluation) -> str:
    """Return the name of a table or figure about `evaluation`, such as `scores-isot-fair`."""
    return "-".join(filter(None, (prefix, evaluation.paper, evaluation.split.dataset, evaluation.split.protocol)))


def list_constant_results(evaluation: SplitEvaluation, results: Iterable[ModelResult]) -> list[ModelResult]:
    """List those of `results` that cannot be told from a constant answer, except the baselines, which are one."""
    return [result for result in results if result.family != BASELINE_FAMILY and evaluation.resembles_constant(result)]


def list_timing_machines(evaluation: SplitEvaluation) -> list[str]:
    """List the machines on which any model of `evaluation` was timed."""
    timed_cells = (result.cells.drop_nulls("train_seconds") for result in evaluation.model_results)
    return list(dict.fromkeys(machine for cells in timed_cells for machine in cells["machine"]))


def list_timed_results(evaluation: SplitEvaluation, machine: str) -> list[ModelResult]:
    """List the models that were timed on `machine`, in descending order of test score."""
    return [result for result in evaluation.ranked_results if result.get_median("train_seconds", machine) is not None]


def list_measured_costs(columns: Iterable[str], results: Sequence[ModelResult], machine: str | None) -> list[str]:
    """List the `columns` in which any of `results` has a non-zero median on `machine`."""
    return [column for column in columns if any(result.get_median(column, machine) for result in results)]


def describe_timing_machine(run: Run, *names: str) -> str:
    """Return a phrase with the hardware of the machines `names`, and their labels if the run has several."""
    hardware_by_name = {machine.name: describe_hardware(machine) for machine in run.record.machines}
    if len(hardware_by_name) == 1:
        return f"one machine ({hardware_by_name[names[0]]})"
    labels_by_hardware: dict[str, list[str]] = {}
    for name in names:
        labels_by_hardware.setdefault(hardware_by_name[name], []).append(format_machine_label(run, name))
    return format_list(
        f"machines {format_list(labels)} (each {hardware})" if len(labels) > 1 else f"machine {labels[0]} ({hardware})"
        for hardware, labels in labels_by_hardware.items()
    )


def describe_part_size(evaluation: SplitEvaluation, part: str) -> str:
    """Return "700 train rows", or "300 of 700 train rows" if `part` was subsampled."""
    used_row_count, available_row_count = sum(evaluation.split.counts[part].values()), evaluation.split.available[part]
    if used_row_count < available_row_count:
        return f"{used_row_count:,} of {available_row_count:,} {part} rows"
    return f"{used_row_count:,} {part} rows"


def describe_split_sizes(evaluation: SplitEvaluation) -> str:
    """Return a phrase with the train and test row counts, and the number of folds if there are any."""
    if evaluation.sources:
        return (
            f"{evaluation.test_row_count:,} test rows from {format_count(evaluation.sources.count, 'source')}, in "
            f"{format_count(len(evaluation.folds) or 1, 'fold')}"
        )
    size_phrase = f"{describe_part_size(evaluation, 'train')} and {describe_part_size(evaluation, 'test')}"
    return f"{size_phrase} in each of {len(evaluation.folds)} folds" if evaluation.folds else size_phrase


def create_model_entry(result: ModelResult, include_steps: bool = False) -> TableEntry:
    """Return the model's name. The note gives its budget and fraction of truncated test texts, or non-convergence.

    A cascade's note starts with its escalated fraction, and has the budget of its stage.

    `include_steps` gives the steps of a fit that `min_steps` extended. They depend on the train size, so it suits only
    a table about one split.
    """
    notes = [] if result.escalated_fraction is None else [f"{result.escalated_fraction:.1%} escalated"]
    if result.cells["epochs"][0] is None:
        notes += [] if result.cells["converged"].all() else ["did not converge"]
        return create_name_entry(result.name, note=", ".join(notes))
    cell = result.cells.row(0, named=True)
    training_length = format_count(cell["epochs"], "epoch")
    # An extended fit ends within one epoch of `min_steps`, and its epochs are shorter than that.
    if cell["train_steps"] and cell["train_steps"] < 2 * result.training_parameters.get("min_steps", 0):
        step_count = round(result.get_median("train_steps") or 0)
        training_length = format_count(step_count, "step") if include_steps else f"{training_length} or more"
    note = f"{training_length}, {cell['max_tokens']} tokens"
    if (truncated_fraction := cell["truncated"]) is not None:
        note += ", <1% truncated" if 0 < truncated_fraction < 0.01 else f", {truncated_fraction:.0%} truncated"
    return create_name_entry(result.name, note=", ".join([*notes, note]))


def create_marked_model_entry(evaluation: SplitEvaluation, result: ModelResult) -> TableEntry:
    """Return `create_model_entry`, with a note if the model cannot be told from a constant answer on `evaluation`."""
    entry = create_model_entry(result, include_steps=True)
    if list_constant_results(evaluation, [result]):
        return replace(entry, note=f"{entry.note}, {_CONSTANT_NOTE}" if entry.note else _CONSTANT_NOTE)
    return entry


def describe_constant_note(entries: Iterable[TableEntry]) -> str:
    """Return a sentence with a leading space that explains the note of `create_marked_model_entry`, if any has it."""
    if any(_CONSTANT_NOTE in entry.note for entry in entries):
        return f" “{capitalize_first(_CONSTANT_NOTE)}” marks predictions with no significant association with the test labels."
    return ""


def create_score_entry(
    evaluation: SplitEvaluation, result: ModelResult, metric: str | None = None, is_bold: bool = False
) -> TableEntry:
    """Return the test score, by default in the deciding metric, with its interval unless `has_chance_score`."""
    if not result.has_metric(metric or evaluation.metric.name):
        return TableEntry("undefined")
    interval, has_bounds = evaluation.compute_interval(result, metric), not evaluation.has_chance_score(result, metric)
    return create_interval_entry(interval, evaluation.test_row_count, is_bold, has_bounds=has_bounds)


def compute_seed_deviation(result: ModelResult, metric: str) -> float | None:
    """Return the sample standard deviation of `metric` over seeds. None with one seed, or if `metric` is undefined."""
    if result.seed_count == 1 or not result.has_metric(metric):
        return None
    return float(result.scores[metric].values.mean(axis=1).std(ddof=1))


def create_score_table(
    analysis: RunAnalysis, evaluation: SplitEvaluation, metrics: Collection[str] | None = None
) -> Table:
    """Return a row of scores for each of `evaluation.ranked_results`, then one for the best text probe.

    `metrics` defaults to most of the registered ones. The deciding metric is always included.
    """
    top_results = {metric: evaluation.find_top_results(metric) for metric in _list_table_metrics(evaluation, metrics)}
    model_entries = [create_marked_model_entry(evaluation, result) for result in evaluation.ranked_results]
    columns = ["Model", *map(get_metric_title, top_results)]
    rows: list[list[TableEntry | str]] = [
        [entry, *(create_score_entry(evaluation, result, name, result in top) for name, top in top_results.items())]
        for entry, result in zip(model_entries, evaluation.ranked_results, strict=True)
    ]
    metric_name = format_metric_name(evaluation.metric.name)
    if any(result.seed_count > 1 for result in evaluation.model_results):
        columns.append(f"Seed SD of {metric_name}")
        for row, result in zip(rows, evaluation.ranked_results, strict=True):
            row.append(_create_seed_deviation_entry(evaluation, result))
    if probe := analysis.get_best_text_probe(evaluation):
        intervals = (get_probe_interval(probe, name) for name in top_results)
        row = [TableEntry("best text shortcut", note=format_probe_name(probe))]
        row += [
            create_interval_entry(interval, evaluation.test_row_count) if interval else "" for interval in intervals
        ]
        rows.append([*row, *[""] * (len(columns) - len(row))])
    is_binary = len(evaluation.class_names) == 2
    averaging_note = "Fake is the positive class." if is_binary else "Scores are means over the classes."
    range_note = " MCC runs from −100 to 100." if "mcc" in top_results else ""
    return Table(
        format_block_name("scores", evaluation),
        f"Test scores on {format_evaluation_name(evaluation)}, in percent with 95% intervals: "
        f"{describe_split_sizes(evaluation)}. The deciding metric is {metric_name}.{range_note} {averaging_note} Bold "
        "marks the best score, and each that is not significantly lower in a paired test against it alone."
        f"{describe_constant_note(model_entries)}",
        columns,
        rows,
    )


def create_cost_table(analysis: RunAnalysis, evaluation: SplitEvaluation, machine: str) -> Table:
    """Return the costs on `machine`. Columns without any measurement are omitted."""
    results = list_timed_results(evaluation, machine)
    cost_columns = [
        column for column in COST_TITLES if any(result.get_median(column, machine) is not None for result in results)
    ]
    warning = describe_cpu_contention(pl.concat(result.cells for result in results))
    return Table(
        format_block_name("costs", evaluation),
        f"Costs on {format_evaluation_name(evaluation)}, from raw text to label, on {describe_timing_machine(analysis.run, machine)}. "
        f"A dash means not measured.{warning}",
        ["Model", *(COST_TITLES[column] for column in cost_columns)],
        [
            [
                create_model_entry(result, include_steps=True),
                *(create_cost_entry(result.get_median(column, machine)) for column in cost_columns),
            ]
            for result in results
        ],
    )


def create_unfinished_table(run: Run) -> Table | None:
    """Return the cells that failed or were skipped, grouped by reason, or None if there are none."""
    commands = run.record.commands
    remedy = (
        f"To resume, run `{commands[0]}` with this directory as --out."
        if len(commands) == 1
        else "Resume the source run, and merge again."
    )
    groups = (
        run.results.filter(pl.col("status").is_in(["failed", "skipped"]))
        .group_by("dataset", "protocol", "status", "reason_code", "reason", maintain_order=True)
        .agg(pl.col("model").unique(maintain_order=True))
    )
    rows = [
        [
            f"{dataset}, {protocol}",
            ", ".join(models),
            status,
            f"The run was interrupted. {remedy}" if reason_code == ReasonCode.INTERRUPTED else reason,
        ]
        for dataset, protocol, status, reason_code, reason, models in groups.iter_rows()
    ]
    if not rows:
        return None
    return Table("unfinished", "Cells without a result.", ["Data", "Models", "Status", "Reason"], rows)


def _list_table_metrics(evaluation: SplitEvaluation, requested_names: Collection[str] | None) -> list[str]:
    names = [*(requested_names or (name for name in METRICS if name not in _OPTIONAL_METRICS)), evaluation.metric.name]
    if len(evaluation.class_names) > 2 and {"f1", "macro_f1"} <= set(names):  # of several classes, they are equal
        names.remove("macro_f1" if evaluation.metric.name == "f1" else "f1")
    return list(dict.fromkeys(names))


def _create_seed_deviation_entry(evaluation: SplitEvaluation, result: ModelResult) -> TableEntry:
    note = format_count(result.seed_count, "seed")
    if (deviation := compute_seed_deviation(result, evaluation.metric.name)) is None:
        return TableEntry("–", note=note)
    return TableEntry(format_percent(deviation, evaluation.test_row_count), deviation, note)
