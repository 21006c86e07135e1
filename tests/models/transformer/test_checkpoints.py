import json
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoints import WORDS, save_checkpoint

from fnd.errors import UnavailableError
from fnd.models.factory import ModelContext
from fnd.models.transformer.backends import BACKENDS, DEFAULT_BACKEND
from fnd.models.transformer.config import FineTuningConfig
from fnd.models.transformer.model import TransformerModel
from fnd.models.transformer.windows import TrainingBatch

TEXTS = [
    " ".join(np.random.default_rng(seed).choice(WORDS, length)) for seed, length in enumerate((9, 3, 4, 4, 40, 17))
]
TEXTS.append("the </s> bridge met")


@pytest.fixture(autouse=True)
def _use_fp32(monkeypatch):
    monkeypatch.setattr("fnd.models.transformer.network.select_dtype", lambda device: torch.float32)


def load_model(needs_new_head=False, max_tokens=24):
    """Load the directory `checkpoint`, ready to predict."""
    arguments = ("checkpoint", FineTuningConfig(max_tokens=max_tokens), ModelContext(), BACKENDS[DEFAULT_BACKEND])
    if needs_new_head:
        model = TransformerModel.from_pretrained(*arguments)
    else:
        model = TransformerModel(*arguments, needs_new_head=False)
    return model


@pytest.mark.parametrize(
    ("architecture", "tokenizer_side", "expected_side"),
    [
        ("xlnet", "left", "left"),
        ("xlnet", "right", "left"),
        ("gpt2", "left", "right"),
        ("llama", "right", "right"),
        ("bart", "right", "right"),
        ("deberta-v2", "right", "right"),
        ("electra", "left", "right"),
        ("modernbert", "right", "right"),
        *((architecture, "right", None) for architecture in ("convbert", "fnet", "funnel")),
        *((architecture, "left", "right") for architecture in ("bert", "roberta")),  # packed, so not probed
    ],
)
def test_batched_outputs_match_the_unmodified_model_on_single_texts(architecture, tokenizer_side, expected_side):
    reference, tokenizer = save_checkpoint("checkpoint", architecture, tokenizer_side)
    encoded_texts = tokenizer(TEXTS, truncation=True, max_length=24)["input_ids"]
    expected = torch.cat([reference(input_ids=torch.tensor([token_ids])).logits for token_ids in encoded_texts])
    labels = np.arange(len(TEXTS)) % 2
    torch.nn.functional.cross_entropy(expected, torch.tensor(labels)).backward()

    model = load_model()
    model.network.accumulate_gradients(TrainingBatch.from_texts(encoded_texts, labels), lambda loss: loss)
    gradients = [[weight.grad for weight in module.parameters()] for module in (model.module, reference)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(model.predict(TEXTS).scores, expected.softmax(dim=1).detach(), atol=1e-5)
    short_texts = ["", "a", TEXTS[0]]
    np.testing.assert_allclose(
        model.predict(short_texts).scores, [model.predict([text]).scores[0] for text in short_texts], atol=1e-5
    )
    assert model.network.padding_side == expected_side


@pytest.mark.parametrize("architecture", ["gpt2", "canine"])
def test_empty_text_has_finite_scores_without_special_tokens_or_input_embeddings(architecture):
    save_checkpoint("checkpoint", architecture)
    assert np.isfinite(load_model(needs_new_head=True).predict([""]).scores).all()


@pytest.mark.parametrize(("architecture", "token_limit"), [("roberta", 18), ("mpnet", 18), ("bert", 20)])
def test_token_limit_excludes_reserved_positions(architecture, token_limit):
    save_checkpoint("checkpoint", architecture, max_position_embeddings=20)
    assert load_model(max_tokens=token_limit).predict(["a " * 30]).scores.shape == (1, 2)
    with pytest.raises(ValueError, match=f"Set max_tokens to {token_limit}"):
        load_model(max_tokens=token_limit + 1)


@pytest.mark.parametrize(
    ("architecture", "layer_name"), [("bert", "classifier"), ("roberta", "classifier.out_proj"), ("gpt2", "score")]
)
def test_new_head_is_independent_of_the_label_order_of_an_existing_head(architecture, layer_name):
    module, _ = save_checkpoint("checkpoint", architecture)
    expected = load_model(needs_new_head=True).predict(TEXTS).scores
    for weight in module.get_submodule(layer_name).parameters():
        weight.data = weight.data.flip(0) + 1
    module.save_pretrained("checkpoint")
    np.testing.assert_array_equal(load_model(needs_new_head=True).predict(TEXTS).scores, expected)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}, "needs code from its repository"),
        ({"model_type": "unknown"}, "upgrade transformers"),
        ({"model_type": "vit"}, "AutoModelForSequenceClassification"),
    ],
)
def test_unsupported_architecture_error_gives_a_specific_remedy(config, message):
    save_checkpoint("checkpoint")
    Path("checkpoint/config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=message):
        load_model()


def test_missing_weights_are_not_reported_as_a_network_error():
    save_checkpoint("checkpoint")
    Path("checkpoint/model.safetensors").unlink()
    with pytest.raises(UnavailableError, match="with save_pretrained"):
        load_model()


def test_sentencepiece_model_loads_and_corruption_is_reported():
    import sentencepiece

    save_checkpoint("checkpoint", "deberta-v2", vocab_size=64)
    for path in Path("checkpoint").glob("tokenizer*"):
        path.unlink()
    special_token_options = {"pad_id": 3, "pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS),
        model_prefix="checkpoint/spm",
        vocab_size=30,
        minloglevel=2,
        **special_token_options,
    )
    assert len(np.unique(load_model().predict(TEXTS).scores[:, 0])) == len(TEXTS)
    Path("checkpoint/spm.model").write_bytes(b"corrupt")
    with pytest.raises(UnavailableError, match="not a valid SentencePiece model"):
        load_model()
