"""One model's stored predictions, scores and costs on one split."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fnd.experiments.budget import BudgetReduction
from fnd.metrics.base import MetricInput
from fnd.metrics.influence import Influence
from fnd.metrics.selection import ValidationScore, select_best_candidate
from fnd.models.factory import ModelTraits
from fnd.models.spec import ModelSpec

MIN_SUFFICIENT_STEP_COUNT = 400  # docs/method.md has the validation scores that it is based on


@dataclass(frozen=True, eq=False)
class ModelResult:
    """One model on one split, over all its seeds.

    Attributes:
        name: The model's name, followed by its budget if it ran with several on this split.
        cells: Its rows of `results.csv`.
        predicted: The predicted labels, in the shape (seeds, rows).
        class_scores: A score per class, in the shape (seeds, rows, classes).
        scores: The metrics that are defined for this model, by name.
        has_language_mismatch: The model is English-only, and the train or test corpus is not in English.
        validation: Its predictions on the validation rows, if the run has them.
        validation_score: The selection criterion, averaged over seeds.
    """

    name: str
    cells: pl.DataFrame
    predicted: np.ndarray
    class_scores: np.ndarray
    scores: dict[str, Influence]
    budget_reductions: tuple[BudgetReduction, ...]
    spec: ModelSpec
    traits: ModelTraits
    has_language_mismatch: bool
    validation: MetricInput | None
    validation_score: ValidationScore

    @property
    def family(self) -> str:
        """The group from which one best model is selected."""
        return str(self.cells["family"][0])

    @property
    def seed_count(self) -> int:
        return len(self.predicted)

    @property
    def configuration_key(self) -> tuple[str, int | None, int | None]:
        """The `model`, `epochs` and `max_tokens`, which identify the same configuration on another split."""
        return self.cells["model"][0], self.cells["epochs"][0], self.cells["max_tokens"][0]

    @property
    def truncated_fraction(self) -> float:
        """The fraction of the test texts of which the model read only a part."""
        return float(self.cells.select(pl.mean("truncated")).item() or 0)

    @property
    def escalated_fraction(self) -> float | None:
        """For a cascade, the fraction of the test texts that its second stage answered, averaged over seeds."""
        fraction: float | None = self.cells.select(pl.mean("escalated")).item()
        return fraction

    @property
    def training_parameters(self) -> Mapping[str, Any]:
        """The parameters of the model, or of its last stage, that has a training budget. Otherwise its own."""
        specs = reversed(self.spec.list_nested_specs())
        return next((spec for spec in specs if spec.factory.has_training_budget), self.spec).parameters

    @property
    def insufficient_step_count(self) -> int | None:
        """The fewest optimizer steps of a fit, if they are too few and no floor extended it. Otherwise None.

        Runs of formats 1 to 3 stored no `train_steps`, so theirs follow from the epochs and the batch size.
        """
        batch_size, min_steps = self.training_parameters.get("batch_size"), self.training_parameters.get("min_steps", 0)
        step_counts = []
        for cell in self.cells.drop_nulls("epochs").iter_rows(named=True):
            unextended_count = cell["epochs"] * math.ceil(cell["n_train"] / batch_size) if batch_size else 0
            step_count = cell["train_steps"] if cell["selection_metric"] else unextended_count
            # A merged run has one spec for fits with and without the floor, so `min_steps` alone does not tell.
            if step_count and (min_steps < MIN_SUFFICIENT_STEP_COUNT or step_count <= unextended_count):
                step_counts.append(step_count)
        return min((count for count in step_counts if count < MIN_SUFFICIENT_STEP_COUNT), default=None)

    def has_metric(self, metric: str) -> bool:
        """Tell whether `metric` is defined. ROC-AUC needs scores, and precision a prediction of the class."""
        return metric in self.scores

    def is_trained_on_gpu(self, machine: str | None = None) -> bool:
        """Tell whether any fit on `machine` used a GPU. With None, all machines count."""
        return bool((self._filter_cells(machine)["train_device"] != "cpu").any())

    def find_common_machine(self, other: ModelResult) -> str | None:
        """Return the first machine on which both models were timed, or None."""
        machines, other_machines = (result.cells.drop_nulls("train_seconds")["machine"] for result in (self, other))
        return next((machine for machine in machines if machine in other_machines), None)

    def get_median(self, column: str, machine: str | None = None) -> float | None:
        """Return the median of `column` over the cells on `machine`, or None if all are null."""
        cells = self._filter_cells(machine)
        if machine and self.is_trained_on_gpu(machine):  # a median must not mix one machine's CPU and GPU fits
            cells = cells.filter(pl.col("train_device") != "cpu")
        median: float | None = cells.select(pl.median(column)).item()
        return median

    def has_mean_latency(self, device: str, machine: str | None = None) -> bool:
        """Tell whether the run has the mean latency. `device` is the prefix of its column: `cpu`, `gpu` or `reported`."""
        return self.get_median(f"{device}_latency_mean_ms", machine) is not None

    def get_latency_ms(self, device: str, machine: str | None = None) -> float | None:
        """Return the mean latency of one text, or the p50 if a run of formats 1 to 3 has only that."""
        statistic = "mean" if self.has_mean_latency(device, machine) else "p50"
        return self.get_median(f"{device}_latency_{statistic}_ms", machine)

    def _filter_cells(self, machine: str | None) -> pl.DataFrame:
        return self.cells.filter(machine=machine) if machine else self.cells


def select_best_model(results: Iterable[ModelResult]) -> ModelResult | None:
    """Return the model with the best validation score, or None if none has one."""
    return select_best_candidate(results, lambda result: result.validation_score)
