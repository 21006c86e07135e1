"""Normalising the arguments of the Python API, and writing them as a command line."""

import os
import shlex
from collections.abc import Iterator, KeysView, Mapping, Sequence
from pathlib import Path
from typing import Any

from fnd.config import translate_validation_errors
from fnd.data.catalog import CORPORA
from fnd.data.corpus import Corpus
from fnd.data.reading import Reading
from fnd.data.repository import CorpusRepository, DatasetInput, check_dataset_type, load_corpus
from fnd.errors import InputError, format_argument, get_flag_name
from fnd.experiments.suite import SplitSettings


def convert_to_list(value: Any) -> list[Any]:
    """Return the items of a collection or an iterator, or else `[value]`. Paths become strings."""
    items = value if isinstance(value, list | tuple | set | frozenset | Iterator | KeysView) else [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]


def create_repository(
    datasets: DatasetInput, reading: Reading | None, data_dir: str | Path | None, argument_name: str = "datasets"
) -> tuple[list[str], CorpusRepository]:
    """Return a distinct name for each dataset, and a repository that has the frames and corpora among them.

    Raises:
        InputError: A dataset has an unsupported type. The message names `argument_name`.
    """
    names, in_memory_corpora = [], dict[str, Corpus]()
    for dataset in convert_to_list(datasets):
        name = dataset
        if not isinstance(dataset, Corpus):
            check_dataset_type(dataset, argument_name)
        if not isinstance(dataset, str):
            corpus = dataset if isinstance(dataset, Corpus) else load_corpus(dataset, reading=reading)
            name = corpus.info.name
            while name in in_memory_corpora or (corpus.info.edition == "own" and name in CORPORA):
                name += "'"
            in_memory_corpora[name] = corpus
        names.append(name)
    return list(dict.fromkeys(names)), CorpusRepository(data_dir, in_memory_corpora)


def create_split_settings(dataset_names: Sequence[str], **settings: Any) -> SplitSettings:
    """Validate the arguments that determine splits. One that is None or empty gets its default."""
    if not dataset_names:
        raise InputError(f"Name a corpus with {format_argument('datasets')}.")
    with translate_validation_errors("Bad settings"):
        return SplitSettings(
            datasets=tuple(dataset_names),
            **{name: value for name, value in settings.items() if value not in (None, [])},
        )


def format_command_line(positional_arguments: Sequence[str | Path | None], arguments: Mapping[str, Any]) -> str:
    """Return the command line that repeats a run.

    Args:
        positional_arguments: The subcommand and its operands. Those that are None are omitted.
        arguments: The API's keyword arguments, without the data and output directories. None and False are omitted.
    """
    command = ["fnd", *(str(argument) for argument in positional_arguments if argument)]
    for name, values in arguments.items():
        if name == "files":  # the rules of a `Reading` have no flag
            continue
        for value in values if isinstance(values, list | tuple) else [values]:
            if value is True:
                command.append(get_flag_name(name))
            elif value is not None and value is not False:
                command += [get_flag_name(name), str(value["name"] if isinstance(value, dict) else value)]
    return shlex.join(command)
