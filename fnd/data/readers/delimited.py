"""Parsing delimited text with pyarrow, in blocks of complete records."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, compress, dropwhile, islice
from statistics import mode
from typing import Any

import polars as pl

from fnd.data.readers import limits
from fnd.data.readers.decoding import read_lines, read_utf8_blocks
from fnd.data.readers.files import FilePath
from fnd.data.readers.layout import HAS_CONTENT, HEADER_SEARCH_ROW_COUNT, Header, convert_to_string_frame, find_header
from fnd.errors import InputError
from fnd.logging_utils import logger

_BLOCK_SIZE = 2**22
_SAMPLE_LENGTH = 2**19
_UNUSED_DELIMITER = "\x1f"  # for a table with one column, in which commas are text
_QUOTED_FIELD_PATTERN = '"[^"]*+(?:""[^"]*+)*+"'
_LINE_END_PATTERN = r"(?:\r?\n|\r(?!\Z))"  # a line feed may follow in the next block
_MIN_SUSPICIOUS_LINE_COUNT = 6  # prose rarely has this many lines in succession with the same number of delimiters
_QUOTING_REMEDY = "Quote each field that contains quotation marks, and double the marks inside it."


def create_parser(path: FilePath, stream: io.TextIOWrapper, expected_columns: Collection[str]) -> "DelimitedParser":
    """Detect the delimiter that gives the most `expected_columns` or the most regular rows, and the quoting."""
    sample, candidates = stream.read(_SAMPLE_LENGTH), []
    csv.field_size_limit(_BLOCK_SIZE)
    for delimiter in "\t;|,":
        reader = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True)
        records = list(islice(reader, HEADER_SEARCH_ROW_COUNT))
        if not (header := find_header(records, expected_columns)).names:
            raise InputError(f"{path} is empty.")
        lengths = list(map(len, filter(None, records)))
        regularity = lengths.count(mode(lengths)) / len(lengths) if mode(lengths) > 1 else 0
        candidates.append(((header.match_count, regularity), header, delimiter))
    _, header, delimiter = max(candidates, key=lambda candidate: candidate[0])
    delimiter = delimiter if len(header.names) > 1 else _UNUSED_DELIMITER
    return DelimitedParser(path, header, delimiter, delimiter != "\t" or not _has_literal_quotes(path, stream))


def _has_literal_quotes(path: FilePath, stream: io.TextIOWrapper) -> bool:
    """Return whether a TSV file is unquoted: all lines have the same tab count, and one is invalid under quoting."""
    stream.seek(0)
    pattern, tab_counts, has_invalid_line = re.compile(_create_records_pattern("\t", True)), set(), False
    for line in dropwhile(lambda line: "\t" not in line, filter(str.strip, read_lines(stream, path))):
        tab_counts.add(line.count("\t"))
        has_invalid_line |= '"' in line and not pattern.fullmatch(line + "\n")
    return has_invalid_line and len(tab_counts) == 1


def _create_records_pattern(delimiter: str, is_quoted: bool) -> str:
    """Match complete records with balanced quotation marks. The groups capture any spaces before a quoted field."""
    quoted_pattern = rf'( ++)?+{_QUOTED_FIELD_PATTERN}|(?! *+")' if is_quoted else ""
    field_pattern = rf"(?:{quoted_pattern}[^{delimiter}\r\n]*+)"
    return rf"(?:{field_pattern}(?:[{delimiter}]{field_pattern})*+{_LINE_END_PATTERN})*+"


class DelimitedParser:
    """Parses the rows below `header`. Unless the file `is_quoted`, quotation marks are literal characters."""

    def __init__(self, path: FilePath, header: Header, delimiter: str, is_quoted: bool) -> None:
        self._path, self._header, self._delimiter, self._is_quoted = path, header, delimiter, is_quoted
        self._row_number, self._line_number = header.row_count + 1, header.line_count + 1  # of the next block
        self._remainder = b""  # what follows the last complete record

    def read_batches(self, stream: io.TextIOWrapper, needs_blank_rows: bool) -> Iterator[pl.DataFrame]:
        """Yield at least one batch, or raise `InputError` for a malformed row."""
        with ThreadPoolExecutor(2) as executor:  # it parses blocks while this thread validates the next
            for table, long_rows in executor.map(self._parse_block, self._read_blocks(stream), buffersize=3):
                yield self._create_batch(table, long_rows, needs_blank_rows)
        if self._remainder:
            raise InputError(
                f"{self._path}, line {self._line_number}: a quotation mark is unbalanced, the file is truncated, or "
                f"the row has over {limits.MAX_TEXT_LENGTH:,} characters. {_QUOTING_REMEDY}"
            )

    def _read_blocks(self, stream: io.TextIOWrapper) -> Iterator[memoryview]:
        """Yield blocks of complete records. pyarrow itself accepts unbalanced quotation marks, but not `a, "b"`."""
        records_pattern = re.compile(_create_records_pattern(self._delimiter, self._is_quoted).encode())
        padding_pattern = rf" *+((?:{_QUOTED_FIELD_PATTERN})?[^{self._delimiter}\r\n]*+[{self._delimiter}\r\n])"
        header_line_count = self._header.line_count
        for block in chain(read_utf8_blocks(stream, _BLOCK_SIZE), [b""]):
            content = self._remainder + (block or (b"\n" if self._remainder else b""))
            header: Any = re.match(rb"(?:[^\r\n]*+(?:\r\n?|\n)?){%d}" % header_line_count, content)
            records: Any = records_pattern.match(content, header.end())
            view = memoryview(content)[records.start() : records.end()]
            yield memoryview(re.sub(padding_pattern.encode(), rb"\1", view)) if records.lastindex else view
            header_line_count, self._remainder = 0, content[records.end() :]
            if len(self._remainder) > limits.MAX_BYTES_PER_CHARACTER * limits.MAX_TEXT_LENGTH:
                return

    def _parse_block(self, block: memoryview) -> tuple[pl.DataFrame, list[Any]]:
        """Return the rows, with null for missing fields and one spare column, and those that are too long for that."""
        import pyarrow.csv

        long_rows: list[Any] = []
        schema = dict.fromkeys(map(str, range(len(self._header.names) + 1)), pyarrow.string())
        if not block:
            return pl.DataFrame(schema=dict.fromkeys(schema, pl.String)), []
        read_options = pyarrow.csv.ReadOptions(column_names=list(schema), block_size=len(block), use_threads=False)
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter,
            quote_char='"' if self._is_quoted else False,
            ignore_empty_lines=False,
            newlines_in_values=True,
            pad_short_rows=True,
            invalid_row_handler=lambda row: long_rows.append(row) or "skip",  # type: ignore[func-returns-value]
        )
        convert_options = pyarrow.csv.ConvertOptions(column_types=schema)
        try:
            table = pyarrow.csv.read_csv(pyarrow.py_buffer(block), read_options, parse_options, convert_options)
        except pyarrow.ArrowInvalid as error:  # everything but the UTF-8 has been validated
            raise UnicodeError from error
        return pl.DataFrame(table), long_rows

    def _create_batch(self, table: pl.DataFrame, long_rows: list[Any], needs_blank_rows: bool) -> pl.DataFrame:
        names = self._header.names
        has_line_breaks = table.select(pl.all().str.contains("[\r\n]").any()).row(0)
        if multiline_columns := list(compress(table.columns, has_line_breaks)):
            table = table.with_columns(pl.col(multiline_columns).str.replace_all("\r\n?", "\n"))
            self._check_multiline_rows(table, multiline_columns)
        min_field_count = max((number for number, name in enumerate(names, 1) if name), default=len(names))
        has_content, field_counts = table.select(HAS_CONTENT, count=pl.sum_horizontal(pl.all().is_not_null()))
        is_invalid = (has_content & (field_counts < min_field_count)) | table[:, -1].str.contains(r"\S")
        invalid_rows = [(row.number - 1, row.actual_columns) for row in long_rows]
        if invalid_rows := invalid_rows or [(index, field_counts[index]) for index in is_invalid.arg_true()]:
            index, field_count = invalid_rows[0]
            raise InputError(
                f"{self._path}, row {self._row_number + index}: {field_count} fields where {len(names)} are expected. "
                "Correct that row, and quote any field that contains the delimiter."
            )
        self._row_number += len(table)
        self._line_number += len(table)
        if needs_blank_rows:  # an empty line, which fills the spare column, is a row only in a one-column table
            has_content |= field_counts.is_between(min_field_count, len(names)) | (len(names) == 1)
        return convert_to_string_frame(self._path, table[:, :-1].filter(has_content), names)

    def _check_multiline_rows(self, table: pl.DataFrame, column_names: list[str]) -> None:
        """Report each record whose lines look like rows. If they have other rows' values, raise `InputError`."""
        break_counts = table.select(pl.col(column_names).str.count_matches("\n", literal=True)).sum_horizontal()
        for index in (break_counts > 0).arg_true() if len(self._header.names) > 1 else ():
            fields = [field for field in table.row(index) if field is not None]
            lines = list(filter(None, self._delimiter.join(fields).split("\n")))
            if len(lines) < 2 or any(line.count(self._delimiter) != len(fields) - 1 for line in lines):
                continue
            columns = zip(zip(*(line.split(self._delimiter) for line in lines), strict=True), table, strict=False)
            has_known_values = any(
                all(values) and all(value in column for value in values) for values, column in columns
            )
            if has_known_values or len(lines) >= _MIN_SUSPICIOUS_LINE_COUNT:
                line_number = self._line_number + index + break_counts[:index].sum()
                location = f"{self._path}, lines {line_number} to {line_number + break_counts[index]}"
                finding = f"{location}: a quoted field has lines that look like rows"
                if has_known_values:
                    raise InputError(f"{finding}, so a quotation mark is probably unbalanced. {_QUOTING_REMEDY}")
                logger.warning(f"{finding}. They are read as one text.")
        self._line_number += int(break_counts.sum())
