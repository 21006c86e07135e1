"""The verdict: a paired comparison of the selected transformer with the selected classical model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl
from scipy.special import ndtri

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.experiments.budget import BudgetReduction
from fnd.metrics.statistics import ALPHA, CRITICAL_Z, Difference
from fnd.models.factory import BASELINE_FAMILY, CLASSICAL_FAMILY, OTHER_FAMILY, TRANSFORMER_FAMILY
from fnd.storage.schema import RunRecord

LANGUAGE_MISMATCH = "an English encoder on text that does not seem to be English"
UNEQUAL_INPUT = "the models did not read the same text"

_LEGACY_MIN_TRUNCATED_FRACTION = 0.1  # for the runs that stored none
_REQUIRED_FAMILIES = (BASELINE_FAMILY, CLASSICAL_FAMILY, TRANSFORMER_FAMILY, OTHER_FAMILY)
_STATISTICAL_POWER = 0.8
_MIN_SAMPLE_GROWTH_FACTOR = 1.5
_EDITION_LIMITATIONS = {"subset": "a subset of the corpus", "demonstration": "a demonstration corpus"}
_VERDICT_SCHEMA = {
    "dataset": pl.String,
    "protocol": pl.String,
    "split_id": pl.String,
    "n_train": pl.Int64,
    "classical": pl.String,
    "transformer": pl.String,
    "difference": pl.Float64,
    "low": pl.Float64,
    "high": pl.Float64,
    "margin": pl.Float64,
    "verdict": pl.String,
    "provisional": pl.Boolean,
    "provisional_because": pl.String,
    "test_dataset": pl.String,
    "edition": pl.String,
    "paper": pl.String,
    "p_value": pl.Float64,
    "train_time_ratio": pl.Float64,
    "cpu_latency_ratio": pl.Float64,
    "rows_to_decide": pl.Int64,
    "metric": pl.String,
    "selection_metric": pl.String,
    "variant": pl.String,
    "classical_constant": pl.Boolean,
    "transformer_constant": pl.Boolean,
    "same_input_difference": pl.Float64,
    "same_input_verdict": pl.String,
    "same_input_low": pl.Float64,
    "same_input_high": pl.Float64,
}


@dataclass(frozen=True)
class Verdict:
    """One planned test. Both models were selected on validation rows, so it needs no multiple-comparison correction.

    Attributes:
        difference: The score of `transformer` minus that of `classical`, in the deciding metric.
        margin: The equivalence margin, as a fraction.
        min_truncated_fraction: If `transformer` truncates this fraction of the test texts, the inputs are unequal.
    """

    evaluation: SplitEvaluation
    classical: ModelResult
    transformer: ModelResult
    difference: Difference
    margin: float
    min_truncated_fraction: float

    @property
    def outcome(self) -> str:
        """`transformer better`, `classical better`, `equivalent` or `inconclusive`."""
        return "inconclusive" if self.rests_on_constant else classify_difference(self.difference, self.margin)

    @cached_property
    def constant_results(self) -> list[ModelResult]:
        """Those of the two models that cannot be told from a constant answer."""
        return list(filter(self.evaluation.resembles_constant, (self.transformer, self.classical)))

    @property
    def rests_on_constant(self) -> bool:
        """Whether `constant_results` void the comparison. Runs that predate this rule keep their verdicts."""
        return self.evaluation.selection_metric is not None and bool(self.constant_results)

    @property
    def has_unequal_input(self) -> bool:
        """Whether the transformer truncated many of the texts that the classical model read whole."""
        return self.transformer.truncated_fraction >= self.min_truncated_fraction

    @cached_property
    def same_input_verdict(self) -> Verdict | None:
        """The verdict with the classical model fitted to the texts as the transformer read them, if the run has that."""
        model_name, _, max_tokens = self.transformer.configuration_key
        refit = self.evaluation.refits.get((model_name, max_tokens))
        for result in refit.list_scored_results() if refit else ():
            if result.configuration_key == self.classical.configuration_key:
                return self._replace_models(result, self.transformer)
        return None

    @property
    def depends_on_input(self) -> bool:
        """Whether equal inputs change the outcome or the test's result, or might, since they were not measured."""
        if other := self.same_input_verdict:
            test_outcomes = {classify_difference(verdict.difference, self.margin) for verdict in (self, other)}
            return self.outcome != other.outcome or len(test_outcomes) > 1
        return self._checks_training and self.has_unequal_input

    @property
    def step_limitation(self) -> str | None:
        """A phrase with the transformer's optimizer steps, if they make this verdict provisional."""
        step_count = self.transformer.insufficient_step_count
        return f"only {step_count} optimizer steps" if step_count and self._checks_training else None

    @property
    def unfinished_cell_count(self) -> int:
        """The cells without a result, except those of further families, such as cascades, which enter no verdict."""
        return sum(family in _REQUIRED_FAMILIES for family in self.evaluation.unfinished_families)

    @property
    def limitations(self) -> list[BudgetReduction | str]:
        """The conditions that make this verdict provisional."""
        limitations: list[BudgetReduction | str] = []
        if self.evaluation.edition in _EDITION_LIMITATIONS:
            limitations.append(_EDITION_LIMITATIONS[self.evaluation.edition])
        limitations += self.transformer.budget_reductions
        if self.step_limitation:
            limitations.append(self.step_limitation)
        if self.transformer.has_language_mismatch:
            limitations.append(LANGUAGE_MISMATCH)
        if self.unfinished_cell_count:
            limitations.append(f"cells without a result: {self.unfinished_cell_count}")
        if self.rests_on_constant:
            limitations += [f"{result.name} cannot be told from a constant answer" for result in self.constant_results]
        if self.depends_on_input:
            limitations.append(UNEQUAL_INPUT)
        return limitations

    @property
    def is_provisional(self) -> bool:
        return bool(self.limitations)

    @property
    def provisional_reason(self) -> str | None:
        """The `limitations` joined by commas, or None if there are none."""
        return ", ".join(map(str, self.limitations)) or None

    @property
    def required_test_row_count(self) -> int | None:
        """For an inconclusive verdict on independent rows, the number of test rows that would decide it."""
        return None if self.evaluation.sources else self._scale_sample_size(self.evaluation.test_row_count)

    @property
    def required_source_count(self) -> int | None:
        """For an inconclusive verdict over sources, the number of sources that would decide it."""
        sources = self.evaluation.sources
        return self._scale_sample_size(sources.count) if sources else None

    @property
    def machine(self) -> str | None:
        """A machine on which both models were timed."""
        return self.transformer.find_common_machine(self.classical)

    @property
    def is_trained_on_gpu(self) -> bool:
        """Whether the transformer's training time on `machine` was measured on a GPU."""
        return self.transformer.is_trained_on_gpu(self.machine)

    @property
    def post_hoc_verdict(self) -> Verdict:
        """The verdict between the models with the best test scores, which favours the family with more models."""
        classical_result, transformer_result = (
            max(
                [selected_result, *self.evaluation.list_family_results(selected_result.family)],
                key=self.evaluation.get_rank_key,
            )
            for selected_result in (self.classical, self.transformer)
        )
        return self._replace_models(classical_result, transformer_result)

    def compute_cost_ratio(self, column: str) -> float | None:
        """Divide the transformer's median of `column` by the classical model's. None if no machine measured both."""
        if self.machine is None:
            return None
        transformer_cost = self.transformer.get_median(column, self.machine)
        classical_cost = self.classical.get_median(column, self.machine)
        return transformer_cost / classical_cost if transformer_cost and classical_cost else None

    @property
    def _checks_training(self) -> bool:
        """Whether truncation and few steps are limitations. Paper recipes and runs of formats 1 to 3 are exempt."""
        return self.evaluation.selection_metric is not None and self.evaluation.paper is None

    def _replace_models(self, classical_result: ModelResult, transformer_result: ModelResult) -> Verdict:
        difference = self.evaluation.compute_difference(transformer_result, classical_result)
        return replace(self, classical=classical_result, transformer=transformer_result, difference=difference)

    def _scale_sample_size(self, sample_size: int) -> int | None:
        """Return the size that decides an inconclusive verdict with 80% power, to two significant digits.

        It uses the normal approximation, and assumes that the true difference is the observed one.
        """
        if self.outcome != "inconclusive" or self.rests_on_constant:
            return None
        difference = self.difference
        effect_size = max(abs(difference.estimate), self.margin - abs(difference.estimate))
        target_variance = (effect_size / (CRITICAL_Z + ndtri(_STATISTICAL_POWER))) ** 2
        # The positive root of sampling_variance / growth_factor + prior_variance / growth_factor² = target_variance.
        discriminant = difference.sampling_variance**2 + 4 * target_variance * difference.prior_variance
        growth_factor = (difference.sampling_variance + math.sqrt(discriminant)) / (2 * target_variance)
        required_size = math.ceil(sample_size * max(_MIN_SAMPLE_GROWTH_FACTOR, growth_factor))
        return round(required_size, 2 - len(str(required_size)))


def classify_difference(difference: Difference, margin: float) -> str:
    """Return a verdict's outcome. Equivalence needs the interval within ±`margin`; superiority needs significance."""
    if -margin < difference.low and difference.high < margin:
        return "equivalent"
    if difference.p_value < ALPHA and (difference.low > 0 or difference.high < 0):
        return "transformer better" if difference.estimate > 0 else "classical better"
    return "inconclusive"


def compute_verdicts(evaluations: Sequence[SplitEvaluation], record: RunRecord) -> list[Verdict]:
    """Return a verdict for each evaluation that has a selected classical model and a selected transformer."""
    min_truncated_fraction = min(
        method.min_truncated_fraction or _LEGACY_MIN_TRUNCATED_FRACTION for method in record.methods
    )
    verdicts = []
    for evaluation in evaluations:
        classical_result = evaluation.select_best_in_family(CLASSICAL_FAMILY)
        transformer_result = evaluation.select_best_in_family(TRANSFORMER_FAMILY)
        if classical_result and transformer_result:
            difference = evaluation.compute_difference(transformer_result, classical_result)
            verdicts.append(
                Verdict(
                    evaluation, classical_result, transformer_result, difference, record.margin, min_truncated_fraction
                )
            )
    return verdicts


def create_verdict_table(verdicts: Sequence[Verdict]) -> pl.DataFrame:
    """Return the content of `verdicts.csv`."""
    rows = [
        {
            **verdict.evaluation.split.model_dump(
                include={"dataset", "protocol", "split_id", "test_dataset", "variant"}
            ),
            "n_train": verdict.evaluation.train_row_count,
            "classical": verdict.classical.name,
            "transformer": verdict.transformer.name,
            "difference": verdict.difference.estimate,
            "low": verdict.difference.low,
            "high": verdict.difference.high,
            "margin": verdict.margin,
            "verdict": verdict.outcome,
            "provisional": verdict.is_provisional,
            "provisional_because": verdict.provisional_reason,
            "edition": verdict.evaluation.edition,
            "paper": verdict.evaluation.paper,
            "p_value": verdict.difference.p_value,
            "train_time_ratio": verdict.compute_cost_ratio("train_seconds"),
            "cpu_latency_ratio": verdict.compute_cost_ratio("cpu_latency_p50_ms"),
            "rows_to_decide": verdict.required_test_row_count,
            "metric": verdict.evaluation.metric.name,
            "selection_metric": verdict.evaluation.selection_metric or "accuracy",
            "classical_constant": verdict.classical in verdict.constant_results,
            "transformer_constant": verdict.transformer in verdict.constant_results,
            "same_input_difference": verdict.same_input_verdict and verdict.same_input_verdict.difference.estimate,
            "same_input_verdict": verdict.same_input_verdict and verdict.same_input_verdict.outcome,
            "same_input_low": verdict.same_input_verdict and verdict.same_input_verdict.difference.low,
            "same_input_high": verdict.same_input_verdict and verdict.same_input_verdict.difference.high,
        }
        for verdict in verdicts
    ]
    return pl.DataFrame(rows, schema=_VERDICT_SCHEMA)
