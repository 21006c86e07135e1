"""Verdicts whose transformer took few optimizer steps."""

from dataclasses import replace

import polars as pl
import pytest
from factories import create_scripted_run

from fnd.analysis.run_analysis import RunAnalysis


@pytest.fixture(scope="module")
def verdict():
    """Its transformer has 3 epochs of 44 steps."""
    return RunAnalysis(create_scripted_run({"bow+svm": range(10), "bert-base": range(2)})).verdicts[0]


def replace_steps(verdict, step_count, min_steps):
    result = verdict.transformer
    spec = result.spec.model_copy(
        update={"parameters": result.spec.parameters | {"min_steps": min_steps, "batch_size": 16}}
    )
    cells = result.cells.with_columns(train_steps=pl.lit(step_count))
    return replace(verdict, transformer=replace(result, spec=spec, cells=cells))


@pytest.mark.parametrize(
    ("step_count", "min_steps", "expected"),
    [
        (132, 0, "only 132 optimizer steps"),
        (400, 0, None),
        (352, 800, None),
        (176, 150, "only 176 optimizer steps"),
        (132, 800, "only 132 optimizer steps"),
    ],
    ids=["no floor", "sufficient", "early stopping", "low floor", "floor of a merged run"],
)
def test_few_steps_without_a_floor_are_provisional(verdict, step_count, min_steps, expected):
    assert replace_steps(verdict, step_count, min_steps).provisional_reason == expected


def test_paper_recipe_is_exempt(verdict):
    paper_verdict = replace(verdict, evaluation=replace(verdict.evaluation, paper="paper"))
    assert replace_steps(paper_verdict, 132, 0).limitations == []
