"""The steps around a sentence encoder, as its sentence-transformers files state them.

A setting that fnd does not reproduce is rejected, since ignoring it would give other embeddings under the model's name.
"""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import numpy as np
import torch
from safetensors.torch import load_file

from fnd.config import StrictModel
from fnd.models.transformer.serialization import Checkpoint

_POOLING_MODES_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
}
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Identity": lambda vectors: vectors,
    "Tanh": np.tanh,
    "ReLU": lambda vectors: np.maximum(vectors, 0),
}
_ENCODER_CONFIG_FILES = [
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
# The settings that sentence-transformers may write, with the values that leave the steps below unchanged.
_ENCODER_DEFAULTS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_LAYER_DEFAULTS = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
_MIN_NORM = 1e-12  # as in torch.nn.functional.normalize


class Layer(StrictModel):
    """A step after pooling. The weights of the dense layer at index `i` are the arrays `i.weight` and `i.bias`."""

    kind: Literal["dense", "normalize"]
    activation: str = "Identity"


class EmbeddingConfig(StrictModel):
    """How a text becomes a vector.

    Attributes:
        max_tokens: The length at which a text is truncated. With None, it is the longest that the encoder reads.
        prompt: Precedes each text.
        lowercase: Whether texts are lower-cased before the tokenizer's own normalisation.
        dimension_count: The number of leading dimensions that are kept, or None for all.
    """

    pooling: Literal["cls", "mean", "max"] = "mean"
    layers: tuple[Layer, ...] = ()
    max_tokens: int | None = None
    prompt: str = ""
    lowercase: bool = False
    dimension_count: int | None = None

    def apply_layers(self, vectors: np.ndarray, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the embeddings of pooled `vectors`. `arrays` has the weights of the dense layers."""
        for index, layer in enumerate(self.layers):
            if layer.kind == "normalize":
                vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), _MIN_NORM)
            else:
                outputs = vectors @ arrays[f"{index}.weight"].T + arrays.get(f"{index}.bias", 0)
                vectors = _ACTIVATIONS[layer.activation](outputs)
        return vectors[:, : self.dimension_count]


def read_embedding_config(checkpoint: Checkpoint) -> tuple[EmbeddingConfig, dict[str, np.ndarray]]:
    """Return a model's steps and the weights of its dense layers. Without `modules.json`, that is mean pooling.

    Raises:
        ValueError: The model has a module or a setting that fnd does not reproduce.
    """
    modules = _read_json(checkpoint, "modules.json")
    if not modules:
        architecture = next(iter(checkpoint.load_config().architectures or ()), "")
        if architecture.endswith(("ForCausalLM", "LMHeadModel")):
            raise _create_unsupported_error(checkpoint, "a decoder's last-token pooling")
        return EmbeddingConfig(), {}
    types = [_get_module_type(module["type"]) for module in modules]
    if types[:2] != ["Transformer", "Pooling"] or modules[0]["path"] or set(types[2:]) - {"Dense", "Normalize"}:
        raise _create_unsupported_error(checkpoint, f"the modules {', '.join(types)}")
    encoder_settings: dict[str, Any] = next(
        filter(None, (_read_json(checkpoint, name) for name in _ENCODER_CONFIG_FILES)), {}
    )
    read_keys = ("max_seq_length", "do_lower_case", "unpad_inputs")  # the last changes only the speed
    _require_defaults(checkpoint, encoder_settings, _ENCODER_DEFAULTS, read_keys)
    model_settings = _read_json(checkpoint, "config_sentence_transformers.json")
    if model_settings.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        raise _create_unsupported_error(checkpoint, f"the model type {model_settings['model_type']}")
    prompt = model_settings.get("prompts", {}).get(model_settings.get("default_prompt_name")) or ""
    layers: list[Layer] = []
    arrays: dict[str, np.ndarray] = {}
    for index, (module_type, module) in enumerate(zip(types[2:], modules[2:], strict=True)):
        layer, weights = _read_layer(checkpoint, module_type, module["path"])
        layers.append(layer)
        arrays |= {f"{index}.{name}": values for name, values in weights.items()}
    config = EmbeddingConfig(
        pooling=_read_pooling(checkpoint, modules[1]["path"], bool(prompt)),
        layers=tuple(layers),
        max_tokens=encoder_settings.get("max_seq_length"),
        prompt=prompt,
        lowercase=bool(encoder_settings.get("do_lower_case")),
        dimension_count=model_settings.get("truncate_dim"),
    )
    return config, arrays


def _get_module_type(import_path: str) -> str:
    """Return the class name of a module of sentence-transformers, whose subpackages vary, or else `import_path`."""
    return import_path.rpartition(".")[2] if import_path.startswith("sentence_transformers.") else import_path


def _read_pooling(checkpoint: Checkpoint, directory_name: str, has_prompt: bool) -> Any:
    if not (settings := _read_json(checkpoint, f"{directory_name}/config.json")):
        raise ValueError(
            f"{checkpoint.source} lacks {directory_name}/config.json, which states its pooling. Restore it."
        )
    if has_prompt and not settings.get("include_prompt", True):
        raise _create_unsupported_error(checkpoint, "pooling that excludes the prompt")
    flags = [key for key, value in settings.items() if key.startswith("pooling_mode_") and value]
    modes = settings.get("pooling_mode") or [_POOLING_MODES_BY_FLAG.get(flag, flag) for flag in flags] or "mean"
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    if mode not in _POOLING_MODES_BY_FLAG.values():
        raise _create_unsupported_error(checkpoint, f"the pooling {mode}")
    return mode


def _read_layer(checkpoint: Checkpoint, module_type: str, directory_name: str) -> tuple[Layer, dict[str, np.ndarray]]:
    settings = _read_json(checkpoint, f"{directory_name}/config.json")
    read_keys = ("in_features", "out_features", "bias", "activation_function")
    _require_defaults(checkpoint, settings, _LAYER_DEFAULTS, read_keys)
    if module_type == "Normalize":
        return Layer(kind="normalize"), {}
    activation_path = settings.get("activation_function", "torch.nn.Tanh")
    activation = activation_path.rpartition(".")[2]
    if not activation_path.startswith("torch.") or activation not in _ACTIVATIONS:
        raise _create_unsupported_error(checkpoint, f"the activation {activation_path}")
    if path := checkpoint.find_file(f"{directory_name}/model.safetensors"):
        weights = load_file(path)
    elif path := checkpoint.find_file(f"{directory_name}/pytorch_model.bin"):
        weights = torch.load(path, map_location="cpu", weights_only=True)
    else:
        raise ValueError(f"{checkpoint.source} lacks {directory_name}/model.safetensors. Restore it.")
    arrays = {name.removeprefix("linear."): tensor.float().numpy() for name, tensor in weights.items()}
    return Layer(kind="dense", activation=activation), arrays


def _require_defaults(
    checkpoint: Checkpoint, settings: Mapping[str, Any], defaults: Mapping[str, Any], read_keys: Collection[str]
) -> None:
    """Raise `ValueError` for a setting outside `read_keys` that is neither empty nor at its value in `defaults`."""
    for key, value in settings.items():
        if value and key not in read_keys and value != defaults.get(key):
            raise _create_unsupported_error(checkpoint, f"the setting {key} = {value!r}")


def _read_json(checkpoint: Checkpoint, file_name: str) -> Any:
    path = checkpoint.find_file(file_name)
    return json.loads(path.read_bytes()) if path else {}


def _create_unsupported_error(checkpoint: Checkpoint, feature: str) -> ValueError:
    return ValueError(
        f"{checkpoint.source} needs {feature}, which fnd does not reproduce. Choose another model, or call "
        "sentence-transformers from a py: model."
    )
