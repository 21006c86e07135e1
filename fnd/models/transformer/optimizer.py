"""AdamW with gradient clipping, fused to minimise the memory traffic over the weights."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from fnd.models.transformer.frozen import list_encoder_linear_layers

_MAX_GRADIENT_NORM = 1.0


class Optimizer:
    """Applies the same update as `clip_grad_norm_` and `AdamW` under autocast to `dtype`.

    On a CPU with bf16, the encoder's weight matrices are bf16 until `restore_module`, and `master_weights` maps each to
    its fp32 values. Each is updated and cast while it is in the CPU cache, and has no persistent fp32 gradient.
    """

    def __init__(self, module: Any, weight_decay: float, dtype: torch.dtype) -> None:
        self.weights: dict[str, nn.Parameter] = dict(module.named_parameters())
        uses_master_weights = (module.device.type, dtype) == ("cpu", torch.bfloat16)
        bf16_layers = list(list_encoder_linear_layers(module).values()) if uses_master_weights else []
        self.master_weights = {layer.weight: layer.weight.data for layer in bf16_layers}
        fp32_weights = [weight for weight in self.weights.values() if weight not in self.master_weights]
        fp32_groups: list[dict[str, Any]] = [
            {"params": [weight for weight in fp32_weights if weight.ndim > 1]},
            {"params": [weight for weight in fp32_weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        # The first optimizer updates the fp32 weights, and each of the others one master weight.
        parameter_lists: list[Any] = [fp32_groups, *([master_weight] for master_weight in self.master_weights.values())]
        self.optimizers: list[Any] = [
            torch.optim.AdamW(parameters, weight_decay=weight_decay, fused=True) for parameters in parameter_lists
        ]
        self.scaler = torch.amp.GradScaler(module.device.type, enabled=dtype == torch.float16)
        self.gradient_buffer = torch.empty(max((weight.numel() for weight in self.master_weights), default=0))
        for weight, master_weight in self.master_weights.items():
            weight.data = master_weight.to(dtype)
        # A batch has few distinct tokens. Adding sparse gradients to one dense buffer avoids an allocation per step.
        self.embeddings: Any = None
        with suppress(NotImplementedError):  # CANINE hashes characters, and has no input embeddings
            self.embeddings = module.get_input_embeddings() if module.device.type == "cpu" else None
        if self.embeddings is not None:
            self.embeddings.sparse, self.embeddings.weight.grad = True, torch.zeros_like(self.embeddings.weight)

    @torch.no_grad()
    def step(self, learning_rate: float | Tensor) -> None:
        """Update the weights, and clear their gradients. In a CUDA graph, `learning_rate` must be a tensor."""
        fp32_optimizer, *master_optimizers = self.optimizers
        self.scaler.unscale_(fp32_optimizer)
        norm = self._compute_gradient_norm()
        if norm.is_mps:  # its fused kernel takes no `grad_scale`
            nn.utils.clip_grads_with_norm_(self.weights.values(), _MAX_GRADIENT_NORM, norm)
        for optimizer in self.optimizers:
            # The fused kernel divides the gradients by `grad_scale`, which clips them.
            optimizer.grad_scale = None if norm.is_mps else ((norm + 1e-6) / _MAX_GRADIENT_NORM).clamp(min=1)
            for group in optimizer.param_groups:
                group.update(lr=learning_rate, capturable=norm.is_cuda and torch.cuda.is_current_stream_capturing())
        self.scaler.step(fp32_optimizer)
        self.scaler.update()
        fp32_optimizer.zero_grad(set_to_none=self.embeddings is None)
        for optimizer, (weight, master_weight) in zip(master_optimizers, self.master_weights.items(), strict=True):
            if weight.grad is not None:
                master_weight.grad = self.gradient_buffer[: weight.numel()].view_as(weight).copy_(weight.grad)
                weight.grad = None
                optimizer.step()
                master_weight.grad = None
                weight.copy_(master_weight)

    def _compute_gradient_norm(self) -> Tensor:
        gradients = [(weight, weight.grad) for weight in self.weights.values() if weight.grad is not None]
        bf16_norms = [
            gradient.norm(dim=1).float().norm() for weight, gradient in gradients if weight in self.master_weights
        ]
        fp32_norm = nn.utils.get_total_norm(
            [gradient for weight, gradient in gradients if weight not in self.master_weights]
        )
        return torch.stack([fp32_norm, *bf16_norms]).norm()

    def get_fp32_weights(self) -> dict[str, Tensor]:
        """Return the fp32 weights by name, without copying them."""
        return {name: self.master_weights.get(weight, weight.data) for name, weight in self.weights.items()}

    def set_weights(self, weights: dict[str, Tensor]) -> None:
        """Overwrite the weights with a copy of an earlier result of `get_fp32_weights`."""
        for name, fp32_weight in self.get_fp32_weights().items():
            self.weights[name].data.copy_(fp32_weight.copy_(weights[name]))

    def get_state(self) -> dict[str, Any]:
        """Return the input of `load_state`. Its keys are fixed by the checkpoint format."""
        states = [component.state_dict() for component in (*self.optimizers, self.scaler)]
        return {"weights": self.get_fp32_weights(), "parts": states}

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore the weights, AdamW's moments and the loss scale from a result of `get_state`."""
        self.set_weights(state["weights"])
        for component, component_state in zip((*self.optimizers, self.scaler), state["parts"], strict=True):
            component.load_state_dict(component_state)

    def restore_module(self) -> None:
        """Give the module fp32 weights and dense embedding gradients again. `step` must not be called afterwards."""
        for weight, master_weight in self.master_weights.items():
            weight.data = master_weight
        self.optimizers[0].zero_grad()
        if self.embeddings is not None:
            self.embeddings.sparse = False
