"""A classifier on a device: from token IDs to logits and gradients, with packed or padded batches."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fnd.logging_utils import logger
from fnd.models.transformer.buckets import BucketedBatch
from fnd.models.transformer.devices import activate_device, select_dtype
from fnd.models.transformer.frozen import freeze_layout, freeze_module, select_linear_factory
from fnd.models.transformer.graphs import is_graph_device
from fnd.models.transformer.layout import Layout, create_layout
from fnd.models.transformer.loading import get_position_count
from fnd.models.transformer.packed import PackedBatch, PaddedAttentionBatch, compute_packed_logits
from fnd.models.transformer.padding import PaddingSide, TokenIdSequences, compute_padded_logits
from fnd.models.transformer.windows import TrainingBatch

_MAX_MICRO_BATCH_TOKEN_COUNTS = {"cpu": 2_048, "cuda": 32_768, "mps": 4_096}
_MAX_PADDED_CPU_TOKEN_COUNT = 512  # small, so that the texts of a micro-batch have similar lengths


class Network:
    """Runs `module` on micro-batches of texts of similar length, which shrink after a GPU out-of-memory error.

    An architecture without a `layout` is padded on `padding_side`. If that is None, the texts of a micro-batch have
    equal lengths. `uses_graphs` is cleared once a CUDA graph has failed.
    """

    def __init__(
        self,
        module: Any,
        device: str,
        uses_int8: bool = False,
        padding_side: PaddingSide | None = None,
        allows_graphs: bool = False,
    ) -> None:
        self.device, self.uses_int8, self.padding_side = activate_device(device), uses_int8, padding_side
        self.module, self.layout = module.to(self.device), create_layout(module)
        self.dtype = select_dtype(self.device)
        self.uses_graphs = self._has_tried_graphs = allows_graphs and bool(self.layout) and is_graph_device(self.device)
        self.token_limit = get_position_count(module)
        is_padded_on_cpu = not self.layout and device == "cpu"
        self.max_micro_batch_token_count = (
            _MAX_PADDED_CPU_TOKEN_COUNT if is_padded_on_cpu else _MAX_MICRO_BATCH_TOKEN_COUNTS[device]
        )

    def accumulate_gradients(self, batch: TrainingBatch, scale_loss: Callable[[Tensor], Tensor]) -> Tensor:
        """Accumulate the gradient of a batch's loss over its micro-batches, and return that loss.

        `scale_loss` is applied before each backward pass, as for `GradScaler.scale`.
        """

        def run_micro_batches() -> Tensor:
            losses = []
            for indices in self._iterate_micro_batches(batch.token_id_sequences):
                labels = torch.tensor(batch.labels[indices], device=self.device)
                loss_weights = torch.tensor(batch.loss_weights[indices], dtype=torch.float32, device=self.device)
                logits = self._run_forward_pass(
                    self.layout or self.module, [batch.token_id_sequences[index] for index in indices]
                )
                loss = cross_entropy(logits, labels, reduction="none") @ loss_weights
                scale_loss(loss).backward()
                losses.append(loss.detach())
            return torch.stack(losses).sum()

        return self._retry_on_out_of_memory(run_micro_batches, batch.token_id_sequences)

    @torch.inference_mode()
    def compute_logits(self, token_id_sequences: TokenIdSequences, uses_frozen_weights: bool) -> Tensor:
        """Return a row of logits per text, on the CPU.

        With `uses_frozen_weights`, the weights are converted once and cached, so they must not change afterwards.
        """
        if self.device.type == "cuda":  # the current device is per thread, and a server predicts in other threads
            torch.cuda.set_device(self.device)
        if self.module.training:
            self.module.eval()
        classifier = self._frozen_classifier if uses_frozen_weights else self.layout or self.module

        def run_micro_batches() -> Tensor:
            micro_batches = list(self._iterate_micro_batches(token_id_sequences))
            logits = torch.cat(
                [
                    self._run_forward_pass(classifier, [token_id_sequences[index] for index in indices])
                    for indices in micro_batches
                ]
            )
            return logits.cpu()[np.argsort(np.concatenate(micro_batches))]

        return self._retry_on_out_of_memory(run_micro_batches, token_id_sequences)

    def compute_bucketed_logits(self, batch: BucketedBatch, uses_frozen_weights: bool) -> Tensor:
        """Return a row of logits per sequence, on the device. It needs a `layout`, and can be captured in a graph."""
        return self._run_forward_pass(self._frozen_classifier if uses_frozen_weights else self.layout, batch)

    def describe_batching(self) -> str:
        """Return a phrase for the column `backend`."""
        if not self.layout:
            return "padded batches" if self.padding_side else "batches of equal length"
        if not self._has_tried_graphs:
            return "packed batches"
        return "packed batches, CUDA graphs" if self.uses_graphs else "packed batches, eager after a CUDA graph failed"

    @cached_property
    def _frozen_classifier(self) -> Any:
        if self.dtype == torch.float32 and not self.uses_int8:
            return self.layout or self.module
        create_linear = select_linear_factory(self.device, self.dtype, self.uses_int8)
        return freeze_layout(self.layout, create_linear) if self.layout else freeze_module(self.module, create_linear)

    def _run_forward_pass(self, classifier: Any, batch: TokenIdSequences | BucketedBatch) -> Tensor:
        """Return the logits of `classifier`, which is a `Layout` or a Hugging Face module."""
        # int8 layers, and a frozen layout on a CPU, cast their inputs themselves. Autocast would only add overhead.
        has_fixed_precision = self.uses_int8 or (
            self.device.type == "cpu" and isinstance(classifier, Layout) and classifier is not self.layout
        )
        uses_autocast = self.dtype != torch.float32 and not has_fixed_precision
        with torch.autocast(self.device.type, self.dtype, enabled=uses_autocast):
            if isinstance(batch, BucketedBatch):
                return compute_packed_logits(classifier, batch, self.module.training)
            if isinstance(classifier, Layout):
                batch_type = PackedBatch if self.device.type == "cpu" else PaddedAttentionBatch
                return compute_packed_logits(classifier, batch_type(batch, self.device), self.module.training)
            return compute_padded_logits(classifier, batch, self.padding_side or "right", self.device)

    def _iterate_micro_batches(self, token_id_sequences: TokenIdSequences) -> Iterator[list[int]]:
        """Yield the indices of the texts of each micro-batch."""
        indices: list[int] = []
        token_count = 0
        group_keys = [self._get_group_key(token_ids) for token_ids in token_id_sequences]
        for index in sorted(
            range(len(token_id_sequences)), key=lambda index: (group_keys[index], len(token_id_sequences[index]))
        ):
            length = len(token_id_sequences[index])
            token_count = token_count + length if self.layout else (len(indices) + 1) * length
            if indices and (
                token_count > self.max_micro_batch_token_count or group_keys[index] != group_keys[indices[0]]
            ):
                yield indices
                indices, token_count = [], length
            indices.append(index)
        yield indices

    def _get_group_key(self, token_ids: Sequence[int]) -> tuple[int, int]:
        """Only texts with equal keys share a micro-batch. The heads of BART and T5 need equal numbers of EOS tokens."""
        if self.layout:
            return 0, 0
        config = self.module.config
        eos_count = token_ids.count(config.eos_token_id) if config.is_encoder_decoder else 0
        return eos_count, 0 if self.padding_side else len(token_ids)

    def _retry_on_out_of_memory[T](self, function: Callable[[], T], token_id_sequences: TokenIdSequences) -> T:
        """Return `function()`, halving the micro-batches after each out-of-memory error until they are single texts."""
        while True:
            try:
                return function()
            except torch.OutOfMemoryError:
                if max(map(len, self._iterate_micro_batches(token_id_sequences))) == 1:
                    raise
            # Outside the handler, the traceback no longer references the tensors of the failed pass.
            self.max_micro_batch_token_count = (
                min(self.max_micro_batch_token_count, sum(map(len, token_id_sequences))) // 2
            )
            self.module.zero_grad()
            torch.cuda.empty_cache()
            logger.warning(
                f"  Out of GPU memory. Retrying with {self.max_micro_batch_token_count:,} tokens per forward pass. "
                "The batch size is unchanged."
            )
