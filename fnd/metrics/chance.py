"""The test of whether a model's predictions carry more information than a constant answer."""

from itertools import product

import numpy as np
from scipy.stats import hypergeom

from fnd.metrics.base import MetricInput
from fnd.metrics.influence import Influence
from fnd.metrics.statistics import ALPHA, compute_score_interval


def resembles_constant(metric_input: MetricInput, groups: np.ndarray, roc_auc: Influence | None = None) -> bool:
    """Tell whether the predictions may be independent of the labels, as a constant answer is.

    Args:
        metric_input: The labels and predictions.
        groups: Each row's group of near duplicates.
        roc_auc: The model's ROC-AUC, if that is the deciding metric. An interval that excludes 0.5 then suffices.
    """
    if roc_auc:
        interval = compute_score_interval(roc_auc, groups)
        if not interval.low <= 0.5 <= interval.high:
            return False
    return compute_association_p_value(metric_input, len(np.unique(groups))) >= ALPHA


def compute_association_p_value(metric_input: MetricInput, unit_count: int) -> float:
    """Return the two-sided p-value of Fisher's exact test that the predictions are independent of the labels.

    Every constant answer is independent of the labels, whatever its score. A test against the majority class's
    accuracy would instead reject weak models that do find some of the minority.

    More than two classes are tested one against the rest, with Bonferroni's correction. The counts are averaged over
    seeds, and scaled to `unit_count`, the number of independent rows.
    """
    labels, predicted = metric_input.labels, metric_input.predicted
    p_values = []
    for label in metric_input.label_schema.positive_labels:
        is_actual, is_predicted = labels == label, predicted == label
        cells = product((is_actual, ~is_actual), (is_predicted, ~is_predicted))
        counts = [round(unit_count * float(np.mean(rows & columns))) for rows, columns in cells]
        true_positives, false_negatives, false_positives, _ = counts
        parameters = (max(1, sum(counts)), true_positives + false_negatives, true_positives + false_positives)
        tails = hypergeom.cdf(true_positives, *parameters), hypergeom.sf(true_positives - 1, *parameters)
        p_values.append(2 * float(min(tails)))
    return min(1.0, min(p_values) * len(p_values))
