import pytest
from encoders import load_bert_tiny

from fnd.experiments.suite import load_suite
from fnd.models.base import Examples, FitContext
from fnd.models.transformer.config import DEFAULT_MIN_STEP_COUNT, FineTuningConfig
from fnd.models.transformer.training import TrainingHistory
from fnd.runner.tasks import create_examples


@pytest.mark.parametrize(
    ("parameters", "overrides", "expected"),
    [
        ({}, {}, DEFAULT_MIN_STEP_COUNT),
        ({}, {"max_tokens": 16}, DEFAULT_MIN_STEP_COUNT),
        ({}, {"epochs": 3}, 0),
        ({"epochs": 3}, {}, 0),
        ({"min_steps": 50}, {"epochs": 1}, 50),
        ({"min_steps": 0}, {}, 0),
    ],
)
def test_floor_applies_unless_the_user_sets_the_epochs(parameters, overrides, expected):
    model = {"name": "bert-tiny", "parameters": parameters}
    (study,) = load_suite(None, {"datasets": ["sample"], "models": [model]} | overrides).study
    assert study.models[0].parameters["min_steps"] == expected


@pytest.mark.parametrize(
    ("row_count", "expected"), [(100, [6, 12, 18, 24, 30, 36, 42, 48, 54, 58]), (1600, [1, 2, 3, 4]), (6400, [1, 2, 3])]
)
def test_floor_adds_epochs_and_at_most_ten_validations(row_count, expected):
    assert FineTuningConfig(min_steps=400).list_validation_epochs(row_count) == expected


@pytest.mark.parametrize(
    ("scores", "losses", "expected"),
    [
        ([0.9, 0.9, 0.9, 0.9], [0.3, 0.4, 0.5, 0.6], True),
        ([0.9, 0.9, 0.9], [0.3, 0.4, 0.5], False),
        ([0.6, 0.5, 0.5, 0.5], [0.7, 0.69, 0.68, 0.67], False),
        ([0.8, 0.9, 0.8, 0.8], [0.3, 0.4, 0.5, 0.6], False),
    ],
)
def test_training_stops_only_if_neither_score_nor_loss_improves(scores, losses, expected):
    assert TrainingHistory(validation=scores, validation_losses=losses).has_stopped_improving == expected


@pytest.mark.parametrize(("is_inverted", "expected_step_count"), [(False, 20), (True, 8)])
def test_fit_reaches_the_floor_unless_validation_gets_worse(sample_split, is_inverted, expected_step_count):
    train_examples = create_examples(sample_split.train[:32])
    valid_examples = Examples(train_examples.texts, 1 - train_examples.labels) if is_inverted else train_examples
    model = load_bert_tiny(min_steps=20, learning_rate=1e-3, warmup=0)
    assert model.fit(train_examples, valid_examples, FitContext()).step_count == expected_step_count
