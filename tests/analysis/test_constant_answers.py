"""Models that cannot be told from a constant answer."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from factories import create_imbalanced_corpus, create_predictor, create_simulated_run

from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.sections.headline import build_headline
from fnd.report.sections.summary import build_summary
from fnd.report.tables import create_score_entry, create_score_table

CONSTANT = create_predictor(0)


@pytest.fixture(scope="module")
def rare_fake_corpus():
    """0.5% of its rows are fake, and 6 of its 1,200 test rows."""
    return create_imbalanced_corpus(6000, 30)


@pytest.fixture(scope="module")
def nearly_balanced_corpus():
    return create_imbalanced_corpus(5000, 2200)


def create_verdict(corpus, classical_predictor, transformer_predictor, metric="accuracy", seed_count=1):
    predictors = {"tfidf+pac": classical_predictor, "bert-tiny": transformer_predictor}
    return RunAnalysis(create_simulated_run(corpus, predictors, metric, seed_count=seed_count)).verdicts[0]


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_constant_answer_is_named_and_is_not_equivalent_to_an_f1_of_80(rare_fake_corpus, metric):
    predictors = {"tfidf+pac": create_predictor(4 / 6), "bert-tiny": CONSTANT, "majority": CONSTANT}
    run = create_simulated_run(rare_fake_corpus, predictors, metric)
    analysis = RunAnalysis(run)
    row = analysis.create_tables()["verdicts.csv"].row(0, named=True)
    assert run.results["f1"].to_list() == pytest.approx([0.8, 0, 0])
    assert (row["verdict"], row["rows_to_decide"]) == ("inconclusive", None)
    assert (row["classical_constant"], row["transformer_constant"]) == (False, True)
    assert row["provisional_because"] == "bert-tiny cannot be told from a constant answer"
    assert (
        list(build_summary(analysis))[1].items[1].startswith("On made, bert-tiny cannot be told from a constant answer")
    )
    for table in (create_score_table(analysis, analysis.evaluations[0]), list(build_headline(analysis))[1]):
        marked_names = [entry.identifier for row in table.entries for entry in row if "constant answer" in entry.note]
        assert marked_names == ["bert-tiny"]


@pytest.mark.parametrize(
    ("classical_predictor", "transformer_predictor"),
    [
        (CONSTANT, CONSTANT),
        (create_predictor(), CONSTANT),
        (create_predictor(1, 1), create_predictor()),
        (create_predictor(), create_predictor(0.5, 0.5)),
    ],
    ids=["both", "transformer", "classical", "random"],
)
def test_constant_answer_gives_neither_equivalence_nor_a_win(
    nearly_balanced_corpus, classical_predictor, transformer_predictor
):
    assert create_verdict(nearly_balanced_corpus, classical_predictor, transformer_predictor).outcome == "inconclusive"


def test_weak_model_with_the_accuracy_of_majority_is_not_constant(nearly_balanced_corpus):
    verdict = create_verdict(nearly_balanced_corpus, create_predictor(0.56, 0.44), create_predictor(0.7, 0.3))
    assert verdict.classical.scores["accuracy"].mean == pytest.approx(0.56, abs=0.002)
    assert (verdict.outcome, verdict.constant_results) == ("transformer better", [])


def test_one_collapsed_seed_of_three_does_not_make_a_model_constant(nearly_balanced_corpus):
    verdict = create_verdict(
        nearly_balanced_corpus, create_predictor(), lambda part, seed: part["label"] * (seed > 0), seed_count=3
    )
    assert verdict.constant_results == []


@pytest.mark.parametrize(("row_count", "expected"), [(30, True), (40, False)])
def test_perfect_model_needs_eight_test_rows_to_differ_from_a_constant_answer(row_count, expected):
    # 1 of the 20 orders of 3 + 3 labels is perfect, and 1 of the 70 orders of 4 + 4.
    verdict = create_verdict(
        create_imbalanced_corpus(row_count, row_count // 2), create_predictor(), create_predictor()
    )
    assert verdict.rests_on_constant == expected


@pytest.mark.parametrize(("metric", "expected"), [("roc_auc", False), ("macro_f1", True)])
def test_informative_scores_below_the_threshold_count_only_for_roc_auc(nearly_balanced_corpus, metric, expected):
    verdict = create_verdict(nearly_balanced_corpus, create_predictor(), lambda part, _: 0.4 * part["label"], metric)
    assert not np.any(verdict.transformer.predicted)
    assert verdict.rests_on_constant == expected


def test_constant_output_has_no_interval_around_a_chance_score(nearly_balanced_corpus):
    predictors = {"tfidf+pac": lambda part, _: 0.4 * part["label"], "majority": CONSTANT}
    (evaluation,) = RunAnalysis(create_simulated_run(nearly_balanced_corpus, predictors)).evaluations
    metrics = ("accuracy", "macro_f1", "mcc", "balanced_accuracy", "roc_auc")
    assert {
        result.name: [metric for metric in metrics if create_score_entry(evaluation, result, metric).note]
        for result in evaluation.model_results
    } == {"tfidf+pac": ["accuracy", "roc_auc"], "majority": ["accuracy"]}


def test_run_that_predates_the_rule_keeps_its_verdict_but_names_the_model(nearly_balanced_corpus):
    run = create_simulated_run(nearly_balanced_corpus, {"tfidf+pac": create_predictor(), "bert-tiny": CONSTANT})
    analysis = RunAnalysis(replace(run, results=run.results.with_columns(selection_metric=pl.lit(None, pl.String))))
    assert (analysis.verdicts[0].outcome, analysis.verdicts[0].limitations) == ("classical better", [])
    assert "bert-tiny cannot be told from a constant answer" in list(build_summary(analysis))[1].items[1]
