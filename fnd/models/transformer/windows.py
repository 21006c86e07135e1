"""Texts as windows of token IDs: one each if they are truncated, or as many as cover them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fnd.models.transformer.padding import TokenIdSequences


@dataclass(frozen=True)
class TrainingBatch:
    """The windows of one optimizer step. Its loss is the sum of their cross-entropies times `loss_weights`."""

    token_id_sequences: TokenIdSequences
    labels: np.ndarray
    loss_weights: np.ndarray

    @classmethod
    def from_texts(cls, token_id_sequences: TokenIdSequences, labels: np.ndarray) -> TrainingBatch:
        """Return the batch with one window per text, whose loss is the mean."""
        return cls(token_id_sequences, labels, np.full(len(labels), 1 / len(labels)))


@dataclass(frozen=True)
class EncodedTexts:
    """The windows of several texts, in order. Those of text `i` are `offsets[i]` to `offsets[i + 1]`."""

    windows: TokenIdSequences
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def pool_logits(self, window_logits: Tensor) -> Tensor:
        """Return a row per text: the mean of its windows' logits, weighted by their lengths."""
        if len(self.windows) == len(self):
            return window_logits
        weighted_logits = window_logits.double().numpy() * self._token_fractions[:, None]
        return torch.from_numpy(np.add.reduceat(weighted_logits, self.offsets[:-1]))

    def create_batch(self, indices: np.ndarray, labels: np.ndarray, class_weights: np.ndarray | None) -> TrainingBatch:
        """Return the batch of the texts `indices`, with their `labels`. A text's windows share its weight by length."""
        window_indices = [index for text in indices for index in range(self.offsets[text], self.offsets[text + 1])]
        window_labels = np.repeat(labels, self.offsets[indices + 1] - self.offsets[indices])
        loss_weights = self._token_fractions[window_indices] / len(indices)
        if class_weights is not None:
            loss_weights = loss_weights * class_weights[window_labels]
        return TrainingBatch([self.windows[index] for index in window_indices], window_labels, loss_weights)

    @cached_property
    def _token_fractions(self) -> np.ndarray:
        """Each window's fraction of the tokens of its text."""
        lengths = np.fromiter(map(len, self.windows), float)
        return lengths / np.repeat(np.add.reduceat(lengths, self.offsets[:-1]), np.diff(self.offsets))


def tokenize_texts(tokenizer: Any, texts: Iterable[str], max_tokens: int, uses_windows: bool) -> EncodedTexts:
    """Return each text's first window of `max_tokens` or, with `uses_windows`, all. Each has the special tokens."""
    texts = list(texts)
    encoding = tokenizer(
        texts,
        truncation=True,
        max_length=max_tokens,
        return_overflowing_tokens=uses_windows,
        return_attention_mask=False,
        return_token_type_ids=False,
    )
    offsets = np.arange(len(texts) + 1)
    if uses_windows:
        offsets = np.searchsorted(encoding["overflow_to_sample_mapping"], offsets)
    return EncodedTexts(encoding["input_ids"], offsets)


def truncate_texts(tokenizer: Any, texts: Sequence[str], max_tokens: int) -> list[str]:
    """Return the part of each text that its first window covers. A text that fits is unchanged."""
    if not tokenizer.is_fast:  # only the tokenizers library gives character offsets
        token_id_sequences = tokenize_texts(tokenizer, texts, max_tokens, uses_windows=False).windows
        return [
            text if len(token_ids) < max_tokens else tokenizer.decode(token_ids, skip_special_tokens=True)
            for text, token_ids in zip(texts, token_id_sequences, strict=True)
        ]
    max_token_count = max_tokens - tokenizer.num_special_tokens_to_add()
    encoding = tokenizer(
        list(texts),
        add_special_tokens=False,
        truncation=True,
        max_length=max_token_count + 1,
        return_offsets_mapping=True,
    )
    return [
        text if len(spans) <= max_token_count else text[: spans[max_token_count - 1][1]]
        for text, spans in zip(texts, encoding["offset_mapping"], strict=True)
    ]
