"""A job: one fit in a worker process, then predictions and costs on each test set. It is never given a test label."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fnd.metrics.base import Metric
from fnd.metrics.calibration import infer_score_type
from fnd.models.base import Examples, InferenceVariant, Predictions, compute_validated_predictions
from fnd.models.decision import DecisionRule, add_decision_rule, apply_decision_rule
from fnd.models.factory import ModelContext, ModelFactory
from fnd.models.spec import ModelSpec
from fnd.runner.costs import CostMeter, Costs
from fnd.runner.fitting import Fit, fit_model, read_details
from fnd.runner.profiling import (
    BATCH_TEXT_COUNT,
    LoadMonitor,
    measure_latencies_ms,
    measure_throughput,
    time_reference_workload,
)
from fnd.runner.shared_work import SharedDirectory
from fnd.runner.stored_fits import store_fit
from fnd.storage.cell_record import Measurements

_COLUMN_PREFIXES = {"cpu": "cpu", "cuda": "gpu", "mps": "gpu"}


@dataclass(frozen=True)
class Job:
    """A worker's input for one fit. Cells that differ only in their test rows, as under `cross`, share one.

    Attributes:
        candidates: Each point of the grid with its model. Without a grid, there is one empty point.
        metric: Selects among the candidates, and within a fit.
        save_directory: Where to save the fitted model, if anywhere.
        handles_imbalance: Whether each candidate gets class weights, and a rule that is tuned on the validation rows.
        unprofiled_indices: The indices of the `test_sets` on which inference is not timed, even if `is_timed`.
        spec: The model, with its grid. A job that is or has a stage needs it.
        can_save: The trait of `spec`.
        stages: A job without test sets for each stage. It runs only if its `fit_directory` has no fit.
        fit_directory: For the fit, as a stage of other jobs.
        work_directories: For each candidate, the directory of its `FitContext.shared_work`, if any.
    """

    factory: ModelFactory
    candidates: Sequence[tuple[dict[str, Any], ModelSpec]]
    context: ModelContext
    metric: Metric
    is_timed: bool
    train: Examples
    valid: Examples
    test_sets: tuple[Sequence[str], ...]
    checkpoint_directory: Path | None = None
    checkpoint_interval: float = 0
    save_directory: Path | None = None
    handles_imbalance: bool = False
    unprofiled_indices: frozenset[int] = frozenset()
    spec: ModelSpec | None = None
    can_save: bool = False
    stages: tuple[Job, ...] = ()
    fit_directory: SharedDirectory | None = None
    work_directories: Sequence[SharedDirectory | None] = ()

    @property
    def must_store_fit(self) -> bool:
        """Whether a later job builds on this one's fit."""
        return self.fit_directory is not None and self.fit_directory.is_needed_later

    def list_preparations(self) -> list[tuple[ModelFactory, list[ModelSpec]]]:
        """Return the arguments of `JobRunner.prepare_process` for each stage and for this job."""
        stage_preparations = [preparation for stage in self.stages for preparation in stage.list_preparations()]
        return [*stage_preparations, (self.factory, [spec for _, spec in self.candidates])]


@dataclass(frozen=True)
class CellOutput:
    """A cell's predictions for the validation and test rows, its measurements, and its row of `details.parquet`.

    If there is a `decision_rule`, the predicted labels follow it. The scores are always the model's own.
    """

    valid_predictions: Predictions | None
    test_predictions: Predictions
    measurements: Measurements = field(default_factory=Measurements)
    details: dict[str, Any] = field(default_factory=dict)
    decision_rule: DecisionRule | None = None
    stage_valid_predictions: tuple[Predictions, ...] = ()


@dataclass(frozen=True)
class _FittedJob:
    job: Job
    fit: Fit
    costs: Costs
    outputs: list[CellOutput]
    load_monitor: LoadMonitor


class JobRunner:
    """Runs jobs, one at a time, and holds a worker process's state between calls.

    A job has two phases, so that fits on several GPUs can run concurrently and then be profiled one by one.
    """

    def __init__(self) -> None:
        self._factories: dict[str, ModelFactory] = {}
        self._fitted_job: _FittedJob | None = None

    def prepare_process(self, factory: ModelFactory, specs: Sequence[ModelSpec]) -> None:
        """Do the work for a job's candidates that is excluded from their measured costs. It must precede `fit`."""
        # A job has its own unpickled copy of the factory, without the state that this sets.
        factory = self._factories.setdefault(factory.name, factory)
        for spec in specs:
            factory.prepare_process(spec)

    def run_job(self, job: Job) -> list[CellOutput]:
        """Run both phases, and return an output for each test set."""
        self.fit(job)
        return self.profile_and_save_model()

    def fit(self, job: Job) -> None:
        """Fit the model, and predict the validation rows and each test set."""
        meter, load_monitor = CostMeter(job.context.device), LoadMonitor()
        fit = fit_model(job, self._factories, meter)
        class_count, rule = job.context.label_schema.class_count, fit.decision_rule
        test_predictions = [
            apply_decision_rule(rule, compute_validated_predictions(fit.model, texts, class_count))
            for texts in job.test_sets
        ]
        fit.shared_work.close()
        costs = meter.read_costs()
        measurements = Measurements(
            backend=fit.fit_result.backend,
            converged=fit.fit_result.converged,
            train_precision=fit.fit_result.precision,
            train_steps=fit.fit_result.step_count,
            score_type=fit.model.score_type or infer_score_type(test_predictions[0].scores),
            chosen=json.dumps(fit.grid_point) if fit.grid_point else None,
        )
        if job.is_timed:
            size_bytes = fit.model.get_size_bytes()
            size_mb = None if size_bytes is None else size_bytes / 1e6
            energy_joules, energy_components = costs.energy.compute_total(costs.seconds)
            measurements = replace(
                measurements,
                train_energy_joules=energy_joules,
                train_energy_components=energy_components,
                train_seconds=costs.seconds,
                classifier_seconds=None if fit.grid_point else fit.fit_result.classifier_seconds,
                # A model too small to need a new page of memory still takes its own size.
                peak_memory_mb=costs.peak_mb if costs.peak_mb > 0 else size_mb,
                model_size_mb=size_mb,
                gpu_peak_memory_mb=costs.gpu_peak_mb if job.context.device == "cuda" else None,
            )
        stage_predictions = tuple(stage.valid_predictions for stage in fit.stages)
        outputs = [
            CellOutput(fit.valid_predictions, predictions, measurements, {}, rule, stage_predictions)
            for predictions in test_predictions
        ]
        self._fitted_job = _FittedJob(job, fit, costs, outputs, load_monitor)

    def profile_and_save_model(self) -> list[CellOutput]:
        """Profile and save the model of the last `fit`, and return an output for each test set."""
        fitted_job, self._fitted_job = self._fitted_job, None
        assert fitted_job, "profile_and_save_model needs a preceding fit"
        job, model, outputs = fitted_job.job, fitted_job.fit.model, fitted_job.outputs
        machine_state: dict[str, Any] = {}
        if job.is_timed:
            for variant in model.list_inference_variants():
                outputs = [
                    output if index in job.unprofiled_indices else _profile_variant(variant, texts, output)
                    for index, (texts, output) in enumerate(zip(job.test_sets, outputs, strict=True))
                ]
            machine_state = {
                "other_load": fitted_job.load_monitor.get_other_load(),
                "yardstick_ms": time_reference_workload(),
            }
        details = read_details(model)
        outputs = [
            replace(
                output,
                measurements=replace(
                    output.measurements,
                    truncated=model.compute_truncated_fraction(texts),
                    escalated=model.compute_escalated_fraction(texts),
                    **machine_state,
                ),
                details=output.details | details,
            )
            for texts, output in zip(job.test_sets, outputs, strict=True)
        ]
        if job.save_directory:
            job.save_directory.mkdir(parents=True, exist_ok=True)
            model.save(job.save_directory)
        if job.must_store_fit:
            store_fit(job, fitted_job.fit.convert_to_stage(job, fitted_job.costs.seconds), fitted_job.costs)
        return outputs


def _profile_variant(variant: InferenceVariant, texts: Sequence[str], output: CellOutput) -> CellOutput:
    """Return `output` with the speed of `variant` on `texts`, including any decision rule."""
    if output.decision_rule:
        variant = add_decision_rule(output.decision_rule, variant)
    prefix, latencies_by_index = _COLUMN_PREFIXES[variant.device], measure_latencies_ms(variant, texts)
    latencies_ms = np.array(list(latencies_by_index.values()))
    costs, details = getattr(output.measurements, prefix), output.details
    if variant.is_full_length:
        costs = replace(costs, full_length_p50_ms=float(np.median(latencies_ms)))
    else:
        sample = [texts[index] for index in latencies_by_index if index < len(texts)]
        throughput = measure_throughput(variant, sample if variant.needs_full_sample else texts[:BATCH_TEXT_COUNT])
        costs = replace(
            costs,
            latency_p50_ms=float(np.percentile(latencies_ms, 50)),
            latency_p95_ms=float(np.percentile(latencies_ms, 95)),
            docs_per_second=throughput.docs_per_second,
            joules_per_document=throughput.joules_per_document,
            energy_components=throughput.energy_components,
            precision=variant.precision,
            latency_mean_ms=float(latencies_ms.mean()),
            latency_texts=len(latencies_ms),
            backend=variant.backend,
        )
        word_counts = [len(texts[index % len(texts)].split()) for index in latencies_by_index]
        words_key = "latency_words" if prefix == "cpu" else f"{prefix}_latency_words"
        details = details | {f"{prefix}_latency_ms": latencies_ms.round(4).tolist(), words_key: word_counts}
    return replace(output, measurements=replace(output.measurements, **{prefix: costs}), details=details)
