"""The calibration of the models that give probabilities."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure as MatplotlibFigure

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.imbalance import find_tuned_cells, list_weighted_models
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.metrics.calibration import BIN_COUNT, CalibrationResult
from fnd.models.factory import BASELINE_FAMILY
from fnd.report.display_names import format_model_name
from fnd.report.document import Block, Figure, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import format_evaluation_name, format_list
from fnd.report.plotting import CLASS_MARKERS, COLOURS, add_legend, compute_legend_height
from fnd.report.tables import create_model_entry, format_block_name

_MAX_PLOTTED_MODEL_COUNT = 4

type Calibrations = Mapping[ModelResult, CalibrationResult]


def build_calibration_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield a table and a reliability diagram for each corpus on which a model other than a baseline has probabilities."""
    blocks: list[Block] = []
    tuned_cells, weighting_phrases = find_tuned_cells(analysis.run), []
    for evaluation in analysis.error_analysis_evaluations:
        calibrations = analysis.measure_calibrations(evaluation)
        if any(result.family != BASELINE_FAMILY for result in calibrations):
            blocks += [_create_table(evaluation, calibrations), _create_figure(evaluation, calibrations)]
            cells = pl.concat(result.cells for result in calibrations)
            cells = cells.join(tuned_cells, on="cell_id", how="semi", maintain_order="left")
            if names := list_weighted_models(analysis.run, cells):
                weighting_phrases.append(
                    f"{format_list(map(format_model_name, names))} on {format_evaluation_name(evaluation)}"
                )
    if blocks:
        yield Heading("Calibration")
        yield Paragraph(
            "These are the models' own probabilities, before any threshold or recalibration. Models that give only "
            "margins or labels are left out."
        )
        if weighting_phrases:
            yield Paragraph(
                "Class weights shift probabilities towards the rarer classes, which can raise both errors below. They "
                f"were used for {'; and for '.join(weighting_phrases)}."
            )
        yield from blocks


def _describe_probability(evaluation: SplitEvaluation) -> str:
    names = evaluation.class_names
    return f"the probability of {names[1]}" if len(names) == 2 else "the highest class probability"


def _create_table(evaluation: SplitEvaluation, calibrations: Calibrations) -> Table:
    return Table(
        format_block_name("calibration", evaluation),
        f"Calibration on {format_evaluation_name(evaluation)}; lower is better. The expected calibration error (ECE) is "
        f"that of {_describe_probability(evaluation)}, in {BIN_COUNT} bins. On few test rows it is too high.",
        ["Model", "ECE", "Brier score"],
        [
            [
                create_model_entry(result, include_steps=True),
                *(TableEntry(f"{value:.3f}", value) for value in (calibration.expected_error, calibration.brier_score)),
            ]
            for result, calibration in calibrations.items()
        ],
    )


def _create_figure(evaluation: SplitEvaluation, calibrations: Calibrations) -> Figure:
    """Plot the selected models that have probabilities, then the best of the others."""
    results = [result for result in calibrations if result.family != BASELINE_FAMILY]
    results = sorted(results, key=lambda result: result not in evaluation.selected_results)[:_MAX_PLOTTED_MODEL_COUNT]
    return Figure(
        format_block_name("reliability", evaluation),
        f"Reliability diagram of {_describe_probability(evaluation)} on {format_evaluation_name(evaluation)}, and the "
        "test rows in each bin. A calibrated model follows the diagonal, except by chance where a bin has few rows.",
        2.4 + compute_legend_height([format_model_name(result.name) for result in results]),
        partial(_plot_reliability, {result: calibrations[result] for result in results}),
    )


def _plot_reliability(calibrations: Calibrations, figure: MatplotlibFigure) -> None:
    reliability_axes, count_axes = figure.subplots(1, 2, sharex=True)
    reliability_axes.plot([0, 100], [0, 100], color="#cccccc")
    handles = {}
    for index, (result, calibration) in enumerate(calibrations.items()):
        style: dict[str, Any] = {"color": COLOURS[index], "marker": CLASS_MARKERS[index], "markersize": 4}
        percents = 100 * calibration.mean_probabilities
        (handles[format_model_name(result.name)],) = reliability_axes.plot(
            percents, 100 * calibration.observed_frequencies, **style
        )
        count_axes.plot(percents, 100 * calibration.row_fractions, **style)
    reliability_axes.set(xlabel="Predicted probability (%)", ylabel="Observed frequency (%)")
    count_axes.set(xlabel="Predicted probability (%)", ylabel="Test rows (%)", xticks=np.linspace(0, 100, 6))
    count_axes.set_ylim(bottom=0)
    add_legend(figure, handles)
