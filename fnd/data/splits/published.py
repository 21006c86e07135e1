"""The `published` protocol: the split that a paper describes, including any leakage."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeInt

from fnd.config import StrictModel
from fnd.data.corpus import LABEL_COLUMN, PART_COLUMN, Corpus, build_corpus, join_fields
from fnd.data.duplicates.search import mark_duplicates
from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.data.splits.partition import sort_stratified
from fnd.data.splits.protocols import PUBLISHED_PROTOCOL_INFO, SplitContext, SplitProtocol
from fnd.data.splits.split import NonstandardInput, Split
from fnd.errors import InputError, UnavailableError, create_unknown_name_error


class PublishedSplitConfig(StrictModel):
    """A paper's split. The random sampling matches pandas' `sample` and scikit-learn's `train_test_split`."""

    kind: Literal["official", "random", "stratified", "replacement"]
    test: float = Field(default=0.2, gt=0, lt=1)
    seed: NonNegativeInt = 0
    shuffle_seed: NonNegativeInt | None = None
    oversample: bool = False

    def __str__(self) -> str:
        if self.kind == "official":
            description = "official split"
        else:
            kind = "drawn with replacement," if self.kind == "replacement" else self.kind
            description = f"{kind} {1 - self.test:.0%}/{self.test:.0%}, seed {self.seed}"
        return f"oversampled, then {description}" if self.oversample else description

    def split_indices(self, labels: np.ndarray, parts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the train rows and of the test rows. An index may occur more than once.

        Args:
            labels: Each row's class index.
            parts: Each row's part in the official split, if the corpus has one.

        Raises:
            InputError: This `kind` of split cannot be applied to these rows.
        """
        row_indices = np.arange(len(labels))
        if self.kind == "official":
            if parts is None or self.oversample:
                raise InputError("split.kind = 'official' needs a corpus with an official split, and no oversampling.")
            return row_indices[parts == "train"], row_indices[parts == "test"]
        if self.oversample:
            class_counts, rng = np.bincount(labels), np.random.RandomState(self.seed)
            repeated_indices = [
                rng.choice(row_indices[labels == label], class_counts.max() - row_count)
                for label, row_count in enumerate(class_counts)
            ]
            row_indices = np.concatenate([row_indices, *repeated_indices])
        if self.shuffle_seed is not None:
            row_indices = row_indices[np.random.RandomState(self.shuffle_seed).permutation(len(row_indices))]
        if self.kind == "replacement":
            sampled_indices = np.random.RandomState(self.seed).choice(row_indices, len(row_indices))
            test_row_count = math.ceil(self.test * len(row_indices))
            return sampled_indices[:-test_row_count], sampled_indices[-test_row_count:]
        from sklearn.model_selection import train_test_split

        strata = labels[row_indices] if self.kind == "stratified" else None
        try:
            train_indices, test_indices = train_test_split(
                row_indices, test_size=self.test, random_state=self.seed, stratify=strata
            )
        except ValueError as error:
            raise InputError(f"The rows cannot be split as {self}: {error}") from error
        return train_indices, test_indices


def derive_binary_corpus(corpus: Corpus, real_classes: tuple[str, ...], class_row_counts: dict[str, int]) -> Corpus:
    """Map the classes of `corpus` to fake and real, and sample a fixed number of rows of each.

    Args:
        corpus: The corpus as read.
        real_classes: The classes that map to real. It may be empty if the classes are fake and real already.
        class_row_counts: The sample size for `fake` or `real`. Rows outside the sample get a null label instead of
            being removed, so that row indices do not change.

    Raises:
        InputError: `real_classes` has an unknown class, or is required and empty.
        UnavailableError: A class has fewer rows than its sample size.
    """
    classes = corpus.info.classes
    for name in real_classes:
        if name not in classes:
            raise create_unknown_name_error("class", name, classes)
    if not real_classes and classes != FAKE_NEWS_LABELS.names:
        raise InputError(f"{corpus.info.name} has more than two classes. List those that count as real under `real`.")
    if not real_classes and not class_row_counts:
        return corpus
    binary_class_names = ["real" if name in (real_classes or ("real",)) else "fake" for name in classes]
    labels = corpus.frame["label"].replace_strict(dict(enumerate(binary_class_names)), return_dtype=pl.String)
    for name, row_count in class_row_counts.items():
        row_indices = np.random.RandomState(0).permutation((labels == name).arg_true().to_numpy())
        if len(row_indices) < row_count:
            raise UnavailableError(
                f"{corpus.info.name} has {len(row_indices):,} {name} rows, and the recipe needs {row_count:,}."
            )
        labels = labels.scatter(row_indices[row_count:], None)
    info = corpus.info.model_copy(update={"classes": FAKE_NEWS_LABELS.names})
    table = corpus.fields.with_columns(labels.alias(LABEL_COLUMN), corpus.frame["part"].alias(PART_COLUMN))
    return build_corpus(table, corpus.text_fields, lambda: info)


@dataclass(frozen=True)
class PublishedProtocol(SplitProtocol):
    """Splits a corpus as a paper did. No duplicate is dropped, and there are no validation rows.

    Attributes:
        config: How the paper assigns rows.
        text_columns: The paper's input. By default it is the corpus's usual one.
    """

    info = PUBLISHED_PROTOCOL_INFO
    unchecked_parts = ("valid",)
    config: PublishedSplitConfig
    text_columns: tuple[str, ...] = ()

    def create_splits(self, context: SplitContext) -> list[Split]:
        corpus, frame = context.splitter.corpus, context.splitter.frame
        columns = tuple(name.lower() for name in self.text_columns) or corpus.text_fields
        for name in columns:
            if name not in corpus.fields.columns:
                raise create_unknown_name_error("text column", name, corpus.fields.columns)
        has_nonstandard_input = columns != corpus.text_fields
        if has_nonstandard_input:  # two rows may be duplicates in `columns` and differ in other columns
            frame = mark_duplicates(frame.with_columns(corpus.fields.select(text=join_fields(columns))))
        frame = frame.drop_nulls("label")
        parts = None if frame["part"].has_nulls() else frame["part"].to_numpy()
        rows = frame.select("row", "text", "label", "group")
        train_rows, test_rows = (
            rows[indices] for indices in self.config.split_indices(frame["label"].to_numpy(), parts)
        )
        # A prefix must be a stratified sample, not the first rows of a file.
        if context.train_rows or context.test_rows:
            train_rows, test_rows = _shuffle_stratified(train_rows), _shuffle_stratified(test_rows)
        info = corpus.info
        split = Split(
            info.name,
            info.name,
            self.name,
            str(self.config),
            info.label_schema,
            train_rows,
            rows.clear(),
            test_rows,
            {},
        )
        return [replace(split, violations=(NonstandardInput(columns=columns),)) if has_nonstandard_input else split]


def _shuffle_stratified(part: pl.DataFrame) -> pl.DataFrame:
    random_keys = np.random.default_rng(0).permutation(len(part))
    return sort_stratified(part.with_columns(random_key=random_keys)).drop("random_key")
