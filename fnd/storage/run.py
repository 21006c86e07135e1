"""Reading and writing a run directory."""

import html
import io
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from fnd.config import translate_validation_errors
from fnd.errors import InputError, format_argument, get_entry
from fnd.file_utils import check_path_arguments, read_versioned_json, write_atomically
from fnd.logging_utils import logger
from fnd.migrations import migrate_run_record, migrate_run_table
from fnd.models.spec import STORED_CONTEXT
from fnd.storage.codes import ReasonCode
from fnd.storage.report_files import ReportFigure, find_figures, read_latex_table
from fnd.storage.schema import FORMAT_VERSION, TABLE_SCHEMAS, RunRecord

_RECORD_FILE_NAME = "run.json"
_TRACEBACK_DIRECTORY_NAME = "tracebacks"
_NOTEBOOK_COLUMNS = (
    "dataset",
    "test_dataset",
    "protocol",
    "fold",
    "paper",
    "claim",
    "model",
    "probe",
    "seed",
    "n_train",
    "status",
    "accuracy",
    "f1",
    "train_seconds",
    "cpu_latency_p50_ms",
    "gpu_latency_p50_ms",
    "reduced",
    "classical",
    "transformer",
    "difference",
    "low",
    "high",
    "reported",
    "measured",
    "verdict",
    "provisional_because",
    "shortcut",
    "detail",
    "estimated_seconds",
    "estimated_memory_gb",
)


def create_empty_table(file_name: str) -> pl.DataFrame:
    """Return a table with the schema of `file_name` and no rows."""
    return pl.DataFrame(schema=TABLE_SCHEMAS[file_name])


@dataclass(frozen=True, eq=False)
class Run:
    """The content of a run directory, whose path is `folder`. Each table is stored in the file of the same name."""

    record: RunRecord
    results: pl.DataFrame = field(default_factory=lambda: create_empty_table("results.csv"))
    predictions: pl.DataFrame = field(default_factory=lambda: create_empty_table("predictions.parquet"))
    valid_predictions: pl.DataFrame = field(default_factory=lambda: create_empty_table("valid_predictions.parquet"))
    details: pl.DataFrame = field(default_factory=lambda: create_empty_table("details.parquet"))
    splits: pl.DataFrame = field(default_factory=lambda: create_empty_table("splits.parquet"))
    maps: pl.DataFrame = field(default_factory=lambda: create_empty_table("maps.parquet"))
    examples: pl.DataFrame = field(default_factory=lambda: create_empty_table("examples.parquet"))
    audit: pl.DataFrame = field(default_factory=lambda: create_empty_table("audit.csv"))
    copies: pl.DataFrame = field(default_factory=lambda: create_empty_table("copies.csv"))
    folder: Path | None = None

    def __repr__(self) -> str:
        return f"Run({self.record.kind}, {len(self.results)} cells, folder={self.folder})"

    def table(self, name: str) -> pl.DataFrame:
        """Read the table `main`, `verdicts`, `scores`, `pairs` or `claims`. Raises `InputError` if the run lacks it."""
        paths = {path.stem: path for path in self.folder.glob("*.csv")} if self.folder else {}
        return _unescape_formulas(pl.read_csv(get_entry("table", name, paths), infer_schema_length=None, glob=False))

    def read_latex(self, name: str) -> str:
        """Return the LaTeX of a table of the report, such as `main`. Raises `InputError` if the run lacks it."""
        return read_latex_table(self.folder, name)

    def find_figures(self) -> dict[str, ReportFigure]:
        """Return the report's figures by name. A notebook displays each. Raises `InputError` without a report."""
        return find_figures(self.folder)

    def _repr_html_(self) -> str:
        """Render the main tables for a notebook."""
        verdicts = self.table("verdicts") if self.folder and (self.folder / "verdicts.csv").exists() else pl.DataFrame()
        if self.record.kind == "claims":
            main_table = self.table("claims")
        else:
            main_table = self.results if len(self.results) else self.audit
        tables = [
            table.select(name for name in _NOTEBOOK_COLUMNS if name in table.columns and table[name].count())
            for table in (verdicts, main_table)
        ]
        with pl.Config(
            tbl_rows=100,
            tbl_cols=-1,
            float_precision=4,
            fmt_str_lengths=120,
            tbl_hide_column_data_types=True,
            tbl_hide_dataframe_shape=True,
        ):
            return f"<p>{html.escape(repr(self))}</p>" + "".join(table._repr_html_() for table in tables if len(table))


def is_run_directory(directory: Path) -> bool:
    """Tell whether `directory` has a `run.json`."""
    return (directory / _RECORD_FILE_NAME).is_file()


def write_run(run: Run, directory: Path, table_names: Collection[str] = ()) -> None:
    """Write the record and the tables in `table_names` (by default, all). Each file is written atomically."""
    with write_atomically(directory / _RECORD_FILE_NAME) as temporary_path:
        temporary_path.write_text(run.record.model_dump_json(indent=1) + "\n", encoding="utf-8")
    for file_name in TABLE_SCHEMAS:
        path = directory / file_name
        if table_names and path.stem not in table_names:
            continue
        table: pl.DataFrame = getattr(run, path.stem)
        if len(table) or path.exists() or (len(run.results) and file_name == "predictions.parquet"):
            write_table(table, path)


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write `table` atomically, as Parquet or CSV according to the suffix of `path`."""
    buffer = io.BytesIO()  # so that a full disk raises OSError instead of a polars exception
    if path.suffix == ".parquet":
        table.write_parquet(buffer)
    else:
        escape_formulas(table).write_csv(buffer)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def read_run(folder: str | Path) -> Run:
    """Read a run directory. No corpus is needed.

    Args:
        folder: A directory that `bench`, `audit`, `claims` or `build_report` wrote.

    Returns:
        The run's record and tables.

    Raises:
        InputError: The directory is missing, damaged or from a newer fnd.
    """
    check_path_arguments(folder=folder)
    directory = Path(folder).expanduser()
    record = read_record(directory)
    tables = {Path(file_name).stem: read_table(directory / file_name) for file_name in TABLE_SCHEMAS}
    run = Run(record, folder=directory, **tables)
    # Predictions are written before results, so only an interrupted run may have predictions without a result.
    is_interrupted = ReasonCode.INTERRUPTED in run.results["reason_code"]
    if len(run.predictions.join(run.results, on="cell_id", how="anti")) and not is_interrupted:
        raise _create_damaged_file_error(directory / "results.csv", "it lacks cells that have predictions")
    return run


def read_record(directory: Path) -> RunRecord:
    """Read `run.json`, of this format or an earlier one. Raises `InputError` if it is missing, damaged or newer."""
    if not directory.exists():
        raise InputError(f"The run directory {directory} does not exist. Check the path.")
    if not is_run_directory(directory):
        raise InputError(
            f"{directory} is not a run directory: it has no {_RECORD_FILE_NAME}. Give a directory that fnd wrote."
        )
    path, remedy = directory / _RECORD_FILE_NAME, "Restore it, or run again in a new directory."
    content = read_versioned_json(path, FORMAT_VERSION, migrate_run_record, remedy)
    with translate_validation_errors(path):
        return RunRecord.model_validate(content, context=STORED_CONTEXT)


def read_table(path: Path) -> pl.DataFrame:
    """Read a file that is named in `TABLE_SCHEMAS`. A missing file gives an empty table, and a damaged one `InputError`."""
    return _parse_table(path, path.read_bytes()) if path.exists() else create_empty_table(path.name)


def recover_table(path: Path) -> pl.DataFrame:
    """Like `read_table`, but a damaged file gives its complete rows, if any, and is backed up as `.NAME.damaged`."""
    try:
        return read_table(path)
    except InputError:
        content = path.read_bytes()
    path.with_name(f".{path.name}.damaged").write_bytes(content)
    logger.warning(f"{path} is damaged. The cells that are missing from it will run again.")
    try:
        return _parse_table(path, content[: content.rfind(b"\n") + 1])
    except InputError:
        return create_empty_table(path.name)


def get_traceback_path(directory: Path, cell_id: str) -> Path:
    """Return the file of a run directory that has the traceback of a failed cell."""
    return directory / _TRACEBACK_DIRECTORY_NAME / f"{cell_id}.txt"


def delete_stale_tracebacks(run: Run, directory: Path) -> None:
    """Delete the tracebacks in `directory` that belong to no failed cell of `run`.

    A retried cell cannot delete its own, because correcting a model's code or changing the machine changes the cell ID.
    """
    failed_ids = set(run.results.filter(status="failed")["cell_id"])
    traceback_directory = directory / _TRACEBACK_DIRECTORY_NAME
    for path in traceback_directory.glob("*.txt"):
        if path.stem not in failed_ids:
            path.unlink()
    with suppress(OSError):  # it does not exist, or is not empty
        traceback_directory.rmdir()


def escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to strings that a spreadsheet would evaluate as formulas. Negative numbers are exempt."""
    escaped_strings = pl.col(pl.String).str.replace(r"^([=+\-@\t\r'])", "'$1")
    return table.with_columns(escaped_strings.str.replace(r"^'(-\d+\.?\d*)$", "$1"))


def _unescape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.col(pl.String).str.strip_prefix("'"))


def _parse_table(path: Path, content: bytes) -> pl.DataFrame:
    schema = TABLE_SCHEMAS[path.name]
    try:
        if path.suffix == ".parquet":
            table = pl.read_parquet(content)
        elif content.endswith(b"\n"):
            columns = pl.read_csv(content, n_rows=0, infer_schema=False).columns
            column_types = {name: schema.get(name, pl.String) for name in columns}
            table = _unescape_formulas(pl.read_csv(content, schema_overrides=column_types))
        else:
            raise _create_damaged_file_error(path, "it is truncated")
        table = migrate_run_table(path.name, table)
        score_columns = _parse_plugin_scores(table.drop(*schema)) if path.name == "results.csv" else []
        return table.select(*schema).cast(pl.Schema(schema)).with_columns(score_columns)
    except pl.exceptions.PolarsError as error:
        raise _create_damaged_file_error(path, str(error).splitlines()[0]) from error


def _parse_plugin_scores(extra_columns: pl.DataFrame) -> list[pl.Series]:
    """Return those of `extra_columns` that are numeric, as floats. A plug-in's metric has such a column."""
    column_pairs = ((column, column.cast(pl.Float64, strict=False)) for column in extra_columns)
    return [float_column for column, float_column in column_pairs if float_column.null_count() == column.null_count()]


def _create_damaged_file_error(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is damaged ({cause}). Restore it, or repeat the run's command with "
        f"{format_argument('out', path.parent)}."
    )
