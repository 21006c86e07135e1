"""Probes: classifiers on superficial features. A high score indicates that the corpus leaks its labels.

A text probe's `fit_*` function takes the train texts, their class indices and the class names. If the classes are
imbalanced, a probe weights them equally, since it would otherwise predict the majority class for almost any text.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight

from fnd.data.splits.dates import parse_dates
from fnd.features.config import Cleaning, Features, create_minimal_cleaning
from fnd.features.ngrams import NgramVectorizer
from fnd.metrics.selection import is_imbalanced
from fnd.models.majority.model import MajorityModel

PredictFunction = Callable[[Sequence[str]], np.ndarray]

WORD_AND_PUNCTUATION_CLEANING = Cleaning(tokens="words-and-marks", stop_words=(), min_length=1)
_WORD_CLEANING = Cleaning(tokens="words", stop_words=(), min_length=1)
_MIN_PARSED_FRACTION = 0.9


@dataclass(frozen=True)
class FittedProbe:
    """`detail` describes what the probe uses. `subject` is the one token that it uses, if there is one."""

    predict: PredictFunction
    detail: str
    subject: str | None = None


def select_class_weight(labels: np.ndarray) -> str | None:
    """Return scikit-learn's `class_weight` for a probe that is fitted to `labels`."""
    return "balanced" if is_imbalanced(np.bincount(labels)) else None


def fit_majority_probe(texts: Sequence[str], labels: np.ndarray, class_names: Sequence[str]) -> FittedProbe:
    """Fit a constant classifier that predicts the most frequent class."""
    model = MajorityModel(len(class_names))
    model.add_labels(labels)
    majority_class = class_names[int(model.class_counts.argmax())]
    return FittedProbe(lambda test_texts: model.predict(test_texts).labels, f"always {majority_class}")


def fit_length_probe(texts: Sequence[str], labels: np.ndarray, class_names: Sequence[str]) -> FittedProbe:
    """Fit a decision tree to the number of characters."""
    return FittedProbe(_fit_decision_tree(_count_characters, texts, labels), "number of characters")


def fit_token_probe(texts: Sequence[str], labels: np.ndarray, class_names: Sequence[str]) -> FittedProbe:
    """Fit a decision stump to the presence of the word or punctuation mark with the fewest weighted train errors."""
    features = Features(kind="counts", cleaning=WORD_AND_PUNCTUATION_CLEANING, ngrams=(1, 1), binary=True)
    vectorizer = NgramVectorizer(features)
    one_hot_labels = (
        np.eye(len(class_names))[labels] * compute_sample_weight(select_class_weight(labels), labels)[:, None]
    )
    present_counts = vectorizer.fit_transform(texts).T @ one_hot_labels
    absent_counts = one_hot_labels.sum(axis=0) - present_counts
    best_column_index = int((present_counts.max(axis=1) + absent_counts.max(axis=1)).argmax())
    present_label, absent_label = (
        int(present_counts[best_column_index].argmax()),
        int(absent_counts[best_column_index].argmax()),
    )

    def predict(test_texts: Sequence[str]) -> np.ndarray:
        has_token = vectorizer.transform(test_texts)[:, [best_column_index]].toarray()[:, 0] > 0
        return np.where(has_token, present_label, absent_label)

    token = vectorizer.get_feature_names_out()[best_column_index]
    detail = f"token “{token}”: {class_names[present_label]} with it, {class_names[absent_label]} without"
    return FittedProbe(predict, detail, str(token))


def fit_style_probe(texts: Sequence[str], labels: np.ndarray, class_names: Sequence[str]) -> FittedProbe:
    """Fit a linear SVM to word shapes and punctuation."""
    features = Features(kind="tfidf", cleaning=create_minimal_cleaning("shapes"), ngrams=(1, 1), sublinear=True)
    return FittedProbe(_fit_linear_svm(features, texts, labels), "punctuation, capitals and typography")


def detect_value_kind(values: Sequence[str]) -> str:
    """Return `numbers` or `dates` if over `_MIN_PARSED_FRACTION` of the non-empty `values` are such, or else `words`."""
    for kind, parse_values in _VALUE_PARSERS.items():
        if np.isfinite(parse_values(values)).sum() > _MIN_PARSED_FRACTION * sum(map(bool, values)):
            return kind
    return "words"


def fit_column_probe(values: Sequence[str], labels: np.ndarray, kind: str) -> FittedProbe:
    """Fit a classifier to the `values` of one metadata column, read as a `kind` that `detect_value_kind` returns."""
    if kind in _VALUE_PARSERS:
        return FittedProbe(_fit_decision_tree(_VALUE_PARSERS[kind], values, labels), kind)
    features = Features(kind="tfidf", cleaning=_WORD_CLEANING, ngrams=(1, 1), binary=True)
    predict = _fit_linear_svm(features, _tokenize_values(values), labels)
    return FittedProbe(lambda test_values: predict(_tokenize_values(test_values)), kind)


# The keys are stored in `audit.csv`.
TEXT_PROBES = {"length": fit_length_probe, "token": fit_token_probe, "style": fit_style_probe}


def _tokenize_values(values: Sequence[str]) -> list[str]:
    """Return a token for each complete value, followed by its runs of letters and of digits: `Fake_12` has `Fake`."""
    return [" ".join([f"_{value.strip().encode().hex()}", *re.findall(r"[^\W\d_]+|\d+", value)]) for value in values]


def _count_characters(texts: Sequence[str]) -> np.ndarray:
    return np.array([len(text) for text in texts])


def _parse_numbers(values: Sequence[str]) -> np.ndarray:
    numbers = pl.Series(values, dtype=pl.String).str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.abs(numbers) < 1e30, numbers, np.nan)


def _parse_epoch_days(values: Sequence[str]) -> np.ndarray:
    return parse_dates(pl.Series(values, dtype=pl.String)).cast(pl.Int32).cast(pl.Float64).to_numpy()


_VALUE_PARSERS = {"numbers": _parse_numbers, "dates": _parse_epoch_days}


def _fit_decision_tree(
    extract_feature: Callable[[Sequence[str]], np.ndarray], texts: Sequence[str], labels: np.ndarray
) -> PredictFunction:
    extractor = FunctionTransformer(lambda batch: extract_feature(batch)[:, None])
    tree = DecisionTreeClassifier(
        max_leaf_nodes=16, min_weight_fraction_leaf=0.01, class_weight=select_class_weight(labels), random_state=0
    )
    return _fit_pipeline(make_pipeline(extractor, tree), texts, labels)


def _fit_linear_svm(features: Features, texts: Sequence[str], labels: np.ndarray) -> PredictFunction:
    classifier = LinearSVC(class_weight=select_class_weight(labels), random_state=0)
    return _fit_pipeline(make_pipeline(NgramVectorizer(features), classifier), texts, labels)


def _fit_pipeline(pipeline: Any, texts: Sequence[str], labels: np.ndarray) -> PredictFunction:
    predict: PredictFunction = pipeline.fit(texts, labels).predict
    return predict
