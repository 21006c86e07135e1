"""Encoders without a head, against pooling the unmodified model's hidden states one text at a time."""

import numpy as np
import pytest
import torch
from encoders import DEVICES, ENCODED_TEXTS, create_random_module

from fnd.models.embedding.compilation import compile_encoder
from fnd.models.transformer.backends import BACKENDS

POOLING_FUNCTIONS = {
    "cls": lambda states: states[0],
    "mean": lambda states: states.mean(0),
    "max": lambda states: states.amax(0),
}


@torch.no_grad()
def compute_expected_vectors(encoder, pooling):
    hidden_states = [encoder(torch.tensor([token_ids])).last_hidden_state[0] for token_ids in ENCODED_TEXTS]
    return torch.stack(list(map(POOLING_FUNCTIONS[pooling], hidden_states)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("pooling", POOLING_FUNCTIONS)
@pytest.mark.parametrize(
    ("name", "architecture", "expected_description"),
    [
        ("onnxruntime", "bert", "onnxruntime, packed batches"),
        ("onnxruntime", "distilbert", "onnxruntime, packed batches"),
        ("openvino", "roberta", "openvino, packed batches"),
        ("torch-eager", "roberta", "torch, packed batches"),
        ("auto", "mpnet", "torch, padded batches"),
    ],
)
def test_pooled_vectors_match_the_unmodified_encoder(name, architecture, expected_description, pooling, device):
    if not BACKENDS[name].is_available(device):
        pytest.skip(f"{name} does not run on {device}")
    encoder = create_random_module(architecture).base_model
    expected = compute_expected_vectors(encoder, pooling)

    compiled_model = compile_encoder(encoder, pooling, device, BACKENDS[name])

    assert compiled_model.description == expected_description
    tolerance = 1e-5 if compiled_model.precision == "fp32" else 0.05
    np.testing.assert_allclose(compiled_model.compute_logits(ENCODED_TEXTS), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("pooling", POOLING_FUNCTIONS)
def test_vector_of_a_single_text_excludes_the_padding_of_its_graph(pooling, device, monkeypatch):
    monkeypatch.setattr("fnd.models.transformer.network.is_graph_device", lambda device: True)
    encoder = create_random_module("bert").base_model
    expected = compute_expected_vectors(encoder, pooling)

    compiled_model = compile_encoder(encoder, pooling, device, BACKENDS["torch"])

    assert compiled_model.description == "torch, packed batches, CUDA graphs"
    vectors = np.concatenate([compiled_model.compute_logits([token_ids]) for token_ids in ENCODED_TEXTS])
    np.testing.assert_allclose(vectors, expected, atol=1e-5 if compiled_model.precision == "fp32" else 0.05, rtol=0)
