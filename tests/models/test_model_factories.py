"""The contract of `ModelFactory`, for every built-in factory."""

import pickle

import polars as pl
import pytest

from fnd.models.registry import MODEL_FACTORIES, find_factory
from fnd.models.spec import ModelSpec

# For each factory, a model of its kind and a phrase of that model's description.
EXAMPLES_BY_FACTORY = {
    "majority": ("majority", "most frequent class"),
    "classical": ("tfidf+svm", "libsvm"),
    "transformer": ("bert-tiny", "fine-tuned with AdamW"),
    "embedding": ("minilm+logreg", "Frozen sentence embeddings"),
    "nli": ("nli:facebook/bart-large-mnli", "entailment"),
    "llm": ("llm:google/flan-t5-base", "likelihood"),
    "cascade": ("cascade:tfidf+svm,bert-tiny", "reads every text"),
    "py": ("py:sklearn.svm:LinearSVC", "LinearSVC"),
    "predictions": ("predictions:predictions.csv", "Predictions"),
}
RESULT_COLUMNS = ("backend", "train_precision", "train_device", "cpu_precision", "cpu_backend")

pytestmark = pytest.mark.parametrize("name", MODEL_FACTORIES.builtins)


def test_factory_round_trips_through_pickle(name):
    factory = MODEL_FACTORIES[name]
    restored_factory = pickle.loads(pickle.dumps(factory))
    assert type(restored_factory) is type(factory)
    assert restored_factory.list_names() == factory.list_names()


def test_factory_matches_only_models_of_its_kind(name):
    assert [
        factory_name
        for factory_name, (model_name, _) in EXAMPLES_BY_FACTORY.items()
        if find_factory(model_name) is MODEL_FACTORIES[name]
    ] == [name]


def test_factory_describes_a_model_without_finished_cells(name, tmp_path):
    (tmp_path / "predictions.csv").touch()
    factory, (model_name, expected_phrase) = MODEL_FACTORIES[name], EXAMPLES_BY_FACTORY[name]
    spec = factory.resolve_spec(ModelSpec.model_validate(model_name))
    description = factory.describe_configuration(spec, pl.DataFrame(schema=dict.fromkeys(RESULT_COLUMNS, pl.String)))
    assert expected_phrase in description
    assert description[0].isupper()
    assert description.endswith(".")
