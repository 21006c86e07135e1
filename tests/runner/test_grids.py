"""Searching a model's `grid` on the validation rows."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
from bench_helpers import get_predictions, run_bench


@pytest.mark.parametrize(
    ("name", "key", "values"),
    [
        ("tfidf+logreg", "class_weight", [{0: 1, 1: 1e-9}, None]),
        ("bow+nb", "features.min_df", [12, 1]),
        ("bert-tiny", "learning_rate", [1e-9, 1e-3]),
    ],
)
def test_grid_selects_the_best_validation_score(inline_jobs, name, key, values):
    section, _, setting = key.rpartition(".")
    fixed_models = [
        {"name": f"at {value}", "like": name, section or "parameters": {setting: value}} for value in values
    ]
    run = run_bench({"name": name, "grid": {key: values}}, *fixed_models, epochs=3, max_tokens=16)
    assert run.results["valid_accuracy"][2] > run.results["valid_accuracy"][1]
    assert json.loads(run.results["chosen"][0]) == {key: values[1]}
    assert get_predictions(run) == get_predictions(run, 2)


def test_train_seconds_include_every_grid_fit(inline_jobs):
    class SlowModel:
        delay = 0

        def fit(self, train, valid):
            time.sleep(self.delay)

        def scores(self, texts):
            return np.zeros((len(texts), 2))

    run = run_bench({"model": SlowModel(), "grid": {"delay": [0.1, 0.2, 0.3]}}, accuracy_only=False, out="out")
    assert run.results["train_seconds"][0] >= 0.6
    assert 'Chosen: {"delay": 0.1}' in Path("out/appendix.md").read_text()
