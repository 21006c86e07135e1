"""Reading the inputs of a prediction in batches: one text per row or line, including blank ones."""

import io
import select
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path

import polars as pl

from fnd.data.corpus import join_fields
from fnd.data.readers.columns import find_text_columns, get_expected_columns
from fnd.data.readers.decoding import Decoder, read_lines
from fnd.data.readers.discovery import list_files
from fnd.data.readers.tables import BATCH_SIZE, JSON_EXTENSIONS, read_batches
from fnd.data.reading import Reading
from fnd.errors import InputError, format_argument
from fnd.logging_utils import logger


def read_file_texts(path: Path, reading: Reading, training_columns: Sequence[str]) -> Iterator[list[str]]:
    """Yield batches of a table's texts, or of a `.txt` file's lines. The model's `training_columns` are the default."""
    if not path.exists():
        raise InputError(f"The file {path} does not exist. Check the path.")
    if len(files := list_files(path)) != 1:
        raise InputError(f"{path} contains {len(files)} files, and predictions follow the rows of one. Pass one table.")
    file_path, decoder, text_columns = files[0].path, Decoder(reading.encoding), tuple[str, ...]()
    if files[0].extension == ".txt" and not reading.text:
        with decoder.open_text(file_path) as stream:
            logger.info(f"{file_path.name}: {'; '.join(['one text per line', *decoder.describe_encodings()])}")
            yield from map(list, batched(read_lines(stream, file_path), BATCH_SIZE, strict=False))
        yield []  # an empty file still gets a header
        return
    # In JSON, a field may first appear in a later batch.
    required_columns = training_columns[-1:] if files[0].extension in JSON_EXTENSIONS else training_columns
    expected_columns = {*get_expected_columns(reading), *training_columns}
    for batch in read_batches(file_path, expected_columns, decoder, needs_blank_rows=True):
        if not text_columns:
            is_as_trained = not reading.text and set(required_columns) <= set(batch.columns)
            text_columns = tuple(training_columns) if is_as_trained else find_text_columns(str(path), batch, reading)
            clauses = [f"text from {' + '.join(text_columns)}", *decoder.describe_encodings()]
            logger.info(f"{file_path.name}: {'; '.join(clauses)}")
        batch = batch.with_columns(pl.lit("").alias(name) for name in text_columns if name not in batch.columns)
        texts = batch.select(join_fields(text_columns)).to_series().to_list()
        yield from (texts[index : index + BATCH_SIZE] for index in range(0, len(texts) or 1, BATCH_SIZE))


def read_stdin_lines(encoding: str | None) -> Iterator[list[str]]:
    """Yield batches of lines from standard input. A batch ends when no input is pending, so a pipe is not delayed."""
    stream = io.TextIOWrapper(sys.stdin.buffer, encoding or "utf-8-sig", newline="\n")
    batch: list[str] = []
    try:
        for line in read_lines(stream, "Standard input"):
            batch.append(line)
            if len(batch) == BATCH_SIZE or not _has_pending_input(stream):
                yield batch
                batch = []
    except UnicodeError as error:
        raise InputError(
            f"Standard input is not {encoding or 'UTF-8'}. Specify its encoding with {format_argument('encoding')}."
        ) from error
    yield batch


def _has_pending_input(stream: io.TextIOWrapper) -> bool:
    with suppress(OSError):  # the stream has no file descriptor
        return bool(select.select([stream], [], [], 0)[0])
    return True
