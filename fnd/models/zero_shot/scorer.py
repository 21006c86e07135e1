"""The part that zero-shot methods share: a pretrained network on a device, run on batches of similar length."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fnd.models.transformer.devices import activate_device, select_dtype
from fnd.models.transformer.padding import TokenIdSequences
from fnd.models.transformer.serialization import Checkpoint, get_token_limit
from fnd.models.zero_shot.config import ZeroShotConfig

_MAX_CPU_TOKEN_COUNT, _MAX_GPU_TOKEN_COUNT = 1_024, 8_192  # per micro-batch, with padding
# Padding costs as much as text on a CPU, while a GPU gains more from fewer calls.
_MAX_CPU_PADDING_COUNT, _MAX_GPU_PADDING_COUNT = 48, 1_024


class LabelScorer(ABC):
    """Gives each text a logit per class. A subclass loads `module`, whose weights stay on the CPU and unchanged.

    Attributes:
        label_words: The words for each class.
        max_tokens: The longest input, prompt included.
        device_module: `module` on `device`, in `dtype`.
    """

    def __init__(self, checkpoint: Checkpoint, module: Any, config: ZeroShotConfig, label_words: list[str]) -> None:
        self.module, self.tokenizer, self.label_words = module, checkpoint.load_tokenizer(), label_words
        self.tokenizer.truncation_side = "right"
        self.max_tokens = min(config.max_tokens, get_token_limit(self.tokenizer, module))

    @abstractmethod
    def compute_logits(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row per text and a column per class, whose softmax is the model's answer."""

    @abstractmethod
    def count_truncated_texts(self, texts: Sequence[str]) -> int:
        """Return how many of `texts` do not fit in `max_tokens` beside the prompt."""

    def compile_for_device(self, device: str) -> None:
        """Make `compute_logits` run on `device`, and initialise its kernels."""
        self.device = activate_device(device)
        # fp16, the fast type of older GPUs, overflows in T5 and in models that were trained in bf16.
        self.dtype = torch.bfloat16 if select_dtype(self.device) == torch.bfloat16 else torch.float32
        # cuDNN's attention builds a graph for each new shape, and here nearly every batch has one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.device_module = _convert_module(self.module, self.device, self.dtype)
        self.compute_logits(["a"])

    def require_room_for_text(self, prompt_token_count: int) -> None:
        """Raise `ValueError` if a prompt of `prompt_token_count` tokens leaves no token for the text."""
        if prompt_token_count >= self.max_tokens:
            raise ValueError(
                f"The prompt takes {prompt_token_count} tokens, which leaves none of {self.max_tokens} for the text. "
                "Shorten `prompt`, or raise `max_tokens`."
            )

    @torch.inference_mode()
    def map_micro_batches(
        self, function: Callable[[list[int]], Tensor], lengths: Sequence[int], group_keys: Sequence[Hashable] = ()
    ) -> np.ndarray:
        """Return a row for each sequence of these `lengths`, from `function` of the indices of each micro-batch.

        Only sequences with equal `group_keys`, if there are any, share a micro-batch.
        """
        if self.device.type == "cuda":  # the current device is per thread, and a server predicts in other threads
            torch.cuda.set_device(self.device)
        indices_by_group: dict[Hashable, list[int]] = {}
        for index in sorted(range(len(lengths)), key=lengths.__getitem__):
            indices_by_group.setdefault(group_keys[index] if group_keys else None, []).append(index)
        micro_batches = [
            batch for indices in indices_by_group.values() for batch in self._iterate_micro_batches(indices, lengths)
        ]
        rows = torch.cat([function(indices) for indices in micro_batches]).cpu().double().numpy()
        return rows[np.argsort(np.concatenate(micro_batches))]

    def pad_sequences(self, sequences: TokenIdSequences, padding_value: int) -> Tensor:
        """Return `sequences` as one tensor on the device, padded on the right."""
        return pad_sequence(list(map(torch.tensor, sequences)), True, padding_value).to(self.device)

    def create_inputs(self, token_id_sequences: TokenIdSequences) -> dict[str, Tensor]:
        """Return the module's arguments `input_ids` and `attention_mask`."""
        return {
            "input_ids": self.pad_sequences(token_id_sequences, self.tokenizer.pad_token_id or 0),
            "attention_mask": self.pad_sequences([[1] * len(token_ids) for token_ids in token_id_sequences], 0),
        }

    def _iterate_micro_batches(self, sorted_indices: list[int], lengths: Sequence[int]) -> Iterator[list[int]]:
        is_cpu = self.device.type == "cpu"
        max_token_count = _MAX_CPU_TOKEN_COUNT if is_cpu else _MAX_GPU_TOKEN_COUNT
        max_padding_count = _MAX_CPU_PADDING_COUNT if is_cpu else _MAX_GPU_PADDING_COUNT
        indices: list[int] = []
        token_count = 0
        for index in sorted_indices:
            padded_count, token_count = (len(indices) + 1) * lengths[index], token_count + lengths[index]
            if indices and (padded_count > max_token_count or padded_count - token_count > max_padding_count):
                yield indices
                indices, token_count = [], lengths[index]
            indices.append(index)
        yield indices


def _convert_module(module: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Return a copy of `module` on `device` and in `dtype`, which shares the weights that need no conversion.

    Its output layer stays in fp32, because half-precision logits would have ties.
    """

    def convert_weight(weight: Tensor, weight_dtype: torch.dtype) -> nn.Parameter:
        return nn.Parameter(weight.detach().to(device, weight_dtype), requires_grad=False)

    converted_weights = {id(weight): convert_weight(weight, dtype) for weight in module.parameters()}
    converted_module = copy.deepcopy(module, converted_weights).to(device)
    if dtype != torch.float32:
        output_layer = _get_output_layer(converted_module)
        for name, weight in _get_output_layer(module).named_parameters():
            setattr(output_layer, name, convert_weight(weight, torch.float32))
        output_layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    return converted_module


def _get_output_layer(module: Any) -> Any:
    return module.get_output_embeddings() or [layer for layer in module.modules() if isinstance(layer, nn.Linear)][-1]
