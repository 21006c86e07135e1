"""Renders a table as LaTeX."""

from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from typing import Any

from fnd.report.document import Table
from fnd.report.template_context import TEMPLATE_ENVIRONMENT, create_table_context

# What a float holds in LaTeX's two-column article, beside its caption and its first column.
_MAX_LINE_COUNT = 38
_MAX_VALUE_COLUMN_COUNT = 4  # of a table without groups

type Row = Sequence[dict[str, Any]]
type RowGroup = tuple[dict[str, Any] | None, Sequence[Row]]


def render_latex_table(table: Table) -> str:
    """Return the content of tables/NAME.tex. A plain table that exceeds a page continues in further floats."""
    context = vars(table) | create_table_context(table)
    if not table.is_plain:
        return TEMPLATE_ENVIRONMENT.get_template("table.tex").render(context)
    indices = [index for index in range(1, len(table.columns)) if index != table.group_column]
    batch_size = _MAX_VALUE_COLUMN_COUNT if table.group_column is None else len(indices)
    floats = [
        {"indices": [0, *batch], "groups": groups}
        for batch in batched(indices, batch_size, strict=False)
        for groups in _paginate_rows(context["rows"], table.group_column)
    ]
    return TEMPLATE_ENVIRONMENT.get_template("plain_table.tex").render(context, floats=floats)


def _paginate_rows(rows: Sequence[Row], group_column: int | None) -> Iterator[list[RowGroup]]:
    """Yield the (heading entry, rows) groups of each float. A group is split only if it exceeds a float by itself."""
    page: list[RowGroup] = []
    for _, row_iterator in groupby(rows, lambda row: group_column and row[group_column]["text"]):
        group_rows = list(row_iterator)
        heading = None if group_column is None else group_rows[0][group_column]
        for batch in batched(group_rows, _MAX_LINE_COUNT - 1, strict=False):
            if sum(len(page_rows) + 1 for _, page_rows in page) + len(batch) >= _MAX_LINE_COUNT:
                yield page
                page = []
            page.append((heading, batch))
    yield page
