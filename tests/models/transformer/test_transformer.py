import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from encoders import (
    BATCH,
    DEVICES,
    ENCODED_TEXTS,
    HAS_FAST_PATH_BY_ARCHITECTURE,
    LABELS,
    compute_reference_logits,
    create_random_module,
    load_bert_tiny,
)

from fnd.errors import UnavailableError
from fnd.models.base import Examples, FitContext
from fnd.models.factory import ModelContext
from fnd.models.transformer import kernels
from fnd.models.transformer.backends import BACKENDS, DEFAULT_BACKEND
from fnd.models.transformer.checkpointing import Checkpointer
from fnd.models.transformer.config import FineTuningConfig
from fnd.models.transformer.devices import select_dtype
from fnd.models.transformer.frozen import CastLinear
from fnd.models.transformer.layout import create_layout
from fnd.models.transformer.model import TransformerModel
from fnd.models.transformer.network import Network
from fnd.models.transformer.optimizer import Optimizer
from fnd.models.transformer.packed import PackedBatch, PaddedAttentionBatch, compute_packed_logits
from fnd.models.transformer.training import compute_learning_rate, warm_up_kernels
from fnd.runner.tasks import create_examples

TEXTS = ["A cure", "The vote", "The council met on Tuesday to discuss the bridge.", "", "Rain fell all night long"]


def assert_gradients_match_reference(module):
    gradients = tuple(weight.grad for weight in module.parameters())
    labels = torch.tensor(LABELS, device=module.device)
    loss = torch.nn.functional.cross_entropy(compute_reference_logits(module), labels)
    torch.testing.assert_close(gradients, torch.autograd.grad(loss, list(module.parameters())), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("batch_type", [PackedBatch, PaddedAttentionBatch])
def test_packed_logits_and_gradients_match_the_unmodified_model(batch_type, device):
    model = load_bert_tiny(device=device)
    module = model.module.eval()

    def compute_gradients(logits):
        return torch.autograd.grad(logits[:, 1].sum(), list(module.parameters()))

    expected = module(**model.tokenizer(TEXTS, padding=True, return_tensors="pt").to(device)).logits
    batch = batch_type(model.tokenizer(TEXTS)["input_ids"], torch.device(device))
    actual = compute_packed_logits(create_layout(module), batch, is_training=False)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(compute_gradients(actual), compute_gradients(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("max_token_count", [10, 2_000])
@pytest.mark.parametrize(("architecture", "has_fast_path"), HAS_FAST_PATH_BY_ARCHITECTURE.items())
def test_network_matches_the_unmodified_model_for_any_micro_batch_size(
    architecture, has_fast_path, max_token_count, device
):
    network = Network(create_random_module(architecture), device, padding_side="right")
    network.dtype, network.max_micro_batch_token_count = torch.float32, max_token_count
    network.accumulate_gradients(BATCH, lambda loss: loss)
    assert_gradients_match_reference(network.module)
    logits = network.compute_logits(ENCODED_TEXTS, uses_frozen_weights=True)
    torch.testing.assert_close(logits, compute_reference_logits(network.module).cpu(), atol=1e-5, rtol=0)
    assert (network.layout is not None) == has_fast_path


@pytest.mark.parametrize("uses_int8", [False, True])
@pytest.mark.parametrize("architecture", HAS_FAST_PATH_BY_ARCHITECTURE)
def test_frozen_weights_approximate_fp32_and_do_not_modify_the_module(architecture, uses_int8):
    module = create_random_module(architecture)
    expected, network = compute_reference_logits(module), Network(module, "cpu", uses_int8)
    max_error = (network.compute_logits(ENCODED_TEXTS, uses_frozen_weights=True) - expected).abs().max()
    assert max_error < 0.15 * expected.std(dim=0).max()
    assert max_error > 1e-5 or not uses_int8
    assert torch.equal(compute_reference_logits(module), expected)


def test_out_of_memory_error_shrinks_micro_batches_and_preserves_gradients(monkeypatch):
    network, run_forward_pass = Network(create_random_module("bert"), "cpu"), Network._run_forward_pass
    network.dtype, max_token_count = torch.float32, 120

    def run_forward_pass_with_memory_limit(self, classifier, encoded_texts):
        if sum(map(len, encoded_texts)) > max_token_count:
            raise torch.OutOfMemoryError
        return run_forward_pass(self, classifier, encoded_texts)

    monkeypatch.setattr(Network, "_run_forward_pass", run_forward_pass_with_memory_limit)
    network.accumulate_gradients(BATCH, lambda loss: loss)
    assert_gradients_match_reference(network.module)
    max_token_count = 100  # less than the longest text
    with pytest.raises(torch.OutOfMemoryError):
        network.accumulate_gradients(BATCH, lambda loss: loss)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("gradient_scale", [1e-3, 10.0])  # below and above the clipping threshold
def test_optimizer_matches_gradient_clipping_and_adamw(dtype, gradient_scale):
    module = create_random_module("bert")
    reference, optimizer = copy.deepcopy(module), Optimizer(module, 0.1, dtype)
    parameter_groups = [
        {"params": [weight for weight in reference.parameters() if weight.ndim == ndim], "weight_decay": weight_decay}
        for ndim, weight_decay in ((1, 0.0), (2, 0.1))
    ]
    adamw = torch.optim.AdamW(parameter_groups, lr=0.01)
    for step_index in range(1, 4):
        for weight, reference_weight in zip(module.parameters(), reference.parameters(), strict=True):
            reference_weight.grad = (
                (torch.randn_like(reference_weight) * gradient_scale * step_index).bfloat16().float()
            )
            weight.grad = reference_weight.grad.to(weight.dtype, copy=True)
        optimizer.step(0.01)
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        adamw.step()
    for weight, master_weight in optimizer.master_weights.items():
        assert torch.equal(weight, master_weight.to(dtype))
    optimizer.restore_module()
    torch.testing.assert_close(module.state_dict(), reference.state_dict(), atol=2e-5, rtol=0)


def test_learning_rate_schedule_matches_transformers():
    adamw = torch.optim.AdamW([torch.zeros(1)], lr=2e-5)
    schedule = transformers.get_linear_schedule_with_warmup(adamw, 3, 35)
    expected = [2e-5 * schedule.lr_lambdas[0](step_index) for step_index in range(35)]
    assert [compute_learning_rate(FineTuningConfig(), step_index, 35) for step_index in range(35)] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_resumed_fit_matches_an_uninterrupted_fit(sample_split, monkeypatch, is_corrupt):
    train_examples, checkpoint_path = create_examples(sample_split.train[:48]), Path("fit.pt")
    valid_examples = Examples(train_examples.texts, 1 - train_examples.labels)
    reference, original_save_state_if_due = load_bert_tiny(epochs=3, learning_rate=5e-4), Checkpointer.save_state_if_due
    reference.fit(train_examples, valid_examples, FitContext())

    def save_state_and_interrupt(self, get_state):
        self.start_time -= 100  # simulates a step of 100 seconds
        original_save_state_if_due(self, get_state)
        if len(get_state()["history"]["losses"]) == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpointer, "save_state_if_due", save_state_and_interrupt)
        load_bert_tiny(epochs=3, learning_rate=5e-4).fit(
            train_examples, valid_examples, FitContext(checkpoint_path=checkpoint_path)
        )
    if is_corrupt:
        checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:-1000])
    model = load_bert_tiny(epochs=3, learning_rate=5e-4)
    result = model.fit(
        train_examples, valid_examples, FitContext(checkpoint_path=checkpoint_path, checkpoint_interval=1e9)
    )
    np.testing.assert_array_equal(model.predict(TEXTS).scores, reference.predict(TEXTS).scores)
    assert model.get_details() == reference.get_details()
    assert result.train_seconds // 100 == (0 if is_corrupt else 5)


@pytest.mark.parametrize("device", DEVICES)
def test_scores_are_in_input_order_and_approximate_fp32(monkeypatch, device):
    monkeypatch.setattr("fnd.models.transformer.network._MAX_MICRO_BATCH_TOKEN_COUNTS", {device: 10})
    model = load_bert_tiny(device=device)
    with torch.no_grad():
        model.module.classifier.weight *= 5
        inputs = model.tokenizer(TEXTS, padding=True, return_tensors="pt").to(device)
        expected = model.module.eval()(**inputs).logits.softmax(dim=1).cpu().numpy()
    assert np.ptp(expected[:, 1]) > 0.05
    np.testing.assert_allclose(model.predict(TEXTS).scores, expected, atol=0.01)


@pytest.mark.parametrize("device", DEVICES)
def test_fine_tuning_updates_every_weight_and_generalizes(sample_split, device):
    model = load_bert_tiny(device=device, epochs=4, learning_rate=1e-3)
    initial_weights = {name: weight.detach().clone() for name, weight in model.module.named_parameters()}
    model.fit(create_examples(sample_split.train), create_examples(sample_split.valid), FitContext())
    for name, weight in model.module.named_parameters():
        assert not torch.equal(weight, initial_weights[name]), name
    model.compiled_model = model.compile_for_device("cpu")
    test_examples = create_examples(sample_split.test)
    assert (model.predict(test_examples.texts).labels == test_examples.labels).mean() > 0.7


def test_fit_restores_the_best_validation_epoch(sample_split):
    train_examples = create_examples(sample_split.train)
    model = load_bert_tiny(epochs=4, learning_rate=5e-4)
    # The labels are inverted, so training lowers the validation score.
    valid_examples = Examples(train_examples.texts, 1 - train_examples.labels)
    model.fit(train_examples, valid_examples, FitContext())
    assert model.history.best_epoch == np.argmax(model.history.validation) + 1 < 4
    accuracy = (model.predict(valid_examples.texts).labels == valid_examples.labels).mean()
    assert accuracy == pytest.approx(max(model.history.validation), abs=0.02)


def test_seed_determines_the_scores(sample_split):
    def compute_scores(seed):
        model = load_bert_tiny(seed, epochs=1)
        model.fit(create_examples(sample_split.train[:48]), create_examples(sample_split.valid), FitContext())
        return model.predict(TEXTS).scores

    scores = compute_scores(1)
    np.testing.assert_array_equal(compute_scores(1), scores)
    assert not np.array_equal(compute_scores(2), scores)


def test_dropout_masks_are_independent_and_preserve_the_mean():
    torch.manual_seed(0)
    first_output, second_output = (kernels.apply_dropout(torch.ones(333, 3001), 0.1) for _ in range(2))
    assert first_output.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert (first_output == 0).double().mean() == pytest.approx(0.1, abs=1e-3)
    assert (first_output + second_output == 0).double().mean() == pytest.approx(0.01, abs=1e-3)


def test_training_path_matches_the_unmodified_model_with_dropout_disabled(monkeypatch):
    dropout_probabilities = []

    def record_dropout(inputs, probability, residual=0):
        dropout_probabilities.append(probability)
        return inputs + residual

    model = load_bert_tiny()
    monkeypatch.setattr(kernels, "apply_dropout", record_dropout)
    module = model.module.eval()
    expected = module(**model.tokenizer(TEXTS[:2], return_tensors="pt")).logits
    module.train()
    module.dropout.eval()
    module.bert.embeddings.eval()
    batch = PackedBatch(model.tokenizer(TEXTS[:2])["input_ids"], torch.device("cpu"))
    actual = compute_packed_logits(create_layout(module), batch, is_training=True)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    assert dropout_probabilities == [0.1] * 6  # attention and both residual layers, in each of two blocks


def test_truncated_fraction_counts_special_tokens():
    assert load_bert_tiny(max_tokens=4).compute_truncated_fraction(["one two", "one two three"]) == 0.5


@pytest.mark.parametrize(("epoch_count", "expected"), [(1, 5e-5), (3, 2e-5)])
def test_default_learning_rate_depends_on_epochs(epoch_count, expected):
    assert FineTuningConfig(epochs=epoch_count).peak_learning_rate == expected


@pytest.mark.parametrize(("has_native_bf16", "expected"), [(True, torch.bfloat16), (False, torch.float16)])
def test_gpu_dtype_is_fp16_without_native_bf16(monkeypatch, has_native_bf16, expected):
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: has_native_bf16 or including_emulation
    )
    assert select_dtype(torch.device("cuda")) == expected


def test_missing_checkpoint_raises_unavailable_error(tmp_path):
    source = str(tmp_path / "absent")
    with pytest.raises(UnavailableError, match="could not be loaded"):
        TransformerModel.from_pretrained(source, FineTuningConfig(), ModelContext(), BACKENDS[DEFAULT_BACKEND])


@pytest.mark.parametrize("device", DEVICES)
def test_warm_up_preserves_weights_and_random_state(device):
    module = create_random_module("bert").to(device)
    initial_state, rng_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    warm_up_kernels(Network(module, device), ENCODED_TEXTS)
    assert all(torch.equal(weight, initial_state[name]) for name, weight in module.state_dict().items())
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert not module.training
    assert [name for name, weight in module.named_parameters() if weight.grad is not None] == []


def test_head_without_a_fast_path_runs_in_fp32(monkeypatch):
    network = Network(create_random_module("modernbert"), "cpu")
    network.dtype = torch.bfloat16
    # PackedLinear needs a CPU with bf16 instructions.
    monkeypatch.setattr(
        "fnd.models.transformer.frozen.PackedLinear", lambda weight, bias: CastLinear(weight, bias, torch.bfloat16)
    )
    logits = network.compute_logits(ENCODED_TEXTS, uses_frozen_weights=True)
    assert (logits != logits.bfloat16().float()).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_scales_kept_values_and_adds_the_residual(dtype):
    torch.manual_seed(0)
    inputs = torch.ones(20_000, dtype=dtype)
    outputs = kernels.apply_dropout(inputs, 0.2, residual=2 * inputs)
    assert outputs.unique().tolist() == [2, 3.25]
    assert (outputs == 2).float().mean().item() == pytest.approx(0.2, abs=0.01)
