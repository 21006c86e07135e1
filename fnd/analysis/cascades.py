"""A cascade compared with its two stages, at its own threshold and at every other."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from fnd.analysis.costs import CPU, GPU, find_latency_device, list_latency_machines
from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.metrics.base import MetricInput
from fnd.metrics.calibration import ScoreType, convert_to_probabilities
from fnd.metrics.selection import ValidationScore, is_at_least, select_best_candidate
from fnd.metrics.statistics import Difference
from fnd.models.base import Predictions
from fnd.models.cascade.policy import (
    DETAILS_KEY,
    CascadePolicy,
    StageOutput,
    combine_outputs,
    find_escalated_rows,
    list_thresholds,
)
from fnd.models.factory import CASCADE_FAMILY
from fnd.models.spec import ModelSpec

MAX_COST_FRACTION = 0.5  # of the second stage's mean latency, for a cascade that pays

_CURVE_THRESHOLD_COUNT = 200


class CascadeOutcome(StrEnum):
    """Whether a cascade pays, or else why not. The values are stored in `cascades.csv`."""

    PAYS = auto()
    FIRST_SUFFICES = auto()  # its test score is no higher than the first stage's
    SAVES_LITTLE = auto()  # it costs more than `MAX_COST_FRACTION` of the second stage
    LOSES_QUALITY = auto()  # its test score is below the second stage's by more than the margin


@dataclass(frozen=True)
class CurvePoint:
    """The fraction of the test texts that one threshold escalates, and the test score that it gives."""

    escalated_fraction: float
    score: float


@dataclass(frozen=True, eq=False)
class CascadeComparison:
    """A cascade and the run's results for its stages.

    Attributes:
        policy: That of the cascade's first seed.
        machine: One that timed all three models on `device`, or None if there is none.
    """

    evaluation: SplitEvaluation
    cascade: ModelResult
    first: ModelResult
    second: ModelResult
    policy: CascadePolicy
    margin: float
    machine: str | None
    device: str

    @cached_property
    def difference(self) -> Difference:
        """The test score of the cascade minus that of its second stage."""
        return self.evaluation.compute_difference(self.cascade, self.second)

    @property
    def escalated_fraction(self) -> float:
        return self.cascade.escalated_fraction or 0.0

    @property
    def latency_ratio(self) -> float | None:
        """The cascade's mean latency divided by the second stage's, or None if they were not timed together."""
        cascade_ms, second_ms = map(self.get_latency_ms, (self.cascade, self.second))
        return cascade_ms / second_ms if cascade_ms and second_ms else None

    @property
    def outcome(self) -> CascadeOutcome:
        """Without timings, the escalated fraction replaces `latency_ratio`, of which it is a lower bound."""
        if is_at_least(*map(self.evaluation.get_rank_key, (self.first, self.cascade))):
            return CascadeOutcome.FIRST_SUFFICES
        if (self.latency_ratio or self.escalated_fraction) > MAX_COST_FRACTION:
            return CascadeOutcome.SAVES_LITTLE
        if not is_at_least(self.difference.estimate, -self.margin):
            return CascadeOutcome.LOSES_QUALITY
        return CascadeOutcome.PAYS

    def get_device(self, result: ModelResult) -> str:
        """Return the device of one of the three models. In a cascade on a GPU, a CPU-only stage uses the CPU."""
        return find_latency_device(result, self.device, self.machine)

    def get_latency_ms(self, result: ModelResult) -> float | None:
        """Return the mean latency of one of the three models, or None without a `machine`."""
        return result.get_latency_ms(self.get_device(result), self.machine) if self.machine else None

    def compute_curve(self) -> list[CurvePoint]:
        """Return the points of thresholds from none escalated to all, from the stages' predictions for the first seed."""
        certainties = self._stage_outputs[0].certainties
        thresholds = list_thresholds(certainties, np.ones(len(certainties), dtype=bool), _CURVE_THRESHOLD_COUNT)
        return list(map(self.compute_point, thresholds))

    def compute_point(self, threshold: float | None) -> CurvePoint:
        """Return the point of `compute_curve` for one `threshold`."""
        evaluation, (first_output, second_output) = self.evaluation, self._stage_outputs
        predictions = combine_outputs(first_output, second_output, threshold)
        score = evaluation.metric.compute_value(
            MetricInput.from_one_seed(
                evaluation.split.label_schema, evaluation.labels, predictions.labels, predictions.scores
            )
        )
        assert score is not None  # it is defined for the cascade, and so at any threshold
        return CurvePoint(float(find_escalated_rows(first_output, threshold).mean()), score)

    def create_row(self) -> dict[str, Any]:
        """Return the row of `cascades.csv`, without the split's columns."""
        results = {"": self.cascade, "first_": self.first, "second_": self.second}
        return {
            "machine": self.machine,
            "device": self.device if self.machine else None,
            "model": self.cascade.name,
            "first": self.first.name,
            "second": self.second.name,
            "metric": self.evaluation.metric.name,
            **{f"{prefix}score": self.evaluation.get_score(result) for prefix, result in results.items()},
            "difference": self.difference.estimate,
            "low": self.difference.low,
            "high": self.difference.high,
            "escalated": self.escalated_fraction,
            **{f"{prefix}latency_mean_ms": self.get_latency_ms(result) for prefix, result in results.items()},
            "latency_ratio": self.latency_ratio,
            "outcome": self.outcome.value,
        }

    @cached_property
    def _stage_outputs(self) -> list[StageOutput]:
        outputs = []
        for index, result in enumerate((self.first, self.second)):
            scores: np.ndarray | None = result.class_scores[0]
            if self.policy.stage_rules[index].uses_probabilities:
                scores = convert_to_probabilities(result.class_scores[0], ScoreType.PROBABILITY)
            outputs.append(self.policy.calibrate_stage(index, Predictions(result.predicted[0], scores)))
        return outputs


def compare_cascades(evaluation: SplitEvaluation, details: pl.DataFrame, margin: float) -> Iterator[CascadeComparison]:
    """Yield a comparison for each cascade whose stages have results too, and for each device that timed them.

    Args:
        evaluation: One split. A cross-validation gives none, since each fold has a threshold of its own.
        details: The content of `details.parquet`.
        margin: The loss in the deciding metric that is acceptable, as a fraction.
    """
    results = [] if evaluation.folds else evaluation.list_scored_results()
    for cascade in (result for result in results if result.family == CASCADE_FAMILY and result.spec.stages):
        first, second = (_find_stage_result(evaluation, cascade, stage) for stage in cascade.spec.stages)
        if first is None or second is None:
            continue
        cell_id = cascade.cells.sort("seed", maintain_order=True)["cell_id"][0]
        policy = CascadePolicy.model_validate(json.loads(details.filter(cell_id=cell_id)["json"][0])[DETAILS_KEY])
        comparisons = [
            CascadeComparison(evaluation, cascade, first, second, policy, margin, machine, device)
            for device in (CPU, GPU)
            for machine in list_latency_machines([cascade], device)
        ]
        yield from [
            comparison for comparison in comparisons if all(map(comparison.get_latency_ms, (first, second)))
        ] or [CascadeComparison(evaluation, cascade, first, second, policy, margin, None, CPU)]


def select_best_overall[T](
    candidates: Sequence[T], get_spec: Callable[[T], ModelSpec], get_score: Callable[[T], ValidationScore]
) -> T | None:
    """Return the candidate of any family with the best validation score, or None if none has one.

    A cascade's threshold is fitted until it reaches the validation score of its better stage, so any excess is noise.
    It is therefore selected only if a stage is not among `candidates`, and it beats the one that is.
    """
    scores = [(get_spec(candidate), get_score(candidate).value) for candidate in candidates]

    def is_eligible(candidate: T) -> bool:
        spec, score = get_spec(candidate), get_score(candidate).value
        if spec.family != CASCADE_FAMILY or not spec.stages or score is None:
            return True
        scores_by_stage = [
            [value for other_spec, value in scores if value is not None and _is_stage(other_spec, stage)]
            for stage in spec.stages
        ]
        return not all(scores_by_stage) and not any(is_at_least(value, score) for value in chain(*scores_by_stage))

    return select_best_candidate(filter(is_eligible, candidates), get_score)


def select_best_overall_result(results: Sequence[ModelResult]) -> ModelResult | None:
    """Apply `select_best_overall` to the `results` of a run."""
    return select_best_overall(results, lambda result: result.spec, lambda result: result.validation_score)


def _is_stage(spec: ModelSpec, stage: ModelSpec) -> bool:
    return spec.name == stage.name or spec.has_same_settings(stage)


def _find_stage_result(evaluation: SplitEvaluation, cascade: ModelResult, stage: ModelSpec) -> ModelResult | None:
    """Return the result of `stage`. Of several budgets, the cascade's is preferred; its own name may differ."""
    results = [result for result in evaluation.list_scored_results() if _is_stage(result.spec, stage)]
    return max(results, key=lambda result: result.configuration_key[1:] == cascade.configuration_key[1:], default=None)
