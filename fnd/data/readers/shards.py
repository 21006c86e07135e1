"""The units in which a user's corpus is read, and those of frames and Hub splits."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from fnd.data.readers.files import FilePath
from fnd.data.readers.layout import convert_to_string_frame, normalize_column_name
from fnd.data.readers.names import parse_parts
from fnd.data.readers.tables import BATCH_SIZE
from fnd.data.reading import Reading
from fnd.errors import InputError, create_unknown_name_error, format_argument
from fnd.logging_utils import logger


@dataclass(frozen=True)
class Shard:
    """A table, a directory of documents, a frame or a Hub split.

    Its name or a rule may give all its rows a `label` or a `part`. A `datasets.Dataset` records a `dataset_name`, and
    `class_label_names` for each `ClassLabel` column.
    """

    name: str
    read_batches: Callable[[], Iterator[pl.DataFrame]]
    paths: tuple[FilePath, ...] = ()
    label: str | None = None
    part: str | None = None
    class_label_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    dataset_name: str = ""

    def compute_checksum(self) -> str:
        """Return the SHA-256 of its concatenated files, or of its rows if it has no files."""
        digest = hashlib.sha256()
        for path in self.paths:
            with path.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)  # type: ignore[call-overload]
        for batch in () if self.paths else self.read_batches():
            digest.update(batch.write_csv().encode())
        return digest.hexdigest()


def create_frame_shards(source_name: str, frames: Any, reading: Reading) -> list[Shard]:
    """Return the shards of `frames`: a frame or a `datasets.Dataset`, or a mapping from split names to those."""
    if not isinstance(frames, Mapping):
        return [_create_frame_shard(source_name, frames, None)]
    frames = {str(name): frame for name, frame in frames.items()}
    requested_names = {"train": reading.train_split, "valid": reading.valid_split, "test": reading.test_split}
    parts = {
        name: part
        for name, part in zip(frames, parse_parts(list(frames)), strict=True)
        if (part or len(frames) == 1) and not requested_names.get(str(part))
    }
    parts |= {name: part for part, name in requested_names.items() if name}
    if unknown_names := parts.keys() - frames.keys():
        raise create_unknown_name_error("split", min(unknown_names), frames)
    if len(frames) != 1 and "train" not in parts.values():
        raise InputError(
            f"{source_name} has no train part among {list(frames)}. Select one with {format_argument('train_split')}."
        )
    if unused_names := [name for name in frames if name not in parts]:
        logger.warning(f"{source_name}: not used, because they are assigned to no part: {', '.join(unused_names)}.")
    return [_create_frame_shard(f"{source_name}, {name}", frames[name], part) for name, part in parts.items()]


def _create_frame_shard(name: str, frame: Any, part: str | None) -> Shard:
    import datasets
    import pandas

    label_names, dataset_name = {}, ""
    if isinstance(frame, datasets.Dataset):
        label_names = {
            key: value.names for key, value in frame.features.items() if isinstance(value, datasets.ClassLabel)
        }
        frame, dataset_name = frame.with_format("arrow"), frame.info.dataset_name or ""
    elif isinstance(frame, pandas.DataFrame):
        if not frame.columns.map(str).is_unique:
            raise InputError(f"{name} has two columns with the same name. Rename one.")
        frame = pl.from_pandas(frame.astype("string"))  # a column of objects may mix types
    else:
        frame = frame.lazy().collect()

    def read_batches() -> Iterator[pl.DataFrame]:
        for start_index in range(0, max(1, len(frame)), BATCH_SIZE):
            batch = pl.DataFrame(frame[start_index : start_index + BATCH_SIZE])
            named_labels = (
                batch[key].replace_strict(dict(enumerate(names)), default=None) for key, names in label_names.items()
            )
            yield convert_to_string_frame(name, batch.with_columns(named_labels))

    class_label_names = {normalize_column_name(column): names for column, names in label_names.items()}
    return Shard(name, read_batches, part=part, class_label_names=class_label_names, dataset_name=dataset_name)
