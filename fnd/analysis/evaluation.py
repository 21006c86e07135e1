"""The models that share a split, with their stored predictions aligned row by row."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np
import polars as pl

from fnd.analysis.folds import compute_fold_t_test, pool_fold_results, split_by_fold
from fnd.analysis.model_result import ModelResult, select_best_model
from fnd.data.splits.protocols import DEFAULT_PROTOCOL, Aggregation, ProtocolInfo
from fnd.data.splits.split import SplitInfo
from fnd.metrics.base import Metric, MetricInput
from fnd.metrics.chance import resembles_constant
from fnd.metrics.registry import METRICS
from fnd.metrics.sources import Sources
from fnd.metrics.statistics import (
    ALPHA,
    Difference,
    Interval,
    apply_holm_correction,
    count_wins_and_losses,
)
from fnd.models.factory import BASELINE_FAMILY, CLASSICAL_FAMILY, OTHER_FAMILY, TRANSFORMER_FAMILY

_CHANCE_LEVEL_METRICS = ("macro_f1", "mcc", "balanced_accuracy", "roc_auc")


@dataclass(frozen=True)
class ModelPair:
    """The score of `first` minus that of `second`. `adjusted_p_value` is Holm-corrected for all pairs of a split."""

    first: ModelResult
    second: ModelResult
    difference: Difference
    adjusted_p_value: float


@dataclass(frozen=True, eq=False)
class SplitEvaluation:
    """All model results on one split, or on the concatenated test rows of the `folds` of a cross-validation.

    Attributes:
        edition: The less official of the two `editions`.
        editions: The editions of the train corpus and the test corpus.
        paper: The name of the paper that the cells belong to, in a run of `claims`.
        labels: The true label of each test row.
        rows: The test rows, as in `splits.parquet`.
        unfinished_families: The family of each cell on this split that should have a result and has none.
        has_ambiguous_name: Another evaluation has the same corpora and protocol, but other rows.
        metric: The deciding metric: it selects the models, and is the default of intervals and differences.
        selection_metric: The name of the metric that selected epochs, grid points and thresholds. None in a run that
            predates the deciding metric: it used accuracy, and its verdicts stay as they were given.
        refits: The same rows with truncated texts, by the `model` and `max_tokens` that they were truncated for.
    """

    split: SplitInfo
    protocol: ProtocolInfo
    edition: str
    editions: tuple[str, str]
    paper: str | None
    labels: np.ndarray
    rows: pl.DataFrame
    model_results: tuple[ModelResult, ...]
    folds: tuple[SplitEvaluation, ...] = ()
    unfinished_families: tuple[str, ...] = ()
    has_ambiguous_name: bool = False
    metric: Metric = METRICS["accuracy"]
    selection_metric: str | None = None
    refits: Mapping[tuple[str, int | None], SplitEvaluation] = field(default_factory=dict)

    @property
    def class_names(self) -> list[str]:
        return list(self.split.counts["train"])

    @property
    def unfinished_cell_count(self) -> int:
        return len(self.unfinished_families)

    @property
    def uses_default_protocol(self) -> bool:
        return self.protocol.name == DEFAULT_PROTOCOL

    @property
    def train_row_count(self) -> int:
        """The number of train rows, per fold under cross-validation."""
        return sum(self.split.counts["train"].values())

    @property
    def test_row_count(self) -> int:
        """The number of distinct test rows. Repeated cross-validation tests each row several times."""
        return self.rows["row"].n_unique()

    @property
    def row_limits(self) -> dict[str, int]:
        """The row count of each part that a budget subsampled."""
        row_counts = {part: sum(counts.values()) for part, counts in self.split.counts.items()}
        return {part: count for part, count in row_counts.items() if count < self.split.available[part]}

    @cached_property
    def groups(self) -> np.ndarray:
        """Each test row's group of near duplicates, or its source under `GROUP_FOLDS`."""
        return self.rows["group"].to_numpy()

    @cached_property
    def sources(self) -> Sources | None:
        """The sources of the test rows, if those are the sampling unit."""
        if self.protocol.aggregation is not Aggregation.GROUP_FOLDS:
            return None
        return Sources.from_rows(self.groups, self.labels)

    @cached_property
    def ranked_results(self) -> list[ModelResult]:
        """The models in descending order of test score. Those without the deciding metric come last."""
        return sorted(self.model_results, key=self.get_rank_key, reverse=True)

    @cached_property
    def pairs(self) -> list[ModelPair]:
        """Every unordered pair of the models that have the deciding metric."""
        pairs = list(combinations(self.list_scored_results(), 2))
        differences = [self.compute_difference(*pair) for pair in pairs]
        adjusted_p_values = apply_holm_correction([difference.p_value for difference in differences])
        return [
            ModelPair(*pair, difference, p_value)
            for pair, difference, p_value in zip(pairs, differences, adjusted_p_values, strict=True)
        ]

    @cached_property
    def selected_results(self) -> list[ModelResult]:
        """The selected model of each family that has one: the transformer, the classical model, then any others."""
        families = dict.fromkeys(
            [TRANSFORMER_FAMILY, CLASSICAL_FAMILY, *(result.family for result in self.model_results)]
        )
        best_results = (
            self.select_best_in_family(family) for family in families if family not in (BASELINE_FAMILY, OTHER_FAMILY)
        )
        return [result for result in best_results if result]

    def get_score(self, result: ModelResult) -> float | None:
        """Return the test score in the deciding metric, or None if that is undefined for `result`."""
        return result.scores[self.metric.name].mean if result.has_metric(self.metric.name) else None

    def get_rank_key(self, result: ModelResult) -> float:
        """Return the test score, rounded so that floating-point error breaks no tie. An undefined one is lowest."""
        score = self.get_score(result)
        return -np.inf if score is None else round(score, 12)

    def list_scored_results(self, metric: str | None = None) -> list[ModelResult]:
        """List the models for which `metric` is defined."""
        return [result for result in self.model_results if result.has_metric(metric or self.metric.name)]

    def compute_interval(self, result: ModelResult, metric: str | None = None) -> Interval:
        """Return a score with its 95% interval. Under cross-validation, it also encloses the corrected t interval."""
        metric = metric or self.metric.name
        score = result.scores[metric]
        if sources := self.sources:
            return sources.compute_interval(METRICS[metric], score, (result.predicted != self.labels).any(axis=0))
        interval = METRICS[metric].compute_interval(score, self.groups)
        if self.folds:
            fold_interval = compute_fold_t_test(self, score.values.mean(axis=0))
            return interval.include_interval(fold_interval).clip_limits(score.min_value, 1)
        return interval

    def compute_difference(
        self, first_result: ModelResult, second_result: ModelResult, metric: str | None = None
    ) -> Difference:
        """Return the score of `first_result` minus that of `second_result`, with the metric's paired interval and test.

        Under cross-validation, the interval also encloses the corrected t interval, and the larger p-value counts.
        """
        metric = metric or self.metric.name
        first_score, second_score = first_result.scores[metric], second_result.scores[metric]
        accuracies = first_result.scores["accuracy"], second_result.scores["accuracy"]
        if sources := self.sources:
            is_discordant = accuracies[0].values.mean(axis=0) != accuracies[1].values.mean(axis=0)
            paired = sources.compute_difference(METRICS[metric], first_score, second_score, is_discordant)
        else:
            paired = METRICS[metric].compute_difference(first_score, second_score, self.groups)
        if self.folds and not sources:
            row_differences = first_score.values.mean(axis=0) - second_score.values.mean(axis=0)
            paired = paired.include_test(compute_fold_t_test(self, row_differences))
        paired = paired.clip_limits(-first_score.range_width, first_score.range_width)
        row_counts = count_wins_and_losses(*accuracies)
        return Difference(
            paired.estimate, paired.low, paired.high, paired.p_value, *row_counts, prior_variance=paired.prior_variance
        )

    def find_top_results(self, metric: str) -> set[ModelResult]:
        """Return the model with the best test score, and those that are not significantly worse than it.

        Each is compared with the best model only, by the uncorrected test of the verdict, so the two cannot disagree.
        """
        results = self.list_scored_results(metric)
        best_result = max(results, key=lambda result: result.scores[metric].mean, default=None)
        return {
            result
            for result in results
            if best_result and self.compute_difference(best_result, result, metric).p_value >= ALPHA
        }

    def resembles_constant(self, result: ModelResult) -> bool:
        """Tell whether `result` cannot be told from a constant answer: its predictions may be independent of the labels.

        The test counts rows, even where intervals count sources. If the test rows have one class, the validation rows
        decide. Where ROC-AUC decides, informative scores suffice.
        """
        if len(np.unique(self.labels)) == 1:
            validation = result.validation
            return validation is not None and resembles_constant(validation, np.arange(len(validation.labels)))
        return resembles_constant(
            MetricInput(self.split.label_schema, self.labels, result.predicted),
            np.arange(len(self.labels)) if self.sources else self.groups,
            result.scores.get("roc_auc") if self.metric.name == "roc_auc" else None,
        )

    def has_chance_score(self, result: ModelResult, metric: str | None = None) -> bool:
        """Tell whether each fit of `result` has one output for all rows, which fixes `metric` at its chance level."""
        metric = metric or self.metric.name
        outputs = result.class_scores if metric == "roc_auc" else result.predicted
        return metric in _CHANCE_LEVEL_METRICS and all(
            (fold_outputs == fold_outputs[:, :1]).all() for fold_outputs in split_by_fold(self, outputs)
        )

    def list_family_results(self, family: str) -> list[ModelResult]:
        return [result for result in self.model_results if result.family == family]

    def select_best_in_family(self, family: str) -> ModelResult | None:
        """Return the model of `family` with the best validation score, or None if none can be selected.

        Over folds it is selected per fold, since one fold's validation rows are another's test rows.
        """
        if self.folds:
            fold_results = [best_result for fold in self.folds if (best_result := fold.select_best_in_family(family))]
            return pool_fold_results(self, fold_results) if len(fold_results) == len(self.folds) else None
        candidates = [result for result in self.list_scored_results() if result.family == family]
        if len(candidates) == 1 and self.split.available["valid"]:  # a sole candidate needs no validation predictions
            return candidates[0]
        return select_best_model(candidates)
