"""Which texts a cascade escalates, and which probabilities it gives. Both are fitted to validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from scipy.special import softmax

from fnd.config import StrictModel
from fnd.data.labels import LabelSchema
from fnd.metrics.base import Metric, MetricInput, are_probabilities
from fnd.metrics.scaling import fit_platt_scaling
from fnd.metrics.selection import is_at_least
from fnd.models.base import Predictions
from fnd.models.decision import DecisionRule

DETAILS_KEY = "cascade"  # of the policy, in `details.parquet`

_MAX_THRESHOLD_COUNT = 1000
_CERTAINTY_DECIMAL_COUNT = 8  # so that no threshold separates ties by their floating-point error
_MIN_LOGIT_GAP = 1e-6  # between a stage's label and any other class, so that rounding cannot change the label


@dataclass(frozen=True)
class StageOutput:
    """One stage's output, on the scale that both stages share.

    Attributes:
        labels: The stage's own labels.
        probabilities: The calibrated probabilities, in the shape (rows, classes).
        certainties: Each row's distance from the boundary of the stage's decision rule, in calibrated log odds.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    certainties: np.ndarray


class CascadePolicy(StrictModel):
    """The fitted state of a cascade, apart from its stages.

    The scores of two models are not comparable, so each stage's are calibrated. The stages share `intercepts`, which
    puts the boundaries of both decision rules at the same probability.

    Attributes:
        stage_rules: Each stage's decision rule. A stage without a tuned rule has offsets of 0.
        slopes: The factor of each stage's shifted scores.
        intercepts: One for each class. They are 0 unless a stage has a tuned rule.
        threshold: A text is escalated if the first stage's certainty is below it. None escalates every text.
    """

    stage_rules: tuple[DecisionRule, DecisionRule]
    slopes: tuple[PositiveFloat, PositiveFloat]
    intercepts: tuple[float, ...]
    threshold: NonNegativeFloat | None = None

    @property
    def decision_rule(self) -> DecisionRule | None:
        """The rule that gives the cascade's labels from its probabilities, or None if that is their argmax."""
        if not any(self.intercepts):
            return None
        return DecisionRule(offsets=tuple(-intercept for intercept in self.intercepts), uses_probabilities=True)

    def calibrate_stage(self, stage_index: int, predictions: Predictions) -> StageOutput:
        """Convert the `predictions` of a stage, whose labels follow its decision rule."""
        logits = self.slopes[stage_index] * _compute_logits(self.stage_rules[stage_index], predictions)
        label_indices = np.arange(len(logits)), predictions.labels
        label_logits = logits[label_indices]
        logits[label_indices] = -np.inf
        runner_up_logits = logits.max(axis=1)
        # A custom model's label need not have its highest score.
        certainties = np.maximum(label_logits - runner_up_logits, _MIN_LOGIT_GAP).round(_CERTAINTY_DECIMAL_COUNT)
        logits[label_indices] = runner_up_logits + certainties
        return StageOutput(predictions.labels, softmax(logits + self.intercepts, axis=1), certainties)


def find_escalated_rows(first_output: StageOutput, threshold: float | None) -> np.ndarray:
    """Return a mask of the rows that the second stage answers at `threshold`."""
    return first_output.certainties < (np.inf if threshold is None else threshold)


def combine_outputs(first_output: StageOutput, second_output: StageOutput, threshold: float | None) -> Predictions:
    """Return the cascade's predictions at `threshold`, from both stages' outputs for the same rows."""
    is_escalated = find_escalated_rows(first_output, threshold)
    return Predictions(
        np.where(is_escalated, second_output.labels, first_output.labels),
        np.where(is_escalated[:, np.newaxis], second_output.probabilities, first_output.probabilities),
    )


def list_thresholds(certainties: np.ndarray, is_relevant: np.ndarray, max_count: int) -> list[float | None]:
    """Return ascending thresholds from 0 to None, with up to `max_count` between them at evenly spaced ranks.

    Each of those is halfway between the certainty of a row that `is_relevant` and the next higher one of any row.
    """
    distinct_values = np.unique(certainties)
    midpoints = (distinct_values[:-1] + distinct_values[1:]) / 2
    midpoints = midpoints[np.isin(distinct_values[:-1], certainties[is_relevant])]
    indices = np.linspace(0, len(midpoints) - 1, min(max_count, len(midpoints))).round().astype(int)
    return [0.0, *midpoints[indices].tolist(), None]


def fit_policy(
    label_schema: LabelSchema,
    metric: Metric,
    labels: np.ndarray,
    stage_predictions: Sequence[Predictions],
    tuned_rules: Sequence[DecisionRule | None],
) -> CascadePolicy:
    """Return the policy with the lowest threshold whose `metric` is at least the second stage's.

    Args:
        label_schema: The classes.
        metric: The deciding metric.
        labels: The true label of each validation row.
        stage_predictions: Each stage's predictions for those rows, with the labels of its decision rule.
        tuned_rules: Each stage's decision rule, if it has one.

    Raises:
        ValueError: There are no validation rows, the first stage gives no scores, or `metric` is undefined.
    """
    if not len(labels):
        raise ValueError("A cascade's threshold is chosen on validation rows, and this split has none.")
    if stage_predictions[0].scores is None:
        raise ValueError("The first model of a cascade must give scores, and this one gives only labels.")

    def compute_score(predictions: Predictions, include_scores: bool) -> float | None:
        scores = predictions.scores if include_scores else None
        return metric.compute_value(MetricInput.from_one_seed(label_schema, labels, predictions.labels, scores))

    if (target_score := compute_score(stage_predictions[1], include_scores=True)) is None:
        raise ValueError(f"{metric.name} is undefined for the second model of this cascade on the validation rows.")
    policy = _fit_calibration(label_schema.class_count, labels, stage_predictions, tuned_rules)
    first_output, second_output = (policy.calibrate_stage(*pair) for pair in enumerate(stage_predictions))
    needs_scores = compute_score(stage_predictions[1], include_scores=False) is None
    # A metric of labels changes only at the rows on which the stages disagree.
    is_relevant = (first_output.labels != second_output.labels) | needs_scores
    for threshold in list_thresholds(first_output.certainties, is_relevant, _MAX_THRESHOLD_COUNT):
        score = compute_score(combine_outputs(first_output, second_output, threshold), needs_scores)
        if score is not None and is_at_least(score, target_score):
            break
    return policy.model_copy(update={"threshold": threshold})


def _fit_calibration(
    class_count: int,
    labels: np.ndarray,
    stage_predictions: Sequence[Predictions],
    tuned_rules: Sequence[DecisionRule | None],
) -> CascadePolicy:
    """Each stage is calibrated on all validation rows, so the probabilities do not depend on the threshold."""
    first_rule, second_rule = (
        rule
        or DecisionRule(
            offsets=(0.0,) * class_count, uses_probabilities=are_probabilities(_get_scores(predictions, class_count))
        )
        for rule, predictions in zip(tuned_rules, stage_predictions, strict=True)
    )
    slopes, intercepts = fit_platt_scaling(
        np.vstack(
            [_compute_logits(first_rule, stage_predictions[0]), _compute_logits(second_rule, stage_predictions[1])]
        ),
        np.tile(labels, 2),
        np.eye(2).repeat(len(labels), axis=0),
        has_intercepts=any(tuned_rules),
    )
    return CascadePolicy(stage_rules=(first_rule, second_rule), slopes=slopes.tolist(), intercepts=intercepts.tolist())


def _get_scores(predictions: Predictions, class_count: int) -> np.ndarray:
    return np.eye(class_count)[predictions.labels] if predictions.scores is None else predictions.scores


def _compute_logits(rule: DecisionRule, predictions: Predictions) -> np.ndarray:
    """Return the shifted scores with a mean of 0 in each row, since only differences within a row are meaningful."""
    shifted_scores = rule.shift_scores(_get_scores(predictions, len(rule.offsets)))
    logits: np.ndarray = shifted_scores - shifted_scores.mean(axis=1, keepdims=True)
    return logits
