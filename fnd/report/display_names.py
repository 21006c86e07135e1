"""The names that a report gives to corpora, models and machines, such as "CONSTRAINT" and "TF-IDF + SVM".

A name that is not built in is the user's text, and is returned unchanged.
"""

import re
from string import ascii_uppercase

from fnd.data.catalog import CORPORA
from fnd.data.splits.protocols import ProtocolInfo
from fnd.storage.run import Run

_FEATURE_NAMES = {
    "bow": "BoW",
    "tfidf": "TF-IDF",
    "word2vec": "Word2Vec",
    "chars": "Char n-grams",
    "words-chars": "Word and char n-grams",
    "minilm": "MiniLM",
}
_CLASSIFIER_NAMES = {
    "svm": "SVM",
    "svm-rbf": "RBF SVM",
    "linear-svc": "LinearSVC",
    "pac": "PAC",
    "pac-unbounded": "unbounded PAC",
    "pac-unit": "unit-length PAC",
    "logreg": "LR",
    "nb": "NB",
    "nbsvm": "NB-SVM",
    "gaussian-nb": "Gaussian NB",
    "tree": "decision tree",
    "forest": "random forest",
    "adaboost": "AdaBoost",
    "mlp": "MLP",
    "pca-mlp": "PCA-MLP",
    "tsne-mlp": "t-SNE-MLP",
    "voting": "voting",
    "stacking": "stacking",
}
_ENCODER_NAMES = {
    "bert-base": "BERT-base",
    "bert-tiny": "BERT-tiny",
    "distilbert": "DistilBERT",
    "roberta-base": "RoBERTa-base",
    "modernbert": "ModernBERT",
}
_MODEL_NAMES = {
    "majority": "Majority class",
    **_ENCODER_NAMES,
    **{f"{name}-int8": f"{display_name} int8" for name, display_name in _ENCODER_NAMES.items()},
}
ABBREVIATIONS = {
    "BoW": "bag of words",
    "PAC": "passive-aggressive classifier",
    "LinearSVC": "linear SVM with squared hinge loss",
    "LR": "logistic regression",
    "NB": "naive Bayes",
    "MLP": "multilayer perceptron",
}
# Each follows the name of a corpus.
_PROTOCOL_PHRASES = {
    "deleaked": "with source markers masked",
    "temporal": "under a temporal split",
    "cv": "under cross-validation",
    "group": "with sources held out",
    "cross": "under the cross-corpus split",
}
_ZERO_SHOT_NAMES = {"nli": "Zero-shot NLI", "llm": "Zero-shot LLM"}


def format_model_name(name: str) -> str:
    """Return the display name of a model.

    Args:
        name: A `model` of `results.csv`, or a `ModelResult.name`, which may end with a budget in parentheses.
    """
    if " / " in name:  # the models that several folds selected
        return " / ".join(map(format_model_name, name.split(" / ")))
    if match := re.fullmatch(r"(\S+)( \(.+\))", name):
        return format_model_name(match[1]) + match[2]
    kind, _, argument = name.partition(":")
    if kind == "cascade" and argument.count(",") == 1:
        return f"Cascade: {' to '.join(map(format_model_name, argument.split(',')))}"
    if kind in _ZERO_SHOT_NAMES and argument:
        return f"{_ZERO_SHOT_NAMES[kind]} ({argument})"
    features, _, classifier = name.rpartition("+")
    if features and classifier in _CLASSIFIER_NAMES:
        return f"{_FEATURE_NAMES.get(features, features)} + {_CLASSIFIER_NAMES[classifier]}"
    return _MODEL_NAMES.get(name, name)


def format_corpus_name(name: str, edition: str | None) -> str:
    """Return the display name of a corpus, followed by `edition` unless that is the official one or the user's own."""
    display_name = (name in CORPORA and edition != "own" and CORPORA[name].display_name) or name
    return display_name if edition in ("official", "own", None) else f"{display_name} ({edition})"


def format_protocol_phrase(protocol: ProtocolInfo) -> str:
    """Return a phrase for a protocol that follows the name of a corpus, such as "under cross-validation"."""
    default_phrase = f"with {protocol.modification}" if protocol.modification else f"under {protocol.name}"
    return _PROTOCOL_PHRASES.get(protocol.name, default_phrase)


def list_machine_names(run: Run) -> list[str]:
    """List the machines in the order of their labels: those that timed a fit, then the others."""
    timing_names = run.results.drop_nulls("train_seconds")["machine"].unique(maintain_order=True)
    return list(dict.fromkeys([*timing_names, *(machine.name for machine in run.record.machines)]))


def format_machine_label(run: Run, name: str) -> str:
    """Return "A" for the first of `list_machine_names`, "B" for the next, and so on. After "Z" come numbers."""
    index = list_machine_names(run).index(name)
    return ascii_uppercase[index] if index < len(ascii_uppercase) else str(index + 1)
