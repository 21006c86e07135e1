"""The user's settings for reading a corpus: its columns, labels and encoding."""

from typing import Annotated, Any, Literal

from pydantic import StringConstraints, ValidationError, field_validator

from fnd.config import ConstructorError, StrictModel, format_validation_error


class FileRule(StrictModel):
    """Selects the files that match the glob `pattern`, and gives their rows a `label`, a `part`, both or neither."""

    model_config = StrictModel.model_config | {"coerce_numbers_to_str": True}

    pattern: Annotated[str, StringConstraints(min_length=1)]
    label: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)] | None = None
    part: Literal["train", "valid", "test"] | None = None


class Reading(StrictModel):
    """How to read your data. A setting that is left empty is detected. A single value counts as a list of one.

    Attributes:
        text: The columns that are joined to form the text, by name or by number, counted from 1.
        label: The label column, likewise.
        fake: The labels, or file names, of the fake class.
        real: The labels, or file names, of the real class.
        encoding: The encoding of text files.
        multiclass: Whether each distinct label is a class of its own.
        files: Rules that replace the parsing of file names, each with a `pattern` and optionally a `label` and a `part`.
        revision: The branch, tag or commit of a Hub dataset.
        train_split: The name of the Hub split that is the train part. Likewise `valid_split` and `test_split`.

    Raises:
        InputError: An argument is unknown, or its value is invalid.
    """

    model_config = StrictModel.model_config | {"coerce_numbers_to_str": True}

    text: tuple[str, ...] = ()
    label: str | None = None
    fake: tuple[str, ...] = ()
    real: tuple[str, ...] = ()
    encoding: str | None = None
    multiclass: bool = False
    files: tuple[FileRule, ...] = ()
    revision: str | None = None
    train_split: str | None = None
    valid_split: str | None = None
    test_split: str | None = None

    def __init__(self, /, **arguments: Any) -> None:
        try:
            super().__init__(**arguments)
        except ValidationError as error:
            raise ConstructorError("fnd.Reading", format_validation_error(error)) from None

    # Without this marker, pydantic also calls `__init__` for a nested table, and its errors lose their key paths.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @field_validator("text", "fake", "real", "files", mode="before")
    @classmethod
    def _convert_to_list(cls, value: object) -> object:
        items = value if isinstance(value, list | tuple | set) else [value]
        return [str(item) if isinstance(item, bool) else item for item in items]

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError as error:
            raise ValueError(f"there is no encoding called {encoding!r}; try utf-8, cp1250 or cp1251") from error
        return encoding
