"""A trained encoder's linear layers, converted once for inference. Autocast would convert them in each call."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fnd.models.transformer.layout import Block, Layout, ResidualLayer

type LinearFactory = Callable[[Tensor, Tensor | None], nn.Module]  # takes a weight and a bias


class CastLinear(nn.Module):
    """A linear layer whose weight and bias are cast to `dtype`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.bias = weight.to(dtype), None if bias is None else bias.to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)


class Fp32Linear(CastLinear):
    """A layer of the head. It disables autocast, because half-precision logits would have ties."""

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            return super().forward(inputs.float())


class PackedLinear(CastLinear):
    """A bf16 linear layer whose weight is prepacked for oneDNN, which would otherwise reorder it in each call."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias, torch.bfloat16)
        self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, None)
        self.fused_activation: tuple[Any, ...] = ("none", [], "")  # oneDNN's post-op: name, scalars and algorithm

    def forward(self, inputs: Tensor) -> Tensor:
        output: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            inputs.bfloat16(), self.weight, self.bias, *self.fused_activation
        )
        return output


class Int8Linear(nn.Module):
    """An int8 linear layer with a scale per output channel and per token, so no text affects another's rounding."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, scales = _quantize_rows(weight)
        self.scales, self.bias = scales[:, 0], torch.zeros(len(weight)) if bias is None else bias

    def forward(self, inputs: Tensor) -> Tensor:
        rows, scales = _quantize_rows(inputs.flatten(0, -2))
        products = torch._int_mm(rows, self.weight.T).float().mul_(scales)
        return torch.addcmul(self.bias, products, self.scales, out=products).unflatten(0, inputs.shape[:-1])


def _quantize_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return `rows` in symmetric int8, and the scale of each row."""
    scales = rows.abs().amax(dim=1, keepdim=True).float().clamp_min_(1e-12) / 127
    return (rows / scales).round_().to(torch.int8), scales


def select_linear_factory(device: torch.device, dtype: torch.dtype, uses_int8: bool) -> LinearFactory:
    """Return the constructor of the linear layers for inference. `uses_int8` takes precedence over `dtype`."""
    if uses_int8:
        return Int8Linear
    if (device.type, dtype) == ("cpu", torch.bfloat16):
        return PackedLinear
    return lambda weight, bias: CastLinear(weight, bias, dtype)


def list_encoder_linear_layers(module: Any) -> dict[str, nn.Linear]:
    """List a classifier's linear layers below the pooler and the head, by their names in the base model."""
    layers = module.base_model.named_modules()
    return {name: layer for name, layer in layers if type(layer) is nn.Linear and "pooler" not in name}


def compute_int8_weight_bytes(module: Any) -> int:
    """Return the size of an fp32 classifier whose encoder has a byte for each weight and a scale for each output."""
    layers = list_encoder_linear_layers(module).values()
    saved_bytes = sum(3 * layer.weight.numel() - 4 * layer.out_features for layer in layers)
    return int(sum(weight.nbytes for weight in module.parameters()) - saved_bytes)


@torch.no_grad()
def freeze_module(module: Any, create_linear: LinearFactory) -> Any:
    """Return a copy of a classifier of any architecture with converted linear layers. Other weights are shared."""
    frozen_module = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
    for name, layer in list_encoder_linear_layers(frozen_module).items():
        frozen_module.base_model.set_submodule(name, _convert_layers(create_linear, layer))
    head_layers = {name: layer for name, layer in frozen_module.named_modules() if type(layer) is nn.Linear}
    for name, layer in head_layers.items():
        frozen_module.set_submodule(name, Fp32Linear(layer.weight, layer.bias, torch.float32))
    return frozen_module


@torch.no_grad()
def freeze_layout(layout: Layout, create_linear: LinearFactory) -> Layout:
    """Return `layout` with converted linear layers, and with fused projections in all blocks but the last.

    The result holds plain functions, because the overhead of `nn.Module.__call__` is measurable for one short text.
    """

    def freeze_residual_layer(layer: ResidualLayer) -> ResidualLayer:
        norm: Any = layer.layer_norm
        return replace(
            layer,
            linear=_convert_layers(create_linear, layer.linear).forward,
            layer_norm=partial(
                torch.layer_norm,
                normalized_shape=norm.normalized_shape,
                weight=norm.weight,
                bias=norm.bias,
                eps=norm.eps,
            ),
        )

    def freeze_block(block: Block) -> Block:
        projection_groups = (
            [[layer] for layer in block.projections] if block is layout.blocks[-1] else [block.projections]
        )
        up_projection, activation = _convert_layers(create_linear, block.up_projection), block.activation
        if isinstance(up_projection, PackedLinear) and type(activation).__name__ == "GELUActivation":
            up_projection.fused_activation, activation = ("gelu", [], "none"), lambda inputs: inputs
        return replace(
            block,
            projections=tuple(_convert_layers(create_linear, *group).forward for group in projection_groups),
            attention_output=freeze_residual_layer(block.attention_output),
            up_projection=up_projection.forward,
            activation=activation,
            down_projection=freeze_residual_layer(block.down_projection),
        )

    return replace(layout, blocks=tuple(map(freeze_block, layout.blocks)))


def _convert_layers(create_linear: LinearFactory, *layers: nn.Linear) -> nn.Module:
    """Return one layer whose output is the concatenation of the outputs of `layers`."""
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    return create_linear(torch.cat([layer.weight for layer in layers]), bias)
