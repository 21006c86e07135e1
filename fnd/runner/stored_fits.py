"""A stage's fit on disk, from the job that fits it until the last job that builds on it has ended.

The files of a model that `can_save` outlast an interrupted run, so reading them runs no code. Any other is pickled.
"""

import pickle
import shutil
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from fnd.config import StrictModel
from fnd.file_utils import sync_file, write_atomically
from fnd.logging_utils import logger
from fnd.models.base import FitResult, FittedStage, Predictions
from fnd.models.decision import DecisionRule
from fnd.models.factory import ModelFactory
from fnd.runner.costs import CostMeter, Costs

if TYPE_CHECKING:
    from fnd.runner.job import Job

_RECORD_FILE_NAME, _PREDICTIONS_FILE_NAME, _MODEL_NAME = "fit.json", "valid_predictions.npz", "model"


class _FitRecord(StrictModel):
    """Written last, so that a directory that has it is complete."""

    model_config = StrictModel.model_config | {"ser_json_inf_nan": "constants"}

    is_timed: bool
    costs: Costs
    fit_result: FitResult
    decision_rule: DecisionRule | None
    details: dict[str, Any]
    grid_point: dict[str, Any]
    validation_seconds: float


_FitRecord.model_rebuild()  # with this module's names, since that of `FitResult` cannot import `DecisionRule`


def store_fit(job: Job, stage: FittedStage, costs: Costs) -> None:
    """Write the fit of `job` for later jobs. If that fails, they fit it again."""
    assert job.fit_directory
    directory = job.fit_directory.path
    shutil.rmtree(directory, ignore_errors=True)
    try:
        directory.mkdir(parents=True)
        if job.can_save:
            (directory / _MODEL_NAME).mkdir()
            stage.model.save(directory / _MODEL_NAME)
        else:
            (directory / _MODEL_NAME).write_bytes(cloudpickle.dumps(stage.model))
        arrays = {name: array for name, array in vars(stage.valid_predictions).items() if array is not None}
        np.savez(directory / _PREDICTIONS_FILE_NAME, **arrays)
        for path in directory.rglob("*"):
            if path.is_file():
                sync_file(path)
        record = _FitRecord(
            is_timed=job.is_timed,
            costs=costs,
            fit_result=stage.fit_result,
            decision_rule=stage.decision_rule,
            details=stage.details,
            grid_point=stage.grid_point,
            validation_seconds=stage.validation_seconds,
        )
        with write_atomically(directory / _RECORD_FILE_NAME) as path:
            path.write_text(record.model_dump_json(), encoding="utf-8")
    except Exception as error:  # a full disk, or a pickling hook, which may raise any exception
        shutil.rmtree(directory, ignore_errors=True)
        logger.warning(f"  {stage.spec.name} could not be stored ({error}), so models that build on it fit it again.")


def load_fit(job: Job, factory: ModelFactory, meter: CostMeter) -> FittedStage | None:
    """Return the stored fit of `job`, and charge its costs to `meter`. Return None if there is none that it can use."""
    if not (job.fit_directory and (record_path := job.fit_directory.path / _RECORD_FILE_NAME).exists()):
        return None
    assert job.spec
    try:
        record = _FitRecord.model_validate_json(record_path.read_bytes())
        if job.is_timed and not record.is_timed:
            return None
        meter.charge_memory(record.costs)  # before the model takes memory, which these costs include
        with meter.pause_measurement():
            stage = _read_stage(job, factory, record)
    except Exception as error:  # each library has its own exception types for a damaged file
        logger.warning(f"  The stored fit of {job.spec.name} could not be loaded ({error}), so it is fitted again.")
        return None
    with meter.measure_time():
        meter.charge_time(record.costs)
    return stage


def _read_stage(job: Job, factory: ModelFactory, record: _FitRecord) -> FittedStage:
    assert job.spec and job.fit_directory
    model_path = job.fit_directory.path / _MODEL_NAME
    model = (
        factory.load_model(job.spec, model_path, job.context) if job.can_save else pickle.loads(model_path.read_bytes())
    )
    with np.load(job.fit_directory.path / _PREDICTIONS_FILE_NAME) as arrays:
        predictions = Predictions(**arrays)
    return FittedStage(
        job.spec,
        model,
        predictions,
        record.decision_rule,
        record.fit_result,
        record.costs.seconds,
        record.details,
        record.grid_point,
        record.validation_seconds,
    )
