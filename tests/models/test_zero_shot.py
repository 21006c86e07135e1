"""Zero-shot models, against transformers' pipeline and the unmodified language model's loss."""

import json

import numpy as np
import pytest
import torch
import transformers
from bench_helpers import run_bench
from factories import write_csv
from multiclass_corpus import create_multiclass_rows
from pretrained_checkpoints import TEXTS, create_model, save_random_checkpoint
from scipy.special import softmax

import fnd
from fnd import InputError
from fnd.data.labels import LabelSchema
from fnd.errors import UnavailableError
from fnd.models.base import Examples, FitContext
from fnd.models.factory import ModelContext

NLI_LABELS = {"id2label": {0: "neutral", 1: "ENTAILMENT", 2: "contradiction"}}
NLI_LABELS["label2id"] = {name: label for label, name in NLI_LABELS["id2label"].items()}
# The first has one token, the last two have several, and they share their start.
LABEL_WORDS = {"real": "real", "fake": "half fake", "satire": "half a joke"}
THREE_CLASS_CONTEXT = ModelContext(label_schema=LabelSchema(tuple(LABEL_WORDS)))
CHAT_TEMPLATE = "<s>user\n{{ messages[0].content }}</s>{% if add_generation_prompt %}bot\n{% endif %}"


@pytest.fixture(autouse=True)
def _fp32(monkeypatch):
    monkeypatch.setattr("fnd.models.zero_shot.scorer.select_dtype", lambda device: torch.float32)


def save_nli_model(architecture="bert"):
    return save_random_checkpoint("nli", architecture, transformers.AutoModelForSequenceClassification, **NLI_LABELS)


def save_language_model(architecture="gpt2", chat_template=None):
    auto_class = transformers.AutoModelForSeq2SeqLM if architecture == "t5" else transformers.AutoModelForCausalLM
    return save_random_checkpoint("llm", architecture, auto_class, chat_template)


@torch.no_grad()
def compute_log_likelihood(module, prompt_ids, answer_ids):
    """Derive it from the model's mean loss on one unpadded text."""
    if module.config.is_encoder_decoder:
        input_ids, labels = prompt_ids, answer_ids
    else:
        input_ids, labels = prompt_ids + answer_ids, [-100] * len(prompt_ids) + answer_ids
    return -len(answer_ids) * module(torch.tensor([input_ids]), labels=torch.tensor([labels])).loss.item()


@pytest.mark.parametrize("architecture", ["bert", "bart", "convbert"])
def test_nli_probabilities_match_the_zero_shot_pipeline(architecture):
    module, tokenizer = save_nli_model(architecture)
    pipeline = transformers.pipeline("zero-shot-classification", model=module, tokenizer=tokenizer, device="cpu")
    words = list(LABEL_WORDS.values())
    outputs = pipeline(TEXTS, candidate_labels=words, hypothesis_template="This is {} news.")
    expected_scores = [[output["scores"][output["labels"].index(word)] for word in words] for output in outputs]
    model = create_model("nli:./nli", THREE_CLASS_CONTEXT, label_words=LABEL_WORDS)
    assert np.ptp(expected_scores) > 0.01
    np.testing.assert_allclose(model.predict(TEXTS).scores, expected_scores, atol=1e-5)
    assert model.compute_truncated_fraction(TEXTS) == 1 / len(TEXTS)


@pytest.mark.parametrize(
    ("architecture", "chat_template", "template", "separator"),
    [
        ("t5", None, "{}</s>", ""),
        ("gpt2", None, "{}", " "),
        ("llama", None, "<s>{}", " "),
        ("llama", CHAT_TEMPLATE, "<s>user\n{}</s>bot\n", ""),
    ],
)
def test_llm_logits_match_the_loss_of_the_unmodified_model(architecture, chat_template, template, separator):
    module, tokenizer = save_language_model(architecture, chat_template)
    model = create_model(
        "llm:./llm", THREE_CLASS_CONTEXT, label_words=LABEL_WORDS, prompt="{0} {text} Is this {labels}?"
    )
    short_texts = TEXTS[:-1]
    expected_logits = [
        [
            compute_log_likelihood(
                module,
                tokenizer.encode(
                    template.format(f"{{0}} {text} Is this real, half fake or half a joke?"), add_special_tokens=False
                ),
                tokenizer.encode(separator + words, add_special_tokens=False),
            )
            for words in LABEL_WORDS.values()
        ]
        for text in short_texts
    ]
    np.testing.assert_allclose(model.scorer.compute_logits(short_texts), expected_logits, atol=1e-4)
    np.testing.assert_allclose(model.predict(short_texts).scores, softmax(expected_logits, axis=1), atol=1e-5)


@pytest.mark.parametrize("architecture", ["t5", "gpt2"])
def test_llm_truncates_the_text_and_keeps_the_whole_prompt(architecture):
    _, tokenizer = save_language_model(architecture)
    model = create_model("llm:./llm", prompt="Text: {text} Is this {labels}?", max_tokens=40)
    kept_token_count = 40 - len(tokenizer.encode("Text: Is this real or fake?"))
    text_start = tokenizer.decode(tokenizer.encode(f" {TEXTS[-1]}")[:kept_token_count])[1:]
    long_logits, cut_logits, shorter_logits = model.scorer.compute_logits([TEXTS[-1], text_start, text_start[:-9]])
    np.testing.assert_allclose(long_logits, cut_logits, atol=1e-5)
    assert np.abs(long_logits - shorter_logits).max() > 1e-3
    assert model.compute_truncated_fraction([TEXTS[-1], text_start]) == 0.5


def test_prompt_does_not_depend_on_the_current_date():
    save_language_model("llama", "{{ date_string | default(strftime_now('%d %b %Y')) }}" + CHAT_TEMPLATE)
    assert create_model("llm:./llm").scorer.prefix.startswith("26 Jul 2024<s>user")


def test_decoder_keeps_positions_for_an_answer_of_several_tokens():
    save_language_model()
    model = create_model("llm:./llm", THREE_CLASS_CONTEXT, label_words=LABEL_WORDS)
    assert np.isfinite(model.scorer.compute_logits([TEXTS[-1], ""])).all()


@pytest.mark.parametrize("name", ["nli", "llm"])
def test_bf16_keeps_fp32_logits_and_leaves_the_weights_unchanged(name, monkeypatch):
    save_nli_model("bart") if name == "nli" else save_language_model("t5")
    expected_logits = create_model(f"{name}:./{name}").scorer.compute_logits(TEXTS)
    monkeypatch.setattr("fnd.models.zero_shot.scorer.select_dtype", lambda device: torch.bfloat16)
    scorer = create_model(f"{name}:./{name}").scorer
    logits = torch.tensor(scorer.compute_logits(TEXTS))
    np.testing.assert_allclose(logits, expected_logits, atol=0.3)
    assert not torch.equal(logits, logits.bfloat16().double())
    assert {weight.dtype for weight in scorer.module.parameters()} == {torch.float32}


def test_threshold_is_learnt_from_validation_rows_alone(sample_split):
    save_language_model()
    texts = sample_split.valid["text"].to_list()
    untuned_model = create_model("llm:./llm", tune_threshold=False)
    scores = untuned_model.predict(texts).scores[:, 1]
    valid = Examples(texts, (scores > np.median(scores)).astype(int))
    untuned_model.fit(None, valid, FitContext())
    np.testing.assert_array_equal(untuned_model.predict(texts).scores[:, 1], scores)
    assert (untuned_model.predict(texts).labels != valid.labels).any()
    model = create_model("llm:./llm")
    model.fit(None, valid, FitContext())
    assert model.predict(texts).labels.tolist() == valid.labels.tolist()
    assert model.predict(texts[::-1]).labels.tolist() == valid.labels[::-1].tolist()


@pytest.mark.parametrize("name", ["nli", "llm"])
def test_saved_model_gives_the_predictions_of_its_run_without_the_checkpoint(name, inline_jobs, sample_split, tmp_path):
    save_nli_model() if name == "nli" else save_language_model("llama", CHAT_TEMPLATE)
    table = {"name": f"{name}:./{name}", "parameters": {"max_tokens": 48}}
    run = run_bench(table, out="run")
    fnd.train("sample", "model", models=table)
    (tmp_path / name).rename("moved")
    labels = fnd.load_model("model").predict(sample_split.test.sort("row")["text"])["label"]
    assert labels.to_list() == run.predictions["predicted"].to_list()
    assert labels.n_unique() == 2
    assert run.results["family"].to_list() == ["zero-shot"]
    stored_prompt = json.loads((tmp_path / "run" / "run.json").read_text())["models"][0]["parameters"]["prompt"]
    assert "{label" in stored_prompt


def test_classes_without_words_are_skipped_with_the_remedy(inline_jobs):
    save_nli_model()
    path = write_csv("corpus.csv", create_multiclass_rows(60))
    label_words = {"=1+1": "real", "<img src=x>": "fake", "satire": "old"}
    named_table = {"name": "named", "like": "nli:./nli", "parameters": {"label_words": label_words}}
    results = run_bench("nli:./nli", named_table, datasets=path, reading=fnd.Reading(multiclass=True)).results
    assert dict(results.select("model", "status").rows()) == {"nli:./nli": "skipped", "named": "ok"}
    assert "has none for '=1+1'. Set its parameter `label_words`" in results.filter(status="skipped")["reason"][0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"name": "llm:a/b", "parameters": {"prompt": "Fake?"}}, "exactly once"),
        ({"name": "nli:a/b", "parameters": {"prompt": "It is {}."}}, "needs {label}"),
        ({"name": "nli:a/b", "parameters": {"label_words": {"real": " "}}}, "not blank"),
        ({"name": "nli:a/b", "grid": {"max_tokens": [64, 128]}}, "searches no grid"),
        ({"name": "nli:a/b", "handle_imbalance": False}, "tune_threshold"),
        ({"name": "llm:"}, "llm:OWNER/NAME"),
    ],
)
def test_invalid_declaration_is_rejected(table, message):
    with pytest.raises(InputError, match=message):
        run_bench(table)


def test_unsuitable_checkpoints_and_settings_are_rejected():
    save_nli_model()
    save_language_model()
    save_random_checkpoint("headless", "bert", transformers.AutoModel, **NLI_LABELS)
    with pytest.raises(ValueError, match="needs one called entailment"):
        create_model("nli:./llm")
    with pytest.raises(ValueError, match="has no weights for classifier"):
        create_model("nli:./headless")
    with pytest.raises(ValueError, match="is an encoder"):
        create_model("llm:./nli")
    with pytest.raises(ValueError, match="leaves none of 8 for the text"):
        create_model("llm:./llm", max_tokens=8)
    with pytest.raises(UnavailableError, match="never likelier"):
        create_model("llm:./llm", label_words={"real": "real", "fake": "real news"})
