"""A user's corpus with three classes, through every command. Two class names would be a formula and markup."""

import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from factories import write_csv
from fastapi.testclient import TestClient
from multiclass_corpus import MULTICLASS_WORDS, create_multiclass_rows
from sklearn.metrics import roc_auc_score

import fnd
from fnd.serve.app import build_app

READING = fnd.Reading(multiclass=True)
CORPUS_FLAGS = ("--dataset", "corpus.csv", "--multiclass")

pytestmark = pytest.mark.usefixtures("inline_jobs")


@pytest.fixture(autouse=True)
def _corpus_file(_isolated_environment):
    write_csv("corpus.csv", create_multiclass_rows(300))


def test_three_classes_pass_through_every_command(cli):
    def run_command(*arguments):
        exit_status, stdout, stderr = cli(*arguments)
        assert exit_status == 0, stderr
        return stdout

    run_command("audit", *CORPUS_FLAGS, "--out", "audit")
    run_command("export", *CORPUS_FLAGS, "--out", "split")
    run_command("train", *CORPUS_FLAGS, "--model", "tfidf+linear-svc", "--out", "model")
    predictions = pl.read_csv(io.StringIO(run_command("predict", "model", "split/test.jsonl")))
    predictions.with_columns(pl.read_ndjson("split/test.jsonl")["id"]).write_csv("saved.csv")
    run_command(
        "bench", *CORPUS_FLAGS, "--model", "tfidf+linear-svc", "--model", "predictions:saved.csv", "--out", "run"
    )

    assert set(pl.read_ndjson("split/train.jsonl")["label"]) == set(MULTICLASS_WORDS)
    assert set(predictions["label"]) == {"'=1+1", "<img src=x>", "satire"}
    assert sorted(predictions.columns) == sorted(["label", *(f"p_{name}" for name in MULTICLASS_WORDS)])
    np.testing.assert_allclose(predictions.drop("label").sum_horizontal(), 1, atol=1e-5)
    run = fnd.read_run("run")
    fitted_labels, imported_labels = (
        run.predictions.filter(cell_id=cell_id)["predicted"].to_list() for cell_id in run.results["cell_id"]
    )
    assert imported_labels == fitted_labels
    assert 0.6 < run.results["accuracy"][0] == fnd.load_model("model").card.scores["accuracy"] < 1
    assert fnd.read_run("audit").audit.filter(probe="majority")["accuracy"].item() == pytest.approx(1 / 3)
    for directory in ("run", "audit", "model"):
        for path in Path(directory).iterdir():
            if path.suffix in (".md", ".html"):
                assert "<img src=x>" not in path.read_text(), path
            if path.suffix == ".csv":
                table = pl.read_csv(path, infer_schema=False)
                assert not any(column.str.starts_with("=").any() for column in table), path


@pytest.fixture
def predictor():
    return fnd.train("corpus.csv", "model", models="tfidf+linear-svc", reading=READING)


def test_api_returns_the_columns_of_predict_and_declares_them(predictor):
    client, texts = TestClient(build_app(predictor)), [*map(" ".join, MULTICLASS_WORDS.values()), " "]
    predictions = client.post("/api/predict", json={"texts": texts}).json()["predictions"]
    assert predictions == predictor.predict(texts, coverage=True).to_dicts()
    assert [prediction["label"] for prediction in predictions] == [*MULTICLASS_WORDS, None]
    assert client.get("/openapi.json").json()["components"]["schemas"]["Prediction"]["required"] == list(predictions[0])
    assert "<img src=x>" not in client.get("/").text


def test_top_terms_sum_to_the_score_of_the_predicted_class(predictor):
    for name, words in MULTICLASS_WORDS.items():
        text, label = " ".join(words[:3]), predictor.manifest.label_schema.get_label(name)
        score, intercept = (predictor.model.predict([value]).scores[0, label] for value in (text, "zzz"))
        assert sum(dict(predictor.list_top_terms(text, name)).values()) == pytest.approx(score - intercept)


@pytest.mark.parametrize("model_name", ["majority", "bow+nb", "tfidf+svm", "bow+tree"])
def test_loaded_model_has_the_test_accuracy_of_its_card(model_name):
    predictor = fnd.train("corpus.csv", "model", models=model_name, reading=READING)
    test_rows = fnd.load_split("corpus.csv", reading=READING)["test"]
    is_correct = predictor.predict(test_rows["text"])["label"] == pl.Series(
        test_rows.features["label"].int2str(test_rows["label"])
    )
    assert is_correct.mean() == pytest.approx(predictor.card.scores["accuracy"])


def test_imported_probabilities_are_matched_to_classes_by_column_name():
    test_rows = fnd.load_split("corpus.csv", reading=READING)["test"]
    class_names, rng = test_rows.features["label"].names, np.random.default_rng(0)
    probabilities = np.array([rng.dirichlet(1 + np.eye(3)[label]) for label in test_rows["label"]])
    columns = {f"P_{name.upper()}": values for name, values in zip(class_names, probabilities.T, strict=True)}
    table = pl.DataFrame(dict(reversed(columns.items()))).with_columns(
        id=pl.Series(list(test_rows["id"])), predicted=pl.Series(class_names).gather(probabilities.argmax(axis=1))
    )
    bench_arguments = {
        "datasets": "corpus.csv",
        "models": "predictions:p.csv",
        "reading": READING,
        "accuracy_only": True,
    }
    table.write_csv("p.csv")
    expected_roc_auc = roc_auc_score(test_rows["label"], probabilities, multi_class="ovr")
    assert fnd.bench(**bench_arguments).results["roc_auc"].item() == pytest.approx(expected_roc_auc)
    table.drop("P_SATIRE").write_csv("p.csv")
    with pytest.raises(fnd.InputError, match="no values in p_satire"):
        fnd.bench(**bench_arguments)
