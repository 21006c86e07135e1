"""Detecting the text and label columns of a user's table."""

import re
from collections.abc import Collection

import polars as pl

from fnd.data.readers.labels import BOOLEAN_KEYWORDS, CLASSES_BY_KEYWORD, normalize_values
from fnd.data.readers.layout import normalize_column_name
from fnd.data.readers.parts import find_part_only_columns
from fnd.data.reading import Reading
from fnd.errors import InputError, format_argument

_TITLE_COLUMNS = ("title", "headline")
_BODY_COLUMNS = ("text", "body", "content", "article", "statement", "tweet", "news")
_BODY_NAME_PATTERN = re.compile(
    rf"((full|main|body|article|news|tweet)[\W_]?)?({'|'.join(_BODY_COLUMNS)})s?"
)  # as in `full_text`
_UNAMBIGUOUS_LABEL_COLUMNS = ("label", "class", "target")
_LABEL_COLUMNS = (*_UNAMBIGUOUS_LABEL_COLUMNS, "category")
# Prose has three words, or a run of letters in a script without spaces. Serialised JSON is not prose.
_PROSE_PATTERN = r"\pL\S*\s+\S*\pL\S*\s+\S*\pL|[\p{Lo}\pM]{6}"
_JSON_PATTERN = r"""^\s*\[?\s*\{\s*["']"""
_SAMPLE_SIZE = 200


def get_expected_columns(reading: Reading) -> set[str]:
    """Return the normalised names that identify a header row: those in `reading`, or else the defaults."""
    text_columns = [name for name in reading.text if not name.isdecimal()] or (*_TITLE_COLUMNS, *_BODY_COLUMNS)
    label_columns = (reading.label,) if reading.label and not reading.label.isdecimal() else _LABEL_COLUMNS
    return set(map(normalize_column_name, (*text_columns, *label_columns)))


def find_text_columns(
    source_name: str, table: pl.DataFrame, reading: Reading, label_column: str | None = None
) -> tuple[str, ...]:
    """Return `reading.text`, or a body with any title, or the only column of prose.

    A title is used alone only if no column of prose is longer. Otherwise an `InputError` names the candidates.
    """
    if reading.text:
        return tuple(find_column(source_name, table, [_resolve_name(table, name)], "text") for name in reading.text)
    sample = table.drop(label_column or []).gather_every(max(1, len(table) // _SAMPLE_SIZE))
    titles = [name for name in _TITLE_COLUMNS if name in sample][:1]
    lengths = {column.name: int(column.str.len_chars().sum()) for column in sample}
    min_length = lengths[titles[0]] if titles else 0
    candidates = [column.name for column in sample if lengths[column.name] > min_length and _has_mostly_prose(column)]
    bodies = set(_BODY_COLUMNS) & set(sample.columns)
    if titles and not bodies and not candidates:
        return tuple(titles)
    has_worded_body = any(sample[name].str.contains(r"\pL").sum() > len(sample) / 2 for name in bodies)
    if not candidates or has_worded_body or any(_has_mostly_prose(sample[name]) for name in bodies):
        return (*titles, find_column(source_name, table, _BODY_COLUMNS, "text"))
    longest = max(candidates, key=lengths.__getitem__)
    is_only_body = list(filter(_BODY_NAME_PATTERN.fullmatch, candidates)) == [longest]
    has_job_titles = any(sample[name].n_unique() < len(sample) / 2 for name in titles)  # headlines rarely repeat
    if (is_only_body and not has_job_titles) or len([*titles, *bodies, *candidates]) == 1:
        return (*titles, longest)
    raise InputError(
        f"{source_name} could have its text in any of {', '.join([*titles, *sorted(bodies), *candidates])}. Select one "
        f"or several; the longest is {format_argument('text', longest)}."
    )


def _has_mostly_prose(column: pl.Series) -> bool:
    values = column.filter(column != "").str.head(500)
    return (values.str.contains(_PROSE_PATTERN) & ~values.str.contains(_JSON_PATTERN)).sum() > len(values) / 2


def find_label_column(source_name: str, table: pl.DataFrame, reading: Reading, is_optional: bool) -> str | None:
    """Return `reading.label`, or the column with a default name, or the only column of class keywords."""
    names = [_resolve_name(table, reading.label)] if reading.label else _LABEL_COLUMNS
    has_default_name = any(name in table for name in _UNAMBIGUOUS_LABEL_COLUMNS)
    is_detectable = not (has_default_name or reading.label or reading.fake or reading.real)
    if is_detectable and len(keyword_columns := _find_keyword_columns(table)) == 1:
        # Beside a column such as `is_fake`, the one with keywords may be metadata, such as a source's rating.
        name_words = {word for name in table.drop(keyword_columns).columns for word in re.split(r"[\W_]", name)}
        if not name_words & {"label", *CLASSES_BY_KEYWORD}:
            return keyword_columns[0]
    if is_optional and not any(name in table for name in names):
        return None
    return find_column(source_name, table, names, "label")


def find_redundant_label_column(table: pl.DataFrame) -> str | None:
    """Return the column that repeats the class in the table's name. It must not become metadata."""
    return "label" if "label" in table else next(iter(_find_keyword_columns(table)), None)


def _find_keyword_columns(table: pl.DataFrame) -> list[str]:
    return [column.name for column in table.drop(find_part_only_columns(table)) if _has_only_class_keywords(column)]


def _has_only_class_keywords(column: pl.Series) -> bool:
    """Return whether all values are class keywords. True and false alone count only under a default label name."""
    if column.is_empty() or column.name in CLASSES_BY_KEYWORD or column[0].strip().lower() not in CLASSES_BY_KEYWORD:
        return False
    values = set(normalize_values(column.unique()))
    return values <= CLASSES_BY_KEYWORD.keys() and (column.name in _LABEL_COLUMNS or bool(values - BOOLEAN_KEYWORDS))


def has_boolean_class_labels(column: pl.Series) -> bool:
    """Return whether true and false mean real and fake in `column`. Under a name such as `is_fake` they do not."""
    return column.name in _LABEL_COLUMNS or _has_only_class_keywords(column)


def _resolve_name(table: pl.DataFrame, name: str) -> str:
    """Normalise `name`. If no column has it and it is a number, return the name of that column, counted from 1."""
    name = normalize_column_name(name)
    return name if name in table else {str(number): key for number, key in enumerate(table.columns, 1)}.get(name, name)


def find_column(
    source_name: str, table: pl.DataFrame, candidate_names: Collection[str], argument_name: str | None
) -> str:
    """Return the only column that has one of `candidate_names`. A unique `label` takes precedence over the others."""
    matches = [name for name in table.columns if {name, name.split(" (column ")[0]} & set(candidate_names)]
    if "label" in matches and not any(name.startswith("label (") for name in matches):
        return "label"
    if len(matches) == 1:
        return matches[0]
    remedy = f"Its columns are: {', '.join(table.columns)[:300]}."
    if argument_name:
        remedy += f" Select one with {format_argument(argument_name)}. It takes a name or a number."
    if matches:
        raise InputError(f"{source_name} could use any of {', '.join(matches)}. {remedy}")
    if argument_name == "label":
        remedy += " If there is one file per class, pass their directory, or a pattern such as 'news_*.csv'."
    raise InputError(f"{source_name} has no column called {' or '.join(candidate_names)}. {remedy}")
