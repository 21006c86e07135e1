"""A saved model, ready to classify texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from fnd.artifacts.coverage import CoverageRule
from fnd.artifacts.explanation import TOP_TERM_COUNT, Explanation, explain_prediction
from fnd.artifacts.manifest import MANIFEST_FILE_NAME, Card, Manifest, create_damaged_model_error, list_file_names
from fnd.errors import InputError
from fnd.features.base import convert_to_text_sequence
from fnd.file_utils import compute_checksum, reject_lfs_pointer
from fnd.models.base import Model
from fnd.models.factory import ModelContext

COVERAGE_TYPES = {"known_fraction": pl.Float64, "low_coverage": pl.Boolean}

_BATCH_SIZE = 256
_AUTOLOADED_SUFFIXES = (".json", ".py", ".bin", ".safetensors", ".skops")  # libraries load these implicitly


@dataclass(frozen=True, eq=False)
class Predictor:
    """A loaded model: the result of `fnd.load_model` and `fnd.train`."""

    manifest: Manifest
    model: Model
    coverage_rule: CoverageRule | None = None

    @classmethod
    def load(cls, directory: Path, manifest: Manifest, device: str) -> Predictor:
        """Verify the files of `directory` against `manifest`, and load them. Raises `InputError` if that fails."""
        file_names = list_file_names(directory)
        for name, checksum in manifest.files.items():
            path, is_present = directory / name, name in file_names
            if is_present:
                reject_lfs_pointer(path)
            if not is_present or compute_checksum(path) != checksum:
                raise create_damaged_model_error(directory, f"{name} is missing or has changed")
        subdirectories = {Path(name).parent for name in (MANIFEST_FILE_NAME, *manifest.files)}
        autoloaded_names = {
            (subdirectory / path.name).as_posix()
            for subdirectory in subdirectories
            for path in (directory / subdirectory).glob("[!.]*")
            if path.suffix in _AUTOLOADED_SUFFIXES
        }
        if unlisted_names := autoloaded_names - {*manifest.files, MANIFEST_FILE_NAME}:
            raise InputError(
                f"{directory} contains {min(unlisted_names)}, which is not part of the model. Move it elsewhere."
            )
        context = ModelContext(label_schema=manifest.label_schema, device=device)
        try:
            model = manifest.model.factory.load_model(manifest.model, directory, context)
            predictor = cls(manifest, model, CoverageRule.load(directory))
            predictor.classify_texts(["qzxjvk"])  # an unknown word, so that every library is initialised
        except InputError:
            raise
        except Exception as error:  # each library has its own exception types for a file that it rejects
            raise create_damaged_model_error(directory, " ".join(str(error).split())[:300]) from error
        return predictor

    @property
    def card(self) -> Card:
        """The data, the test scores and the audit's best probe."""
        return self.manifest.card

    def __repr__(self) -> str:
        card = self.card
        return f"Predictor({card.model} on {card.corpus.name}, {card.metric} {card.scores[card.metric]:.1%})"

    def predict(self, texts: Iterable[str | None] | str, *, coverage: bool = False) -> pl.DataFrame:
        """Classify texts.

        Args:
            texts: One text, or a list or column of them.
            coverage: Add `known_fraction`, how much of a text consists of words from the train texts, and
                `low_coverage`, which is true where that is too little to rely on the answer.

        Returns:
            A row for each text, with `label` and the calibrated `p_fake`; or, with more than two classes, a column
            `p_CLASS` for each class. All are null for a blank or missing text. If `card.class_thresholds` is set, the
            label follows those thresholds, and need not be the most probable class.

        Raises:
            InputError: `texts` is a table, or has a value that is not a string.
        """
        values: Any = [texts] if isinstance(texts, str) else convert_to_text_sequence(texts)  # type: ignore[arg-type]
        if non_string_values := [
            value for value in values if not isinstance(value, str) and not _is_missing_value(value)
        ]:
            raise InputError(f"predict takes texts, not {type(non_string_values[0]).__name__}.")
        columns = self._compute_columns([value if isinstance(value, str) else "" for value in values], coverage)
        probability_types = dict.fromkeys(self.manifest.label_schema.probability_columns, pl.Float64)
        column_types = {"label": pl.String, **probability_types, **(COVERAGE_TYPES if coverage else {})}
        return pl.DataFrame(dict(zip(column_types, columns, strict=True)), column_types)

    def classify_texts(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        """Return the rows of `predict` with `coverage` as dictionaries, without the cost of a frame."""
        keys = ("label", *self.manifest.label_schema.probability_columns, *COVERAGE_TYPES)
        rows = zip(*self._compute_columns(texts, with_coverage=True), strict=True)
        return [dict(zip(keys, row, strict=True)) for row in rows]

    def _compute_columns(self, texts: Sequence[str], with_coverage: bool) -> list[list[Any]]:
        """Return the columns of `predict`, which have None for each blank text."""
        schema, rule = self.manifest.label_schema, self.manifest.decision_rule
        column_count = 1 + len(schema.probability_columns) + (len(COVERAGE_TYPES) if with_coverage else 0)
        columns: list[list[Any]] = [[] for _ in range(column_count)]
        nonblank_texts = list(filter(None, map(str.strip, texts)))
        for start_index in range(0, len(nonblank_texts), _BATCH_SIZE):
            batch = nonblank_texts[start_index : start_index + _BATCH_SIZE]
            scores = self.model.predict(batch).scores
            assert scores is not None
            shifted_scores = rule.shift_scores(scores) if rule else scores
            batch_columns = [
                map(schema.names.__getitem__, shifted_scores.argmax(axis=1).tolist()),
                *self.manifest.calibration.compute_probabilities(shifted_scores).T.tolist(),
                *(self._assess_coverage(batch) if with_coverage else ()),
            ]
            for column, batch_values in zip(columns, batch_columns, strict=True):
                column += batch_values
        if len(nonblank_texts) == len(texts):
            return columns
        return [[next(values) if text.strip() else None for text in texts] for values in map(iter, columns)]

    def _assess_coverage(self, texts: Sequence[str]) -> Iterable[Sequence[Any]]:
        """Return the columns in `COVERAGE_TYPES`, which have only None if there is no `coverage_rule`."""
        if self.coverage_rule is None:
            return [[None] * len(texts) for _ in COVERAGE_TYPES]
        return zip(*map(self.coverage_rule.assess_text, texts), strict=True)

    def list_top_terms(self, text: str, predicted_class: str | None) -> list[tuple[str, float]]:
        """For a linear model, return the terms that contribute most to a text's score.

        A positive weight is towards fake, or with more than two classes towards `predicted_class`, which is None for a
        blank text.
        """
        if predicted_class is None:
            return []
        schema = self.manifest.label_schema
        label = 1 if schema.is_binary else schema.get_label(predicted_class)
        return self.model.compute_term_weights(text, TOP_TERM_COUNT, label=label)

    def explain_text(self, text: str) -> Explanation | None:
        """Return the parts that add up to the answer for `text`, or None if it is blank or the model is not linear."""
        if not (self.model.is_linear and text.strip()):
            return None
        return explain_prediction(self.model, self.manifest, text.strip())


def _is_missing_value(value: Any) -> bool:
    return value is None or str(value) in ("nan", "<NA>")
