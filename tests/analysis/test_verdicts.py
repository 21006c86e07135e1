"""Verdicts, model selection and ranks, on runs with scripted predictions."""

from dataclasses import replace

import polars as pl
import pytest
from factories import create_scripted_run

from fnd.analysis.ranks import rank_models
from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import classify_difference
from fnd.metrics.selection import ValidationScore, select_best_candidate
from fnd.metrics.statistics import Difference
from fnd.report.sections.costs import build_cost_section
from fnd.report.sections.headline import build_headline
from fnd.report.sections.summary import build_summary
from fnd.report.sections.validity import build_threats_section
from fnd.report.verdict_text import describe_verdict
from fnd.storage.merge import merge_runs


def get_only_verdict(run):
    (verdict,) = RunAnalysis(run).verdicts
    return verdict


def create_verdict(classical_error_indices, transformer_error_indices, row_count=5000, **run_arguments):
    """Return the verdict on two models that misclassify the test rows at these indices. 20% of rows are test rows."""
    test_error_indices = {"bow+svm": classical_error_indices, "bert-base": transformer_error_indices}
    return get_only_verdict(create_scripted_run(test_error_indices, row_count, **run_arguments))


def replace_statuses(run, statuses):
    return replace(run, results=run.results.with_columns(status=pl.Series(statuses)))


@pytest.mark.parametrize(
    ("classical_error_indices", "transformer_error_indices", "expected"),
    [
        (range(40), range(10), "transformer better"),
        (range(10), range(40), "classical better"),
        (range(10), range(1, 11), "equivalent"),
        (range(40), range(40, 80), "inconclusive"),
    ],
)
def test_verdict_outcome_matches_error_counts(classical_error_indices, transformer_error_indices, expected):
    verdict = create_verdict(classical_error_indices, transformer_error_indices)
    assert verdict.outcome == expected
    assert verdict.provisional_reason is None
    assert verdict.difference.estimate == pytest.approx(
        (len(classical_error_indices) - len(transformer_error_indices)) / 1000
    )


def test_equivalence_of_perfect_models_requires_enough_test_rows():
    verdict = create_verdict((), (), row_count=500)
    assert verdict.outcome == "inconclusive"
    assert create_verdict((), (), row_count=5 * verdict.required_test_row_count).outcome == "equivalent"
    assert f"about {verdict.required_test_row_count:,} test rows would decide it" in describe_verdict(verdict)


def test_difference_of_two_rows_in_8980_is_not_significant():
    run = create_scripted_run({"bow+svm": range(39), "bert-base": range(37), "bow+pac": range(39, 76)}, 44_900)
    (evaluation,) = RunAnalysis(run).evaluations
    assert len(evaluation.labels) == 8980
    assert len(evaluation.find_top_results("accuracy")) == len(evaluation.find_top_results("f1")) == 3
    assert min(pair.difference.p_value for pair in evaluation.pairs) == pytest.approx(0.5)
    for margin in (1e-5, 0.01):
        verdict = get_only_verdict(replace(run, record=run.record.model_copy(update={"margin": margin})))
        assert "better" not in verdict.outcome


def test_models_are_selected_on_validation_rows_not_on_test_rows():
    test_error_indices = {"majority": (), "bow+svm": (), "tfidf+pac": range(50), "bert-base": ()}
    valid_error_indices = {"bow+svm": range(3), "tfidf+pac": range(1)}
    verdict = get_only_verdict(create_scripted_run(test_error_indices, valid_error_indices=valid_error_indices))
    assert verdict.classical.name == "tfidf+pac"
    assert verdict.outcome == "transformer better"


def test_description_reports_sensitivity_to_model_selection():
    test_error_indices = {"bow+svm": range(12), "tfidf+pac": range(50), "bert-base": range(10)}
    sensitive_description, stable_description = (
        describe_verdict(
            get_only_verdict(create_scripted_run(test_error_indices, valid_error_indices={rejected_model: range(3)}))
        )
        for rejected_model in ("bow+svm", "tfidf+pac")
    )
    assert "bert-base is better than tfidf+pac: +20.0" in sensitive_description
    assert "depends on model selection" in sensitive_description
    assert "bert-base against bow+svm (the best of 2 on the test rows) gives +1.0 points" in sensitive_description
    assert "or “inconclusive”" in sensitive_description
    assert "depends on model selection" not in stable_description


def test_threats_name_selected_model_with_one_seed():
    run = create_scripted_run({"bow+svm": range(9), "bert-base": ()})
    second_seed_cell = run.results[:1].with_columns(seed=pl.lit(1, pl.Int64))
    _, threats = build_threats_section(RunAnalysis(replace(run, results=pl.concat([run.results, second_seed_cell]))))
    assert any(item.startswith("With one seed of BERT-base, intervals") for item in threats.items)


def test_threats_name_the_split_if_model_has_more_seeds_on_another():
    fair_run = create_scripted_run({"bow+svm": range(9)})
    masked_run = create_scripted_run({"bow+svm": range(9), "bert-base": ()}, protocol="deleaked")
    second_seed_cell = fair_run.results.with_columns(seed=pl.lit(1, pl.Int64))
    results = pl.concat([fair_run.results, second_seed_cell, masked_run.results])
    _, threats = build_threats_section(RunAnalysis(replace(merge_runs([fair_run, masked_run]), results=results)))
    expected_prefix = (
        f"With one seed of BERT-base, and of BoW + SVM on {results['dataset'][0]} with source markers masked, "
    )
    assert any(item.startswith(expected_prefix) for item in threats.items)


def test_description_gives_difference_and_cost_ratios():
    verdict = create_verdict(range(40), range(10), name="news", costs={"bow+svm": 2.0, "bert-base": 500.0})
    assert describe_verdict(verdict) == (
        "On news, bert-base is better than bow+svm: +3.0 points of accuracy (95% interval +2.1 to +4.3), at 250 times "
        "the training time and 250 times the CPU latency."
    )


def test_reduced_budget_makes_verdict_provisional(sample_run):
    row = RunAnalysis(sample_run).create_tables()["verdicts.csv"].row(0, named=True)
    assert row["provisional"] is True
    assert row["provisional_because"].split(", ")[:3] == ["a demonstration corpus", "2 of 3 epochs", "32 tokens"]


def test_failed_candidate_makes_verdict_provisional():
    run = create_scripted_run({"bow+svm": range(50), "bert-base": (), "chars+linear-svc": ()})
    verdict = get_only_verdict(replace_statuses(run, ["ok", "ok", "failed"]))
    assert verdict.provisional_reason == "cells without a result: 1"


@pytest.mark.parametrize(
    ("skipped_model", "expected"), [("bert-tiny", "cells without a result: 1"), ("word2vec+nb", None)]
)
def test_skipped_candidate_makes_verdict_provisional_unless_incompatible(skipped_model, expected):
    run = create_scripted_run({"bow+svm": range(50), "bert-base": (), skipped_model: ()})
    assert get_only_verdict(replace_statuses(run, ["ok", "ok", "skipped"])).provisional_reason == expected


def test_predictions_are_paired_across_machines_but_costs_are_not():
    laptop_classical_run = create_scripted_run({"bow+svm": range(9)}, machine_name="laptop", costs={"bow+svm": 1.0})
    server_transformer_run = create_scripted_run({"bert-base": ()}, machine_name="server", costs={"bert-base": 50.0})
    cross_machine_verdict = get_only_verdict(merge_runs([laptop_classical_run, server_transformer_run]))
    assert cross_machine_verdict.difference.win_count == 9
    assert cross_machine_verdict.compute_cost_ratio("train_seconds") is None

    server_classical_run = create_scripted_run({"bow+svm": range(9)}, machine_name="server", costs={"bow+svm": 0.5})
    runs = [laptop_classical_run, server_transformer_run, server_classical_run, server_transformer_run]
    same_machine_verdict = get_only_verdict(merge_runs(runs))
    assert same_machine_verdict.difference == cross_machine_verdict.difference
    assert same_machine_verdict.compute_cost_ratio("train_seconds") == 100


def test_cpu_and_gpu_fits_on_one_machine_are_not_averaged():
    run = create_scripted_run({"bow+svm": range(9), "bert-base": ()}, costs={"bow+svm": 1.0, "bert-base": 130.0})
    gpu_cell = run.results[1:].with_columns(train_device=pl.lit("cuda"), train_seconds=4.0)
    verdict = get_only_verdict(replace(run, results=pl.concat([run.results, gpu_cell])))
    assert "4.0 times the training time (GPU against CPU)" in describe_verdict(verdict)


@pytest.mark.parametrize(
    ("contended_model", "has_warning"), [("bert-base", True), ("bow+svm", True), ("bow+nb", False)]
)
def test_headline_warns_of_cpu_contention_only_for_listed_models(contended_model, has_warning):
    test_error_indices = {"bow+svm": range(9), "bow+nb": range(20), "bert-base": ()}
    run = create_scripted_run(test_error_indices, valid_error_indices={"bow+nb": range(5)})
    results = run.results.with_columns(other_load=0.3 * (pl.col("model") == contended_model))
    analysis = RunAnalysis(replace(run, results=results))
    assert ("busy machine" in list(build_headline(analysis))[1].caption) == has_warning
    assert "during the timing of 1 cell," in list(build_cost_section(analysis))[1].text


def test_different_splits_are_never_paired():
    runs = [create_scripted_run({"bow+svm": ()}, row_count=500), create_scripted_run({"bert-base": ()}, row_count=600)]
    assert RunAnalysis(merge_runs(runs)).verdicts == []


def test_cross_validation_gives_one_verdict_and_repeats_do_not_narrow_interval():
    verdict = create_verdict(range(2), (), row_count=500, protocol="cv")
    assert len(verdict.evaluation.folds) == 10
    assert verdict.difference.estimate == pytest.approx(0.02)
    single_split_verdict = create_verdict(range(10), (), row_count=2500)
    assert verdict.difference.low <= single_split_verdict.difference.low + 1e-9


def test_ranking_requires_three_corpora():
    test_error_indices = {"bow+svm": range(1), "bow+pac": range(5), "majority": range(20)}
    runs = [create_scripted_run(test_error_indices, row_count=200, name=name) for name in ("first", "second", "third")]
    evaluations = [RunAnalysis(run).evaluations[0] for run in runs]
    assert rank_models(evaluations[:2]) is None
    ranking = rank_models(evaluations)
    assert ranking.mean_ranks == {"bow+svm": 1, "bow+pac": 2, "majority": 3}
    # 6 of the 216 possible rankings agree on all three corpora, and Demšar's table has q = 2.343.
    assert ranking.p_value == pytest.approx(6 / 216, abs=1e-3)
    assert ranking.critical_difference == pytest.approx(2.343 * (12 / 18) ** 0.5, abs=1e-3)


def test_summary_and_headline_give_costs_from_one_machine():
    test_error_indices = {"bow+svm": range(40), "bert-base": range(10)}
    analysis = RunAnalysis(create_scripted_run(test_error_indices, costs={"bow+svm": 2.0, "bert-base": 500.0}))
    assert "The transformer takes 250 times as long to train" in next(build_summary(analysis)).text
    assert [[entry.text for entry in row[1:4]] for row in list(build_headline(analysis))[1].entries] == [
        ["BERT-base", "95.0", "500"],
        ["BoW + SVM", "80.0", "2.00"],
    ]


def test_headline_omits_costs_if_families_were_timed_on_different_machines():
    test_error_indices = {"bow+svm": range(40), "bert-base": range(10)}
    runs = [
        create_scripted_run({model: error_indices}, machine_name=model, costs={model: 1.0})
        for model, error_indices in test_error_indices.items()
    ]
    assert list(build_headline(RunAnalysis(merge_runs(runs))))[1].columns == ["Data", "Model", "Accuracy"]


@pytest.mark.parametrize(
    ("second_machine_name", "expected_suffixes"), [("laptop", ["", ""]), ("server", [", machine A", ", machine B"])]
)
def test_headline_names_machines_if_corpora_were_timed_on_several(second_machine_name, expected_suffixes):
    runs = [
        create_scripted_run({"bow+svm": ()}, row_count, name=name, machine_name=machine_name, costs={"bow+svm": 1.0})
        for row_count, name, machine_name in ((500, "first", "laptop"), (600, "second", second_machine_name))
    ]
    table = list(build_headline(RunAnalysis(merge_runs(runs))))[1]
    assert [row[0].note.partition("train rows")[2] for row in table.entries] == expected_suffixes
    assert ("several machines" in table.caption) == any(expected_suffixes)


@pytest.mark.parametrize(("slowest_ms", "has_warning"), [(8.0, False), (16.0, True)])
def test_machine_speed_drift_is_reported_above_threshold(slowest_ms, has_warning):
    run = create_scripted_run({"bow+svm": (), "bert-base": ()}, costs={"bow+svm": 1.0, "bert-base": 9.0})
    analysis = RunAnalysis(replace(run, results=run.results.with_columns(yardstick_ms=pl.Series([7.5, slowest_ms]))))
    warning = "off by a factor of 2.0"
    assert any(warning in getattr(block, "text", "") for block in build_cost_section(analysis)) == has_warning
    assert (warning in next(build_summary(analysis)).text) == has_warning


@pytest.mark.parametrize(
    ("low", "high", "p_value", "expected"),
    [
        (-0.009, 0.009, 0.9, "equivalent"),
        (0.001, 0.009, 0.01, "equivalent"),
        (-0.009, 0.011, 0.9, "inconclusive"),
        (-0.011, 0.009, 0.9, "inconclusive"),
        (0.001, 0.03, 0.051, "inconclusive"),
        (0.0, 0.03, 0.049, "inconclusive"),
        (0.001, 0.03, 0.049, "transformer better"),
        (-0.03, -0.001, 0.049, "classical better"),
    ],
)
def test_outcome_changes_at_margin_and_significance_boundaries(low, high, p_value, expected):
    assert classify_difference(Difference((low + high) / 2, low, high, p_value, 0, 0), margin=0.01) == expected


def test_selection_orders_by_accuracy_then_roc_auc_then_name():
    descending_scores = [
        ValidationScore(0.9, 0.5, "z"),
        ValidationScore(0.8, 0.9, "y"),
        ValidationScore(0.8, 0.7, "a"),
        ValidationScore(0.8, 0.7, "b"),
        ValidationScore(0.8, None, "a"),
    ]
    for index, expected in enumerate(descending_scores):
        candidates = [ValidationScore(None, 1.0, "a"), *reversed(descending_scores[index:])]
        assert select_best_candidate(candidates, lambda score: score) == expected
