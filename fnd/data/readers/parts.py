"""The train, validation and test parts of a user's corpus, from file names, split names or a split column."""

import re
from collections import Counter
from collections.abc import Collection

import polars as pl

from fnd.data.corpus import LABEL_COLUMN, PART_COLUMN
from fnd.data.readers.labels import UNLABELLED_VALUES, format_class_arguments, format_value_counts, normalize_values
from fnd.errors import InputError
from fnd.logging_utils import logger

PARTS_BY_KEYWORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev", "development"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
RAW_LABEL_COLUMN = "\0raw label"  # each row's label before it is mapped to a class
# Matches `split`, `data_split`, `Split Name`, `subset` and so on, and the suffix that a repeated name gets.
_SPLIT_COLUMN_PATTERN = re.compile(
    r"((.*[\W_])?(splits?|partition)([\W_].*)?|subset|set|part|fold|dataset|data_type|usage|train[\W_]?test)"
    r"( \(column \d+\))?"
)


def find_part_only_columns(table: pl.DataFrame) -> list[str]:
    """Return the split columns that contain only part keywords, and so cannot be the text or the label."""
    names = filter(_SPLIT_COLUMN_PATTERN.fullmatch, table.columns)
    return [name for name in names if not _parse_parts(table[name].filter(table[name] != "")).has_nulls()]


def assign_parts(
    source_name: str, table: pl.DataFrame, text_columns: Collection[str]
) -> tuple[pl.DataFrame, list[str]]:
    """Set `PART_COLUMN`, which has each shard's part, to each row's final part, and remove any split column.

    Returns:
        The table, and a clause that describes its split if it has one.
    """
    parts, origin = table[PART_COLUMN], "the names of its files or splits"
    if parts.n_unique() == 1:  # the only split of a Hub dataset is called train, whatever it contains
        parts = parts.clear(len(parts))
    for name in _find_split_columns(
        source_name, table.drop(LABEL_COLUMN, PART_COLUMN, RAW_LABEL_COLUMN, *text_columns)
    ):
        parts = _read_split_column(source_name, table[name], parts, origin)
        table, origin = table.drop(name), f"the column {name!r}"
    part_mapping = _create_part_mapping(source_name, table, parts, origin) if parts.count() else {}
    parts = parts.replace_strict(part_mapping, default=None, return_dtype=pl.String)
    row_counts = Counter(parts.filter(table[LABEL_COLUMN].is_not_null()).drop_nulls())
    sizes = ", ".join(f"{row_counts[part]:,} {part}" for part in ("train", "valid", "test") if row_counts[part])
    return table.with_columns(parts.alias(PART_COLUMN)), [f"predefined split from {origin}: {sizes}"] if sizes else []


def _parse_parts(column: pl.Series) -> pl.Series:
    keywords = normalize_values(column).str.replace(r"[ _-]*(set|data|dataset|split)$", "")  # as in "Test set"
    return keywords.replace_strict(PARTS_BY_KEYWORD, default=None, return_dtype=pl.String)


def _find_split_columns(source_name: str, fields: pl.DataFrame) -> list[str]:
    """Return `split` if it has any part keyword, and otherwise the columns with an alias of it that define a split."""
    parts = {name: _parse_parts(fields[name]) for name in filter(_SPLIT_COLUMN_PATTERN.fullmatch, fields.columns)}
    exact_matches = [name for name in parts if name.split(" (column ")[0] == "split"]
    if any(parts[name].count() for name in exact_matches):
        return exact_matches
    if exact_matches:
        logger.warning(
            f"{source_name}: the column 'split' is not used, because it has no value train, valid or test: "
            f"{format_value_counts(Counter(fields['split']))}. To use it, replace its values with those keywords."
        )
    # One keyword is insufficient under an alias: `subset` may list topics, of which one is "development".
    return [name for name in parts if "train" in parts[name] and parts[name].count() > len(fields) / 2]


def _read_split_column(source_name: str, column: pl.Series, previous_parts: pl.Series, origin: str) -> pl.Series:
    """Return the column's parts. They must agree with `previous_parts`, which come from `origin` and fill blanks."""
    parts, subject = _parse_parts(column), f"{source_name}: the column {column.name!r}"
    is_invalid = parts.is_null() & (previous_parts.is_null() | (normalize_values(column) != ""))
    if invalid_counts := Counter(value.strip() or "(blank)" for value in column.filter(is_invalid)):
        raise InputError(
            f"{subject} assigns rows to a split, but also has {format_value_counts(invalid_counts)}. Set those rows to "
            "train, valid or test, or delete them. To ignore the column, remove it."
        )
    # A train file may mark validation rows.
    is_conflict = (parts != previous_parts) & ~((parts == "valid") & (previous_parts == "train"))
    if conflicts := Counter(zip(column.filter(is_conflict), previous_parts.filter(is_conflict), strict=True)):
        (value, previous_part), row_count = conflicts.most_common(1)[0]
        raise InputError(
            f"{subject} has {value!r} in {row_count:,} row(s) whose part is {previous_part} according to {origin}. "
            "Correct or remove the column, or put all rows in one table with one split column."
        )
    return parts.fill_null(previous_parts)


def _create_part_mapping(source_name: str, table: pl.DataFrame, parts: pl.Series, origin: str) -> dict[str, str]:
    """Map each declared part to its final part. The mapping is empty unless several parts have labelled rows."""
    row_counts, labelled_parts = Counter(parts), set(parts.filter(table[LABEL_COLUMN].is_not_null()))
    for part in sorted(row_counts.keys() - labelled_parts):
        label_counts = Counter(normalize_values(table[RAW_LABEL_COLUMN].filter(parts == part)))
        if not label_counts.keys() <= UNLABELLED_VALUES:
            raise InputError(
                f"{source_name}: no row of the {part} part is fake or real; its labels are "
                f"{format_value_counts(label_counts)}. Add them to {format_class_arguments()}, or remove the part."
            )
        logger.warning(
            f"{source_name}: the {part} part is not used, because its {row_counts[part]:,} rows are unlabelled."
        )
    if len(labelled_parts) < 2:
        logger.info(f"{source_name}: fnd creates a split, because all labelled rows are in one part of {origin}.")
        return {}
    if "train" not in labelled_parts:
        raise InputError(
            f"{source_name} has no train part: the parts in {origin} are {format_value_counts(row_counts)}. "
            "Add one, or pass a single part."
        )
    # The rows of an unused part are dropped for their labels. As train rows they cannot imply a validation part.
    part_mapping = {part: part if part in labelled_parts else "train" for part in row_counts}
    if "test" not in labelled_parts:
        logger.info("There is no test part, so the validation part is used as the test part.")
        part_mapping["valid"] = "test"
    return part_mapping
