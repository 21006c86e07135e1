"""Detects the cells whose timings were distorted by other processes."""

import polars as pl

_MAX_OTHER_LOAD = 0.15


def count_contended_cells(cells: pl.DataFrame) -> int:
    """Count the rows of `results.csv` whose `other_load` exceeds `_MAX_OTHER_LOAD`."""
    return int((cells["other_load"] > _MAX_OTHER_LOAD).sum())
