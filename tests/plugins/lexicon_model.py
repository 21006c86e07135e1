"""A model family: each word votes for the class in which it is more frequent."""

import json
from collections import Counter

import numpy as np
from pydantic import BaseModel, ConfigDict

from fnd.extensions import FitResult, Model, ModelFactory, ModelTraits, Predictions


class LexiconConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    min_count: int = 1


class LexiconModel(Model):
    def __init__(self, min_count, weights=None):
        self.min_count, self.weights = min_count, weights

    def fit(self, train, valid, context):
        count_differences = Counter()
        for text, label in zip(train.texts, train.labels, strict=True):
            count_differences.update(dict.fromkeys(text.lower().split(), 1 if label else -1))
        self.weights = {
            word: int(np.sign(count)) for word, count in count_differences.items() if abs(count) >= self.min_count
        }
        return FitResult(backend="word votes")

    def predict(self, texts):
        margins = [sum(self.weights.get(word, 0) for word in text.lower().split()) for text in texts]
        offsets = np.array([[len(text)] for text in texts])  # as in logits, these must not affect any metric
        return Predictions.from_scores(np.outer(margins, [-1.0, 1.0]) + offsets)

    def save(self, directory):
        (directory / "weights.json").write_text(json.dumps(self.weights))


class LexiconFactory(ModelFactory):
    name, family, description = "lexicon", "lexical", "a vote of the text's words"
    traits = ModelTraits(can_save=True)
    config_type = LexiconConfig

    def prepare_process(self, spec):
        self.model_type = LexiconModel  # simulates a resource that is loaded once per process

    def create_model(self, spec, context):
        return self.model_type(LexiconConfig(**spec.parameters).min_count)

    def load_model(self, spec, directory, context):
        return LexiconModel(None, json.loads((directory / "weights.json").read_text()))
