"""Verdicts in which the transformer truncates many texts."""

from dataclasses import replace

import polars as pl
import pytest
from factories import create_imbalanced_corpus, create_predictor, create_simulated_run, create_splits

from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import UNEQUAL_INPUT
from fnd.report.verdict_text import describe_verdict
from fnd.storage.merge import merge_runs
from fnd.storage.schema import Truncation

CORPUS = create_imbalanced_corpus(1000, 500)
PREDICTORS = {"tfidf+pac": create_predictor(), "bert-base": create_predictor(0.8, 0.2)}


def create_run(truncated_fraction=0.9, protocol="fair"):
    splits = create_splits(protocol, CORPUS)
    return create_simulated_run(CORPUS, PREDICTORS, splits=splits, truncated_fraction=truncated_fraction)


def add_refit(run, predictor, classical_name="tfidf+pac", max_tokens=512):
    (baseline,) = create_splits("fair", CORPUS)
    parts = {name: part.with_columns(pl.col("text").str.head(20)) for name, part in baseline.parts.items()}
    split = replace(baseline, protocol="truncated", series="truncated", baseline_split_id=baseline.split_id, **parts)
    run = merge_runs([run, create_simulated_run(CORPUS, {classical_name: predictor}, splits=[split])])
    truncations = (Truncation(split_id=split.split_id, model="bert-base", max_tokens=max_tokens),)
    return replace(run, record=run.record.model_copy(update={"truncations": truncations}))


@pytest.mark.parametrize(
    ("recall", "expected_text", "expected_reason"),
    [
        (0.6, "from 100.0% to 80.0%, and the transformer's difference from it is 0.0 points", UNEQUAL_INPUT),
        (0.98, "from 100.0% to 99.0%, and the transformer's difference from it is −19.0 points", None),
    ],
)
def test_verdict_is_provisional_if_the_same_input_changes_it(recall, expected_text, expected_reason):
    analysis = RunAnalysis(add_refit(create_run(), create_predictor(recall)))
    (row,) = analysis.create_tables()["verdicts.csv"].to_dicts()
    assert (row["verdict"], row["provisional_because"]) == ("classical better", expected_reason)
    assert row["same_input_difference"] == pytest.approx(0.8 - (1 + recall) / 2)
    assert expected_text in describe_verdict(analysis.verdicts[0])
    assert [evaluation.protocol.name for evaluation in analysis.evaluations] == ["fair"]


@pytest.mark.parametrize(("truncated_fraction", "expected"), [(0.09, []), (0.1, [UNEQUAL_INPUT])])
def test_unmeasured_truncation_of_many_texts_is_provisional(truncated_fraction, expected):
    (verdict,) = RunAnalysis(create_run(truncated_fraction)).verdicts
    assert verdict.limitations == expected
    assert ("was not measured" in describe_verdict(verdict)) == bool(expected)


@pytest.mark.parametrize("mismatch", [{"classical_name": "bow+nb"}, {"max_tokens": 64}])
def test_refit_for_other_models_is_not_used(mismatch):
    (verdict,) = RunAnalysis(add_refit(create_run(), create_predictor(), **mismatch)).verdicts
    assert (verdict.same_input_verdict, verdict.limitations) == (None, [UNEQUAL_INPUT])


@pytest.mark.parametrize(("recall", "expected"), [(0.6, [UNEQUAL_INPUT]), (1, [])])
def test_refit_under_fair_does_not_count_for_other_protocols(recall, expected):
    run = add_refit(merge_runs([create_run(), create_run(protocol="deleaked")]), create_predictor(recall))
    assert [verdict.limitations for verdict in RunAnalysis(run).verdicts] == [expected, [UNEQUAL_INPUT]]


def test_run_that_predates_the_refit_keeps_its_verdict_but_mentions_the_truncation():
    run = create_run()
    results = run.results.with_columns(selection_metric=pl.lit(None, pl.String))
    (verdict,) = RunAnalysis(replace(run, results=results)).verdicts
    assert verdict.limitations == []
    assert "bert-base truncated 90% of the test texts" in describe_verdict(verdict)
