"""Checks of a paper's printed figures against each other."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from paper_files import ACCURACY_TABLE_TOML, format_confusion_claim, write_paper

import fnd
from fnd.analysis.claims.arithmetic import evaluate_arithmetic
from fnd.analysis.claims.base import PrintedValue
from fnd.config import list_builtin_files
from fnd.experiments.paper import load_paper

pytestmark = pytest.mark.usefixtures("inline_jobs")


@pytest.mark.parametrize(("average", "expected"), [("macro", []), ("fake", ["inconsistent"])])
def test_f1_check_applies_to_per_class_scores_only(average, expected):
    columns_toml = f'columns = {{ P = "precision:{average}", R = "recall:{average}", F = "f1:{average}" }}\n'
    path = write_paper(
        replacement=(ACCURACY_TABLE_TOML, columns_toml + 'rows = { "bow+logreg" = ["77.5%", "75.0%", "74.4%"] }')
    )
    assert [claim_result.verdict for claim_result in evaluate_arithmetic(load_paper(path))] == expected


@pytest.mark.parametrize(("value", "expected"), [(0.93314, False), (0.93315, True), (0.93329, True), (0.9333, False)])
def test_printed_value_accepts_rounding_and_truncation(value, expected):
    assert PrintedValue("93.32%").overlaps_range(value, value) == expected
    assert PrintedValue(".9332").overlaps_range(value, value) == expected


def test_arithmetic_verdicts_of_builtin_papers_match_expected_values():
    claim_results = {
        claim_result.claim: claim_result
        for name in ("karim", "gupta")
        for claim_result in evaluate_arithmetic(load_paper(name))
    }
    expected = {
        "BERT's confusion matrix gives its accuracy": ("99.71%", "inconsistent"),
        "BERT's accuracy is the same in both places": ("0.999889", "consistent"),
        "PAC's confusion matrix gives its accuracy": ("99.59%", "consistent"),
        "PAC's confusion matrix gives its F1": ("99.56%", "consistent"),
        "The linear TF-IDF row's precision, recall and F1 are scores of one class": ("0.9952", "inconsistent"),
        "tfidf+pac: F1 follows from precision and recall": ("99.56%", "consistent"),
        "PAC's confusion matrix has as many real rows as the test set of the appendix's split": (
            "4,311",
            "inconsistent",
        ),
        "PAC leads on every measure, so on precision": ("99.35%", "inconsistent"),
        "The split has the printed number of real train rows": ("17,121", "consistent"),
        "The split has the printed number of real test rows": ("4,356", "consistent"),
    }
    assert {claim: (claim_results[claim].shown, claim_results[claim].verdict) for claim in expected} == expected
    assert "4,881 of the 8,980 test rows" in claim_results["The split has the printed number of real test rows"].reason


def test_arithmetic_only_runs_no_job_and_writes_a_report_per_paper(cli, inline_jobs):
    assert cli("claims", "--arithmetic-only", "--out", "out")[0] == 0
    assert set(pl.read_csv("out/claims.csv")["kind"]) == {"arithmetic"}
    assert inline_jobs == []
    assert {path.parent.name for path in Path("out/papers").glob("*/report.pdf")} == set(list_builtin_files("paper"))
    assert "gupta" not in Path("out/papers/karim/report.md").read_text()


@pytest.mark.parametrize(
    ("counts", "verdict"), [([[20, 0], [0, 20]], "consistent"), ([[18, 2], [0, 20]], "inconsistent")]
)
def test_confusion_matrix_is_checked_against_printed_accuracy(counts, verdict):
    paper = load_paper(write_paper(extra_toml=format_confusion_claim(counts)))
    assert [claim_result.verdict for claim_result in evaluate_arithmetic(paper)] == [verdict]


def list_feasible_real_row_counts(printed_texts, test_row_count):
    """Return each count of real test rows for which a confusion matrix gives the accuracy, precision, recall and F1."""
    real_counts, false_negatives, false_positives = np.ogrid[4150:4400, :160, :220]
    true_positives, error_counts = real_counts - false_negatives, false_negatives + false_positives
    scores = (
        1 - error_counts / test_row_count,
        true_positives / (true_positives + false_positives),
        true_positives / real_counts,
        2 * true_positives / (2 * true_positives + error_counts),
    )
    is_feasible = True
    for text, values in zip(printed_texts, scores, strict=True):
        low, high = PrintedValue(text).bounds
        is_feasible = is_feasible & (low <= values) & (values < high)
    return set(real_counts.ravel()[is_feasible.any(axis=(1, 2))].tolist())


def test_gupta_caveat_follows_from_the_printed_figures():
    rows = load_paper("gupta").values[0].rows
    counts = {name: list_feasible_real_row_counts(printed_texts, 8_980) for name, printed_texts in rows.items()}
    assert [name for name in counts if 4_311 in counts[name]] == ["tfidf+nb", "tfidf+logreg", "tfidf+linear-svc"]
    assert 4_230 in counts["tfidf+pac"]
    assert counts["tfidf+pac"].isdisjoint(counts["tfidf+nb"] | counts["tfidf+logreg"])


def test_arithmetic_only_reports_paper_without_checks(cli):
    exit_status, stdout, _ = cli("claims", write_paper(), "--arithmetic-only", "--out", "out")
    assert exit_status == 0
    assert "No claim can be checked" in stdout
    assert fnd.read_run("out").table("claims").is_empty()


def test_inconsistent_sum_is_reported_with_printed_total():
    report_path = fnd.claims("shamim", arithmetic_only=True).folder / "report.md"
    assert "170 + 530 = 700. The paper prints 800." in report_path.read_text()
