"""Models that build on the fits of other models."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from bench_helpers import create_cell, get_predictions, run_bench, write_signal_corpus

import fnd
from fnd.extensions import MODEL_FACTORIES, FitResult, Model, ModelFactory, ModelTraits
from fnd.models.base import Predictions
from fnd.models.classical.model import ClassicalModel
from fnd.models.decision import apply_decision_rule
from fnd.runner.executors.local import _group_concurrent_tasks
from fnd.runner.job import JobRunner
from fnd.runner.planning.plan import Cell
from fnd.runner.tasks import group_cells_into_tasks
from fnd.storage.merge import merge_runs

WRAPPER_SECONDS = 100


class WrapperModel(Model):
    """Predicts as its stage does."""

    def fit(self, train, valid, context):
        (self.stage,) = context.stages
        return FitResult(train_seconds=WRAPPER_SECONDS)

    def predict(self, texts):
        return apply_decision_rule(self.stage.decision_rule, self.stage.model.predict(texts))

    def get_details(self):
        return {"stored_fit_count": len(list(Path("run").rglob("fit.json")))}


class WrapperFactory(ModelFactory):
    name, description, traits = "wrapper", "another model", ModelTraits(can_save=False)

    def matches_name(self, like):
        return like.startswith(("wrapper:", "other-wrapper:"))

    def list_stages(self, spec):
        return [spec.like.partition(":")[2]]

    def create_model(self, spec, context):
        return WrapperModel()


@pytest.fixture(autouse=True)
def _wrapper_factory(monkeypatch):
    monkeypatch.setattr(
        "fnd.models.registry.MODEL_FACTORIES",
        {**MODEL_FACTORIES, "wrapper": WrapperFactory(), "costly": CostlyFactory()},
    )
    monkeypatch.setattr("fnd.api.bench.write_report", lambda run, *_, **__: run)
    monkeypatch.setattr("fnd.api.bench.add_report_data", lambda run, *_, **__: run)


@pytest.fixture
def fitted_estimators(monkeypatch):
    estimators, original_fit = [], ClassicalModel.fit

    def record_fit(self, *arguments):
        estimators.append(self.estimator)
        return original_fit(self, *arguments)

    monkeypatch.setattr(ClassicalModel, "fit", record_fit)
    return estimators


@pytest.mark.parametrize("stage_names", [["bow+pac"], []])
def test_stage_is_fitted_once_and_charged_to_each_dependent(inline_jobs, fitted_estimators, stage_names):
    names = ["wrapper:wrapper:bow+pac", "wrapper:bow+pac", "other-wrapper:bow+pac", *stage_names]
    run = run_bench(*names, accuracy_only=False, out="run")
    assert len(fitted_estimators) == 1
    assert not Path("run/checkpoints").exists()
    nested_seconds, first_seconds, second_seconds, *stage_seconds = run.results["train_seconds"]
    assert nested_seconds == pytest.approx(first_seconds + WRAPPER_SECONDS, abs=0.05)
    for seconds in (second_seconds, *(seconds + WRAPPER_SECONDS for seconds in stage_seconds)):
        assert seconds == pytest.approx(first_seconds, abs=0.05)
    expected_predictions = get_predictions(run_bench("bow+pac"))
    assert all(get_predictions(run, index) == expected_predictions for index in range(len(names)))


def test_only_a_cascade_is_charged_the_validation_predictions_of_its_stages(inline_jobs, monkeypatch):
    monkeypatch.setattr("fnd.runner.fitting.perf_counter", itertools.count(0, 1_000).__next__)
    run = run_bench("cascade:bow+pac,bow+nb", "wrapper:bow+nb", accuracy_only=False)
    seconds_by_model = dict(run.results.select("model", "train_seconds").rows())
    assert seconds_by_model["cascade:bow+pac,bow+nb"] // 1_000 == 2
    assert seconds_by_model["wrapper:bow+nb"] < 1_000


def test_stage_name_means_the_tuned_model_of_the_run_with_its_rule(inline_jobs, fitted_estimators):
    tuned_model = {"name": "tuned", "like": "tfidf+logreg", "grid": {"C": [1e-3, 1e-2]}}
    run = run_bench("wrapper:tuned", tuned_model, datasets=write_signal_corpus(380, 40))
    assert len(fitted_estimators) == 2
    assert run.results["threshold"][1] is not None
    assert get_predictions(run) == get_predictions(run, 1)


def test_stored_fits_do_not_accumulate(inline_jobs):
    run = run_bench("wrapper:bow+pac", "bow+pac", seeds=3, out="run")
    counts = [json.loads(text).get("stored_fit_count") for text in run.details["json"]]
    assert counts == [1, None] * 3


class CostlyModel(Model):
    def fit(self, train, valid, context):
        with Path("fits.log").open("a") as file:
            file.write("fit\n")
        np.ones(200 * 10**6, np.uint8)

    def predict(self, texts):
        return Predictions(np.zeros(len(texts), int))


class CostlyFactory(ModelFactory):
    name, description = "costly", "a model that allocates 200 MB"

    def list_preloaded_modules(self, spec):
        return [__name__]

    def create_model(self, spec, context):
        return CostlyModel()


def test_dependent_is_charged_the_time_and_peak_memory_of_its_stage_in_another_process():
    run = run_bench("wrapper:costly", "costly", accuracy_only=False)
    assert Path("fits.log").read_text() == "fit\n"
    assert run.results["peak_memory_mb"].to_list() == pytest.approx([200, 200], abs=20)
    assert run.results["train_seconds"][0] > WRAPPER_SECONDS + run.results["train_seconds"][1] - 1e-9


@pytest.mark.parametrize("stage_names", [["bow+pac"], []])
def test_failed_stage_is_named_in_the_reason_and_is_not_fitted_again(inline_jobs, monkeypatch, stage_names):
    attempts = []
    monkeypatch.setattr(ClassicalModel, "fit", lambda *_: attempts.append(1) or 1 / 0)
    results = run_bench("wrapper:bow+pac", *stage_names).results
    assert results.select("status", "reason").row(0) == (
        "failed",
        "Its stage bow+pac failed. ZeroDivisionError: division by zero",
    )
    assert len(attempts) == 1


def test_skipped_stage_skips_its_dependent(inline_jobs):
    status, reason = run_bench("wrapper:word2vec+nb", "majority").results.select("status", "reason").row(0)
    assert status == "skipped"
    assert reason.startswith("Its stage word2vec+nb was skipped. multinomial naive Bayes needs counts")


@pytest.mark.parametrize(
    ("model", "message"),
    [("wrapper:bret", "Unknown model 'bret'"), ({"name": "loop", "like": "wrapper:loop"}, "loop is a stage of itself")],
)
def test_invalid_stage_is_rejected(model, message):
    with pytest.raises(fnd.InputError, match=message):
        run_bench(model)


def test_interrupted_run_keeps_the_stage_without_a_pickle_and_reuses_it(inline_jobs, fitted_estimators, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    models = ("bow+pac", "wrapper:bow+pac", "tfidf+pac")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(WrapperModel, "fit", raise_interrupt)
        run_bench(*models, out="run")
    assert [path.name for path in Path("run/checkpoints/shared").iterdir()] == ["fits"]
    assert run_bench(*models, out="run").results["status"].to_list() == ["ok"] * 3
    assert len(fitted_estimators) == 2
    assert not Path("run/checkpoints").exists()


@pytest.mark.parametrize(("damaged_pattern", "expected_fit_count"), [(None, 1), ("fit.json", 2), ("*.safetensors", 2)])
def test_failed_dependent_keeps_its_stage_which_is_fitted_again_only_if_damaged(
    inline_jobs, fitted_estimators, monkeypatch, damaged_pattern, expected_fit_count
):
    models = ("bow+pac", "wrapper:bow+pac")
    with monkeypatch.context() as patch:
        patch.setattr(WrapperModel, "fit", lambda *_: 1 / 0)
        assert run_bench(*models, out="run").results["status"].to_list() == ["ok", "failed"]
    if damaged_pattern:
        next(Path("run/checkpoints").rglob(damaged_pattern)).write_text("{")
    assert run_bench(*models, out="run").results["status"].to_list() == ["ok", "ok"]
    assert len(fitted_estimators) == expected_fit_count
    assert not Path("run/checkpoints").exists()


def test_stage_that_one_model_needs_twice_is_fitted_once(inline_jobs, fitted_estimators, monkeypatch):
    monkeypatch.setattr(WrapperFactory, "list_stages", lambda self, spec: ["bow+pac", "bow+pac"])
    monkeypatch.setattr(WrapperModel, "fit", lambda self, *arguments: setattr(self, "stage", arguments[-1].stages[1]))
    assert run_bench("wrapper:bow+pac").results["status"].to_list() == ["ok"]
    assert len(fitted_estimators) == 1


@pytest.mark.parametrize(("is_deterministic", "expected_code"), [(True, "accuracy_only"), (False, "stage_refitted")])
def test_refitted_stage_is_marked_if_it_differs_from_its_cell(
    inline_jobs, monkeypatch, is_deterministic, expected_code
):
    run_bench("bow+pac", out="run")
    if not is_deterministic:
        original_fit = ClassicalModel.fit
        monkeypatch.setattr(
            ClassicalModel,
            "fit",
            lambda self, train, *rest: original_fit(self, replace(train, labels=1 - train.labels), *rest),
        )
    results = run_bench("bow+pac", "wrapper:bow+pac", out="run").results
    assert results["reason_code"].to_list() == ["accuracy_only", expected_code]


def test_runs_merge_only_if_the_stages_of_a_model_have_the_same_settings(inline_jobs):
    runs = [run_bench("wrapper:bow+pac", **settings) for settings in ({}, {"seeds": 2}, {"language": "es"})]
    assert merge_runs(runs[:2]).results["seed"].to_list() == [0, 1]
    with pytest.raises(fnd.InputError, match=r"differ in stages\.0\.features\.cleaning\.language\."):
        merge_runs(runs)


def test_job_without_shared_files_fits_its_stages(sample_split, fitted_estimators):
    """This is the job that a Dask worker gets."""
    cell = create_staged_cell("bow+pac", sample_split)
    job, runner = group_cells_into_tasks([cell], gpu_device=None)[0].create_job(None), JobRunner()
    for factory, specs in job.list_preparations():
        runner.prepare_process(factory, specs)
    (output,) = runner.run_job(job)
    assert len(fitted_estimators) == 1
    assert output.measurements.train_seconds > WRAPPER_SECONDS


def create_staged_cell(stage_name, split, seed=0) -> Cell:
    cell = create_cell(f"wrapper:{stage_name}", split, seed)
    return replace(cell, model=cell.model.model_copy(update={"stages": (create_cell(stage_name, split).model,)}))


def test_untimed_stage_of_a_timed_cell_is_timed(sample_split):
    cells = [create_staged_cell("bow+pac", sample_split), replace(create_cell("bow+pac", sample_split), is_timed=False)]
    tasks = group_cells_into_tasks(cells, gpu_device=None)
    assert [(task.first_cell.model.name, task.is_timed) for task in tasks] == [
        ("bow+pac", True),
        ("wrapper:bow+pac", True),
    ]


def test_stages_keep_all_gpus_busy_and_precede_their_dependents(sample_split):
    cells = [
        create("bert-tiny", sample_split, seed) for seed in range(3) for create in (create_staged_cell, create_cell)
    ]
    groups = _group_concurrent_tasks(group_cells_into_tasks(cells, gpu_device="cuda"), gpu_count=2)
    assert [[(task.first_cell.model.name, task.first_cell.seed) for task in group] for group in groups] == [
        [("bert-tiny", 0), ("bert-tiny", 1)],
        [("wrapper:bert-tiny", 0), ("wrapper:bert-tiny", 1)],
        [("bert-tiny", 2)],
        [("wrapper:bert-tiny", 2)],
    ]


def test_pooled_stage_runs_before_its_dependent(sample_split):
    cells = [create_staged_cell("bow+pac", sample_split), create_cell("bow+pac", sample_split)]
    tasks = group_cells_into_tasks([replace(cell, is_timed=False) for cell in cells], gpu_device=None)
    groups = _group_concurrent_tasks(tasks, gpu_count=0)
    assert [group[0].first_cell.model.name for group in groups] == ["bow+pac", "wrapper:bow+pac"]
