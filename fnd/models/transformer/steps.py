"""Optimizer steps and single-text predictions that replay CUDA graphs, and the checks that precede their use."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fnd.logging_utils import logger
from fnd.models.catalog import FULL_TOKEN_COUNT
from fnd.models.transformer.buckets import Bucket, BucketedBatch, pack_sequences
from fnd.models.transformer.graphs import GraphCache, GraphError
from fnd.models.transformer.network import Network
from fnd.models.transformer.optimizer import Optimizer
from fnd.models.transformer.padding import TokenIdSequences, compute_padded_logits
from fnd.models.transformer.windows import TrainingBatch

# The two batches of a check fall into one bucket, so the second is a replay with other boundaries than the capture had.
_CHECK_LENGTHS = ((9, 14, 3), (4, 12, 16))
_MAX_ERROR_RATIO = 4  # of the graph's error to that of the unmodified model at the same precision, both against fp32
_RELATIVE_TOLERANCE = 0.01


class StepRunner:
    """Runs optimizer steps: as graphs if `network.uses_graphs`, and otherwise, or after a failure, in micro-batches."""

    def __init__(self, network: Network, optimizer: Optimizer, batch_size: int) -> None:
        self._network, self._optimizer, self._batch_size = network, optimizer, batch_size
        self._graphs: GraphCache | None = None

    def run_step(self, batch: TrainingBatch, learning_rate: float) -> Tensor:
        """Update the weights, and return the loss without waiting for the device."""
        network = self._network
        if self._graphs and sum(map(len, batch.token_id_sequences)) <= network.max_micro_batch_token_count:
            try:
                return self._graphs(*_pack_training_batch(batch, self._batch_size, learning_rate))
            except GraphError as error:
                self._graphs = None
                _disable_graphs(network, error)
        loss = network.accumulate_gradients(batch, self._optimizer.scaler.scale)
        self._optimizer.step(learning_rate)
        # The first step is not captured, because it allocates the optimizer's state.
        if network.uses_graphs and not self._graphs:
            self._graphs = GraphCache(self._run_bucketed_step, network.device)
        return loss

    def release_graphs(self) -> None:
        """Free the graphs' memory."""
        self._graphs = None

    def _run_bucketed_step(self, batch: BucketedBatch) -> Tensor:
        loss = _compute_bucketed_loss(self._network, batch)
        loss.backward()
        self._optimizer.step(batch.trailing_values.view(torch.float32)[-1])
        return loss.detach()


def check_training_graph(network: Network) -> None:
    """Disable the graphs of `network` unless a replayed backward pass gives the unmodified model's gradients."""
    module = network.module.eval()
    weights = list(module.parameters())

    def compute_gradients(loss: Tensor) -> Tensor:
        return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, weights)])

    def compute_reference_gradients() -> Tensor:
        logits = compute_padded_logits(module, batch.token_id_sequences, "right", network.device)
        return compute_gradients(cross_entropy(logits, torch.tensor(batch.labels, device=network.device)))

    batches = [
        TrainingBatch.from_texts(texts, np.zeros(len(texts), np.int64)) for texts in _create_check_texts(network)
    ]
    graphs = GraphCache(lambda batch: compute_gradients(_compute_bucketed_loss(network, batch)), network.device)
    try:
        for batch in batches:
            _require_agreement(network, graphs(*_pack_training_batch(batch, 4, 0)), compute_reference_gradients)
    except GraphError as error:
        _disable_graphs(network, error)


def create_logit_function(network: Network) -> Callable[[TokenIdSequences], Tensor]:
    """Return the function from token IDs to logits for weights that no longer change. One text replays a graph.

    Every bucket is captured and checked here, so that no prediction pays for that.
    """

    def compute_eager_logits(token_id_sequences: TokenIdSequences) -> Tensor:
        return network.compute_logits(token_id_sequences, uses_frozen_weights=True)

    @torch.inference_mode()
    def compute_logits(token_id_sequences: TokenIdSequences) -> Tensor:
        if len(token_id_sequences) > 1 or len(token_id_sequences[0]) > network.token_limit:
            return compute_eager_logits(token_id_sequences)
        with torch.cuda.device(network.device if network.device.type == "cuda" else -1):
            return graphs(*pack_sequences(token_id_sequences, 1, FULL_TOKEN_COUNT)).cpu()[:1]

    if not network.uses_graphs:
        return compute_eager_logits
    graphs = GraphCache(lambda batch: network.compute_bucketed_logits(batch, uses_frozen_weights=True), network.device)
    texts = [text for batch_texts in _create_check_texts(network) for text in batch_texts]
    compute_eager_logits(texts)  # converts the weights and loads the kernels, which a capture cannot do
    try:
        with torch.inference_mode():
            _require_agreement(
                network,
                torch.cat([compute_logits([text]) for text in texts]),
                lambda: compute_padded_logits(network.module, texts, "right", network.device).cpu(),
            )
        for length in {*range(1, network.token_limit, 32), network.token_limit}:
            compute_logits([[0] * length])
    except GraphError as error:
        _disable_graphs(network, error)
        return compute_eager_logits
    return compute_logits


def _pack_training_batch(batch: TrainingBatch, batch_size: int, learning_rate: float) -> tuple[Bucket, np.ndarray]:
    """Append each sequence's label, each one's loss weight, and the learning rate. Padding has the weight 0."""
    bucket, buffer = pack_sequences(batch.token_id_sequences, batch_size, FULL_TOKEN_COUNT)
    padding = [0] * (bucket.sequence_count - len(batch.labels))
    float_values = np.array([*batch.loss_weights, *padding, learning_rate], np.float32)
    return bucket, np.concatenate([buffer, np.array([*batch.labels, *padding], np.int32), float_values.view(np.int32)])


def _compute_bucketed_loss(network: Network, batch: BucketedBatch) -> Tensor:
    labels, loss_weights, _ = batch.trailing_values.split(batch.bucket.sequence_count)
    logits = network.compute_bucketed_logits(batch, uses_frozen_weights=False)
    return cross_entropy(logits, labels.long(), reduction="none") @ loss_weights.view(torch.float32)


def _create_check_texts(network: Network) -> list[TokenIdSequences]:
    """Return batches of random token IDs from the upper half of the vocabulary, which has no pad token."""
    rng, token_count = np.random.default_rng(0), network.module.config.vocab_size
    return [
        [rng.integers(token_count // 2, token_count, min(length, network.token_limit)).tolist() for length in lengths]
        for lengths in _CHECK_LENGTHS
    ]


def _require_agreement(network: Network, actual: Tensor, compute_reference: Callable[[], Tensor]) -> None:
    """Raise `GraphError` unless `actual` is about as close to the fp32 reference as the reference under autocast is."""
    expected = compute_reference()
    with torch.autocast(network.device.type, network.dtype, enabled=network.dtype != torch.float32):
        rounding_error = (compute_reference() - expected).norm()
    if not (actual - expected).norm() <= _MAX_ERROR_RATIO * rounding_error + _RELATIVE_TOLERANCE * expected.norm():
        raise GraphError("its output differs from the unmodified model's")


def _disable_graphs(network: Network, error: GraphError) -> None:
    network.uses_graphs = False
    network.module.zero_grad(set_to_none=network.device.type == "cuda")  # a CPU keeps a dense embedding gradient
    logger.warning(f"  A CUDA graph failed ({error}). Continuing without graphs, which is slower.")
