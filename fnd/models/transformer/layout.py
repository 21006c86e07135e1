"""An architecture-independent view of the modules of BERT, RoBERTa and DistilBERT classifiers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

type TensorFunction = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class ResidualLayer:
    """A linear layer, followed by dropout, a residual connection and layer normalisation."""

    linear: Any
    dropout_probability: float
    layer_norm: TensorFunction


@dataclass(frozen=True)
class Block:
    """One encoder layer. `projections` has a linear layer each for queries, keys and values, or one fused layer."""

    projections: tuple[Any, ...]
    head_count: int
    attention_dropout_probability: float
    attention_output: ResidualLayer
    up_projection: Any
    activation: TensorFunction
    down_projection: ResidualLayer


@dataclass(frozen=True)
class Layout:
    """The modules that the packed forward pass calls.

    Attributes:
        embed_tokens: Takes token IDs and their position IDs, which start at 0 in each text.
        head: Takes each text's first hidden state, in the shape (texts, 1, hidden size), and returns the logits.
    """

    embed_tokens: Callable[[Tensor, Tensor], Tensor]
    blocks: tuple[Block, ...]
    head: TensorFunction


def create_layout(module: Any) -> Layout | None:
    """Return a view of a Hugging Face classifier's modules, or None for an architecture that has no fast path."""
    config, base_model = module.config, module.base_model
    if getattr(config, "is_decoder", False) or getattr(config, "position_embedding_type", "absolute") != "absolute":
        return None
    if config.model_type == "bert":
        return _create_bert_layout(
            base_model, 0, lambda hidden_states: module.classifier(module.dropout(base_model.pooler(hidden_states)))
        )
    if config.model_type in ("roberta", "xlm-roberta"):
        return _create_bert_layout(base_model, config.pad_token_id + 1, module.classifier)
    if config.model_type == "distilbert":
        return Layout(
            lambda token_ids, position_ids: base_model.embeddings(input_ids=token_ids, position_ids=position_ids),
            tuple(map(_create_distilbert_block, base_model.transformer.layer)),
            lambda hidden_states: module.classifier(module.dropout(module.pre_classifier(hidden_states[:, 0]).relu())),
        )
    return None


def _create_bert_layout(base_model: Any, position_offset: int, head: TensorFunction) -> Layout:
    def embed_tokens(token_ids: Tensor, position_ids: Tensor) -> Tensor:
        return base_model.embeddings(
            input_ids=token_ids, token_type_ids=torch.zeros_like(token_ids), position_ids=position_ids + position_offset
        )

    return Layout(embed_tokens, tuple(map(_create_bert_block, base_model.encoder.layer)), head)


def _create_bert_block(layer: Any) -> Block:
    attention = layer.attention.self
    attention_output, down_projection = (
        ResidualLayer(output.dense, output.dropout.p, output.LayerNorm)
        for output in (layer.attention.output, layer.output)
    )
    return Block(
        (attention.query, attention.key, attention.value),
        attention.num_attention_heads,
        attention.dropout.p,
        attention_output,
        layer.intermediate.dense,
        layer.intermediate.intermediate_act_fn,
        down_projection,
    )


def _create_distilbert_block(layer: Any) -> Block:
    attention, feed_forward = layer.attention, layer.ffn
    return Block(
        (attention.q_lin, attention.k_lin, attention.v_lin),
        attention.n_heads,
        attention.dropout.p,
        ResidualLayer(attention.out_lin, 0.0, layer.sa_layer_norm),
        feed_forward.lin1,
        feed_forward.activation,
        ResidualLayer(feed_forward.lin2, feed_forward.dropout.p, layer.output_layer_norm),
    )
