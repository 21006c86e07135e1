"""The score tables, and the calibration section."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from factories import create_imbalanced_corpus, create_scripted_run, create_simulated_run

import fnd
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.sections.calibration import build_calibration_section
from fnd.report.tables import create_model_entry, create_score_table


def test_bold_agrees_with_the_verdict_however_many_models_ran():
    # 7 discordant rows give p = 0.016, which a correction for 4 or more comparisons would not reject.
    error_indices = {"bert-base": (), **{f"model{index}": range(index, index + 7) for index in range(5)}}
    analysis = RunAnalysis(create_scripted_run(error_indices))
    table = create_score_table(analysis, analysis.evaluations[0])
    assert analysis.verdicts[0].outcome == "transformer better"
    assert [row[0].identifier for row in table.entries if row[1].is_bold] == ["bert-base"]


@pytest.mark.parametrize(
    ("step_count", "expected_notes"), [(406, ["406 steps", "3 epochs or more"]), (1200, ["3 epochs", "3 epochs"])]
)
def test_note_gives_the_steps_of_an_extended_fit(step_count, expected_notes):
    (result,) = RunAnalysis(create_scripted_run({"bert-base": ()}, 100)).evaluations[0].model_results
    spec = result.spec.model_copy(update={"parameters": {"min_steps": 400}})
    result = replace(result, spec=spec, cells=result.cells.with_columns(train_steps=step_count))
    notes = [create_model_entry(result, include_steps).note for include_steps in (True, False)]
    assert [note.split(", ")[0] for note in notes] == expected_notes


def test_table_of_six_classes_shows_the_mean_f1_once():
    analysis = RunAnalysis(fnd.read_run(Path(__file__).parents[2] / "reports" / "h100" / "liar6"))
    columns = create_score_table(analysis, analysis.evaluations[0]).columns
    assert columns == ["Model", "Accuracy", "Precision", "Recall", "Macro-F1", "ROC-AUC"]


def create_analysis(score_types):
    """Return the analysis of models that give a probability of 0.8 to the true class."""
    predictors = dict.fromkeys(score_types, lambda part, _: np.where(part["label"], 0.8, 0.2))
    return RunAnalysis(create_simulated_run(create_imbalanced_corpus(200, 100), predictors, score_types=score_types))


def test_calibration_covers_only_models_with_probabilities():
    analysis = create_analysis({"bert-base": "probability", "bow+svm": "margin", "bow+pac": None})
    *_, table, figure = build_calibration_section(analysis)
    assert [[entry.text for entry in row] for row in table.entries] == [["BERT-base", "0.200", "0.040"]]
    assert figure.name == "reliability-made-fair"
    (row,) = analysis.create_tables()["calibration.csv"].select("ece", "brier").rows()
    assert row == pytest.approx((0.2, 0.04))


def test_calibration_section_is_omitted_if_only_a_baseline_has_probabilities():
    assert list(build_calibration_section(create_analysis({"bow+svm": "margin", "majority": "probability"}))) == []
