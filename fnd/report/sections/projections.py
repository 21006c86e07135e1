"""Scatter plots of the texts' PCA and t-SNE projections, and approximate decision regions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure as MatplotlibFigure
from matplotlib.patches import Patch
from sklearn.neighbors import KNeighborsClassifier

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.display_names import format_model_name
from fnd.report.document import Figure
from fnd.report.formatting import format_evaluation_name
from fnd.report.plotting import BACKGROUND_COLOURS, CLASS_MARKERS, COLOURS, add_legend, wrap_panel_title
from fnd.report.tables import format_block_name

_PCA_COLUMNS = ("pca_1", "pca_2")
_PROJECTION_COLUMNS = {
    "PCA": _PCA_COLUMNS,
    "t-SNE": ("tsne_1", "tsne_2"),
    "3D t-SNE": ("tsne3_1", "tsne3_2", "tsne3_3"),
}
_GRID_RESOLUTION = 90
_NEIGHBOUR_COUNT = 5


@dataclass(frozen=True)
class _SupportVectors:
    """`indices` are the train row indices of a model's first support vectors, of `total_count` in all."""

    model_name: str
    total_count: int
    indices: list[int]


def create_projection_figures(
    analysis: RunAnalysis, evaluation: SplitEvaluation, results: Sequence[ModelResult]
) -> Iterator[Figure]:
    """Yield the projections in `maps.parquet`, if it has any, and the decision regions of `results` in PCA space."""
    points = analysis.run.maps.filter(split_id=evaluation.split.split_id)
    if points.is_empty():
        return
    name = format_evaluation_name(evaluation)
    yield Figure(
        format_block_name("projections", evaluation),
        f"{len(points)} train and test texts of {name}: PCA of TF-IDF, and t-SNE of word counts in 2D and 3D. "
        "t-SNE's far outliers are drawn at the edge.",
        2.7,
        partial(plot_projections, points, evaluation.class_names),
    )
    support_vectors = _find_support_vectors(analysis, evaluation)
    caption = (
        f"Decision regions on the PCA plane of {name}. A point takes the class that the model predicted for the "
        "nearest test texts, so the boundary is an approximation; markers show true classes."
    )
    if support_vectors:
        caption += f" Circled train texts are among the {support_vectors.total_count:,} support vectors."
    yield Figure(
        format_block_name("boundaries", evaluation),
        caption,
        2.7,
        partial(_plot_decision_regions, points, evaluation, results, support_vectors),
    )


def plot_projections(points: pl.DataFrame, class_names: Sequence[str], figure: MatplotlibFigure) -> None:
    """Plot a panel for each projection of `points`, which are rows of `maps.parquet`."""
    tsne_columns = pl.col("^tsne.*$")
    lower_quartile, upper_quartile = tsne_columns.quantile(0.25), tsne_columns.quantile(0.75)
    # Tukey's outer fences. Otherwise one outlier dominates the axis range.
    fence_distance = 3 * (upper_quartile - lower_quartile)
    points = points.with_columns(tsne_columns.clip(lower_quartile - fence_distance, upper_quartile + fence_distance))
    for subplot_index, (title, columns) in enumerate(_PROJECTION_COLUMNS.items(), 1):
        axes = figure.add_subplot(1, 3, subplot_index, projection="3d" if len(columns) == 3 else None)
        handles = _plot_points(axes, points, columns, class_names)
        axes.set_title(title)
    axes.set_box_aspect(None, zoom=0.9)  # type: ignore[call-arg]
    add_legend(figure, handles)


def _find_support_vectors(analysis: RunAnalysis, evaluation: SplitEvaluation) -> _SupportVectors | None:
    """Return the support vectors of the best model that recorded any."""
    for result in evaluation.ranked_results:
        details = analysis.get_fit_details(result)
        if "support_vectors" in details:
            return _SupportVectors(result.name, details["support_vectors"], details["first_support_vectors"])
    return None


def _plot_points(axes: Any, points: pl.DataFrame, columns: Sequence[str], class_names: Sequence[str]) -> dict[str, Any]:
    """Plot the coordinates in two or three `columns`, and return each class's legend handle."""
    handles = {}
    for index, name in enumerate(class_names):
        (handles[name],) = axes.plot(
            *points.filter(label=name).select(columns).to_numpy().T,
            linestyle="",
            marker=CLASS_MARKERS[index],
            markersize=2.6,
            markeredgewidth=0.5,
            color=COLOURS[index],
            fillstyle="full" if index % 2 else "none",
        )
    prefix = "PC" if columns == _PCA_COLUMNS else "t-SNE"
    for component_number, axis_name in enumerate("xyz"[: len(columns)], 1):
        getattr(axes, f"set_{axis_name}ticks")([])
        getattr(axes, f"set_{axis_name}label")(f"{prefix} {component_number}", labelpad=-14 if len(columns) == 3 else 2)
    return handles


def _plot_decision_regions(
    points: pl.DataFrame,
    evaluation: SplitEvaluation,
    results: Sequence[ModelResult],
    support_vectors: _SupportVectors | None,
    figure: MatplotlibFigure,
) -> None:
    """Plot a k-nearest-neighbour approximation of each model's predictions, then a panel for `support_vectors`."""
    class_names = evaluation.class_names
    panels = figure.subplots(1, len(results) + bool(support_vectors), squeeze=False)[0]
    test_points = points.filter(part="test")
    coordinates = test_points.select(_PCA_COLUMNS).to_numpy()
    padding = 0.04 * np.ptp(coordinates, axis=0) + 1e-6
    low, high = coordinates.min(axis=0) - padding, coordinates.max(axis=0) + padding
    grid = np.meshgrid(*np.linspace(low, high, _GRID_RESOLUTION).T)
    row_indices = np.searchsorted(evaluation.rows["row"].to_numpy(), test_points["row"].to_numpy())
    for axes, result in zip(panels, results, strict=False):
        surrogate = KNeighborsClassifier(min(_NEIGHBOUR_COUNT, len(coordinates)))
        surrogate.fit(coordinates, result.predicted[0][row_indices])
        grid_labels = surrogate.predict(np.column_stack([axis.ravel() for axis in grid])).reshape(grid[0].shape)
        for label in np.unique(grid_labels):
            axes.contourf(*grid, grid_labels == label, levels=[0.5, 1.5], colors=[BACKGROUND_COLOURS[label]])
        handles = _plot_points(axes, test_points, _PCA_COLUMNS, class_names)
        axes.set_title(wrap_panel_title(format_model_name(result.name), len(panels)))
    if len(class_names) == 2:
        for label, name in enumerate(class_names):
            handles[f"predicted {name}"] = Patch(facecolor=BACKGROUND_COLOURS[label], edgecolor="#999999")
    if support_vectors:
        axes, train_points = panels[-1], points.filter(part="train")
        _plot_points(axes, train_points, _PCA_COLUMNS, class_names)
        support_points = train_points.filter(pl.col("place").is_in(support_vectors.indices)).select(_PCA_COLUMNS)
        (handles["support vector"],) = axes.plot(
            *support_points.to_numpy().T, "ko", fillstyle="none", markersize=5, markeredgewidth=0.3
        )
        axes.set_title(wrap_panel_title(format_model_name(support_vectors.model_name), len(panels)))
    add_legend(figure, handles)
