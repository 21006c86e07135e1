"""Pooling the folds of a cross-validation, and the test that accounts for their shared train rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from fnd.metrics.base import MetricInput
from fnd.metrics.influence import Influence
from fnd.metrics.registry import METRICS
from fnd.metrics.statistics import PairedInterval, compute_corrected_t_test

if TYPE_CHECKING:
    from fnd.analysis.evaluation import SplitEvaluation
    from fnd.analysis.model_result import ModelResult


def pool_folds(folds: Sequence[SplitEvaluation]) -> SplitEvaluation:
    """Concatenate `folds`, for the models that finished all of them. The repeats of a row stay in one group."""
    results_by_fold = [{result.name: result for result in fold.model_results} for fold in folds]
    model_names = [name for name in results_by_fold[0] if all(name in results for results in results_by_fold)]
    pooled = replace(
        folds[0],
        labels=np.concatenate([fold.labels for fold in folds]),
        rows=pl.concat([fold.rows for fold in folds]),
        folds=tuple(folds),
    )
    return replace(
        pooled,
        model_results=tuple(
            pool_fold_results(pooled, [results[name] for results in results_by_fold]) for name in model_names
        ),
    )


def pool_fold_results(evaluation: SplitEvaluation, results: Sequence[ModelResult]) -> ModelResult:
    """Concatenate a result for each of `evaluation.folds` along the row axis, for the smallest number of seeds among them.

    A score is the mean over the folds. Folds of sources differ in size and class ratio, so there it is the score of
    the pooled labels. ROC-AUC stays the mean, since the class scores of two fits are not comparable, but takes the
    influences of the pooled rows, since one source can be all of a fold's rows of a class.
    """
    seed_count = min(result.seed_count for result in results)
    predicted = np.hstack([result.predicted[:seed_count] for result in results])
    class_scores = np.hstack([result.class_scores[:seed_count] for result in results])
    pooled_input = MetricInput(evaluation.split.label_schema, evaluation.labels, predicted)
    scores = {}
    for name, metric in METRICS.items():
        if evaluation.sources and (score := metric.compute_influence(pooled_input)):
            scores[name] = score
        elif all(result.has_metric(name) for result in results):
            scores[name] = _concatenate_scores([result.scores[name] for result in results], seed_count)
            if evaluation.sources and (
                score := metric.compute_influence(replace(pooled_input, class_scores=class_scores))
            ):
                offsets = (scores[name].values - score.values).mean(axis=1, keepdims=True)
                scores[name] = replace(score, values=score.values + offsets)
    return replace(
        results[0],
        name=" / ".join(dict.fromkeys(result.name for result in results)),
        cells=pl.concat([result.cells for result in results]),
        predicted=predicted,
        class_scores=class_scores,
        scores=scores,
    )


def split_by_fold(evaluation: SplitEvaluation, values: np.ndarray) -> list[np.ndarray]:
    """Split `values`, whose axis 1 is the rows, into one array per fold. Without folds there is one array."""
    return np.split(values, list(accumulate(len(fold.labels) for fold in evaluation.folds[:-1])), axis=1)


def compute_fold_t_test(evaluation: SplitEvaluation, row_values: np.ndarray) -> PairedInterval:
    """Apply the corrected resampled t test (Nadeau and Bengio 2003) to each fold's mean of `row_values`."""
    fold_means = np.array([values.mean() for values in split_by_fold(evaluation, row_values[None])])
    return compute_corrected_t_test(
        fold_means, evaluation.split.available["test"] / evaluation.split.available["train"]
    )


def _concatenate_scores(fold_scores: Sequence[Influence], seed_count: int) -> Influence:
    """Return the mean of `fold_scores`, weighted by their rows, for their first `seed_count` seeds."""
    return replace(
        fold_scores[0],
        values=np.hstack([score.values[:seed_count] for score in fold_scores]),
        score_change_per_row=max(score.score_change_per_row for score in fold_scores) / len(fold_scores),
    )
