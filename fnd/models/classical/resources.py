"""Estimates of a classical model's time and memory. The constants are rough figures from the reference machine."""

import numpy as np

from fnd.features.config import Features
from fnd.models.catalog import Classifier
from fnd.models.factory import ResourceEstimate, Workload

_REFERENCE_ROW_COUNT, _REFERENCE_NONZERO_COUNT = 4_000, 0.13 * 18e6  # of the matrix behind `Classifier.time_complexity`
_WORD2VEC_MIN_BYTES = 1e7  # a smaller corpus gets more epochs
_PROCESS_START_SECONDS, _PROCESS_MEMORY_GB = 0.3, 0.25
_PROFILING_SECONDS = 1.0


def estimate_resources(features: Features, classifier: Classifier, workload: Workload) -> ResourceEstimate:
    """Estimate a cell's time and memory from `workload.text_bytes`."""
    train_bytes = workload.text_bytes["train"]
    nonzero_count = _estimate_nonzero_count(features, train_bytes)
    feature_seconds = _estimate_feature_seconds(features, workload)
    fit_seconds = feature_seconds + _estimate_classifier_seconds(features, classifier, len(train_bytes), nonzero_count)
    total_seconds = workload.fit_count * fit_seconds
    if workload.is_timed:
        total_seconds += _PROFILING_SECONDS + (_PROCESS_START_SECONDS if workload.fit_count else 0)
    memory_gb = _PROCESS_MEMORY_GB + workload.text_memory_gb + 32e-9 * nonzero_count + 1.2e-9 * train_bytes.sum()
    memory_cause = "of its features"
    if classifier.has_kernel_matrix:
        memory_gb += _estimate_kernel_gb(len(train_bytes), classifier.working_set_fraction)
        memory_cause = "its kernel matrix grows with the square of the rows"
    return ResourceEstimate(
        float(total_seconds * workload.speed.python_slowdown),
        float(memory_gb),
        memory_cause,
        float(feature_seconds * workload.speed.python_slowdown),
    )


def _estimate_feature_seconds(features: Features, workload: Workload) -> float:
    if features.with_characters:
        return sum(_estimate_feature_seconds(part, workload) for part in features.split_parts())
    train_bytes, valid_bytes, test_bytes = (
        float(workload.text_bytes[part].sum()) for part in ("train", "valid", "test")
    )
    feature_seconds = (5e-7 if features.cleaning.tokens == "characters" else 1.2e-7) * (
        train_bytes + (valid_bytes + test_bytes) / 2
    )
    if features.kind == "word2vec":
        feature_seconds += 8e-7 * (
            np.clip(_WORD2VEC_MIN_BYTES, train_bytes, 10 * train_bytes) if features.epochs == "auto" else train_bytes
        )
    return feature_seconds


def _estimate_classifier_seconds(
    features: Features, classifier: Classifier, row_count: int, nonzero_count: float
) -> float:
    reference_seconds, exponent = classifier.time_complexity
    relative_nonzero_count, relative_row_count = (
        nonzero_count / _REFERENCE_NONZERO_COUNT,
        row_count / _REFERENCE_ROW_COUNT,
    )
    if features.kind == "word2vec":
        relative_nonzero_count = min(relative_nonzero_count, 0.3 * relative_row_count)
    if classifier.has_kernel_matrix:  # it is quadratic in the rows even where texts are short
        relative_nonzero_count = max(relative_nonzero_count, 0.3 * relative_row_count)
    return float(reference_seconds * relative_nonzero_count * relative_row_count ** (exponent - 1))


def _estimate_kernel_gb(row_count: int, working_set_fraction: float) -> float:
    """The working set is all rows of a small corpus, and `working_set_fraction` of a large one."""
    return 8e-9 * max(min(row_count, 11_000), row_count * working_set_fraction) ** 2


def _estimate_nonzero_count(features: Features, text_bytes: np.ndarray) -> float:
    if features.with_characters:
        return sum(_estimate_nonzero_count(part, text_bytes) for part in features.split_parts())
    if features.kind == "word2vec":
        return 100.0 * len(text_bytes)
    if features.cleaning.tokens == "characters":  # character n-grams repeat within a long text
        return float(np.minimum(3.5 * text_bytes, 12 * text_bytes**0.73).sum())
    min_n, max_n = features.ngrams
    return float(0.065 * (1 if features.cleaning.stop_words else 1.8) * (max_n - min_n + 1) * text_bytes.sum())
