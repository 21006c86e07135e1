"""A frozen sentence encoder, from raw text to vectors."""

import copy
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoModel, AutoModelForTextEncoding

from fnd.models.embedding.compilation import compile_encoder
from fnd.models.embedding.modules import EmbeddingConfig, read_embedding_config
from fnd.models.transformer.backends import BACKENDS, DEFAULT_BACKEND
from fnd.models.transformer.pooling import PooledEncoder
from fnd.models.transformer.probes import prepare_for_single_texts
from fnd.models.transformer.serialization import Checkpoint, compute_tokenizer_bytes, get_token_limit, save_checkpoint

_CONFIG_FILE, _LAYERS_FILE = "embedding.json", "embedding.safetensors"  # fixed by the saved-model format
_TOKENIZATION_BATCH_SIZE = 1_024  # bounds the memory of the tokenizer's output


class SentenceEncoder:
    """Runs the network of `checkpoint` on the encoders' back ends. `arrays` has the weights of `config.layers`."""

    def __init__(
        self, checkpoint: Checkpoint, config: EmbeddingConfig, arrays: Mapping[str, np.ndarray], device: str
    ) -> None:
        self.config, self.arrays, self.tokenizer = config, arrays, checkpoint.load_tokenizer()
        is_t5 = checkpoint.load_config().model_type in ("t5", "mt5", "umt5")  # only its encoder is used
        self.module = checkpoint.load_module(AutoModelForTextEncoding if is_t5 else AutoModel, torch.float32)
        self.max_tokens = config.max_tokens or get_token_limit(self.tokenizer, self.module)
        self.compile_for_device(device)

    @classmethod
    def from_pretrained(cls, source: str, revision: str | None, device: str) -> Self:
        """Load a Hub model or a directory. Raises `ValueError` if fnd does not reproduce its embeddings."""
        checkpoint = Checkpoint(source, revision)
        return cls(checkpoint, *read_embedding_config(checkpoint), device)

    @classmethod
    def load(cls, directory: Path, device: str) -> Self:
        """Load the encoder that `save` wrote to `directory`."""
        config = EmbeddingConfig.model_validate_json((directory / _CONFIG_FILE).read_bytes())
        return cls(Checkpoint.open_saved_model(directory), config, load_file(directory / _LAYERS_FILE), device)

    def save(self, directory: Path) -> None:
        """Write the network, the tokenizer and the steps around them into `directory`."""
        save_checkpoint(self.tokenizer, self.module, directory)
        (directory / _CONFIG_FILE).write_text(self.config.model_dump_json(indent=1) + "\n", encoding="utf-8")
        save_file(dict(self.arrays), directory / _LAYERS_FILE)

    def compile_for_device(self, device: str) -> None:
        """Make `embed_texts` run on `device`, and initialise its kernels."""
        self.device, self.compiled_model = device, compile_encoder(self.module, self.config.pooling, device)
        self.embed_texts(["a", "a " * 30])

    def create_fastest_copy(self) -> Self:
        """Return a copy on the back end that is timed as the fastest here, for measuring latency and for serving."""
        encoder, pooled_module = copy.copy(self), PooledEncoder(self.module, self.config.pooling).eval()
        encoder.compiled_model = prepare_for_single_texts(
            BACKENDS[DEFAULT_BACKEND], self.compiled_model, pooled_module, self.device, self.max_tokens
        )
        return encoder

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return an fp32 vector for each of at least one text."""
        pooled_batches = [
            np.asarray(self.compiled_model.compute_logits(self._tokenize_texts(batch, self.max_tokens)))
            for batch in batched(texts, _TOKENIZATION_BATCH_SIZE, strict=False)
        ]
        return self.config.apply_layers(np.concatenate(pooled_batches), self.arrays)

    def compute_truncated_fraction(self, texts: Sequence[str]) -> float:
        """Return the fraction of `texts` that have more than `max_tokens` tokens."""
        truncated_count = sum(
            len(token_ids) > self.max_tokens
            for batch in batched(texts, _TOKENIZATION_BATCH_SIZE, strict=False)
            for token_ids in self._tokenize_texts(batch, self.max_tokens + 1)
        )
        return truncated_count / len(texts)

    def get_size_bytes(self) -> int:
        """Return the size of the weights and the tokenizer."""
        weights = (*self.module.parameters(), *self.arrays.values())
        return sum(int(weight.nbytes) for weight in weights) + compute_tokenizer_bytes(self.tokenizer)

    def _tokenize_texts(self, texts: Sequence[str], max_tokens: int) -> Any:
        prompted_texts = [self.config.prompt + text for text in texts]
        return self.tokenizer(
            list(map(str.lower, prompted_texts)) if self.config.lowercase else prompted_texts,
            truncation=True,
            max_length=max_tokens,
            return_attention_mask=False,
            return_token_type_ids=False,
        )["input_ids"]
