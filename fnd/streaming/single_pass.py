"""Training in one pass over rows on disk, for a paper's streaming claim."""

import json
import math
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.data.splits.split import Split
from fnd.features.config import Cleaning
from fnd.features.hashing import HashedNgramVectorizer
from fnd.runner.profiling import MemoryMonitor
from fnd.storage.claim_measurements import StreamingMeasurement
from fnd.streaming.prequential import MAX_BATCH_SIZE

_TRAIN_FILE_NAME, _TEST_FILE_NAME = "train.jsonl", "test.jsonl"


def write_stream_files(split: Split, seed: int, directory: Path) -> None:
    """Write the input of `measure_single_pass`. The train rows are shuffled, since a corpus may be sorted by class."""
    split.train.sample(fraction=1, shuffle=True, seed=seed).write_ndjson(directory / _TRAIN_FILE_NAME)
    split.test.write_ndjson(directory / _TEST_FILE_NAME)


def measure_single_pass(
    cleaning: Cleaning, estimator: Any, directory: Path, train_row_count: int
) -> StreamingMeasurement:
    """Update `estimator` once with each batch of the train rows in `directory`, and then predict the test rows.

    The n-grams are hashed, because a vocabulary and document frequencies would need a pass of their own.
    """
    vectorizer = HashedNgramVectorizer(cleaning)
    vectorizer.transform(["dictionaries"])  # loads the stop words before the memory is measured
    memory_monitor, text_bytes, halfway_memory_mb = MemoryMonitor(), 0, 0.0
    halfway_batch_index = math.ceil(train_row_count / MAX_BATCH_SIZE / 2) - 1
    for batch_index, batch in enumerate(_read_batches(directory / _TRAIN_FILE_NAME)):
        texts = batch["text"]
        estimator.partial_fit(vectorizer.transform(texts), batch["label"], classes=range(FAKE_NEWS_LABELS.class_count))
        text_bytes += sum(len(text.encode()) for text in texts)
        if batch_index == halfway_batch_index:
            halfway_memory_mb = memory_monitor.get_peak_mb()
    peak_memory_mb = memory_monitor.get_peak_mb()
    misclassified_rows: set[int] = set()
    for batch in _read_batches(directory / _TEST_FILE_NAME):
        is_misclassified = estimator.predict(vectorizer.transform(batch["text"])) != batch["label"]
        misclassified_rows.update(np.compress(is_misclassified, batch["row"]).tolist())
    return StreamingMeasurement(
        batch_size=MAX_BATCH_SIZE,
        text_mb=text_bytes / 1e6,
        peak_memory_mb=peak_memory_mb,
        halfway_memory_mb=halfway_memory_mb,
        misclassified_rows=tuple(sorted(misclassified_rows)),
    )


def _read_batches(path: Path) -> Iterator[dict[str, list[Any]]]:
    """Yield the columns of `MAX_BATCH_SIZE` rows at a time. Unlike a table reader, this buffers no further rows."""
    with path.open("rb") as file:
        for rows in batched(map(json.loads, file), MAX_BATCH_SIZE, strict=False):
            yield {column: [row[column] for row in rows] for column in ("row", "text", "label")}
