"""A cascade's threshold and probabilities, against an exhaustive search and scikit-learn."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef, roc_auc_score

from fnd.data.labels import LabelSchema
from fnd.metrics.registry import METRICS
from fnd.models.base import Predictions
from fnd.models.cascade.policy import combine_outputs, find_escalated_rows, fit_policy
from fnd.models.decision import DecisionRule, apply_decision_rule

REFERENCE_METRICS = {
    "accuracy": accuracy_score,
    "macro_f1": partial(f1_score, average="macro"),
    "mcc": matthews_corrcoef,
}


def simulate_logits(rng, labels, class_count, separation):
    """Return the exact log odds of a classifier that sees the one-hot label times `separation`, plus unit noise."""
    return separation * (separation * np.eye(class_count)[labels] + rng.normal(size=(len(labels), class_count)))


def fit_cascade(labels, predictions, metric="accuracy", rules=(None, None), class_count=2):
    """Return the policy, and both stages' outputs for the rows that it was fitted to."""
    schema = LabelSchema(tuple(map(str, range(class_count))))
    policy = fit_policy(schema, METRICS[metric], labels, predictions, rules)
    return policy, *(policy.calibrate_stage(*pair) for pair in enumerate(predictions))


@given(st.integers(0, 1000), st.sampled_from([2, 3]), st.sampled_from(list(REFERENCE_METRICS)), st.booleans())
def test_threshold_escalates_the_fewest_rows_that_match_the_second_stage(seed, class_count, metric, has_rule):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(30) % class_count)
    margins = simulate_logits(rng, labels, class_count, 1).round(1)  # with ties
    offsets = rng.integers(-2, 3, class_count) / 2 * has_rule
    rule = DecisionRule(offsets=offsets.tolist()) if has_rule else None
    first = apply_decision_rule(rule, Predictions.from_scores(margins))
    second = Predictions.from_scores(softmax(simulate_logits(rng, labels, class_count, 2), axis=1))
    policy, first_output, _ = fit_cascade(labels, [first, second], metric, (rule, None), class_count)

    gaps = np.diff(np.sort(margins + offsets)[:, -2:]).ravel().round(6)
    compute_score = partial(REFERENCE_METRICS[metric], labels)
    min_score = compute_score(second.labels) - 1e-9
    masks = (gaps < threshold for threshold in [*np.unique(gaps), np.inf])
    expected = next(mask for mask in masks if compute_score(np.where(mask, second.labels, first.labels)) >= min_score)
    assert find_escalated_rows(first_output, policy.threshold).tolist() == expected.tolist()


@pytest.fixture(scope="module")
def simulation():
    """The labels, margins on an arbitrary scale, and overconfident probabilities."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 4000)
    first_logits, second_logits = (simulate_logits(rng, labels, 2, separation) for separation in (1.2, 2))
    return labels, first_logits, second_logits


def test_probabilities_recover_the_true_posteriors_from_scores_on_different_scales(simulation):
    labels, first_logits, second_logits = simulation
    predictions = [Predictions.from_scores(first_logits / 50), Predictions.from_scores(softmax(second_logits / 2, 1))]
    _, first_output, second_output = fit_cascade(labels, predictions)
    np.testing.assert_allclose(first_output.probabilities, softmax(first_logits, axis=1), atol=0.02)
    np.testing.assert_allclose(second_output.probabilities, softmax(second_logits, axis=1), atol=0.02)


def test_roc_auc_as_the_deciding_metric_reaches_the_second_stage_without_escalating_every_row(simulation):
    labels, *logits = (values[:300] for values in simulation)
    policy, *outputs = fit_cascade(labels, list(map(Predictions.from_scores, logits)), "roc_auc")
    cascade_auc = roc_auc_score(labels, combine_outputs(*outputs, policy.threshold).scores[:, 1])
    assert cascade_auc >= roc_auc_score(labels, np.diff(logits[1])) - 1e-9
    assert 0 < find_escalated_rows(outputs[0], policy.threshold).mean() < 1


def test_one_rule_on_the_probabilities_gives_each_stages_labels(simulation):
    labels, first_logits, second_logits = simulation
    rules = DecisionRule(offsets=(0, 1.5)), DecisionRule(offsets=(0, 1), uses_probabilities=True)
    predictions = [rules[0].apply(first_logits), rules[1].apply(softmax(second_logits, axis=1))]
    policy, *outputs = fit_cascade(labels, predictions, "macro_f1", rules)
    for output, expected in zip(outputs, predictions, strict=True):
        assert (output.probabilities.argmax(axis=1) != expected.labels).any()
        assert policy.decision_rule.apply(output.probabilities).labels.tolist() == expected.labels.tolist()


def test_second_stage_without_scores_gets_its_accuracy_as_its_confidence(simulation):
    labels, first_logits, second_logits = simulation
    second = Predictions(second_logits.argmax(axis=1))
    _, _, output = fit_cascade(labels, [Predictions.from_scores(first_logits), second])
    np.testing.assert_allclose(output.probabilities.max(axis=1), accuracy_score(labels, second.labels), atol=0.002)


def test_no_row_is_escalated_if_the_first_stage_is_better(simulation):
    labels, weak_logits, strong_logits = simulation
    policy, *_ = fit_cascade(labels, list(map(Predictions.from_scores, (strong_logits, weak_logits))))
    assert policy.threshold == 0


@pytest.mark.parametrize(("row_count", "message"), [(0, "validation rows"), (2, "must give scores")])
def test_missing_rows_or_scores_are_rejected(row_count, message):
    labels = np.arange(row_count)
    with pytest.raises(ValueError, match=message):
        fit_cascade(labels, [Predictions(labels)] * 2)
