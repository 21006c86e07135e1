"""The statistics that are derived from a run directory, each computed once."""

import json
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from fnd.analysis.alignment import evaluate_splits
from fnd.analysis.cascades import CascadeComparison, compare_cascades
from fnd.analysis.claims.base import ClaimResult, PaperResults
from fnd.analysis.claims.evaluation import create_claims_table, evaluate_claims
from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.recommendation import Recommendation, compute_recommendations, iterate_recommendation_rows
from fnd.analysis.robustness import RobustnessComparison, find_robustness_comparisons
from fnd.analysis.verdicts import Verdict, compute_verdicts, create_verdict_table
from fnd.auditing.shortcuts import select_best_text_probe
from fnd.data.splits.protocols import Aggregation
from fnd.data.splits.split import SplitInfo
from fnd.metrics.calibration import CalibrationResult, convert_to_probabilities, measure_calibration
from fnd.storage.run import Run

_MAX_STABLE_TIMING_RATIO = 1.25  # of the 95th percentile of `yardstick_ms` to the 5th


@dataclass(frozen=True)
class RunAnalysis:
    """The statistics of a run."""

    run: Run

    @cached_property
    def evaluations(self) -> list[SplitEvaluation]:
        return evaluate_splits(self.run)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return compute_verdicts(self.evaluations, self.run.record)

    @cached_property
    def paper_results(self) -> list[PaperResults]:
        run = self.run
        return [PaperResults(record, self.evaluations, run.results, run.details) for record in run.record.papers]

    @cached_property
    def claim_results(self) -> list[ClaimResult]:
        """The verdict on every claim."""
        return [claim_result for results in self.paper_results for claim_result in evaluate_claims(results)]

    @cached_property
    def main_evaluations(self) -> list[SplitEvaluation]:
        """The evaluations that get full tables: all but a curve's smaller sizes, and cross-corpus or shifted tests.

        A curve's last point and a transfer matrix's diagonal are also omitted if the default protocol has the same
        budget, test rows and models.
        """
        default_evaluations = [evaluation for evaluation in self.evaluations if evaluation.uses_default_protocol]
        last_curve_points = [
            max(curve, key=lambda evaluation: (self.get_verdict(evaluation) is not None, evaluation.train_row_count))
            for curve in self.list_series(Aggregation.CURVE)
        ]

        def is_main_evaluation(evaluation: SplitEvaluation) -> bool:
            aggregation = evaluation.protocol.aggregation
            if aggregation not in (Aggregation.CURVE, Aggregation.TRANSFER):
                return aggregation is not Aggregation.SHIFTED_TESTS
            is_candidate = evaluation in last_curve_points or (
                aggregation is Aggregation.TRANSFER and evaluation.split.dataset == evaluation.split.test_dataset
            )
            return is_candidate and not any(
                _is_redundant_evaluation(evaluation, default_evaluation) for default_evaluation in default_evaluations
            )

        return list(filter(is_main_evaluation, self.evaluations))

    @cached_property
    def recommendations(self) -> list[Recommendation]:
        return compute_recommendations(self.main_evaluations, self.run.record.margin)

    @cached_property
    def cascade_comparisons(self) -> list[CascadeComparison]:
        return [
            comparison
            for evaluation in self.main_evaluations
            for comparison in compare_cascades(evaluation, self.run.details, self.run.record.margin)
        ]

    @cached_property
    def robustness_comparisons(self) -> list[RobustnessComparison]:
        return find_robustness_comparisons(self.evaluations)

    @cached_property
    def transfer_evaluations(self) -> list[SplitEvaluation]:
        """The entries of the matrix of train corpora by test corpora."""
        return [evaluation for series in self.list_series(Aggregation.TRANSFER) for evaluation in series]

    @cached_property
    def error_analysis_evaluations(self) -> list[SplitEvaluation]:
        """The evaluations that get an error analysis: each corpus's first that is not a cross-validation."""
        evaluation_by_dataset: dict[str, SplitEvaluation] = {}
        for evaluation in self.main_evaluations:
            if not evaluation.folds:
                evaluation_by_dataset.setdefault(evaluation.split.dataset, evaluation)
        return list(evaluation_by_dataset.values())

    @cached_property
    def speed_drifts(self) -> dict[str, tuple[float, float]]:
        """The 5th and 95th percentile of `yardstick_ms`, for each machine whose speed was not stable."""
        drifts: dict[str, tuple[float, float]] = {}
        for (machine,), cells in self.run.results.drop_nulls("yardstick_ms").group_by("machine", maintain_order=True):
            low_ms, high_ms = np.percentile(cells["yardstick_ms"], [5, 95])
            if high_ms > _MAX_STABLE_TIMING_RATIO * low_ms:
                drifts[machine] = (float(low_ms), float(high_ms))
        return drifts

    def list_series(self, aggregation: Aggregation) -> list[list[SplitEvaluation]]:
        """Group the evaluations of the protocols with this `aggregation` by series, each in order of train size."""
        evaluations_by_series: dict[str, list[SplitEvaluation]] = {}
        for evaluation in self.evaluations:
            if evaluation.protocol.aggregation is aggregation:
                evaluations_by_series.setdefault(evaluation.split.series, []).append(evaluation)
        return [
            sorted(group, key=lambda evaluation: evaluation.train_row_count) for group in evaluations_by_series.values()
        ]

    def get_verdict(self, evaluation: SplitEvaluation) -> Verdict | None:
        """Return the verdict of `evaluation`, or None if it lacks one of the two families."""
        return next((verdict for verdict in self.verdicts if verdict.evaluation is evaluation), None)

    def measure_calibrations(self, evaluation: SplitEvaluation) -> dict[ModelResult, CalibrationResult]:
        """Return the calibration of each model that has probabilities, in descending order of test score."""
        calibrations = {}
        for result in evaluation.ranked_results:
            score_type, *other_types = result.cells["score_type"].unique()
            probabilities = convert_to_probabilities(result.class_scores, score_type)
            if probabilities is not None and not other_types:
                calibrations[result] = measure_calibration(evaluation.labels, probabilities)
        return calibrations

    def get_best_text_probe(self, evaluation: SplitEvaluation) -> dict[str, Any] | None:
        """Return the row of `audit.csv` of the best text probe on `evaluation`, or None if none ran."""
        split_ids = [fold.split.split_id for fold in evaluation.folds or (evaluation,)]
        return select_best_text_probe(self.run.audit, split_ids)

    def list_probes(self, split: SplitInfo) -> list[dict[str, Any]]:
        """Return the rows of `audit.csv` for `split`. A merge stores them once for two corpora with the same rows."""
        split_rows = self.run.audit.filter(split_id=split.split_id)
        dataset_rows = split_rows.filter(dataset=split.dataset)
        return (dataset_rows if len(dataset_rows) else split_rows).to_dicts()

    def get_fit_details(self, result: ModelResult, machine: str | None = None) -> dict[str, Any]:
        """Return the entry of `details.parquet` for the first seed on `machine`, preferring a timed cell."""
        cells = result.cells.filter(machine=machine) if machine else result.cells
        cell_id = cells.sort(pl.col("train_seconds").is_null(), "seed", maintain_order=True)["cell_id"][0]
        documents = self.run.details.filter(cell_id=cell_id)["json"]
        details: dict[str, Any] = json.loads(documents[0]) if len(documents) else {}
        return details

    def create_tables(self) -> dict[str, pl.DataFrame]:
        """Return the derived tables, by file name."""
        tables = {
            "scores.csv": self._create_score_table(),
            "pairs.csv": self._create_pair_table(),
            "calibration.csv": self._create_calibration_table(),
            "recommendation.csv": self._create_recommendation_table(),
            "cascades.csv": self._create_cascade_table(),
        }
        if self.paper_results:
            tables["claims.csv"] = create_claims_table(self.claim_results)
        if len(self.run.results):
            tables["verdicts.csv"] = create_verdict_table(self.verdicts)
        return {name: table for name, table in tables.items() if table.width}

    def _create_recommendation_table(self) -> pl.DataFrame:
        rows = [
            _get_key_columns(recommendation.evaluation) | row
            for recommendation in self.recommendations
            for row in iterate_recommendation_rows(recommendation, self.run.record.prices_per_hour)
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def _create_cascade_table(self) -> pl.DataFrame:
        rows = [
            _get_key_columns(comparison.evaluation) | comparison.create_row() for comparison in self.cascade_comparisons
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def _create_score_table(self) -> pl.DataFrame:
        rows = []
        refits = [refit for evaluation in self.evaluations for refit in evaluation.refits.values()]
        for evaluation in [*self.evaluations, *refits]:
            for result in evaluation.model_results:
                resembles_constant = evaluation.resembles_constant(result)
                for metric, influence in result.scores.items():
                    interval = evaluation.compute_interval(result, metric)
                    seed_scores = influence.values.mean(axis=1)
                    rows.append(
                        {
                            **_get_key_columns(evaluation),
                            "model": result.name,
                            "metric": metric,
                            "mean": interval.estimate,
                            "low": interval.low,
                            "high": interval.high,
                            "seeds": len(seed_scores),
                            "seed_sd": float(seed_scores.std(ddof=1)) if len(seed_scores) > 1 else None,
                            "constant": resembles_constant,
                            "variant": evaluation.split.variant,
                        }
                    )
        return pl.DataFrame(rows, infer_schema_length=None)

    def _create_pair_table(self) -> pl.DataFrame:
        rows = [
            {
                **_get_key_columns(evaluation),
                "first": pair.first.name,
                "second": pair.second.name,
                "difference": pair.difference.estimate,
                "low": pair.difference.low,
                "high": pair.difference.high,
                "only_first_right": pair.difference.win_count,
                "only_second_right": pair.difference.loss_count,
                "p_value": pair.difference.p_value,
                "p_holm": pair.adjusted_p_value,
                "metric": evaluation.metric.name,
                "variant": evaluation.split.variant,
            }
            for evaluation in self.evaluations
            for pair in evaluation.pairs
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def _create_calibration_table(self) -> pl.DataFrame:
        rows = [
            {
                **_get_key_columns(evaluation),
                "variant": evaluation.split.variant,
                "model": result.name,
                "ece": calibration.expected_error,
                "brier": calibration.brier_score,
            }
            for evaluation in self.evaluations
            for result, calibration in self.measure_calibrations(evaluation).items()
        ]
        return pl.DataFrame(rows, infer_schema_length=None)


@dataclass(frozen=True, eq=False, repr=False)
class AnalyzedRun(Run):
    """A run that caches its statistics, which the derived tables, the report and the terminal output all need."""

    @classmethod
    def from_run(cls, run: Run) -> AnalyzedRun:
        """Wrap `run`, or return it unchanged if it is an `AnalyzedRun`."""
        return run if isinstance(run, cls) else cls(**{field.name: getattr(run, field.name) for field in fields(Run)})

    @cached_property
    def analysis(self) -> RunAnalysis:
        return RunAnalysis(self)


def _is_redundant_evaluation(evaluation: SplitEvaluation, default_evaluation: SplitEvaluation) -> bool:
    """Tell whether `default_evaluation` has the corpus, row limits, test rows and configurations of `evaluation`."""
    return (
        (evaluation.split.dataset, evaluation.row_limits)
        == (default_evaluation.split.dataset, default_evaluation.row_limits)
        and evaluation.rows["row"].equals(default_evaluation.rows["row"])
        and {result.configuration_key for result in evaluation.model_results}
        <= {result.configuration_key for result in default_evaluation.model_results}
    )


def _get_key_columns(evaluation: SplitEvaluation) -> dict[str, Any]:
    split = evaluation.split
    return {
        "dataset": split.dataset,
        "test_dataset": split.test_dataset,
        "edition": evaluation.edition,
        "protocol": split.protocol,
        "paper": evaluation.paper,
        "split_id": split.split_id,
        "n_train": evaluation.train_row_count,
    }
