"""The figures of the deciding metric against cost, with labelled points."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure as MatplotlibFigure
from matplotlib.ticker import MaxNLocator

from fnd.analysis.costs import list_pareto_optimal
from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.experiments.budget import format_budget_reductions
from fnd.models.factory import BASELINE_FAMILY, CASCADE_FAMILY, CLASSICAL_FAMILY, TRANSFORMER_FAMILY
from fnd.report.display_names import format_machine_label, format_model_name
from fnd.report.document import Block, Figure, Heading, Paragraph
from fnd.report.formatting import (
    MAIN_COST_TITLES,
    capitalize_first,
    describe_cpu_contention,
    format_count,
    format_evaluation_name,
    format_list,
    format_metric_name,
)
from fnd.report.main_rows import list_main_results, list_primary_evaluations, resolve_cost_column, select_main_machine
from fnd.report.plotting import COLOURS, set_log_ticks
from fnd.report.point_labels import PointLabel, add_point_labels
from fnd.report.tables import format_block_name, list_timed_results, list_timing_machines

_HEIGHT_INCHES = 2.8
_MIN_COST_AXIS_RATIO = 6  # a shorter logarithmic axis gets ticks whose labels overlap
_MAX_LABEL_LENGTH = 36
_MAX_FURTHER_LABEL_COUNT = 2  # of a panel, for models that the main table omits
_SCORE_ASYMPTOTE = 102  # above 100, so that a perfect score has a finite position on the logarithmic scale
_FAMILY_STYLES = {CLASSICAL_FAMILY: (COLOURS[0], "o"), TRANSFORMER_FAMILY: (COLOURS[1], "D")}
_OTHER_FAMILY_STYLE = ("#007a58", "s")
_MARKER_PHRASES = {CLASSICAL_FAMILY: "circles are classical models", TRANSFORMER_FAMILY: "diamonds are transformers"}
_OTHER_MARKER_PHRASE = "squares are other families"

type Points = Mapping[ModelResult, tuple[float, float]]


def build_quality_cost_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield a figure for each primary evaluation on whose main machine several models were timed."""
    if plots := _list_body_plots(analysis):
        yield Heading("Quality against cost")
        yield Paragraph(
            "Higher and further left is better, and no model is both cheaper and better than one on the Pareto front. "
            "Scores are point estimates on the test rows, so models that are close may not differ significantly."
        )
        yield from (_create_figure(analysis, *plot) for plot in plots)


def build_further_cost_figures(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield a figure for each main evaluation and machine that `build_quality_cost_section` omits."""
    body_plots = _list_body_plots(analysis)
    for evaluation in analysis.main_evaluations:
        for machine in list_timing_machines(evaluation):
            if (evaluation, machine) not in body_plots and _list_plotted_results(evaluation, machine):
                yield _create_figure(analysis, evaluation, machine)


def _list_body_plots(analysis: RunAnalysis) -> list[tuple[SplitEvaluation, str]]:
    return [
        (evaluation, machine)
        for evaluation in list_primary_evaluations(analysis)
        if (machine := select_main_machine(analysis, evaluation))
        and len(_list_plotted_results(evaluation, machine)) > 1
    ]


def _list_plotted_results(evaluation: SplitEvaluation, machine: str) -> list[ModelResult]:
    """List the timed models that have a score. Baselines would dominate the axis ranges, so they count only alone."""
    results = [
        result for result in list_timed_results(evaluation, machine) if result.has_metric(evaluation.metric.name)
    ]
    return [result for result in results if result.family != BASELINE_FAMILY] or results


def _create_figure(analysis: RunAnalysis, evaluation: SplitEvaluation, machine: str) -> Figure:
    record, results = analysis.run.record, _list_plotted_results(evaluation, machine)
    scores = {result: 100 * result.scores[evaluation.metric.name].mean for result in results}
    main_results = [result for result in list_main_results(evaluation) if result in scores] or results[:1]
    min_score = min(scores[result] for result in main_results)
    visible_results = [result for result in results if scores[result] >= min_score]
    points_by_column = {
        column: {
            result: (cost, scores[result])
            for result in visible_results
            if (cost := result.get_median(resolve_cost_column(result, column), machine))
        }
        for column in MAIN_COST_TITLES
    }
    min_point_count = min(2, len(visible_results))  # a panel of one point among several compares nothing
    points_by_column = {
        column: points
        for column, points in points_by_column.items()
        if len(points) >= min_point_count or (points and column == "train_seconds")
    }
    location = f", on machine {format_machine_label(analysis.run, machine)}" if len(record.machines) > 1 else ""
    caption = f"Test {format_metric_name(evaluation.metric.name)} against cost on {format_evaluation_name(evaluation)}{location}."
    if len(visible_results) > 1:
        caption += f" The line is the Pareto front.{_describe_markers(visible_results)}"
    if len(visible_results) > len(main_results):
        caption += " Points without a label are further models."
    if omitted_count := len(results) - len(visible_results):
        caption += f" Not shown: {format_count(omitted_count, 'lower-scoring model')}."
    if names := [format_model_name(result.name) for result in visible_results if result.is_trained_on_gpu(machine)]:
        caption += f" Trained on a GPU: {format_list(names)}."
    if any(resolve_cost_column(result, column) != column for result in visible_results for column in points_by_column):
        caption += " A cascade has its mean latency, and the others their median."
    if reductions := dict.fromkeys(reduction for result in main_results for reduction in result.budget_reductions):
        caption += f" Reduced budget: {format_budget_reductions(reductions)}."
    caption += describe_cpu_contention(pl.concat(result.cells for result in visible_results))
    draw = partial(_plot_score_against_costs, points_by_column, main_results, evaluation.metric.title)
    return Figure(format_block_name("quality-cost", evaluation), caption, _HEIGHT_INCHES, draw)


def _describe_markers(results: Sequence[ModelResult]) -> str:
    """Return a sentence with a leading space that names the markers of `results`, or "" if all have the same."""
    phrases = dict.fromkeys(_MARKER_PHRASES.get(result.family, _OTHER_MARKER_PHRASE) for result in results)
    return f" {capitalize_first(format_list(sorted(phrases)))}." if len(phrases) > 1 else ""


def _plot_score_against_costs(
    points_by_column: Mapping[str, Points],
    main_results: Sequence[ModelResult],
    metric_title: str,
    figure: MatplotlibFigure,
) -> None:
    """Plot a panel for each cost. The layout is fixed, since the labels' positions depend on it."""
    figure.set_layout_engine(None)
    layout = {"left": 0.095, "right": 0.985, "bottom": 0.145, "top": 0.98, "wspace": 0.08}
    panels = figure.subplots(1, len(points_by_column), sharey=True, squeeze=False, gridspec_kw=layout)[0]
    scores = [score for points in points_by_column.values() for _, score in points.values()]
    _configure_score_axis(panels[0], min(scores), max(scores), metric_title)
    for axes, (column, points) in zip(panels, points_by_column.items(), strict=True):
        costs = [cost for cost, _ in points.values()]
        padding = max(1.5, (max(costs) / min(costs)) ** 0.14)
        high = max(costs) * padding
        low = min(min(costs) / padding**2.2, high / _MIN_COST_AXIS_RATIO)
        axes.set(xscale="log", xlabel=MAIN_COST_TITLES[column], xlim=(low, high))
        axes.grid(color="#f0f0f0")
        set_log_ticks(axes.xaxis)
        _plot_points(axes, points, main_results)


def _plot_points(axes: Axes, points: Points, main_results: Sequence[ModelResult]) -> None:
    """Plot `points`, and label those of `main_results` and the best ones on the Pareto front."""
    front = list_pareto_optimal(points.values(), lambda point: point)
    (front_line,) = axes.step(*zip(*front, strict=True), where="post", color="#bbbbbb", linewidth=0.8)
    labelled_results = [result for result in points if result in main_results]
    front_results = [result for result in points if points[result] in front and result not in main_results]
    labelled_results += front_results[:_MAX_FURTHER_LABEL_COUNT]
    other_points = [point for result, point in points.items() if result not in labelled_results]
    for family in {result.family: None for result in points if result not in labelled_results}:
        family_points = [
            points[result] for result in points if result.family == family and points[result] in other_points
        ]
        marker = _FAMILY_STYLES.get(family, _OTHER_FAMILY_STYLE)[1]
        axes.plot(*zip(*family_points, strict=True), marker, color="#c4c4c4", markersize=2.2)
    labels = []
    for result in labelled_results:
        colour, marker = _FAMILY_STYLES.get(result.family, _OTHER_FAMILY_STYLE)
        # A cascade has nearly the training time of its transformer, which it would otherwise cover.
        zorder = 3 if result.family in _FAMILY_STYLES else 2
        axes.plot(*points[result], color=colour, marker=marker, markersize=3.5, zorder=zorder)
        labels.append(PointLabel(_format_label(result, points), points[result], colour))
    add_point_labels(axes, labels, other_points, front_line)


def _format_label(result: ModelResult, plotted_results: Iterable[ModelResult]) -> str:
    """Return the display name. If it is too long, return the family of a sole cascade, or else its two ends."""
    name = format_model_name(result.name)
    if len(name) <= _MAX_LABEL_LENGTH:
        return name
    if [other for other in plotted_results if other.family == CASCADE_FAMILY] == [result]:
        return "Cascade"
    end_length = _MAX_LABEL_LENGTH // 2
    return f"{name[: end_length - 1]}…{name[-end_length:]}"


def _configure_score_axis(axes: Axes, low: float, high: float, metric_title: str) -> None:
    """Label the y axis. If high scores span a wide range, scale it by the logarithm of the distance from the top."""
    if high > 85 and high - low > 15:
        axes.set_yscale(
            "function",
            functions=(
                lambda score: -np.log(np.maximum(_SCORE_ASYMPTOTE - score, 1e-9)),
                lambda position: _SCORE_ASYMPTOTE - np.exp(-position),
            ),
        )
        axes.set_yticks([0, 40, 60, 70, 80, 85, 90, 95, 98, 100])
        axes.set_ylim(
            _SCORE_ASYMPTOTE - 1.2 * (_SCORE_ASYMPTOTE - low), _SCORE_ASYMPTOTE - 0.75 * (_SCORE_ASYMPTOTE - high)
        )
        axes.set_ylabel(f"{metric_title} (%), stretched towards 100")
    else:
        padding = 0.12 * (high - low) or 1
        ticks = [
            tick
            for tick in MaxNLocator(6, steps=(1, 2, 5, 10)).tick_values(low - padding, high + padding)
            if tick <= 100
        ]
        axes.set(yticks=ticks, ylim=(low - padding, high + padding), ylabel=f"{metric_title} (%)")
