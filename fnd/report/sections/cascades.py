"""Each cascade beside its stages: whether it pays, and quality against mean latency over all thresholds."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl
from matplotlib.figure import Figure as MatplotlibFigure

from fnd.analysis.cascades import CascadeComparison, CascadeOutcome, CurvePoint
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.display_names import format_model_name
from fnd.report.document import Block, BulletList, Figure, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import (
    create_cost_entry,
    describe_cpu_contention,
    describe_limitations,
    format_difference,
    format_evaluation_name,
    format_margin,
    format_metric_name,
    format_number,
)
from fnd.report.plotting import COLOURS, add_legend, set_log_ticks
from fnd.report.tables import create_marked_model_entry, create_score_entry, describe_timing_machine, format_block_name
from fnd.storage.codes import ReasonCode

_LATENCY_TITLES = {"mean": "Mean (ms)", "p50": "p50 (ms)", "p95": "p95 (ms)"}


def build_cascade_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield a finding for each cascade, then its table and its figure."""
    if not (comparisons := analysis.cascade_comparisons):
        return
    yield Heading("Cascades")
    yield Paragraph(
        "In a cascade, the first model reads every text, and escalates those nearest to its decision boundary to the "
        "second. The threshold is the lowest that scores as well as the second model on the validation rows. A cascade "
        "pays if, on the test rows, it beats the first model, loses at most "
        f"{format_margin(analysis.run.record.margin)} to the second, and takes at most half of its mean latency."
    )
    yield BulletList(list(map(describe_cascade, comparisons)))
    for comparison in comparisons:
        yield _create_cascade_table(analysis, comparison)
        yield Figure(
            format_block_name("cascade-curve", comparison.evaluation),
            _describe_curve(comparison),
            3.0,
            partial(_plot_curve, comparison),
        )


def describe_cascade(comparison: CascadeComparison) -> str:
    """Return sentences that say whether a cascade pays, with the figures that decide it."""
    first_name, second_name = format_model_name(comparison.first.name), format_model_name(comparison.second.name)
    conclusion = {
        CascadeOutcome.PAYS: "pays",
        CascadeOutcome.FIRST_SUFFICES: f"does not pay, because {first_name} alone scores as well",
        CascadeOutcome.SAVES_LITTLE: "does not pay, because it saves less than half of the second model's cost",
        CascadeOutcome.LOSES_QUALITY: f"does not pay, because it loses more than {format_margin(comparison.margin)}",
    }[comparison.outcome]
    latency_phrase = ""
    if comparison.latency_ratio:
        latency_phrase = (
            f", at {format_number(100 * comparison.latency_ratio, 2)}% of its mean {comparison.device.upper()} latency"
        )
    return (
        f"On {format_evaluation_name(comparison.evaluation)}, the cascade from {first_name} to {second_name} "
        f"{conclusion}. It escalates {comparison.escalated_fraction:.1%} of the test texts, and differs from "
        f"{second_name} by {format_difference(comparison.evaluation, comparison.difference)}{latency_phrase}."
        f"{describe_limitations(comparison.cascade.budget_reductions)}"
    )


def _create_cascade_table(analysis: RunAnalysis, comparison: CascadeComparison) -> Table:
    evaluation, machine, fraction = comparison.evaluation, comparison.machine, comparison.escalated_fraction
    statistics = list(_LATENCY_TITLES) if machine else []
    rows: list[list[TableEntry | str]] = []
    results = comparison.first, comparison.cascade, comparison.second
    for result in results:
        columns = (f"{comparison.get_device(result)}_latency_{statistic}_ms" for statistic in statistics)
        rows.append(
            [
                create_marked_model_entry(evaluation, result),
                create_score_entry(evaluation, result),
                TableEntry(f"{100 * fraction:.1f}", fraction) if result is comparison.cascade else "–",
                *(create_cost_entry(result.get_median(column, machine)) for column in columns),
            ]
        )
    caption = f"A cascade and its stages on the test rows of {format_evaluation_name(evaluation)}, in percent."
    if machine:
        text_count = comparison.cascade.get_median(f"{comparison.device}_latency_texts", machine) or 0
        caption += (
            f" Latency is for one text, with the {comparison.device.upper()} of "
            f"{describe_timing_machine(analysis.run, machine)}. The cascade was timed on {text_count:,.0f} texts."
            f"{describe_cpu_contention(pl.concat(result.cells for result in results))}"
        )
    return Table(
        format_block_name("cascade", evaluation),
        caption,
        ["Model", evaluation.metric.title, "Escalated", *(_LATENCY_TITLES[statistic] for statistic in statistics)],
        rows,
    )


def _describe_curve(comparison: CascadeComparison) -> str:
    evaluation = comparison.evaluation
    caption = (
        f"Test {format_metric_name(evaluation.metric.name)} of {format_model_name(comparison.cascade.name)} on "
        f"{format_evaluation_name(evaluation)} over all thresholds, from the stages' predictions"
        f"{' for the first seed' if comparison.cascade.seed_count > 1 else ''}."
    )
    if comparison.machine:
        caption += " The line's latency is the first model's mean plus the escalated fraction of the second's."
    if ReasonCode.STAGE_REFITTED in comparison.cascade.cells["reason_code"]:
        caption += " The cascade has another fit of a stage, so its score need not lie on the line."
    return caption


def _compute_costs(comparison: CascadeComparison, points: Sequence[CurvePoint]) -> list[float]:
    """Return each point's mean latency, or its escalated percentage if the models were not timed."""
    first_ms, second_ms = map(comparison.get_latency_ms, (comparison.first, comparison.second))
    if first_ms and second_ms:
        return [first_ms + point.escalated_fraction * second_ms for point in points]
    return [100 * point.escalated_fraction for point in points]


def _plot_curve(comparison: CascadeComparison, figure: MatplotlibFigure) -> None:
    axes, handles = figure.subplots(), {}
    curve, chosen_point = comparison.compute_curve(), comparison.compute_point(comparison.policy.threshold)
    (handles["All thresholds"],) = axes.plot(
        _compute_costs(comparison, curve), [100 * point.score for point in curve], color="#777777"
    )
    (handles["Chosen threshold"],) = axes.plot(
        _compute_costs(comparison, [chosen_point]), 100 * chosen_point.score, "ko", fillstyle="none", markersize=9
    )
    axes.set(xlabel="Escalated texts (%)", ylabel=f"{comparison.evaluation.metric.title} (%)")
    if comparison.machine:
        for result, label, marker, colour in (
            (comparison.first, format_model_name(comparison.first.name), "o", COLOURS[0]),
            (comparison.cascade, "Cascade, as measured", "D", COLOURS[2]),
            (comparison.second, format_model_name(comparison.second.name), "s", COLOURS[1]),
        ):
            score = result.scores[comparison.evaluation.metric.name].values[0].mean()
            (handles[label],) = axes.plot(
                comparison.get_latency_ms(result) or 0, 100 * score, marker, color=colour, markersize=4
            )
        axes.set(xscale="log", xlabel=f"Mean {comparison.device.upper()} latency (ms)")
        set_log_ticks(axes.xaxis)
    axes.grid(color="#eeeeee")
    add_legend(figure, handles)
