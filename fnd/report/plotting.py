"""The style of figures, and their export as PDF and PNG."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure as MatplotlibFigure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

from fnd.analysis.model_result import ModelResult
from fnd.models.factory import BASELINE_FAMILY, TRANSFORMER_FAMILY
from fnd.report.document import Figure

# Okabe and Ito's palette, for colour-blind readers
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
BACKGROUND_COLOURS = ("#f2f8fc", "#f3cdb0", "#bfe5da", "#f8e7bf", "#ecd0df", "#d5ecf9")
CLASS_MARKERS = "o^sDvP"

_CLASSIFIER_MARKERS: tuple[Any, ...] = (*"os^DvP<X>phd*", (4, 1, 0), (4, 1, 45), (6, 1, 0), (3, 1, 0))
_TRANSFORMER_MARKERS = "*HP8X"
_FEATURE_COLOURS = ("#0072B2", "#009E73", "#E69F00", "#CC79A7")
_FILL_STYLES = ("full", "none", "left", "bottom")
_LINE_STYLES = ("--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MAX_LABEL_WIDTH = 32  # characters
_TITLE_ROW_WIDTH = 96  # characters
_WIDTH_INCHES = 6.7
_PNG_PALETTE_SIZE = 128
_RC_PARAMS: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1,
    "lines.markeredgewidth": 0.8,
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}


def get_model_style(result: ModelResult) -> dict[str, Any]:
    """Return keyword arguments for `Axes.plot`. Features set the colour and fill, and the classifier the marker."""
    if result.family == BASELINE_FAMILY:
        return {"color": "#777777", "marker": "x", "linestyle": ":", "markersize": 5}
    is_transformer = result.family == TRANSFORMER_FAMILY
    style: dict[str, Any] = {"color": COLOURS[1 if is_transformer else 5], "markeredgecolor": "black", "linestyle": "-"}
    if result.traits.style_indices is not None:
        colour_index, marker_index = result.traits.style_indices
        if is_transformer:
            style |= {"marker": _TRANSFORMER_MARKERS[marker_index % len(_TRANSFORMER_MARKERS)], "markersize": 9}
        else:
            index = colour_index % len(_FILL_STYLES)
            style = {
                "color": _FEATURE_COLOURS[index],
                "fillstyle": _FILL_STYLES[index],
                "linestyle": _LINE_STYLES[index],
                "marker": _CLASSIFIER_MARKERS[marker_index % len(_CLASSIFIER_MARKERS)],
                "markersize": 5.5,
            }
    # A model with a custom name would otherwise have the same marker as the model that it is based on.
    if result.traits.style_indices is None or result.name != result.spec.like:
        style |= {"marker": _derive_marker(result.name), "markersize": 7}
    return style


def wrap_label(name: str) -> str:
    """Wrap `name` to at most two lines, and truncate the rest."""
    return textwrap.fill(name, _MAX_LABEL_WIDTH, max_lines=2, placeholder="…")


def wrap_panel_title(name: str, panel_count: int) -> str:
    """Wrap `name` to at most three lines that fit one of `panel_count` panels in a row, and truncate the rest."""
    return textwrap.fill(name, _TITLE_ROW_WIDTH // panel_count, max_lines=3, placeholder="…")


def compute_legend_height(names: Sequence[str]) -> float:
    """Return the height in inches of a legend of `names`."""
    lines_per_name = 2 if max(map(len, names)) > _MAX_LABEL_WIDTH else 1
    return 0.1 + 0.17 * lines_per_name * math.ceil(len(names) / _count_legend_columns(names))


def add_legend(figure: MatplotlibFigure, handles: dict[str, Any]) -> None:
    """Add a legend below the axes. `handles` maps each label to its artist."""
    names = list(handles)
    figure.legend(
        handles.values(), map(wrap_label, names), loc="outside lower center", ncols=_count_legend_columns(names)
    )


def set_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis in decimal notation, with a tick density that suits its range."""
    low, high = axis.get_view_interval()
    decade_count = math.log10(high / low)
    axis.set_major_locator(
        LogLocator(subs=(1,) if decade_count > 2.2 else (1, 2, 5) if decade_count > 0.7 else "all", numticks=6)
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10f}".rstrip("0").rstrip(".")))
    axis.set_minor_formatter(NullFormatter())


def plot_heatmap(
    axes: Axes, matrix: np.ndarray, names: Sequence[str], value_format: str, colour_range: tuple[float, float]
) -> None:
    """Plot a square `matrix` whose rows and columns are `names`, and annotate each value that is not NaN."""
    low, high = colour_range
    edges = np.arange(len(names) + 1) - 0.5
    axes.pcolormesh(edges, edges, matrix, cmap="Blues", vmin=low, vmax=high)
    is_dense = len(names) > 2
    font_size = 6 if is_dense else 8
    for (row, column), value in np.ndenumerate(matrix):
        if not np.isnan(value):
            colour = "white" if value > low + 0.6 * (high - low) else "black"
            axes.text(column, row, value_format.format(value), ha="center", va="center", color=colour, size=font_size)
    axes.set_xticks(range(len(names)), names, rotation=90 if is_dense or max(map(len, names)) > 9 else 0)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()


def save_figures(figures: Sequence[Figure], output_directory: Path) -> None:
    """Draw each figure once, and save it as NAME.png and NAME.pdf."""
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for figure in figures:
            matplotlib_figure = MatplotlibFigure((_WIDTH_INCHES, figure.height_inches), layout="constrained")
            figure.draw(matplotlib_figure)
            png_buffer = io.BytesIO()
            matplotlib_figure.savefig(png_buffer, format="png", dpi=150, pil_kwargs={"compress_level": 0})
            # Indexed colour makes a PNG much smaller, and report.html embeds every one.
            image = Image.open(png_buffer).convert("RGB").quantize(_PNG_PALETTE_SIZE, method=Image.Quantize.MAXCOVERAGE)
            image.save(output_directory / f"{figure.name}.png", optimize=True)
            matplotlib_figure.set_layout_engine(None)
            matplotlib_figure.savefig(output_directory / f"{figure.name}.pdf", metadata={"CreationDate": None})


def _derive_marker(name: str) -> tuple[int, int, int]:
    """Return a Matplotlib marker (side count, style, angle) from a checksum of `name`."""
    checksum = sum(position * byte for position, byte in enumerate(name.encode(), 1))
    return 3 + checksum % 4, checksum // 4 % 2, 15 * (checksum // 8 % 4)


def _count_legend_columns(names: Sequence[str]) -> int:
    label_width = min(_MAX_LABEL_WIDTH, max(map(len, names)))
    return max(1, min(len(names), 100 // (label_width + 7)))
