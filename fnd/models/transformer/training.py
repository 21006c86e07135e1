"""The loop that fine-tunes all layers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fnd.logging_utils import logger, track_progress
from fnd.metrics.selection import ValidationScore
from fnd.models.base import FitContext, Predictions
from fnd.models.transformer.checkpointing import Checkpointer
from fnd.models.transformer.config import FineTuningConfig
from fnd.models.transformer.network import Network
from fnd.models.transformer.optimizer import Optimizer
from fnd.models.transformer.padding import TokenIdSequences
from fnd.models.transformer.steps import StepRunner, check_training_graph
from fnd.models.transformer.windows import EncodedTexts, TrainingBatch

type EncodedExamples = tuple[EncodedTexts, np.ndarray]  # texts and labels

_RNG_STATES_KEY = "chance"  # fixed by the checkpoint format
_MAX_STALE_VALIDATION_COUNT = 3
_GPU_SYNCHRONIZATION_INTERVAL = 100  # in steps


@dataclass
class TrainingHistory:
    """The progress of a fit. The field names are keys of the checkpoint format.

    Attributes:
        losses: The training loss of each completed step.
        validation_epochs: The number of each validated epoch, from 1.
        validation: The validation score of each of those.
        validation_losses: The validation loss of each of those.
        best_epoch: The number of the best of those, or 0 before the first validation.
        best_weights: A copy of its fp32 weights, or None if they are the module's final weights.
    """

    losses: list[float] = field(default_factory=list)
    validation_epochs: list[int] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] | None = None

    @property
    def has_stopped_improving(self) -> bool:
        """Whether the latest validations improved neither the best score nor the best loss."""
        if len(self.validation) <= _MAX_STALE_VALIDATION_COUNT:
            return False
        last_improvement_index = max(np.argmax(self.validation), np.argmin(self.validation_losses))
        return bool(len(self.validation) - last_improvement_index > _MAX_STALE_VALIDATION_COUNT)


def compute_learning_rate(config: FineTuningConfig, step: int, step_count: int) -> float:
    """Return the learning rate of `step`, counted from 0: a linear warm-up, then a linear decay to zero."""
    warmup_step_count = int(config.warmup * step_count)
    if step < warmup_step_count:
        return config.peak_learning_rate * (step / warmup_step_count)
    return config.peak_learning_rate * ((step_count - step) / (step_count - warmup_step_count))


def warm_up_kernels(network: Network, token_id_sequences: TokenIdSequences) -> None:
    """Run a step that changes no weight and no random state, so that loading GPU kernels is not timed as training."""
    device = network.device
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        optimizer = Optimizer(network.module.train(), 0.0, network.dtype)
        batch = TrainingBatch.from_texts(token_id_sequences, np.zeros(len(token_id_sequences), np.int64))
        network.accumulate_gradients(batch, optimizer.scaler.scale)
        optimizer.step(0.0)
        optimizer.restore_module()
        del optimizer  # its state would add to the peak memory of the check
        if network.uses_graphs:
            check_training_graph(network)
    network.module.eval()
    torch.get_device_module(device).synchronize()


def fine_tune_network(
    network: Network,
    config: FineTuningConfig,
    seed: int,
    train_examples: EncodedExamples,
    valid_examples: EncodedExamples | None,
    checkpointer: Checkpointer,
    context: FitContext,
) -> TrainingHistory:
    """Train `network` on batches that are shuffled with `seed`, resuming from any checkpoint.

    With `valid_examples`, the final weights are those of the validated epoch with the best value of `context.metric`,
    and the epochs that `config.min_steps` adds stop early once validation no longer improves.
    """
    texts, labels = train_examples
    rng, batch_size = np.random.default_rng(seed), config.batch_size
    epoch_count, steps_per_epoch = config.count_epochs(len(texts)), config.count_epoch_steps(len(texts))
    permutations = [rng.permutation(len(texts)) for _ in range(epoch_count)]
    step_count, validation_epochs = epoch_count * steps_per_epoch, config.list_validation_epochs(len(texts))
    optimizer, history = Optimizer(network.module, config.weight_decay, network.dtype), TrainingHistory()
    step_runner = StepRunner(network, optimizer, batch_size)
    uses_gpu = network.device.type != "cpu"
    generators: list[Any] = [torch, torch.get_device_module(network.device)] if uses_gpu else [torch]
    synchronization_interval = _GPU_SYNCHRONIZATION_INTERVAL if uses_gpu else 1

    def get_state() -> dict[str, Any]:
        rng_states = [generator.get_rng_state() for generator in generators]
        return {"history": vars(history), "optimizer": optimizer.get_state(), _RNG_STATES_KEY: rng_states}

    def load_state(state: dict[str, Any]) -> None:
        vars(history).update(state["history"])
        optimizer.load_state(state["optimizer"])
        for generator, rng_state in zip(generators, state[_RNG_STATES_KEY], strict=True):
            generator.set_rng_state(rng_state)
        logger.info(f"  Resuming from step {len(history.losses):,} of {step_count:,}.")

    checkpointer.restore_state(load_state)
    network.module.train()
    pending_losses: list[Tensor] = []
    with track_progress("  step", step_count - len(history.losses)) as advance_progress:
        for step in range(len(history.losses), step_count):
            epoch_index, batch_index = divmod(step, steps_per_epoch)
            epoch, is_epoch_end = epoch_index + 1, batch_index == steps_per_epoch - 1
            indices = permutations[epoch_index][batch_index * batch_size : (batch_index + 1) * batch_size]
            batch = texts.create_batch(indices, labels[indices], context.class_weights)
            pending_losses.append(step_runner.run_step(batch, compute_learning_rate(config, step, step_count)))
            if is_epoch_end or step % synchronization_interval == 0:
                history.losses += torch.stack(pending_losses).tolist()
                pending_losses.clear()
                if valid_examples and is_epoch_end and epoch in validation_epochs:
                    if _validate_epoch(network, valid_examples, history, context, epoch):
                        weights = optimizer.get_fp32_weights()
                        history.best_weights = (
                            None if epoch == epoch_count else {name: weight.clone() for name, weight in weights.items()}
                        )
                    if epoch >= config.epochs and history.has_stopped_improving:
                        break
                checkpointer.save_state_if_due(get_state)
            advance_progress(f"epoch {epoch}, loss {np.mean(history.losses[-20:]):.3f}")
    step_runner.release_graphs()
    if history.best_weights:
        optimizer.set_weights(history.best_weights)
    optimizer.restore_module()
    history.best_epoch, history.best_weights = history.best_epoch or epoch_count, None
    return history


def _validate_epoch(
    network: Network, valid_examples: EncodedExamples, history: TrainingHistory, context: FitContext, epoch: int
) -> bool:
    """Record the validation score of `epoch`, and return whether it is the best so far. The loss breaks ties."""
    texts, labels = valid_examples
    logits = texts.pool_logits(network.compute_logits(texts.windows, uses_frozen_weights=False))
    network.module.train()
    class_weights = None if context.class_weights is None else torch.tensor(context.class_weights, dtype=logits.dtype)
    loss = cross_entropy(logits, torch.tensor(labels), class_weights).item()
    score = context.compute_validation_score(labels, Predictions.from_scores(logits.double().softmax(dim=1).numpy()))
    best_score = None
    if history.best_epoch:
        index = history.validation_epochs.index(history.best_epoch)
        best_score = ValidationScore(history.validation[index], -history.validation_losses[index])
    history.validation_epochs.append(epoch)
    history.validation.append(score or 0.0)
    history.validation_losses.append(loss)
    if is_best := ValidationScore(score, -loss).is_better_than(best_score):
        history.best_epoch = epoch
    return is_best
