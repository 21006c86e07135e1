"""The reader for a user's files, frames and Hub datasets."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from fnd.data.corpus import LABEL_COLUMN, PART_COLUMN, CorpusInfo
from fnd.data.drop_reasons import DropReason
from fnd.data.readers import columns
from fnd.data.readers.decoding import Decoder
from fnd.data.readers.discovery import find_file_shards
from fnd.data.readers.files import get_file_size, get_uncompressed_name
from fnd.data.readers.hub import HUB_PREFIX, check_label_polarity, load_hub_dataset
from fnd.data.readers.labels import UNLABELLED_VALUES, LabelMapper, normalize_values
from fnd.data.readers.parts import RAW_LABEL_COLUMN, assign_parts
from fnd.data.readers.shards import Shard, create_frame_shards
from fnd.data.readers.tables import concatenate_batches
from fnd.data.reading import Reading
from fnd.errors import InputError, format_argument, format_command
from fnd.logging_utils import logger
from fnd.memory import get_memory_limit

_MIN_MEMORY_TO_FILE_SIZE_RATIO = 4  # for loading and the duplicate search


class CustomReader:
    """Reads a path or glob pattern, `hf:OWNER/NAME`, a frame, or a mapping from parts to frames.

    The text columns are detected with the first batch. A test set is given the `classes` of its corpus, and has no parts.
    """

    def __init__(self, source: Any, reading: Reading, name: str | None = None, classes: tuple[str, ...] = ()) -> None:
        self.text_columns: tuple[str, ...] = ()
        self._reading, self._classes, self._decoder = reading, classes, Decoder(reading.encoding)
        self._revision, self._dropped_document_count = None, 0
        self._classes_by_finer_label: dict[str, str] = {}
        if not isinstance(source, str):
            self.name = self._source_name = name or "data"
            self._shards = create_frame_shards(self.name, source, reading)
            self._description = "Your own data, given in Python"
        elif source.startswith(HUB_PREFIX):
            self.name, self._source_name = name or source.removeprefix(HUB_PREFIX), source
            splits, self._revision = load_hub_dataset(source, reading.revision)
            self._shards = create_frame_shards(source, splits, reading)
            self._description = f"From the Hugging Face Hub, {source}"
        else:
            path = Path(source).expanduser()
            self.name = name or _derive_corpus_name(path)
            self._source_name = path.name or self.name
            self._shards, self._dropped_document_count = find_file_shards(path, reading, self._decoder)
            self._description = f"Your own {'files' if len(self._shards) > 1 else 'file'}, {self._source_name}"
        self._mapper = LabelMapper(self._source_name, reading)

    def read_batches(self, is_streaming: bool) -> Iterator[pl.DataFrame]:
        """Yield the fields with each row's class and part.

        A stream detects its columns from each shard's first batch, and ignores any split. Otherwise there is one batch,
        because the parts can be validated only on all rows.
        """
        size_bytes = sum(get_file_size(path) for shard in self._shards for path in shard.paths)
        if not is_streaming and _MIN_MEMORY_TO_FILE_SIZE_RATIO * size_bytes > get_memory_limit():
            raise InputError(
                f"{self._source_name} is too large for {get_memory_limit() / 1e9:.0f} GB of memory. Use a subset, or "
                f"{format_command('stream')}."
            )
        is_test_set, split_clauses = bool(self._classes), list[str]()
        if is_streaming:
            yield from self._read_shards(is_streaming)
        else:
            table = concatenate_batches(self._read_shards(is_streaming))
            if not is_test_set:
                table, split_clauses = assign_parts(self._source_name, table, self.text_columns)
            yield table.drop(RAW_LABEL_COLUMN)
        clauses = [
            f"text from {' + '.join(self.text_columns)}",
            self._mapper.describe_counts(self._classes),
            *split_clauses,
            *self._decoder.describe_encodings(),
            *([f"revision {self._revision}"] if self._revision else []),
        ]
        logger.info(f"{self._source_name}: {'; '.join(clauses)}")

    def create_info(self) -> CorpusInfo:
        """Return the corpus's record, without class counts. All batches must have been read."""
        checksum_keys = [Path(shard.name).name for shard in self._shards]
        if len(set(checksum_keys)) < len(checksum_keys):
            checksum_keys = [f"{index}/{key}" for index, key in enumerate(checksum_keys)]
        drop_count = self._mapper.unmapped_row_count + self._mapper.unlabelled_row_count + self._dropped_document_count
        return CorpusInfo(
            name=self.name,
            description=self._description,
            credit="Not stated",
            edition="own",
            classes=self._classes,
            class_counts={},
            checksums={key: shard.compute_checksum() for key, shard in zip(checksum_keys, self._shards, strict=True)},
            unread={DropReason.OTHER_LABEL: drop_count} if drop_count else {},
            revision=self._revision,
        )

    def _read_shards(self, is_streaming: bool) -> Iterator[pl.DataFrame]:
        has_train_part = any(shard.part == "train" for shard in self._shards)
        for shard in list(self._shards):
            yield from self._read_shard(shard, is_streaming, is_held_out=has_train_part and shard.part != "train")
        check_label_polarity(self._source_name, self._shards[0].dataset_name, self._mapper, self._reading)
        self._classes = self._mapper.resolve_classes(self._classes)

    def _read_shard(self, shard: Shard, is_streaming: bool, is_held_out: bool) -> Iterator[pl.DataFrame]:
        """Yield a shard's batches. One that `is_held_out` is passed over if it is unlabelled."""
        batches = shard.read_batches()
        first_batch = next(batches) if is_streaming else concatenate_batches(batches)
        if first_batch.is_empty() and shard.part in ("train", "test"):
            raise InputError(f"{shard.name}: the {shard.part} part has no rows. Add its rows, or remove the part.")
        if shard.label:
            label_column = columns.find_redundant_label_column(first_batch)
        elif not (label_column := columns.find_label_column(shard.name, first_batch, self._reading, is_held_out)):
            logger.warning(f"{shard.name} is not used, because it has no label column.")
            self._shards.remove(shard)
            return
        self._detect_text_columns(shard, first_batch, label_column)
        self._mapper.origins.add("the names of its files" if shard.label else f"the column {label_column!r}")
        uses_booleans = bool(shard.label) or columns.has_boolean_class_labels(first_batch[str(label_column)])
        required_columns = list(filter(None, (*self.text_columns, label_column)))
        for batch in chain([first_batch], batches):
            batch = batch.with_columns(pl.lit("").alias(name) for name in required_columns if name not in batch)
            labels = pl.repeat(shard.label, len(batch), eager=True) if shard.label else batch[str(label_column)]
            if shard.label and label_column:
                self._check_single_class(shard, batch[label_column])
            if is_held_out and set(labels.unique()) <= UNLABELLED_VALUES - self._mapper.classes_by_label.keys():
                labels = labels.clear(len(labels))
            classes = self._mapper.map_labels(labels, uses_booleans, shard.class_label_names.get(str(label_column), ()))
            yield batch.drop(label_column or []).with_columns(
                classes.alias(LABEL_COLUMN),
                pl.lit(shard.part, pl.String).alias(PART_COLUMN),
                labels.alias(RAW_LABEL_COLUMN),
            )

    def _detect_text_columns(self, shard: Shard, table: pl.DataFrame, label_column: str | None) -> None:
        text_columns = columns.find_text_columns(shard.name, table, self._reading, label_column)
        if label_column in text_columns:
            raise InputError(f"{shard.name}: the column {label_column!r} cannot be both the label and the text.")
        if self.text_columns not in ((), text_columns):
            raise InputError(
                f"{shard.name} has its text in {' + '.join(text_columns)}, and {self._shards[0].name} in "
                f"{' + '.join(self.text_columns)}. Use the same columns in both, or {format_argument('text')}."
            )
        self.text_columns = text_columns

    def _check_single_class(self, shard: Shard, column: pl.Series) -> None:
        """Raise `InputError` unless the label column of a shard that is named for a class repeats or refines it."""
        class_name = self._mapper.classes_by_label.get(str(shard.label), str(shard.label))
        for value in sorted(set(normalize_values(column.unique())) - {""}):
            value_class = self._mapper.classes_by_label.get(value, class_name)
            if self._classes_by_finer_label.setdefault(value, value_class) != class_name:
                raise InputError(
                    f"{shard.name} is named for one class, but its column {column.name!r} has {value!r}, which belongs "
                    f"to another. To use the column, pass {format_argument('label', column.name)}."
                )


def _derive_corpus_name(path: Path) -> str:
    """Return a directory's name, or a file's stem without wildcards, or else the name of the nearest directory."""
    stems = (get_uncompressed_name(path).stem, *reversed(path.resolve().parent.parts))
    names = (re.sub(r"\*+[_ -]?", "", stem).strip("_-. ") for stem in stems)
    return path.resolve().name if path.is_dir() else next(filter(None, names))
