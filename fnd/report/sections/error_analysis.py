"""Error analysis of one split of each corpus."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure as MatplotlibFigure
from sklearn.metrics import confusion_matrix, roc_curve

from fnd.analysis.disagreement import OUTCOMES, count_outcomes, select_example_rows
from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import Verdict
from fnd.report.display_names import format_model_name
from fnd.report.document import Block, Figure, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import create_count_entry, create_name_entry, format_evaluation_name
from fnd.report.plotting import add_legend, get_model_style, plot_heatmap, wrap_panel_title
from fnd.report.sections.projections import create_projection_figures
from fnd.report.sections.training import create_training_figures
from fnd.report.tables import format_block_name

_MAX_MODEL_COUNT_PER_FEATURE_SET = 2  # further models mostly have the same terms


def build_error_analysis_sections(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield a section for each of `analysis.error_analysis_evaluations`. It shows each model's first seed."""
    for evaluation in analysis.error_analysis_evaluations:
        yield Heading(f"Error analysis on {format_evaluation_name(evaluation)}")
        if any(result.seed_count > 1 for result in evaluation.model_results):
            yield Paragraph("This section shows each model's first seed.")
        if verdict := analysis.get_verdict(evaluation):
            yield from _create_disagreement_tables(analysis, verdict)
        if term_table := _create_term_table(analysis, evaluation):
            yield term_table
        results = evaluation.selected_results[::-1] or evaluation.ranked_results[:1]
        yield _create_error_figure(evaluation, results)
        yield from create_training_figures(analysis, evaluation, results)
        yield from create_projection_figures(analysis, evaluation, results)


def _create_disagreement_tables(analysis: RunAnalysis, verdict: Verdict) -> Iterator[Table]:
    evaluation = verdict.evaluation
    yield Table(
        format_block_name("disagreement", evaluation),
        f"Where {format_model_name(verdict.classical.name)} and {format_model_name(verdict.transformer.name)} "
        f"disagree on {format_evaluation_name(evaluation)}.",
        ["Test rows", *(outcome.capitalize() for outcome in OUTCOMES)],
        [[name, *map(create_count_entry, counts)] for name, counts in count_outcomes(verdict)],
    )
    examples = select_example_rows(verdict)
    if examples.is_empty():
        return
    caption = "Example rows, numbered from 0 in the order read."
    columns = ["Row", "Label", "Words", "Outcome"]
    rows: list[list[TableEntry | str]] = [
        [TableEntry(str(row_index), row_index), class_name, create_count_entry(word_count), outcome]
        for row_index, word_count, class_name, outcome in examples.iter_rows()
    ]
    excerpts = dict(analysis.run.examples.filter(split_id=evaluation.split.split_id).select("row", "text").iter_rows())
    if excerpts:
        columns.append("Excerpt")
        for row, row_index in zip(rows, examples["row"], strict=True):
            row.append(excerpts.get(row_index, ""))
    else:
        caption += " A run with --examples quotes them."
    yield Table(format_block_name("examples", evaluation), caption, columns, rows, is_file_only=not excerpts)


def _create_term_table(analysis: RunAnalysis, evaluation: SplitEvaluation) -> Table | None:
    # For each feature set, the first model that has each distinct pair of term lists.
    models_by_features: dict[Hashable, dict[tuple[str, ...], str]] = {}
    for result in sorted(evaluation.ranked_results, key=lambda result: result not in evaluation.selected_results):
        if terms := analysis.get_fit_details(result).get("terms"):
            term_lists = tuple(" ".join(f"“{term}”" for term in terms[name]) for name in ("fake", "real"))
            models_by_features.setdefault(result.spec.features, {}).setdefault(term_lists, result.name)
    if not models_by_features:
        return None
    return Table(
        format_block_name("terms", evaluation),
        f"The highest-weighted terms on {format_evaluation_name(evaluation)}, of the best linear models on each set "
        "of features.",
        ["Model", "Towards fake", "Towards real"],
        [
            [create_name_entry(model_name), *term_lists]
            for models in models_by_features.values()
            for term_lists, model_name in list(models.items())[:_MAX_MODEL_COUNT_PER_FEATURE_SET]
        ],
    )


def _create_error_figure(evaluation: SplitEvaluation, results: Sequence[ModelResult]) -> Figure:
    is_binary = len(evaluation.class_names) == 2
    caption = (
        f"Confusion matrices and ROC curves on {format_evaluation_name(evaluation)}, for each family's selected model."
    )
    if not is_binary:
        caption += " A curve is the mean over the classes."
    return Figure(
        format_block_name("errors", evaluation),
        caption,
        2.5 if is_binary else 3.0,
        partial(_plot_confusion_and_roc, evaluation, results),
    )


def _plot_confusion_and_roc(
    evaluation: SplitEvaluation, results: Sequence[ModelResult], figure: MatplotlibFigure
) -> None:
    *matrix_axes, roc_axes = figure.subplots(1, len(results) + 1)
    handles = {}
    roc_axes.plot([0, 1], [0, 1], color="#cccccc")
    for axes, result in zip(matrix_axes, results, strict=True):
        matrix = confusion_matrix(evaluation.labels, result.predicted[0], labels=range(len(evaluation.class_names)))
        plot_heatmap(axes, matrix, evaluation.class_names, "{:,}", (0, matrix.max()))
        title = wrap_panel_title(format_model_name(result.name), len(results) + 1)
        axes.set(title=title, xlabel="Predicted", ylabel="True")
        if result.has_metric("roc_auc"):
            curve = _compute_roc_curve(evaluation.labels, result.class_scores[0])
            (handles[format_model_name(result.name)],) = roc_axes.plot(
                *curve, **get_model_style(result) | {"marker": ""}
            )
    roc_axes.set(title="ROC", xlabel="False positive rate", ylabel="True positive rate")
    if handles:
        add_legend(figure, handles)


def _compute_roc_curve(labels: np.ndarray, class_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and true positive rates of the positive class, or their one-versus-rest mean."""
    curves = [roc_curve(labels == label, scores)[:2] for label, scores in enumerate(class_scores.T)]
    if len(curves) == 2:
        return curves[1]
    false_positive_rates = np.linspace(0, 1, 201)
    return false_positive_rates, np.mean([np.interp(false_positive_rates, *curve) for curve in curves], axis=0)
