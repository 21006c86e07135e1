"""Packed batches that are padded to one of a few shapes, so that a CUDA graph can be replayed for each."""

import math
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from fnd.models.transformer.packed import PackedBatch
from fnd.models.transformer.padding import TokenIdSequences

_MIN_BUCKET_WIDTH = 64
_BUCKETS_PER_DOUBLING = 8  # so that at most an eighth of a large batch is padding


@dataclass(frozen=True)
class Bucket:
    """The shape of a batch, with its padding.

    Attributes:
        token_count: The tokens of all sequences.
        sequence_count: The texts, then any one-token sequences, then one sequence with the remaining tokens.
        max_length: An upper bound of the length of a sequence.
    """

    token_count: int
    sequence_count: int
    max_length: int


def pack_sequences(
    token_id_sequences: TokenIdSequences, text_count_multiple: int, max_tokens: int
) -> tuple[Bucket, np.ndarray]:
    """Return a batch's bucket, and the int32 buffer from which `BucketedBatch` reads it.

    Args:
        token_id_sequences: The texts, of at most `max_tokens` each.
        text_count_multiple: One-token sequences raise the number of texts to a multiple of this.
        max_tokens: The model's input limit.
    """
    text_lengths = list(map(len, token_id_sequences))
    lengths = text_lengths + [1] * (-len(text_lengths) % text_count_multiple)
    width = max(_MIN_BUCKET_WIDTH, 2 ** int(math.log2(sum(lengths))) // _BUCKETS_PER_DOUBLING)
    token_count = (sum(lengths) // width + 1) * width
    lengths.append(token_count - sum(lengths))
    offsets = np.cumsum([0, *lengths])
    token_ids, position_ids = np.zeros((2, token_count), np.int32)
    text_token_count = offsets[len(text_lengths)]
    token_ids[:text_token_count] = np.fromiter(chain.from_iterable(token_id_sequences), np.int32)
    position_ids[:text_token_count] = np.arange(text_token_count) - np.repeat(
        offsets[: len(text_lengths)], text_lengths
    )
    bucket = Bucket(token_count, len(lengths), min(token_count, max(max_tokens, width)))
    return bucket, np.concatenate([token_ids, position_ids, offsets], dtype=np.int32)


class BucketedBatch(PackedBatch):
    """Views of a buffer from `pack_sequences`, which may be followed by other values.

    On a GPU no value is read by the host, and attention is one call of FlashAttention's variable-length kernel.
    """

    def __init__(self, buffer: Tensor, bucket: Bucket) -> None:
        self.bucket = bucket
        sizes = [bucket.token_count, bucket.token_count, bucket.sequence_count + 1]
        self.token_ids, self.position_ids, self.boundaries, self.trailing_values = buffer.split(
            [*sizes, len(buffer) - sum(sizes)]
        )
        self.offsets = self.boundaries[:-1]
        if not buffer.is_cuda:
            self.lengths = self.boundaries.diff().tolist()

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor, dropout_probability: float) -> Tensor:
        if not query.is_cuda:
            return super().compute_attention(query, key, value, dropout_probability)
        query_boundaries, max_query_length = self.boundaries, self.bucket.max_length
        if len(query) < len(key):
            query_boundaries, max_query_length = torch.arange(len(query) + 1, dtype=torch.int32, device=key.device), 1
        # The public `varlen_attn` calls this operator too, but has no dropout.
        output: Tensor = torch.ops.aten._flash_attention_forward(
            query,
            key,
            value,
            query_boundaries,
            self.boundaries,
            max_query_length,
            self.bucket.max_length,
            dropout_probability,
            is_causal=False,
            return_debug_mask=False,
        )[0]
        return output
