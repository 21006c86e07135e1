"""Reading a file of predictions, and aligning it with a split's rows."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from fnd.data.labels import LabelSchema
from fnd.data.readers.columns import find_column
from fnd.data.readers.labels import format_value_counts, normalize_values
from fnd.data.readers.layout import normalize_column_name
from fnd.data.readers.tables import concatenate_batches, read_batches
from fnd.data.splits.export import create_row_ids
from fnd.data.splits.split import Split
from fnd.errors import InputError, format_argument, format_command
from fnd.logging_utils import logger
from fnd.models.base import PrecomputedPredictions, Predictions

_LABEL_COLUMNS = ("predicted", "prediction")
_SCORE_COLUMNS = ("score", "p_fake")
_COST_COLUMNS = ("latency_ms", "cost")
_LATENCY_HEADER_PATTERN = re.compile(r"latency[\W_]*ms\W*")  # such as `Latency (ms)`
_ABSTENTION_NAME, _ABSTENTION_LABEL = "abstain", -1
_DECIMAL_COMMA_PATTERN = r"^(-?\d*),(\d+([eE][-+]?\d+)?)$"
_THOUSANDS_COMMA_PATTERN = r"^[1-9]\d{0,2},\d{3}$"


class PredictionFile:
    """A table with the columns `id` and `predicted`, and optionally scores and costs. Its methods raise `InputError`.

    Two classes have one score, in `score` or `p_fake`. More classes have a column `p_CLASS` each.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        table = concatenate_batches(read_batches(path, ("id", "label", *_LABEL_COLUMNS, *_SCORE_COLUMNS)))
        if latency_name := next(filter(_LATENCY_HEADER_PATTERN.fullmatch, table.columns), None):
            table = table.with_columns(latency_ms=latency_name).drop({latency_name} - {"latency_ms"})
        probability_columns = [name for name in table.columns if name.startswith("p_")]
        # `label` may be a copy of the true label, so it is used only if no other column could be the prediction.
        known_columns = {
            "id",
            "row",
            "text",
            "label",
            "column 1",
            *_SCORE_COLUMNS,
            *_COST_COLUMNS,
            *probability_columns,
        }
        label_column_names = (*_LABEL_COLUMNS, "label") if set(table.columns) <= known_columns else _LABEL_COLUMNS
        label_column = find_column(str(path), table, label_column_names, None)
        self.table = table.select(
            *(column.str.strip_chars() for column in table if column.name.startswith(("score", "p_"))),
            *(table[name].str.strip_chars() for name in _COST_COLUMNS if name in table.columns),
            id=normalize_values(table[find_column(str(path), table, ("id",), None)]),
            predicted=normalize_values(table[label_column]),
        )
        if len(duplicates := self.table.filter(pl.col("id").is_duplicated())):
            raise InputError(
                f"{path} has the id {duplicates['id'][0]!r} more than once. Keep one prediction for each row."
            )
        self.unused_ids = set(self.table["id"])
        for name in table.columns:
            if name.startswith(("latency", "cost")) and name not in _COST_COLUMNS:
                logger.warning(f"{path}: the column {name!r} is ignored. Costs are read from latency_ms and cost.")

    def read_predictions(self, split: Split) -> tuple[PrecomputedPredictions | None, PrecomputedPredictions] | None:
        """Return the predictions for the validation rows, if any, and the test rows; or None if there are neither."""
        valid_predictions, test_predictions = (self._read_part(split, part) for part in ("valid", "test"))
        if valid_predictions and not test_predictions:
            raise InputError(f"{self.path} has predictions for validation rows, but none for the test rows. Add them.")
        return (valid_predictions, test_predictions) if test_predictions else None

    def require_all_predictions_used(self) -> None:
        """Raise `InputError` if the file is empty, or if an ID matches no validation or test row of the splits read."""
        if self.unused_ids or self.table.is_empty():
            formatted_argument_names = ", ".join(map(format_argument, ("protocols", "split_seed", "train_rows")))
            raise InputError(
                f"{self.path}: {len(self.unused_ids):,} of its {len(self.table):,} ids, such as "
                f"{min(self.unused_ids, default='')!r}, are no validation or test rows of this run. Use the ids from "
                f"{format_command('export')}, with the same data, {formatted_argument_names} and {format_argument('test_rows')}."
            )

    def _read_part(self, split: Split, part: str) -> PrecomputedPredictions | None:
        rows = create_row_ids(split, part).to_frame().join(self.table, on="id", how="left", maintain_order="left")
        missing_ids = rows.filter(pl.col("predicted").is_null())["id"]
        if len(missing_ids) == len(rows):
            return None
        if len(missing_ids):
            raise InputError(
                f"{self.path} lacks {len(missing_ids):,} of the {len(rows):,} {part} rows, such as {missing_ids[0]!r}. "
                "A score on the rest could not be compared, so predict every row."
            )
        self.unused_ids -= set(rows["id"])
        schema = split.label_schema
        labels = self._parse_labels(rows["predicted"], schema)
        is_answered, scores = labels != _ABSTENTION_LABEL, None
        answered_rows = rows.filter(is_answered)
        answered_scores = (
            self._read_binary_scores(answered_rows, labels[is_answered], schema)
            if schema.is_binary
            else self._read_class_probabilities(answered_rows, schema)
        )
        if answered_scores is not None:
            scores = np.zeros((len(rows), schema.class_count))
            scores[is_answered] = answered_scores
        costs = [self._read_costs(rows, name) for name in _COST_COLUMNS] if part == "test" else []
        return PrecomputedPredictions(Predictions(np.where(is_answered, labels, 0), scores), ~is_answered, *costs)

    def _parse_labels(self, predicted_classes: pl.Series, schema: LabelSchema) -> np.ndarray:
        """Only class names and `abstain` are accepted: true and false could mean either class."""
        labels_by_name = {name: label for label, name in enumerate(normalize_values(schema.names))}
        labels_by_name.setdefault(_ABSTENTION_NAME, _ABSTENTION_LABEL)
        # `fnd predict` and spreadsheets prefix an apostrophe to a name that looks like a formula.
        labels_by_name = {f"'{name}": label for name, label in labels_by_name.items()} | labels_by_name
        if unknown_names := Counter(name for name in predicted_classes if name not in labels_by_name):
            raise InputError(
                f"{self.path} has the predictions {format_value_counts(unknown_names)}. "
                f"Write each as {' or '.join(schema.names)}, or as {_ABSTENTION_NAME} if the model gave no answer."
            )
        return predicted_classes.replace_strict(labels_by_name).to_numpy()

    def _read_binary_scores(self, rows: pl.DataFrame, labels: np.ndarray, schema: LabelSchema) -> np.ndarray | None:
        column_names = ("score", normalize_column_name(schema.probability_columns[0]))
        if not set(column_names) & set(rows.columns):
            return None
        score_column = find_column(str(self.path), rows, column_names, None)
        if (rows[score_column] == "").all():
            return None
        scores = self._parse_numbers(rows, score_column)
        # Confidence in the predicted label, which `pipeline` calls a score, would give a meaningless ROC-AUC.
        if len(set(labels)) == 2 and scores[labels == 0].max() > scores[labels == 1].min():
            negative_class, positive_class = schema.names
            raise InputError(
                f"{self.path}: a row that is predicted {negative_class} has the score {scores[labels == 0].max():g}, "
                f"and one that is predicted {positive_class} only {scores[labels == 1].min():g}. A score must be higher "
                f"for {positive_class}, as the probability of {positive_class} is; not the confidence in the "
                "prediction. Correct it, or leave it out."
            )
        return np.outer(scores, [-1, 1])

    def _read_class_probabilities(self, rows: pl.DataFrame, schema: LabelSchema) -> np.ndarray | None:
        column_names = list(map(normalize_column_name, schema.probability_columns))
        present_names = [name for name in column_names if name in rows.columns and (rows[name] != "").any()]
        if not present_names:
            return None
        if missing_names := [name for name in column_names if name not in present_names]:
            raise InputError(
                f"{self.path} has {present_names[0]}, but no values in {', '.join(missing_names)}. "
                "Give the probability of every class, or of none."
            )
        return np.column_stack([self._parse_numbers(rows, name) for name in column_names])

    def _read_costs(self, rows: pl.DataFrame, column_name: str) -> np.ndarray | None:
        if column_name not in rows.columns or (rows[column_name] == "").all():
            return None
        comma_rows = rows.filter(pl.col(column_name).str.contains(",", literal=True))
        if len(comma_rows) and comma_rows[column_name].str.contains(_THOUSANDS_COMMA_PATTERN).all():
            raise self._create_value_error(
                comma_rows, column_name, "Write it with a decimal point and without a thousands separator."
            )
        numbers = self._parse_numbers(rows, column_name)
        if len(negative_rows := rows.filter(numbers < 0)):
            raise self._create_value_error(negative_rows, column_name, "Give every row a number of at least 0.")
        return numbers

    def _parse_numbers(self, rows: pl.DataFrame, column_name: str) -> np.ndarray:
        values = rows[column_name].str.replace(_DECIMAL_COMMA_PATTERN, "$1.$2")
        numbers = values.cast(pl.Float64, strict=False).to_numpy()
        if len(invalid_rows := rows.filter(~np.isfinite(numbers))):
            raise self._create_value_error(invalid_rows, column_name, "Give every row a number.")
        return numbers

    def _create_value_error(self, rows: pl.DataFrame, column_name: str, remedy: str) -> InputError:
        return InputError(f"{self.path}: the {column_name} of {rows['id'][0]!r} is {rows[column_name][0]!r}. {remedy}")
