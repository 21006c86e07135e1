"""Building scikit-learn estimators from a declaration, and reading their scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.validation import validate_data

from fnd.errors import InputError
from fnd.features.config import Features
from fnd.features.joined import JoinedVectorizer, TermVectorizer
from fnd.features.ngrams import NgramVectorizer
from fnd.metrics.calibration import ScoreType
from fnd.models.estimators.logistic import Logistic
from fnd.models.estimators.naive_bayes import SparseGaussianNB
from fnd.models.estimators.nbsvm import NaiveBayesSVC
from fnd.models.estimators.svm import KernelSVC

_BINARY_CLASS_SIGNS = np.array([-1.0, 1.0])


def build_vectorizer(features: Features, seed: int) -> Any:
    """Build an unfitted vectoriser."""
    if features.kind != "word2vec":
        return JoinedVectorizer(features) if features.with_characters else NgramVectorizer(features)
    from fnd.features.word2vec import MeanWord2Vec

    return MeanWord2Vec(features, seed)


def configure_estimator(estimator: Any, model_name: str, parameters: dict[str, Any], seed: int) -> Any:
    """Set `parameters` on `estimator`, add `seed` to each of its `random_state`s, and return it.

    Raises:
        InputError: The estimator has no such parameter, or rejects a value. The message names `model_name`.
    """
    # A process's first input check scans every installed package for data frame plug-ins, which a fit must not pay for.
    validate_data(BaseEstimator(), np.zeros((1, 1)))
    defaults = estimator.get_params() if hasattr(estimator, "get_params") else {}
    if unknown_names := set(parameters) - set(defaults):
        raise InputError(
            f"The model {model_name!r} has no parameter {min(unknown_names)!r}. It has: {', '.join(defaults)}."
        )
    seeds = {
        name: seed + (value if isinstance(value, int) else 0)
        for name, value in defaults.items()
        if name.split("__")[-1] == "random_state"
    }
    # TOML has lists where scikit-learn requires tuples, as for ngram_range.
    overrides = {
        name: tuple(value) if isinstance(defaults[name], tuple) and isinstance(value, list) else value
        for name, value in parameters.items()
    }
    try:
        if defaults:
            estimator.set_params(**seeds | overrides)
        if hasattr(estimator, "_parameter_constraints"):
            estimator._validate_params()
    except ValueError as error:
        raise InputError(f"The model {model_name!r}: {error}") from error
    return estimator


@dataclass(frozen=True)
class LinearWeights:
    """The parameters that a saved model stores for a linear binary classifier."""

    coef_: np.ndarray
    intercept_: np.ndarray


def get_linear_weights(classifier: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the weights and intercepts of a classifier whose scores are linear in the features, or else None."""
    if type(classifier) is MultinomialNB:  # as log odds, since its probabilities round to 0 and 1
        if not hasattr(classifier, "odds_"):
            log_probabilities = (classifier.feature_log_prob_, classifier.class_log_prior_)
            classifier.odds_ = tuple(
                (values - values.mean(axis=0))[int(len(values) == 2) :] for values in log_probabilities
            )
        return classifier.odds_
    is_binary_linear_svm = (
        type(classifier) is KernelSVC and classifier.kernel == "linear" and len(classifier.classes_) == 2
    )
    linear_types = (LinearSVC, SGDClassifier, LogisticRegression, Logistic, NaiveBayesSVC, LinearWeights)
    if is_binary_linear_svm or type(classifier) in linear_types:
        return classifier.coef_, classifier.intercept_
    return None


def score_single_text(classifier: Any, vectorizer: Any, text: str) -> np.ndarray | None:
    """Score one text under a linear model of n-grams, without building a matrix. Other models give None."""
    if not isinstance(vectorizer, TermVectorizer) or not (parameters := get_linear_weights(classifier)):
        return None
    weights, intercepts = parameters
    columns, values = vectorizer.compute_row_entries(text)
    return _expand_binary_margins(
        np.array([[class_weights.take(columns) @ values for class_weights in weights]]) + intercepts
    )


def compute_class_scores(classifier: Any, matrix: Any) -> np.ndarray:
    """Return a score for each class: margins where the classifier has them, else probabilities."""
    if parameters := get_linear_weights(classifier):  # avoids scikit-learn's input checks and its copy of the weights
        weights, intercepts = parameters
        return _expand_binary_margins(
            np.column_stack([matrix @ class_weights for class_weights in weights]) + intercepts
        )
    if hasattr(classifier, "decision_function"):
        margins = np.asarray(classifier.decision_function(matrix))
        return _expand_binary_margins(margins.reshape(len(margins), -1))
    return np.asarray(classifier.predict_proba(matrix))


def get_score_type(estimator: Any) -> ScoreType:
    """Return the type of a fitted estimator's `decision_function`, or else of its `predict_proba`."""
    if not hasattr(estimator, "decision_function"):
        return ScoreType.PROBABILITY
    if isinstance(estimator, Pipeline):
        return get_score_type(estimator[-1])
    if hasattr(estimator, "final_estimator_"):  # a stacked ensemble
        return get_score_type(estimator.final_estimator_)
    return ScoreType.LOG_ODDS if isinstance(estimator, LogisticRegression | SparseGaussianNB) else ScoreType.MARGIN


def _expand_binary_margins(scores: np.ndarray) -> np.ndarray:
    """Convert a single column of binary margins to a column per class."""
    return scores * _BINARY_CLASS_SIGNS if scores.shape[1] == 1 else scores
