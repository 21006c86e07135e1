"""A format-independent document. All its strings are plain text, which each renderer escapes.

A block's `citations` are the keys of the references that it relies on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import matplotlib.figure

_MAX_UNWRAPPED_LENGTH = 28
_MAX_UNWRAPPED_LIST_LENGTH = 18  # of a comma-separated list


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 1


@dataclass(frozen=True)
class Paragraph:
    text: str
    is_highlighted: bool = False
    citations: Sequence[str] = ()


@dataclass(frozen=True)
class BulletList:
    items: Sequence[str]
    citations: Sequence[str] = ()


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class TableEntry:
    """A table cell. `value` is its sort key, and `note`, such as an interval, is set in a smaller font.

    If `text` is a model's display name, `identifier` is its name in `results.csv`, which the terminal shows instead.
    """

    text: str
    value: float | None = None
    note: str = ""
    is_bold: bool = False
    identifier: str = ""


@dataclass(frozen=True)
class Table:
    """`name` gives its file name and LaTeX label. A string in `rows` is short for a `TableEntry` with that text.

    Attributes:
        group_column: The index of a column that PDF and plain LaTeX set as a heading over each run of rows
            with the same text in it.
        detail_column: The index of a column that PDF sets on a line of its own under each row.
        is_plain: Its LaTeX has one line of source per row, and no nested tables or scaling, so that it can be edited.
        is_file_only: It is written to tables/, but no document shows it.
    """

    name: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[TableEntry | str]]
    citations: Sequence[str] = ()
    group_column: int | None = None
    detail_column: int | None = None
    is_plain: bool = False
    is_file_only: bool = False

    @property
    def entries(self) -> list[list[TableEntry]]:
        """The rows, with every string converted to a `TableEntry`."""
        return [[TableEntry(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]

    @property
    def column_types(self) -> list[str]:
        """For each column: `number`, `word`, or `prose`, which needs line wrapping."""
        return [_classify_column(column) for column in zip(*self.entries, strict=True)]


@dataclass(frozen=True)
class Figure:
    """`name` gives its file name. `draw` fills a Matplotlib figure that has the page's text width."""

    name: str
    caption: str
    height_inches: float
    draw: Callable[["matplotlib.figure.Figure"], None]


Block = Heading | Paragraph | BulletList | Code | Table | Figure


@dataclass(frozen=True)
class Document:
    """`blocks` is the body. PDF and Markdown have the `appendix` in a file of its own, and HTML has both in one."""

    title: str
    subtitle: str
    blocks: Sequence[Block]
    bibtex: str
    appendix: Sequence[Block] = ()

    @property
    def all_blocks(self) -> list[Block]:
        """The blocks of the body, then those of the appendix."""
        return [*self.blocks, *self.appendix]


def _classify_column(entries: Sequence[TableEntry]) -> str:
    if any(entry.value is not None for entry in entries):
        return "number"
    needs_wrapping = any(
        len(entry.identifier or entry.text)
        > (_MAX_UNWRAPPED_LIST_LENGTH if ", " in entry.text else _MAX_UNWRAPPED_LENGTH)
        for entry in entries
    )
    return "prose" if needs_wrapping else "word"
