"""Renders a document as one self-contained HTML page."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fnd.report.template_context import TEMPLATE_ENVIRONMENT

_MODEL_COLUMNS = ("Model", "Models", "Claim")  # a claim's text names its models
_VERDICT_COLUMN = "Verdict"


@dataclass(frozen=True)
class _TableLayout:
    """How a table is filtered, and how it fits a phone's screen.

    Attributes:
        column_classes: The CSS classes of each column.
        model_indices: The columns that the filter searches, besides the entries with an `identifier`.
        is_stacked: On a phone, each row is a block of labelled values, since its texts do not fit side by side.
        qualifier_indices: Otherwise, the columns between the first one and the numbers, which move into the first.
    """

    column_classes: list[str]
    model_indices: list[int]
    is_stacked: bool
    qualifier_indices: range


def render_html(context: dict[str, Any], output_directory: Path) -> str:
    """Return the page for a result of `create_template_context`. It embeds the PNG files under figures/."""

    def encode_image(name: str) -> str:
        return base64.b64encode((output_directory / "figures" / f"{name}.png").read_bytes()).decode()

    template = TEMPLATE_ENVIRONMENT.get_template("report.html")
    return template.render(context, encode_image=encode_image, create_table_layout=_create_table_layout)


def _create_table_layout(table: dict[str, Any]) -> _TableLayout:
    columns, column_types = table["columns"], table["column_types"]
    first_number_index = column_types.index("number") if "number" in column_types else None
    is_stacked = (
        first_number_index is None or _VERDICT_COLUMN in columns or "prose" in column_types[first_number_index:]
    )
    qualifier_indices = range(1, 0 if is_stacked else first_number_index or 0)
    column_classes = list(column_types)
    for index, column in enumerate(columns):
        if index in qualifier_indices:
            column_classes[index] += " qualifier"
        elif column == _VERDICT_COLUMN:
            column_classes[index] += " verdict"
        elif index == table["detail_column"]:
            column_classes[index] += " detail"
    model_indices = [index for index, column in enumerate(columns) if column in _MODEL_COLUMNS]
    return _TableLayout(column_classes, model_indices, is_stacked, qualifier_indices)
