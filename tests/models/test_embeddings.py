"""Frozen sentence embeddings, against sentence-transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from bench_helpers import run_bench
from pretrained_checkpoints import TEXTS, create_model, save_random_checkpoint
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from sklearn.linear_model import LogisticRegression

import fnd
from fnd.models.embedding.encoder import SentenceEncoder
from fnd.models.spec import ModelSpec
from fnd.models.transformer.devices import select_dtype

TOLERANCE = 1e-4 if select_dtype(torch.device("cpu")) == torch.float32 else 0.2


def save_sentence_encoder(architecture="bert", pooling="mean", layers=(), **options):
    auto_class = transformers.AutoModelForTextEncoding if architecture == "t5" else transformers.AutoModel
    save_random_checkpoint("network", architecture, auto_class)
    modules = [Transformer("network", max_seq_length=32), Pooling(16, pooling), *layers]
    encoder = SentenceTransformer(modules=modules, device="cpu", **options)
    encoder.save("encoder", create_model_card=False)
    return encoder


def update_json(path, **values):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | values))


def assert_embeddings_match_reference(directory):
    expected_embeddings = SentenceTransformer(directory, device="cpu").encode(TEXTS)
    embeddings = create_model(f"hf:./{directory}+logreg").encoder.embed_texts(TEXTS)
    np.testing.assert_allclose(embeddings, expected_embeddings, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("architecture", "pooling"), [("bert", "mean"), ("roberta", "cls"), ("mpnet", "max"), ("t5", "mean")]
)
def test_embeddings_match_sentence_transformers(architecture, pooling):
    layers = [Dense(16, 12), Normalize(), Dense(12, 8, bias=False, activation_function=None)]
    save_sentence_encoder(architecture, pooling, layers, prompts={"query": "The "}, default_prompt_name="query")
    assert_embeddings_match_reference("encoder")


def test_embeddings_follow_the_files_of_earlier_sentence_transformers():
    save_sentence_encoder(layers=[Normalize()], truncate_dim=10)
    flags = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True}
    Path("encoder/1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 16, **flags}))
    Path("encoder/sentence_bert_config.json").write_text('{"max_seq_length": 12, "do_lower_case": true}')
    Path("encoder/2_Normalize/config.json").unlink()
    assert_embeddings_match_reference("encoder")


def test_encoder_without_sentence_transformers_files_gets_mean_pooling():
    save_random_checkpoint("network", "bert", transformers.AutoModelForMaskedLM)
    assert_embeddings_match_reference("network")


@pytest.mark.parametrize(
    ("file_name", "values", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "lasttoken"}, "the pooling lasttoken"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "the pooling cls and mean"),
        ("1_Pooling/config.json", {"include_prompt": False}, "excludes the prompt"),
        ("2_Dense/config.json", {"use_residual": True}, "the setting use_residual"),
        ("2_Dense/config.json", {"activation_function": "mine.Tanh"}, "the activation mine.Tanh"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "the setting transformer_task"),
    ],
)
def test_setting_that_is_not_reproduced_is_rejected(file_name, values, message):
    save_sentence_encoder(layers=[Dense(16, 8)], prompts={"query": "The "}, default_prompt_name="query")
    update_json(f"encoder/{file_name}", **values)
    with pytest.raises(ValueError, match=f"{message}.*does not reproduce"):
        create_model("hf:./encoder+logreg")


def test_unknown_module_is_rejected():
    save_sentence_encoder(layers=[Normalize()])
    modules = json.loads(Path("encoder/modules.json").read_text())
    modules[2]["type"] = "mine.Normalize"
    Path("encoder/modules.json").write_text(json.dumps(modules))
    with pytest.raises(ValueError, match=r"the modules Transformer, Pooling, mine\.Normalize"):
        create_model("hf:./encoder+logreg")


def test_run_and_saved_model_match_scikit_learn_on_reference_embeddings(inline_jobs, sample_split, monkeypatch):
    reference = save_sentence_encoder(layers=[Dense(16, 12), Normalize()])
    train, test = sample_split.train, sample_split.test.sort("row")
    classifier = LogisticRegression(alpha=0.1).fit(reference.encode(train["text"].to_list()), train["label"])
    expected_scores = classifier.decision_function(reference.encode(test["text"].to_list()))
    text_counts, embed_texts = [], SentenceEncoder.embed_texts
    monkeypatch.setattr(
        SentenceEncoder, "embed_texts", lambda self, texts: text_counts.append(len(texts)) or embed_texts(self, texts)
    )
    run = run_bench(*(f"hf:./encoder+{name}" for name in ("logreg", "linear-svc", "nb")))
    assert run.results.select("family", "status").rows() == [("embedding", name) for name in ("ok", "ok", "skipped")]
    assert text_counts.count(len(train)) == 1
    predictions = run.predictions.filter(cell_id=run.results["cell_id"][0])
    np.testing.assert_allclose(predictions["score"], expected_scores, atol=max(0.02, 5 * TOLERANCE))
    fnd.train("sample", "model", models="hf:./encoder+logreg")
    Path("encoder").rename("moved")
    assert fnd.load_model("model").predict(test["text"])["label"].to_list() == predictions["predicted"].to_list()


def test_server_uses_the_backend_that_a_run_times(monkeypatch):
    save_sentence_encoder()
    monkeypatch.setattr("fnd.models.transformer.probes.is_faster", lambda *arguments: True)
    model = create_model("hf:./encoder+logreg")
    (variant,) = model.list_inference_variants()
    assert model.encoder.compiled_model.description != variant.backend
    model.optimize_latency()
    assert model.encoder.compiled_model.description == variant.backend


def test_digest_covers_the_pooling_module():
    save_sentence_encoder()
    spec = ModelSpec.model_validate("hf:./encoder+logreg")
    digest = spec.factory.resolve_spec(spec).digest
    update_json("encoder/1_Pooling/config.json", pooling_mode="cls")
    assert spec.factory.resolve_spec(spec).digest != digest


@pytest.mark.parametrize(
    ("name", "expected_family"),
    [("minilm+svm", "embedding"), ("hf:a/b+svm", "embedding"), ("hf:./bert+news", "transformer")],
)
def test_name_selects_the_family(name, expected_family):
    assert ModelSpec.model_validate(name).family == expected_family


def test_builtin_encoder_has_a_pinned_revision():
    spec = ModelSpec.model_validate("minilm+logreg")
    assert spec.factory.resolve_revision(spec) == "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
