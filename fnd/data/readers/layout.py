"""A table's layout: its header below any title rows, and batches of strings under normalised column names."""

from collections.abc import Collection, Sequence
from statistics import mode
from typing import NamedTuple

import polars as pl

from fnd.data.readers import limits
from fnd.data.readers.labels import CLASSES_BY_KEYWORD

HEADER_SEARCH_ROW_COUNT = 30
HAS_CONTENT = pl.any_horizontal(pl.all().str.contains(r"\S").fill_null(False))  # per row
_UNSUPPORTED_DTYPES = (pl.Binary, pl.Object, pl.Duration)
_MAX_NAME_LENGTH = 40
_MAX_NAME_WORD_COUNT = 5


class Header(NamedTuple):
    """A table's header. `match_count` of its `names`, which are blank if it has none, are expected names.

    With any title rows above it, it takes `row_count` rows, or `line_count` lines.
    """

    names: Sequence[str]
    match_count: int = 0
    row_count: int = 0
    line_count: int = 0


def normalize_column_name(name: str) -> str:
    """Return the form in which column names are compared: lower case, without surrounding whitespace."""
    return name.lstrip("\ufeff").strip().lower()


def find_header(records: Sequence[Sequence[str]], expected_columns: Collection[str]) -> Header:
    """Find the header among a table's leading `records`.

    It is the first row about as wide as the table, unless a row above it has more `expected_columns`, or a row below
    it has several. If that row looks like data, the table has no header.
    """
    rows = {index: list(map(normalize_column_name, record)) for index, record in enumerate(records)}
    rows = {index: row for index, row in rows.items() if any(row)}
    if not rows:
        return Header([])
    column_count = mode(map(len, rows.values()))
    widths = {index: len(row) - row.count("") for index, row in rows.items()}
    min_width = max(2, min(column_count, max(widths.values())) - 1)
    first_wide_index = next((index for index in rows if widths[index] >= min_width and column_count > 1), len(records))
    matches = {index: set(row) & set(expected_columns) for index, row in rows.items()}
    candidate_indices = [index for index in rows if index <= first_wide_index or len(matches[index]) > 1]
    header_index = max(candidate_indices, key=lambda index: (len(matches[index]), index == first_wide_index))
    header, header_matches = rows.pop(header_index), matches[header_index]
    is_data = _looks_like_data(header, header_matches, [row for row in rows.values() if row != header])
    line_count = sum("".join(record).count("\n") + 1 for record in records[: header_index + 1])
    return Header([""] * column_count) if is_data else Header(header, len(header_matches), header_index + 1, line_count)


def _looks_like_data(row: list[str], expected_names: set[str], other_rows: list[list[str]]) -> bool:
    """Return whether `row`, which has `expected_names`, has a sentence, or a label like those in `other_rows`."""
    if len(expected_names) > 1 or "".join(row) in "0123456789":  # pandas numbers unnamed columns
        return False
    label_cells = {
        cell
        for other_row in other_rows
        for cell, value in zip(row, other_row, strict=False)
        if cell and (cell == value or {cell, value} <= CLASSES_BY_KEYWORD.keys())
    }
    max_word_count = _MAX_NAME_WORD_COUNT if len(row) > 1 else 2  # one column has no label to go by
    has_sentence = any(len(cell) > _MAX_NAME_LENGTH or len(cell.split()) > max_word_count for cell in row)
    if expected_names:
        return expected_names <= label_cells or (has_sentence and bool(label_cells))
    return has_sentence or (bool(label_cells) and not all(cell.isascii() and cell.isidentifier() for cell in row))


def convert_to_string_frame(source: object, table: pl.DataFrame, names: Sequence[str] = ()) -> pl.DataFrame:
    """Convert `table` to a batch. Lists of strings are joined by line feeds, and other nested columns are dropped.

    `names` replace its column names. A blank name becomes `column N`, and a repeated one `NAME (column N)`.
    """
    table = table.with_columns(column.list.join("\n") for column in table if column.dtype == pl.List(pl.String))
    table = table[:, [not dtype.is_nested() and dtype not in _UNSUPPORTED_DTYPES for dtype in table.dtypes]]
    unique_names: list[str] = []
    for column_number, cell in enumerate(names or table.columns, 1):
        name = normalize_column_name(cell) or f"column {column_number}"
        unique_names.append(f"{name} (column {column_number})" if name in unique_names else name)
    table.columns = unique_names
    table = table.lazy().fill_nan(None).cast(pl.String).fill_null("").collect()
    is_large = table.estimated_size() > limits.MAX_TEXT_LENGTH
    if is_large and any((column.str.len_chars() > limits.MAX_TEXT_LENGTH).any() for column in table):
        raise limits.create_text_length_error(source)
    return table
