"""Fitting the model of a job: first its stages, then each point of its grid."""

import json
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from fnd.errors import UnavailableError
from fnd.metrics.selection import ValidationScore
from fnd.models.base import (
    FitContext,
    FitResult,
    FittedStage,
    Model,
    Predictions,
    compute_validated_predictions,
)
from fnd.models.decision import (
    DecisionRule,
    ImbalancedFitContext,
    apply_decision_rule,
    compute_class_weights,
    tune_decision_rule,
)
from fnd.models.factory import ModelFactory
from fnd.runner.costs import CostMeter
from fnd.runner.shared_work import StoredWork
from fnd.runner.stored_fits import load_fit, store_fit
from fnd.storage.codes import Status, describe_stage_failure

if TYPE_CHECKING:
    from fnd.runner.job import Job


class StageError(Exception):
    """The fit of a stage raised the exception that is this one's cause."""


@dataclass(frozen=True)
class Fit:
    """A fitted point of a grid. `shared_work` must be closed before the model is timed."""

    grid_point: dict[str, Any]
    model: Model
    fit_result: FitResult
    valid_predictions: Predictions
    decision_rule: DecisionRule | None
    stages: tuple[FittedStage, ...]
    shared_work: StoredWork
    validation_seconds: float  # 0 if the validation predictions were charged

    def convert_to_stage(self, job: Job, train_seconds: float) -> FittedStage:
        """Return this fit of `job` as a dependent model receives it."""
        assert job.spec
        return FittedStage(
            job.spec,
            self.model,
            self.valid_predictions,
            self.decision_rule,
            self.fit_result,
            train_seconds,
            read_details(self.model),
            self.grid_point,
            self.validation_seconds,
        )


def fit_model(job: Job, factories: Mapping[str, ModelFactory], meter: CostMeter) -> Fit:
    """Return the best candidate on the validation rows. The stages, all fits, tuning and selection go on `meter`.

    Args:
        job: Its test sets are not used.
        factories: The prepared factories of the job and its stages, by name.
        meter: Not running.
    """
    if job.candidates[0][0] and not job.valid.texts:
        raise ValueError("A grid is searched on validation rows, and this split has none.")
    stages = tuple(
        _obtain_stage(
            replace(stage_job, checkpoint_directory=_get_checkpoint_path(job, f"stage-{index}")), factories, meter
        )
        for index, stage_job in enumerate(job.stages)
    )
    best_fit, best_score = None, None
    for index in range(len(job.candidates)):
        fit, score = _fit_candidate(job, index, factories[job.factory.name], stages, meter), ValidationScore(0)
        if fit.grid_point:
            context = FitContext(job.context.label_schema, job.metric)
            score = ValidationScore(context.compute_validation_score(job.valid.labels, fit.valid_predictions) or 0)
        if score.is_better_than(best_score):
            best_fit, best_score = fit, score
        del fit  # so that at most two candidates are in memory
    assert best_fit
    if best_fit.fit_result.uses_stage_predictions:
        meter.seconds += sum(stage.validation_seconds for stage in stages)
    declared_grid = job.spec.grid if job.spec else {}
    stage_point = {key: value for stage in stages for key, value in stage.grid_point.items() if key in declared_grid}
    return replace(best_fit, grid_point=stage_point | best_fit.grid_point)


def read_details(model: Model) -> dict[str, Any]:
    """Return `Model.get_details` as plain JSON data."""
    details: dict[str, Any] = json.loads(json.dumps(model.get_details(), default=str))
    return details


def _get_checkpoint_path(job: Job, name: str) -> Path | None:
    return job.checkpoint_directory and job.checkpoint_directory / name


def _fit_candidate(
    job: Job, index: int, factory: ModelFactory, stages: tuple[FittedStage, ...], meter: CostMeter
) -> Fit:
    (grid_point, spec), label_schema = job.candidates[index], job.context.label_schema
    shared_work = StoredWork(job.work_directories[index] if job.work_directories else None, meter)
    class_weights = compute_class_weights(job.train.labels, label_schema.class_count) if job.handles_imbalance else None
    context = (ImbalancedFitContext if job.handles_imbalance else FitContext)(
        label_schema,
        job.metric,
        _get_checkpoint_path(job, f"{index}.pt"),
        job.checkpoint_interval,
        class_weights=class_weights,
        stages=stages,
        shared_work=shared_work,
    )
    model, earlier_seconds = factory.create_model(spec, job.context), meter.seconds
    with meter.measure_time():
        fit_result = model.fit(job.train, job.valid, context) or FitResult()
    if fit_result.train_seconds is not None:
        meter.seconds = earlier_seconds + fit_result.train_seconds
    is_validation_charged, start_time = bool(grid_point) or job.handles_imbalance, perf_counter()
    with meter.measure_time() if is_validation_charged else nullcontext():
        predictions = compute_validated_predictions(model, job.valid.texts, label_schema.class_count)
        rule = fit_result.decision_rule
        if job.handles_imbalance:
            rule = tune_decision_rule(label_schema, job.metric, job.valid.labels, predictions)
        predictions = apply_decision_rule(rule, predictions)
    validation_seconds = 0.0 if is_validation_charged else perf_counter() - start_time
    return Fit(grid_point, model, fit_result, predictions, rule, stages, shared_work, validation_seconds)


def _obtain_stage(job: Job, factories: Mapping[str, ModelFactory], meter: CostMeter) -> FittedStage:
    """Load the stored fit of `job`, or else fit it. Either way, `meter` is charged the costs of the fit."""
    assert job.spec
    if stored_stage := load_fit(job, factories[job.factory.name], meter):
        return stored_stage
    try:
        with meter.measure_time():
            fit, costs = meter.measure_part(
                lambda stage_meter: fit_model(job, factories, stage_meter), job.context.device
            )
    except UnavailableError as error:
        raise UnavailableError(describe_stage_failure(job.spec.name, Status.SKIPPED, str(error))) from error
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise StageError(describe_stage_failure(job.spec.name, Status.FAILED, reason)) from error
    with meter.pause_measurement(), closing(fit.shared_work):
        stage = fit.convert_to_stage(job, costs.seconds)
        if job.must_store_fit:
            store_fit(job, stage, costs)
    return stage
