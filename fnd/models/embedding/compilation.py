"""Compiling an encoder without a head on the inference back ends."""

from typing import Any

from fnd.models.transformer.backends import BACKENDS, DEFAULT_BACKEND, CompiledModel, InferenceBackend
from fnd.models.transformer.layout import create_layout
from fnd.models.transformer.loading import get_position_count
from fnd.models.transformer.padding import find_padding_side
from fnd.models.transformer.pooling import PooledEncoder, Pooling
from fnd.models.transformer.probes import create_check_texts


def compile_encoder(
    module: Any, pooling: Pooling, device: str, backend: InferenceBackend = BACKENDS[DEFAULT_BACKEND]
) -> CompiledModel:
    """Compile an fp32 `AutoModel`, which may be moved to `device`. `compute_logits` returns a vector per text."""
    encoder = PooledEncoder(module, pooling).eval()
    padding_side: Any = "right"
    if not create_layout(encoder):
        padding_side = find_padding_side(encoder, create_check_texts(encoder), get_position_count(encoder), "right")
    return backend.compile_model(encoder, device, padding_side)
