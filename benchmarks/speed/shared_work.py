"""What further classifiers add to a timed run that already computes their features."""

from pathlib import Path

import polars as pl
from harness import Measurement, format_target, measure_command, repeat_flag, require_agreement

import fnd

_FEATURE_NAMES = ("bow", "tfidf", "word2vec")
_MAX_DURATION_RATIO = 1.4


def _run_cells(classifier_names: tuple[str, ...], output_directory: Path) -> tuple[float, pl.DataFrame]:
    """Return the duration of the whole process, and the scores that its `pac` cells give the test rows."""
    models = [f"{features}+{classifier}" for features in _FEATURE_NAMES for classifier in classifier_names]
    seconds, _ = measure_command(
        "bench", "--dataset", "mcintire", *repeat_flag("--model", models), "--out", output_directory
    )
    run = fnd.read_run(output_directory)
    pac_cells = run.results.filter(pl.col("model").str.ends_with("+pac")).select("cell_id", "model")
    return seconds, run.predictions.join(pac_cells, on="cell_id").select("model", "row", "score").sort("model", "row")


def measure_shared_work(work_directory: Path) -> list[Measurement]:
    """Time three classifiers on each of three feature sets against `pac` alone, which is last among the three."""
    base_seconds, expected_scores = _run_cells(("pac",), work_directory / "three-cells")
    seconds, actual_scores = _run_cells(("svm", "linear-svc", "pac"), work_directory / "nine-cells")
    require_agreement(actual_scores.equals(expected_scores), "the scores of pac, on shared and on its own features")
    ratio = seconds / base_seconds
    return [
        (
            "Nine timed cells on McIntire against their three `pac` cells, whole process",
            f"{ratio:.2f} times as long ({seconds:.3g} s and {base_seconds:.3g} s)",
            format_target(ratio, _MAX_DURATION_RATIO, "times"),
        )
    ]
