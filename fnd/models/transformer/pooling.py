"""An encoder without a head, whose output is one vector per text. It runs on the same back ends as a classifier."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fnd.models.transformer.buckets import BucketedBatch
from fnd.models.transformer.layout import Layout
from fnd.models.transformer.network import Network
from fnd.models.transformer.packed import PackedBatch, PaddedAttentionBatch, compute_packed_logits

type Pooling = Literal["cls", "mean", "max"]


class PooledEncoder(nn.Module):
    """Gives an encoder the interface of a Hugging Face classifier, whose logits are the pooled hidden states."""

    def __init__(self, module: Any, pooling: Pooling) -> None:
        super().__init__()
        self.base_model, self.config, self.pooling, self.classifier = module, module.config, pooling, nn.Identity()
        self.config.pad_token_id = getattr(self.config, "pad_token_id", None) or 0

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return next(self.parameters()).device

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> SimpleNamespace:
        hidden_states = self.base_model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        token_states = hidden_states[attention_mask.bool()].float()
        return SimpleNamespace(logits=_pool_tokens(token_states, attention_mask.sum(dim=1), self.pooling))


def get_pooling(module: Any) -> Pooling | None:
    """Return the pooling mode of a `PooledEncoder`, or None for a classifier."""
    return module.pooling if isinstance(module, PooledEncoder) else None


class PooledNetwork(Network):
    """Runs a `PooledEncoder` with torch. Unlike a classifier, it needs the last hidden state of every token."""

    def _run_forward_pass(self, classifier: Any, batch: Any) -> Tensor:
        if not isinstance(classifier, Layout):
            return super()._run_forward_pass(classifier, batch)
        is_cpu = self.device.type == "cpu"
        if isinstance(batch, BucketedBatch):
            lengths = batch.boundaries.diff()
        else:
            batch = (PackedBatch if is_cpu else PaddedAttentionBatch)(batch, self.device)
            lengths = torch.tensor(batch.lengths, device=self.device)
        batch.offsets = torch.arange(len(batch.token_ids), device=self.device)  # the last block's tokens
        with torch.autocast(self.device.type, self.dtype, enabled=not is_cpu and self.dtype != torch.float32):
            token_states = compute_packed_logits(replace(classifier, head=nn.Flatten()), batch, False)
        return _pool_tokens(token_states, lengths, self.module.pooling)


def _pool_tokens(token_states: Tensor, lengths: Tensor, pooling: Pooling) -> Tensor:
    """Reduce the concatenated hidden states of texts of these `lengths` to a row per text."""
    if pooling == "cls":
        return token_states[lengths.cumsum(0) - lengths]
    # Validating `lengths` would read them on the host, which a CUDA graph cannot do.
    return torch.segment_reduce(token_states, pooling, lengths=lengths, unsafe=True)
