"""A Hugging Face sequence classifier as a model, from raw text to scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers

from fnd.errors import UnavailableError
from fnd.models.base import Examples, FitContext, FitResult, InferenceVariant, Model, Predictions
from fnd.models.factory import ModelContext
from fnd.models.transformer.backends import CompiledModel, InferenceBackend
from fnd.models.transformer.checkpointing import Checkpointer
from fnd.models.transformer.config import FineTuningConfig
from fnd.models.transformer.devices import PRECISION_NAMES_BY_DTYPE
from fnd.models.transformer.loading import load_pretrained_model
from fnd.models.transformer.network import Network
from fnd.models.transformer.padding import (
    PaddingSide,
    find_min_token_count,
    find_padding_side,
    pad_to_min_length,
)
from fnd.models.transformer.probes import prepare_for_single_texts
from fnd.models.transformer.serialization import compute_tokenizer_bytes, require_safe_config, save_checkpoint
from fnd.models.transformer.training import fine_tune_network, warm_up_kernels
from fnd.models.transformer.windows import EncodedTexts, tokenize_texts

_PROBE_TEXT = "The council met on Tuesday and voted to repair the old bridge over the river."


class TransformerModel(Model):
    """Trains through `network`, and predicts through `backend`. Use `from_pretrained` or `load` to create one.

    Raises:
        UnavailableError: The weights cannot be loaded, or `backend` runs on neither `context.device` nor the CPU.
        ValueError: The architecture is unsupported, or `config.max_tokens` exceeds its limit.
    """

    def __init__(
        self,
        source: str,
        config: FineTuningConfig,
        context: ModelContext,
        backend: InferenceBackend,
        needs_new_head: bool,
        **loading_options: Any,
    ) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._set_backend(config, context, backend)
        self.tokenizer, self.module = load_pretrained_model(
            str(Path(source).expanduser()), context.label_schema.class_count, needs_new_head, **loading_options
        )
        self.network = Network(self.module, context.device, allows_graphs=backend.allows_graphs)
        self.min_token_count = 1
        self.token_limit = self.network.token_limit
        if needs_new_head:  # `save` overwrites the tokenizer's limit with `max_tokens`
            self.token_limit = int(min(self.token_limit, self.tokenizer.model_max_length))
        if config.max_tokens > self.token_limit:
            raise ValueError(f"{source} reads at most {self.token_limit} tokens. Set max_tokens to {self.token_limit}.")
        if config.windows and not self.tokenizer.is_fast:
            raise ValueError(f"windows needs a tokenizer of the tokenizers library, and {source} has another.")
        # cuDNN's attention builds a graph for each new shape, and here nearly every batch has one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.network.padding_side = "right"  # the architectures with a fast path all pad on the right
        if not self.network.layout:
            self.min_token_count = find_min_token_count(self.module, self.tokenizer("")["input_ids"])
            self.network.padding_side = self._find_padding_side()

    @classmethod
    def from_pretrained(
        cls,
        source: str,
        config: FineTuningConfig,
        context: ModelContext,
        backend: InferenceBackend,
        revision: str | None = None,
    ) -> Self:
        """Load a Hub model or a directory with a new random output layer, ready to be fitted."""
        torch.manual_seed(context.seed)
        model = cls(source, config, context, backend, needs_new_head=True, revision=revision)
        warm_up_kernels(model.network, model.encode_texts(["a", "a " * 30, "a " * 100]).windows)
        return model

    @classmethod
    def load(cls, directory: Path, config: FineTuningConfig, context: ModelContext, backend: InferenceBackend) -> Self:
        """Load and compile the model in `directory`. Raises `ValueError` if its `config.json` could run code."""
        require_safe_config(directory)
        options = {"use_safetensors": True, "local_files_only": True}
        model = cls(str(directory.resolve()), config, context, backend, needs_new_head=False, **options)
        model.compiled_model = model.compile_for_device(model.inference_devices[0])
        return model

    @cached_property
    def compiled_model(self) -> CompiledModel:
        """What `predict` runs. `fit` and `load` set it, and it is compiled again after `release_compiled_model`."""
        return self.compile_for_device(self.inference_devices[0])

    def compile_for_device(self, device: str) -> CompiledModel:
        """Compile the current weights for `device`, which may move `module` there."""
        return self.backend.compile_model(self.module, device, self.network.padding_side)

    def release_compiled_model(self) -> None:
        """Free the memory of `compiled_model`."""
        vars(self).pop("compiled_model", None)

    def fit(self, train: Examples, valid: Examples, context: FitContext) -> FitResult:
        checkpointer = Checkpointer(context.checkpoint_path, context.checkpoint_interval)
        needs_epoch_selection = self.config.list_validation_epochs(len(train.texts)) and len(valid.texts)
        valid_examples = (self.encode_texts(valid.texts), valid.labels) if needs_epoch_selection else None
        train_examples = (self.encode_texts(train.texts), train.labels)
        self.history = fine_tune_network(
            self.network, self.config, self.context.seed, train_examples, valid_examples, checkpointer, context
        )
        torch.get_device_module(self.network.device).synchronize()
        train_seconds = checkpointer.get_elapsed_seconds()
        self.compiled_model = self.compile_for_device(self.inference_devices[0])
        description, training_batching = self.compiled_model.description, self.network.describe_batching()
        if self.network.device.type == "cuda" and not description.endswith(training_batching):
            description += f"; trained with {training_batching}"
        precision = PRECISION_NAMES_BY_DTYPE[self.network.dtype]
        return FitResult(description, precision, train_seconds=train_seconds, step_count=len(self.history.losses))

    def predict(self, texts: Sequence[str], max_tokens: int | None = None) -> Predictions:
        """Scores are probabilities. They are read back from the device, so a GPU has finished when this returns."""
        return self._predict_with(self.compiled_model, texts, max_tokens)

    def list_inference_variants(self) -> Iterator[InferenceVariant]:
        for index, device in enumerate(self.inference_devices):
            if index:  # the module may leave the first device
                self.release_compiled_model()
            # `predict` keeps its own compiled model, so that no timing affects a stored prediction.
            compiled_model = self._select_fastest_model(
                self.compile_for_device(device) if index else self.compiled_model, device
            )
            predict = partial(self._predict_with, compiled_model)
            variant = InferenceVariant(predict, device, compiled_model.precision, backend=compiled_model.description)
            yield variant
            if self.config.max_tokens < self.token_limit and not self.config.windows:
                predict = partial(predict, max_tokens=self.token_limit)
                yield replace(variant, predict_labels=predict, is_full_length=True)

    def optimize_latency(self) -> None:
        """Make `predict` use the model that `list_inference_variants` times on the first device."""
        self.compiled_model = self._select_fastest_model(self.compiled_model, self.inference_devices[0])

    def save(self, directory: Path) -> None:
        """Write the files of `save_pretrained`, so that plain transformers can load them too."""
        class_names, module_config = self.context.label_schema.names, self.module.config
        module_config.id2label = dict(enumerate(class_names))
        module_config.label2id = {name: label for label, name in enumerate(class_names)}
        module_config.problem_type = "single_label_classification"
        self.tokenizer.model_max_length = self.config.max_tokens
        save_checkpoint(self.tokenizer, self.module, directory)

    def get_size_bytes(self) -> int:
        weight_bytes = self.compiled_model.weight_bytes or sum(weight.nbytes for weight in self.module.parameters())
        return int(weight_bytes + compute_tokenizer_bytes(self.tokenizer))

    def get_details(self) -> dict[str, Any]:
        history = self.history
        losses = [round(loss, 4) for loss in history.losses]
        return {
            "losses": losses,
            "validation": history.validation,
            "validation_epochs": history.validation_epochs,
            "best_epoch": history.best_epoch,
        }

    def compute_truncated_fraction(self, texts: Sequence[str]) -> float:
        if self.config.windows:
            return 0.0
        max_tokens = self.config.max_tokens
        token_id_sequences = self.tokenizer(list(texts), truncation=True, max_length=max_tokens + 1)["input_ids"]
        return float(np.mean([len(token_ids) > max_tokens for token_ids in token_id_sequences]))

    def encode_texts(self, texts: Sequence[str], max_tokens: int | None = None) -> EncodedTexts:
        """Return each text's windows of token IDs, of `max_tokens` or of the configured limit."""
        encoded_texts = tokenize_texts(self.tokenizer, texts, max_tokens or self.config.max_tokens, self.config.windows)
        pad_token_id = self.module.config.pad_token_id
        windows = [pad_to_min_length(window, self.min_token_count, pad_token_id) for window in encoded_texts.windows]
        return replace(encoded_texts, windows=windows)

    def _set_backend(self, config: FineTuningConfig, context: ModelContext, backend: InferenceBackend) -> None:
        self.config, self.context, self.backend = config, context, backend
        self.inference_devices = [name for name in dict.fromkeys((context.device, "cpu")) if backend.is_available(name)]
        if not self.inference_devices:
            raise UnavailableError(
                f"The back end {backend.name} is not available on {context.device}. Install its library, or remove "
                "the parameter `backend`."
            )

    def _select_fastest_model(self, compiled_model: CompiledModel, device: str) -> CompiledModel:
        return prepare_for_single_texts(self.backend, compiled_model, self.module, device, self.config.max_tokens)

    def _predict_with(
        self, compiled_model: CompiledModel, texts: Sequence[str], max_tokens: int | None = None
    ) -> Predictions:
        encoded_texts = self.encode_texts(texts, max_tokens)
        logits = encoded_texts.pool_logits(torch.as_tensor(compiled_model.compute_logits(encoded_texts.windows)))
        return Predictions.from_scores(logits.double().softmax(dim=1).numpy())

    def _find_padding_side(self) -> PaddingSide | None:
        """Probe with short texts of odd and even lengths."""
        words = _PROBE_TEXT.split()
        token_id_sequences = self.encode_texts(
            [" ".join(words[:word_count]) for word_count in (len(words), 0, 1, 2, 5)]
        ).windows
        return find_padding_side(self.module, token_id_sequences, self.config.max_tokens, self.tokenizer.padding_side)


class RecompiledModel(TransformerModel):
    """The fit of its one stage on another back end. Nothing is loaded or trained, and compiling is not charged."""

    def __init__(self, config: FineTuningConfig, context: ModelContext, backend: InferenceBackend) -> None:
        self._set_backend(config, context, backend)

    def fit(self, train: Examples, valid: Examples, context: FitContext) -> FitResult:
        (stage,) = context.stages
        source = stage.model
        assert isinstance(source, TransformerModel)
        if reason := self.backend.get_skip_reason(source.module):
            raise UnavailableError(reason)
        source.release_compiled_model()
        self.tokenizer, self.module, self.network = source.tokenizer, source.module, source.network
        self.min_token_count, self.token_limit = source.min_token_count, source.token_limit
        self._details = stage.details
        self.compiled_model = self.compile_for_device(self.inference_devices[0])
        return replace(stage.fit_result, backend=self.compiled_model.description, train_seconds=0.0)

    def get_details(self) -> dict[str, Any]:
        return self._details
