"""`fnd predict` and `fnd serve`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from fnd.artifacts.manifest import read_manifest
from fnd.artifacts.predictor import COVERAGE_TYPES, Predictor
from fnd.data.readers.unlabelled import read_file_texts, read_stdin_lines
from fnd.data.reading import Reading
from fnd.file_utils import check_path_arguments
from fnd.logging_utils import logger
from fnd.runner.machine import check_device, find_gpu
from fnd.storage.run import escape_formulas

# Enough to detect a file in another language. Measuring every row would slow a linear model by about a fifth.
_COVERAGE_ROW_COUNT = 2_000


def load_model(folder: str | Path, *, device: str | None = None) -> Predictor:
    """Load a saved model, without running any code from its directory.

    Args:
        folder: A directory that `train` wrote.
        device: Where transformers run: `auto` (the default), `cpu`, `cuda` or `mps`.

    Returns:
        The model, with `predict` and `card`.

    Raises:
        InputError: The directory is missing, damaged or from a newer fnd, or `device` cannot be used.
    """
    check_path_arguments(folder=folder)
    directory = Path(folder).expanduser()
    manifest = read_manifest(directory)
    uses_gpu = manifest.model.traits.uses_gpu
    gpu, gpu_device = find_gpu(check_device(device), uses_gpu), "mps" if device == "mps" else "cuda"
    return Predictor.load(directory, manifest, gpu_device if gpu and uses_gpu else "cpu")


def predict_batches(
    model_directory: Path, input_path: Path | None, reading: Reading | None, device: str | None
) -> Iterator[pl.DataFrame]:
    """Yield the predictions for a file, or for the lines of standard input if `input_path` is None or `-`.

    They are written as CSV, so a class name that a spreadsheet would evaluate as a formula is escaped.
    """
    predictor, reading = load_model(model_directory, device=device), reading or Reading()
    if input_path is None or str(input_path) == "-":
        text_batches = read_stdin_lines(reading.encoding)
    else:
        text_batches = read_file_texts(input_path.expanduser(), reading, predictor.card.text_columns)
    return _generate_predictions(predictor, text_batches)


def _generate_predictions(predictor: Predictor, text_batches: Iterable[Iterable[str | None]]) -> Iterator[pl.DataFrame]:
    """Yield each batch's predictions, and then log how many of the first texts had low coverage."""
    row_count = measured_count = low_coverage_count = 0
    for texts in text_batches:
        with_coverage = row_count < _COVERAGE_ROW_COUNT
        predictions = predictor.predict(texts, coverage=with_coverage)
        row_count += len(predictions)
        if with_coverage:
            measured_count = row_count
            low_coverage_count += int(predictions["low_coverage"].sum())
            predictions = predictions.drop(*COVERAGE_TYPES)
        yield escape_formulas(predictions)
    if low_coverage_count:
        total = f"the first {measured_count:,}" if measured_count < row_count else f"{row_count:,}"
        logger.warning(
            f"{low_coverage_count:,} of {total} texts have too few words that the model saw in training. "
            "Do not rely on their labels."
        )


def serve_model(folder: str | Path, *, host: str = "127.0.0.1", port: int = 8000, device: str | None = None) -> None:
    """Serve a saved model as a web page and a JSON API, until interrupted.

    Args:
        folder: A directory that `train` wrote.
        host: The address to listen on. There is no authentication.
        port: The port, or 0 for any free one.
        device: Where transformers run: `auto` (the default), `cpu`, `cuda` or `mps`.

    Raises:
        InputError: The model cannot be loaded, or the address cannot be bound.
    """
    from fnd.serve.app import build_app
    from fnd.serve.server import run_server

    predictor = load_model(folder, device=device)
    predictor.model.optimize_latency()
    run_server(build_app(predictor), host, port)
