"""`fnd stream`."""

from dataclasses import replace
from datetime import date
from pathlib import Path

from fnd.api.arguments import format_command_line
from fnd.data.reading import Reading
from fnd.data.repository import DatasetInput, create_reader
from fnd.errors import InputError, format_argument, format_command
from fnd.features.config import Cleaning
from fnd.features.languages import ENGLISH, check_language
from fnd.file_utils import check_path_arguments
from fnd.report.render import render_document
from fnd.report.stream import build_stream_document
from fnd.runner.profiling import MemoryMonitor
from fnd.storage.locking import lock_output_directory
from fnd.storage.run import write_table
from fnd.streaming.external_sort import open_sorted_corpus
from fnd.streaming.prequential import StreamResult, run_stream


def stream(
    dataset: DatasetInput,
    *,
    seed: int = 0,
    reading: Reading | None = None,
    language: str | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
) -> StreamResult:
    """Compare online learners on a corpus that is never held in memory, and write two tables and a report.

    Args:
        dataset: A built-in corpus's name, a path, `hf:OWNER/NAME`, a frame or a `datasets.Dataset`.
        seed: The seed of the rows' order, where their dates do not determine it.
        reading: The columns, labels and encoding of your own data.
        language: The language code of stop words and stems, such as `es`.
        data_dir: The directory of corpora. Default: `FND_DATA`.
        out: A new or empty directory. Default: a new one under `reports/`.

    Returns:
        The frames `summary` and `batches`, and a description of the rows' order.

    Raises:
        InputError: An argument or the corpus is invalid, `reading` is multiclass, or `out` is not empty.
    """
    check_path_arguments(data_dir=data_dir, out=out)
    if reading and reading.multiclass:
        raise InputError(
            f"{format_command('stream')} takes only the classes fake and real. Leave out {format_argument('multiclass')}, "
            f"and assign the labels to those two with {format_argument('fake')} and {format_argument('real')}."
        )
    cleaning, memory_monitor = Cleaning(language=check_language(language or ENGLISH)), MemoryMonitor()
    reader = create_reader(dataset, data_dir, reading)
    arguments = {
        "dataset": str(dataset) if isinstance(dataset, str | Path) else reader.name,
        "seed": seed or None,
        "language": language,
    }
    command = format_command_line(["stream"], arguments | (reading.model_dump() if reading else {}))
    with lock_output_directory(out, is_run=False) as directory:
        with open_sorted_corpus(reader, seed) as sorted_rows:
            result = replace(run_stream(sorted_rows, cleaning, seed, memory_monitor), folder=directory)
        write_table(result.summary, directory / "stream.csv")
        write_table(result.batches, directory / "batches.csv")
        render_document(build_stream_document(result, command, date.today().isoformat()), directory)
    return result
