"""Comparisons of BERT-base with its peers. All use the precision that fnd selects for the device."""

import random
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from datasets import Dataset
from harness import Comparison, Timing, call_in_worker, load_fair_split, require_agreement, time_call
from transformers import PrinterCallback, Trainer, TrainingArguments
from transformers.trainer_pt_utils import get_length_grouped_indices

from fnd.data.splits.split import Split
from fnd.models.base import FitContext
from fnd.models.catalog import ENCODERS
from fnd.models.factory import ModelContext
from fnd.models.transformer.backends import BACKENDS
from fnd.models.transformer.config import FineTuningConfig
from fnd.models.transformer.devices import select_dtype
from fnd.models.transformer.model import TransformerModel
from fnd.runner.resources import measure_flops
from fnd.runner.tasks import create_examples

torch.backends.cuda.enable_cudnn_sdp(False)  # as in fnd, because sequence lengths vary

_CHECKPOINT = ENCODERS["bert-base"].source
_BATCH_SIZE = 16

type TrainingSummary = tuple[int, float]  # the number of steps and the mean loss


def create_bert_model(config: FineTuningConfig, device: str) -> TransformerModel:
    """Return pretrained BERT-base with a random head, for the seed 0."""
    backend = BACKENDS[config.backend_name]
    return TransformerModel.from_pretrained(_CHECKPOINT, config, ModelContext(device=device), backend)


def _fit_one_epoch(split: Split, max_tokens: int, device: str) -> tuple[float, TransformerModel]:
    """Return the training time in seconds, and the fitted model."""
    model = create_bert_model(FineTuningConfig(epochs=1, max_tokens=max_tokens), device)
    training_seconds, _ = time_call(
        partial(model.fit, create_examples(split.train), create_examples(split.valid), FitContext())
    )
    return training_seconds, model


def _time_fnd_training(workload: str, split: Split, max_tokens: int, device: str) -> Timing:
    training_seconds, model = _fit_one_epoch(split, max_tokens, device)
    return Timing({workload: training_seconds}, (len(model.history.losses), float(np.mean(model.history.losses))))


def _time_trainer(workload: str, split: Split, max_tokens: int, device: str, is_compiled: bool = False) -> Timing:
    """Time one epoch of `Trainer`. With `is_compiled`, the layers are compiled beforehand, which is not timed."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_CHECKPOINT)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(_CHECKPOINT).to(device)
    dtype = select_dtype(torch.device(device))
    warm_up_batches = [["a", "a b"]]  # untimed, as in fnd
    if is_compiled:
        for layer in model.train().base_model.encoder.layer:
            layer.compile(dynamic=True)
        # A batch without padding has no attention mask, which needs a graph of its own.
        warm_up_batches = [["a " * (20 + index * step) for index in range(_BATCH_SIZE)] for step in (0, 1, 2)]
    for texts in warm_up_batches:
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            logits = model(**tokenizer(texts, padding=True, return_tensors="pt").to(device)).logits
        logits.sum().backward()
    model.zero_grad()

    def train_model(output_directory: str) -> Any:
        encodings = tokenizer(split.train["text"].to_list(), truncation=True, max_length=max_tokens)
        dataset = Dataset.from_dict({**encodings, "label": split.train["label"].to_list()})
        arguments = TrainingArguments(
            output_directory,
            per_device_train_batch_size=_BATCH_SIZE,
            num_train_epochs=1,
            learning_rate=5e-5,
            warmup_steps=0.1,
            weight_decay=0.01,
            bf16=dtype == torch.bfloat16,
            fp16=dtype == torch.float16,
            use_cpu=device == "cpu",
            train_sampling_strategy="sequential",
            optim="adamw_torch_fused",
            save_strategy="no",
            logging_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = Trainer(model, arguments, train_dataset=dataset, processing_class=tokenizer)
        trainer.remove_callback(PrinterCallback)
        return trainer.train()

    with tempfile.TemporaryDirectory() as output_directory:
        training_seconds, result = time_call(partial(train_model, output_directory))
    return Timing({workload: training_seconds}, (result.global_step, result.training_loss))


def _check_training_agreement(actual: TrainingSummary, expected: TrainingSummary, peer: str) -> str:
    """Batches and dropout masks differ, so losses agree only approximately. The tests compare logits and gradients."""
    (step_count, loss), (expected_step_count, expected_loss) = actual, expected
    description = require_agreement(step_count == expected_step_count, f"{step_count} steps")
    if step_count < 10:
        return f"{description}; too few to compare losses"
    return require_agreement(
        abs(loss - expected_loss) < 0.05, f"{description}; mean loss {loss:.2f} and {expected_loss:.2f}"
    )


def _sample_length_grouped_batches(split: Split, row_count: int, max_tokens: int) -> tuple[Split, list[int]]:
    """Sample the batches that `group_by_length` forms from all train rows, stratified by length.

    If `Trainer` grouped only a few hundred rows, it would pad far more than in a full run.

    Returns:
        `split` with at most `row_count` train rows, and the number of tokens of each.
    """
    tokenizer = transformers.AutoTokenizer.from_pretrained(_CHECKPOINT)
    encodings = tokenizer(split.train["text"].to_list(), truncation=True, max_length=max_tokens)["input_ids"]
    lengths = list(map(len, encodings))
    sorted_indices = get_length_grouped_indices(lengths, _BATCH_SIZE, generator=torch.Generator().manual_seed(0))
    batches = [
        sorted_indices[start : start + _BATCH_SIZE]
        for start in range(0, len(sorted_indices) - _BATCH_SIZE + 1, _BATCH_SIZE)
    ]
    batches.sort(key=lambda batch: lengths[batch[0]])
    batch_count = min(row_count // _BATCH_SIZE, len(batches))
    sampled_batches = [batches[int((index + 0.5) * len(batches) / batch_count)] for index in range(batch_count)]
    indices = [index for batch in random.Random(0).sample(sampled_batches, batch_count) for index in batch]
    return replace(split, train=split.train[indices]), [lengths[index] for index in indices]


def _count_training_flops(lengths: list[int]) -> float:
    """Count the floating-point operations of the matrix products. The backward pass costs twice the forward pass."""
    hidden_size, layer_count = 768, 12
    layer_flops = sum(24 * hidden_size**2 * length + 4 * hidden_size * length**2 for length in lengths)
    # The last layer computes only the [CLS] token.
    last_layer_flops = sum(
        4 * hidden_size**2 * length + 20 * hidden_size**2 + 4 * hidden_size * length for length in lengths
    )
    return 3.0 * ((layer_count - 1) * layer_flops + last_layer_flops)


def create_training_comparison(
    corpus_name: str, row_count: int, max_tokens: int, device: str, target_speedup: float | None
) -> Comparison:
    """Compare one epoch from raw text. `Trainer` gets length-grouped batches in order, and fnd shuffles the same rows."""
    split, lengths = _sample_length_grouped_batches(load_fair_split(corpus_name), row_count, max_tokens)

    def measure_min_seconds() -> float:
        if device != "cpu":
            return 0.0
        return _count_training_flops(lengths) / call_in_worker(partial(measure_flops, "cpu"), retains_freed_memory=True)

    workload = f"BERT-base training on {device}, {len(split.train):,} {corpus_name} rows at {max_tokens} tokens"
    arguments = (workload, split, max_tokens, device)
    peers = {"Trainer": partial(_time_trainer, *arguments)}
    if device == "cuda":
        peers["Trainer, compiled"] = partial(_time_trainer, *arguments, is_compiled=True)
    return Comparison(
        partial(_time_fnd_training, *arguments),
        peers,
        _check_training_agreement,
        {(workload, peer): target_speedup for peer in peers} if target_speedup else {},
        retains_freed_memory=True,
        measure_min_seconds=measure_min_seconds,
    )
