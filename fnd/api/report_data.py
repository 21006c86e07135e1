"""Computes the report's inputs that need the corpus texts. It runs after the last timed cell."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from fnd.analysis.disagreement import select_example_rows
from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import Verdict
from fnd.auditing.runner import probe_text
from fnd.auditing.shortcuts import create_audit_table
from fnd.data.splits.split import Split
from fnd.features.projections import MAX_PROJECTED_ROW_COUNT, compute_projections
from fnd.storage.run import Run, create_empty_table
from fnd.storage.schema import TABLE_SCHEMAS

_MAX_EXAMPLE_LENGTH = 240


def add_report_data(run: Run, splits: Sequence[Split], include_examples: bool) -> Run:
    """Return `run` with the text probes, the projections and, with `include_examples`, excerpts of test texts."""
    splits_by_id = {split.split_id: split for split in splits}
    editions = run.record.editions
    analysis = RunAnalysis(run)
    audit_tables = [
        create_audit_table(split, editions[split.test_dataset], probe_results)
        for split, probe_results in probe_text(list(splits_by_id.values())).items()
    ]
    analyzed_split_ids = dict.fromkeys(evaluation.split.split_id for evaluation in analysis.error_analysis_evaluations)
    projection_tables = [_create_projection_table(splits_by_id[split_id]) for split_id in analyzed_split_ids]
    example_tables = [
        _create_example_table(splits_by_id[verdict.evaluation.split.split_id], verdict)
        for verdict in analysis.verdicts
        if include_examples and verdict.evaluation in analysis.error_analysis_evaluations
    ]
    return replace(
        run,
        audit=pl.concat([create_empty_table("audit.csv"), *audit_tables]),
        maps=pl.concat([create_empty_table("maps.parquet"), *projection_tables]),
        examples=pl.concat([create_empty_table("examples.parquet"), *example_tables]),
    )


def _create_projection_table(split: Split) -> pl.DataFrame:
    rows = pl.concat(
        split.parts[part].head(MAX_PROJECTED_ROW_COUNT).with_columns(part=pl.lit(part), place=pl.int_range(pl.len()))
        for part in ("train", "test")
    )
    coordinates = {
        name: pl.Series(values, dtype=pl.Float32)
        for name, values in compute_projections(rows["text"].to_list()).items()
    }
    class_names = pl.Series(split.label_schema.names).gather(rows["label"])
    table = rows.with_columns(split_id=pl.lit(split.split_id), label=class_names, **coordinates)
    return table.select(*TABLE_SCHEMAS["maps.parquet"])


def _create_example_table(split: Split, verdict: Verdict) -> pl.DataFrame:
    rows = split.test.filter(pl.col("row").is_in(select_example_rows(verdict)["row"].implode()))
    return rows.select(split_id=pl.lit(split.split_id), row="row", text=pl.col("text").str.head(_MAX_EXAMPLE_LENGTH))
