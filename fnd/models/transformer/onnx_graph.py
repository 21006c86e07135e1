"""The packed forward pass as an ONNX graph, written from a `Layout` without tracing the model.

No linear layer processes padding, and the last block computes only the first token if nothing reads the others.
The weights stay outside the serialised graph: a runtime reads them from the module's memory, and protobuf's limit of
2 GB does not apply.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from fnd.models.transformer.layout import Block, ResidualLayer, create_layout
from fnd.models.transformer.pooling import get_pooling

_OPERATOR_SETS, _IR_VERSION = {"": 23, "com.microsoft": 1}, 11
_ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu": ("Gelu", {}),
    "gelu_new": ("Gelu", {"approximate": "tanh"}),
    "gelu_pytorch_tanh": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
}
_INPUT_TYPES: dict[str, tuple[int, list[str | int]]] = {
    "padded_indices": (TensorProto.INT64, ["texts", "length"]),
    "packed_indices": (TensorProto.INT64, ["tokens"]),
    "mask": (TensorProto.FLOAT, ["texts", 1, 1, "length"]),
}
_MAX_ACTIVATION_LEVEL = 127
# Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, which saturates beyond this. It applies to every
# CPU, so that a saved model has the same weights on all.
_MAX_WEIGHT_LEVEL = 64


def is_convertible(module: Any) -> bool:
    """Return whether `build_onnx_model` supports the architecture of `module`."""
    return create_layout(module) is not None and _get_activation_name(module) in _ACTIVATIONS


@dataclass(frozen=True)
class OnnxModel:
    """A graph that neither declares nor contains its `weights`. Each runtime binds them in its own way."""

    proto: ModelProto
    weights: dict[str, np.ndarray]


def build_onnx_model(module: Any, uses_int8: bool) -> OnnxModel:
    """Return the graph from the sum of the embeddings to the last hidden layer.

    Args:
        module: A classifier or a `PooledEncoder` that `is_convertible`.
        uses_int8: Whether the blocks' matrix products are in int8, which only ONNX Runtime reads. There is a scale per
            output channel and per token, so that no text affects another's rounding.
    """
    layout = create_layout(module)
    assert layout, "the module must be convertible"
    builder = _GraphBuilder(_get_activation_name(module), uses_int8)
    pooling = get_pooling(module)
    hidden_states = builder.add_layer_norm(module.base_model.embeddings.LayerNorm, "embeddings")
    for block in layout.blocks:
        is_first_token_only = block is layout.blocks[-1] and pooling in (None, "cls")
        hidden_states = builder.add_block(block, hidden_states, is_first_token_only)
    if not pooling:
        hidden_states = builder.add_float_linear(list_head_layers(module)[0], hidden_states)
        hidden_states = builder.add_node("Relu" if module.config.model_type == "distilbert" else "Tanh", hidden_states)
    hidden_size = module.config.hidden_size
    input_types = {"embeddings": (TensorProto.FLOAT, ["tokens", hidden_size]), **_INPUT_TYPES}
    graph = helper.make_graph(
        builder.nodes,
        "encoder",
        [helper.make_tensor_value_info(name, *input_type) for name, input_type in input_types.items()],
        [helper.make_tensor_value_info(hidden_states, TensorProto.FLOAT, [None, hidden_size])],
        builder.constants,
    )
    operator_sets = [helper.make_opsetid(*item) for item in _OPERATOR_SETS.items()]
    return OnnxModel(helper.make_model(graph, opset_imports=operator_sets, ir_version=_IR_VERSION), builder.weights)


class _GraphBuilder:
    """Each method appends to the graph, and returns the name of its output."""

    def __init__(self, activation_name: str, uses_int8: bool) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.weights: dict[str, np.ndarray] = {}
        self._activation, self._uses_int8 = _ACTIVATIONS[activation_name], uses_int8
        self._quantized_names: dict[str, tuple[str, str]] = {}

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
        return output

    def add_constant(self, value: Any, dtype: type = np.int64) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def add_vector(self, vector: Tensor) -> str:
        return self.add_constant(vector.numpy(force=True), np.float32)

    def add_weight(self, matrix: Tensor) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights[name] = matrix.contiguous().numpy(force=True)
        return name

    def add_block(self, block: Block, hidden_states: str, is_first_token_only: bool) -> str:
        query_layer, *key_value_layers = block.projections
        key, value = (
            self.add_node("Gather", self.add_linear(layer, hidden_states), "padded_indices")
            for layer in key_value_layers
        )
        if is_first_token_only:
            first_indices = self.add_node("Gather", "padded_indices", self.add_constant(0), axis=1)
            hidden_states = self.add_node("Gather", hidden_states, first_indices)
            query = self.add_node("Unsqueeze", self.add_linear(query_layer, hidden_states), self.add_constant([1]))
        else:
            query = self.add_node("Gather", self.add_linear(query_layer, hidden_states), "padded_indices")
        context = self.add_attention(query, key, value, block.head_count, query_layer.out_features)
        context = self.add_node("Reshape", context, self.add_constant([-1, query_layer.out_features]))
        if not is_first_token_only:
            context = self.add_node("Gather", context, "packed_indices")
        hidden_states = self.add_residual_layer(block.attention_output, context, hidden_states)
        operator, attributes = self._activation
        activations = self.add_node(operator, self.add_linear(block.up_projection, hidden_states), **attributes)
        return self.add_residual_layer(block.down_projection, activations, hidden_states)

    def add_attention(self, query: str, key: str, value: str, head_count: int, hidden_size: int) -> str:
        """The inputs have the shape (texts, length, hidden size)."""
        head_size = hidden_size // head_count
        shape = self.add_constant([0, 0, head_count, head_size])
        query, key, value = (
            self.add_node("Transpose", self.add_node("Reshape", name, shape), perm=axes)
            for name, axes in ((query, (0, 2, 1, 3)), (key, (0, 2, 3, 1)), (value, (0, 2, 1, 3)))
        )
        scores = self.add_node(
            "Mul", self.add_node("MatMul", query, key), self.add_constant(head_size**-0.5, np.float32)
        )
        probabilities = self.add_node("Softmax", self.add_node("Add", scores, "mask"), axis=-1)
        return self.add_node("Transpose", self.add_node("MatMul", probabilities, value), perm=(0, 2, 1, 3))

    def add_residual_layer(self, layer: ResidualLayer, inputs: str, residual: str) -> str:
        return self.add_layer_norm(
            layer.layer_norm, self.add_node("Add", self.add_linear(layer.linear, inputs), residual)
        )

    def add_layer_norm(self, layer: Any, inputs: str) -> str:
        parameters = map(self.add_vector, (layer.weight, layer.bias))
        return self.add_node("LayerNormalization", inputs, *parameters, epsilon=layer.eps)

    def add_linear(self, layer: nn.Linear, inputs: str) -> str:
        return (self.add_int8_linear if self._uses_int8 else self.add_float_linear)(layer, inputs)

    def add_float_linear(self, layer: nn.Linear, inputs: str) -> str:
        weight = self.add_weight(layer.weight)
        return self.add_node("Gemm", inputs, weight, self.add_vector(layer.bias), transB=1)

    def add_int8_linear(self, layer: nn.Linear, inputs: str) -> str:
        step, zero_point = self.add_constant(1 / _MAX_ACTIVATION_LEVEL, np.float32), self.add_constant(128, np.uint8)
        if inputs not in self._quantized_names:
            maxima = self.add_node("ReduceMax", self.add_node("Abs", inputs), self.add_constant([1]))
            maxima = self.add_node("Max", maxima, self.add_constant(1e-12, np.float32))
            rows = self.add_node("QuantizeLinear", self.add_node("Div", inputs, maxima), step, zero_point)
            self._quantized_names[inputs] = rows, maxima
        rows, maxima = self._quantized_names[inputs]
        weight = layer.weight.detach()
        scales = weight.abs().amax(dim=1).clamp_min(1e-12) / _MAX_WEIGHT_LEVEL
        levels = self.add_weight((weight / scales[:, None]).round_().char().T)
        products = self.add_node(
            "MatMulIntegerToFloat", rows, levels, step, self.add_vector(scales), zero_point, domain="com.microsoft"
        )
        return self.add_node("Add", self.add_node("Mul", products, maxima), self.add_vector(layer.bias))


def _get_activation_name(module: Any) -> Any:
    return module.config.activation if module.config.model_type == "distilbert" else module.config.hidden_act


def list_head_layers(module: Any) -> Sequence[nn.Linear]:
    """Each architecture with a layout ends in a hidden linear layer and an output layer."""
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear)][-2:]
