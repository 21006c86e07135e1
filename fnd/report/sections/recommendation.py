"""The model to deploy, and the Pareto-optimal models over all families."""

from collections.abc import Iterator, Sequence

import polars as pl

from fnd.analysis.costs import CPU, GPU, REPORTED
from fnd.analysis.model_result import ModelResult
from fnd.analysis.recommendation import Confirmation, Recommendation
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.display_names import format_model_name
from fnd.report.document import Block, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import (
    create_cost_entry,
    create_interval_entry,
    create_name_entry,
    describe_cpu_contention,
    format_evaluation_name,
    format_list,
    format_margin,
    format_metric_name,
    format_number,
    format_percent,
)
from fnd.report.main_rows import list_primary_evaluations
from fnd.report.tables import create_marked_model_entry, create_score_entry, describe_timing_machine, format_block_name

_CONFIRMATION_LABELS = {
    Confirmation.BEST: "is the best",
    Confirmation.CONFIRMED: "confirmed",
    Confirmation.INCONCLUSIVE: "not confirmed",
    Confirmation.REFUTED: "refuted",
}
_CONFIRMATION_PHRASES = {
    Confirmation.CONFIRMED: "confirm this",
    Confirmation.INCONCLUSIVE: "neither confirm nor refute this",
    Confirmation.REFUTED: "refute this",
}


def build_recommendation_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield two sentences and one table for all corpora, unless no corpus has a choice between timed models."""
    if recommendations := _list_main_recommendations(analysis):
        yield Heading("Recommendation")
        yield Paragraph(describe_recommendations(analysis))
        yield _create_recommendation_table(recommendations)


def build_pareto_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield a table of the Pareto-optimal models for each evaluation, machine and device."""
    recommendations = [
        recommendation
        for recommendation in analysis.recommendations
        if recommendation.pareto_front and (len(recommendation.latencies_ms) > 1 or recommendation.device == REPORTED)
    ]
    if recommendations:
        yield Heading("Pareto-optimal models")
        yield Paragraph(
            "No other model, of any family, is both faster than one of these and as good on the validation rows. "
            "Latencies are compared only within one machine, with or without its GPU. recommendation.csv has every "
            "timed model."
        )
        yield from (_create_pareto_table(analysis, recommendation) for recommendation in recommendations)


def describe_recommendations(analysis: RunAnalysis) -> str:
    """Return the recommended model on the CPU for each corpus, and what the test rows say; or "" if there is none."""
    recommendations = [item for item in _list_main_recommendations(analysis) if item.device == CPU]
    if not recommendations:
        return ""
    text = (
        f"The fastest model on a CPU whose validation score is within {format_margin(analysis.run.record.margin)} of "
        f"the best is {format_list(map(_describe_choice, recommendations))}."
    )
    clauses = [
        f"{phrase} on {format_list(names)}"
        for confirmation, phrase in _CONFIRMATION_PHRASES.items()
        if (
            names := [
                format_evaluation_name(item.evaluation) for item in recommendations if item.confirmation is confirmation
            ]
        )
    ]
    return f"{text} The test rows {', and '.join(clauses)}." if clauses else text


def _list_main_recommendations(analysis: RunAnalysis) -> list[Recommendation]:
    """List one recommendation for each primary evaluation and device, from a machine that has one if possible."""
    recommendations = []
    for evaluation in list_primary_evaluations(analysis):
        for device in (CPU, GPU):
            candidates = [
                item
                for item in analysis.recommendations
                if item.evaluation is evaluation and item.device == device and len(item.latencies_ms) > 1
            ]
            recommendations += sorted(candidates, key=lambda item: item.recommended is None)[:1]
    return recommendations


def _describe_choice(recommendation: Recommendation) -> str:
    result, corpus_name = recommendation.recommended, format_evaluation_name(recommendation.evaluation)
    if result is None:
        return f"none of the timed models on {corpus_name}"
    remarks = []
    if recommendation.difference and recommendation.speedup:
        remarks.append(f"{format_number(recommendation.speedup, 2)} times as fast as the best")
    if _has_reduced_budget(recommendation):
        remarks.append("a candidate had a reduced budget")
    if recommendation.evaluation.unfinished_families:
        remarks.append("not every fit gave a result")
    return f"{format_model_name(result.name)} on {corpus_name}" + (f" ({'; '.join(remarks)})" if remarks else "")


def _has_reduced_budget(recommendation: Recommendation) -> bool:
    """A model that was not chosen might have been with its full budget, so every model counts."""
    return any(result.budget_reductions for result in recommendation.evaluation.model_results)


def _create_recommendation_table(recommendations: Sequence[Recommendation]) -> Table:
    has_several_devices = len({recommendation.device for recommendation in recommendations}) > 1
    metric_names = [format_metric_name(recommendation.evaluation.metric.name) for recommendation in recommendations]
    rows: list[list[TableEntry | str]] = []
    for recommendation, metric_name in zip(recommendations, metric_names, strict=True):
        evaluation, result = recommendation.evaluation, recommendation.recommended
        notes = [recommendation.device.upper()] if has_several_devices else []
        notes += [metric_name] if len(set(metric_names)) > 1 else []
        corpus_entry = TableEntry(format_evaluation_name(evaluation), note=", ".join(notes))
        best_entry = create_name_entry(recommendation.best.name)
        if result is None or recommendation.confirmation is None:
            rows.append([corpus_entry, "none of the timed models", "–", "–", best_entry, "–", "–"])
            continue
        difference = recommendation.difference
        rows.append(
            [
                corpus_entry,
                create_marked_model_entry(evaluation, result),
                create_score_entry(evaluation, result),
                _create_latency_entry(recommendation, result),
                best_entry,
                create_interval_entry(difference, evaluation.test_row_count, is_signed=True) if difference else "–",
                _CONFIRMATION_LABELS[recommendation.confirmation],
            ]
        )
    score_name = metric_names[0] if len(set(metric_names)) == 1 else "score"
    timed_cells = pl.concat(result.cells for item in recommendations for result in item.latencies_ms)
    return Table(
        "recommendation",
        f"The fastest model within {format_margin(recommendations[0].margin)} of the best, both chosen on validation "
        f"rows. Test {score_name} is in percent, with 95% intervals; latency is the mean for one text, unless marked. The choice is "
        "confirmed if the interval of its difference from the best excludes a loss of that margin."
        f"{describe_cpu_contention(timed_cells)}",
        ["Corpus", "Recommended", f"Test {score_name}", "Latency (ms)", "Best", "Difference", "Outcome"],
        rows,
    )


def _create_pareto_table(analysis: RunAnalysis, recommendation: Recommendation) -> Table:
    evaluation, machine = recommendation.evaluation, recommendation.machine
    valid_row_count, metric_name = sum(evaluation.split.counts["valid"].values()), evaluation.metric.title
    rows: list[list[TableEntry | str]] = []
    for result in recommendation.pareto_front:
        valid_score, is_recommended = result.validation_score.value or 0, result is recommendation.recommended
        rows.append(
            [
                create_marked_model_entry(evaluation, result),
                result.family,
                _create_latency_entry(recommendation, result),
                TableEntry(format_percent(valid_score, valid_row_count), valid_score, is_bold=is_recommended),
                create_score_entry(evaluation, result),
            ]
        )
    if machine is None:
        source = "by the latency that the user reported, which fnd did not measure"
    else:
        source = f"with the {recommendation.device.upper()} of {describe_timing_machine(analysis.run, machine)}"
    return Table(
        format_block_name(f"pareto-{recommendation.device}", evaluation),
        f"The Pareto-optimal models on {format_evaluation_name(evaluation)}, {source}. Scores are in percent, and "
        "latency is the mean for one text, unless marked."
        + (" Bold marks the recommended model." if recommendation.recommended else ""),
        ["Model", "Family", "Latency (ms)", f"{metric_name}, validation", f"{metric_name}, test"],
        rows,
    )


def _create_latency_entry(recommendation: Recommendation, result: ModelResult) -> TableEntry:
    entry = create_cost_entry(recommendation.latencies_ms[result])
    device = recommendation.get_device(result)
    notes = [] if result.has_mean_latency(device, recommendation.machine) else ["median"]
    notes += [] if device == recommendation.device else [device.upper()]
    notes += ["reported by the user"] if recommendation.device == REPORTED else []
    return TableEntry(entry.text, entry.value, ", ".join(notes))
