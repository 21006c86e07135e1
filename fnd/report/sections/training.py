"""Figures of latency by text length, training curves, and the weights of ensemble members."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure as MatplotlibFigure
from matplotlib.ticker import MaxNLocator

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.display_names import format_model_name
from fnd.report.document import Figure
from fnd.report.formatting import format_evaluation_name, format_metric_name
from fnd.report.plotting import add_legend, compute_legend_height, get_model_style, set_log_ticks, wrap_label
from fnd.report.tables import describe_timing_machine, format_block_name, list_timed_results, list_timing_machines

_LOSS_WINDOW_COUNT = 20  # the running mean covers about 1 / _LOSS_WINDOW_COUNT of the steps


def create_training_figures(
    analysis: RunAnalysis, evaluation: SplitEvaluation, selected_results: Sequence[ModelResult]
) -> Iterator[Figure]:
    """Yield the figures that `details.parquet` has data for. Latency is plotted only for `selected_results`."""
    evaluation_name = format_evaluation_name(evaluation)
    if machine := next(iter(list_timing_machines(evaluation)), None):
        timed_results = list_timed_results(evaluation, machine)
        latency_details = {
            result: analysis.get_fit_details(result, machine) for result in selected_results if result in timed_results
        }
        if latency_details:
            yield Figure(
                format_block_name("latency-length", evaluation),
                f"CPU latency against the length of the text on {evaluation_name}, on "
                f"{describe_timing_machine(analysis.run, machine)}.",
                2.2 + compute_legend_height([format_model_name(result.name) for result in latency_details]),
                partial(_plot_latency_against_length, latency_details),
            )
    fit_details = {result: analysis.get_fit_details(result) for result in evaluation.model_results}
    if loss_details := {result: details for result, details in fit_details.items() if "losses" in details}:
        metric_name = format_metric_name(evaluation.selection_metric or "accuracy")
        yield Figure(
            format_block_name("training", evaluation),
            f"Training loss, as a running mean, and validation {metric_name} by epoch on {evaluation_name}.",
            2.2 + compute_legend_height([format_model_name(result.name) for result in loss_details]),
            partial(_plot_training_curves, loss_details, metric_name),
        )
    weights_by_ensemble = {
        result.name: details["members"] for result, details in fit_details.items() if "members" in details
    }
    if weights_by_ensemble:
        yield Figure(
            format_block_name("members", evaluation),
            f"Each member's fraction of an ensemble's final weights on {evaluation_name}.",
            2.2,
            partial(plot_member_weights, weights_by_ensemble),
        )


def plot_member_weights(weights_by_ensemble: Mapping[str, Mapping[str, float]], figure: MatplotlibFigure) -> None:
    """Plot a panel for each of `weights_by_ensemble`, which maps a model's name to its members' weight fractions."""
    panel_axes = figure.subplots(1, len(weights_by_ensemble), squeeze=False)[0]
    for axes, (name, weights) in zip(panel_axes, weights_by_ensemble.items(), strict=True):
        axes.barh(list(weights), [100 * weight for weight in weights.values()], color="#777777")
        axes.set(title=wrap_label(format_model_name(name)), xlabel="Fraction of weight (%)")
        axes.invert_yaxis()


def _plot_latency_against_length(fit_details: Mapping[ModelResult, dict[str, Any]], figure: MatplotlibFigure) -> None:
    axes, handles = figure.subplots(), {}
    for result, details in fit_details.items():
        style: dict[str, Any] = get_model_style(result) | {"linestyle": "", "markersize": 4, "markeredgewidth": 0.4}
        (handles[format_model_name(result.name)],) = axes.plot(
            details["latency_words"], details["cpu_latency_ms"], **style
        )
    axes.set(yscale="log", xlabel="Words in the text", ylabel="CPU latency (ms)")
    set_log_ticks(axes.yaxis)
    add_legend(figure, handles)


def _plot_training_curves(
    fit_details: Mapping[ModelResult, dict[str, Any]], metric_name: str, figure: MatplotlibFigure
) -> None:
    """Plot the loss by step, and the validation score in `metric_name` by epoch."""
    loss_axes, score_axes = figure.subplots(1, 2, width_ratios=(2, 1))
    handles = {}
    for result, details in fit_details.items():
        style = get_model_style(result)
        window_step_count = max(1, len(details["losses"]) // _LOSS_WINDOW_COUNT)
        mean_losses = np.convolve(details["losses"], np.ones(window_step_count) / window_step_count, "valid")
        steps = np.arange(len(mean_losses)) + window_step_count
        (handles[format_model_name(result.name)],) = loss_axes.plot(steps, mean_losses, markevery=[-1], **style)
        scores = details["validation"] or result.cells["valid_score"][:1].drop_nulls().to_list()
        epochs = details.get("validation_epochs") or range(1, len(scores) + 1)
        score_axes.plot(epochs, 100 * np.array(scores), **style)
    loss_axes.set(xlabel="Step", ylabel="Training loss")
    score_axes.set(xlabel="Epoch", ylabel=f"Validation {metric_name} (%)")
    score_axes.margins(0.15)
    low, high = score_axes.get_ylim()
    score_axes.set_ylim(top=min(high, 100 + 0.03 * (high - low)))  # with padding for a marker at 100
    for axes in (loss_axes, score_axes):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    add_legend(figure, handles)
