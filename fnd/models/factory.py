"""The interface of a kind of model. Planning, saving and reporting access a model only through its factory.

A factory's module imports no numerical library at the top level, because every command loads all factories.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from fnd.data.labels import FAKE_NEWS_LABELS, LabelSchema
from fnd.errors import InputError, UnavailableError

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from pydantic import BaseModel

    from fnd.data.splits.split import Split
    from fnd.features.config import Features
    from fnd.models.base import Model, PrecomputedPredictions
    from fnd.models.spec import ModelSpec

DEVICES = ("cpu", "cuda", "mps")
# The verdict compares the classical and transformer families. No model is selected from the other two.
BASELINE_FAMILY, CLASSICAL_FAMILY, TRANSFORMER_FAMILY, OTHER_FAMILY = "baseline", "classical", "transformer", "other"
CASCADE_FAMILY = "cascade"


@dataclass(frozen=True)
class ModelTraits:
    """How a model must be run and reported. A run stores this, so that its report needs no plug-in.

    Attributes:
        uses_gpu: It trains on a GPU if the run has one.
        is_exclusive: It gets a new process, and on a CPU all cores, even if it is not timed.
        retains_freed_memory: Its process keeps freed memory, which speeds up steps that reallocate large tensors.
        can_save: `Model.save` and `ModelFactory.load_model` are implemented.
        is_custom: It is the user's own, so the summary compares it with the best built-in model.
        is_precomputed: It is not fitted: `ModelFactory.open_predictions` gives its predictions.
        is_english_only: It was pretrained on English alone, so a verdict on another language is provisional.
        is_reproducible: Another implementation gives the same predictions, so a paper's can match exactly.
        handles_imbalance: The default of a model's `handle_imbalance`. It must give scores.
        style_indices: For figures, its position in a catalogue: an index for the colour and one for the marker.
    """

    uses_gpu: bool = False
    is_exclusive: bool = True
    retains_freed_memory: bool = False
    can_save: bool = False
    is_custom: bool = False
    is_precomputed: bool = False
    is_english_only: bool = False
    is_reproducible: bool = False
    handles_imbalance: bool = False
    style_indices: tuple[int, int] | None = None


@dataclass(frozen=True)
class ModelContext:
    """The seed of a model's random choices, its classes, and its device: `cpu`, or a GPU if it `uses_gpu`."""

    seed: int = 0
    label_schema: LabelSchema = FAKE_NEWS_LABELS
    device: str = "cpu"


@dataclass(frozen=True)
class TrainingBudget:
    """The epochs and the tokens per text of a model that the `epochs` and `max_tokens` settings apply to."""

    epochs: int
    max_tokens: int


@dataclass(frozen=True)
class MachineSpeed:
    """How many times slower than the reference machine Python runs, and the FLOP/s of a large matrix product."""

    python_slowdown: float = 1.0
    flops: float = 4e11


@dataclass(frozen=True)
class Workload:
    """The input of a resource estimate.

    Attributes:
        text_bytes: The size of each text of the parts `train`, `valid` and `test`.
        fit_count: The number of fits: the size of the grid, or 0 if another cell's fit is reused.
        is_timed: Whether costs are measured, on `latency_text_count` single texts and one batch of `batch_text_count`.
    """

    text_bytes: Mapping[str, np.ndarray]
    fit_count: int
    is_timed: bool
    latency_text_count: int
    batch_text_count: int
    speed: MachineSpeed

    @property
    def text_memory_gb(self) -> float:
        """The memory that the texts take in a worker process."""
        return float(2.5e-9 * sum(sizes.sum() for sizes in self.text_bytes.values()))


@dataclass(frozen=True)
class ResourceEstimate:
    """A cell's duration, and its peak memory as on a CPU.

    If `memory_cause` is set, a cell that does not fit in memory is skipped. It follows "because" in the reason.
    `shared_seconds` is the part of `seconds`, for each fit, that goes to `FitContext.shared_work`.
    """

    seconds: float
    memory_gb: float
    memory_cause: str | None = None
    shared_seconds: float = 0


class PredictionSource(Protocol):
    """The stored predictions of a model that `is_precomputed`."""

    def read_predictions(self, split: Split) -> tuple[PrecomputedPredictions | None, PrecomputedPredictions] | None:
        """Return the predictions for the validation rows, if any, and the test rows; or None if there are neither."""

    def require_all_predictions_used(self) -> None:
        """Raise `InputError` if a prediction belongs to none of the splits that were read."""


class ModelFactory(ABC):
    """One kind of model. A subclass sets `name` and `description`, and implements `create_model`.

    It is pickled to worker processes, which have no registered plug-ins.

    Attributes:
        name: Its key in `MODEL_FACTORIES`. By default its models are called `NAME` or `NAME:ARGUMENT`.
        description: A phrase for `fnd list` and the report's table of configurations.
        family: The group from which one best model is selected. With `other`, a model's table may name a family.
        traits: The default result of `get_traits`.
        config_type: The pydantic model that validates `parameters`. With None, the model takes no parameters or grid.
        has_training_budget: Whether `epochs` and `max_tokens` are among the parameters, and follow a run's budget.
    """

    name: str
    description: str
    family: str = OTHER_FAMILY
    traits: ModelTraits = ModelTraits()
    config_type: ClassVar[type[BaseModel] | None] = None
    has_training_budget: ClassVar[bool] = False

    # Parsing a declaration, which opens no file and runs no code.

    def matches_name(self, like: str) -> bool:
        """Return whether `like` names a model of this kind."""
        return like.partition(":")[0] == self.name

    def list_names(self) -> dict[str, str]:
        """Return the names or name patterns for `fnd list`, with their descriptions."""
        return {self.name: self.description}

    def expand_alias(self, like: str) -> tuple[str, dict[str, Any]]:
        """Return the canonical form of `like`, and the parameters that its alias implies."""
        return like, {}

    def get_family(self, like: str) -> str:
        """Return the family of the model `like`."""
        return self.family

    def get_default_features(self, like: str) -> Features | None:
        """Return the features that `like` names, or None if the model reads raw text."""
        return None

    def map_paths(self, like: str, map_path: Callable[[str], str]) -> str:
        """Apply `map_path` to any file name in `like`, as for a suite file in another directory."""
        return like

    def validate_spec(self, spec: ModelSpec) -> None:
        """Raise `ValueError` if `spec` has settings that this kind does not take."""
        self._reject_revision(spec)
        if self.config_type:
            self.config_type(**spec.parameters)
        elif spec.parameters or spec.grid:
            raise InputError(f"{spec.like} does not take these settings: {', '.join(spec.parameters | spec.grid)}.")

    # Planning.

    def get_traits(self, spec: ModelSpec) -> ModelTraits:
        """Return the traits of one model. They may depend on `spec.like` only."""
        return self.traits

    def list_stages(self, spec: ModelSpec) -> Sequence[ModelSpec | str]:
        """Return the models whose fits the declared `spec` builds on, and receives in `FitContext.stages`.

        A string is the name of one of the run's models or, failing that, any model's name. Planning resolves each stage
        as if the run named it, and sets `ModelSpec.stages`. A stage with the settings of one of the run's models reuses
        its fit. The model is charged the training time and the peak memory of its stages.
        """
        return []

    def resolve_spec(self, spec: ModelSpec) -> ModelSpec:
        """Return `spec` with its derived fields set, such as the `digest` of its files. Raises `InputError`."""
        return spec.model_copy(update={"description": self.description})

    def resolve_revision(self, spec: ModelSpec) -> str | None:
        """Return the commit hash of a model's remote weights, if it has any. Raises `UnavailableError`."""
        return None

    def apply_benchmark_defaults(self, spec: ModelSpec) -> ModelSpec:
        """Replace library defaults that would lower the model's accuracy. A paper's recipe keeps them."""
        return spec

    def check_parameters(self, spec: ModelSpec) -> None:
        """Raise `InputError` for a parameter whose validation needs the model's library, before any training."""
        return None

    def get_incompatibility(self, spec: ModelSpec) -> str | None:
        """Return the reason why the parts of a model cannot work together, for which its cells are skipped."""
        return None

    def get_row_shortage(self, spec: ModelSpec, class_counts: Mapping[str, int]) -> str | None:
        """Return the reason why `class_counts`, the train rows by class name, are too few. The cell is then skipped."""
        return None

    def estimate_resources(self, spec: ModelSpec, workload: Workload) -> ResourceEstimate | None:
        """Estimate a cell's time and memory, or return None if they are unknown."""
        return None

    def get_cache_key(self, spec: ModelSpec, seed: int) -> Hashable:
        """Return a key such that fits with equal keys share `FitContext.shared_work`. With None, nothing is shared."""
        return None

    def truncate_texts(self, spec: ModelSpec, texts: Sequence[str]) -> list[str]:
        """Return each text cut to what the model reads. Needed if `Model.compute_truncated_fraction` is implemented.

        Raises:
            UnavailableError: The texts cannot be truncated on this machine.
        """
        raise UnavailableError(f"{type(self).__name__} does not implement truncate_texts.")

    # Running.

    def list_preloaded_modules(self, spec: ModelSpec) -> Sequence[str]:
        """Return modules that are imported once, before workers are forked. Importing them must start no thread pool."""
        return []

    def prepare_process(self, spec: ModelSpec) -> None:
        """Import libraries and load shared resources in a worker. The measured time and memory exclude this."""
        return None

    @abstractmethod
    def create_model(self, spec: ModelSpec, context: ModelContext) -> Model:
        """Return an unfitted model. The measured memory includes this, and the training time does not.

        Raises:
            UnavailableError: The model cannot run on this machine. Its cells are skipped.
        """

    def load_model(self, spec: ModelSpec, directory: Path, context: ModelContext) -> Model:
        """Load the output of `Model.save`, without running code from `directory`. Needed if `can_save` is set."""
        raise NotImplementedError(f"{type(self).__name__} does not implement load_model.")

    def open_predictions(self, spec: ModelSpec) -> PredictionSource:
        """Open a model's stored predictions. Needed if `is_precomputed` is set."""
        raise NotImplementedError(f"{type(self).__name__} does not implement open_predictions.")

    # Reporting.

    def describe_configuration(self, spec: ModelSpec, cells: pl.DataFrame) -> str:
        """Describe a model's settings in sentences. `cells` has its finished rows of `results.csv`, if any."""
        description = spec.description or self.description
        return description[:1].upper() + description[1:] + format_parameters(spec)

    def list_citations(self, spec: ModelSpec) -> list[str]:
        """Return keys of the report's references."""
        return spec.features.list_citations() if spec.features else []

    def get_caveat(self, spec: ModelSpec) -> str | None:
        """Return a sentence about the model for the report's threats to validity."""
        return None

    @staticmethod
    def _reject_revision(spec: ModelSpec) -> None:
        if spec.revision:
            raise InputError(f"{spec.like} is not a Hub model, so it takes no `revision`. Remove that key.")


def format_parameters(spec: ModelSpec) -> str:
    """Return the end of a sentence that describes a model: its parameters, if any, and a full stop."""
    formatted_parameters = ", ".join(f"{name} = {value}" for name, value in spec.parameters.items())
    return f", with {formatted_parameters}." if formatted_parameters else "."
