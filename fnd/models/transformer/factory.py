"""The factory of the built-in encoders and of `hf:` models."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fnd.errors import InputError
from fnd.models.catalog import ENCODERS
from fnd.models.factory import TRANSFORMER_FAMILY, ModelContext, ModelTraits, ResourceEstimate, Workload
from fnd.models.transformer.backends import BACKENDS, DEFAULT_BACKEND, INT8_BACKEND, InferenceBackend
from fnd.models.transformer.checkpoint_factory import CheckpointFactory
from fnd.models.transformer.config import DEFAULT_MIN_STEP_COUNT, FineTuningConfig

if TYPE_CHECKING:
    import polars as pl

    from fnd.models.base import Model
    from fnd.models.spec import ModelSpec

_PREFIX = "hf:"
# `ENCODER-NAME` sets the boolean parameter `NAME`.
_SUFFIX_DESCRIPTIONS = {"int8": "predicting in int8 on the CPU", "windows": "reading whole texts in windows"}
_NON_GRID_PARAMETERS = {"epochs", "max_tokens", "windows", "int8", "backend"}
_TRUNCATION_BATCH_SIZE = 512  # bounds the memory of the tokenizer's output


class TransformerFactory(CheckpointFactory):
    """Fine-tunes an entry of `ENCODERS`, a Hub model or a local checkpoint."""

    name, family = "transformer", TRANSFORMER_FAMILY
    description = "any encoder from the Hugging Face Hub or a directory"
    config_type = FineTuningConfig
    has_training_budget = True

    def __init__(self) -> None:
        self.backends = BACKENDS  # as an attribute, so that plug-ins are pickled to the worker processes

    def matches_name(self, like: str) -> bool:
        return self.expand_alias(like)[0] in ENCODERS or like.startswith(_PREFIX)

    def list_names(self) -> dict[str, str]:
        return {name: encoder.source for name, encoder in ENCODERS.items()} | {
            **{f"ENCODER-{name}": f"one of those encoders, {phrase}" for name, phrase in _SUFFIX_DESCRIPTIONS.items()},
            f"{_PREFIX}ID|DIRECTORY": self.description,
        }

    def expand_alias(self, like: str) -> tuple[str, dict[str, Any]]:
        encoder, _, suffix = like.rpartition("-")
        return (encoder, {suffix: True}) if encoder in ENCODERS and suffix in _SUFFIX_DESCRIPTIONS else (like, {})

    def map_paths(self, like: str, map_path: Callable[[str], str]) -> str:
        return _PREFIX + map_path(like.removeprefix(_PREFIX)) if like.startswith(_PREFIX) else like

    def validate_spec(self, spec: ModelSpec) -> None:
        FineTuningConfig(**spec.parameters)
        if rejected_names := _NON_GRID_PARAMETERS & set(spec.grid):
            raise InputError(f"A grid cannot vary {min(rejected_names)}. Declare a model for each value.")

    def get_traits(self, spec: ModelSpec) -> ModelTraits:
        return ModelTraits(
            uses_gpu=True,
            retains_freed_memory=True,
            handles_imbalance=True,
            can_save=True,
            is_english_only=spec.like in ENCODERS,
            style_indices=(0, list(ENCODERS).index(spec.like)) if spec.like in ENCODERS else None,
        )

    def list_stages(self, spec: ModelSpec) -> list[ModelSpec]:
        backend = self._get_backend(spec)
        if backend.name == DEFAULT_BACKEND or backend.changes_training:
            return []
        parameters = {name: value for name, value in spec.parameters.items() if name not in ("int8", "backend")}
        return [spec.model_copy(update={"name": spec.like, "parameters": parameters})]

    def get_source(self, spec: ModelSpec) -> str:
        return ENCODERS[spec.like].source if spec.like in ENCODERS else spec.like.removeprefix(_PREFIX)

    def get_default_revision(self, spec: ModelSpec) -> str | None:
        return ENCODERS[spec.like].revision if spec.like in ENCODERS else None

    def resolve_spec(self, spec: ModelSpec) -> ModelSpec:
        return spec if spec.like in ENCODERS and not spec.revision else super().resolve_spec(spec)

    def apply_benchmark_defaults(self, spec: ModelSpec) -> ModelSpec:
        if "epochs" in spec.parameters:
            return spec
        return spec.model_copy(update={"parameters": {"min_steps": DEFAULT_MIN_STEP_COUNT} | spec.parameters})

    def check_parameters(self, spec: ModelSpec) -> None:
        self._get_backend(spec)

    def estimate_resources(self, spec: ModelSpec, workload: Workload) -> ResourceEstimate:
        from fnd.models.transformer.resources import estimate_resources

        if spec.stages:
            workload = replace(workload, fit_count=0)
        encoder = ENCODERS.get(spec.like, ENCODERS["bert-base"])
        return estimate_resources(encoder, FineTuningConfig(**spec.parameters), bool(spec.grid), workload)

    def list_preloaded_modules(self, spec: ModelSpec) -> list[str]:
        return ["fnd.models.transformer.model", "transformers.modeling_utils"]

    def prepare_process(self, spec: ModelSpec) -> None:
        import fnd.models.transformer.model  # noqa: F401

        self._get_backend(spec).import_libraries()
        super().prepare_process(spec)

    def create_model(self, spec: ModelSpec, context: ModelContext) -> Model:
        from fnd.models.transformer.model import RecompiledModel, TransformerModel

        config, backend = FineTuningConfig(**spec.parameters), self._get_backend(spec)
        if spec.stages:
            return RecompiledModel(config, context, backend)
        return TransformerModel.from_pretrained(self.get_source(spec), config, context, backend, spec.revision)

    def load_model(self, spec: ModelSpec, directory: Path, context: ModelContext) -> Model:
        from fnd.models.transformer.model import TransformerModel

        return TransformerModel.load(directory, FineTuningConfig(**spec.parameters), context, self._get_backend(spec))

    def truncate_texts(self, spec: ModelSpec, texts: Sequence[str]) -> list[str]:
        from fnd.models.transformer.loading import load_tokenizer
        from fnd.models.transformer.windows import truncate_texts

        config = FineTuningConfig(**spec.parameters)
        if config.windows:
            return list(texts)
        tokenizer = load_tokenizer(str(Path(self.get_source(spec)).expanduser()), spec.revision)
        batches = batched(texts, _TRUNCATION_BATCH_SIZE, strict=False)
        return [text for batch in batches for text in truncate_texts(tokenizer, batch, config.max_tokens)]

    def describe_configuration(self, spec: ModelSpec, cells: pl.DataFrame) -> str:
        config = FineTuningConfig(**spec.parameters)
        source = self.format_source(spec)
        description = (
            f"All layers of {source}, fine-tuned with AdamW at {config.peak_learning_rate:g}, batch {config.batch_size}, "
            f"{config.warmup:.0%} warm-up and linear decay, for {config.epochs} "
            f"{'epoch' if config.epochs == 1 else 'epochs'} at {config.max_tokens} tokens"
        )
        if config.windows:
            description += " per window, over whole texts"
        if config.min_steps:
            description += f", or for up to {config.min_steps:,} steps with early stopping where that is more"
        if config.epochs > 1 or config.min_steps:
            description += ", keeping the best epoch on any validation rows"
        if config.backend_name == INT8_BACKEND:
            description += ", then quantised to int8 for all test and validation scores"
        elif config.backend_name != DEFAULT_BACKEND:
            description += f", then run on the back end {config.backend_name} for all test and validation scores"
        if precision_device_pairs := cells.select("train_precision", "train_device").unique(maintain_order=True).rows():
            description += ". Trained with torch " + " and ".join(
                f"in {precision} on {device.upper()}" for precision, device in precision_device_pairs
            )
        if precisions := cells["cpu_precision"].drop_nulls().unique(maintain_order=True).to_list():
            description += f"; CPU latency in {' and '.join(precisions)}"
        if backends := cells["cpu_backend"].drop_nulls().unique(maintain_order=True).to_list():
            description += f" ({'; '.join(backends)})"
        return f"{description}."

    def list_citations(self, spec: ModelSpec) -> list[str]:
        return ["devlin2019"]

    def get_caveat(self, spec: ModelSpec) -> str | None:
        if spec.like == "bert-tiny":
            return "BERT-tiny has two small layers, so its scores and costs do not stand for those of BERT-base."
        return None

    def _get_backend(self, spec: ModelSpec) -> InferenceBackend:
        return self.backends.get_entry(FineTuningConfig(**spec.parameters).backend_name)
