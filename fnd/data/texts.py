"""A sequence of texts in one Arrow buffer, which is cheap to send to a worker process."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

_DECODING_BATCH_SIZE = 1_000


class Texts(Sequence[str]):
    """Decodes strings only on access, because pickling a list of them takes several times the memory."""

    def __init__(self, column: pl.Series | Any) -> None:
        self.array = column.to_arrow() if isinstance(column, pl.Series) else column

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        return self.array[index].to_pylist() if isinstance(index, slice) else self.array[index].as_py()

    def __iter__(self) -> Iterator[str]:
        for start_index in range(0, len(self), _DECODING_BATCH_SIZE):
            yield from self[start_index : start_index + _DECODING_BATCH_SIZE]
