"""The test rows or sources that would decide a verdict, where a prior gives most of the variance."""

from dataclasses import replace

import numpy as np
import pytest
from factories import create_imbalanced_corpus, create_predictor, create_simulated_run
from scipy.stats import norm

from fnd.analysis.run_analysis import RunAnalysis
from fnd.metrics.influence import Influence
from fnd.metrics.registry import METRICS
from fnd.metrics.sources import Sources
from fnd.metrics.statistics import Interval, differ_significantly


@pytest.mark.parametrize("metric", ["roc_auc", "macro_f1"])
@pytest.mark.parametrize("recall", [1, 0.9])
def test_required_rows_give_the_standard_error_of_80_percent_power(metric, recall):
    predictors = {"tfidf+pac": create_predictor(), "bert-base": create_predictor(recall)}
    (verdict,) = RunAnalysis(create_simulated_run(create_imbalanced_corpus(1000, 50), predictors, metric)).verdicts
    growth_factor = verdict.required_test_row_count / verdict.evaluation.test_row_count
    repeat_count = round(growth_factor)
    scores = [
        replace(
            score,
            values=np.tile(score.values, repeat_count),
            score_change_per_row=score.score_change_per_row / repeat_count,
        )
        for score in (verdict.transformer.scores[metric], verdict.classical.scores[metric])
    ]
    difference = METRICS[metric].compute_difference(*scores, np.arange(scores[0].values.shape[1]))
    effect_size = abs(difference.estimate) or verdict.margin
    assert effect_size / np.sqrt(difference.variance) == pytest.approx(norm.ppf(0.975) + norm.ppf(0.8), rel=0.05)


def test_variance_of_identical_models_over_sources_is_mostly_the_prior():
    labels, score = np.arange(2000) % 2, Influence.from_correctness(np.ones(2000, bool))
    sources = Sources.from_rows(np.arange(2000) // 100, labels)
    difference = sources.compute_difference(METRICS["accuracy"], score, score, np.zeros(2000, bool))
    assert difference.prior_variance == pytest.approx(difference.variance, rel=0.001)


@pytest.mark.parametrize(("estimate", "expected"), [(0.549, False), (0.551, True), (0.449, True)])
def test_independent_half_widths_of_3_and_4_points_need_a_difference_of_5(estimate, expected):
    assert (
        differ_significantly(Interval(0.5, 0.47, 0.53), Interval(estimate, estimate - 0.04, estimate + 0.04))
        == expected
    )
