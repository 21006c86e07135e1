"""Deciding whether a user's estimator takes a feature matrix or raw text."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

_INPUT_METHOD_NAMES = {"fit", "fit_transform", "transform", "predict", "predict_proba", "decision_function"}
_TRIAL_ROW_COUNT = 40


def needs_features(model_object: Any) -> bool:
    """Return whether `model_object`, a class or an instance, consists of numeric estimators of scikit-learn or fnd.

    A subclass is treated as its parent. One that overrides a method that receives the input may vectorise text
    itself, so a copy is fitted to a few synthetic rows: it needs features if it rejects text and accepts a matrix.
    """
    if isinstance(model_object, type):
        if _is_library_class(model_object) or not _inherits_library_fit(model_object):
            return _is_library_class(model_object)
        try:
            model_object = model_object()
        except TypeError:  # reported when the model is built
            return False
    estimators = _list_estimators(model_object)
    if not estimators or not all(map(_is_numeric_estimator, estimators)):
        return False
    if not any(_overrides_input_method(type(estimator)) for estimator in estimators):
        return True
    word_counts = np.random.default_rng(0).integers(1, 5, (_TRIAL_ROW_COUNT, 20))
    texts = [" ".join(f"word{column} " * count for column, count in enumerate(row)) for row in word_counts]
    return not _accepts_input(model_object, texts) and _accepts_input(
        model_object, csr_array(word_counts.astype(float))
    )


def list_components(model_object: Any) -> list[Any]:
    """List an object and, if it is a scikit-learn estimator, the values of its nested parameters."""
    has_parameters = hasattr(model_object, "get_params") and not isinstance(model_object, type)
    return [model_object, *model_object.get_params().values()] if has_parameters else [model_object]


def _list_estimators(model_object: Any) -> list[Any]:
    """A subclass's constructor may create steps that `get_params` does not list."""
    components = [component for component in list_components(model_object) if hasattr(component, "fit")]
    subclass_instances = [
        component
        for component in components
        if _inherits_library_fit(type(component)) and not _is_library_class(type(component))
    ]
    attributes = [
        value for component in subclass_instances for value in vars(component).values() if hasattr(value, "fit")
    ]
    return components + [
        component for value in attributes for component in list_components(value) if hasattr(component, "fit")
    ]


def _is_library_class(cls: type) -> bool:
    return cls.__module__.startswith(("sklearn.", "fnd."))


def _inherits_library_fit(cls: type) -> bool:
    """`BaseEstimator` and the mixins define no `fit`, so they do not determine the input type."""
    return any(_is_library_class(base) and "fit" in vars(base) for base in cls.__mro__)


def _is_numeric_estimator(estimator: Any) -> bool:
    return (
        _inherits_library_fit(type(estimator))
        and not isinstance(estimator, FunctionTransformer)
        and not get_tags(estimator).input_tags.string
    )


def _overrides_input_method(cls: type) -> bool:
    return any(_INPUT_METHOD_NAMES & vars(base).keys() for base in cls.__mro__ if not _is_library_class(base))


def _accepts_input(estimator: Any, inputs: Any) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            trial_estimator = clone(estimator)
            trial_estimator.fit(inputs, np.arange(_TRIAL_ROW_COUNT) % 2)
            trial_estimator.predict(inputs)
    except Exception:  # user code may raise any exception type
        return False
    return True
