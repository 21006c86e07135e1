"""Compress run directories so that they can be committed. The script exits if any statistic would change.

Usage: python benchmarks/compact_runs.py RUN_DIR...
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet

from fnd.analysis.run_analysis import RunAnalysis
from fnd.file_utils import write_atomically
from fnd.storage.locking import lock_output_directory
from fnd.storage.run import read_run


def truncate_scores(scores: np.ndarray) -> np.ndarray:
    """Truncate each score to the fewest bytes, at least three, that keep it distinct. Order and ties are preserved."""
    distinct_scores, inverse_indices = np.unique(scores, return_inverse=True)
    compact_scores = distinct_scores.copy()
    for zero_bit_count in (16, 24, 32, 40):
        truncated_scores = (distinct_scores.view(np.uint64) >> zero_bit_count << zero_bit_count).view(np.float64)
        _, bucket_indices, bucket_sizes = np.unique(truncated_scores, return_inverse=True, return_counts=True)
        compact_scores = np.where(bucket_sizes[bucket_indices] == 1, truncated_scores, compact_scores)
    return compact_scores[inverse_indices]


def compact_run(run_directory: Path) -> None:
    """Truncate the scores, sort the rows of the splits, and rewrite those tables with compact Parquet encodings."""
    with lock_output_directory(run_directory):
        run = read_run(run_directory)
        score_expression = pl.col("score").map_batches(
            lambda cell_scores: pl.Series(truncate_scores(cell_scores.to_numpy())), pl.Float64
        )
        # Calibration statistics depend on the values of probabilities, and the others only on the order of scores.
        probability_cell_ids = run.results.filter(pl.col("score_type") != "margin")["cell_id"].implode()
        test_scores = pl.when(pl.col("cell_id").is_in(probability_cell_ids)).then("score")
        tables = {
            "predictions": run.predictions.with_columns(test_scores.otherwise(score_expression.over("cell_id"))),
            "valid_predictions": run.valid_predictions.with_columns(score_expression.over("cell_id")),
            "splits": run.splits.sort("split_id", "part", "row"),
        }
        expected_tables, actual_tables = (
            RunAnalysis(run).create_tables(),
            RunAnalysis(replace(run, **tables)).create_tables(),
        )
        if changed_names := [name for name in expected_tables if not expected_tables[name].equals(actual_tables[name])]:
            raise SystemExit(f"{run_directory} was not modified, because its {changed_names[0]} would change.")
        for name, table in tables.items():
            if len(table):
                _write_parquet(table, run_directory / f"{name}.parquet")


def _write_parquet(table: pl.DataFrame, path: Path) -> None:
    encodings = {"row": "DELTA_BINARY_PACKED", "group": "DELTA_BINARY_PACKED", "score": "BYTE_STREAM_SPLIT"}
    with write_atomically(path) as temporary_path:
        pyarrow.parquet.write_table(
            table.to_arrow(),
            temporary_path,
            compression="zstd",
            compression_level=19,
            use_dictionary=table.select(pl.col(pl.String)).columns,
            column_encoding={name: encoding for name, encoding in encodings.items() if name in table},
        )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        compact_run(Path(argument))
