"""Class imbalance: class weights, and a decision rule that is tuned on validation rows, for every kind of model."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from fnd.config import StrictModel
from fnd.data.labels import LabelSchema
from fnd.metrics.base import Metric, are_probabilities
from fnd.metrics.registry import METRICS
from fnd.metrics.thresholds import tune_class_offsets
from fnd.models.base import FitContext, InferenceVariant, Predictions

_MIN_PROBABILITY = 1e-6  # a decision tree outputs exact zeros, whose logarithm is infinite


class DecisionRule(StrictModel):
    """Predicts the class whose score is highest after its offset is added.

    Attributes:
        offsets: One for each class.
        uses_probabilities: Whether the scores are probabilities, in which case the offsets apply to their logarithms.
    """

    offsets: tuple[float, ...]
    uses_probabilities: bool = False

    def shift_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return `scores`, or their logarithms, plus `offsets`. The highest value of a row is its predicted class."""
        unshifted_scores = np.log(np.maximum(scores, _MIN_PROBABILITY)) if self.uses_probabilities else scores
        shifted_scores: np.ndarray = unshifted_scores + self.offsets
        return shifted_scores

    def apply(self, scores: np.ndarray) -> Predictions:
        """Return the labels that this rule gives, with `scores` unchanged."""
        return Predictions(self.shift_scores(scores).argmax(axis=1), scores)

    @property
    def threshold(self) -> float | None:
        """For two classes, the stored `score` above which class 1 is predicted. None for more classes."""
        if len(self.offsets) != 2:
            return None
        difference = self.offsets[0] - self.offsets[1]
        return float(expit(difference)) if self.uses_probabilities else difference / 2


def tune_decision_rule(
    label_schema: LabelSchema, metric: Metric, labels: np.ndarray, predictions: Predictions
) -> DecisionRule:
    """Tune a rule for `metric` on the true `labels` of validation rows and a model's `predictions` for them.

    No threshold changes ROC-AUC, so for that metric the rule is tuned for macro-F1.

    Raises:
        ValueError: `predictions` has no scores.
    """
    scores = _require_scores(predictions)
    neutral_rule = DecisionRule(offsets=(0.0,) * label_schema.class_count, uses_probabilities=are_probabilities(scores))
    objective = METRICS["macro_f1"] if metric.name == "roc_auc" else metric
    offsets = tune_class_offsets(label_schema, objective, labels, neutral_rule.shift_scores(scores))
    return neutral_rule.model_copy(update={"offsets": tuple(offsets.tolist())})


def apply_decision_rule(rule: DecisionRule | None, predictions: Predictions) -> Predictions:
    """Return `predictions` with the labels that `rule` gives, or unchanged if `rule` is None."""
    return rule.apply(_require_scores(predictions)) if rule else predictions


def add_decision_rule(rule: DecisionRule, variant: InferenceVariant) -> InferenceVariant:
    """Return `variant` with a `predict_labels` that ends with `rule`."""
    compute_scores = variant.compute_scores or (lambda texts: variant.predict_labels(texts).scores)
    return replace(variant, predict_labels=lambda texts: rule.apply(compute_scores(texts)))


def _require_scores(predictions: Predictions) -> np.ndarray:
    if predictions.scores is None:
        raise ValueError("`handle_imbalance` tunes a threshold on scores, but this model gives only labels.")
    return predictions.scores


def compute_class_weights(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return weights that give each class the same total, with a mean of 1 over `labels`, which has every class."""
    return len(labels) / (class_count * np.bincount(labels, minlength=class_count))


@dataclass(frozen=True)
class ImbalancedFitContext(FitContext):
    """The context of a fit whose decision rule is tuned afterwards. An epoch is scored as it would be with its rule."""

    def compute_validation_score(self, labels: np.ndarray, predictions: Predictions) -> float | None:
        rule = tune_decision_rule(self.label_schema, self.metric, labels, predictions)
        return super().compute_validation_score(labels, apply_decision_rule(rule, predictions))
