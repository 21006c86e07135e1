"""The schema of `model.json`: a saved model's declaration, calibration, checksums and card."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fnd.artifacts.calibration import Calibration
from fnd.config import StrictModel, translate_validation_errors
from fnd.data.corpus import CorpusInfo
from fnd.data.labels import LabelSchema
from fnd.data.splits.split import SplitInfo
from fnd.errors import InputError, format_argument, format_command
from fnd.file_utils import read_versioned_json, reject_lfs_pointer
from fnd.migrations import migrate_model_manifest
from fnd.models.decision import DecisionRule
from fnd.models.registry import find_factory
from fnd.models.spec import STORED_CONTEXT, ModelSpec

FORMAT_VERSION = 3
MANIFEST_FILE_NAME = "model.json"
_RECOVERY_HINT = "Restore it, or train it again."


class Candidate(StrictModel):
    """A fitted model with its validation scores. `valid_score` is that of `Card.metric`, since format 3."""

    name: str
    status: str
    reason: str | None = None
    valid_score: float | None = None
    valid_accuracy: float | None = None
    valid_roc_auc: float | None = None
    latency_ms: float | None = None  # the mean per text, if `Card.max_latency_ms` is set


class Shortcut(StrictModel):
    """The audit's best probe of the text, and whether it counts as a shortcut by its `score` in `metric`."""

    probe: str
    detail: str
    accuracy: float
    shortcut: bool
    metric: str = "accuracy"
    score: float = Field(default_factory=lambda fields: fields["accuracy"])  # formats 1 and 2 have none


class Card(StrictModel):
    """A model's provenance and test scores.

    Attributes:
        interval: The 95% confidence interval of the deciding `metric`.
        resembles_constant: The predictions for the test rows are not significantly associated with their labels.
        class_thresholds: With a decision rule, one per class: the label has the highest ratio of probability to
            threshold. For two classes, it is class 1 where that class's probability exceeds its threshold.
        max_latency_ms: The limit on the mean latency of the candidates that could be selected, if there was one.
    """

    model: str
    date: str
    command: str
    corpus: CorpusInfo
    split: SplitInfo
    text_columns: tuple[str, ...]
    candidates: tuple[Candidate, ...]
    scores: dict[str, float]
    metric: str = "accuracy"
    interval: tuple[float, float]
    resembles_constant: bool = False
    class_thresholds: tuple[float, ...] | None = None
    max_latency_ms: float | None = None
    shortcut: Shortcut
    reduced: str | None
    packages: dict[str, str]


class Manifest(StrictModel):
    """The content of `model.json`.

    Attributes:
        decision_rule: The tuned threshold, if there is one. `calibration` then applies to its shifted scores.
        files: The SHA-256 of every file that loading reads, by its relative path.
    """

    format: Literal["fnd model"] = "fnd model"
    format_version: int = FORMAT_VERSION
    model: ModelSpec
    decision_rule: DecisionRule | None = None
    calibration: Calibration
    card: Card
    files: dict[str, str]

    @property
    def label_schema(self) -> LabelSchema:
        """The classes that the model predicts."""
        return self.card.corpus.label_schema


def read_manifest(directory: Path) -> Manifest:
    """Read `model.json`, of this format or an earlier one.

    Raises:
        InputError: `directory` is not a saved model, or its manifest is damaged or from a newer fnd.
    """
    path, train_command = directory / MANIFEST_FILE_NAME, format_command("train")
    if not directory.exists():
        raise InputError(f"The model directory {directory} does not exist. Check the path.")
    if (directory / "run.json").is_file():
        raise InputError(
            f"{directory} is a run, which stores no fitted models. Save its best model with "
            f"{train_command}, giving {format_argument('run', directory)}, {format_argument('dataset')} and "
            f"{format_argument('out')}."
        )
    if not path.is_file():
        raise InputError(
            f"{directory} is not a saved model: it has no {MANIFEST_FILE_NAME}. Give a directory that {train_command} wrote."
        )
    reject_lfs_pointer(path)
    content = read_versioned_json(path, FORMAT_VERSION, migrate_model_manifest, _RECOVERY_HINT)
    with translate_validation_errors(f"{path} is damaged"):
        manifest = Manifest.model_validate(content, context=STORED_CONTEXT)
    for spec in manifest.model.list_nested_specs():
        if find_factory(spec.like) is None:
            raise InputError(f"{directory} has the model {spec.like!r}. Register the plug-in that defines it.")
    if not (manifest.model.traits.can_save and manifest.files):
        raise create_damaged_model_error(directory, "it does not describe a model that fnd saves")
    return manifest


def list_file_names(directory: Path) -> list[str]:
    """Return the relative path of each file of a model directory. A model's stages are in subdirectories."""
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def create_damaged_model_error(directory: Path, cause: str) -> InputError:
    """Return the error for a saved model that cannot be loaded."""
    return InputError(f"The model in {directory} is damaged ({cause}). {_RECOVERY_HINT}")
