"""Costs on large synthetic corpora. They are generated from ISOT, so their scores are meaningless."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from classical import GRID_FLAGS
from harness import Measurement, call_in_worker, format_target, measure_command, repeat_flag, time_call

import fnd
from fnd.data.splits.splitter import Splitter

_BASE_ROW_COUNT = 45_000  # about the size of the complete ISOT corpus
_WINDOW_WORD_COUNT = 4
_LINEAR_MODELS = ("tfidf+linear-svc", "tfidf+pac", "tfidf+logreg", "bow+nb")


def create_synthetic_corpus(directory: Path, row_count: int, file_format: str = "parquet") -> Path:
    """Write a corpus of `row_count` articles into `directory`, unless it exists, and return its path.

    An article has a realistic length, and concatenates random four-word windows of one class. New n-grams occur at
    the boundaries between windows.
    """
    path = directory / f"synthetic-{row_count}.{file_format}"
    if not path.exists():
        call_in_worker(partial(_write_corpus, path, row_count))
    return path


def _write_corpus(path: Path, row_count: int) -> None:
    frame, rng, tables = fnd.load_corpus("isot").frame, np.random.default_rng(0), []
    for label, class_name in enumerate(("real", "fake")):
        word_lists = [text.split() for text in frame.filter(label=label)["text"]]
        windows = pl.Series(
            [" ".join(words[start : start + _WINDOW_WORD_COUNT]) for words in word_lists for start in range(len(words))]
        )
        window_counts = rng.choice([1 + len(words) // _WINDOW_WORD_COUNT for words in word_lists], row_count // 2)
        for block_window_counts in np.array_split(window_counts, 20):
            sampled_windows = pl.DataFrame(
                {
                    "row": np.repeat(np.arange(len(block_window_counts)), block_window_counts),
                    "text": windows.gather(rng.integers(len(windows), size=block_window_counts.sum())),
                }
            )
            articles = sampled_windows.group_by("row", maintain_order=True).agg(pl.col("text").str.join(" "))
            tables.append(articles.select("text", label=pl.lit(class_name)))
    getattr(pl.concat(tables), f"write_{path.suffix[1:]}")(path)


def measure_large_grid(work_directory: Path) -> Iterator[Measurement]:
    """Run the karim grid on a corpus of the size of ISOT."""
    corpus_path = create_synthetic_corpus(work_directory, _BASE_ROW_COUNT)
    duration_seconds, peak_gb = measure_command(
        "bench", "--dataset", corpus_path, *GRID_FLAGS, "--out", work_directory / "grid"
    )
    yield (
        f"karim grid on {_BASE_ROW_COUNT:,} articles",
        f"{duration_seconds:.0f} s, {peak_gb:.1f} GB",
        format_target(peak_gb, 8, "GB"),
    )


def _time_data_stages(corpus_path: Path) -> dict[str, tuple[float, None]]:
    """Return each stage's duration in seconds, with None in place of the peak memory."""
    fnd.load_corpus("sample")  # so that imports are not timed
    load_seconds, corpus = time_call(partial(fnd.load_corpus, corpus_path))
    splitter = Splitter(corpus, 0)
    deduplication_seconds, _ = time_call(lambda: splitter.frame)
    split_seconds, _ = time_call(lambda: splitter.create_default_split("fair").split_id)
    return {
        "loading": (load_seconds, None),
        "finding duplicates": (deduplication_seconds, None),
        "splitting": (split_seconds, None),
    }


def _measure_workloads(work_directory: Path, row_count: int) -> dict[str, tuple[float, float | None]]:
    """Return each workload's duration (s) and peak memory (GB). Commands also load, deduplicate and split."""
    corpus_path = create_synthetic_corpus(work_directory, row_count, "csv")
    audit_directory, run_directory = work_directory / f"audit-{row_count}", work_directory / f"linear-{row_count}"
    model_flags = repeat_flag("--model", _LINEAR_MODELS)
    costs = call_in_worker(partial(_time_data_stages, corpus_path))
    costs["`fnd audit`"] = measure_command("audit", "--dataset", corpus_path, "--out", audit_directory)
    costs["four linear models"] = measure_command(
        "bench", "--dataset", corpus_path, *model_flags, "--accuracy-only", "--out", run_directory
    )
    if set(fnd.read_run(run_directory).results["status"]) != {"ok"}:
        raise SystemExit(f"A linear model was skipped on {row_count:,} articles.")
    return costs


def measure_scaling(work_directory: Path) -> Iterator[Measurement]:
    """Compare the costs on a corpus of the size of ISOT with those on ten times as many rows."""
    small_costs = _measure_workloads(work_directory, _BASE_ROW_COUNT)
    large_costs = _measure_workloads(work_directory, 10 * _BASE_ROW_COUNT)
    for workload, (small_seconds, _) in small_costs.items():
        large_seconds, peak_gb = large_costs[workload]
        ratio = large_seconds / small_seconds
        value = f"{small_seconds:.3g} s, then {large_seconds:.3g} s: {ratio:.1f} times"
        target = format_target(ratio, 12, "times")
        if peak_gb:
            value += f"; {peak_gb:.1f} GB"
            target += f"; {format_target(peak_gb, 16, 'GB')}"
        yield workload, value, target


def measure_memory_growth(work_directory: Path) -> Iterator[Measurement]:
    """Compare the peak memory of `predict` and `stream` on 10,000 and on 100,000 rows."""
    model_directory = work_directory / "model"
    measure_command("train", "--dataset", "isot", "--model", "tfidf+pac", "--out", model_directory)
    for command in ("predict", "stream"):
        costs = []
        for row_count in (10_000, 100_000):
            corpus_path = create_synthetic_corpus(work_directory, row_count, "csv")
            if command == "predict":
                arguments = (model_directory, corpus_path)
            else:
                arguments = ("--dataset", corpus_path, "--out", work_directory / f"stream-{row_count}")
            costs.append(measure_command(command, *arguments))
        (_, small_peak_gb), (_, large_peak_gb) = costs
        yield (
            f"`fnd {command}` of 10,000 and 100,000 articles",
            ", then ".join(
                f"{duration_seconds:.0f} s and {1000 * peak_gb:.0f} MB" for duration_seconds, peak_gb in costs
            ),
            format_target(large_peak_gb / small_peak_gb, 1.2, "times"),
        )
