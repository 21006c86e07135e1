"""The exceptions that fnd raises, and the wording of their messages for the command line and for Python."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from numbers import Real

_IS_COMMAND_LINE = ContextVar("is_command_line", default=False)
_SINGULAR_FLAGS = {"datasets": "dataset", "models": "model", "protocols": "protocol", "test_sets": "test-set"}
_READING_FIELDS = (
    "text",
    "label",
    "fake",
    "real",
    "encoding",
    "multiclass",
    "revision",
    "train_split",
    "valid_split",
    "test_split",
)
_API_FUNCTIONS = {"report": "build_report", "predict": "load_model", "serve": "serve_model"}


class InputError(ValueError):
    """The user's input is invalid. The message gives the cause and the remedy."""


class UnavailableError(InputError):
    """A valid corpus, model or protocol cannot be used here. A run skips its cells, with the message as the reason."""


def create_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `choices`, with the closest match as a suggestion."""
    names = list(choices)
    hint = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, names, n=1))
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def get_entry[T](kind: str, name: str, catalog: Mapping[str, T]) -> T:
    """Return `catalog[name]`, or raise an `InputError` that lists the names of this `kind`."""
    if name not in catalog:
        raise create_unknown_name_error(kind, name, catalog)
    return catalog[name]


@contextmanager
def use_command_line_names() -> Iterator[None]:
    """Make `format_argument` and `format_command` name flags and commands instead of arguments and functions."""
    token = _IS_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _IS_COMMAND_LINE.reset(token)


def get_flag_name(argument: str) -> str:
    """Return the command-line flag of an argument of the Python API."""
    return "--" + _SINGULAR_FLAGS.get(argument, argument).replace("_", "-")


def format_argument(name: str, value: object = None) -> str:
    """Name an argument, with its `value` if one is given, as the caller would write it.

    Returns:
        `--train-rows 100` under the command line, and "`train_rows=100`" otherwise.
    """
    if _IS_COMMAND_LINE.get():
        return get_flag_name(name) + ("" if value is None else f" {shlex.quote(str(value))}")
    if value is None:
        return f"`reading.{name}`" if name in _READING_FIELDS else f"`{name}`"
    assignment = f"{name}={value if isinstance(value, int | float) else str(value)!r}"
    return f"`fnd.Reading({assignment})`" if name in _READING_FIELDS else f"`{assignment}`"


def format_command(name: str) -> str:
    """Name a command under the command line, and its function otherwise."""
    return f"`fnd {name}`" if _IS_COMMAND_LINE.get() else f"`fnd.{_API_FUNCTIONS.get(name, name)}`"


def require_positive_number(name: str, value: float) -> float:
    """Return `value`. Raises `InputError`, which names the argument `name`, unless it is a finite number above 0."""
    if not (isinstance(value, Real) and 0 < value < math.inf):
        raise InputError(f"{format_argument(name)} must be a number above 0, not {value!r}.")
    return value
