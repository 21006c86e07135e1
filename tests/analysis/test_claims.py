"""Verdicts on the values and comparisons of paper files."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from paper_files import ACCURACY_TABLE_TOML, format_comparison, format_confusion_claim, run_claims, write_paper

import fnd
from fnd.analysis.claims.comparisons import decide_equivalence, decide_non_inferiority
from fnd.analysis.run_analysis import RunAnalysis
from fnd.experiments.paper import load_paper
from fnd.metrics.statistics import Interval
from fnd.runner.planning.papers import plan_papers

pytestmark = pytest.mark.usefixtures("inline_jobs")


@pytest.mark.parametrize(
    ("printed_accuracy", "extra_toml", "verdict", "agreement"),
    [
        ("100%", "exact = true", "reproduced", "printed digits"),
        ("97.5%", "exact = true", "not reproduced", None),
        ("97.5%", "exact = true\nslack_rows = 1", "reproduced", "slack rows"),
        ("100%", "", "reproduced", "printed digits"),
        ("0.90", "", "reproduced", "sampling noise"),
        ("0.80", "", "not reproduced", None),
        ("100%", "stand_in = true", "not comparable", None),
        ("100%", "without_gpu.train_rows = 100", "not comparable", None),
    ],
)
def test_value_verdict_depends_on_printed_value_and_recipe(
    disabled_rendering, printed_accuracy, extra_toml, verdict, agreement
):
    claims = run_claims(printed_accuracy, extra_toml)
    assert claims.select("kind", "measured", "verdict").row(0) == ("value", 1.0, verdict)
    assert claims["provisional"][1] == (verdict == "not comparable")
    assert claims["agreement"][0] == agreement
    assert ("agrees only within" in claims["reason"][0]) == (agreement in ("slack rows", "sampling noise"))


def test_accuracy_comparison_is_inconclusive_with_reduced_train_rows(disabled_rendering):
    assert set(run_claims(extra_toml="without_gpu.train_rows = 100")["verdict"][1:4]) == {"inconclusive"}


def test_full_budget_overrides_reduced_budget(disabled_rendering):
    run = fnd.claims(write_paper(extra_toml="without_gpu.train_rows = 100"), full_budget=True)
    assert pl.read_csv(run.folder / "claims.csv")["verdict"][0] == "reproduced"


def test_comparison_verdicts_use_paired_predictions_and_measured_costs(disabled_rendering):
    assert run_claims()["verdict"][1:].to_list() == [
        "supported",
        "inconclusive",
        "not supported",
        "supported",
    ]


def test_comparison_of_constant_models_is_not_supported_unless_the_run_predates_the_rule(disabled_rendering):
    run = fnd.claims(write_paper(replacement=('model = "majority"', 'model = "bow+linear-svc"')))
    run = replace(run, predictions=run.predictions.with_columns(predicted=pl.lit("real")))
    older_run = replace(run, results=run.results.with_columns(selection_metric=pl.lit(None, pl.String)))
    paper_run = run.record.papers[0]
    comparisons = tuple(claim.model_copy(update={"margin": 0.2}) for claim in paper_run.paper.comparison)
    paper_run = paper_run.model_copy(update={"paper": paper_run.paper.model_copy(update={"comparison": comparisons})})
    record = run.record.model_copy(update={"papers": (paper_run,)})
    claim_results, older_results = (
        RunAnalysis(replace(each, record=record)).claim_results for each in (run, older_run)
    )
    assert (claim_results[3].verdict, older_results[3].verdict) == ("inconclusive", "supported")
    assert "bow+linear-svc and bow+logreg cannot be told from a constant answer" in claim_results[3].reason
    assert "rows, bow+logreg cannot be told" in claim_results[1].reason  # its rival is the baseline


def test_unavailable_corpus_marks_claims_as_not_run(disabled_rendering):
    claims = run_claims(replacement=('"corpus.csv"', '"isot"'))
    assert set(claims["verdict"]) == {"not run"}
    assert "Put True.csv" in claims["reason"][0]


def test_control_paper_is_reproduced_exactly(disabled_rendering, real_data_directory):
    claims = pl.read_csv(fnd.claims("patwa", data_dir=real_data_directory).folder / "claims.csv").filter(kind="value")
    assert claims["verdict"].to_list() == ["reproduced"] * 3
    assert claims["measured"][-1] == "[[958, 62], [81, 1039]]"


def test_value_table_supports_missing_values_and_roc_auc(disabled_rendering):
    table_toml = 'columns = { accuracy = "accuracy", AUC = "roc_auc" }\nrows = { majority = ["-", "0.50"] }'
    value_claims = run_claims(replacement=(ACCURACY_TABLE_TOML, table_toml)).filter(kind="value")
    assert value_claims.select("claim", "measured", "verdict").rows() == [("majority: AUC", 0.5, "reproduced")]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([[20, 0], [20, 0]], "first row is the real class"), ([[0, 200], [0, 200]], "400 rows, and ours 40")],
)
def test_reason_names_swapped_classes_or_different_matrix_size(disabled_rendering, counts, expected):
    majority_replacement = (
        'model = "bow+logreg"\ncounts',
        'model = "majority"\ncounts',
    )  # which predicts real for every row
    assert (
        expected in run_claims(extra_toml=format_confusion_claim(counts), replacement=majority_replacement)["reason"][1]
    )


@pytest.mark.parametrize(("counts", "expected"), [([[25, 0], [0, 15]], True), ([[15, 5], [0, 20]], False)])
def test_reason_names_class_totals_only_if_they_differ(disabled_rendering, counts, expected):
    verdict, reason = run_claims(extra_toml=format_confusion_claim(counts)).select("verdict", "reason").row(1)
    assert verdict == "not reproduced"
    assert ("25 fake and 15 real rows, and the recipe's test set has 20 and 20" in reason) == expected


def test_language_mismatch_makes_comparison_provisional(disabled_rendering, capsys):
    speed_claim = format_comparison("bow+logreg", "trains faster than", "bert-tiny")
    path = Path(write_paper(extra_toml=f"max_tokens = 32\nepochs = 1\nfair = false\n{speed_claim}"))
    path.write_text(path.read_text().replace("bow+linear-svc", "bert-tiny"))
    claims = fnd.claims(path).table("claims")
    assert claims.filter("provisional")["claim"].to_list() == ["bow+logreg beats bert-tiny"]
    assert "does not seem to be in English" in capsys.readouterr().err


def test_summary_lists_leakage_and_failed_claims():
    summary = (fnd.claims(write_paper("50%", split_kind="replacement")).folder / "report.md").read_text().split("##")[0]
    expected = ("are also train rows", "Not supported: majority is close to", "printed as 50% and measured as 100.0%")
    assert [phrase for phrase in expected if phrase not in summary] == []


@pytest.mark.parametrize(
    ("low", "high", "matches_verdict", "closeness_verdict", "direction"),
    [
        (-0.009, 0.009, "supported", "supported", "inside"),
        (0.02, 0.05, "supported", "not supported", "svm is more accurate"),
        (-0.05, -0.02, "not supported", "not supported", "svm is less accurate"),
        (-0.005, 0.03, "supported", "inconclusive", "svm may be more accurate"),
        (-0.03, -0.005, "inconclusive", "inconclusive", "svm may be less accurate"),
        (-0.03, 0.03, "inconclusive", "inconclusive", "svm may be less or more accurate"),
    ],
)
def test_matches_is_one_sided_and_is_close_to_gives_the_direction(
    low, high, matches_verdict, closeness_verdict, direction
):
    difference = Interval((low + high) / 2, low, high)
    assert decide_non_inferiority(difference, 0.01)[0] == matches_verdict
    verdict, reason = decide_equivalence(difference, 0.01, "svm")
    assert verdict == closeness_verdict
    assert direction in reason


def test_better_model_matches_a_worse_one_but_not_the_reverse(disabled_rendering):
    comparisons = format_comparison("bow+logreg", "matches", "majority") + format_comparison(
        "majority", "matches", "bow+logreg"
    )
    assert run_claims(extra_toml=comparisons).select("claim", "measured", "verdict")[1:3].rows() == [
        ("bow+logreg matches majority", 0.5, "supported"),
        ("majority matches bow+logreg", -0.5, "not supported"),
    ]


def test_summary_counts_agreement_within_sampling_noise_separately():
    table_toml = 'columns = { A = "accuracy" }\nrows = { "bow+logreg" = ["100%"], majority = ["55%"] }'
    report = (fnd.claims(write_paper(replacement=(ACCURACY_TABLE_TOML, table_toml))).folder / "report.md").read_text()
    assert "2 reproduced (1 to the printed digits, 1 only within sampling noise)" in report


def test_each_caveat_is_attached_to_exactly_the_claims_that_it_affects():
    extra_toml = (
        format_comparison("bow+logreg", "beats", "majority", "fair")
        + format_comparison("bow+logreg", "predicts faster than", "bow+svm")
        + '[[caveat]]\ntext = "On the SVM."\nmodels = ["bow+svm"]\nclaims = ["beats"]'
    )
    path = Path(write_paper(extra_toml=extra_toml, split_kind="replacement"))
    path.write_text(path.read_text().replace("bow+linear-svc", "bow+svm"))
    run = fnd.claims(path)
    results = run.results.with_columns(other_load=(pl.col("model") == "majority").cast(pl.Float64))
    claims = RunAnalysis(replace(run, results=results)).create_tables()["claims.csv"]
    phrases = ("also train rows", "fnd's SVM solver", "busy machine", "On the SVM.")
    assert [
        (claim, [phrase for phrase in phrases if phrase in (caveats or "")])
        for claim, caveats in claims.select("claim", "caveats").rows()
    ] == [
        ("bow+logreg: accuracy", ["also train rows"]),
        ("bow+logreg beats majority", []),  # under fair
        ("bow+logreg predicts faster than bow+svm", ["fnd's SVM solver"]),
        ("bow+logreg beats majority", ["also train rows"]),
        ("bow+logreg beats bow+svm", ["also train rows", "On the SVM."]),
        ("majority is close to bow+logreg", ["also train rows"]),
        ("majority trains faster than bow+logreg", ["busy machine"]),
    ]
    assert re.search(r"Caveat \d: On the SVM\.", (run.folder / "report.md").read_text())


def test_reduced_budget_is_attached_to_exactly_the_claims_that_it_affects(disabled_rendering):
    extra_toml = (
        "fair = false\nwithout_gpu = { train_rows = 32, test_rows = 10, epochs = 1, max_tokens = 8 }\n"
        + format_comparison("bow+logreg", "trains faster than", "bert-tiny")
        + format_comparison("bow+logreg", "predicts faster than", "bert-tiny")
    )
    claims = run_claims(extra_toml=extra_toml, replacement=("bow+linear-svc", "bert-tiny"))
    reasons = dict(claims.select("claim", "reason").rows())
    train, test, epochs, tokens = phrases = ("of 160 train", "of 40 test", "had 1 of 3 epochs", "had 8 of 512 tokens")
    expected = {
        "bow+logreg beats bert-tiny": [train, test, epochs, tokens],
        "bow+logreg trains faster than bert-tiny": [train, epochs, tokens],
        "bow+logreg predicts faster than bert-tiny": [train, tokens],
        "bow+logreg beats majority": [train, test],
    }
    assert {claim: [phrase for phrase in phrases if phrase in reasons[claim]] for claim in expected} == expected


def test_imbalanced_recipe_runs_as_published_and_is_compared_by_accuracy(disabled_rendering):
    path = write_paper(extra_toml=format_comparison("bow+logreg", "beats", "majority", "fair"))
    corpus = pl.read_csv("corpus.csv")
    pl.concat([corpus.filter(label="real"), corpus.filter(label="fake").head(25)]).write_csv("corpus.csv")
    run = fnd.claims(path)
    assert run.results.select("selection_metric", "threshold").unique().rows() == [("accuracy", None)]
    accuracies = dict(run.results.filter(protocol="fair").select("model", "accuracy").rows())
    analysis = RunAnalysis(replace(run, record=run.record.model_copy(update={"metric": "macro_f1"})))
    assert float(analysis.claim_results[1].measured) == pytest.approx(
        accuracies["bow+logreg"] - accuracies["majority"], abs=1e-6
    )


def test_recipe_has_no_floor_of_optimizer_steps():
    plan, _ = plan_papers([load_paper(write_paper(replacement=("bow+linear-svc", "bert-tiny")))], None, True)
    assert {cell.model.parameters["min_steps"] for cell in plan.cells if cell.model.budget} == {0}
