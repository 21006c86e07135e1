"""Synthetic texts on which a compiled model is checked against the unmodified one, and timed against another."""

from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fnd.models.transformer.layout import create_layout
from fnd.models.transformer.loading import get_position_count
from fnd.models.transformer.padding import TokenIdSequences, compute_padded_logits

if TYPE_CHECKING:
    from fnd.models.transformer.backends import CompiledModel, InferenceBackend

_CHECK_LENGTHS = (9, 14, 3)
_FP32_TOLERANCE, _REDUCED_PRECISION_TOLERANCE = 1e-3, 0.25  # relative to the largest output, or to 1 if that is more
_TIMED_LENGTH = 48  # about one post
_ROUND_COUNT, _CALLS_PER_ROUND = 2, 3
_MAX_WARM_UP_LENGTH = 96  # the kernels of all lengths up to this fit in oneDNN's cache of 1,024
_MIN_SPEEDUP = 1.1  # a smaller difference may be noise


def create_check_texts(module: Any, lengths: tuple[int, ...] = _CHECK_LENGTHS) -> TokenIdSequences:
    """Return random token IDs from the upper half of the vocabulary, where BERT and RoBERTa have no pad token."""
    rng, token_count = np.random.default_rng(0), module.config.get_text_config().vocab_size
    token_limit = get_position_count(module)
    return [rng.integers(token_count // 2, token_count, min(length, token_limit)).tolist() for length in lengths]


@torch.inference_mode()
def require_agreement(compiled_model: CompiledModel, module: Any) -> None:
    """Raise `ValueError` unless `compiled_model` gives the output of the unmodified `module`, up to its rounding errors."""
    texts = create_check_texts(module)
    expected = compute_padded_logits(module.eval(), texts, "right", module.device).cpu().numpy()
    tolerance = _FP32_TOLERANCE if compiled_model.precision == "fp32" else _REDUCED_PRECISION_TOLERANCE
    max_error = np.abs(np.asarray(compiled_model.compute_logits(texts)) - expected).max()
    if not max_error <= tolerance * max(1, np.abs(expected).max()):
        raise ValueError(f"its output differs from the unmodified model's by {max_error:.2g}")


def is_faster(candidate: CompiledModel, baseline: CompiledModel, module: Any) -> bool:
    """Return whether `candidate` is clearly faster than `baseline` on a single text. Both were compiled from `module`.

    Each gets several consecutive calls, because the other's threads spin for a while.
    """
    texts, min_seconds = create_check_texts(module, (_TIMED_LENGTH,)), [np.inf, np.inf]
    for _ in range(_ROUND_COUNT):
        for index, compiled_model in enumerate((candidate, baseline)):
            for _ in range(_CALLS_PER_ROUND):
                start_time = perf_counter()
                compiled_model.compute_logits(texts)
                min_seconds[index] = min(min_seconds[index], perf_counter() - start_time)
    return _MIN_SPEEDUP * min_seconds[0] < min_seconds[1]


def prepare_for_single_texts(
    backend: InferenceBackend, compiled_model: CompiledModel, module: Any, device: str, max_tokens: int
) -> CompiledModel:
    """Return the fastest equivalent of `compiled_model` that `backend` has, ready to be timed or to serve.

    In bf16, oneDNN takes milliseconds to generate kernels for each new length, so a text of each short one is run.
    """
    compiled_model = backend.select_fastest_model(compiled_model, module, device)
    if (device, compiled_model.precision) == ("cpu", "bf16") and create_layout(module):
        for length in range(1, min(max_tokens, _MAX_WARM_UP_LENGTH) + 1):
            compiled_model.compute_logits([[0] * length])
    return compiled_model
