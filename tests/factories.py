"""Synthetic corpora and runs."""

import csv
import random
import re
import string
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from gensim.parsing.preprocessing import STOPWORDS
from gensim.utils import simple_preprocess

import fnd
from fnd.data.corpus import LABEL_COLUMN, PART_COLUMN, CorpusInfo, build_corpus
from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.data.splits.protocols import PROTOCOLS, SplitContext
from fnd.data.splits.splitter import Splitter
from fnd.features.languages import load_stop_words
from fnd.models.base import Predictions
from fnd.models.spec import ModelSpec
from fnd.runner.job import CellOutput
from fnd.runner.machine import describe_local_machine
from fnd.runner.planning.plan import Cell, Plan
from fnd.runner.records import add_results
from fnd.runner.runner import create_run
from fnd.runner.scoring import Scorer
from fnd.runner.tasks import CellResult
from fnd.storage.cell_record import InferenceCosts, Measurements

RANDOM_WORDS = ["".join(random.Random(seed).choices(string.ascii_lowercase, k=6)) for seed in range(400)]

# Two train rows of `sample`, which a model fitted to it classifies correctly.
_SAMPLE_TRAIN_ROWS = Splitter(fnd.load_corpus("sample"), 0).create_default_split("fair").train
FAKE_TEXT, REAL_TEXT = (_SAMPLE_TRAIN_ROWS.filter(label=label)["text"][0] for label in (1, 0))


def create_random_rows(row_count, seed=0, word_count=20):
    """Return rows whose texts are independent of their labels."""
    rng = random.Random(seed)
    return [
        {"text": " ".join(rng.choices(RANDOM_WORDS, k=word_count)), "label": FAKE_NEWS_LABELS.names[index % 2]}
        for index in range(row_count)
    ]


def is_near_duplicate(left_text, right_text):
    """The reference implementation: the Jaccard similarity of the texts' word trigrams is at least 0.6."""
    token_lists = [re.findall(r"[^\W_]+", text.lower()) for text in (left_text, right_text)]
    left_shingles, right_shingles = (
        {tuple(tokens[start_index : start_index + 3]) for start_index in range(max(1, len(tokens) - 2))}
        for tokens in token_lists
    )
    return 5 * len(left_shingles & right_shingles) >= 3 * len(left_shingles | right_shingles)


def clean_with_gensim(text):
    """Return the tokens that the `karim` paper's preprocessing gives, computed with gensim."""
    return [
        token
        for token in simple_preprocess(text)
        if len(token) > 2 and token not in STOPWORDS and token not in load_stop_words(("nltk",), "en")
    ]


def write_csv(path, rows, encoding="utf-8", **dialect):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding=encoding) as stream:
        writer = csv.DictWriter(stream, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_markdown_report(directory):
    """Return report.md, followed by appendix.md."""
    return "\n".join(Path(directory, name).read_text(encoding="utf-8") for name in ("report.md", "appendix.md"))


def create_corpus(rows, name="made"):
    table = pl.DataFrame(rows)
    parts = table["part"] if "part" in table.columns else pl.Series([None] * len(table), dtype=pl.String)
    info = CorpusInfo(
        name=name,
        description="Synthetic",
        credit="Model-written",
        edition="own",
        classes=FAKE_NEWS_LABELS.names,
        class_counts={},
        checksums={name: "0" * 64},
    )
    table = table.drop("part", strict=False).rename({"label": LABEL_COLUMN}).with_columns(parts.alias(PART_COLUMN))
    corpus = build_corpus(table, ("text",), lambda: info)
    return replace(corpus, info=corpus.info.model_copy(update={"english": True}))


def create_splits(protocol, corpus, seed=0, other_corpora=(), train_rows=None, test_rows=None, group=None):
    """Return the splits that a run would use."""
    other_splitters = [Splitter(other_corpus, seed) for other_corpus in other_corpora]
    return PROTOCOLS[protocol].create_series(
        SplitContext(Splitter(corpus, seed), other_splitters, train_rows, test_rows, group)
    )


def create_scripted_run(
    test_error_indices,
    row_count=1000,
    protocol="fair",
    name="made",
    machine_name="one",
    costs=None,
    valid_error_indices=None,
    other_corpora=(),
    train_rows=None,
    test_rows=None,
):
    """Return a run, without any training, in which each model misclassifies the rows at its `test_error_indices`.

    Args:
        test_error_indices: Row indices by model name.
        costs: By model name, a value for both `train_seconds` and the CPU latency in milliseconds.
        valid_error_indices: Like `test_error_indices`, for the validation rows.
        other_corpora: The additional test corpora of the `cross` protocol.
    """
    corpus = create_corpus(create_random_rows(row_count, word_count=5), name)
    splits = create_splits(protocol, corpus, 0, other_corpora, train_rows, test_rows)
    machine = describe_local_machine(None).model_copy(update={"name": machine_name})
    specs = {
        model_name: ModelSpec.model_validate(_create_model_config(model_name)) for model_name in test_error_indices
    }
    cells = tuple(Cell(name, protocol, spec, 0) for spec in specs.values())
    run = create_run("bench", "fnd bench", {}, 0.01, machine, Plan(cells, (corpus, *other_corpora), tuple(splits)))

    def create_predictions(part, error_indices):
        labels = part["label"].to_numpy().copy()
        labels[list(error_indices)] ^= 1
        return Predictions.from_scores(np.eye(2)[labels])

    results = {}
    for split in splits:
        for model_name, error_indices in test_error_indices.items():
            cost = (costs or {}).get(model_name)
            output = CellOutput(
                create_predictions(split.valid, (valid_error_indices or {}).get(model_name, ())),
                create_predictions(split.test, error_indices),
                Measurements(
                    truncated=0.0, train_precision="fp32", train_seconds=cost, cpu=InferenceCosts(latency_p50_ms=cost)
                ),
                {"latency_words": [5, 6], "cpu_latency_ms": [cost, cost]},
            )
            cell = Cell(name, protocol, specs[model_name], 0, split)
            results[cell.compute_id(machine, "cpu")] = CellResult(cell, machine, output, "cpu")
    with Scorer() as scorer:
        return add_results(run, results, scorer)


def create_simulated_run(
    corpus, predictors, metric="accuracy", splits=None, seed_count=1, truncated_fraction=0.0, score_types=None
):
    """Return a run, without any training, in which a function gives each model's probabilities.

    Args:
        predictors: By model name, a function from a part's rows and the seed to each row's probability of fake.
        metric: The cells' selection metric.
        splits: By default, the `fair` split of `corpus`.
        truncated_fraction: The fraction of the test texts that each transformer truncates.
        score_types: By model name, where it is not `probability`.
    """
    splits, machine = splits or create_splits("fair", corpus), describe_local_machine(None)
    cells = tuple(
        Cell(
            split.dataset,
            split.protocol,
            ModelSpec.model_validate(_create_model_config(name)),
            seed,
            split,
            metric=metric,
        )
        for split, name, seed in product(splits, predictors, range(seed_count))
    )
    run = create_run("bench", "fnd bench", {}, 0.01, machine, Plan(cells, (corpus,), tuple(splits)))

    def create_predictions(cell, part):
        probabilities = np.asarray(predictors[cell.model.name](part, cell.seed), dtype=float)
        return Predictions.from_scores(np.column_stack([1 - probabilities, probabilities]))

    results = {}
    for cell in cells:
        measurements = Measurements(
            truncated=truncated_fraction if cell.model.budget else None,
            train_precision="fp32",
            score_type=(score_types or {}).get(cell.model.name, "probability"),
        )
        output = CellOutput(
            create_predictions(cell, cell.split.valid), create_predictions(cell, cell.split.test), measurements
        )
        results[cell.compute_id(machine, "cpu")] = CellResult(cell, machine, output, "cpu")
    with Scorer() as scorer:
        return add_results(run, results, scorer)


def create_imbalanced_corpus(row_count, fake_count, name="made"):
    """Return a corpus of random texts, whose first `fake_count` rows are fake."""
    rows = create_random_rows(row_count, word_count=5)
    return create_corpus(
        [row | {"label": "fake" if index < fake_count else "real"} for index, row in enumerate(rows)], name
    )


def create_predictor(recall=1.0, false_positive_rate=0.0):
    """Return a predictor for `create_simulated_run` that flags the first rows of each class, at these rates."""

    def predict(part, seed):
        rates = pl.when(label=1).then(recall).otherwise(false_positive_rate)
        return part.select((pl.int_range(pl.len()) < (rates * pl.len()).round()).over("label")).to_series()

    return predict


def _create_model_config(name):
    is_builtin = name == "majority" or name.startswith(("bert-", "bow+", "tfidf+", "word2vec+", "chars+"))
    return name if is_builtin else {"name": name, "like": "bow+pac"}
