"""The test of association between predictions and labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fnd.data.labels import FAKE_NEWS_LABELS, LabelSchema
from fnd.metrics.base import MetricInput
from fnd.metrics.chance import compute_association_p_value


@given(st.lists(st.integers(0, 30), min_size=4, max_size=4).filter(any), st.integers(1, 3))
def test_p_value_is_fishers_whatever_the_number_of_repeats(counts, repeat_count):
    labels, predicted = (np.repeat(values, repeat_count * np.array(counts)) for values in ([0, 0, 1, 1], [0, 1, 0, 1]))
    tails = [stats.fisher_exact(np.reshape(counts, (2, 2)), side).pvalue for side in ("less", "greater")]
    metric_input = MetricInput(FAKE_NEWS_LABELS, labels, np.tile(predicted, (repeat_count, 1)))
    assert compute_association_p_value(metric_input, sum(counts)) == pytest.approx(min(1, 2 * min(tails)))


def test_random_predictions_of_six_classes_are_rejected_at_most_at_the_nominal_rate():
    rng, schema = np.random.default_rng(0), LabelSchema(tuple("abcdef"))
    samples = (MetricInput.from_one_seed(schema, *rng.integers(6, size=(2, 300))) for _ in range(200))
    assert np.mean([compute_association_p_value(sample, 300) < 0.05 for sample in samples]) <= 0.05


def test_model_that_finds_one_of_six_classes_is_associated():
    labels = np.arange(300) % 6
    metric_input = MetricInput.from_one_seed(LabelSchema(tuple("abcdef")), labels, np.where(labels == 5, 5, 0))
    assert compute_association_p_value(metric_input, 300) < 1e-6
