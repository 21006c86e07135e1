"""NB-SVM against a plain implementation on scikit-learn, from raw text."""

from functools import partial

import numpy as np
import peer_pipeline
from harness import Comparison, Timing, load_fair_split, require_agreement, time_call
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.svm import LinearSVC

from fnd.data.splits.split import Split
from fnd.models.base import FitContext
from fnd.models.factory import ModelContext
from fnd.models.spec import ModelSpec
from fnd.runner.tasks import create_examples

_PEER = "scikit-learn"
_SVM_WEIGHT = 0.25


class _ReferenceModel:
    """Section 2.3 of Wang and Manning (2012), on the terms of `bow`."""

    def __init__(self, texts: list[str], labels: np.ndarray) -> None:
        self.vectorizer = CountVectorizer(binary=True, **peer_pipeline.create_vectorizer_options(is_pretokenized=False))
        counts = self.vectorizer.fit_transform(texts)
        negative_counts, positive_counts = (1 + np.ravel(counts[labels == label].sum(axis=0)) for label in (0, 1))
        ratios = np.log(positive_counts / positive_counts.sum()) - np.log(negative_counts / negative_counts.sum())
        svm = LinearSVC(max_iter=10_000, random_state=0).fit(counts.multiply(ratios).tocsr(), labels)
        bayes_weight = (1 - _SVM_WEIGHT) * np.abs(svm.coef_).mean()
        self.weights = ratios * (bayes_weight + _SVM_WEIGHT * svm.coef_[0])
        self.intercept = bayes_weight * np.log(labels.mean() / (1 - labels.mean())) + _SVM_WEIGHT * svm.intercept_[0]

    def compute_margins(self, texts: list[str]) -> np.ndarray:
        return self.vectorizer.transform(texts) @ self.weights + self.intercept


def _time_fnd(split: Split, workloads: tuple[str, str]) -> Timing:
    spec, texts = ModelSpec.model_validate("bow+nbsvm"), split.test["text"].to_list()
    spec.factory.prepare_process(spec)
    model = spec.factory.create_model(spec, ModelContext())
    fit_seconds, _ = time_call(
        partial(model.fit, create_examples(split.train), create_examples(split.valid), FitContext())
    )
    batch_seconds, predictions = time_call(partial(model.predict, texts))
    return Timing(
        dict(zip(workloads, (fit_seconds, batch_seconds / len(texts)), strict=True)), predictions.scores[:, 1]
    )


def _time_peer(split: Split, workloads: tuple[str, str]) -> Timing:
    texts = split.test["text"].to_list()
    _ReferenceModel(["first text", "second text"], np.arange(2))  # fnd's libraries are also initialised beforehand
    fit_seconds, model = time_call(
        partial(_ReferenceModel, split.train["text"].to_list(), split.train["label"].to_numpy())
    )
    batch_seconds, margins = time_call(partial(model.compute_margins, texts))
    return Timing(dict(zip(workloads, (fit_seconds, batch_seconds / len(texts)), strict=True)), margins)


def _check_agreement(actual: np.ndarray, expected: np.ndarray, peer: str) -> str:
    max_difference = np.abs(actual - expected).max()
    return require_agreement(
        max_difference < 1e-3,
        f"{np.mean((actual > 0) == (expected > 0)):.2%} of labels; margins within {max_difference:.0e}",
    )


def create_comparison(corpus_name: str, text_noun: str) -> Comparison:
    """Compare the training time and the batched prediction time of `bow+nbsvm`. `text_noun` names the corpus's texts."""
    split = load_fair_split(corpus_name)
    workloads = (f"NB-SVM training, {len(split.train):,} {text_noun}", f"NB-SVM on {text_noun}, a text in a batch")
    return Comparison(
        partial(_time_fnd, split, workloads),
        {_PEER: partial(_time_peer, split, workloads)},
        _check_agreement,
        {(workload, _PEER): 1.5 for workload in workloads},
    )
