"""The report's statements on class weights and tuned thresholds."""

import json
from dataclasses import replace

import polars as pl
import pytest
from factories import create_imbalanced_corpus, create_predictor, create_simulated_run

from fnd.analysis.run_analysis import RunAnalysis
from fnd.models.decision import DecisionRule
from fnd.report.document import Paragraph
from fnd.report.sections.calibration import build_calibration_section
from fnd.report.sections.method import build_method_section


@pytest.fixture(scope="module")
def untuned_run():
    predictors = dict.fromkeys(("bow+logreg", "bow+pac", "bert-base", "majority"), create_predictor(0.8))
    return create_simulated_run(create_imbalanced_corpus(500, 50), predictors, score_types={"bow+pac": "margin"})


def add_rules(run, thresholds):
    tuned_ids = run.results.filter(pl.col("model").is_in(thresholds))["cell_id"].to_list()
    document = json.dumps({"decision_rule": DecisionRule(offsets=(0, 1)).model_dump()})
    documents = pl.when(pl.col("cell_id").is_in(tuned_ids)).then(pl.lit(document)).otherwise("json")
    threshold = pl.col("model").replace_strict(thresholds, default=None, return_dtype=pl.Float64)
    return replace(
        run, details=run.details.with_columns(json=documents), results=run.results.with_columns(threshold=threshold)
    )


def get_text(build_section, run):
    return " ".join(block.text for block in build_section(RunAnalysis(run)) if isinstance(block, Paragraph))


def test_report_names_the_models_with_weights_and_thresholds(untuned_run):
    run = add_rules(untuned_run, {"bow+logreg": 0.25, "bow+pac": -0.5})
    assert (
        "were used for BoW + LR. A threshold was tuned on the validation rows for BoW + LR and BoW + PAC. Fake is "
        "predicted above a probability of 0.250 for BoW + LR and a score of −0.500 for BoW + PAC."
    ) in get_text(build_method_section, run)
    assert get_text(build_calibration_section, run).endswith("They were used for BoW + LR on made.")


def test_rule_without_a_threshold_is_described_as_offsets(untuned_run):
    text = get_text(build_method_section, add_rules(untuned_run, {"bert-base": None}))
    assert "were used for BERT-base. An offset for each class was tuned" in text


@pytest.mark.parametrize("build_section", [build_method_section, build_calibration_section])
def test_run_without_rules_mentions_no_weights(untuned_run, build_section):
    assert "Class weights" not in get_text(build_section, untuned_run)
