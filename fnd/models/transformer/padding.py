"""Batching for architectures without a fast path, such that a text's logits do not depend on the rest of its batch.

No padding side is right for all models. XLNet reads the last position, left padding shifts GPT-2's positions, and
convolutions, pooling and Fourier layers mix padding into the text whatever the mask. A tokenizer's `padding_side`
may also be wrong for its model. So a side is used only if it reproduces the model's logits for unpadded texts.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

type TokenIdSequences = Sequence[Sequence[int]]
type PaddingSide = Literal["left", "right"]

_RELATIVE_TOLERANCE = 1e-3  # in fp32, as a fraction of the range of the logits over the probe texts
_MAX_PROBE_TOKEN_COUNT = 8


def compute_padded_logits(
    module: Any, token_id_sequences: TokenIdSequences, side: PaddingSide, device: torch.device, min_width: int = 0
) -> Tensor:
    """Run a Hugging Face classifier on token IDs that are padded on `side` to equal length, at least `min_width`."""
    rows = [
        *map(torch.tensor, token_id_sequences),
        torch.zeros(min_width, dtype=torch.long),
    ]  # the last row only sets the width
    logits: Tensor = module(
        input_ids=pad_sequence(rows, True, module.config.pad_token_id, side)[:-1].to(device),
        attention_mask=pad_sequence([torch.ones_like(row) for row in rows], True, 0, side)[:-1].to(device),
    ).logits
    return logits.float()


def pad_to_min_length(token_ids: Sequence[int], min_token_count: int, pad_token_id: int) -> Sequence[int]:
    """Append pad tokens, which the model attends to, to a text of fewer than `min_token_count`."""
    return (
        token_ids
        if len(token_ids) >= min_token_count
        else [*token_ids, *[pad_token_id] * (min_token_count - len(token_ids))]
    )


@torch.no_grad()
def find_min_token_count(module: Any, empty_text_ids: Sequence[int]) -> int:
    """Return the length of the shortest input that `module` accepts. `empty_text_ids` has only special tokens.

    A decoder's tokenizer may give no token at all, and models that downsample, such as Funnel, need several.
    """
    for length in range(max(1, len(empty_text_ids)), _MAX_PROBE_TOKEN_COUNT):
        try:
            token_ids = pad_to_min_length(empty_text_ids, length, module.config.pad_token_id)
            compute_padded_logits(module, [token_ids], "right", module.device)
        except RuntimeError, IndexError, ValueError:
            continue
        return length
    return _MAX_PROBE_TOKEN_COUNT


@torch.no_grad()
def find_padding_side(
    module: Any, token_id_sequences: TokenIdSequences, max_tokens: int, preferred_side: PaddingSide
) -> PaddingSide | None:
    """Return a side on which padding changes no logit of `token_id_sequences`, trying `preferred_side` first, or None if neither.

    The texts are padded as one batch, and the last one also to `max_tokens`. `module` must be in evaluation mode
    and in fp32.
    """
    expected_logits = torch.cat(
        [compute_padded_logits(module, [token_ids], preferred_side, module.device) for token_ids in token_id_sequences]
    )
    tolerance = _RELATIVE_TOLERANCE * (expected_logits - expected_logits[0]).abs().max()
    sides: tuple[PaddingSide, ...] = ("left", "right") if preferred_side == "left" else ("right", "left")
    for side in sides:
        try:
            batch_logits = compute_padded_logits(module, token_id_sequences, side, module.device)
            max_length_logits = compute_padded_logits(module, token_id_sequences[-1:], side, module.device, max_tokens)
        except RuntimeError, IndexError, ValueError:  # for example, BART rejects padding with its EOS token
            continue
        logit_differences = torch.cat([batch_logits - expected_logits, max_length_logits - expected_logits[-1:]])
        if logit_differences.abs().max() < tolerance:
            return side
    return None
