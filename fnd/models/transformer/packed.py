"""An encoder's forward pass over concatenated texts, using the Hugging Face model's layers and weights.

No linear layer processes padding. The last block computes only the [CLS] token, which is all that the head reads.
"""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

import torch
from torch import Tensor, nn

from fnd.models.transformer import kernels
from fnd.models.transformer.layout import Layout, ResidualLayer, TensorFunction


class PackedBatch:
    """The concatenated token IDs of several texts. Only attention depends on the boundaries between them."""

    def __init__(self, token_id_sequences: Sequence[Sequence[int]], device: torch.device) -> None:
        self.lengths = [len(token_ids) for token_ids in token_id_sequences]
        lengths = torch.tensor(self.lengths)
        offsets = lengths.cumsum(0) - lengths
        self.token_ids = torch.tensor([token_id for token_ids in token_id_sequences for token_id in token_ids]).to(
            device
        )
        self.position_ids = (torch.arange(sum(self.lengths)) - offsets.repeat_interleave(lengths)).to(device)
        self.offsets = offsets.to(device)

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor, dropout_probability: float) -> Tensor:
        """Compute attention within each text, with one kernel call per group of consecutive texts of equal length.

        The tensors have the shape (tokens, heads, head size). `query` may have only each text's first token.
        """
        if len(self.lengths) == 1:
            output = _call_attention_kernel(
                query[None], key[None], value[None], dropout_probability=dropout_probability
            )
            return output[0]
        groups = [(len(list(group)), length) for length, group in groupby(self.lengths)]
        text_counts = [text_count for text_count, _ in groups]
        token_counts = [text_count * length for text_count, length in groups]
        queries = query.split(token_counts if len(query) == len(key) else text_counts)
        outputs = [
            _call_attention_kernel(
                *(tensor.unflatten(0, (text_count, -1)) for tensor in tensors), dropout_probability=dropout_probability
            ).flatten(0, 1)
            for text_count, *tensors in zip(
                text_counts, queries, key.split(token_counts), value.split(token_counts), strict=True
            )
        ]
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


class PaddedAttentionBatch(PackedBatch):
    """Pads only the inputs of attention, for one kernel call. On a GPU, many small calls cost more than padding."""

    def __init__(self, token_id_sequences: Sequence[Sequence[int]], device: torch.device) -> None:
        super().__init__(token_id_sequences, device)
        is_token = torch.arange(max(self.lengths)) < torch.tensor(self.lengths)[:, None]
        self.token_indices = is_token.flatten().nonzero()[:, 0].to(device)
        self.mask = is_token[:, None, None, :].to(device)

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor, dropout_probability: float) -> Tensor:
        if len(set(self.lengths)) == 1:
            return super().compute_attention(query, key, value, dropout_probability)
        has_all_queries = len(query) == len(key)
        output = _call_attention_kernel(
            self._pad_tokens(query) if has_all_queries else query[:, None],
            self._pad_tokens(key),
            self._pad_tokens(value),
            dropout_probability=dropout_probability,
            mask=self.mask,
        )
        return output.flatten(0, 1).index_select(0, self.token_indices) if has_all_queries else output[:, 0]

    def _pad_tokens(self, packed_tensor: Tensor) -> Tensor:
        padded_tensor = packed_tensor.new_zeros(self.mask.numel(), *packed_tensor.shape[1:]).index_copy(
            0, self.token_indices, packed_tensor
        )
        return padded_tensor.unflatten(0, (len(self.lengths), -1))


def _call_attention_kernel(*inputs: Tensor, dropout_probability: float, mask: Tensor | None = None) -> Tensor:
    """Compute attention on a query, a key and a value of the shape (texts, tokens, heads, head size)."""
    query, key, value = (tensor.transpose(1, 2) for tensor in inputs)
    return kernels.compute_attention(query, key, value, dropout_probability, mask).transpose(1, 2)


def compute_packed_logits(layout: Layout, batch: PackedBatch, is_training: bool) -> Tensor:
    """Return the logits that the Hugging Face classifier gives for the padded texts. `is_training` enables dropout."""
    hidden_states = layout.embed_tokens(batch.token_ids[None], batch.position_ids[None])[0]
    for block in layout.blocks:
        projections = block.projections
        if is_training and block is not layout.blocks[-1]:
            projections = (_fuse_linear_layers(projections),)
        inputs = [_cast_to_autocast_dtype(hidden_states)] * len(projections)
        if block is layout.blocks[-1]:
            inputs[0] = hidden_states = hidden_states.index_select(0, batch.offsets)
        projection_outputs = [projection(tensor) for projection, tensor in zip(projections, inputs, strict=True)]
        if len(projection_outputs) == 1:
            query, key, value = projection_outputs[0].view(len(hidden_states), 3, block.head_count, -1).unbind(1)
        else:
            query, key, value = (tensor.view(len(tensor), block.head_count, -1) for tensor in projection_outputs)
        dropout_probability = block.attention_dropout_probability if is_training else 0.0
        context = batch.compute_attention(query, key, value, dropout_probability)
        hidden_states = _apply_residual_layer(block.attention_output, context.flatten(1), hidden_states, is_training)
        hidden_states = _apply_residual_layer(
            block.down_projection, block.activation(block.up_projection(hidden_states)), hidden_states, is_training
        )
    # The head's cost is negligible, and half-precision logits would have ties.
    with torch.autocast(hidden_states.device.type, enabled=False):
        return layout.head(hidden_states.float()[:, None])


def _fuse_linear_layers(layers: Sequence[nn.Linear]) -> TensorFunction:
    """Return a function that concatenates the outputs of `layers`. One wide matrix product is faster than three."""
    weight, bias = torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers])
    return partial(nn.functional.linear, weight=weight, bias=bias)


def _cast_to_autocast_dtype(hidden_states: Tensor) -> Tensor:
    """Cast once for the three projections. Autocast would cast for each."""
    device_type = hidden_states.device.type
    return (
        hidden_states.to(torch.get_autocast_dtype(device_type))
        if torch.is_autocast_enabled(device_type)
        else hidden_states
    )


def _apply_residual_layer(layer: ResidualLayer, inputs: Tensor, residual: Tensor, is_training: bool) -> Tensor:
    update = layer.linear(inputs)
    return layer.layer_norm(
        kernels.apply_dropout(update, layer.dropout_probability, residual) if is_training else residual + update
    )
