"""The steps and predictions that a GPU replays as graphs. On a CPU the same functions run directly."""

import copy

import numpy as np
import pytest
import torch
from encoders import BATCH, DEVICES, ENCODED_TEXTS, compute_reference_logits, create_random_module
from hypothesis import given
from hypothesis import strategies as st

from fnd.models.transformer.buckets import BucketedBatch, pack_sequences
from fnd.models.transformer.graphs import GraphCache, GraphError
from fnd.models.transformer.network import Network
from fnd.models.transformer.optimizer import Optimizer
from fnd.models.transformer.padding import compute_padded_logits
from fnd.models.transformer.steps import StepRunner, check_training_graph, create_logit_function
from fnd.models.transformer.windows import TrainingBatch


def create_graph_network(device, architecture="bert"):
    network = Network(create_random_module(architecture), device, allows_graphs=True)
    if device == "cpu":
        network.dtype, network.uses_graphs = torch.float32, True
    elif not network.uses_graphs:
        pytest.skip("this GPU has no FlashAttention")
    return network


@given(st.lists(st.integers(1, 512), min_size=1, max_size=40), st.sampled_from([1, 16]))
def test_packing_preserves_texts_and_bounds_the_padding(lengths, text_count_multiple):
    texts = [list(range(1, length + 1)) for length in lengths]
    bucket, buffer = pack_sequences(texts, text_count_multiple, 512)
    batch = BucketedBatch(torch.from_numpy(buffer), bucket)
    assert [tokens.tolist() for tokens in batch.token_ids.split(batch.lengths)[: len(texts)]] == texts
    assert (batch.position_ids == (batch.token_ids - 1).clamp(min=0)).all()
    assert 1 <= min(batch.lengths) <= max(batch.lengths) <= bucket.max_length
    assert bucket.token_count - sum(lengths) <= text_count_multiple + max(64, bucket.token_count / 8)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert"])
def test_bucketed_steps_match_the_unmodified_model_with_adamw(architecture, device):
    network = create_graph_network(device, architecture)
    reference = copy.deepcopy(network.module)
    adamw = torch.optim.AdamW(reference.parameters(), weight_decay=0)
    step_runner = StepRunner(network, Optimizer(network.module, 0, network.dtype), batch_size=4)
    rng, losses, expected_losses = np.random.default_rng(0), [], []
    for step in range(12):
        texts = [rng.integers(2, 50, length).tolist() for length in rng.integers(2, 40, rng.integers(2, 7))]
        labels, loss_weights = np.array([len(text) % 2 for text in texts]), rng.dirichlet(np.ones(len(texts)))
        learning_rate = adamw.param_groups[0]["lr"] = 1e-3 * (step % 3)
        losses.append(step_runner.run_step(TrainingBatch(texts, labels, loss_weights), learning_rate).item())
        logits = compute_padded_logits(reference, texts, "right", network.device).cpu()
        loss = -logits.log_softmax(dim=1)[range(len(texts)), labels] @ torch.tensor(loss_weights).float()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        adamw.step()
        adamw.zero_grad()
        expected_losses.append(loss.item())
    np.testing.assert_allclose(losses, expected_losses, atol=1e-4 if device == "cpu" else 0.01)
    assert network.uses_graphs


@pytest.mark.parametrize("device", DEVICES)
def test_single_text_logits_match_the_unmodified_model(device):
    network = create_graph_network(device)
    check_training_graph(network)
    compute_logits = create_logit_function(network)
    logits = torch.cat([compute_logits([text]) for text in ENCODED_TEXTS])
    expected = compute_reference_logits(network.module).cpu()
    torch.testing.assert_close(logits, expected, atol=1e-5 if device == "cpu" else 0.01, rtol=0)
    assert network.uses_graphs


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("run_check", [check_training_graph, create_logit_function])
def test_wrong_attention_kernel_disables_graphs(monkeypatch, capsys, run_check, device):
    network = create_graph_network(device)
    monkeypatch.setattr(BucketedBatch, "compute_attention", lambda self, query, key, value, _: query + (key + value)[0])
    run_check(network)
    assert not network.uses_graphs
    assert "differs from the unmodified model" in capsys.readouterr().err


@pytest.mark.parametrize("device", DEVICES)
def test_failed_capture_continues_with_eager_steps(monkeypatch, device):
    def run_steps(network):
        step_runner = StepRunner(network, Optimizer(network.module, 0, network.dtype), batch_size=4)
        return [step_runner.run_step(BATCH, 1e-3).item() for _ in range(4)]

    def raise_graph_error(*arguments):
        raise GraphError("out of memory")

    network, eager_network = create_graph_network(device), create_graph_network(device)
    eager_network.uses_graphs = False
    expected_losses = run_steps(eager_network)
    if device == "cpu":
        monkeypatch.setattr(GraphCache, "__call__", raise_graph_error)
    else:  # reading a tensor on the host invalidates a capture
        monkeypatch.setattr(BucketedBatch, "compute_attention", lambda self, query, *_: query.sum().item())
    np.testing.assert_allclose(run_steps(network), expected_losses, atol=1e-3)
    assert not network.uses_graphs
    assert torch.nn.functional.dropout(torch.ones(1000, device=device)).std() > 0.5
    torch.cuda.empty_cache()
