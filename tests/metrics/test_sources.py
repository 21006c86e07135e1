"""Intervals and tests that count sources."""

import numpy as np
import pytest
from scipy import stats

from fnd.metrics.influence import Influence
from fnd.metrics.registry import METRICS
from fnd.metrics.sources import Sources

ACCURACY = METRICS["accuracy"]


def compare_models(first_is_correct, second_is_correct, source_ids):
    sources = Sources.from_rows(source_ids, np.zeros(len(source_ids)))
    scores = map(Influence.from_correctness, (first_is_correct, second_is_correct))
    return sources.compute_difference(ACCURACY, *scores, first_is_correct != second_is_correct)


def sample_correctness(source_ids):
    """Return two models' correctness, whose accuracies vary independently between sources."""
    rng = np.random.default_rng(0)
    return rng.random((2, len(source_ids))) < rng.random((2, source_ids.max() + 1))[:, source_ids]


def test_equal_sources_give_the_paired_t_test_on_their_means():
    source_ids = np.repeat(np.arange(40), 50)
    is_correct = sample_correctness(source_ids)
    expected = stats.ttest_rel(*is_correct.reshape(2, 40, 50).mean(axis=2))
    difference = compare_models(*is_correct, source_ids)
    assert difference.p_value == pytest.approx(expected.pvalue, abs=1e-3)
    assert (difference.low, difference.high) == pytest.approx(expected.confidence_interval(), abs=1e-4)


def test_unequal_sources_give_the_delete_one_jackknife():
    sizes = np.arange(1, 41) ** 2
    source_ids = np.repeat(np.arange(40), sizes)
    is_correct = sample_correctness(source_ids)
    row_differences = 1.0 * is_correct[0] - is_correct[1]
    omitted_means = np.array([row_differences[source_ids != index].mean() for index in range(40)])
    standard_error = np.sqrt(39 * np.mean((omitted_means - row_differences.mean()) ** 2))
    expected = stats.t.ppf(0.975, sizes.sum() ** 2 / (sizes**2).sum() - 1) * standard_error
    difference = compare_models(*is_correct, source_ids)
    assert difference.high - difference.estimate == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("source_size", [1, 500])
def test_perfect_score_is_as_uncertain_as_its_number_of_sources(source_size):
    source_ids = np.repeat(np.arange(30), source_size)
    is_correct = np.ones(len(source_ids), dtype=bool)
    sources = Sources.from_rows(source_ids, np.zeros(len(source_ids)))
    interval = sources.compute_interval(ACCURACY, Influence.from_correctness(is_correct), ~is_correct)
    assert interval.low == pytest.approx(stats.binomtest(30, 30).proportion_ci().low, abs=0.015)
    assert compare_models(is_correct, is_correct, source_ids).high > 3 / 30


def test_difference_on_one_source_is_not_significant():
    source_ids = np.repeat(np.arange(20), 100)
    assert compare_models(source_ids >= 0, source_ids > 0, source_ids).p_value > 0.3
