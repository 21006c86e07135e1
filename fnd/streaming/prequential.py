"""Prequential evaluation: each batch is used for testing first, and then once for training."""

import math
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import polars as pl
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import MultinomialNB

from fnd.data.corpus import CorpusInfo
from fnd.data.drop_reasons import DropReason
from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.errors import InputError
from fnd.features.config import Cleaning
from fnd.features.hashing import HashedNgramVectorizer
from fnd.features.tokenization import adapt_cleaning_to_script
from fnd.logging_utils import track_progress
from fnd.models.base import compute_pickled_size
from fnd.models.catalog import CLASSIFIERS
from fnd.models.majority.model import MajorityModel
from fnd.runner.profiling import MemoryMonitor
from fnd.streaming.external_sort import SortedCorpus

WARM_UP_FRACTION = 0.1
FROZEN_MODEL_NAME = "frozen pac"
MAJORITY_MODEL_NAME = "majority so far"
MAX_BATCH_SIZE = 200
_MIN_ROW_COUNT = 20


@dataclass(frozen=True)
class StreamResult:
    """The result of `fnd.stream`.

    Attributes:
        order_description: A phrase that describes the order of the rows.
        dropped_row_counts: The number of dropped rows for each reason.
        warm_up_row_count: The number of warm-up rows, which are used for training only.
        batch_size: The batch size.
        batches: A row for each tested batch, with each model's number of correct predictions.
        summary: A row for each model, with its accuracy, throughput and size.
        folder: The output directory.
    """

    corpus: CorpusInfo
    order_description: str
    dropped_row_counts: dict[DropReason, int]
    warm_up_row_count: int
    batch_size: int
    peak_memory_mb: float
    batches: pl.DataFrame
    summary: pl.DataFrame
    folder: Path | None = None

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()


class _OnlineMajorityClassifier:
    """Adapts `MajorityModel` to the interface of scikit-learn's online learners."""

    def __init__(self) -> None:
        self.model = MajorityModel(FAKE_NEWS_LABELS.class_count)

    def partial_fit(self, X: Any, y: np.ndarray, classes: Any) -> None:
        self.model.add_labels(y)

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(range(X.shape[0])).labels


def create_online_models(seed: int) -> dict[str, Any]:
    """Return the unfitted models by name. None of them shuffles the rows of a batch."""
    return {
        "pac": CLASSIFIERS["pac"].create_estimator().set_params(shuffle=False, random_state=seed),
        "logreg": SGDClassifier(
            "log_loss", alpha=1e-6, learning_rate="constant", eta0=2.0, shuffle=False, random_state=seed
        ),
        "nb": MultinomialNB(alpha=0.01),  # the features are below 1, so the default `alpha=1` would dominate them
        FROZEN_MODEL_NAME: CLASSIFIERS["pac"].create_estimator().set_params(shuffle=False, random_state=seed),
        MAJORITY_MODEL_NAME: _OnlineMajorityClassifier(),
    }


def run_stream(corpus: SortedCorpus, cleaning: Cleaning, seed: int, memory_monitor: MemoryMonitor) -> StreamResult:
    """Train all models on the first `WARM_UP_FRACTION` of `corpus`, and evaluate them on each later batch.

    After a batch is evaluated, every model except `FROZEN_MODEL_NAME` is trained on it.

    Raises:
        InputError: `corpus` has fewer than `_MIN_ROW_COUNT` rows.
    """
    if corpus.row_count < _MIN_ROW_COUNT:
        raise InputError(
            f"A stream needs at least {_MIN_ROW_COUNT} distinct rows, and {corpus.info.name} has {corpus.row_count}."
        )
    batch_size = min(MAX_BATCH_SIZE, max(2, corpus.row_count // 100))
    warm_up_batch_count = max(1, round(WARM_UP_FRACTION * corpus.row_count / batch_size))
    models = create_online_models(seed)
    seconds_by_model = dict.fromkeys(models, 0.0)
    batch_records = []
    processed_row_count = 0
    with track_progress("  batch", math.ceil(corpus.row_count / batch_size)) as advance_progress:
        for batch_index, (texts, labels) in enumerate(corpus.read_batches(batch_size)):
            if batch_index == 0:
                vectorizer = HashedNgramVectorizer(adapt_cleaning_to_script(cleaning, texts))
                vectorizer.transform(["dictionaries"])  # loads the stop words before any timing
            start_time = perf_counter()
            matrix = vectorizer.transform(texts)
            hashing_seconds = perf_counter() - start_time
            processed_row_count += len(texts)
            is_warm_up = batch_index < warm_up_batch_count
            correct_counts = {}
            for name, model in models.items():
                start_time = perf_counter()
                if not is_warm_up:
                    correct_counts[name] = int((model.predict(matrix) == labels).sum())
                if is_warm_up or name != FROZEN_MODEL_NAME:
                    model.partial_fit(matrix, labels, classes=[0, 1])
                seconds_by_model[name] += perf_counter() - start_time + hashing_seconds
            if not is_warm_up:
                batch_records.append(
                    {"seen": processed_row_count, "rows": len(texts), "fake": int(labels.sum()), **correct_counts}
                )
            advance_progress(f"{processed_row_count:,} rows")
    batches = pl.DataFrame(batch_records)
    summary = pl.DataFrame(
        {
            "model": name,
            "accuracy": int(batches[name].sum()) / int(batches["rows"].sum()),
            "docs_per_second": None if name == MAJORITY_MODEL_NAME else processed_row_count / seconds_by_model[name],
            "model_size_mb": (compute_pickled_size(model) or 0) / 1e6,
        }
        for name, model in models.items()
    )
    return StreamResult(
        corpus=corpus.info,
        order_description=corpus.order_description,
        dropped_row_counts=corpus.dropped_row_counts,
        warm_up_row_count=warm_up_batch_count * batch_size,
        batch_size=batch_size,
        peak_memory_mb=memory_monitor.baseline_bytes / 1e6 + memory_monitor.get_peak_mb(),
        batches=batches,
        summary=summary,
    )
