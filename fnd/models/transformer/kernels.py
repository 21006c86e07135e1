"""CPU implementations of dropout and attention that are faster than torch's."""

import numpy as np
import torch
from torch import Tensor, nn

_MIN_UNFUSED_TOKEN_COUNT = 96  # from this length, unfused bf16 matrix products are faster than the fused kernel


def apply_dropout(inputs: Tensor, probability: float, residual: Tensor | None = None) -> Tensor:
    """Apply inverted dropout, and add any `residual`. The mask is determined by torch's random state.

    torch draws a double per element, on one core. This draws 16 random bits per element.
    """
    if inputs.device.type != "cpu" or not probability:
        outputs = nn.functional.dropout(inputs, probability)
        return outputs if residual is None else residual + outputs
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-inputs.numel() // 4)).view(np.uint16)
    is_kept = bits[: inputs.numel()] >= round(probability * 2**16)
    mask, scale = torch.from_numpy(is_kept.view(np.uint8)).view(inputs.shape).to(inputs.dtype), 1 / (1 - probability)
    if inputs.dtype != torch.float32:  # the scale would be rounded in the mask
        return inputs * mask * scale if residual is None else residual + inputs * mask * scale
    return inputs * mask.mul_(scale) if residual is None else torch.addcmul(residual, inputs, mask.mul_(scale))


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, dropout_probability: float, mask: Tensor | None
) -> Tensor:
    """Compute scaled dot-product attention on tensors of the shape (texts, heads, tokens, head size).

    On a CPU, torch's fused kernel is no faster in bf16 than in fp32, and uses torch's slower dropout.
    """
    is_long_bf16 = query.dtype == torch.bfloat16 and query.shape[-2] >= _MIN_UNFUSED_TOKEN_COUNT
    if query.device.type != "cpu" or not (dropout_probability or is_long_bf16) or mask is not None:
        return nn.functional.scaled_dot_product_attention(
            query, key, value, attn_mask=mask, dropout_p=dropout_probability
        )
    if query.dtype != torch.float32:  # the fp32 kernels read strided matrices
        query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
    weights = ((query * query.shape[-1] ** -0.5) @ key.transpose(-1, -2)).softmax(dim=-1)
    return apply_dropout(weights, dropout_probability) @ value
