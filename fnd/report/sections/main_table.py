"""The main table of scores and costs, and the summary table of models by corpora."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.display_names import ABBREVIATIONS, format_corpus_name, format_machine_label, format_model_name
from fnd.report.document import Block, Paragraph, Table, TableEntry
from fnd.report.formatting import (
    MAIN_COST_TITLES,
    create_cost_entry,
    create_count_entry,
    create_name_entry,
    describe_cpu_contention,
    describe_deciding_metrics,
    format_evaluation_name,
    format_list,
    format_number,
    format_percent,
    get_metric_title,
)
from fnd.report.main_rows import (
    MainRow,
    list_main_results,
    list_main_rows,
    list_primary_evaluations,
    resolve_cost_column,
    sort_results,
)
from fnd.report.sections.summary import describe_custom_models
from fnd.report.tables import (
    compute_seed_deviation,
    create_marked_model_entry,
    describe_constant_note,
    describe_split_sizes,
    describe_timing_machine,
)
from fnd.storage.codes import ReasonCode
from fnd.storage.run import Run

_MAX_NAMED_MODEL_COUNT = 4
_CPU_ONLY_CODES = (ReasonCode.CPU_ONLY_MODEL, ReasonCode.CPU_ONLY_BACKEND)


def build_main_table(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the table `main`, then how the user's models compare, and which models lack a result."""
    if rows := list_main_rows(analysis):
        yield _create_main_table(analysis, rows)
    sentences = [
        sentence
        for evaluation in list_primary_evaluations(analysis)
        for sentence in describe_custom_models(evaluation, format_model_name)
    ]
    if text := " ".join([*sentences, *_describe_unfinished_fits(analysis.run)]):
        yield Paragraph(text)


def build_summary_table(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the table `summary`, with a row for each model of the main table and a column for each corpus."""
    evaluations = list_primary_evaluations(analysis)
    results = sort_results([result for evaluation in evaluations for result in list_main_results(evaluation)])
    if not (names := dict.fromkeys(result.name for result in results)):
        return

    def create_entry(evaluation: SplitEvaluation, name: str) -> TableEntry:
        selected_names = [result.name for result in evaluation.selected_results]
        for result in (*evaluation.model_results, *evaluation.selected_results):
            if result.name == name:
                entry = _create_mean_entry(evaluation, result, evaluation.metric.name)
                return replace(entry, is_bold=name in selected_names)
        return TableEntry("no result")

    entry_rows = [[create_name_entry(name), *(create_entry(other, name) for other in evaluations)] for name in names]
    caption = (
        f"Test scores in percent: {describe_deciding_metrics(evaluations, 'on')}.{_describe_seeds(entry_rows)} Bold "
        "marks the model of each family that was selected on validation data."
    )
    reduced_names = [
        format_evaluation_name(evaluation)
        for evaluation in evaluations
        if any(result.budget_reductions for result in list_main_results(evaluation))
    ]
    if reduced_names:
        caption += f" Rows, epochs or input length were reduced on {format_list(reduced_names)}."
    columns = ["Model", *map(format_evaluation_name, evaluations)]
    yield Table("summary", caption + _describe_abbreviations(entry_rows), columns, entry_rows, is_plain=True)


def _describe_unfinished_fits(run: Run) -> Iterator[str]:
    phrases = []
    for (dataset,), cells in run.results.filter(pl.col("status") != "ok").group_by("dataset", maintain_order=True):
        names = list(map(format_model_name, cells["model"].unique(maintain_order=True)))
        subject = format_list(names) if len(names) <= _MAX_NAMED_MODEL_COUNT else f"{len(names)} models"
        phrases.append(f"of {subject} on {format_corpus_name(dataset, run.record.editions.get(dataset))}")
    if phrases:
        yield f"Some or all fits {'; and '.join(phrases)} gave no result. The appendix has the reasons."


def _create_main_table(analysis: RunAnalysis, rows: Sequence[MainRow]) -> Table:
    evaluations = list(dict.fromkeys(row.evaluation for row in rows))
    # Of several classes, F1 is already their mean.
    metrics = dict.fromkeys(["accuracy", "f1"]) | dict.fromkeys(
        evaluation.metric.name
        for evaluation in evaluations
        if evaluation.metric.name != "macro_f1" or len(evaluation.class_names) == 2
    )
    machines = list(dict.fromkeys(row.machine for row in rows if row.machine))
    has_seeds, has_machines = any(row.result.seed_count > 1 for row in rows), len(machines) > 1
    entry_rows = []
    for row, previous_row in zip(rows, [None, *rows], strict=False):
        evaluation, result = row.evaluation, row.result
        starts_group = previous_row is None or previous_row.evaluation is not evaluation
        entries = [
            _create_model_entry(row),
            TableEntry(
                format_evaluation_name(evaluation), note=describe_split_sizes(evaluation) if starts_group else ""
            ),
            *([create_count_entry(result.seed_count)] if has_seeds else []),
            *(_create_mean_entry(evaluation, result, metric) for metric in metrics),
            *(_create_cost_entry(row, column) for column in MAIN_COST_TITLES),
        ]
        if has_machines:
            entries.append(TableEntry(format_machine_label(analysis.run, row.machine) if row.machine else "–"))
        entry_rows.append(entries)
    columns = [
        "Model",
        "Corpus",
        *(["Seeds"] if has_seeds else []),
        *(f"{get_metric_title(metric)} (%)" for metric in metrics),
        *MAIN_COST_TITLES.values(),
        *(["Machine"] if has_machines else []),
    ]
    caption = (
        f"Test scores and costs.{_describe_f1(evaluations)}{_describe_seeds(entry_rows)} Bold marks the model of each "
        f"family that was selected on validation data.{_describe_costs(analysis, rows, machines)}"
        f"{describe_constant_note(entries[0] for entries in entry_rows)}{_describe_abbreviations(entry_rows)}"
    )
    return Table("main", caption, columns, entry_rows, group_column=1, is_plain=True)


def _create_model_entry(row: MainRow) -> TableEntry:
    entry = create_marked_model_entry(row.evaluation, row.result)
    notes = [entry.note]
    if (latency_ms := row.result.get_median("reported_latency_p50_ms")) is not None:
        notes.append(f"user-reported latency: {format_number(latency_ms)} ms")
    return replace(entry, note=", ".join(filter(None, notes)), is_bold=row.is_selected)


def _create_mean_entry(evaluation: SplitEvaluation, result: ModelResult, metric: str) -> TableEntry:
    """Return the mean over seeds in percent, with the standard deviation as its note if there are several."""
    if not result.has_metric(metric):
        return TableEntry("undefined")
    mean, deviation = result.scores[metric].mean, compute_seed_deviation(result, metric)
    note = "" if deviation is None else f"± {format_percent(deviation, evaluation.test_row_count)}"
    return TableEntry(format_percent(mean, evaluation.test_row_count), mean, note)


def _create_cost_entry(row: MainRow, column: str) -> TableEntry:
    resolved_column = resolve_cost_column(row.result, column)
    if (cost := row.get_cost(resolved_column)) is None:
        is_cpu_only = row.result.cells["reason_code"].is_in(_CPU_ONLY_CODES).any()
        return TableEntry("CPU only" if is_cpu_only and column.startswith("gpu") else "not measured")
    if column == "train_seconds" and row.result.is_trained_on_gpu(row.machine):
        return replace(create_cost_entry(cost), note="GPU")
    return replace(create_cost_entry(cost), note="" if resolved_column == column else "mean")


def _describe_f1(evaluations: Sequence[SplitEvaluation]) -> str:
    multi_class_names = [format_evaluation_name(other) for other in evaluations if len(other.class_names) > 2]
    if len(multi_class_names) == len(evaluations):
        return " F1 is the mean over the classes."
    exception = f", but the mean over the classes on {format_list(multi_class_names)}" if multi_class_names else ""
    return f" F1 is that of the fake class{exception}."


def _describe_seeds(entry_rows: Sequence[Sequence[TableEntry]]) -> str:
    if any(entry.note.startswith("±") for entries in entry_rows for entry in entries):
        return " Scores are the mean ± standard deviation over seeds; one without ± has a single seed."
    return " Each score is from a single seed."


def _describe_costs(analysis: RunAnalysis, rows: Sequence[MainRow], machines: Sequence[str]) -> str:
    if not machines:
        return " Costs were not measured."
    text = (
        " Latency is the median for a single text. Costs run from raw text to label, and were measured on "
        f"{describe_timing_machine(analysis.run, *machines)}"
    )
    text += "; they are comparable only within one machine." if len(machines) > 1 else "."
    return text + describe_cpu_contention(pl.concat(row.result.cells for row in rows))


def _describe_abbreviations(entry_rows: Sequence[Sequence[TableEntry]]) -> str:
    """Return a sentence with a leading space that expands the abbreviations in the first column, or ""."""
    words = {
        word for entry, *_ in entry_rows if entry.text != entry.identifier for word in re.split(r"[ -]", entry.text)
    }
    expansions = [f"{word}: {expansion}" for word, expansion in ABBREVIATIONS.items() if word in words]
    return f" {'; '.join(expansions)}." if expansions else ""
