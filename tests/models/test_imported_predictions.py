"""Predictions that were made outside fnd."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from bench_helpers import run_bench
from factories import create_random_rows, write_csv
from sklearn import metrics

import fnd
from fnd import InputError
from fnd.models.base import Predictions
from fnd.models.imported.abstentions import convert_abstentions_to_errors


@pytest.fixture
def external_predictions():
    """A scikit-learn pipeline's predictions for the exported validation and test rows, in reverse order."""
    fnd.export("sample", "split")
    train_rows, valid_rows, test_rows = (pl.read_ndjson(f"split/{part}.jsonl") for part in ("train", "valid", "test"))
    assert "label" not in test_rows.columns
    model = fnd.pipeline("tfidf+svm").fit(train_rows["text"], train_rows["label"] == "fake")
    rows = pl.concat([valid_rows.select(test_rows.columns), test_rows])
    margins = model.decision_function(rows["text"])
    return pl.DataFrame(
        {"id": rows["id"], "predicted": np.where(margins > 0, "FAKE", "real"), "score": margins}
    ).reverse()


def test_imported_prediction_scores_match_the_equivalent_builtin_model(inline_jobs, external_predictions):
    external_predictions.write_csv("custom.csv")
    external_predictions.filter(pl.col("id").str.contains("test")).drop("score").write_ndjson("llm.jsonl")
    llm_table = {"name": "llm", "like": "predictions:llm.jsonl", "family": "transformer"}
    run_bench("tfidf+svm", accuracy_only=False, out="out")
    run = run_bench("tfidf+svm", "predictions:custom.csv", llm_table, accuracy_only=False, out="out")
    scores = run.results.select("accuracy", "f1", "roc_auc", "valid_accuracy")
    expected_scores, imported_scores, label_only_scores = scores.rows()
    assert imported_scores == expected_scores
    assert label_only_scores == (*expected_scores[:2], None, None)
    assert len(inline_jobs) == 1
    assert run.results["train_seconds"].count() == 1
    assert run.table("verdicts").select("transformer", "difference").rows() == [("llm", 0)]
    assert "the predictions of llm were made elsewhere" in Path("out/appendix.md").read_text()


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda table: table[1:], "lacks 1 of the 48 test rows"),
        (lambda table: pl.concat([table, table[:1]]), "more than once"),
        (
            lambda table: table.with_columns(pl.col("id").str.replace("^s", "s0")),
            "no validation or test rows of this run",
        ),
        (lambda table: table.with_columns(predicted=(pl.col("score") > 0).cast(int)), "Write each as real or fake"),
        (lambda table: table.with_columns(pl.col("score").abs()), "not the confidence"),
        (lambda table: table.with_columns(score=pl.when(pl.col("score") > 0).then("score")), "Give every row a number"),
        (lambda table: table.with_columns(predicted=pl.col("score") > 0), "Write each as real or fake"),
        (
            lambda table: table.rename({"predicted": "guess"}).with_columns(label=pl.lit("fake")),
            "no column called predicted",
        ),
        (lambda table: table.drop("id"), "no column called id"),
        (lambda table: table.with_columns(predicted=pl.lit("unsure")), "or as abstain"),
        (lambda table: table.with_columns(latency_ms=-1), "at least 0"),
        (lambda table: table.with_columns(latency_ms=pl.lit("1,250")), "without a thousands separator"),
        (lambda table: table.with_columns(cost=pl.lit("$0.01")), "the cost of .* Give every row a number"),
    ],
)
def test_predictions_that_do_not_match_the_split_are_rejected(external_predictions, corrupt_table, message):
    corrupt_table(external_predictions).write_csv("custom.csv")
    with pytest.raises(InputError, match=message):
        run_bench("predictions:custom.csv")


def test_row_ids_depend_on_the_split_but_not_on_the_file_order():
    rows = create_random_rows(100)
    (split_directory,) = fnd.export(write_csv("corpus.csv", rows), "split")
    true_labels = {row["text"]: row["label"] for row in rows}
    pl.read_ndjson(split_directory / "test.jsonl").select(
        "id", label=pl.col("text").replace_strict(true_labels)
    ).write_csv("predictions.csv")
    assert (
        run_bench("predictions:predictions.csv", datasets=write_csv("corpus.csv", rows[::-1])).results["accuracy"][0]
        == 1
    )
    with pytest.raises(InputError, match="`split_seed`"):
        run_bench("predictions:predictions.csv", datasets="corpus.csv", split_seed=1)


def add_abstentions(table):
    """Replace every fifth prediction with an abstention that has no score."""
    is_abstention = pl.int_range(pl.len()) % 5 == 0
    return table.with_columns(
        predicted=pl.when(is_abstention).then(pl.lit("Abstain")).otherwise("predicted"),
        score=pl.when(~is_abstention).then("score"),
    )


def test_abstentions_count_as_errors_in_every_metric(external_predictions):
    table = add_abstentions(external_predictions)
    table.write_csv("custom.csv")
    run = run_bench("predictions:custom.csv")
    rows = fnd.load_split("sample")["test"].to_polars().join(table, on="id")
    labels, is_abstention = rows["label"].to_numpy(), (rows["predicted"] == "Abstain").to_numpy()
    predicted_labels = np.where(is_abstention, 1 - labels, rows["predicted"] == "FAKE")
    scores = np.where(is_abstention, 1e6 * (0.5 - labels), rows["score"])
    expected_scores = {
        "accuracy": metrics.accuracy_score(labels, predicted_labels),
        "precision": metrics.precision_score(labels, predicted_labels),
        "recall": metrics.recall_score(labels, predicted_labels),
        "mcc": metrics.matthews_corrcoef(labels, predicted_labels),
        "roc_auc": metrics.roc_auc_score(labels, scores),
        "abstentions": 10,
    }
    assert run.results.select(*expected_scores).row(0, named=True) == pytest.approx(expected_scores)
    assert run.results["valid_accuracy"][0] < 0.85
    assert json.loads(run.details["json"][0])["abstained_rows"] == sorted(rows["row"].filter(is_abstention))


def test_abstention_among_three_classes_gets_a_wrong_label_and_the_worst_rank():
    true_labels = np.array([0, 0, 0, 1, 1, 2, 2, 0])
    is_abstention = np.array([True, False, False, True, False, False, False, False])
    predictions = convert_abstentions_to_errors(
        Predictions(true_labels, np.eye(3)[true_labels]), is_abstention, true_labels, 3
    )
    assert predictions.labels.tolist() == [1, 0, 0, 0, 1, 2, 2, 0]
    # Of the 4 x 4 pairs for class 0, only those of two answered rows, 3 x 3, are in the right order.
    assert metrics.roc_auc_score(true_labels == 0, predictions.scores[:, 0]) == 9 / 16


def test_file_of_only_abstentions_scores_zero(external_predictions):
    external_predictions.with_columns(predicted=pl.lit("abstain")).write_csv("custom.csv")
    assert run_bench("predictions:custom.csv").results.select("accuracy", "f1", "abstentions").row(0) == (0, 0, 48)


def test_reported_costs_cover_the_test_rows_and_stay_apart_from_measured_costs(external_predictions):
    is_test_row = pl.col("id").str.contains("test")
    external_predictions.with_columns(
        latency_ms=pl.when(is_test_row).then((is_test_row.cum_sum() ** 2).cast(pl.Float64)), cost=0.0025
    ).rename({"latency_ms": "Latency (ms)"}).write_csv("custom.csv", separator=";", decimal_comma=True)
    results = run_bench("predictions:custom.csv", accuracy_only=False).results
    latencies_ms = np.arange(1, 49) ** 2
    assert results.select("^reported_.*$").row(0) == pytest.approx(
        (np.median(latencies_ms), np.percentile(latencies_ms, 95), latencies_ms.mean(), 2500)
    )
    assert results["cpu_latency_p50_ms"][0] is None
