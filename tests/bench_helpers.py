"""Shorthands for the tests of the runner and of models."""

import random

from factories import RANDOM_WORDS, write_csv

import fnd
from fnd.models.spec import ModelSpec
from fnd.runner.planning.plan import Cell

SETTINGS = {"datasets": "sample", "models": ["majority", "bow+pac", "tfidf+svm"], "accuracy_only": True, "out": "run"}


def run_bench(*models, **settings):
    return fnd.bench(**{"datasets": "sample", "accuracy_only": True} | settings, models=models)


def get_predictions(run, cell_index=0):
    """Return whether the cell predicts fake for each test row."""
    return (run.predictions.filter(cell_id=run.results["cell_id"][cell_index])["predicted"] == "fake").to_list()


def create_cell(model, split, seed=0):
    return Cell("sample", "fair", ModelSpec.model_validate(model), seed, split)


def write_signal_corpus(real_count, fake_count, noise_word_count=0, path="corpus.csv"):
    """Write texts of `noise_word_count` random words and then 12 more, of which a quarter reveal the class."""
    rng = random.Random(0)
    class_words = {"real": ["council", "budget", "report"], "fake": ["shocking", "secret", "miracle"]}
    rows = []
    for label in ["real"] * real_count + ["fake"] * fake_count:
        words = [rng.choice(class_words[label] if rng.random() < 0.25 else RANDOM_WORDS) for _ in range(12)]
        rows.append({"text": " ".join([*rng.choices(RANDOM_WORDS, k=noise_word_count), *words]), "label": label})
    return write_csv(path, rows)
