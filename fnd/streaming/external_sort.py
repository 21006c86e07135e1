"""External sorting of a corpus in SQLite, without loading it into memory."""

import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from fnd.data.corpus import LABEL_COLUMN, CorpusInfo, join_fields
from fnd.data.download import get_cache_directory
from fnd.data.drop_reasons import DropReason
from fnd.data.duplicates.search import compute_digests
from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.data.readers.builtin import BuiltInReader
from fnd.data.readers.custom import CustomReader
from fnd.data.splits.dates import (
    DATE_COLUMNS,
    MIN_DATE_OVERLAP,
    MIN_PARSED_DATE_FRACTION,
    compute_date_overlap,
    parse_dates,
)
from fnd.data.splits.partition import compute_random_keys
from fnd.errors import InputError

_DATE_SAMPLE_SIZE = 20_000
_CREATE_TABLES_SQL = """
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
    CREATE TABLE texts (text TEXT);
    CREATE TABLE rows (text_id INTEGER, digest INTEGER, random_key INTEGER, label INTEGER, day INTEGER);
"""
# Exact duplicates become one row with the earliest date. Duplicates with conflicting labels are dropped.
_DEDUPLICATE_SQL = """
    CREATE TABLE distinct_rows AS
    SELECT min(text_id) AS text_id, random_key, label, min(day) AS day, count(*) AS occurrence_count
    FROM rows GROUP BY digest HAVING min(label) = max(label)
"""


@dataclass(frozen=True)
class SortedCorpus:
    """The distinct rows of a corpus, in a temporary database.

    Attributes:
        order_description: A phrase for the report that describes the order of the rows, and the reason for it.
        dropped_row_counts: The number of dropped rows for each reason.
        sort_key: The SQL `ORDER BY` expression.
    """

    info: CorpusInfo
    row_count: int
    order_description: str
    dropped_row_counts: dict[DropReason, int]
    database: sqlite3.Connection
    sort_key: str

    def read_batches(self, batch_size: int) -> Iterator[tuple[list[str], np.ndarray]]:
        """Yield the texts and the labels of up to `batch_size` rows at a time."""
        cursor = self.database.execute(f"SELECT text_id, label FROM distinct_rows ORDER BY {self.sort_key}")
        while batch := cursor.fetchmany(batch_size):
            texts = [
                self.database.execute("SELECT text FROM texts WHERE rowid = ?", (text_id,)).fetchone()[0]
                for text_id, _ in batch
            ]
            yield texts, np.array([label for _, label in batch])


@contextmanager
def open_sorted_corpus(reader: BuiltInReader | CustomReader, seed: int) -> Iterator[SortedCorpus]:
    """Sort the rows of `reader` by date, or shuffle them with `seed` if the dates are unusable.

    The database is in the cache directory, and is deleted on exit.

    Raises:
        InputError: The corpus does not have exactly the classes fake and real, or the database cannot be written.
    """
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="stream-", dir=get_cache_directory()) as temporary_directory,
            closing(sqlite3.connect(f"{temporary_directory}/rows.sqlite")) as database,
        ):
            database.executescript(_CREATE_TABLES_SQL)
            row_counts = _insert_rows(reader, database, seed)
            yield _create_sorted_corpus(reader, database, row_counts, seed)
    except sqlite3.OperationalError as error:
        raise InputError(
            f"The rows cannot be sorted in {get_cache_directory()}: {error}. Free disk space, or set FND_CACHE."
        ) from error


def _insert_rows(reader: BuiltInReader | CustomReader, database: sqlite3.Connection, seed: int) -> Counter[str]:
    """Insert the labelled rows that are not blank, and return row counts by class name and by `DropReason`."""
    row_counts, inserted_row_count = Counter[str](), 0
    for batch in reader.read_batches(is_streaming=True):
        if not set(batch[LABEL_COLUMN].drop_nulls()) <= set(FAKE_NEWS_LABELS.names):
            raise InputError(
                f"A stream has only the classes fake and real, but {reader.name} has more. Use a corpus with two."
            )
        date_column = next((name for name in DATE_COLUMNS if name in batch.columns), None)
        days = parse_dates(batch[date_column]).cast(pl.Int32) if date_column else pl.lit(None, pl.Int32)
        rows = batch.select(text=join_fields(reader.text_columns), label=batch[LABEL_COLUMN], day=days).drop_nulls(
            "label"
        )
        row_counts.update(rows["label"].to_list())
        row_counts[DropReason.OTHER_LABEL] += len(batch) - len(rows)
        row_counts[DropReason.BLANK_TEXT] += int((rows["text"] == "").sum())
        rows = rows.filter(pl.col("text") != "")
        rows = rows.with_columns(digest=pl.Series(compute_digests(rows["text"].to_list())))
        database.executemany("INSERT INTO texts VALUES (?)", rows.select("text").iter_rows())
        # SQLite's integers are signed, and its row IDs start at 1.
        digests = rows["digest"].reinterpret(signed=True)
        random_keys = compute_random_keys(rows, f"stream {seed}").reinterpret(signed=True)
        text_ids = range(inserted_row_count + 1, inserted_row_count + len(rows) + 1)
        inserted_row_count += len(rows)
        database.executemany(
            "INSERT INTO rows VALUES (?, ?, ?, ?, ?)",
            zip(text_ids, digests, random_keys, rows["label"] == "fake", rows["day"], strict=True),
        )
    return row_counts


def _create_sorted_corpus(
    reader: BuiltInReader | CustomReader, database: sqlite3.Connection, row_counts: Counter[str], seed: int
) -> SortedCorpus:
    def execute_count_query(query: str) -> int:
        return int(database.execute(query).fetchone()[0] or 0)

    database.execute(_DEDUPLICATE_SQL)
    row_count = execute_count_query("SELECT count(*) FROM distinct_rows")
    dated_row_count = execute_count_query("SELECT count(day) FROM distinct_rows")
    if execute_count_query("SELECT count(DISTINCT label) FROM distinct_rows") < 2:
        raise InputError(
            f"{reader.name} needs distinct texts of both classes, "
            f"and has {row_counts['fake']:,} fake and {row_counts['real']:,} real rows."
        )
    dropped_row_counts = {reason: row_counts[reason] for reason in (DropReason.OTHER_LABEL, DropReason.BLANK_TEXT)}
    consistent_row_count = execute_count_query("SELECT sum(occurrence_count) FROM distinct_rows")
    dropped_row_counts[DropReason.CONFLICTING_LABELS] = (
        execute_count_query("SELECT count(*) FROM rows") - consistent_row_count
    )
    dropped_row_counts[DropReason.EXACT_DUPLICATE] = consistent_row_count - row_count
    sort_key = "random_key"
    if dated_row_count < MIN_PARSED_DATE_FRACTION * row_count:
        cause = "too few rows have readable dates" if dated_row_count else "it has no readable dates"
        order_description = f"shuffled with seed {seed}, since {cause}"
    elif _estimate_date_overlap(database) < MIN_DATE_OVERLAP:
        order_description = f"shuffled with seed {seed}, since the classes' dates barely overlap"
    else:
        sort_key, order_description = "day, random_key", "in order of date, and shuffled within each day"
        dropped_row_counts[DropReason.NO_DATE] = row_count - dated_row_count
        row_count = dated_row_count
        database.execute("DELETE FROM distinct_rows WHERE day IS NULL")
    info = reader.create_info().model_copy(
        update={"class_counts": {name: row_counts[name] for name in FAKE_NEWS_LABELS.names}}
    )
    dropped_row_counts = {
        reason: dropped_count for reason, dropped_count in dropped_row_counts.items() if dropped_count
    }
    return SortedCorpus(info, row_count, order_description, dropped_row_counts, database, sort_key)


def _estimate_date_overlap(database: sqlite3.Connection) -> float:
    query = "SELECT label, day FROM distinct_rows WHERE day NOT NULL ORDER BY random_key LIMIT ?"
    sample = pl.DataFrame(database.execute(query, [_DATE_SAMPLE_SIZE]).fetchall(), ["label", "date"], orient="row")
    return compute_date_overlap(sample, FAKE_NEWS_LABELS.class_count)
