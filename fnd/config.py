"""Reading TOML configuration files, and validating settings with pydantic."""

import re
import tomllib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from fnd.errors import InputError, format_argument, get_entry

_PACKAGE_DIRECTORY = Path(__file__).parent
# pydantic's messages for these error types name Python types, not TOML syntax.
_MESSAGES_BY_ERROR_TYPE = {
    "tuple_type": "write a list in square brackets",
    "model_type": "write a table, as in { key = value }",
    "dict_type": "write a table, as in { key = value }",
}


class ConstructorError(InputError):
    """A public model's constructor got invalid arguments. `args` are the model's name and the description."""

    def __str__(self) -> str:
        model_name, description = self.args
        return f"Bad argument to {model_name}: {description}"


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys, with a suggestion."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    context = {"key": str(key), "message": cls._describe_unknown_key(str(key))}
                    raise PydanticCustomError("unknown_key", "{message}", context)
        return values

    @classmethod
    def _describe_unknown_key(cls, key: str) -> str:
        field_types = {name: field.annotation for name, field in cls.model_fields.items() if not field.exclude}
        nested_keys = [
            f"{name}.{key}"
            for name, field_type in field_types.items()
            if key in getattr(field_type, "model_fields", ())
        ]
        suggestions = nested_keys or get_close_matches(key, field_types)
        hint = f" Did you mean {suggestions[0]}?" if suggestions else ""
        return f"no such key.{hint} The keys here are {', '.join(field_types)}"


def list_builtin_files(kind: str) -> dict[str, Path]:
    """Return the built-in TOML files of `kind`, `suite` or `paper`, by name."""
    # They are next to the package in a checkout, and inside it in a wheel.
    directories = [root / "benchmarks" / f"{kind}s" for root in (_PACKAGE_DIRECTORY.parent, _PACKAGE_DIRECTORY)]
    return {path.stem: path for directory in directories for path in sorted(directory.glob("*.toml"))}


def find_config_file(kind: str, name: str | Path) -> Path:
    """Return the path of a TOML file.

    Args:
        kind: `suite` or `paper`.
        name: The name of a built-in file, or a path that ends in `.toml`.

    Raises:
        InputError: There is no such file.
    """
    path = Path(name)
    if path.suffix.lower() != ".toml":
        if path.is_file() and str(name) not in list_builtin_files(kind):  # as when a shell expands a pattern
            raise InputError(
                f"{name} is not a {kind} file, whose name ends in .toml. If it is data, pass it as a dataset, and put "
                f"a pattern in quotation marks: {format_argument('datasets', 'news_*.csv')}."
            )
        return get_entry(kind, str(name), list_builtin_files(kind))
    if not path.is_file():
        raise InputError(f"The {kind} file {name} does not exist. Check the path.")
    return path


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, which may have a byte-order mark. Raise `InputError` if it is malformed."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error


def resolve_relative_path(config_path: Path, value: Any, reserved_names: Container[str] = ()) -> Any:
    """Resolve `value` against the directory of `config_path` if it is a path, and otherwise return it unchanged.

    A string is a path if it has an extension or several components, or exists. `hf:` names and `reserved_names`
    are never paths.
    """
    if not isinstance(value, str) or value.startswith("hf:") or value in reserved_names:
        return value
    path = config_path.parent / Path(value).expanduser()
    return str(path) if path.suffix or path.exists() or len(Path(value).parts) > 1 else value


def merge_tables(defaults: Any, overrides: Any) -> Any:
    """Merge nested dicts recursively. Any other value in `overrides` replaces its default."""
    if not (isinstance(defaults, dict) and isinstance(overrides, dict)):
        return overrides
    return defaults | {key: merge_tables(defaults.get(key), value) for key, value in overrides.items()}


def unflatten_keys(flat_table: dict[str, Any], separator: str = ".") -> dict[str, Any]:
    """Convert keys such as `cleaning.stem` to nested tables."""
    nested_table: dict[str, Any] = {}
    for key, value in flat_table.items():
        for segment in reversed(key.split(separator)):
            value = {segment: value}
        nested_table = merge_tables(nested_table, value)
    return nested_table


@contextmanager
def translate_validation_errors(source: str | Path, implicit_prefix: str = "") -> Iterator[None]:
    """Convert a failed validation to one `InputError` that names `source` and the invalid keys.

    Args:
        source: The file, or another description of where the settings came from.
        implicit_prefix: A regular expression for a prefix of the keys that the user did not write. It is removed.
    """
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{source}: {format_validation_error(error, implicit_prefix)}") from error
    except ConstructorError as error:  # fnd called the constructor, so `source` is what the user wrote
        _, description = error.args
        raise InputError(f"{source}: {description}") from error


def format_validation_error(error: ValidationError, implicit_prefix: str = "") -> str:
    """Describe each distinct failure as `KEY: MESSAGE`, without the keys' `implicit_prefix` (a regular expression)."""
    failures = [failure for failure in error.errors() if not _is_secondary_failure(failure)]
    return "; ".join(dict.fromkeys(_format_failure(failure, implicit_prefix) for failure in failures))


def _is_secondary_failure(failure: ErrorDetails) -> bool:
    # pydantic also reports a list as too short when it has rejected the list's items.
    return bool(failure["type"] == "too_short" and len(failure["input"]) >= failure["ctx"]["min_length"])


def _format_failure(failure: ErrorDetails, implicit_prefix: str) -> str:
    error_type, segments = failure["type"], list(failure["loc"])
    if error_type == "unknown_key":
        segments.append(failure["ctx"]["key"])
    key = "".join(f"[{segment + 1}]" if isinstance(segment, int) else f".{segment}" for segment in segments)
    key = re.sub(f"^{implicit_prefix}", "", key.lstrip("."))
    message = _MESSAGES_BY_ERROR_TYPE.get(error_type, failure["msg"].removeprefix("Value error, "))
    if error_type == "too_long":
        message = f"write a list of {failure['ctx']['max_length']} items"
    if error_type not in ("missing", "value_error") and not isinstance(failure["input"], dict):
        message += f", not {failure['input']!r}"
    return f"{key}: {message}" if key else message
