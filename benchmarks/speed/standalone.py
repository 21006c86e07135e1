"""Benchmarks without a peer. Each function takes a directory for temporary files, and yields measurements."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl
from harness import Measurement, format_target, load_fair_split, measure_command, repeat_flag, time_call
from scale import create_synthetic_corpus

from fnd.features.config import Features
from fnd.features.ngrams import NgramVectorizer
from fnd.models.base import Examples, FitContext
from fnd.models.catalog import CLASSIFIERS
from fnd.models.estimators.construction import compute_class_scores
from fnd.models.factory import ModelContext
from fnd.models.spec import ModelSpec
from fnd.models.transformer.config import FineTuningConfig

_CLASSIFIER_ROW_COUNT = 2_000


def measure_startup(work_directory: Path) -> Iterator[Measurement]:
    """Time the commands that do no work beyond starting."""
    for argument in ("--help", "list"):
        run_command = partial(subprocess.run, [sys.executable, "-m", "fnd", argument], check=True, capture_output=True)
        duration_seconds = statistics.median(time_call(run_command)[0] for _ in range(7))
        yield f"`fnd {argument}`", f"{duration_seconds:.2f} s", format_target(duration_seconds, 0.3, "s")


def measure_commands(work_directory: Path) -> Iterator[Measurement]:
    """Time the other commands from process start to exit, on a small corpus and on a larger one."""
    models = [f"{features}+{classifier}" for features in ("bow", "tfidf", "chars") for classifier in ("pac", "nb")]
    bench_flags = [*repeat_flag("--model", models), "--protocol", "cv", "--accuracy-only"]
    for corpus_name in ("sample", "liar"):
        dataset_flags = ("--dataset", corpus_name)
        run_directory = work_directory / f"run-{corpus_name}"
        model_directory = work_directory / f"model-{corpus_name}"
        split_directory = work_directory / f"split-{corpus_name}"
        commands = {
            "audit": ("audit", *dataset_flags, "--out", work_directory / f"audit-{corpus_name}"),
            "bench, 6 models, cv, accuracy only": ("bench", *dataset_flags, *bench_flags, "--out", run_directory),
            "report of that": ("report", run_directory),
            "export": ("export", *dataset_flags, "--out", split_directory),
            "train": ("train", *dataset_flags, "--out", model_directory),
            "predict the test rows": ("predict", model_directory, split_directory / "test.jsonl"),
            "stream": ("stream", *dataset_flags, "--out", work_directory / f"stream-{corpus_name}"),
        }
        for workload, arguments in commands.items():
            duration_seconds, _ = measure_command(*arguments)
            yield f"{corpus_name}: {workload}", f"{duration_seconds:.1f} s", ""
    duration_seconds, _ = measure_command("claims", "--arithmetic-only", "--out", work_directory / "claims")
    yield "claims --arithmetic-only", f"{duration_seconds:.1f} s", ""


def measure_karim_on_gpu(work_directory: Path) -> Iterator[Measurement]:
    """Time BERT-base with the karim paper's training configuration. The target is for an H100."""
    from bert import create_bert_model

    rows = pl.read_parquet(create_synthetic_corpus(work_directory, 35_918))
    model = create_bert_model(FineTuningConfig(), "cuda")
    train_examples = Examples(rows["text"].to_list(), (rows["label"] == "fake").cast(pl.Int64).to_numpy())
    duration_seconds, _ = time_call(
        partial(model.fit, train_examples, Examples([], train_examples.labels[:0]), FitContext())
    )
    yield (
        "BERT-base on cuda, 35,918 synthetic articles, 3 epochs",
        f"{duration_seconds:.0f} s",
        format_target(duration_seconds, 90, "s"),
    )


def measure_classifiers(work_directory: Path) -> Iterator[Measurement]:
    """Time each classifier's fit to TF-IDF of short posts and of articles, and its prediction for one row.

    `nbsvm` gets its binary counts. The ensembles are omitted, because their costs follow from those of their members.
    """
    train_parts = [
        load_fair_split(corpus_name).train.sample(_CLASSIFIER_ROW_COUNT, seed=0)
        for corpus_name in ("constraint", "mcintire")
    ]

    @cache
    def build_train_sets(features: Features) -> list[tuple[Any, Any]]:
        return [
            (NgramVectorizer(features).fit_transform(part["text"]), part["label"].to_numpy()) for part in train_parts
        ]

    for name in CLASSIFIERS:
        if name in ("voting", "stacking"):
            continue
        spec, formatted_timings = ModelSpec.model_validate(f"tfidf+{name}"), []
        for matrix, labels in build_train_sets(spec.features):
            model = spec.factory.create_model(spec, ModelContext())
            fit_seconds, _ = time_call(partial(model.fit_classifier, matrix, labels))
            latency_seconds = min(
                time_call(partial(compute_class_scores, model.estimator, matrix[[index]]))[0] for index in range(3)
            )
            formatted_timings.append(f"{fit_seconds:.2g} s, {1000 * latency_seconds:.2g} ms")
        workload = f"`{name}` alone: fit to {_CLASSIFIER_ROW_COUNT:,} rows, one row; constraint, then mcintire"
        yield workload, "; ".join(formatted_timings), ""
