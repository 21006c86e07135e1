"""Converts a document to the JSON-serialisable data that the templates receive."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fnd.report.document import Block, Document, Heading, Table
from fnd.report.escaping import collapse_whitespace, escape_latex, escape_markdown, slugify_name, wrap_in_code_fence

# Widths in a table, in characters.
_LINE_WIDTH = 80  # of LaTeX's article class
_MIN_PROSE_WIDTH = 12
_MAX_PROSE_WIDTH = 70
_MAX_NUMBER_HEADING_WIDTH = 9
_PLAIN_HEADING_WIDTH = 12
_MAX_PLAIN_WORD_LENGTH = 15  # a longer word of a heading is broken

TEMPLATE_ENVIRONMENT = Environment(
    loader=PackageLoader("fnd.report"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATE_ENVIRONMENT.filters |= {"md": escape_markdown, "code_fence": wrap_in_code_fence, "tex": escape_latex}


def create_template_context(document: Document) -> dict[str, Any]:
    """Return the variables of the templates.

    Returns:
        `title` and `subtitle`; the blocks of the `body`, of the `appendix`, and of both as `blocks`; and the
        `headings` among those. A block has its fields, its `kind`, its `part` and its `number`, such as "2" or "A2".
        A heading also has an `anchor` that is unique in the document.
    """
    body, appendix = _convert_blocks(document.blocks, "body"), _convert_blocks(document.appendix, "appendix")
    headings = [block for block in body + appendix if block["kind"] == Heading.__name__]
    slug_counts: Counter[str] = Counter()
    for heading in headings:
        slug = slugify_name(heading["text"])
        slug_counts[slug] += 1
        heading["anchor"] = f"section-{slug}" if slug_counts[slug] == 1 else f"section-{slug}--{slug_counts[slug]}"
    return {
        "title": document.title,
        "subtitle": document.subtitle,
        "body": body,
        "appendix": appendix,
        "blocks": body + appendix,
        "headings": headings,
    }


def _convert_blocks(blocks: Sequence[Block], part: str) -> list[dict[str, Any]]:
    number_prefix = "A" if part == "appendix" else ""
    converted_blocks = []
    kind_counts: Counter[str] = Counter()
    for block in blocks:
        if isinstance(block, Table) and block.is_file_only:
            continue
        kind = type(block).__name__
        kind_counts[kind] += 1
        fields: dict[str, Any] = {"kind": kind, "part": part, "number": f"{number_prefix}{kind_counts[kind]}"}
        fields |= {name: value for name, value in vars(block).items() if name != "draw"}
        if isinstance(block, Table):
            fields |= create_table_context(block)
        converted_blocks.append(fields)
    return converted_blocks


def create_table_context(table: Table) -> dict[str, Any]:
    """Return the rows of `table` as dictionaries, and the layout of its columns."""
    rows = [[vars(entry) | {"text": collapse_whitespace(entry.text)} for entry in row] for row in table.entries]
    return {
        "rows": rows,
        "column_types": table.column_types,
        "widths": _compute_column_widths(table),
        "headings": _wrap_headings(table),
    }


def _wrap_headings(table: Table) -> list[list[str]]:
    """Return the lines of each column's heading. Only those of numeric columns and plain tables are wrapped."""
    headings = []
    for title, column_type in zip(table.columns, table.column_types, strict=True):
        width = _MAX_NUMBER_HEADING_WIDTH
        if table.is_plain:
            width = min(max([_PLAIN_HEADING_WIDTH, *map(len, title.split())]), _MAX_PLAIN_WORD_LENGTH)
        lines = textwrap.wrap(title, width, break_long_words=table.is_plain, break_on_hyphens=False)
        headings.append(lines if lines and (column_type == "number" or table.is_plain) else [title])
    return headings


def _compute_column_widths(table: Table) -> list[float]:
    """Return each column's fraction of the line width. Columns of type `prose` share the remaining width."""
    content_widths = [
        max(*map(len, heading_lines), *(max(len(entry.text), 0.85 * len(entry.note)) for entry in column)) + 2
        for heading_lines, column in zip(_wrap_headings(table), zip(*table.entries, strict=True), strict=True)
    ]
    prose_weights = {
        index: min(content_widths[index], _MAX_PROSE_WIDTH)
        for index, column_type in enumerate(table.column_types)
        if column_type == "prose"
    }
    fixed_width = sum(width for index, width in enumerate(content_widths) if index not in prose_weights)
    extra_width = max(0, _LINE_WIDTH - fixed_width - _MIN_PROSE_WIDTH * len(prose_weights))
    width_per_weight = extra_width / (sum(prose_weights.values()) or 1)
    widths = [
        _MIN_PROSE_WIDTH + width_per_weight * prose_weights[index] if index in prose_weights else width
        for index, width in enumerate(content_widths)
    ]
    return [round(width / _LINE_WIDTH, 3) for width in widths]
