"""Limits on a cell's time and memory."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, PositiveFloat, TypeAdapter, ValidationError

from fnd.config import StrictModel

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def _parse_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+\.?\d*) *([a-z]*)", value.strip().lower())
    if not match or match[2] not in _SECONDS_PER_UNIT:
        raise ValueError(f"write it as 90s, 30m or 2h; not {value!r}")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def _parse_gigabytes(value: Any) -> Any:
    if not isinstance(value, str) or not value.strip()[-1:].isalpha():
        return value
    try:
        return TypeAdapter(ByteSize).validate_python(value) / 1e9
    except ValidationError as error:
        raise ValueError(f"write it as 8GB or 500MB; not {value!r}") from error


class Limits(StrictModel):
    """A cell's `time_limit` in seconds and `memory_limit` in GB. Either may be a string with a unit."""

    time_limit: Annotated[PositiveFloat | None, BeforeValidator(_parse_seconds)] = None
    memory_limit: Annotated[PositiveFloat | None, BeforeValidator(_parse_gigabytes)] = None


class LimitExceededError(Exception):
    """A job was terminated. The message becomes the `reason` of its cells."""
