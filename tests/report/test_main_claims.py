"""A report on papers opens with their main claims."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from paper_files import write_paper

import fnd
from fnd.analysis.run_analysis import RunAnalysis
from fnd.experiments.paper import load_paper
from fnd.report.sections.claims import build_claims_summary
from fnd.report.sections.main_claims import build_main_claims

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "reports" / "reference" / "claims"
MAIN_CLAIMS_TOML = """
[[main]]
text = "LR reaches 50%."
columns = ["accuracy"]

[[main]]
text = "LR is the best."
claims = ["beats"]

[[caveat]]
text = "The solver is not stated."
claims = ["values"]
"""


pytestmark = pytest.mark.usefixtures("disabled_rendering")


def test_main_claims_have_their_verdicts_and_the_overlap_of_their_split(inline_jobs):
    run = fnd.claims(write_paper("50%", MAIN_CLAIMS_TOML, "replacement"))
    heading, value_claim, value_evidence, comparison_claim, *_ = build_claims_summary(run.analysis)
    assert heading.text == "Main claims"
    assert value_claim.text == "paper: LR reaches 50%. Verdict: not reproduced."
    assert comparison_claim.text == "paper: LR is the best. Verdict: 1 supported and 1 inconclusive."
    assert value_evidence.items[0].startswith("BoW + LR, accuracy (Table 1): printed 50%, measured 100.0%")
    rows = run.splits.filter(split_id=run.record.papers[0].split_ids["main"]["published"])
    train_rows, test_rows = (rows.filter(part=part)["row"].to_list() for part in ("train", "test"))
    repeated_count = sum(row in train_rows for row in test_rows)
    assert f"{repeated_count} of {len(test_rows)} test rows" in value_evidence.items[1]
    assert [item for item in value_evidence.items if item.startswith("Caveat")] == ["Caveat: The solver is not stated."]


def test_arithmetic_only_gives_the_replayed_overlap_and_no_verdict():
    claim, evidence, *_ = build_main_claims(fnd.claims("karim", arithmetic_only=True).analysis)
    assert "99.81%" in claim.text
    assert "Verdict: not run" in claim.text
    assert "4,881 of 8,980 test rows (54.4%) are also train rows" in evidence.items[0]


def test_run_without_stored_main_claims_opens_with_those_of_the_builtin_file():
    run = fnd.read_run(REFERENCE_DIRECTORY)
    paper_runs = tuple(
        paper_run.model_copy(update={"paper": paper_run.paper.model_copy(update={"main": ()})})
        for paper_run in run.record.papers
        if paper_run.paper.name == "karim"
    )
    analysis = RunAnalysis(replace(run, record=run.record.model_copy(update={"papers": paper_runs})))
    value_claim, value_evidence, comparison_claim, comparison_evidence, *_ = build_main_claims(analysis)
    stored_claims = pl.read_csv(REFERENCE_DIRECTORY / "claims.csv").filter(paper="karim")
    stored_value = stored_claims.filter(claim="bow+svm: accuracy (svm)").row(0, named=True)
    assert value_claim.text.endswith(f"99.81% accuracy on ISOT. Verdict: {stored_value['verdict']}.")
    assert f"printed 99.81%, measured {stored_value['shown']}" in value_evidence.items[0]
    assert comparison_claim.text.startswith("karim: The SVM comes close to BERT.")
    assert [item.split()[0] for item in comparison_evidence.items[:3]] == ["BoW", "TF-IDF", "Overlap"]
    assert " ".join(comparison_evidence.items).count("Measured under fair.") == 1


def test_arithmetic_slips_follow_the_other_findings(inline_jobs):
    check_toml = '[[arithmetic]]\nplace = "P"\nclaim = "Sum"\ncheck = "sum"\nparts = [1, 1]\ntotal = 3'
    _, findings, *_ = build_claims_summary(fnd.claims(write_paper("50%", check_toml)).analysis)
    assert [item.split(":")[0] for item in findings.items][-2:] == ["Not reproduced, for example", "Inconsistent"]


@pytest.mark.parametrize("selector", ['columns = ["F1"]', 'claims = ["scaling"]', 'models = ["unknown"]'])
def test_main_claim_that_selects_nothing_is_refused(selector):
    with pytest.raises(fnd.InputError, match=r"main\[1\]: it selects no claim"):
        load_paper(write_paper(extra_toml=f'[[main]]\ntext = "A claim."\n{selector}'))
