"""The robustness sections: distribution shifts, cross-corpus transfer and learning curves."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure as MatplotlibFigure

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import Verdict
from fnd.data.splits.protocols import Aggregation
from fnd.report.display_names import format_corpus_name, format_model_name
from fnd.report.document import Block, Figure, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import (
    create_count_entry,
    create_interval_entry,
    create_name_entry,
    describe_deciding_metrics,
    format_evaluation_name,
    format_test_corpus,
    format_train_corpus,
)
from fnd.report.plotting import add_legend, compute_legend_height, get_model_style, plot_heatmap, wrap_label
from fnd.report.sections.shifts import build_shift_sections
from fnd.report.tables import create_model_entry, create_score_entry, format_block_name
from fnd.report.verdict_text import describe_insufficient_steps

_MAX_TICK_LABEL_LENGTH = 14


def build_robustness_sections(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the protocols that are compared across splits, then the verdicts that the summary omits."""
    if blocks := list(_build_subsections(analysis)):
        yield Heading("Robustness in detail")
        yield from blocks


def _build_subsections(analysis: RunAnalysis) -> Iterator[Block]:
    yield from build_shift_sections(analysis)
    yield from build_transfer_section(analysis)
    yield from _build_curve_sections(analysis)
    if verdicts := [verdict for verdict in analysis.verdicts if verdict.evaluation not in analysis.main_evaluations]:
        yield Heading("Further verdicts", 2)
        yield _create_verdict_table(verdicts)


def build_transfer_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the score for each pair of a train corpus and a test corpus, as a table and a figure."""
    evaluations = analysis.transfer_evaluations
    if not evaluations:
        return
    yield Heading("Across corpora", 2)
    yield create_transfer_table(evaluations)
    if any(evaluation.has_ambiguous_name for evaluation in evaluations):  # a matrix holds one split per pair of corpora
        return
    model_count = len({result.name for evaluation in evaluations for result in evaluation.model_results})
    yield Figure(
        "cross-corpus",
        f"Scores in percent when a model is trained on one corpus and tested on another: {describe_deciding_metrics(evaluations, 'where trained on')}.",
        min(8.5, 0.4 + 2.0 * math.ceil(model_count / 3)),
        partial(_plot_transfer_matrices, evaluations),
    )


def create_transfer_table(evaluations: Sequence[SplitEvaluation]) -> Table:
    """Return the scores, with a row for each model and train split, and a column for each test corpus."""
    test_corpora = list(dict.fromkeys(map(format_test_corpus, evaluations)))
    train_corpus_by_series: dict[str, str] = {}
    entries_by_model: dict[str, dict[str, dict[str, TableEntry | str]]] = {}  # by model, train corpus and test corpus
    model_entries: dict[tuple[str, str], TableEntry] = {}
    for evaluation in evaluations:
        train_corpus = train_corpus_by_series.setdefault(evaluation.split.series, format_train_corpus(evaluation))
        for result in evaluation.model_results:
            model_entries.setdefault((result.name, train_corpus), create_model_entry(result))
            entries = entries_by_model.setdefault(result.name, {}).setdefault(train_corpus, {})
            entries[format_test_corpus(evaluation)] = create_score_entry(evaluation, result)
    return Table(
        "cross-corpus",
        f"Scores across corpora: {describe_deciding_metrics(evaluations, 'where trained on')}, in percent with 95% intervals. Each column is a test "
        "corpus.",
        ["Model", "Trained on", *test_corpora],
        [
            [model_entries[model_name, train_corpus], train_corpus, *(entries.get(name, "–") for name in test_corpora)]
            for model_name, entries_by_train_corpus in entries_by_model.items()
            for train_corpus, entries in entries_by_train_corpus.items()
        ],
    )


def create_curve_table(curve: Sequence[SplitEvaluation]) -> Table:
    """Return the scores, with a row for each model and a column for each train size."""
    model_entries: dict[str, TableEntry] = {}
    score_entries: dict[tuple[str, int], TableEntry | str] = {}
    for evaluation in curve:
        for result in evaluation.model_results:
            model_entries.setdefault(result.name, create_model_entry(result))
            score_entries[result.name, evaluation.train_row_count] = create_score_entry(evaluation, result)
    train_sizes = [evaluation.train_row_count for evaluation in curve]
    return Table(
        format_block_name("learning-curve", curve[0]),
        f"{curve[-1].metric.title} on {format_train_corpus(curve[-1])} by the number of train rows, in percent with 95% "
        "intervals.",
        ["Model", *(f"{size:,}" for size in train_sizes)],
        [
            [model_entry, *(score_entries.get((name, size), "–") for size in train_sizes)]
            for name, model_entry in model_entries.items()
        ],
    )


def describe_crossover(analysis: RunAnalysis, curve: Sequence[SplitEvaluation]) -> str:
    """Return sentences on the train sizes between which the verdicts' difference changes sign."""
    points = [
        (evaluation.train_row_count, verdict.difference.estimate)
        for evaluation in curve
        if (verdict := analysis.get_verdict(evaluation))
    ]
    if len(points) < 2:
        return "To show where the two families cross, a curve needs both of them at two sizes or more."
    nonzero_points = [(size, difference) for size, difference in points if difference]
    crossovers = [
        f"between {size:,} and {next_size:,} train rows, "
        f"after which the {_get_leading_family(next_difference)} is ahead"
        for (size, difference), (next_size, next_difference) in pairwise(nonzero_points)
        if difference * next_difference < 0
    ]
    if crossovers:
        return (
            f"The families' best models cross {'; and '.join(crossovers)}. The verdicts say which differences are "
            "significant."
        )
    total_difference = sum(difference for _, difference in points)
    ranking_description = (
        f"the {_get_leading_family(total_difference)} is never behind" if total_difference else "they are equal"
    )
    return (
        f"The families' best models do not cross between {points[0][0]:,} and {points[-1][0]:,} train rows: "
        f"{ranking_description}."
    )


def _get_leading_family(difference: float) -> str:
    return "transformer" if difference > 0 else "classical model"


def _build_curve_sections(analysis: RunAnalysis) -> Iterator[Block]:
    for curve in analysis.list_series(Aggregation.CURVE):
        corpus_name = format_train_corpus(curve[-1])
        yield Heading(f"Learning curve on {corpus_name}", 2)
        yield Paragraph(describe_crossover(analysis, curve) + describe_insufficient_steps(analysis, curve))
        yield create_curve_table(curve)
        yield Figure(
            format_block_name("learning-curve", curve[0]),
            f"{curve[-1].metric.title} against the number of train rows on {corpus_name}, on one test set.",
            2.9 + compute_legend_height([format_model_name(result.name) for result in curve[-1].model_results]),
            partial(_plot_learning_curve, curve),
        )


def _create_verdict_table(verdicts: Sequence[Verdict]) -> Table:
    return Table(
        "further-verdicts",
        "The other verdicts: the transformer's score minus the classical model's, in points. Each family's "
        "model is selected among those that ran under that protocol, so on the same rows it may differ from fair's.",
        ["Data", "Train rows", "Classical", "Transformer", "Metric", "Difference", "Verdict"],
        [
            [
                format_evaluation_name(verdict.evaluation),
                create_count_entry(verdict.evaluation.train_row_count),
                _create_selected_model_entry(verdict.evaluation, verdict.classical),
                _create_selected_model_entry(verdict.evaluation, verdict.transformer),
                verdict.evaluation.metric.title,
                create_interval_entry(verdict.difference, verdict.evaluation.test_row_count, is_signed=True),
                TableEntry(verdict.outcome, note="provisional" if verdict.is_provisional else ""),
            ]
            for verdict in verdicts
        ],
    )


def _create_selected_model_entry(evaluation: SplitEvaluation, result: ModelResult) -> TableEntry:
    candidate_count = len(evaluation.list_family_results(result.family))
    return create_name_entry(result.name, note=f"of {candidate_count}" if candidate_count > 1 else "")


def _plot_transfer_matrices(evaluations: Sequence[SplitEvaluation], figure: MatplotlibFigure) -> None:
    """Plot a matrix of train corpora by test corpora for each model."""
    splits = [evaluation.split for evaluation in evaluations]
    corpora = list(dict.fromkeys(name for split in splits for name in (split.dataset, split.test_dataset)))
    matrices: dict[str, np.ndarray] = {}
    for evaluation in evaluations:
        row, column = corpora.index(evaluation.split.dataset), corpora.index(evaluation.split.test_dataset)
        for result in evaluation.list_scored_results():
            matrix = matrices.setdefault(result.name, np.full((len(corpora), len(corpora)), np.nan))
            matrix[row, column] = 100 * result.scores[evaluation.metric.name].mean
    tick_labels = [format_corpus_name(name, None)[:_MAX_TICK_LABEL_LENGTH] for name in corpora]
    colour_range = (40 if all(evaluation.metric.name == "accuracy" for evaluation in evaluations) else 0, 100)
    column_count = min(len(matrices), 3 if len(matrices) <= 12 else 5)
    for index, (name, matrix) in enumerate(matrices.items()):
        axes = figure.add_subplot(math.ceil(len(matrices) / column_count), column_count, index + 1)
        plot_heatmap(axes, matrix, tick_labels, "{:.0f}", colour_range)
        axes.set_title(wrap_label(format_model_name(name)))
        if index % column_count:
            axes.set_yticks([])
        if index < len(matrices) - column_count:
            axes.set_xticks([])
    figure.supxlabel("Tested on", fontsize=8)
    figure.supylabel("Trained on", fontsize=8)


def _plot_learning_curve(curve: Sequence[SplitEvaluation], figure: MatplotlibFigure) -> None:
    points: dict[str, list[tuple[int, float]]] = {}
    styles = {}
    for evaluation in curve:
        for result in evaluation.list_scored_results():
            points.setdefault(result.name, []).append(
                (evaluation.train_row_count, 100 * result.scores[evaluation.metric.name].mean)
            )
            styles[result.name] = get_model_style(result)
    axes, handles = figure.subplots(), {}
    for name, model_points in points.items():
        (handles[format_model_name(name)],) = axes.plot(*zip(*model_points, strict=True), **styles[name])
    axes.set(xscale="log", xlabel="Train rows", ylabel=f"{curve[-1].metric.title} (%)")
    train_sizes = [evaluation.train_row_count for evaluation in curve]
    axes.set_xticks(train_sizes, [f"{size:,}" for size in train_sizes])
    axes.minorticks_off()
    axes.grid(color="#eeeeee")
    add_legend(figure, handles)
