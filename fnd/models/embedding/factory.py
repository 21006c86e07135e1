"""The factory of `minilm+CLASSIFIER` and `hf:ID+CLASSIFIER` models."""

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fnd.errors import get_entry
from fnd.models.catalog import CLASSIFIERS, Classifier, Encoder
from fnd.models.classical.factory import ClassicalFactory
from fnd.models.factory import ModelContext, ModelTraits, ResourceEstimate, Workload, format_parameters
from fnd.models.transformer.backends import BACKENDS, DEFAULT_BACKEND
from fnd.models.transformer.checkpoint_factory import CheckpointFactory
from fnd.models.transformer.config import FineTuningConfig

if TYPE_CHECKING:
    import polars as pl

    from fnd.models.base import Model
    from fnd.models.spec import ModelSpec

SENTENCE_ENCODERS = {
    "minilm": Encoder(
        "sentence-transformers/all-MiniLM-L6-v2",
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        layer_count=6,
        hidden_size=384,
        parameter_millions=23,
    ),
}
_BUILTIN_MAX_TOKENS = 256
_PREFIX = "hf:"
_NAME_PATTERN = re.compile(r"(?P<encoder>[^+]+)\+(?P<classifier>[^:+]*)")
_CLASSICAL_FACTORY = ClassicalFactory()  # it reads only the classifier from a name


class EmbeddingFactory(CheckpointFactory):
    """Combines a frozen sentence encoder with an entry of `CLASSIFIERS`, which takes the `parameters`."""

    name = family = "embedding"
    description = "frozen embeddings of any sentence encoder from the Hugging Face Hub or a directory"

    def matches_name(self, like: str) -> bool:
        if not (match := _NAME_PATTERN.fullmatch(like)):
            return False
        # A directory's name may contain a plus sign.
        return match["classifier"] in CLASSIFIERS if like.startswith(_PREFIX) else match["encoder"] in SENTENCE_ENCODERS

    def list_names(self) -> dict[str, str]:
        return {
            **{
                f"{name}+CLASSIFIER": f"frozen embeddings of {entry.source}"
                for name, entry in SENTENCE_ENCODERS.items()
            },
            f"{_PREFIX}ID+CLASSIFIER": self.description,
        }

    def map_paths(self, like: str, map_path: Callable[[str], str]) -> str:
        source, _, classifier_name = like.removeprefix(_PREFIX).partition("+")
        return f"{_PREFIX}{map_path(source)}+{classifier_name}" if like.startswith(_PREFIX) else like

    def validate_spec(self, spec: ModelSpec) -> None:
        _get_classifier(spec)

    def get_source(self, spec: ModelSpec) -> str:
        encoder = _find_builtin_encoder(spec)
        return encoder.source if encoder else spec.like.partition("+")[0].removeprefix(_PREFIX)

    def get_default_revision(self, spec: ModelSpec) -> str | None:
        encoder = _find_builtin_encoder(spec)
        return encoder.revision if encoder else None

    def get_traits(self, spec: ModelSpec) -> ModelTraits:
        return ModelTraits(
            uses_gpu=True,
            retains_freed_memory=True,
            can_save=True,
            handles_imbalance=True,
            is_english_only=_find_builtin_encoder(spec) is not None,
        )

    def apply_benchmark_defaults(self, spec: ModelSpec) -> ModelSpec:
        defaults = _get_classifier(spec).benchmark_defaults.get("tfidf", {})  # both have rows of unit length
        parameters = {key: value for key, value in defaults.items() if key not in spec.grid} | spec.parameters
        return spec.model_copy(update={"parameters": parameters})

    def check_parameters(self, spec: ModelSpec) -> None:
        _CLASSICAL_FACTORY.check_parameters(spec)

    def get_incompatibility(self, spec: ModelSpec) -> str | None:
        classifier = CLASSIFIERS.get(spec.like.partition("+")[2])
        if classifier and classifier.needs_counts:
            return f"{classifier.solver} needs counts, and embeddings have negative values."
        return None

    def get_row_shortage(self, spec: ModelSpec, class_counts: Mapping[str, int]) -> str | None:
        return _CLASSICAL_FACTORY.get_row_shortage(spec, class_counts)

    def estimate_resources(self, spec: ModelSpec, workload: Workload) -> ResourceEstimate | None:
        """Estimate a built-in encoder's pass over all rows, beside which a linear classifier is negligible."""
        import numpy as np

        from fnd.models.transformer.resources import estimate_resources

        if not (encoder := _find_builtin_encoder(spec)):
            return None
        config = FineTuningConfig(epochs=1, max_tokens=_BUILTIN_MAX_TOKENS)
        test_workload = replace(workload, fit_count=0)  # without a fit, only the test rows are read
        fit_bytes = np.concatenate([workload.text_bytes["train"], workload.text_bytes["valid"]])
        fit_workload = replace(test_workload, text_bytes={**workload.text_bytes, "test": fit_bytes}, is_timed=False)
        test_estimate, fit_estimate = (
            estimate_resources(encoder, config, False, part) for part in (test_workload, fit_workload)
        )
        seconds = test_estimate.seconds + workload.fit_count * fit_estimate.seconds
        return replace(test_estimate, seconds=seconds, shared_seconds=fit_estimate.seconds)

    def get_cache_key(self, spec: ModelSpec, seed: int) -> Hashable:
        return self.name, self.get_source(spec), spec.revision, spec.digest

    def list_preloaded_modules(self, spec: ModelSpec) -> list[str]:
        return ["fnd.models.embedding.model", "transformers.modeling_utils"]

    def prepare_process(self, spec: ModelSpec) -> None:
        import fnd.models.embedding.model  # noqa: F401

        super().prepare_process(spec)
        BACKENDS[DEFAULT_BACKEND].import_libraries()
        _CLASSICAL_FACTORY.create_estimator(spec, seed=0)

    def create_model(self, spec: ModelSpec, context: ModelContext) -> Model:
        from fnd.models.embedding.encoder import SentenceEncoder
        from fnd.models.embedding.model import EmbeddingModel

        encoder = SentenceEncoder.from_pretrained(self.get_source(spec), spec.revision, context.device)
        return EmbeddingModel(encoder, _get_classifier(spec), _CLASSICAL_FACTORY.create_estimator(spec, context.seed))

    def load_model(self, spec: ModelSpec, directory: Path, context: ModelContext) -> Model:
        from fnd.models.embedding.model import EmbeddingModel

        return EmbeddingModel.load(directory, _get_classifier(spec), context.device)

    def describe_configuration(self, spec: ModelSpec, cells: pl.DataFrame) -> str:
        classifier = CLASSIFIERS.get(spec.like.partition("+")[2])
        return (
            f"Frozen sentence embeddings of {self.format_source(spec)}, with its own pooling and maximum length. "
            f"Classifier: {classifier.solver if classifier else spec.like}{format_parameters(spec)}"
        )

    def list_citations(self, spec: ModelSpec) -> list[str]:
        return ["reimers2019", *_CLASSICAL_FACTORY.list_citations(spec)]


def _find_builtin_encoder(spec: ModelSpec) -> Encoder | None:
    return SENTENCE_ENCODERS.get(spec.like.partition("+")[0])


def _get_classifier(spec: ModelSpec) -> Classifier:
    return get_entry("classifier", spec.like.partition("+")[2], CLASSIFIERS)
