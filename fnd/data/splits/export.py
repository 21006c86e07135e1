"""Splits for models that run outside fnd: row IDs, JSON Lines files and Hugging Face datasets."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import xxhash

from fnd.data.duplicates.search import compute_digests
from fnd.data.splits.split import Split
from fnd.file_utils import write_atomically

if TYPE_CHECKING:
    from datasets import DatasetDict

_HUGGING_FACE_PARTS = {"train": "train", "valid": "validation", "test": "test"}


def create_row_ids(split: Split, part: str) -> pl.Series:
    """Return an ID for each row of `part`, which no row of another split or of a reordered file has."""
    prefix = f"s{split.split_id[:10]}-{part}-"
    if part == "test":  # a row's index in the stratified order would reveal its label
        return (prefix + "r" + _rank_test_rows(split).cast(pl.String)).alias("id")
    return (prefix + pl.int_range(len(split.parts[part]), eager=True).cast(pl.String)).alias("id")


def export_split(split: Split, output_directory: Path) -> None:
    """Write each part as JSON Lines, which no spreadsheet alters, and the split's record as `split.json`.

    A test row has only an ID and a text, in an order that does not depend on the labels. Its `row` is omitted, since
    many corpora are sorted by class.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    for part_name, part in split.parts.items():
        class_names = pl.Series(split.label_schema.names).gather(part["label"])
        rows = part.select(create_row_ids(split, part_name), "row", "text", label=class_names)
        if part_name == "test":
            rows = rows.select("id", "text").sort(_rank_test_rows(split))
        with write_atomically(output_directory / f"{part_name}.jsonl") as temporary_path:
            rows.write_ndjson(temporary_path)
    (output_directory / "split.json").write_text(json.dumps(split.info.model_dump(), indent=1) + "\n", encoding="utf-8")


def convert_to_dataset_dict(split: Split) -> "DatasetDict":
    """Return the parts with the columns `id`, `row`, `text` and `label`, in the row order of `split`."""
    from datasets import ClassLabel, Dataset, DatasetDict, DatasetInfo, Features

    def convert_part(part_name: str, part: pl.DataFrame) -> Dataset:
        table = part.select(create_row_ids(split, part_name), "row", "text", "label").to_arrow()
        features = Features.from_arrow_schema(table.schema)
        features["label"] = ClassLabel(names=list(split.label_schema.names))
        # Without a fingerprint, datasets would pickle the whole table to compute one.
        fingerprint = f"{split.split_id}-{part_name}-{xxhash.xxh3_64_hexdigest(part['row'].to_numpy().tobytes())}"
        return Dataset(table, info=DatasetInfo(features=features, description=split.split_id), fingerprint=fingerprint)

    return DatasetDict(
        {_HUGGING_FACE_PARTS[part_name]: convert_part(part_name, part) for part_name, part in split.parts.items()}
    )


def _rank_test_rows(split: Split) -> pl.Series:
    """Rank the test rows from 0 by the hashes of their texts, and equal texts at random."""
    tie_breakers = np.random.default_rng(int(split.split_id, 16)).permutation(len(split.test))
    return pl.Series(np.lexsort((tie_breakers, compute_digests(split.test["text"]))).argsort())
