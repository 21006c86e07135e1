"""The overview table and figure: the score and costs of each family's selected model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl
from matplotlib.figure import Figure as MatplotlibFigure

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.models.factory import CLASSICAL_FAMILY, TRANSFORMER_FAMILY
from fnd.report.display_names import format_machine_label
from fnd.report.document import Block, Figure, Heading, Table, TableEntry
from fnd.report.formatting import (
    COST_TITLES,
    create_cost_entry,
    describe_cpu_contention,
    format_evaluation_name,
    format_metric_name,
)
from fnd.report.plotting import COLOURS, add_legend, set_log_ticks, wrap_label
from fnd.report.tables import (
    create_marked_model_entry,
    create_score_entry,
    describe_constant_note,
    describe_part_size,
    list_timing_machines,
)

_FIGURE_COST_COLUMNS = ("train_seconds", "cpu_latency_p50_ms")
_TABLE_COST_COLUMNS = (*_FIGURE_COST_COLUMNS, "cpu_full_length_p50_ms", "gpu_latency_p50_ms")
_FAMILY_STYLES: dict[str, dict[str, Any]] = {
    TRANSFORMER_FAMILY: {"color": COLOURS[1], "marker": "D"},
    CLASSICAL_FAMILY: {"color": COLOURS[0], "marker": "o"},
}
_MULTIPLE_MACHINES_WARNING = " Costs come from several machines: compare them only within one."


def build_headline(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the table of the selected models, and a figure of the evaluations that have a verdict."""
    evaluations = [evaluation for evaluation in analysis.main_evaluations if evaluation.selected_results]
    if not evaluations:
        return
    machines = {_select_machine(analysis, evaluation) for evaluation in evaluations} - {None}
    has_several_machines = len(machines) > 1
    yield Heading("Selected models")
    yield _create_selected_model_table(analysis, evaluations, has_several_machines)
    if verdict_evaluations := [evaluation for evaluation in evaluations if analysis.get_verdict(evaluation)]:
        caption = f"{_get_score_title(verdict_evaluations)} with its 95% interval, and any costs, of each family's best model."
        if has_several_machines:
            caption += _MULTIPLE_MACHINES_WARNING
        if any(evaluation.selected_results[0].is_trained_on_gpu() for evaluation in verdict_evaluations):
            caption += " Transformers were trained on a GPU."
        height_inches = 0.95 + 0.42 * len(verdict_evaluations)
        yield Figure("headline", caption, height_inches, partial(_plot_scores_and_costs, analysis, verdict_evaluations))


def _create_selected_model_table(
    analysis: RunAnalysis, evaluations: Sequence[SplitEvaluation], has_several_machines: bool
) -> Table:
    cost_columns = [
        column
        for column in _TABLE_COST_COLUMNS
        if any(
            _get_cost(analysis, evaluation, result, column)
            for evaluation in evaluations
            for result in evaluation.selected_results
        )
    ]
    rows: list[list[TableEntry | str]] = []
    model_entries: dict[ModelResult, TableEntry] = {}
    has_several_metrics = _has_several_metrics(evaluations)
    for evaluation in evaluations:
        sources = evaluation.sources
        note = f"{sources.count:,} sources" if sources else describe_part_size(evaluation, "train")
        if has_several_machines and (machine := _select_machine(analysis, evaluation)):
            note += f", machine {format_machine_label(analysis.run, machine)}"
        custom_results = [result for result in evaluation.model_results if result.traits.is_custom]
        for result in dict.fromkeys([*evaluation.selected_results, *custom_results]):
            model_entries[result] = _create_model_entry_with_device(evaluation, result)
            rows.append(
                [
                    TableEntry(format_evaluation_name(evaluation), note=note),
                    model_entries[result],
                    *([evaluation.metric.title] if has_several_metrics else []),
                    create_score_entry(evaluation, result),
                    *(create_cost_entry(_get_cost(analysis, evaluation, result, column)) for column in cost_columns),
                ]
            )
    caption = "Each family's best model, selected on validation rows"
    if any(result.traits.is_custom for result in model_entries):
        caption += ", and your own"
    score_name = "scores" if has_several_metrics else format_metric_name(evaluations[0].metric.name)
    caption += f": test {score_name} in percent, with 95% intervals.{describe_constant_note(model_entries.values())}"
    if has_several_machines:
        caption += _MULTIPLE_MACHINES_WARNING
    caption += describe_cpu_contention(pl.concat(result.cells for result in model_entries))
    score_columns = ["Metric", "Score"] if has_several_metrics else [evaluations[0].metric.title]
    columns = ["Data", "Model", *score_columns, *(COST_TITLES[column] for column in cost_columns)]
    return Table("headline", caption, columns, rows)


def _has_several_metrics(evaluations: Sequence[SplitEvaluation]) -> bool:
    return len({evaluation.metric.name for evaluation in evaluations}) > 1


def _get_score_title(evaluations: Sequence[SplitEvaluation]) -> str:
    return "Score" if _has_several_metrics(evaluations) else evaluations[0].metric.title


def _create_model_entry_with_device(evaluation: SplitEvaluation, result: ModelResult) -> TableEntry:
    entry = create_marked_model_entry(evaluation, result)
    return replace(entry, note=f"{entry.note}, trained on a GPU") if result.is_trained_on_gpu() else entry


def _select_machine(analysis: RunAnalysis, evaluation: SplitEvaluation) -> str | None:
    """Return the machine whose costs are reported. With a verdict, it must have timed both families."""
    verdict = analysis.get_verdict(evaluation)
    return verdict.machine if verdict else next(iter(list_timing_machines(evaluation)), None)


def _get_cost(analysis: RunAnalysis, evaluation: SplitEvaluation, result: ModelResult, column: str) -> float | None:
    machine = _select_machine(analysis, evaluation)
    return result.get_median(column, machine) if machine else None


def _format_tick_label(analysis: RunAnalysis, evaluation: SplitEvaluation, include_metric: bool) -> str:
    label, verdict = wrap_label(format_evaluation_name(evaluation)), analysis.get_verdict(evaluation)
    notes = [format_metric_name(evaluation.metric.name)] if include_metric else []
    if verdict and verdict.is_provisional:
        notes.append("provisional")
    return f"{label}\n({', '.join(notes)})" if notes else label


def _plot_scores_and_costs(
    analysis: RunAnalysis, evaluations: Sequence[SplitEvaluation], figure: MatplotlibFigure
) -> None:
    cost_columns = [
        column
        for column in _FIGURE_COST_COLUMNS
        if any(_get_cost(analysis, evaluation, evaluation.selected_results[0], column) for evaluation in evaluations)
    ]
    score_axes, *cost_panels = figure.subplots(
        1, 1 + len(cost_columns), sharey=True, squeeze=False, width_ratios=[1.7, *[1] * len(cost_columns)]
    )[0]
    handles = {}
    for index, evaluation in enumerate(evaluations):
        for position, result in zip((index - 0.17, index + 0.17), evaluation.selected_results[:2], strict=True):
            style = _FAMILY_STYLES[result.family] | {"linestyle": "", "markersize": 4}
            interval = evaluation.compute_interval(result)
            score_axes.plot([100 * interval.low, 100 * interval.high], [position, position], color=style["color"])
            (handle,) = score_axes.plot(100 * interval.estimate, position, **style)
            handles[f"{result.family}: the best model"] = handle
            for axes, column in zip(cost_panels, cost_columns, strict=True):
                if cost := _get_cost(analysis, evaluation, result, column):
                    axes.plot(cost, position, **style)
    tick_labels = [
        _format_tick_label(analysis, evaluation, _has_several_metrics(evaluations)) for evaluation in evaluations
    ]
    score_axes.set_yticks(range(len(evaluations)), tick_labels)
    score_axes.set(xlabel=f"{_get_score_title(evaluations)} (%)", ylim=(len(evaluations) - 0.5, -0.5))
    for axes, column in zip(cost_panels, cost_columns, strict=True):
        axes.set(xscale="log", xlabel=COST_TITLES[column])
        axes.margins(x=0.12)
        set_log_ticks(axes.xaxis)
    for axes in (score_axes, *cost_panels):
        axes.grid(axis="x", color="#eeeeee")
        axes.tick_params(axis="y", length=0)
        for index in range(1, len(evaluations)):
            axes.axhline(index - 0.5, color="#dddddd", linewidth=0.5)
    add_legend(figure, handles)
