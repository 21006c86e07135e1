"""Comparisons of the classical models with their peers."""

import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peer_pipeline
from harness import Comparison, Timing, load_fair_split, repeat_flag, require_agreement, time_call
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

import fnd
from fnd.data.splits.split import Split
from fnd.features.config import FEATURES
from fnd.features.ngrams import NgramVectorizer
from fnd.models.base import FitContext
from fnd.models.factory import ModelContext
from fnd.models.spec import ModelSpec
from fnd.report.display_names import format_corpus_name
from fnd.runner.tasks import create_examples

GRID_MODELS = [f"{features}+{svm}" for features in ("bow", "tfidf", "word2vec") for svm in ("svm", "svm-rbf")]
GRID_FLAGS = ["--accuracy-only", *repeat_flag("--model", GRID_MODELS)]
_CORPUS_NAMES = ("isot", "mcintire")
_GRID_CORPUS_NAME = "isot"
_MATRIX_WORKLOAD = "BoW and TF-IDF of {:,} articles"
_SINGLE_TEXT_WORKLOAD = "linear model, one article"
_BATCH_WORKLOAD = "linear model, an article in a batch"

type GridPredictions = dict[str, np.ndarray]  # by model


def _time_python_process(*arguments: str | Path) -> float:
    return time_call(partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True))[0]


def _time_fnd_grid(workload: str) -> Timing:
    with tempfile.TemporaryDirectory() as output_directory:
        duration_seconds = _time_python_process(
            "-m", "fnd", "bench", "--dataset", _GRID_CORPUS_NAME, *GRID_FLAGS, "--out", output_directory
        )
        run = fnd.read_run(output_directory)
    predictions = {
        model: (run.predictions.filter(cell_id=cell_id)["predicted"] == "fake").to_numpy()
        for cell_id, model in run.results.select("cell_id", "model").rows()
    }
    return Timing({workload: duration_seconds}, predictions)


def _time_peer_grid(workload: str) -> Timing:
    """The peer receives its split, whereas fnd's time includes reading the files and detecting duplicates."""
    split = load_fair_split(_GRID_CORPUS_NAME)
    held_out_texts = [*split.valid["text"], *split.test.sort("row")["text"]]
    inputs = (split.train["text"].to_list(), split.train["label"].to_numpy(), held_out_texts)
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.pickle"), Path(directory, "output.pickle")
        input_path.write_bytes(pickle.dumps(inputs))
        duration_seconds = _time_python_process(peer_pipeline.__file__, input_path, output_path)
        held_out_predictions = pickle.loads(output_path.read_bytes())
    test_predictions = {model: held_out_predictions[model][len(split.valid) :] for model in GRID_MODELS}
    return Timing({workload: duration_seconds}, test_predictions)


def _check_grid_agreement(actual: GridPredictions, expected: GridPredictions, peer: str) -> str:
    def compute_agreement(uses_word2vec: bool) -> float:
        models = [model for model in GRID_MODELS if ("word2vec" in model) == uses_word2vec]
        return np.concatenate([actual[model] == expected[model] for model in models]).mean()

    ngram_agreement, word2vec_agreement = compute_agreement(False), compute_agreement(True)
    # The peer's Word2Vec is multi-threaded, and therefore not deterministic.
    return require_agreement(
        ngram_agreement >= 0.999 and word2vec_agreement >= 0.95,
        f"{ngram_agreement:.2%} of labels; {word2vec_agreement:.1%} for Word2Vec",
    )


def _time_fnd_matrices(texts: list[str]) -> Timing:
    vectorizer = NgramVectorizer(FEATURES["bow"])
    counting_seconds, counts = time_call(partial(vectorizer.fit_transform, texts))
    tfidf_seconds, (_, tfidf_matrix) = time_call(partial(vectorizer.reweight_counts, FEATURES["tfidf"], counts))
    terms = vectorizer.get_feature_names_out()
    sorted_indices = np.argsort(terms)
    return Timing(
        {_MATRIX_WORKLOAD.format(len(texts)): counting_seconds + tfidf_seconds},
        (terms[sorted_indices], counts[:, sorted_indices], tfidf_matrix[:, sorted_indices]),
    )


def _time_peer_matrices(texts: list[str]) -> Timing:
    vectorizer = CountVectorizer(**peer_pipeline.create_vectorizer_options(is_pretokenized=True))
    counting_seconds, counts = time_call(lambda: vectorizer.fit_transform(map(peer_pipeline.tokenize_text, texts)))
    tfidf_seconds, tfidf_matrix = time_call(lambda: TfidfTransformer().fit_transform(counts))
    return Timing(
        {_MATRIX_WORKLOAD.format(len(texts)): counting_seconds + tfidf_seconds},
        (vectorizer.get_feature_names_out(), counts, tfidf_matrix),
    )


def _check_matrix_agreement(actual: tuple[Any, ...], expected: tuple[Any, ...], peer: str) -> str:
    (actual_terms, *actual_matrices), (expected_terms, *expected_matrices) = actual, expected
    is_equal = np.array_equal(actual_terms, expected_terms) and all(
        abs(actual_matrix - expected_matrix).max() < 1e-12
        for actual_matrix, expected_matrix in zip(actual_matrices, expected_matrices, strict=True)
    )
    return require_agreement(is_equal, "same terms and values")


def _time_predictions(predict_labels: Callable[[list[str]], np.ndarray], texts: list[str]) -> Timing:
    predict_labels(texts[-5:])
    latency_seconds = statistics.median(time_call(partial(predict_labels, [text]))[0] for text in texts[:500])
    batch_seconds, labels = time_call(partial(predict_labels, texts))
    return Timing({_SINGLE_TEXT_WORKLOAD: latency_seconds, _BATCH_WORKLOAD: batch_seconds / len(texts)}, labels)


def _time_fnd_linear_model(split: Split) -> Timing:
    spec = ModelSpec.model_validate("tfidf+linear-svc")
    spec.factory.prepare_process(spec)
    model = spec.factory.create_model(spec, ModelContext())
    model.fit(create_examples(split.train), create_examples(split.valid), FitContext())
    return _time_predictions(lambda texts: model.predict(texts).labels, split.test["text"].to_list())


def fit_peer_pipeline(split: Split) -> Pipeline:
    """Return the scikit-learn equivalent of `tfidf+linear-svc`, fitted to the train rows of `split`."""
    vectorizer = TfidfVectorizer(**peer_pipeline.create_vectorizer_options(is_pretokenized=False))
    pipeline = make_pipeline(vectorizer, LinearSVC(random_state=0))
    return pipeline.fit(split.train["text"].to_list(), split.train["label"].to_numpy())


def _time_peer_linear_model(split: Split) -> Timing:
    return _time_predictions(fit_peer_pipeline(split).predict, split.test["text"].to_list())


def _check_label_agreement(actual: np.ndarray, expected: np.ndarray, peer: str) -> str:
    agreement = np.mean(actual == expected)
    return require_agreement(agreement >= 0.999, f"{agreement:.2%} of labels")


def create_grid_comparison() -> Comparison:
    """Compare complete processes that fit and evaluate the six SVMs of the karim paper."""
    peer = "gensim and scikit-learn-intelex"
    edition = fnd.load_corpus(_GRID_CORPUS_NAME).info.edition
    workload = f"karim grid on {format_corpus_name(_GRID_CORPUS_NAME, edition)}, `--accuracy-only`, whole process"
    return Comparison(
        partial(_time_fnd_grid, workload),
        {peer: partial(_time_peer_grid, workload)},
        _check_grid_agreement,
        {(workload, peer): 5} if edition == "official" else {},  # the target is for the complete corpus
    )


def create_matrix_comparison() -> Comparison:
    """Compare the time from raw text to the BoW and TF-IDF matrices. Both implementations count terms once."""
    peer = "gensim and scikit-learn"
    texts = [text for name in _CORPUS_NAMES for text in load_fair_split(name).train["text"]]
    return Comparison(
        partial(_time_fnd_matrices, texts),
        {peer: partial(_time_peer_matrices, texts)},
        _check_matrix_agreement,
        {(_MATRIX_WORKLOAD.format(len(texts)), peer): 5},
    )


def create_linear_comparison() -> Comparison:
    """Compare a linear model's time from raw text to label."""
    split, peer = load_fair_split("isot"), "scikit-learn pipeline"
    return Comparison(
        partial(_time_fnd_linear_model, split),
        {peer: partial(_time_peer_linear_model, split)},
        _check_label_agreement,
        {(_SINGLE_TEXT_WORKLOAD, peer): 5, (_BATCH_WORKLOAD, peer): 3},
    )
