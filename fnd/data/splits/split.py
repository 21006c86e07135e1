"""A split: the train, validation and test rows that compared models share, and its violations of a fair comparison."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
import polars as pl
import xxhash
from pydantic import Field

from fnd.config import StrictModel
from fnd.data.drop_reasons import DropReason, format_drop_counts
from fnd.data.labels import LabelSchema
from fnd.errors import InputError

PARTS = ("train", "valid", "test")


class Leak(StrictModel):
    """`row_count` of the `test_row_count` test rows are train rows too, or have a duplicate among those."""

    code: Literal["repeated_rows", "duplicated_rows"]
    row_count: int
    test_row_count: int

    def __str__(self) -> str:
        relation = "are also train rows" if self.code == "repeated_rows" else "have a duplicate in another train row"
        return f"test rows that {relation}: {self.row_count:,} of {self.test_row_count:,}"


class NonstandardInput(StrictModel):
    """The paper reads `columns` instead of the corpus's usual input."""

    code: Literal["other_input"] = "other_input"
    columns: tuple[str, ...]

    def __str__(self) -> str:
        if len(self.columns) == 1:
            return f"the input is only the column “{self.columns[0]}”"
        return f"the input is {' plus '.join(self.columns)}"


Violation = Annotated[Leak | NonstandardInput, Field(discriminator="code")]


class SplitInfo(StrictModel):
    """A split's metadata, as stored in a run. It contains no row texts."""

    split_id: str
    series: str
    dataset: str
    test_dataset: str
    protocol: str
    fold: int | None
    origin: str
    counts: dict[str, dict[str, int]]
    available: dict[str, int]
    dropped: dict[DropReason, int]
    violations: tuple[Violation, ...] = ()
    baseline_split_id: str | None = None
    variant: str | None = None

    @property
    def label_schema(self) -> LabelSchema:
        """The split's classes."""
        return LabelSchema(tuple(self.counts["train"]))

    @property
    def dropped_row_count(self) -> int:
        """The number of rows that were dropped for any reason."""
        return sum(self.dropped.values())

    @property
    def has_own_test_set(self) -> bool:
        """Whether the test rows come from a further test file, to which `dropped` then refers."""
        return self.baseline_split_id is not None and self.test_dataset != self.dataset

    def get_majority_class(self, part: str) -> tuple[str, float]:
        """Return the most frequent class of `part` and its fraction: the best constant classifier's accuracy."""
        counts = self.counts[part]
        name = max(counts, key=counts.__getitem__)
        return name, counts[name] / sum(counts.values())


def describe_dropped_rows(splits: Iterable[SplitInfo]) -> list[str]:
    """Return a sentence for each distinct combination of a corpus and its counts of dropped rows.

    If the folds of a series differ in them, the sentence is about the fold that dropped most.
    """
    splits_by_series: dict[tuple[str, str, str], list[SplitInfo]] = {}
    for split in splits:
        if split.dataset == split.test_dataset or split.has_own_test_set:
            splits_by_series.setdefault((split.series, split.protocol, split.test_dataset), []).append(split)
    sentences: dict[tuple[str, str], str] = {}
    for series in splits_by_series.values():
        split = max(series, key=lambda candidate: candidate.dropped_row_count)
        if not split.dropped:
            continue
        reason_summary = format_drop_counts(split.dropped)
        remaining_count = split.available["test"] if split.has_own_test_set else sum(split.available.values())
        phrase = (
            f"{split.dropped_row_count:,} of the {split.dropped_row_count + remaining_count:,} rows of "
            f"{split.test_dataset} were dropped"
        )
        if any(other_split.dropped != split.dropped for other_split in series):
            phrase = f"up to {phrase} in a fold"
        sentences.setdefault(
            (split.test_dataset, reason_summary), f"Under {split.protocol}, {phrase} ({reason_summary})."
        )
    return list(sentences.values())


@dataclass(frozen=True, eq=False)
class Split:
    """Three parts with the columns `row`, `text`, `label` and `group`, in the order in which models receive them.

    `row` is the index in the corpus. Near duplicates have the same `group`, except under `Aggregation.GROUP_FOLDS`,
    where the rows of a source do.

    Attributes:
        dataset: The corpus of the train and validation rows.
        test_dataset: The corpus of the test rows.
        origin: A phrase for reports that describes how the rows were assigned.
        dropped: The number of dropped rows for each reason.
        available: Each part's row count before any sampling.
        series: An ID that related splits share, such as the folds of one cross-validation.
        baseline_split_id: The split that this one is derived from or compared with.
        variant: The name that distinguishes it from the protocol's other splits of the same rows, such as `typos`.
    """

    dataset: str
    test_dataset: str
    protocol: str
    origin: str
    label_schema: LabelSchema
    train: pl.DataFrame
    valid: pl.DataFrame
    test: pl.DataFrame
    dropped: dict[DropReason, int]
    fold: int | None = None
    available: dict[str, int] = field(default_factory=dict)
    series: str = ""
    violations: tuple[Violation, ...] = ()
    baseline_split_id: str | None = None
    variant: str | None = None

    @property
    def parts(self) -> dict[str, pl.DataFrame]:
        """The three parts, by name."""
        return {"train": self.train, "valid": self.valid, "test": self.test}

    @cached_property
    def text_bytes(self) -> dict[str, np.ndarray]:
        """The size in bytes of each text, by part."""
        return {name: part["text"].str.len_bytes().cast(pl.Float64).to_numpy() for name, part in self.parts.items()}

    @cached_property
    def fit_id(self) -> str:
        """A hash of the train and validation rows."""
        return _hash_byte_strings(self._hash_part(part).encode() for part in (self.train, self.valid))

    @cached_property
    def split_id(self) -> str:
        """A hash of the rows' texts, labels and parts. Two cells are paired only if it is equal."""
        return _hash_byte_strings([self.fit_id.encode(), self._hash_part(self.test).encode()])

    @cached_property
    def rows_id(self) -> str:
        """A hash of the test rows' indices, by which predictions are stored. Sorting a file changes it."""
        return xxhash.xxh3_64_hexdigest(self.test["row"].to_numpy().tobytes())

    def _hash_part(self, part: pl.DataFrame) -> str:
        class_name = pl.col("label").replace_strict(dict(enumerate(self.label_schema.names)), return_dtype=pl.String)
        lines = pl.concat_str(class_name, "text", separator=" ").cast(pl.Binary)
        return _hash_byte_strings(
            line for rows in part.iter_slices(2_000) for line in rows.select(lines).to_series().to_list()
        )

    def limit_rows(self, max_train_row_count: int | None, max_test_row_count: int | None) -> Split:
        """Return a prefix of each part. Protocols order the rows so that prefixes are nested stratified samples.

        Args:
            max_train_row_count: The maximum number of train rows, or None for all.
            max_test_row_count: The maximum number of validation rows and of test rows, or None for all.
        """
        return replace(
            self,
            train=self.train[:max_train_row_count],
            valid=self.valid[:max_test_row_count],
            test=self.test[:max_test_row_count],
            available=self.available or {name: len(part) for name, part in self.parts.items()},
        )

    def require_every_class(self, unchecked_parts: Collection[str] = ()) -> None:
        """Raise `InputError` if a part other than `unchecked_parts` lacks a class."""
        for name, counts in self.info.counts.items():
            if missing_classes := [class_name for class_name, count in counts.items() if not count]:
                if name in unchecked_parts:
                    continue
                missing_class = missing_classes[0]
                groups = pl.concat(self.parts.values()).filter(label=self.label_schema.get_label(missing_class))[
                    "group"
                ]
                cause = (
                    f" The {len(groups):,} {missing_class} rows form only {groups.n_unique():,} group(s) of near "
                    "duplicates, and a group stays in one part. If they share a footer or a template, remove it."
                    if groups.n_unique() < len(groups) / 2
                    else ""
                )
                drop_summary = f" Dropped: {format_drop_counts(self.dropped)}." if self.dropped else ""
                raise InputError(
                    f"The {name} part of {self.test_dataset if name == 'test' else self.dataset} would have no "
                    f"{missing_class} row ({sum(counts.values())} rows).{drop_summary}{cause} "
                    "Use more rows, or more distinct texts."
                )

    @cached_property
    def info(self) -> SplitInfo:
        """The record of this split."""
        return SplitInfo(
            split_id=self.split_id,
            series=self.series,
            dataset=self.dataset,
            test_dataset=self.test_dataset,
            protocol=self.protocol,
            fold=self.fold,
            origin=self.origin,
            counts={
                name: {
                    class_name: int((part["label"] == label).sum())
                    for label, class_name in enumerate(self.label_schema.names)
                }
                for name, part in self.parts.items()
            },
            available=self.available or {name: len(part) for name, part in self.parts.items()},
            dropped=self.dropped,
            violations=self.violations,
            baseline_split_id=self.baseline_split_id,
            variant=self.variant,
        )

    def create_membership_table(self) -> pl.DataFrame:
        """Return each row's corpus, index, part, group and word count, without its text."""
        return pl.concat(
            part.select(
                split_id=pl.lit(self.split_id),
                dataset=pl.lit(self.test_dataset if name == "test" else self.dataset),
                row="row",
                part=pl.lit(name),
                group="group",
                words=pl.col("text").str.count_matches(r"\S+").cast(pl.Int64),
            )
            for name, part in self.parts.items()
        )


def _hash_byte_strings(items: Iterable[bytes]) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(map(xxhash.xxh3_128_digest, items)))
