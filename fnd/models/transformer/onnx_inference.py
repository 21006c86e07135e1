"""The steps before and after the ONNX graph: micro-batches, the embedding lookup, and pooling or the output layer.

They run in numpy, so that no runtime copies the embedding table, and logits never have the ties of half precision.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from fnd.models.transformer.onnx_graph import list_head_layers
from fnd.models.transformer.padding import TokenIdSequences
from fnd.models.transformer.pooling import get_pooling
from fnd.models.transformer.runtimes import GraphFunction

# Tokens times the hidden size: small, so that activations stay in the CPU cache and texts have similar lengths.
_MAX_MICRO_BATCH_ELEMENT_COUNT = 256 * 768
_MASKED_SCORE = -1e9


class OnnxFunction:
    """From token IDs to a row per text: the logits of a classifier, or the vectors of a `PooledEncoder`."""

    def __init__(self, module: Any, run_graph: GraphFunction) -> None:
        self._run_graph, self._pooling, embeddings = run_graph, get_pooling(module), module.base_model.embeddings
        self._word_embeddings = embeddings.word_embeddings.weight.numpy(force=True)
        padding_index = embeddings.position_embeddings.padding_idx  # RoBERTa's positions start after it
        first_position = 0 if padding_index is None else padding_index + 1
        self._position_embeddings = embeddings.position_embeddings.weight.numpy(force=True)[first_position:]
        if hasattr(embeddings, "token_type_embeddings"):
            type_embedding = embeddings.token_type_embeddings.weight.numpy(force=True)[0]
            self._position_embeddings = self._position_embeddings + type_embedding
        if not self._pooling:
            layer = list_head_layers(module)[-1]
            self._output_weight, self._output_bias = layer.weight.numpy(force=True), layer.bias.numpy(force=True)

    def __call__(self, token_id_sequences: TokenIdSequences) -> np.ndarray:
        indices = np.argsort(list(map(len, token_id_sequences)), kind="stable").tolist()
        max_token_count = _MAX_MICRO_BATCH_ELEMENT_COUNT // self._word_embeddings.shape[1]
        micro_batches = _iterate_micro_batches([token_id_sequences[index] for index in indices], max_token_count)
        return np.concatenate(list(map(self._run_micro_batch, micro_batches)))[np.argsort(indices)]

    def _run_micro_batch(self, token_id_sequences: TokenIdSequences) -> np.ndarray:
        lengths = np.fromiter(map(len, token_id_sequences), np.int64)
        is_token = np.arange(lengths.max()) < lengths[:, None]
        embeddings = self._word_embeddings[np.fromiter(chain.from_iterable(token_id_sequences), np.int64)]
        embeddings += self._position_embeddings[is_token.nonzero()[1]]
        output = self._run_graph(
            {
                "embeddings": embeddings,
                # Only attention is padded: it gathers its rows, and repeats a text's last token under the mask.
                "padded_indices": is_token.cumsum().reshape(is_token.shape) - 1,
                "packed_indices": np.flatnonzero(is_token),
                "mask": np.where(is_token, np.float32(0), np.float32(_MASKED_SCORE))[:, None, None, :],
            }
        )
        if not self._pooling:  # einsum calls no BLAS, whose threads would spin while the runtime needs the cores
            return np.einsum("th,ch->tc", output, self._output_weight) + self._output_bias
        if self._pooling == "cls":
            return output
        pool_tokens: Any = np.mean if self._pooling == "mean" else np.max
        return np.stack([pool_tokens(states, axis=0) for states in np.split(output, lengths.cumsum()[:-1])])


def _iterate_micro_batches(sorted_sequences: TokenIdSequences, max_token_count: int) -> Iterator[TokenIdSequences]:
    """Split texts of ascending length, such that a padded micro-batch is within `max_token_count`, or is one text."""
    start = 0
    for index, token_ids in enumerate(sorted_sequences):
        if index > start and (index - start + 1) * len(token_ids) > max_token_count:
            yield sorted_sequences[start:index]
            start = index
    yield sorted_sequences[start:]
