import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from fnd.analysis.ranks import compute_friedman_p_value
from fnd.data.labels import FAKE_NEWS_LABELS, LabelSchema
from fnd.metrics.base import MetricInput
from fnd.metrics.classification import compute_scores
from fnd.metrics.influence import Influence
from fnd.metrics.registry import METRICS
from fnd.metrics.selection import DECIDING_METRICS
from fnd.metrics.statistics import (
    apply_holm_correction,
    compare_accuracies,
    compute_corrected_t_test,
    compute_score_interval,
)


def create_paired_accuracies(win_count, loss_count, row_count):
    """Return two accuracies with `win_count` and `loss_count` discordant rows, and a distinct group for each row."""
    first_accuracy, second_accuracy = np.ones(row_count), np.ones(row_count)
    second_accuracy[:win_count] = 0
    first_accuracy[win_count : win_count + loss_count] = 0
    return Influence.from_correctness(first_accuracy), Influence.from_correctness(second_accuracy), np.arange(row_count)


def compute_influences(metric_input):
    return {name: metric.compute_influence(metric_input) for name, metric in METRICS.items()}


@given(st.integers(0, 300), st.integers(1, 301))
def test_accuracy_interval_matches_the_exact_binomial_interval(correct_count, error_count):
    row_count = correct_count + error_count
    accuracy = Influence.from_correctness(np.arange(row_count) < correct_count)
    interval = compute_score_interval(accuracy, np.arange(row_count))
    expected = stats.binomtest(correct_count, row_count).proportion_ci()
    assert (interval.low, interval.high) == pytest.approx(expected, abs=1e-8)


@given(st.integers(0, 40), st.integers(0, 40), st.integers(0, 2000))
def test_paired_test_matches_mcnemar_and_agrees_with_its_interval(win_count, loss_count, tie_count):
    first_accuracy, second_accuracy, groups = create_paired_accuracies(
        win_count, loss_count, max(2, win_count + loss_count + tie_count)
    )
    difference = compare_accuracies(first_accuracy, second_accuracy, groups)
    reversed_difference = compare_accuracies(second_accuracy, first_accuracy, groups)
    assert difference.p_value == pytest.approx(mcnemar([[0, win_count], [loss_count, 0]], exact=True).pvalue)
    assert -1 <= difference.low <= difference.estimate <= difference.high <= 1
    assert (difference.low > 0 or difference.high < 0) == (difference.p_value < 0.05)
    assert (reversed_difference.low, reversed_difference.high) == pytest.approx((-difference.high, -difference.low))


def test_difference_interval_matches_published_tango_values():
    # The example of Agresti and Min (2005): 1,600 voters, of whom 150 and 86 changed their answer.
    difference = compare_accuracies(*create_paired_accuracies(150, 86, 1600))
    assert (difference.low, difference.high) == pytest.approx((0.021, 0.059), abs=5e-4)
    # Without discordant rows, the limits are ±z² / (n + z²).
    difference = compare_accuracies(*create_paired_accuracies(0, 0, 400))
    assert difference.high == pytest.approx(1.959964**2 / (400 + 1.959964**2))


@pytest.mark.parametrize(("win_count", "loss_count"), [(0, 0), (3, 0), (20, 8)])
@pytest.mark.parametrize(("seed_count", "duplicate_count"), [(3, 1), (1, 4), (2, 2)])
def test_identical_seeds_and_duplicates_change_no_statistic(win_count, loss_count, seed_count, duplicate_count):
    first_accuracy, second_accuracy, groups = create_paired_accuracies(win_count, loss_count, 200)
    tiled_first_accuracy, tiled_second_accuracy = (
        Influence.from_correctness(np.tile(accuracy.values, (seed_count, duplicate_count)))
        for accuracy in (first_accuracy, second_accuracy)
    )
    tiled_groups = np.tile(groups, duplicate_count)
    expected = compare_accuracies(first_accuracy, second_accuracy, groups)
    actual = compare_accuracies(tiled_first_accuracy, tiled_second_accuracy, tiled_groups)
    assert (actual.low, actual.high, actual.p_value) == pytest.approx((expected.low, expected.high, expected.p_value))
    expected_interval = compute_score_interval(second_accuracy, groups)
    assert vars(compute_score_interval(tiled_second_accuracy, tiled_groups)) == pytest.approx(vars(expected_interval))


def test_difference_within_one_duplicate_group_is_not_significant():
    first_accuracy, second_accuracy, groups = create_paired_accuracies(30, 0, 1000)
    assert compare_accuracies(first_accuracy, second_accuracy, groups).p_value < 1e-6
    assert compare_accuracies(first_accuracy, second_accuracy, np.maximum(groups, 29)).p_value > 0.2


def test_variance_between_seeds_widens_the_interval():
    def compute_interval(correct_counts):
        row_indices = np.arange(2000)
        is_correct = row_indices < np.array(correct_counts)[:, None]
        return compute_score_interval(Influence.from_correctness(is_correct), row_indices)

    narrow_interval, wide_interval = compute_interval([1800, 1800, 1800]), compute_interval([1600, 1850, 1950])
    assert narrow_interval.estimate == wide_interval.estimate
    assert wide_interval.low < 0.8 < 0.88 < narrow_interval.low


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_correction_matches_statsmodels(p_values):
    with pytest.MonkeyPatch.context() as patch, np.errstate(divide="ignore"):
        patch.setattr("gc.collect", lambda: None)
        assert apply_holm_correction(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_corrected_t_test_inflates_the_variance_by_the_published_factor():
    fold_values = np.array([0.01, 0.03, 0.02, 0.04, 0.0])
    uncorrected_statistic = stats.ttest_1samp(fold_values, 0).statistic
    p_value = compute_corrected_t_test(fold_values, 0.25).p_value
    assert p_value == pytest.approx(2 * stats.t.sf(uncorrected_statistic * np.sqrt(0.2 / (0.2 + 0.25)), 4))


@pytest.mark.no_fast_paths
@pytest.mark.parametrize("class_count", [2, 6])
def test_every_metric_equals_its_mean_influence_and_has_nominal_coverage(class_count):
    rng, row_count, trial_count = np.random.default_rng(class_count), 400, 300
    label_schema = LabelSchema(tuple(map(str, range(class_count))))

    def sample_predictions(sample_size):
        labels = rng.integers(class_count, size=sample_size)
        scores = (rng.standard_normal((sample_size, class_count)) + 2 * np.eye(class_count)[labels]).round(1)
        return MetricInput.from_one_seed(label_schema, labels, scores.argmax(axis=1), scores)

    population_influences = compute_influences(sample_predictions(100_000))
    coverages = dict.fromkeys(METRICS, 0)
    for _ in range(trial_count):
        metric_input = sample_predictions(row_count)
        influences = compute_influences(metric_input)
        for name, influence in influences.items():
            interval = compute_score_interval(influence, np.arange(row_count))
            coverages[name] += (interval.low <= population_influences[name].mean <= interval.high) / trial_count
    means = {name: influence.mean for name, influence in influences.items()}
    assert means == pytest.approx(compute_scores(metric_input, list(METRICS.values())))
    assert all(0.92 < coverage < 0.995 for coverage in coverages.values()), coverages


def test_perfect_scores_have_intervals_of_positive_width():
    labels = np.arange(100) % 2
    metric_input = MetricInput.from_one_seed(FAKE_NEWS_LABELS, labels, labels, np.eye(2)[labels])
    for influence in compute_influences(metric_input).values():
        interval = compute_score_interval(influence, np.arange(100))
        assert 0.9 < interval.low < 0.97 < interval.high == 1


def test_mcc_interval_can_be_negative():
    labels = np.arange(100) % 2
    metric_input = MetricInput.from_one_seed(
        FAKE_NEWS_LABELS, labels, np.where(np.arange(100) < 80, 1 - labels, labels)
    )
    interval = compute_score_interval(METRICS["mcc"].compute_influence(metric_input), np.arange(100))
    # With balanced labels and predictions, MCC is twice the accuracy minus 1.
    expected = 2 * np.array(stats.binomtest(20, 100).proportion_ci()) - 1
    assert interval.estimate == pytest.approx(-0.6)
    assert [interval.low, interval.high] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("metric_name", ["macro_f1", "f1", "balanced_accuracy", "mcc", "roc_auc"])
def test_paired_interval_matches_the_bootstrap_on_many_rows(metric_name):
    rng, row_count, metric = np.random.default_rng(0), 3000, METRICS[metric_name]
    labels = (rng.random(row_count) < 0.2).astype(int)
    margins = 1.5 * labels - 1 + 0.7 * rng.standard_normal(row_count) + 0.7 * rng.standard_normal((2, row_count))

    def create_inputs(indices):
        return [
            MetricInput.from_one_seed(FAKE_NEWS_LABELS, labels[indices], (row > 0) * 1, np.outer(row, [-1, 1]))
            for row in margins[:, indices]
        ]

    resampled_differences = [
        np.subtract(*map(metric.compute_value, create_inputs(indices)))
        for indices in rng.integers(row_count, size=(200, row_count))
    ]
    rows = np.arange(row_count)
    difference = metric.compute_difference(*map(metric.compute_influence, create_inputs(rows)), rows)
    assert (difference.high - difference.low) / (2 * 1.96) == pytest.approx(np.std(resampled_differences), rel=0.15)


@pytest.mark.parametrize("metric_name", DECIDING_METRICS)
def test_equal_predictions_on_six_fakes_do_not_imply_equal_scores(metric_name):
    labels, metric = (np.arange(1200) < 6) * 1, METRICS[metric_name]
    score = metric.compute_influence(MetricInput.from_one_seed(FAKE_NEWS_LABELS, labels, labels, np.eye(2)[labels]))
    difference = metric.compute_difference(score, score, np.arange(1200))
    assert difference.p_value == 1
    assert (difference.high > 0.1) == (metric_name != "accuracy")


@pytest.mark.parametrize(
    ("scenario_name", "fake_fraction", "error_rate", "metric_name"),
    [
        ("plain", 0.5, 0.05, "accuracy"),
        ("near duplicates", 0.5, 0.05, "accuracy"),
        ("3 seeds", 0.5, 0.05, "accuracy"),
        ("3 seeds, with seed variance", 0.5, 0.05, "accuracy"),
        ("plain", 0.1, 0.3, "macro_f1"),
        ("55 sources, strong effects", 0.33, 0.3, "macro_f1"),
    ],
)
def test_simulated_coverage_and_false_positive_rate_are_near_nominal(
    scenario_name, fake_fraction, error_rate, metric_name
):
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "interval_coverage.py"))
    scenarios = {scenario.name: scenario for scenario in (*script["ROW_SCENARIOS"], *script["SOURCE_SCENARIOS"])}
    setting = script["Setting"](scenarios[scenario_name], fake_fraction, error_rate, 1000, (metric_name,))
    result = script["simulate_setting"](setting, trial_count=400)[metric_name]
    assert min(result.score_coverage, result.difference_coverage) > 0.92
    assert result.false_positive_rate < 0.07


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        # Of the 1,296 rankings of 3 models on 4 corpora, 90 reach a statistic of 6.0 and 54 reach 6.5.
        ([[1, 2, 3], [1, 2, 3], [1, 3, 2], [1, 3, 2]], 0.069),
        ([[1, 2, 3], [1, 2, 3], [1, 2, 3], [1, 3, 2]], 0.042),
        ([[2, 2, 2]] * 4, 1),
    ],
)
def test_friedman_p_value_is_exact_on_few_corpora(ranks, expected):
    assert compute_friedman_p_value(np.array(ranks)) == pytest.approx(expected, abs=5e-4)


def test_friedman_p_value_approaches_chi_squared_on_many_corpora():
    ranks = stats.rankdata(np.random.default_rng(0).normal(np.linspace(0, 0.5, 6), size=(40, 6)), axis=1)
    assert compute_friedman_p_value(ranks) == pytest.approx(stats.friedmanchisquare(*ranks.T).pvalue, abs=0.015)


@pytest.mark.no_fast_paths
def test_scoring_needs_no_writable_hugging_face_home(monkeypatch):
    Path("home").touch()  # no directory can be created under a file, even by root
    monkeypatch.setattr("evaluate.config.HF_METRICS_CACHE", Path("home/metrics").resolve())
    metric_input = MetricInput.from_one_seed(FAKE_NEWS_LABELS, np.array([0, 1, 1, 1]), np.array([0, 1, 1, 0]))
    assert compute_scores(metric_input, list(METRICS.values()))["accuracy"] == 0.75
