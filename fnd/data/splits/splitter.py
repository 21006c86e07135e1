"""The row assignments that split protocols are built from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from fnd.data.corpus import Corpus
from fnd.data.drop_reasons import DropReason, format_drop_counts
from fnd.data.duplicates.search import mark_duplicates
from fnd.data.splits.dates import MIN_DATE_OVERLAP, compute_date_overlap, read_dates
from fnd.data.splits.masking import mask_sources
from fnd.data.splits.partition import (
    RowSelection,
    assign_part_by_position,
    create_split,
    drop_cross_part_duplicates,
    drop_invalid_and_duplicate_rows,
)
from fnd.data.splits.perturbations import PERTURBATIONS
from fnd.data.splits.sources import assign_source_folds, resolve_source_column
from fnd.data.splits.split import Split
from fnd.data.splits.stratification import assign_folds, assign_parts, assign_validation_part
from fnd.errors import InputError, UnavailableError, format_argument
from fnd.logging_utils import logger


@dataclass(frozen=True, eq=False)
class Splitter:
    """Creates the splits of one corpus for one seed. The search for duplicates runs once.

    Each `create_*` method takes the name of the protocol that the splits will record.
    """

    corpus: Corpus
    seed: int

    @cached_property
    def frame(self) -> pl.DataFrame:
        """Every row, with its `digest` and `group`."""
        return mark_duplicates(self.corpus.frame)

    @cached_property
    def distinct_rows(self) -> RowSelection:
        """The valid rows without exact duplicates, ignoring any official split."""
        return drop_invalid_and_duplicate_rows(self.frame.with_columns(part=pl.lit(None, pl.String)), {})

    def create_split(self, protocol: str, rows: RowSelection, origin: str, fold: int | None = None) -> Split:
        """Create a split from `rows` that have their `part`. `origin` describes the assignment in reports."""
        return create_split(self.corpus, rows, protocol, origin, self.seed, fold)

    def create_default_split(self, protocol: str) -> Split:
        """Create the official split, or else a stratified one, with duplicates in one part only."""
        return self.create_split(protocol, *self._default_assignment)

    def create_masked_split(self, protocol: str) -> Split:
        """Mask source markers in the default split, and drop the train rows that this turns into duplicates."""
        rows, origin = self._default_assignment
        masked_frame = mark_duplicates(rows.frame.with_columns(text=mask_sources(pl.col("text"))))
        remaining_rows = drop_cross_part_duplicates(drop_invalid_and_duplicate_rows(masked_frame, rows.drop_counts))
        # With the unmasked digests, `test_rows` samples the same rows as in the default split.
        frame = remaining_rows.frame.drop("digest").join(rows.frame.select("row", "digest"), on="row")
        return self.create_split(
            protocol, RowSelection(frame, remaining_rows.drop_counts), f"{origin}, source markers masked"
        )

    def create_temporal_split(self, protocol: str, min_class_fraction: float) -> Split:
        """Train on the earliest 70% of the rows, validate on the next 10% and test on the rest. No day spans two parts.

        Raises:
            UnavailableError: The classes' dates overlap too little, or a class has at most `min_class_fraction` of a
                part.
        """
        info, rows = self.corpus.info, self.distinct_rows
        dated_frame = rows.frame.with_columns(date=read_dates(self.corpus).gather(rows.frame["row"]))
        rows = RowSelection(dated_frame, rows.drop_counts).drop_rows(pl.col("date").is_null(), DropReason.NO_DATE)
        if (overlap := compute_date_overlap(rows.frame, len(info.classes))) < MIN_DATE_OVERLAP:
            raise UnavailableError(
                f"The classes' dates in {info.name} barely overlap: {overlap:.0%} of one class lies in the period that "
                f"all cover, and {protocol} needs {MIN_DATE_OVERLAP:.0%}. It would test the date, not the text."
            )
        positions = (pl.col("date").rank("average") - 0.5) / pl.len()
        rows = drop_cross_part_duplicates(rows.assign_parts(assign_part_by_position(positions)))
        first_test_date = rows.frame.filter(part="test")["date"].min()
        split = self.create_split(protocol, rows, f"by date, tested from {first_test_date!s}")
        for part, counts in split.info.counts.items():
            if min(counts.values()) <= min_class_fraction * sum(counts.values()):
                raise UnavailableError(
                    f"The classes' dates in {info.name} barely overlap in the {part} period, which has {counts}. "
                    f"{protocol} needs over {min_class_fraction:.0%} of each class in each period."
                )
        return split

    def create_transfer_splits(self, protocol: str, targets: Sequence[Split]) -> list[Split]:
        """Create the default split without duplicates of the test rows of `targets`, and one split for each of those."""
        rows, origin = self._default_assignment
        frames = (rows.frame, *(target.test for target in targets))
        groups = mark_duplicates(pl.concat(frame.select("text", "label") for frame in frames))["group"]
        is_shared = groups[: len(rows.frame)].is_in(groups[len(rows.frame) :].implode())
        source_split = self.create_split(
            protocol, rows.drop_rows(pl.lit(is_shared), DropReason.DUPLICATE_IN_OTHER_CORPUS), origin
        )
        return [
            source_split,
            *(replace(source_split, test_dataset=target.dataset, test=target.test) for target in targets),
        ]

    def create_folds(self, protocol: str, fold_count: int, repeat_count: int) -> list[Split]:
        """Create repeated stratified folds of all rows, each with 70% train, 10% validation and 20% test rows."""
        origin = f"{repeat_count} x {fold_count} stratified folds, seed {self.seed}"
        seeds = [self.seed * repeat_count + repeat_index for repeat_index in range(repeat_count)]
        folds = assign_folds(self.distinct_rows, seeds, fold_count)
        return [self.create_split(protocol, rows, origin, index) for index, rows in enumerate(folds)]

    def create_source_folds(self, protocol: str, requested_column: str | None, fold_count: int) -> list[Split]:
        """Create folds that hold out whole sources: the values of `requested_column`, or of the corpus's own column.

        Raises:
            InputError: The corpus has no such column.
            UnavailableError: It has no column of its own, or the sources are unsuitable for `fold_count` folds.
        """
        column = resolve_source_column(self.corpus, requested_column)
        folds = assign_source_folds(self.frame, self.corpus, column, self.seed, fold_count)
        source_count = sum(rows.frame.filter(part="test")["group"].n_unique() for rows in folds)
        origin = f"{fold_count} folds of the {source_count:,} sources in “{column}”, seed {self.seed}"
        return [self.create_split(protocol, rows, origin, index) for index, rows in enumerate(folds)]

    def create_perturbed_splits(self, protocol: str, max_test_row_count: int | None) -> list[Split]:
        """Create the default split with each of `PERTURBATIONS` that changes any of its test texts.

        Raises:
            UnavailableError: None of them changes a text.
        """
        default_split, splits = self.create_default_split(protocol).limit_rows(None, max_test_row_count), []
        for perturbation in PERTURBATIONS:
            texts = perturbation.apply(default_split.test["text"], self.seed)
            if texts.equals(default_split.test["text"]):
                logger.info(
                    f"{protocol} omits {perturbation.name}, which changes no test text of {self.corpus.info.name}."
                )
                continue
            test_rows = default_split.test.with_columns(text=texts)
            splits.append(
                replace(default_split, test=test_rows, origin=perturbation.description, variant=perturbation.name)
            )
        if not splits:
            raise UnavailableError(f"The test texts of {self.corpus.info.name} are too short to perturb.")
        return splits

    def create_test_set_split(self, protocol: str, test_set: Corpus) -> Split:
        """Create the default split, tested on the rows of `test_set` that duplicate no train or validation row.

        Raises:
            InputError: No row of `test_set` is left.
        """
        default_split = self.create_default_split(protocol)
        frames = (test_set.frame, default_split.train, default_split.valid)
        marked_rows = mark_duplicates(pl.concat(frame.select("row", "text", "label") for frame in frames))
        test_rows, fitted_rows = marked_rows[: len(test_set.frame)], marked_rows[len(test_set.frame) :]
        rows = (
            drop_invalid_and_duplicate_rows(test_rows.with_columns(part=pl.lit("test")), {})
            .drop_rows(pl.col("text") == "", DropReason.BLANK_TEXT, can_drop_test_rows=True)
            .drop_rows(
                pl.col("group").is_in(fitted_rows["group"].implode()),
                DropReason.DUPLICATE_OF_FITTED_ROW,
                can_drop_test_rows=True,
            )
        )
        if rows.frame.is_empty():
            raise InputError(
                f"No row of {test_set.info.name} is left to test {self.corpus.info.name} on "
                f"({format_drop_counts(rows.drop_counts)}). Give {format_argument('test_sets')} a file with other texts."
            )
        test_split = create_split(test_set, rows, protocol, f"tested on {test_set.info.name}", self.seed)
        return replace(test_split, dataset=default_split.dataset, train=default_split.train, valid=default_split.valid)

    @cached_property
    def _default_assignment(self) -> tuple[RowSelection, str]:
        """The rows of the default split, and a description of their origin."""
        if self.frame["part"].has_nulls():
            return assign_parts(self.distinct_rows, self.seed), f"stratified 70/10/20, seed {self.seed}"
        rows = drop_cross_part_duplicates(drop_invalid_and_duplicate_rows(self.frame, {}))
        if rows.frame.filter(part="train").is_empty():
            self._check_part_overlap()
        if "valid" in self.frame["part"]:
            return rows, "official split"
        origin = f"official test rows; an eighth of the rest validates, seed {self.seed}"
        return assign_validation_part(rows, self.seed), origin

    def _check_part_overlap(self) -> None:
        """Raise `InputError` if every train row is a duplicate of a held-out row."""
        frame = self.frame.drop_nulls("label").remove(text="")
        train_rows = frame.filter(part="train")
        for part, name in (("test", "test"), ("valid", "validation")):
            held_out_rows = frame.filter(part=part)
            if len(train_rows) and train_rows.join(held_out_rows, on="group", how="anti").is_empty():
                overlap_count = len(held_out_rows.join(train_rows, on="group", how="semi"))
                cause = (
                    f"Every {name} row of {self.corpus.info.name} is also a train row"
                    if overlap_count == len(held_out_rows)
                    else f"{overlap_count:,} of the {len(held_out_rows):,} {name} rows of {self.corpus.info.name} "
                    "are also train rows"
                )
                raise InputError(
                    f"{cause}, exactly or nearly. Without those, no train row is left. Give parts that do not "
                    "overlap, or one table without parts, which fnd will split."
                )
