"""Verdicts on imbalanced corpora, and deciding a stored run again."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from factories import create_imbalanced_corpus, create_predictor, create_simulated_run
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score, matthews_corrcoef, roc_auc_score

import fnd
from fnd.analysis.ranks import rank_models
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.sections.headline import build_headline
from fnd.report.sections.summary import build_summary
from fnd.report.tables import create_score_table
from fnd.storage.merge import merge_runs
from fnd.storage.run import write_run

REFERENCE_SCORERS = {
    "accuracy": accuracy_score,
    "macro_f1": lambda *arrays: f1_score(*arrays, average="macro"),
    "f1": f1_score,
    "balanced_accuracy": balanced_accuracy_score,
    "mcc": matthews_corrcoef,
    "roc_auc": roc_auc_score,
}
# With 10% fakes, the accuracy of bow+svm is the higher one, and every other score of bow+pac.
PREDICTORS = {
    "bow+svm": create_predictor(0.4),
    "bow+pac": create_predictor(0.9, 0.07),
    "bert-base": create_predictor(0.8, 0.01),
    "majority": create_predictor(0),
}


@pytest.fixture(scope="module")
def imbalanced_run():
    return create_simulated_run(create_imbalanced_corpus(2000, 200), PREDICTORS, "macro_f1")


def set_metric(run, metric):
    return replace(run, record=run.record.model_copy(update={"metric": metric}))


def compute_reference_score(run, model, metric):
    predictions = run.predictions.join(run.results.filter(model=model), on="cell_id", how="semi")
    return REFERENCE_SCORERS[metric](predictions["label"] == "fake", predictions["predicted"] == "fake")


@pytest.mark.parametrize("requested_metric", [None, *REFERENCE_SCORERS])
def test_one_metric_selects_the_model_and_gives_every_difference(imbalanced_run, requested_metric):
    metric = requested_metric or "macro_f1"
    tables = RunAnalysis(set_metric(imbalanced_run, requested_metric)).create_tables()
    scores = {model: compute_reference_score(imbalanced_run, model, metric) for model in PREDICTORS}
    verdict, pairs = tables["verdicts.csv"].row(0, named=True), tables["pairs.csv"]
    assert (verdict["metric"], verdict["selection_metric"]) == (metric, "macro_f1")
    assert verdict["classical"] == ("bow+svm" if metric == "accuracy" else "bow+pac")
    assert verdict["difference"] == pytest.approx(scores["bert-base"] - scores[verdict["classical"]])
    assert set(pairs["metric"]) == {metric}
    expected = [scores[first] - scores[second] for first, second in pairs.select("first", "second").rows()]
    assert pairs["difference"].to_list() == pytest.approx(expected)


def test_report_names_the_deciding_metric_and_the_one_that_chose_thresholds(imbalanced_run, cli):
    Path("run").mkdir()
    write_run(imbalanced_run, Path("run"))
    exit_status, stdout, _ = cli("report", "run", "--metric", "mcc")
    output = " ".join(stdout.split())
    assert exit_status == 0
    assert "The deciding metric is MCC, but epochs, grid points and thresholds were chosen by macro-F1" in output
    assert "points of MCC" in output
    assert "points of accuracy" not in Path("run/report.md").read_text()
    assert RunAnalysis(fnd.read_run("run")).verdicts[0].evaluation.metric.name == "mcc"


@pytest.mark.parametrize(
    ("run_name", "metric", "message"),
    [
        ("bench-1", "macro_f1", "stored no validation predictions"),
        ("bench-3", "accuracy", "stored no validation predictions"),
        ("claims-3", "macro_f1", "applies to runs of"),
        ("bench-3", "precision", "precision"),
    ],
)
def test_metric_is_refused_before_anything_is_written(run_name, metric, message):
    shutil.copytree(Path(__file__).parents[1] / "stored" / run_name, "run")
    contents = {path: path.read_bytes() for path in Path("run").iterdir()}
    with pytest.raises(fnd.InputError, match=message):
        fnd.build_report("run", metric=metric)
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == contents


def test_model_without_scores_is_listed_but_not_selected_by_roc_auc(imbalanced_run):
    without_scores = pl.when(pl.col("model") != "bow+pac").then(pl.col("roc_auc", "valid_roc_auc"))
    run = set_metric(replace(imbalanced_run, results=imbalanced_run.results.with_columns(without_scores)), "roc_auc")
    Path("run").mkdir()
    write_run(run, Path("run"))
    analysis = fnd.build_report("run").analysis
    assert analysis.verdicts[0].classical.name == "bow+svm"
    last_row = create_score_table(analysis, analysis.evaluations[0]).entries[-1]
    assert (last_row[0].identifier, last_row[-1].text) == ("bow+pac", "undefined")


def test_corpora_with_different_metrics_share_the_headline_and_the_ranking(imbalanced_run):
    runs = [
        create_simulated_run(create_imbalanced_corpus(row_count, row_count // 2, name), PREDICTORS)
        for name, row_count in (("first", 300), ("second", 400))
    ]
    analysis = RunAnalysis(merge_runs([imbalanced_run, *runs]))
    headline = list(build_headline(analysis))[1]
    assert headline.columns == ["Data", "Model", "Metric", "Score"]
    assert [row[2].text for row in headline.entries] == ["Macro-F1"] * 2 + ["Accuracy"] * 4
    assert "The deciding metric on made is macro-F1." in next(build_summary(analysis)).text
    # By accuracy, bow+pac would rank below bow+svm on the imbalanced corpus.
    assert rank_models(analysis.evaluations).mean_ranks["bow+svm"] == 3


def test_score_table_shows_undefined_precision_and_names_the_metric_of_the_seed_sd():
    predictors = {
        "bow+svm": lambda part, seed: create_predictor(1 - seed / 2)(part, seed),
        "majority": create_predictor(0),
    }
    run = create_simulated_run(create_imbalanced_corpus(1000, 100), predictors, "macro_f1", seed_count=2)
    analysis = RunAnalysis(run)
    table = create_score_table(analysis, analysis.evaluations[0])
    model_row, majority_row = (dict(zip(table.columns, row, strict=True)) for row in table.entries)
    assert run.results.filter(model="majority")["precision"].to_list() == [None, None]
    assert majority_row["Precision"].text == "undefined"
    expected = np.std(run.results.filter(model="bow+svm")["macro_f1"].to_list(), ddof=1)
    assert model_row["Seed SD of macro-F1"].value == pytest.approx(expected)
