"""Evaluates every kind of claim of one paper."""

from collections.abc import Iterator, Sequence
from dataclasses import fields

import polars as pl

from fnd.analysis.claims.arithmetic import evaluate_arithmetic
from fnd.analysis.claims.base import ClaimResult, PaperResults
from fnd.analysis.claims.comparisons import evaluate_comparisons
from fnd.analysis.claims.scaling import evaluate_scaling
from fnd.analysis.claims.streaming import evaluate_streaming
from fnd.analysis.claims.values import evaluate_values


def evaluate_claims(results: PaperResults) -> Iterator[ClaimResult]:
    """Yield the verdict on every claim. A run with `arithmetic_only` has no splits, and omits the other kinds."""
    if results.record.split_ids or not results.paper.recipe:
        yield from evaluate_values(results)
        yield from evaluate_comparisons(results)
        yield from evaluate_scaling(results)
        yield from evaluate_streaming(results)
    yield from evaluate_arithmetic(results.paper)


def create_claims_table(claim_results: Sequence[ClaimResult]) -> pl.DataFrame:
    """Return the rows of `claims.csv`."""
    columns = [field.name for field in fields(ClaimResult) if field.name != "subject"]
    rows = [
        {column: getattr(claim_result, column) for column in columns}
        | {"caveats": " ".join(claim_result.caveats) or None}
        for claim_result in claim_results
    ]
    return pl.DataFrame(rows, columns, infer_schema_length=None)
