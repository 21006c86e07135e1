"""A labelled corpus, independent of its source format."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import polars as pl
from pydantic import Field

from fnd.config import StrictModel
from fnd.data.drop_reasons import DropReason
from fnd.data.labels import LabelSchema
from fnd.data.language import is_english

if TYPE_CHECKING:
    from datasets import Dataset

Edition = Literal["official", "subset", "variant", "demonstration", "own"]

# Readers add these columns to the fields. The null character prevents collisions with a file's columns.
LABEL_COLUMN = "\0label"
PART_COLUMN = "\0part"
_JOIN_ROW_COUNT = 2_000


class CorpusInfo(StrictModel):
    """What a run records about a corpus. It contains none of the texts.

    Attributes:
        edition: How the files compare with the official ones, or `own` for a user's corpus.
        checksums: The SHA-256 of each file or frame.
        unread: The number of rows that were dropped during reading, by reason.
        revision: The commit hash of a Hub dataset.
        group_column: The field that has the source of each row of a built-in corpus, such as its publisher.
    """

    name: str
    description: str
    credit: str
    edition: Edition
    classes: tuple[str, ...]
    class_counts: dict[str, int]
    official_rows: int | None = None
    checksums: dict[str, str]
    unread: dict[DropReason, int] = Field(default_factory=dict)
    english: bool = True
    revision: str | None = None
    group_column: str | None = None

    @property
    def label_schema(self) -> LabelSchema:
        """The corpus's classes."""
        return LabelSchema(self.classes)


@dataclass(frozen=True)
class Corpus:
    """A corpus's rows, in input order.

    Attributes:
        frame: The columns `row`, `text` (a model's only input), `label` and `part` (the predefined split, or null).
        fields: Every input column except the label, as strings.
        text_fields: The fields that are joined to form `text`.
    """

    info: CorpusInfo
    frame: pl.DataFrame
    fields: pl.DataFrame
    text_fields: tuple[str, ...]

    @cached_property
    def rows(self) -> "Dataset":
        """`frame`, as a `datasets.Dataset`."""
        from datasets import ClassLabel, Dataset, DatasetInfo, Features

        table = self.frame.to_arrow()
        features = Features.from_arrow_schema(table.schema)
        features["label"] = ClassLabel(names=list(self.info.classes))
        return Dataset(table, info=DatasetInfo(features=features, description=self.info.description))

    @property
    def metadata(self) -> pl.DataFrame:
        """The columns that are neither text nor label."""
        return self.fields.drop(self.text_fields)


def join_fields(names: tuple[str, ...]) -> pl.Expr:
    """Return an expression that strips the columns `names`, and joins the non-empty values with a space."""
    fields = [pl.selectors.by_name(name).str.strip_chars().replace("", None) for name in names]
    return pl.concat_str(fields, separator=" ", ignore_nulls=True).fill_null("")


def build_corpus(table: pl.DataFrame, text_fields: tuple[str, ...], create_info: Callable[[], CorpusInfo]) -> Corpus:
    """Build a corpus, and set `class_counts` and `english` in its `info`.

    Args:
        table: The input columns, with each row's class name in `LABEL_COLUMN` and its part in `PART_COLUMN`, or nulls.
        text_fields: The fields that are joined to form the text.
        create_info: Returns the reader's record of the corpus. It computes checksums, so it runs while texts are joined.
    """
    classes, fields = table[LABEL_COLUMN], table.drop(LABEL_COLUMN, PART_COLUMN)
    with ThreadPoolExecutor(1) as executor:
        info_future = executor.submit(create_info)
        # Each slice reuses the memory of an earlier one's stripped fields.
        slices = list(fields.iter_slices(_JOIN_ROW_COUNT)) or [fields]
        texts = pl.concat([rows.select(text=join_fields(text_fields)) for rows in slices])
    info = info_future.result()
    class_counts = {name: int((classes == name).sum()) for name in info.classes}
    frame = texts.with_columns(
        label=classes.cast(pl.Enum(info.classes)).to_physical().cast(pl.Int64), part=table[PART_COLUMN]
    ).select(pl.int_range(pl.len()).alias("row"), pl.all())
    is_english_corpus = info.edition != "own" or is_english(frame["text"])
    info = info.model_copy(update={"class_counts": class_counts, "english": is_english_corpus})
    return Corpus(info, frame.rechunk(), fields, text_fields)
