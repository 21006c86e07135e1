"""fnd's metrics as an `evaluate` module. `evaluate.load(fnd.get_metric_path())` loads it without the Hub."""

import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

import datasets
import evaluate
import numpy as np

from fnd.data.labels import FAKE_NEWS_LABELS, LabelSchema
from fnd.metrics.base import Metric, MetricInput
from fnd.metrics.registry import METRICS

_INPUTS_DESCRIPTION = """
Args:
    predictions: The predicted labels, from 0. Of two classes, 1 (fake) is the positive one.
    references: The true labels.
    scores: For ROC-AUC, a score for each row and class, or for two classes one score per row that is higher for 1.
    class_names: In the order of the labels. By default their number follows from `scores` and the labels.
    metrics: The `Metric` objects to compute. By default, all that are registered.

Returns:
    Each metric's value by its name, or None where it is undefined.
"""


class Classification(evaluate.Metric):
    """Computes the metrics of fnd's registry."""

    def _info(self) -> Any:
        return evaluate.MetricInfo(
            description="The scores that fnd stores, such as accuracy, macro-F1, MCC and ROC-AUC.",
            citation="",
            inputs_description=_INPUTS_DESCRIPTION,
            features=datasets.Features({"predictions": datasets.Value("int32"), "references": datasets.Value("int32")}),
        )

    def _compute(
        self,
        predictions: Sequence[int],
        references: Sequence[int],
        scores: Any = None,
        class_names: Sequence[str] | None = None,
        metrics: Iterable[Metric] | None = None,
    ) -> dict[str, float | None]:
        labels, predicted_labels = np.array(references), np.array(predictions)
        class_scores = None if scores is None else np.asarray(scores, dtype=float)
        if class_scores is not None and class_scores.ndim == 1:
            class_scores = np.outer(class_scores, [-1, 1])
        min_class_count = 2 if class_scores is None else class_scores.shape[1]
        class_count = max(min_class_count, labels.max() + 1, predicted_labels.max() + 1)
        default_names = FAKE_NEWS_LABELS.names if class_count == 2 else map(str, range(class_count))
        schema = LabelSchema(tuple(class_names or default_names))
        metric_input = MetricInput.from_one_seed(schema, labels, predicted_labels, class_scores)
        return {metric.name: metric.compute_value(metric_input) for metric in metrics or METRICS.values()}


def compute_scores(metric_input: MetricInput, metrics: Sequence[Metric]) -> dict[str, float | None]:
    """Score the first seed of `metric_input` through `Classification`."""
    with tempfile.TemporaryDirectory() as cache_directory:  # the default is under HF_HOME, which may be read-only
        scores: dict[str, float | None] = Classification(
            keep_in_memory=True, seed=0, cache_dir=cache_directory
        ).compute(
            predictions=metric_input.predicted[0],
            references=metric_input.labels,
            scores=None if metric_input.class_scores is None else metric_input.class_scores[0],
            class_names=metric_input.label_schema.names,
            metrics=metrics,
        )
    return scores
