"""The interface of a model, which is all that the runner and the saved-model code call."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fnd.data.labels import FAKE_NEWS_LABELS, LabelSchema
from fnd.metrics.base import Metric, MetricInput
from fnd.metrics.calibration import ScoreType
from fnd.metrics.registry import METRICS

if TYPE_CHECKING:
    from fnd.models.decision import DecisionRule
    from fnd.models.spec import ModelSpec


@dataclass(frozen=True)
class Examples:
    """Labelled texts.

    Attributes:
        texts: The raw texts.
        labels: The integer label of each: 0 for real and 1 for fake.
    """

    texts: Sequence[str]
    labels: np.ndarray


@dataclass(frozen=True)
class Predictions:
    """A model's output for some texts.

    Attributes:
        labels: The predicted integer label of each text.
        scores: A row per text and a column per class, or None if the model gives only labels.
    """

    labels: np.ndarray
    scores: np.ndarray | None = None

    @classmethod
    def from_scores(cls, scores: np.ndarray) -> Predictions:
        """Predict the class with the highest score."""
        return cls(scores.argmax(axis=1), scores)


@dataclass(frozen=True)
class PrecomputedPredictions:
    """Predictions that were made elsewhere, with the latency and cost of each row if the user reports them.

    In the rows of the mask `is_abstention`, `predictions` has placeholders.
    """

    predictions: Predictions
    is_abstention: np.ndarray
    latencies_ms: np.ndarray | None = None
    costs: np.ndarray | None = None


class SharedWork:
    """Work that fits have in common, such as their features. This class shares nothing; a run passes a subclass."""

    def compute_once[T](self, key: Hashable, function: Callable[[Sequence[str]], T], texts: Sequence[str]) -> T:
        """Return `function(texts)`, or the result that another fit computed for the same `key` and `texts`.

        Fits share results if they have the same train rows and `ModelFactory.get_cache_key`. Each is charged the time
        and the peak memory of `function`. A model may keep this object and call it in `predict`: nothing is shared once
        the validation and test rows are predicted, so latency is measured from raw text.

        Args:
            key: All that determines the result, other than `texts` and the train rows. Its `repr` is compared.
            function: Returns a picklable value, which no caller may modify.
            texts: The argument of `function`.
        """
        return function(texts)


@dataclass(frozen=True)
class FittedStage:
    """A fitted model that another builds on. See `ModelFactory.list_stages`.

    Attributes:
        spec: Its resolved declaration.
        model: Ready to predict. It may have been saved and loaded since its fit.
        valid_predictions: For the validation rows. The labels follow `decision_rule`; those of `model.predict` do not.
        decision_rule: The rule that was tuned for an imbalanced corpus, if any.
        fit_result: What its `fit` returned.
        train_seconds: Its training time, which the runner adds to that of the dependent model.
        details: What its `get_details` returned after the fit.
        grid_point: The selected point of its grid, which is empty without a grid.
        validation_seconds: The time that `valid_predictions` took, unless `train_seconds` includes it.
    """

    spec: ModelSpec
    model: Model
    valid_predictions: Predictions
    decision_rule: DecisionRule | None
    fit_result: FitResult
    train_seconds: float
    details: dict[str, Any] = field(default_factory=dict)
    grid_point: dict[str, Any] = field(default_factory=dict)
    validation_seconds: float = 0.0


@dataclass(frozen=True)
class FitContext:
    """The inputs of `Model.fit` other than `train` and `valid`.

    Attributes:
        label_schema: The classes.
        metric: The metric for model selection on the validation rows.
        checkpoint_path: A file that the fit may resume from and write to. Its directory may not exist yet.
        checkpoint_interval: The seconds between checkpoints.
        class_weights: The weight of each class in the training loss, or None for equal weights.
        stages: The fit of each of `ModelSpec.stages`, to the same train and validation rows and with the same seed.
        shared_work: Computes what several fits have in common once.
    """

    label_schema: LabelSchema = FAKE_NEWS_LABELS
    metric: Metric = METRICS["accuracy"]
    checkpoint_path: Path | None = None
    checkpoint_interval: float = 0
    class_weights: np.ndarray | None = None
    stages: tuple[FittedStage, ...] = ()
    shared_work: SharedWork = field(default_factory=SharedWork)

    def compute_validation_score(self, labels: np.ndarray, predictions: Predictions) -> float | None:
        """Return `metric` for `predictions` on rows with these true `labels`."""
        metric_input = MetricInput.from_one_seed(self.label_schema, labels, predictions.labels, predictions.scores)
        return self.metric.compute_value(metric_input)


@dataclass(frozen=True)
class FitResult:
    """The metadata that `Model.fit` returns. None means unknown or not applicable.

    Attributes:
        backend: The solver or library.
        precision: The floating-point precision of training.
        converged: False if a solver stopped at its iteration limit.
        train_seconds: The training time, where it is not the duration of `fit`, as after resuming from a checkpoint.
        classifier_seconds: The part of the training time that follows feature extraction.
        step_count: The number of optimizer steps that were taken.
        decision_rule: A rule that the fit itself chose, which the labels of `predict` already follow.
        uses_stage_predictions: The fit read its stages' validation predictions, so it is charged their time.
    """

    backend: str | None = None
    precision: str | None = None
    converged: bool | None = None
    train_seconds: float | None = None
    classifier_seconds: float | None = None
    step_count: int | None = None
    decision_rule: DecisionRule | None = None
    uses_stage_predictions: bool = False


@dataclass(frozen=True)
class InferenceVariant:
    """An inference configuration of a fitted model, whose latency and throughput are measured.

    Attributes:
        predict_labels: The timed function, from raw texts to `Predictions` or to labels alone.
        device: `cpu`, `cuda` or `mps`.
        precision: The floating-point precision, if it is known.
        is_full_length: Whether a model that was trained on truncated texts uses its maximum input length here.
        compute_scores: From raw texts to scores. A decision rule needs it if `predict_labels` gives labels alone.
        backend: The library that runs inference, if the model has a choice.
        needs_full_sample: Whether latency varies so much between texts that its mean needs hundreds of them.
    """

    predict_labels: Callable[[Sequence[str]], Any]
    device: str = "cpu"
    precision: str | None = None
    is_full_length: bool = False
    compute_scores: Callable[[Sequence[str]], np.ndarray] | None = None
    backend: str | None = None
    needs_full_sample: bool = False


class Model(ABC):
    """A classifier of raw texts. It never receives test labels, and never computes test scores."""

    @abstractmethod
    def fit(self, train: Examples, valid: Examples, context: FitContext) -> FitResult:
        """Fit to `train`. `valid` may be empty, and may be used to select an epoch. The entire call is timed."""

    @abstractmethod
    def predict(self, texts: Sequence[str]) -> Predictions:
        """Classify at least one text."""

    def list_inference_variants(self) -> Iterator[InferenceVariant]:
        """Yield the variants to time, one per device and length. Each is used only until the next is requested."""
        yield InferenceVariant(self.predict)

    def optimize_latency(self) -> None:
        """Make `predict` as fast as possible on single texts, for a server. Scores may change by rounding errors."""
        return None

    def save(self, directory: Path) -> None:
        """Write files into the existing `directory`, for `ModelFactory.load_model`. Needed if `can_save` is set."""
        raise NotImplementedError(f"{type(self).__name__} does not implement save.")

    def get_size_bytes(self) -> int | None:
        """Return the size in bytes of the state that `predict` needs. The default is the pickled model's size."""
        return compute_pickled_size(self)

    def get_details(self) -> dict[str, Any]:
        """Return JSON data about the fit, for `details.parquet`."""
        return {}

    def compute_truncated_fraction(self, texts: Sequence[str]) -> float | None:
        """Return the fraction of `texts` that the model truncates, or None if it has no length limit."""
        return None

    def compute_escalated_fraction(self, texts: Sequence[str]) -> float | None:
        """Return the fraction of `texts` that a second stage answers, or None if the model does not route texts."""
        return None

    @property
    def score_type(self) -> ScoreType | None:
        """What the scores of `predict` are. With None, they are probabilities if each row is a distribution."""
        return None

    @property
    def is_linear(self) -> bool:
        """Whether a score is a sum over the text's terms, which `compute_term_weights` lists."""
        return False

    def compute_term_weights(self, text: str, max_term_count: int, label: int) -> list[tuple[str, float]]:
        """Return up to `max_term_count` terms that contribute most to the score of `text` for the class `label`.

        Of two classes, `label` is always 1.
        """
        return []


def compute_pickled_size(value: Any) -> int | None:
    """Return the size of a pickled object in bytes, or None if it cannot be pickled."""
    import cloudpickle

    try:
        return len(cloudpickle.dumps(value))
    except Exception:  # an object's pickling hooks may raise any exception
        return None


def compute_validated_predictions(model: Model, texts: Sequence[str], class_count: int) -> Predictions:
    """Return the predictions of `model` for any number of texts.

    Raises:
        ValueError: A score is not finite, a label is out of range, or an array has the wrong shape.
    """
    if not len(texts):
        return Predictions.from_scores(np.zeros((0, class_count)))
    predictions = model.predict(texts)
    scores = None if predictions.scores is None else validate_scores(predictions.scores, len(texts), class_count)
    labels = np.asarray(predictions.labels)
    if labels.shape != (len(texts),) or not np.isin(labels, range(class_count)).all():
        raise ValueError("predict must give each text one of the integer labels that fit was given.")
    return Predictions(labels.astype(np.int64), scores)


def validate_scores(scores: Any, text_count: int, class_count: int) -> np.ndarray:
    """Return `scores` as an array of floats. Raises `ValueError` unless it has a finite value per text and class."""
    array = np.asarray(scores, dtype=float)
    if array.shape != (text_count, class_count) or not np.isfinite(array).all():
        raise ValueError(
            f"The model must give a finite score for each text and class, in the shape {text_count, class_count}."
        )
    return array
