"""Paired tests, and ranks across corpora."""

from collections.abc import Iterator, Mapping
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure as MatplotlibFigure

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.ranks import Ranking, rank_models
from fnd.analysis.run_analysis import RunAnalysis
from fnd.metrics.statistics import Difference, Interval
from fnd.report.display_names import format_corpus_name, format_model_name
from fnd.report.document import Block, Figure, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import (
    create_interval_entry,
    create_name_entry,
    create_p_value_entry,
    format_evaluation_name,
    format_list,
    format_margin,
    format_metric_name,
)
from fnd.report.plotting import get_model_style, wrap_label
from fnd.report.tables import format_block_name


def build_significance_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield each model's difference from a reference model, and the mean ranks across corpora."""
    margin = analysis.run.record.margin
    evaluations = [evaluation for evaluation in analysis.main_evaluations if len(evaluation.list_scored_results()) > 1]
    if evaluations:
        yield Heading("Significance")
        yield Paragraph(
            "A verdict compares the best classical model with the best transformer, both selected on validation rows. "
            f"They are equivalent if the whole interval lies within {format_margin(margin)} of the deciding metric; no "
            "significant difference is not equivalence. That is one planned test, so it needs no correction. The bold "
            "type in the tables uses the same test. Below, each model is compared with the "
            "selected transformer, or else the selected classical model, and Holm's p is corrected for all pairs of "
            "models on the split, which pairs.csv lists."
        )
    for evaluation in evaluations:
        yield from _build_reference_comparison(evaluation, margin)
    if ranking := rank_models(analysis.evaluations):
        yield _create_rank_table(ranking, analysis.run.record.editions)


def _create_rank_table(ranking: Ranking, editions: Mapping[str, str]) -> Table:
    corpus_names = [format_corpus_name(name, editions.get(name)) for name in ranking.datasets]
    has_one_metric = len(set(ranking.metrics)) == 1
    metric_text = format_metric_name(ranking.metrics[0]) if has_one_metric else "each corpus's deciding metric"
    p_text = create_p_value_entry(ranking.p_value).text
    p_relation = p_text.replace("<", "< ") if p_text.startswith("<") else f"= {p_text}"
    return Table(
        "ranks",
        f"Mean rank by {metric_text} over {format_list(corpus_names)}. Friedman's test, by permutation, gives "
        f"p {p_relation}; ranks less than {ranking.critical_difference:.1f} apart do not differ significantly "
        "(Demšar 2006).",
        ["Model", "Mean rank"],
        [[create_name_entry(name), TableEntry(f"{rank:.1f}", rank)] for name, rank in ranking.mean_ranks.items()],
        citations=("demsar2006",),
    )


def _select_reference_model(evaluation: SplitEvaluation) -> ModelResult:
    """Return the first selected model, of the first fold under cross-validation, or else the best on the test rows."""
    selected_results = (evaluation.folds[0] if evaluation.folds else evaluation).selected_results
    for result in evaluation.model_results:
        if selected_results and result.name == selected_results[0].name:
            return result
    return evaluation.ranked_results[0]


def _build_reference_comparison(evaluation: SplitEvaluation, margin: float) -> Iterator[Block]:
    reference, evaluation_name = _select_reference_model(evaluation), format_evaluation_name(evaluation)
    reference_name = format_model_name(reference.name)
    adjusted_p_values = {frozenset((pair.first, pair.second)): pair.adjusted_p_value for pair in evaluation.pairs}
    differences = {
        result: evaluation.compute_difference(result, reference)
        for result in evaluation.ranked_results
        if result is not reference and result.has_metric(evaluation.metric.name)
    }
    yield Table(
        format_block_name("differences", evaluation),
        f"{evaluation.metric.title} minus that of {reference_name} on {evaluation_name}, in points with 95% intervals, and the test rows that only "
        "the model got right (won), or only it got wrong (lost).",
        ["Model", "Difference", "Rows won", "Rows lost", "p", "Holm p"],
        [
            [
                create_name_entry(result.name),
                create_interval_entry(difference, evaluation.test_row_count, is_signed=True),
                _create_mean_count_entry(difference.win_count),
                _create_mean_count_entry(difference.loss_count),
                create_p_value_entry(difference.p_value),
                create_p_value_entry(adjusted_p_values[frozenset((result, reference))]),
            ]
            for result, difference in differences.items()
        ],
    )
    yield Figure(
        format_block_name("accuracy", evaluation),
        f"{evaluation.metric.title} on {evaluation_name}, and its difference from {reference_name}, with 95% intervals. The band is the margin of "
        "equivalence.",
        min(9.0, 0.9 + 0.19 * len(evaluation.model_results)),
        partial(_plot_scores_and_differences, evaluation, differences, margin),
    )


def _create_mean_count_entry(mean_count: float) -> TableEntry:
    return TableEntry(f"{mean_count:,.1f}".removesuffix(".0"), mean_count)


def _plot_scores_and_differences(
    evaluation: SplitEvaluation, differences: Mapping[ModelResult, Difference], margin: float, figure: MatplotlibFigure
) -> None:
    """Plot a row for each model. The reference model is the one that is not in `differences`."""
    results = [result for result in evaluation.ranked_results if result.has_metric(evaluation.metric.name)]
    score_axes, difference_axes = figure.subplots(1, 2, sharey=True)
    difference_axes.axvspan(-100 * margin, 100 * margin, color="#e8e8e8", linewidth=0)
    difference_axes.axvline(0, color="#777777", linewidth=0.6)
    for index, result in enumerate(results):
        style, score_interval = get_model_style(result) | {"linestyle": ""}, evaluation.compute_interval(result)
        score_axes.barh(index, 100 * score_interval.estimate, 0.7, color=style["color"], alpha=0.6)
        if not evaluation.has_chance_score(result):
            _plot_error_bar(score_axes, score_interval, index)
        difference = differences.get(result)
        if difference:
            _plot_error_bar(difference_axes, difference, index)
        difference_axes.plot(100 * difference.estimate if difference else 0, index, **style)
    score_axes.set_yticks(range(len(results)), [wrap_label(format_model_name(result.name)) for result in results])
    score_axes.set(ylim=(len(results) - 0.4, -0.6), xlabel=f"{evaluation.metric.title} (%)")
    score_axes.set_xlim(right=100)
    difference_axes.set_xlabel("Difference (points)")


def _plot_error_bar(axes: Axes, interval: Interval, y_position: int) -> None:
    axes.plot(
        [100 * interval.low, 100 * interval.high], [y_position, y_position], color="black", marker="|", markersize=3
    )
