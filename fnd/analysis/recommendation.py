"""Which model to deploy: the cheapest whose validation score is within the margin of the best, over all families."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from typing import Any

from fnd.analysis.cascades import select_best_overall_result
from fnd.analysis.costs import (
    CPU,
    GPU,
    REPORTED,
    compute_cost_per_million,
    compute_training_cost,
    find_latency_device,
    list_latency_machines,
    list_pareto_optimal,
)
from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.metrics.selection import is_at_least
from fnd.metrics.statistics import Difference


class Confirmation(StrEnum):
    """What the test rows say of a recommendation. The values are stored in `recommendation.csv`."""

    BEST = auto()  # the recommended model is the best one, so there is no difference to test
    CONFIRMED = auto()  # the interval of its difference from the best lies above minus the margin
    INCONCLUSIVE = auto()
    REFUTED = auto()  # that interval lies below minus the margin


@dataclass(frozen=True, eq=False)
class Recommendation:
    """The choice among the models whose latencies are comparable. Only `difference` and `confirmation` use test labels.

    Attributes:
        machine: None if `device` is `REPORTED`.
        device: `CPU`, `GPU`, or `REPORTED` for the latencies that the user reported.
        latencies_ms: The latency of each model that has one on `machine` and its `get_device`.
        best: The model with the best validation score, wherever it was timed. See `select_best_overall`.
        margin: The loss in the deciding metric that is acceptable, as a fraction.
    """

    evaluation: SplitEvaluation
    machine: str | None
    device: str
    latencies_ms: Mapping[ModelResult, float]
    best: ModelResult
    margin: float

    def get_device(self, result: ModelResult) -> str:
        """Return the device of the latency of `result`. Beside a GPU, a model without a GPU path uses the CPU."""
        return find_latency_device(result, self.device, self.machine)

    @cached_property
    def pareto_front(self) -> list[ModelResult]:
        """The models that no other beats in both latency and validation score, in ascending order of latency."""
        return list_pareto_optimal(
            filter(_is_candidate, self.latencies_ms),
            lambda result: (self.latencies_ms[result], _get_validation_score(result)),
        )

    @cached_property
    def recommended(self) -> ModelResult | None:
        """The cheapest model within `margin` of `best`, if any. Reported latencies give no recommendation."""
        min_score = _get_validation_score(self.best) - self.margin
        results = (result for result in self.pareto_front if is_at_least(_get_validation_score(result), min_score))
        return None if self.device == REPORTED else next(results, None)

    @cached_property
    def difference(self) -> Difference | None:
        """The test score of `recommended` minus that of `best`, or None unless they are two models."""
        if self.recommended is None or self.recommended is self.best:
            return None
        return self.evaluation.compute_difference(self.recommended, self.best)

    @property
    def confirmation(self) -> Confirmation | None:
        """The result of the non-inferiority test on `difference`, or None if no model is recommended."""
        if self.difference is None:
            return Confirmation.BEST if self.recommended else None
        if self.difference.low > -self.margin:
            return Confirmation.CONFIRMED
        return Confirmation.REFUTED if self.difference.high < -self.margin else Confirmation.INCONCLUSIVE

    @property
    def speedup(self) -> float | None:
        """The latency of `best` divided by that of `recommended`, or None unless both are in `latencies_ms`."""
        if self.recommended is None or self.best not in self.latencies_ms:
            return None
        return self.latencies_ms[self.best] / self.latencies_ms[self.recommended]


def compute_recommendations(evaluations: Sequence[SplitEvaluation], margin: float) -> list[Recommendation]:
    """Return a recommendation for each evaluation, device and machine. Machines that timed more models come first.

    A cross-validation has none, since one fold's validation rows are another's test rows. Nor has a paper's recipe.
    """
    recommendations = []
    for evaluation in evaluations:
        results = evaluation.list_scored_results()
        best_result = select_best_overall_result(results)
        if best_result is None or evaluation.folds or evaluation.paper:
            continue
        scopes = [(device, machine) for device in (CPU, GPU) for machine in list_latency_machines(results, device)]
        for device, machine in (*scopes, (REPORTED, None)):
            latencies_ms = {
                result: latency_ms
                for result in results
                if (latency_ms := result.get_latency_ms(find_latency_device(result, device, machine), machine))
            }
            if latencies_ms:
                recommendations.append(Recommendation(evaluation, machine, device, latencies_ms, best_result, margin))
    return recommendations


def iterate_recommendation_rows(
    recommendation: Recommendation, prices_per_hour: Mapping[str, float]
) -> Iterator[dict[str, Any]]:
    """Yield a row of `recommendation.csv` for each model, in ascending order of latency, without the split's columns."""
    evaluation, machine = recommendation.evaluation, recommendation.machine
    for result, latency_ms in sorted(recommendation.latencies_ms.items(), key=lambda item: item[1]):
        is_recommended, device = result is recommendation.recommended, recommendation.get_device(result)
        difference = recommendation.difference if is_recommended else None
        train_cost, cost_per_million = None, result.get_median("reported_cost_per_million")
        if machine is not None and machine in prices_per_hour:
            train_cost = compute_training_cost(result, machine, prices_per_hour[machine])
            cost_per_million = compute_cost_per_million(result, device, machine, prices_per_hour[machine])
        yield {
            "machine": machine,
            "device": recommendation.device,
            "model": result.name,
            "family": result.family,
            "metric": evaluation.metric.name,
            "valid_score": result.validation_score.value,
            "test_score": evaluation.get_score(result),
            "latency_ms": latency_ms,
            "latency_device": device,
            "latency_statistic": "mean" if result.has_mean_latency(device, machine) else "p50",
            "train_cost": train_cost,
            "cost_per_million": cost_per_million,
            "pareto_optimal": result in recommendation.pareto_front,
            "recommended": is_recommended,
            "best": recommendation.best.name,
            "margin": recommendation.margin,
            "difference": difference and difference.estimate,
            "low": difference and difference.low,
            "high": difference and difference.high,
            "confirmation": str(recommendation.confirmation) if is_recommended else None,
        }


def _is_candidate(result: ModelResult) -> bool:
    """A cascade that escalates no text, or every text, is one of its stages at a higher cost."""
    return result.validation_score.value is not None and result.escalated_fraction not in (0, 1)


def _get_validation_score(result: ModelResult) -> float:
    assert result.validation_score.value is not None
    return result.validation_score.value
