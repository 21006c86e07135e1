"""Verdicts on folds that hold out whole sources."""

from dataclasses import replace

import polars as pl
import pytest
from factories import create_corpus, create_predictor, create_random_rows, create_simulated_run, create_splits
from sklearn.metrics import f1_score

from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.verdict_text import describe_verdict

SOURCE_COUNT = 30


@pytest.fixture(scope="module")
def source_run():
    """The classical model is perfect, and the transformer is wrong on every row of two sources."""
    rows = [
        row | {"label": "real" if index % 3 else "fake", "site": f"site{index % SOURCE_COUNT:02}"}
        for index, row in enumerate(create_random_rows(50 * SOURCE_COUNT, word_count=5))
    ]
    corpus = create_corpus(rows)
    predictors = {
        "tfidf+pac": create_predictor(),
        "bert-base": lambda part, _: (part["label"] == 1) ^ (part["row"] % SOURCE_COUNT < 2),
        "majority": create_predictor(0),
    }
    return create_simulated_run(corpus, predictors, "macro_f1", create_splits("group", corpus, group="site"))


def test_100_errors_on_two_sources_are_not_significant(source_run):
    (verdict,) = RunAnalysis(source_run).verdicts
    predictions = source_run.predictions.join(source_run.results.filter(model="bert-base"), on="cell_id", how="semi")
    expected = f1_score(predictions["label"], predictions["predicted"], average="macro") - 1
    assert verdict.difference.estimate == pytest.approx(expected)
    assert (verdict.difference.loss_count, verdict.outcome, verdict.limitations) == (100, "inconclusive", [])
    assert verdict.required_source_count > SOURCE_COUNT
    assert f"about {verdict.required_source_count} sources would decide it" in describe_verdict(verdict)


def test_constant_model_has_the_scores_of_chance(source_run):
    (evaluation,) = RunAnalysis(source_run).evaluations
    majority = evaluation.ranked_results[-1]
    assert [evaluation.resembles_constant(result) for result in evaluation.ranked_results] == [False, False, True]
    assert evaluation.compute_interval(majority, "roc_auc").estimate == pytest.approx(0.5)


def test_perfect_model_on_six_sources_is_not_constant():
    rows = [row | {"site": f"site{index // 2 % 6}"} for index, row in enumerate(create_random_rows(300, word_count=5))]
    corpus = create_corpus(rows)
    predictors = {"tfidf+pac": create_predictor(), "bert-base": create_predictor(0.8, 0.2)}
    run = create_simulated_run(corpus, predictors, splits=create_splits("group", corpus, group="site"))
    assert RunAnalysis(run).verdicts[0].constant_results == []


def test_fold_without_any_result_makes_the_verdict_provisional(source_run):
    status = pl.when(fold=0).then(pl.lit("failed")).otherwise("status")
    (verdict,) = RunAnalysis(replace(source_run, results=source_run.results.with_columns(status=status))).verdicts
    assert verdict.provisional_reason == "cells without a result: 3"
