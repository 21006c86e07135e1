"""Reading whole texts in windows, and the truncated texts that a transformer reads without them."""

import numpy as np
import pytest
import torch
from encoders import load_bert_tiny

from fnd.models.base import Examples, FitContext
from fnd.models.spec import ModelSpec

TEXTS = ["", "A cure", "one two three four five six", "Café,  naïve electroencephalography! 北京 " * 3, "word " * 13]


def test_scores_are_the_length_weighted_mean_of_the_unmodified_model_over_windows(monkeypatch):
    monkeypatch.setattr("fnd.models.transformer.network.select_dtype", lambda device: torch.float32)
    model = load_bert_tiny(max_tokens=8, windows=True)
    expected_logits = []
    for text in TEXTS:
        first_id, *token_ids, last_id = model.tokenizer(text)["input_ids"]
        windows = [[first_id, *token_ids[start : start + 6], last_id] for start in range(0, len(token_ids) or 1, 6)]
        logits = [model.module(torch.tensor([window])).logits[0].detach().numpy() for window in windows]
        expected_logits.append(np.average(logits, axis=0, weights=list(map(len, windows))))
    expected = torch.tensor(np.array(expected_logits)).softmax(dim=1)
    np.testing.assert_allclose(model.predict(TEXTS).scores, expected, atol=1e-6)
    assert model.compute_truncated_fraction(TEXTS) == 0


def test_each_text_has_the_loss_weight_of_its_class_whatever_its_length():
    texts = load_bert_tiny(max_tokens=8, windows=True).encode_texts(TEXTS)
    batch = texts.create_batch(np.array([4, 1]), np.array([1, 0]), class_weights=np.array([0.5, 3.0]))
    assert batch.labels.tolist() == [1, 1, 1, 0]
    np.testing.assert_allclose(batch.loss_weights, np.array([3 * 8 / 19, 3 * 8 / 19, 3 * 3 / 19, 0.5]) / 2)


@pytest.mark.parametrize(("uses_windows", "expected_accuracy"), [(True, 1.0), (False, 0.5)])
def test_only_windows_learn_a_signal_past_the_token_limit(uses_windows, expected_accuracy):
    labels = np.arange(32) % 2
    examples = Examples([f"the council met on tuesday and {('voted', 'aliens')[label]}" for label in labels], labels)
    model = load_bert_tiny(max_tokens=8, windows=uses_windows, epochs=8, learning_rate=1e-3)
    model.fit(examples, Examples([], labels[:0]), FitContext())
    assert (model.predict(examples.texts).labels == labels).mean() == expected_accuracy


def test_truncated_texts_are_the_prefixes_that_the_model_reads():
    spec = ModelSpec.model_validate("bert-tiny").apply_budget(None, max_tokens=8)
    truncated_texts, tokenizer = spec.factory.truncate_texts(spec, TEXTS), load_bert_tiny().tokenizer
    assert truncated_texts[:3] == TEXTS[:3]
    assert all(text.startswith(prefix) for text, prefix in zip(TEXTS, truncated_texts, strict=True))
    assert tokenizer(truncated_texts)["input_ids"] == tokenizer(TEXTS, truncation=True, max_length=8)["input_ids"]
