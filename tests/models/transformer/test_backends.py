"""The contract of `InferenceBackend`, for every registered back end, and the choice among them."""

import copy
import pickle
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from checkpoints import WORDS, save_checkpoint
from encoders import ENCODED_TEXTS, compute_reference_logits, create_random_module, load_bert_tiny

import fnd
from fnd.models.embedding.compilation import compile_encoder
from fnd.models.transformer import onnx_graph, probes, training
from fnd.models.transformer.backends import BACKENDS, CompiledModel
from fnd.models.transformer.pooling import PooledEncoder
from fnd.models.transformer.runtimes import import_openvino

TEXTS = [" ".join(np.random.default_rng(seed).choice(WORDS, length)) for seed, length in enumerate((9, 3, 3, 30, 17))]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("architecture", "padding_side"), [("bert", "right"), ("xlnet", "left"), ("convbert", None)])
@pytest.mark.parametrize("name", BACKENDS)
def test_backend_matches_the_unmodified_model_and_preserves_its_weights(name, architecture, padding_side, device):
    backend = pickle.loads(pickle.dumps(BACKENDS[name]))
    if not backend.is_available(device):
        pytest.skip(f"{name} does not run on {device}")
    module, tokenizer = save_checkpoint("checkpoint", architecture)
    encoded_texts, initial_state = tokenizer(TEXTS)["input_ids"], copy.deepcopy(module.state_dict())
    with torch.no_grad():
        expected = torch.cat([module(input_ids=torch.tensor([token_ids])).logits for token_ids in encoded_texts])

    compiled_model = backend.compile_model(module, device, padding_side)
    actual = torch.as_tensor(compiled_model.compute_logits(encoded_texts))

    # Relative to the variation between texts, so that constant or reordered logits fail.
    tolerance = 1e-5 if compiled_model.precision == "fp32" else 0.15 * expected.std(dim=0).max().item()
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
    torch.testing.assert_close(module.cpu().state_dict(), initial_state, atol=0, rtol=0)


@pytest.fixture
def fp32_cpu(monkeypatch):
    for module_name in ("devices", "network"):
        monkeypatch.setattr(f"fnd.models.transformer.{module_name}.select_dtype", lambda device: torch.float32)


def create_biased_module(architecture):
    """transformers initialises biases to 0 and layer norms to the identity, which would hide a missing one."""
    module = create_random_module(architecture)
    with torch.no_grad():
        for weight in module.parameters():
            if weight.ndim == 1:
                weight += 0.1 * torch.randn_like(weight)
    return module


@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert"])
@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
def test_onnx_graph_matches_the_unmodified_model_across_micro_batches(name, architecture, fp32_cpu, monkeypatch):
    if not BACKENDS[name].is_available("cpu"):
        pytest.skip(f"{name} is not installed")
    monkeypatch.setattr("fnd.models.transformer.onnx_inference._MAX_MICRO_BATCH_ELEMENT_COUNT", 32 * 32)
    module = create_biased_module(architecture)
    compiled_model = BACKENDS[name].compile_model(module, "cpu", "right")
    assert (compiled_model.description, compiled_model.precision) == (f"{name}, packed batches", "fp32")
    expected = compute_reference_logits(module).detach()
    np.testing.assert_allclose(compiled_model.compute_logits(ENCODED_TEXTS), expected, atol=1e-5)


def test_int8_rounds_each_text_independently_of_its_batch():
    module = create_biased_module("bert")
    compiled_model = BACKENDS["int8"].compile_model(module, "cpu", "right")
    logits = compiled_model.compute_logits(ENCODED_TEXTS)
    single_text_logits = np.concatenate([compiled_model.compute_logits([text]) for text in ENCODED_TEXTS])
    assert (compiled_model.description, compiled_model.precision) == ("onnxruntime, packed batches", "int8")
    np.testing.assert_allclose(logits, single_text_logits, atol=1e-5)
    assert 1e-4 < np.abs(logits - compute_reference_logits(module).detach().numpy()).max() < 0.02


def test_int8_products_do_not_saturate_when_all_weights_and_inputs_are_at_their_maximum():
    encoder = create_random_module("bert").base_model
    layer = encoder.encoder.layer[0]
    with torch.no_grad():
        layer.intermediate.dense.bias.fill_(10)
        layer.output.dense.weight.copy_(torch.linspace(-1, 1, 32)[:, None].expand(-1, 64) / 640)
        expected = encoder(torch.tensor(ENCODED_TEXTS[:1])).last_hidden_state.mean(dim=1)
    compiled_model = compile_encoder(encoder, "mean", "cpu", BACKENDS["int8"])
    assert compiled_model.description == "onnxruntime, packed batches"
    np.testing.assert_allclose(compiled_model.compute_logits(ENCODED_TEXTS[:1]), expected, atol=0.05)


def test_large_quantization_error_does_not_replace_the_int8_kernels(monkeypatch):
    monkeypatch.setattr(onnx_graph, "_MAX_WEIGHT_LEVEL", 0.4)  # rounds every weight to 0
    encoder = create_biased_module("bert").base_model
    with torch.no_grad():
        encoder.encoder.layer[0].output.dense.weight *= 1_000
    compiled_model = compile_encoder(encoder, "cls", "cpu", BACKENDS["int8"])
    with pytest.raises(ValueError, match="differs"):
        probes.require_agreement(compiled_model, PooledEncoder(encoder, "cls"))
    assert (compiled_model.description, compiled_model.precision) == ("onnxruntime, packed batches", "int8")


@pytest.mark.parametrize("name", ["onnxruntime", "int8"])
def test_graph_that_differs_from_the_unmodified_model_is_replaced_by_torch(name, monkeypatch):
    monkeypatch.setitem(onnx_graph._ACTIVATIONS, "gelu", ("Sigmoid", {}))
    compiled_model = BACKENDS[name].compile_model(create_random_module("bert"), "cpu", "right")
    assert compiled_model.description == "torch, packed batches"


@pytest.mark.parametrize(
    ("architecture", "capability", "is_skipped"),
    [("bert", "avx2", False), ("bert", "sse2", True), ("modernbert", "avx2", True), ("modernbert", "avx_vnni", False)],
)
def test_int8_is_skipped_without_a_fast_kernel(architecture, capability, is_skipped, monkeypatch):
    module = create_random_module(architecture)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {capability: True})
    assert bool(BACKENDS["int8"].get_skip_reason(module)) == is_skipped


def test_fastest_backend_is_timed_and_served_without_changing_stored_predictions(fp32_cpu, monkeypatch):
    def is_faster(candidate, baseline, module):
        return candidate.description.startswith("torch")

    monkeypatch.setattr(probes, "is_faster", is_faster)
    model = load_bert_tiny()
    expected_scores = model.predict(TEXTS).scores
    assert {variant.backend for variant in model.list_inference_variants()} == {"torch, packed batches"}
    assert model.compiled_model.description == "onnxruntime, packed batches"
    np.testing.assert_array_equal(model.predict(TEXTS).scores, expected_scores)
    model.optimize_latency()
    assert model.compiled_model.description == "torch, packed batches"


@pytest.mark.parametrize(("candidate_seconds", "expected"), [(0.5, True), (0.95, False), (2, False)])
def test_candidate_must_be_clearly_faster(candidate_seconds, expected, monkeypatch):
    durations = []
    monkeypatch.setattr(probes, "perf_counter", lambda: sum(durations))
    candidate = CompiledModel(lambda texts: durations.append(candidate_seconds), "fp32", "candidate")
    baseline = CompiledModel(lambda texts: durations.append(1), "fp32", "baseline")
    assert probes.is_faster(candidate, baseline, create_random_module("bert")) == expected


def test_int8_model_reuses_the_fit_and_is_charged_for_it(inline_jobs, monkeypatch):
    fine_tune_network = Mock(wraps=training.fine_tune_network)
    monkeypatch.setattr("fnd.models.transformer.model.fine_tune_network", fine_tune_network)
    options = {"train_rows": 32, "epochs": 1, "max_tokens": 16, "device": "cpu"}
    results = fnd.bench(datasets="sample", models=["bert-tiny", "bert-tiny-int8"], **options).results
    row, int8_row = (results.filter(model=name).row(0, named=True) for name in ("bert-tiny", "bert-tiny-int8"))
    assert fine_tune_network.call_count == 1
    assert int8_row["train_seconds"] >= row["train_seconds"]
    assert (int8_row["cpu_precision"], int8_row["cpu_backend"]) == ("int8", "onnxruntime, packed batches")
    assert int8_row["cpu_full_length_p50_ms"] > 0


def test_saved_int8_model_predicts_in_int8(inline_jobs):
    options = {"train_rows": 32, "epochs": 1, "max_tokens": 16, "device": "cpu"}
    expected = fnd.train(dataset="sample", models="bert-tiny-int8", out="model", **options).predict(TEXTS)
    predictor = fnd.load_model("model", device="cpu")
    assert predictor.model.compiled_model.precision == "int8"
    assert predictor.predict(TEXTS).equals(expected)


def test_openvino_is_imported_without_the_converter_that_sends_telemetry():
    if not BACKENDS["openvino"].is_available("cpu"):
        pytest.skip("openvino is not installed")
    assert not hasattr(import_openvino(), "convert_model")
