"""Adapters that expose fnd's models and metrics to scikit-learn and `evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fnd.config import translate_validation_errors
from fnd.errors import InputError
from fnd.models.classical.factory import ClassicalFactory
from fnd.models.spec import ModelSpec

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline


def pipeline(model: str | dict[str, Any], seed: int = 0) -> "Pipeline":
    """Build a classical model as a scikit-learn pipeline from raw text.

    Args:
        model: A `FEATURES+CLASSIFIER` name such as `tfidf+svm`, or a table of model settings.
        seed: The seed of the features and the classifier.

    Returns:
        An unfitted pipeline with the steps `text` and `classifier`, and the settings that `bench` would use.

    Raises:
        InputError: `model` is not a valid classical model.
    """
    from sklearn.pipeline import Pipeline

    from fnd.models.estimators.construction import build_vectorizer

    with translate_validation_errors("Bad model"):
        spec = ModelSpec.model_validate(model)
    if not isinstance(factory := spec.factory, ClassicalFactory):
        raise InputError(f"{spec.name} is not a FEATURES+CLASSIFIER model, such as tfidf+svm.")
    spec = factory.apply_benchmark_defaults(spec)
    assert spec.features
    return Pipeline(
        [("text", build_vectorizer(spec.features, seed)), ("classifier", factory.create_estimator(spec, seed))]
    )


def get_metric_path() -> str:
    """Return the path to pass to `evaluate.load` for the module that computes fnd's stored scores."""
    return str(Path(__file__).parents[1] / "metrics" / "classification.py")
