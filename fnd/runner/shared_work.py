"""Sharing work, such as features, between the fits of different processes through files."""

import pickle
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import cloudpickle
import xxhash

from fnd.models.base import SharedWork
from fnd.runner.costs import CostMeter, Costs
from fnd.runner.profiling import release_freed_memory


@dataclass(frozen=True)
class SharedDirectory:
    """A directory that a job reads earlier results from. It may not exist yet.

    Attributes:
        is_needed_later: Whether another fit will read it, so that the job must write its own results there.
    """

    path: Path
    is_needed_later: bool


class StoredWork(SharedWork):
    """Keeps each result in a file of `directory`, with its costs, which are charged to `meter` on every use."""

    def __init__(self, directory: SharedDirectory | None, meter: CostMeter) -> None:
        self._directory, self._meter = directory, meter

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedWork, ()  # a model that keeps this object is pickled without the run's state

    def close(self) -> None:
        """Make every later call compute its result."""
        self._directory = None

    def compute_once[T](self, key: Hashable, function: Callable[[Sequence[str]], T], texts: Sequence[str]) -> T:
        if self._directory is None:
            return function(texts)
        with self._meter.pause_measurement():
            path = self._directory.path / _compute_file_name(key, texts)
            is_stored = path.exists()
        result: T
        if is_stored:
            with self._meter.pause_measurement(), path.open("rb") as file:
                costs = pickle.load(file)
                self._meter.charge_memory(costs)  # before the result takes memory, which these costs include
                result = pickle.load(file)
            self._meter.charge_time(costs)
            return result
        result, costs = self._meter.measure_part(lambda meter: _time_call(meter, function, texts))
        with self._meter.pause_measurement():
            if self._directory.is_needed_later:
                _write_result(path, costs, result)
            release_freed_memory()  # so that the fit continues with the resident memory of one that read the result
        return result


def _time_call[T](meter: CostMeter, function: Callable[[Sequence[str]], T], texts: Sequence[str]) -> T:
    with meter.measure_time():
        return function(texts)


def _compute_file_name(key: Hashable, texts: Sequence[str]) -> str:
    digest = xxhash.xxh3_128(repr(key).encode())
    for text in texts:
        digest.update(b"\xff" + text.encode(errors="surrogatepass"))  # UTF-8 never has this byte
    return digest.hexdigest()


def _write_result(path: Path, costs: Costs, result: object) -> None:
    """Write the file completely or not at all. If the disk is full, the next fit computes the result again."""
    temporary_path = path.with_name(uuid4().hex)  # concurrent workers may write the same result
    with suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary_path.open("wb") as file:
                pickle.dump(costs, file)
                cloudpickle.dump(result, file)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
