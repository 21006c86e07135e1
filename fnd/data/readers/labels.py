"""Mapping a user's labels to classes."""

from collections import Counter
from collections.abc import Collection, Sequence

import polars as pl

from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.data.reading import Reading
from fnd.errors import InputError, format_argument

_RUMOUR_KEYWORDS = ("rumor", "rumors", "rumour", "rumours")
CLASSES_BY_KEYWORD = {
    **dict.fromkeys(("fake", "false", "hoax", "unreliable", *_RUMOUR_KEYWORDS), "fake"),
    **dict.fromkeys(("real", "true", "valid", "reliable", "legit"), "real"),
    **{prefix + keyword: "real" for prefix in ("non-", "non") for keyword in _RUMOUR_KEYWORDS},
}
BOOLEAN_KEYWORDS = frozenset({"true", "false"})
UNLABELLED_VALUES = frozenset({"", "-1"})
_MAX_CLASS_COUNT = 100
_MAX_DISTINCT_LABEL_COUNT = 10_000  # bounds the memory if the label column contains free text


def format_class_arguments() -> str:
    """Name the arguments `fake` and `real` as the caller would write them."""
    return f"{format_argument('fake')} and {format_argument('real')}"


def normalize_values(values: pl.Series | Collection[str]) -> pl.Series:
    """Strip and lower-case `values`, and remove zero decimals: `FAKE ` becomes `fake`, and `1.0` becomes `1`."""
    column = pl.Series(values, dtype=pl.String).str.normalize("NFKC")
    return column.str.strip_chars().str.to_lowercase().str.replace(r"^(-?\d+)[.,]0+$", "$1")


def format_value_counts(counts: Counter[str]) -> str:
    """Format the most frequent values with their counts, for a message."""
    return ", ".join(f"{value[:40]!r} ({count:,})" for value, count in counts.most_common(12)) or "no rows"


class LabelMapper:
    """Maps labels to classes, batch by batch. A numeric label has a class only if the `Reading` assigns one.

    The labels of a `datasets.ClassLabel` are matched and printed as `INTEGER=NAME`. Rows are dropped as unmapped if
    their label has no class, and as unlabelled if it is null. `origins` describe where the labels were read.
    """

    def __init__(self, source_name: str, reading: Reading) -> None:
        self._source_name, self._reading = source_name, reading
        fake_labels, real_labels = set(normalize_values(reading.fake)), set(normalize_values(reading.real))
        if overlap := fake_labels & real_labels:
            raise InputError(f"{min(overlap)!r} is in both {format_class_arguments()}.")
        self._requested_classes = dict.fromkeys(fake_labels, "fake") | dict.fromkeys(real_labels, "real")
        self._keyword_classes = {
            keyword: class_name
            for keyword, class_name in CLASSES_BY_KEYWORD.items()
            if not reading.multiclass and class_name not in self._requested_classes.values()
        } | {rule.label: rule.label for rule in reading.files if rule.label in FAKE_NEWS_LABELS.names}
        self.classes_by_label = self._keyword_classes | self._requested_classes
        self.label_counts: Counter[str] = Counter()
        self.unmapped_row_count = self.unlabelled_row_count = 0
        self.origins: set[str] = set()
        self._class_label_names: list[str] = []

    def map_labels(self, column: pl.Series, uses_boolean_keywords: bool, label_names: Sequence[str] = ()) -> pl.Series:
        """Return each row's class, or null. `label_names` are those of the column's `ClassLabel`, if it has one."""
        labels, excluded_keywords = normalize_values(column), () if uses_boolean_keywords else BOOLEAN_KEYWORDS
        classes_by_label = {key: value for key, value in self._keyword_classes.items() if key not in excluded_keywords}
        if self._reading.multiclass:
            labels = labels.replace("", None)
            classes_by_label = {label: label for label in labels.drop_nulls().unique()}
        if label_names:
            labels_by_name = {name: f"{index}={name}" for index, name in enumerate(normalize_values(label_names))}
            labels = labels.replace_strict(labels_by_name, default=None, return_dtype=pl.String)
            classes_by_label = {labels_by_name.get(name, name): value for name, value in classes_by_label.items()}
            classes_by_label |= self._resolve_class_labels(normalize_values(label_names).to_list())
        else:
            classes_by_label |= self._requested_classes
        self.classes_by_label |= classes_by_label
        for label, row_count in labels.drop_nulls().value_counts(sort=True).iter_rows():
            if label in classes_by_label or len(self.label_counts) < _MAX_DISTINCT_LABEL_COUNT:
                self.label_counts[label] += row_count
        classes = labels.replace_strict(classes_by_label, default=None, return_dtype=pl.String)
        self.unlabelled_row_count += labels.null_count()
        self.unmapped_row_count += classes.null_count() - labels.null_count()
        return classes

    def describe_counts(self, classes: Sequence[str]) -> str:
        """Return a clause with the number of rows and the labels of each class, and the numbers of dropped rows."""
        counts = []
        for class_name in classes:
            labels = [label for label in self.label_counts if self.classes_by_label.get(label) == class_name]
            row_count = sum(self.label_counts[label] for label in labels)
            counts.append(f"{row_count:,} {class_name} ({', '.join(labels) or 'none'})")
        if self.unmapped_row_count:
            counts.append(f"{self.unmapped_row_count:,} dropped for another label")
        if self.unlabelled_row_count:
            counts.append(f"{self.unlabelled_row_count:,} dropped as unlabelled")
        return f"labels from {' and '.join(sorted(self.origins))}: {', '.join(counts)}"

    def resolve_classes(self, required_classes: Sequence[str]) -> tuple[str, ...]:
        """Return the class names after the last batch. A test set may lack some of its corpus's `required_classes`."""
        summary = f"The labels in {' and '.join(sorted(self.origins))} are {format_value_counts(self.label_counts)}."
        missing_labels = self._requested_classes.keys() - self.label_counts.keys()
        if missing_labels and not self._class_label_names and not required_classes:
            raise InputError(f"{self._source_name}: no row has the label {min(missing_labels)!r}. {summary}")
        if self.unmapped_row_count and not (self._reading.fake and self._reading.real):
            raise InputError(
                f"{self._source_name} has labels without a class. {summary} Specify the labels of each class with "
                f"{format_class_arguments()}; rows with any other label are then dropped and counted. To make each "
                f"label a class, use {format_argument('multiclass')}."
            )
        if not self._reading.multiclass:
            return FAKE_NEWS_LABELS.names
        classes = sorted({self.classes_by_label[label] for label in self.label_counts})
        if required_classes and not set(classes) <= set(required_classes):
            raise InputError(f"{self._source_name} must have only the classes {', '.join(required_classes)}. {summary}")
        if not required_classes and not 2 < len(classes) <= _MAX_CLASS_COUNT:
            raise InputError(
                f"{self._source_name} has {len(classes):,} classes, and {format_argument('multiclass')} needs 3 to "
                f"{_MAX_CLASS_COUNT}. {summary} Omit it, or select another column with {format_argument('label')}."
            )
        return tuple(required_classes or classes)

    def _resolve_class_labels(self, names: list[str]) -> dict[str, str]:
        """Return the requested class of each `INTEGER=NAME`. A request is an integer, a name or that form."""
        requests, remedy = self._requested_classes, f"for {format_class_arguments()}."
        if self._class_label_names not in ([], names) and not requests.keys() <= set(names):
            raise InputError(
                f"{self._source_name}: its parts have different ClassLabel names, {self._class_label_names} and "
                f"{names}, so an integer does not identify a class. Use names {remedy}"
            )
        self._class_label_names = names
        labels = [f"{index}={name}" for index, name in enumerate(names)]
        notations = [list(map(str, range(len(names)))), names, labels]
        # A notation that matches every request takes precedence: with the names 1 and 2, 1 and 2 must be names.
        notations = [notation for notation in notations if requests.keys() <= set(notation)] or notations
        classes_by_label: dict[str, str] = {}
        for value, class_name in requests.items():
            matches = sorted({labels[notation.index(value)] for notation in notations if value in notation})
            if len(matches) != 1:
                cause = f"could be the label {' or '.join(matches)}" if matches else "is not a class"
                raise InputError(
                    f"{self._source_name}: {value!r} {cause} of its ClassLabel, which has {', '.join(labels[:20])}. "
                    f"Use that form, INTEGER=NAME, {remedy} Rows labelled -1 belong to no class."
                )
            if classes_by_label.setdefault(matches[0], class_name) != class_name:
                raise InputError(f"{format_class_arguments()} both select the label {matches[0]}. Remove it from one.")
        return classes_by_label
