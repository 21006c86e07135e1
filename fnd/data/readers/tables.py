"""Reading a table in batches: frames with string values and normalised column names."""

import io
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched, chain
from types import SimpleNamespace
from typing import Any

import fastexcel
import ijson
import polars as pl

from fnd.data.corpus import LABEL_COLUMN, PART_COLUMN
from fnd.data.readers import limits
from fnd.data.readers.decoding import Decoder, read_lines
from fnd.data.readers.delimited import DelimitedParser, create_parser
from fnd.data.readers.files import FilePath, get_extension, open_bytes, open_zip
from fnd.data.readers.layout import HAS_CONTENT, HEADER_SEARCH_ROW_COUNT, Header, convert_to_string_frame, find_header
from fnd.errors import InputError
from fnd.logging_utils import logger

BATCH_SIZE = 1_000
JSON_EXTENSIONS = (".json", ".jsonl", ".ndjson")
TABLE_EXTENSIONS = (".csv", ".tsv", ".tab", ".txt", *JSON_EXTENSIONS, ".parquet", ".xlsx")
_ARCHIVE_EXTENSIONS = (".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst", ".zip")


def read_batches(
    path: FilePath, expected_columns: Collection[str], decoder: Decoder | None = None, needs_blank_rows: bool = False
) -> Iterator[pl.DataFrame]:
    """Yield at least one batch of a table. Any unknown extension means delimited text.

    The normalised `expected_columns` identify the header row, the delimiter and the worksheet.
    """
    extension, decoder = get_extension(path), decoder or Decoder()
    try:
        if extension == ".parquet":
            yield from _read_parquet_batches(path)
        elif extension == ".xlsx":
            yield _read_worksheet(path, expected_columns, needs_blank_rows)
        elif extension in JSON_EXTENSIONS:
            yield from read_json_batches([path], decoder)
        elif extension in _ARCHIVE_EXTENSIONS:
            raise InputError(f"{path} is an unsupported type of archive. Extract it, and pass its contents.")
        else:
            with decoder.open_text(path) as stream:
                yield from create_parser(path, stream, expected_columns).read_batches(stream, needs_blank_rows)
    except (pl.exceptions.PolarsError, fastexcel.FastExcelError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as {extension}: {str(error).splitlines()[0]}") from error


def read_headerless_batches(path: FilePath, column_names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield the batches of a TSV file that has neither a header nor quoting."""
    with Decoder().open_text(path) as stream:
        yield from DelimitedParser(path, Header(column_names), "\t", is_quoted=False).read_batches(stream, False)


def read_json_batches(paths: Sequence[FilePath], decoder: Decoder) -> Iterator[pl.DataFrame]:
    """Yield the records of JSON files as one table. A file is a list of objects, JSON Lines or a single object."""
    all_records = chain.from_iterable(_read_json_records(path, decoder) for path in paths)
    for records in batched(all_records, BATCH_SIZE, strict=False):
        column_names = dict.fromkeys(name for record in records for name in record)
        columns = {name: [_convert_json_value(record.get(name)) for record in records] for name in column_names}
        yield convert_to_string_frame(paths[0] if len(paths) == 1 else paths[0].parent, pl.DataFrame(columns))


def concatenate_batches(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `batches`. A column that a batch lacks is filled with empty strings."""
    table = pl.concat(batches, how="diagonal")
    return table.with_columns(
        column.fill_null("") for column in table if column.name not in (LABEL_COLUMN, PART_COLUMN)
    )


def _read_json_records(path: FilePath, decoder: Decoder) -> Iterator[dict[str, Any]]:
    record_count = 0
    with decoder.open_text(path) as stream:
        first_line = stream.read(2**16).lstrip().partition("\n")[0].rstrip()
        stream.seek(0)
        if first_line.startswith("[") or first_line == "{":
            utf8_stream = SimpleNamespace(read=lambda size: stream.read(size).encode())
            records = ijson.items(utf8_stream, "" if first_line == "{" else "item", multiple_values=True)
        else:
            records = map(json.loads, filter(str.strip, read_lines(stream, path)))
        try:
            for record in records:
                values = record.values() if isinstance(record, dict) else None
                if values is None or (not record_count and all(isinstance(value, dict | list) for value in values)):
                    raise InputError(f"{path} is not a list of records. In pandas, save it with orient='records'.")
                record_count += 1
                yield record
        except (json.JSONDecodeError, ijson.JSONError, RecursionError) as error:
            raise InputError(
                f"{path}, record {record_count + 1}, is not valid JSON ({str(error).splitlines()[0]}). The file must "
                "be one record or one list of records, or have one record per line."
            ) from error
    if not record_count:
        raise InputError(f"{path} is empty.")


def _convert_json_value(value: Any) -> str:
    if value is None or value != value:  # NaN
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):  # paragraphs
        value = "\n".join(value)
    if isinstance(value, bool | dict | list):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return str(value).encode(errors="replace").decode()  # replaces lone surrogates, as in a truncated tweet


def _read_parquet_batches(path: FilePath) -> Iterator[pl.DataFrame]:
    import pyarrow.parquet

    with open_bytes(path) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            row_groups = map(file.metadata.row_group, range(file.num_row_groups))
            limits.check_size(path, sum(row_group.total_byte_size for row_group in row_groups))
            batches = file.iter_batches(BATCH_SIZE, use_threads=False)
            for batch in batches if file.metadata.num_rows else [file.schema_arrow.empty_table()]:
                yield convert_to_string_frame(path, pl.DataFrame(batch))
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from error


def _read_worksheet(path: FilePath, expected_columns: Collection[str], needs_blank_rows: bool) -> pl.DataFrame:
    """Return the first worksheet whose header has the most `expected_columns`, or else the longest worksheet."""
    with open_bytes(path) as stream:
        content = stream.read()
    open_zip(path, io.BytesIO(content))  # for its size checks
    workbook, sheets = fastexcel.read_excel(content), {}
    for name in workbook.sheet_names:
        if len(table := workbook.load_sheet(name, header_row=None, dtypes="string").to_polars().fill_null("")):
            header = find_header(table.head(HEADER_SEARCH_ROW_COUNT).rows(), expected_columns)
            sheets[name] = ((header.match_count, 0 if header.match_count else len(table)), header, table)
    if not sheets:
        raise InputError(f"{path} is empty.")
    sheet_name = max(sheets, key=lambda name: sheets[name][0])
    _, header, table = sheets.pop(sheet_name)
    if sheets:
        logger.warning(
            f"{path.name}: only the sheet {sheet_name!r} is read. To use {', '.join(map(repr, sheets))} too, save each "
            "sheet as a file in one directory."
        )
    table = table[header.row_count :]
    return convert_to_string_frame(path, table if needs_blank_rows else table.filter(HAS_CONTENT), header.names)
