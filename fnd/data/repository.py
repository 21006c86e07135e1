"""Loading corpora by name, by path or from frames, each once per run."""

import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from fnd.data.catalog import CORPORA
from fnd.data.corpus import Corpus, build_corpus
from fnd.data.readers.builtin import BuiltInReader
from fnd.data.readers.custom import CustomReader
from fnd.data.readers.discovery import list_files
from fnd.data.readers.hub import HUB_PREFIX
from fnd.data.readers.tables import concatenate_batches
from fnd.data.reading import Reading
from fnd.errors import InputError, UnavailableError, create_unknown_name_error, format_argument
from fnd.file_utils import check_path_arguments
from fnd.logging_utils import logger

if TYPE_CHECKING:
    from fnd.data.splits.splitter import Splitter

DatasetInput = Any  # a name, a path, a pandas or polars frame, a `datasets.Dataset`, or a mapping from parts to frames

_FRAME_TYPES = "a pandas or polars frame or a datasets.Dataset"


def check_dataset(name: str) -> None:
    """Raise `InputError` unless `name` is a built-in corpus, a Hub dataset or an existing path. Nothing is loaded."""
    path = Path(name).expanduser()
    if name in CORPORA or name.startswith(HUB_PREFIX) or (name and (path.exists() or list_files(path))):
        return
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"The file or directory {name} does not exist. Check the path.")
    raise create_unknown_name_error("dataset", name, CORPORA)


def check_dataset_type(dataset: object, argument_name: str) -> None:
    """Raise an `InputError` that names the caller's argument, unless `dataset` is a `DatasetInput`."""
    if isinstance(dataset, str | os.PathLike):
        return
    argument = format_argument(argument_name)
    if isinstance(dataset, Mapping):
        for part, frame in dataset.items():
            if not _is_frame(frame):
                raise InputError(f"The part {part!r} of {argument} must be {_FRAME_TYPES}, not {type(frame).__name__}.")
    elif not _is_frame(dataset):
        raise InputError(
            f"{argument} must be a corpus name, a path, {_FRAME_TYPES}, or a mapping from parts to frames, not "
            f"{type(dataset).__name__}."
        )


def _is_frame(value: object) -> bool:
    """Return whether `value` is a pandas frame, an eager or lazy polars frame, or a `datasets.Dataset`."""
    import datasets
    import pandas

    return isinstance(value, datasets.Dataset | pandas.DataFrame | pl.DataFrame | pl.LazyFrame)


def create_reader(
    dataset: DatasetInput, data_dir: str | Path | None = None, reading: Reading | None = None, name: str | None = None
) -> BuiltInReader | CustomReader:
    """Return a reader for `dataset`, whose files are located or downloaded but not yet read.

    `name` is the name of a user's corpus. The other arguments and the errors are those of `load_corpus`.
    """
    check_dataset_type(dataset, "dataset")
    if isinstance(dataset, str | os.PathLike):
        dataset = os.fspath(dataset)
        check_dataset(dataset)
        if dataset in CORPORA:
            return BuiltInReader(dataset, data_dir)
    return CustomReader(dataset, reading or Reading(), name)


def load_corpus(
    name: DatasetInput, data_dir: str | Path | None = None, reading: Reading | None = None, *, called: str | None = None
) -> Corpus:
    """Load a built-in corpus or your own data, without dropping any row.

    Args:
        name: A built-in corpus's name, a path or glob pattern, `hf:OWNER/NAME`, a pandas or polars frame, a
            `datasets.Dataset`, or a mapping from parts to frames.
        data_dir: The directory that is searched for a built-in corpus before it is downloaded. The default is
            `FND_DATA`.
        reading: The columns, labels and encoding of your own data.
        called: The name of your own data in results. By default it is derived from `name`.

    Returns:
        The corpus, with its rows as a polars `frame` and as a `datasets.Dataset` in `rows`.

    Raises:
        InputError: `name` has an unsupported type or is unavailable, or the data is malformed or ambiguous.
    """
    check_path_arguments(data_dir=data_dir)
    check_dataset_type(name, "name")
    corpus = _read_corpus(create_reader(name, data_dir, reading, called))
    if empty_classes := [class_name for class_name, row_count in corpus.info.class_counts.items() if not row_count]:
        raise InputError(
            f"{corpus.info.name} has no {' and no '.join(empty_classes)} rows (row counts: {corpus.info.class_counts}). "
            "A benchmark needs every class."
        )
    return corpus


def _read_corpus(reader: BuiltInReader | CustomReader) -> Corpus:
    table = concatenate_batches(reader.read_batches(is_streaming=False))
    return build_corpus(table, reader.text_columns, reader.create_info)


class CorpusRepository:
    """Caches each corpus, and its splitter for each split seed.

    Args:
        data_dir: The directory that is searched for built-in corpora.
        in_memory_corpora: Corpora that are already loaded, by name.
    """

    def __init__(self, data_dir: str | Path | None, in_memory_corpora: Mapping[str, Corpus] | None = None) -> None:
        self.data_dir = data_dir
        self.corpora: dict[Hashable, Corpus] = {}
        self._in_memory_corpora = in_memory_corpora or {}
        self._unavailable_reasons: dict[str, str] = {}
        self._splitters: dict[tuple[str, int], Splitter] = {}

    def check_name(self, name: str) -> None:
        """Raise `InputError` if `name` identifies no corpus. Nothing is loaded."""
        if name not in self._in_memory_corpora:
            check_dataset(name)

    def get_corpus(self, name: str, reading: Reading) -> Corpus:
        """Return a corpus, or raise `UnavailableError`. If its `info.name` is in use, it gets a numeric suffix."""
        if name in self._unavailable_reasons:
            raise UnavailableError(self._unavailable_reasons[name])
        if (name, reading) not in self.corpora:
            try:
                corpus = self._in_memory_corpora.get(name) or load_corpus(name, self.data_dir, reading)
            except UnavailableError as error:
                self._unavailable_reasons[name] = str(error)
                raise
            self._add_corpus((name, reading), corpus)
        return self.corpora[name, reading]

    def get_test_sets(self, paths: Sequence[str], corpus: Corpus, reading: Reading) -> list[Corpus]:
        """Return `get_test_set` of each of `paths`. Files with the same stem are named with their parent directory."""
        files = {path: Path(path).expanduser().absolute() for path in paths if not path.startswith(HUB_PREFIX)}
        stem_counts = Counter(file.stem for file in files.values())
        names = {path: f"{file.parent.name}/{file.stem}" for path, file in files.items() if stem_counts[file.stem] > 1}
        return [self.get_test_set(path, corpus, reading, names.get(path)) for path in dict.fromkeys(paths)]

    def get_test_set(self, path: str, corpus: Corpus, reading: Reading, name: str | None = None) -> Corpus:
        """Return the labelled rows at `path` with the classes of `corpus`, of which some may be absent."""
        classes = corpus.info.classes
        if (key := (path, reading, classes)) not in self.corpora:
            if not path.startswith(HUB_PREFIX) and not list_files(Path(path).expanduser()):
                raise InputError(f"The test set {path} does not exist. Check the path.")
            reading = reading.model_copy(update={"files": (), "multiclass": len(classes) > 2})
            test_set = _read_corpus(CustomReader(path, reading, name, classes))
            if not any(test_set.info.class_counts.values()):
                raise InputError(
                    f"The test set {path} has no row of the classes {', '.join(classes)}. Check its labels."
                )
            self._add_corpus(key, test_set)
        return self.corpora[key]

    def log_unavailable_corpora(self) -> None:
        """Log the reason and the remedy for each corpus that could not be loaded."""
        for reason in dict.fromkeys(self._unavailable_reasons.values()):
            logger.warning(reason)

    def get_splitter(self, name: str, reading: Reading, seed: int) -> Splitter:
        """Return the corpus's splitter for the split seed `seed`, so that its duplicate search runs only once."""
        from fnd.data.splits.splitter import Splitter  # it imports scipy, which loading a corpus does not need

        corpus = self.get_corpus(name, reading)
        return self._splitters.setdefault((corpus.info.name, seed), Splitter(corpus, seed))

    def _add_corpus(self, key: Hashable, corpus: Corpus) -> None:
        used_names = {other.info.name for other in self.corpora.values()}
        unique_name, suffix_number = corpus.info.name, 2
        while unique_name in used_names:
            unique_name = f"{corpus.info.name} ({suffix_number})"
            suffix_number += 1
        self.corpora[key] = replace(corpus, info=corpus.info.model_copy(update={"name": unique_name}))
