"""The mean ranks of models across corpora."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from fnd.analysis.evaluation import SplitEvaluation
from fnd.data.catalog import CORPORA
from fnd.metrics.statistics import ALPHA

_MIN_CORPUS_COUNT = 3
_MIN_MODEL_COUNT = 3
_PERMUTATION_COUNT = 9_999


@dataclass(frozen=True)
class Ranking:
    """Mean ranks by each corpus's deciding metric, where 1 is best.

    A difference below `critical_difference` is not significant.
    """

    datasets: tuple[str, ...]
    metrics: tuple[str, ...]
    mean_ranks: dict[str, float]
    p_value: float
    critical_difference: float


def rank_models(evaluations: Sequence[SplitEvaluation]) -> Ranking | None:
    """Apply Friedman's test and Nemenyi's critical difference (Demšar 2006) to the default protocol's evaluations.

    Both assume independent corpora, so `liar` and `liar6`, which have the same texts, count once.

    Returns:
        The ranking of the models that ran on every corpus, or None with fewer than 3 corpora or 3 such models.
    """
    evaluation_by_corpus: dict[str, SplitEvaluation] = {}
    for evaluation in evaluations:
        if evaluation.uses_default_protocol:
            name = evaluation.split.dataset
            evaluation_by_corpus.setdefault(CORPORA[name].directory_name if name in CORPORA else name, evaluation)
    corpus_scores = [
        {result.name: evaluation.get_rank_key(result) for result in evaluation.list_scored_results()}
        for evaluation in evaluation_by_corpus.values()
    ]
    if len(corpus_scores) < _MIN_CORPUS_COUNT:
        return None
    model_names = [name for name in corpus_scores[0] if all(name in scores for scores in corpus_scores)]
    if len(model_names) < _MIN_MODEL_COUNT:
        return None
    score_matrix = np.array([[scores[name] for name in model_names] for scores in corpus_scores])
    ranks = stats.rankdata(-score_matrix, axis=1)
    mean_ranks = ranks.mean(axis=0)
    standard_error = np.sqrt(len(model_names) * (len(model_names) + 1) / (12 * len(corpus_scores)))
    return Ranking(
        datasets=tuple(evaluation.split.dataset for evaluation in evaluation_by_corpus.values()),
        metrics=tuple(evaluation.metric.name for evaluation in evaluation_by_corpus.values()),
        mean_ranks={model_names[index]: float(mean_ranks[index]) for index in np.argsort(mean_ranks, kind="stable")},
        p_value=compute_friedman_p_value(ranks),
        critical_difference=float(stats.studentized_range.ppf(1 - ALPHA, len(model_names), np.inf) * standard_error),
    )


def compute_friedman_p_value(ranks: np.ndarray) -> float:
    """Return the p-value of Friedman's test for `ranks`, which has a row per corpus and a column per model.

    The null distribution comes from permuting each corpus's ranks: all permutations if there are at most
    `_PERMUTATION_COUNT`, and otherwise a seeded sample. The chi-squared approximation rejects too often on few corpora.
    """

    def sum_squared_rank_sums(*model_ranks: np.ndarray, axis: int) -> np.ndarray:
        return np.asarray(sum(column.sum(axis=axis) ** 2 for column in model_ranks))

    result = stats.permutation_test(
        ranks.T,
        sum_squared_rank_sums,
        permutation_type="samples",
        alternative="greater",
        n_resamples=_PERMUTATION_COUNT,
        rng=0,
    )
    return float(result.pvalue)
