"""The factories of `nli:` and `llm:` models."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from fnd.errors import InputError
from fnd.models.factory import ModelContext, ModelTraits
from fnd.models.transformer.checkpoint_factory import CheckpointFactory
from fnd.models.zero_shot.config import LlmConfig, NliConfig, ZeroShotConfig

if TYPE_CHECKING:
    import polars as pl

    from fnd.models.base import Model
    from fnd.models.spec import ModelSpec
    from fnd.models.transformer.serialization import Checkpoint
    from fnd.models.zero_shot.model import ZeroShotModel


class ZeroShotFactory(CheckpointFactory):
    """Creates `NAME:ID` from a Hub model or a directory.

    Attributes:
        scorer_path: The import path of the method's `LabelScorer`.
        method_description: How a class is scored, for the report.
    """

    family = "zero-shot"
    traits = ModelTraits(uses_gpu=True, retains_freed_memory=True, can_save=True)
    config_type: ClassVar[type[ZeroShotConfig]]
    scorer_path: str
    method_description: str

    def list_names(self) -> dict[str, str]:
        return {f"{self.name}:ID|DIRECTORY": self.description}

    def map_paths(self, like: str, map_path: Callable[[str], str]) -> str:
        return f"{self.name}:{map_path(like.partition(':')[2])}"

    def get_source(self, spec: ModelSpec) -> str:
        return spec.like.partition(":")[2]

    def validate_spec(self, spec: ModelSpec) -> None:
        if not self.get_source(spec):
            raise InputError(f"Name a model from the Hub or a directory, as in {self.name}:OWNER/NAME.")
        if spec.grid:
            raise InputError(
                f"{spec.like} is zero-shot, so it searches no grid. Declare a model for each prompt or other setting."
            )
        if spec.handle_imbalance is not None:
            raise InputError(f"{spec.like} takes the parameter `tune_threshold` instead of `handle_imbalance`.")
        self.config_type(**spec.parameters)

    def resolve_spec(self, spec: ModelSpec) -> ModelSpec:
        """Fill in the default prompt too, so that runs and saved models keep theirs if it changes."""
        parameters = self.config_type(**spec.parameters).model_dump(exclude_none=True)
        return super().resolve_spec(spec).model_copy(update={"parameters": parameters})

    def list_preloaded_modules(self, spec: ModelSpec) -> list[str]:
        return ["fnd.models.zero_shot.model", self.scorer_path.partition(":")[0], "transformers.modeling_utils"]

    def prepare_process(self, spec: ModelSpec) -> None:
        import fnd.models.zero_shot.model  # noqa: F401

        pkgutil.resolve_name(self.scorer_path)
        super().prepare_process(spec)

    def create_model(self, spec: ModelSpec, context: ModelContext) -> Model:
        from fnd.models.transformer.serialization import Checkpoint

        return self._load_checkpoint(spec, Checkpoint(self.get_source(spec), spec.revision), context)

    def load_model(self, spec: ModelSpec, directory: Path, context: ModelContext) -> Model:
        from fnd.models.transformer.serialization import Checkpoint

        model = self._load_checkpoint(spec, Checkpoint.open_saved_model(directory), context)
        model.load_offsets(directory)
        return model

    def describe_configuration(self, spec: ModelSpec, cells: pl.DataFrame) -> str:
        config = self.config_type(**spec.parameters)
        label_words = ", ".join(f"{words!r} for {name}" for name, words in (config.label_words or {}).items())
        threshold = "A threshold is tuned on any validation rows" if config.tune_threshold else "Nothing is learnt"
        return (
            f"Zero-shot {self.format_source(spec)}, {self.method_description} {config.prompt!r}, at up to "
            f"{config.max_tokens} tokens. Label words: {label_words or 'the class names'}. {threshold}."
        )

    def get_caveat(self, spec: ModelSpec) -> str | None:
        return (
            "A zero-shot model's score depends on its prompt, and fnd cannot check whether its training data included "
            "the test texts."
        )

    def _load_checkpoint(self, spec: ModelSpec, checkpoint: Checkpoint, context: ModelContext) -> ZeroShotModel:
        from fnd.models.zero_shot.model import ZeroShotModel

        config = self.config_type(**spec.parameters)
        label_words = config.list_label_words(context.label_schema.names)
        scorer = pkgutil.resolve_name(self.scorer_path)(checkpoint, config, label_words)
        return ZeroShotModel(scorer, config, context.device)


class NliFactory(ZeroShotFactory):
    """Scores a class by entailment."""

    name, description = "nli", "zero-shot, by an entailment model such as facebook/bart-large-mnli"
    config_type, scorer_path = NliConfig, "fnd.models.zero_shot.nli:NliScorer"
    method_description = "by entailment of the hypothesis"

    def list_citations(self, spec: ModelSpec) -> list[str]:
        return ["yin2019"]


class LlmFactory(ZeroShotFactory):
    """Scores a class by the likelihood of its words."""

    name, description = "llm", "zero-shot, by a language model such as google/flan-t5-base"
    config_type, scorer_path = LlmConfig, "fnd.models.zero_shot.llm:LlmScorer"
    method_description = "by the likelihood of the label words after the prompt"
