"""The findings of a run in progress, which `fnd bench` logs before its report exists."""

from dataclasses import replace

import polars as pl

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import UNEQUAL_INPUT, Verdict
from fnd.data.splits.protocols import DEFAULT_PROTOCOL
from fnd.logging_utils import logger
from fnd.models.factory import CLASSICAL_FAMILY, TRANSFORMER_FAMILY
from fnd.report.formatting import (
    describe_limitations,
    format_difference,
    format_evaluation_name,
    format_interval,
    format_metric_name,
    format_number,
    format_percent,
)
from fnd.report.main_rows import resolve_cost_column
from fnd.report.tables import list_timing_machines
from fnd.storage.codes import ReasonCode
from fnd.storage.run import Run

# The runner gives each cell this code until it ends.
_IS_PENDING = pl.col("reason_code").eq_missing(ReasonCode.INTERRUPTED.value)
_COMPARED_FAMILIES = {CLASSICAL_FAMILY, TRANSFORMER_FAMILY}
_COST_TEMPLATES = {"train_seconds": "{} s to train", "cpu_latency_p50_ms": "{} ms per text on the CPU"}


class InterimLogger:
    """Logs a family's selected model once all its cells on a split have ended, and the verdict once both have.

    No later cell can change those scores. Only the default protocol is logged, since the others pool or compare splits.
    """

    def __init__(self) -> None:
        self._logged_families_by_split_id: dict[str, set[str]] = {}

    def log_new_findings(self, run: Run) -> None:
        """Log what earlier calls have not. If `run` has no pending cell, log nothing, since its summary follows."""
        if run.results.filter(_IS_PENDING).is_empty():
            return
        finished_cells = (
            run.results.filter(protocol=DEFAULT_PROTOCOL)
            .drop_nulls("split_id")
            .remove(_IS_PENDING.any().over("split_id", "family"))
        )
        for (split_id,), cells in finished_cells.group_by("split_id", maintain_order=True):
            logged_families = self._logged_families_by_split_id.setdefault(split_id, set())
            if new_families := set(cells["family"]) - logged_families:
                logged_families |= new_families
                _log_families(RunAnalysis(replace(run, results=cells)), new_families)


def _log_families(analysis: RunAnalysis, families: set[str]) -> None:
    for evaluation in analysis.evaluations:
        for result in evaluation.selected_results:
            if result.family in families:
                logger.info(_describe_selected_model(evaluation, result))
    if families & _COMPARED_FAMILIES:
        for verdict in analysis.verdicts:
            logger.info(_describe_interim_verdict(verdict))


def _describe_selected_model(evaluation: SplitEvaluation, result: ModelResult) -> str:
    interval, row_count = evaluation.compute_interval(result), evaluation.test_row_count
    phrases = [
        f"{format_metric_name(evaluation.metric.name)} {format_percent(interval.estimate, row_count)}% "
        f"(95% interval {format_interval(interval, row_count)})"
    ]
    machine = next(iter(list_timing_machines(evaluation)), None)
    phrases += [
        template.format(format_number(cost))
        for column, template in _COST_TEMPLATES.items()
        if (cost := result.get_median(resolve_cost_column(result, column), machine))
    ]
    candidate_count = len(evaluation.list_family_results(result.family))
    subject = result.name
    if candidate_count > 1:
        subject += f", the best of {candidate_count} {result.family} models on validation rows"
    return (
        f"Result on {format_evaluation_name(evaluation)}: {subject}: {', '.join(phrases)}."
        f"{describe_limitations(result.budget_reductions)}"
    )


def _describe_interim_verdict(verdict: Verdict) -> str:
    """Whether unequal input is a limitation is known only after the refit on truncated texts, which runs last."""
    limitations = [limitation for limitation in verdict.limitations if limitation != UNEQUAL_INPUT]
    pending_text = " The report says whether it holds on equal input." if verdict.depends_on_input else ""
    return (
        f"Verdict on {format_evaluation_name(verdict.evaluation)}: {verdict.outcome}. {verdict.transformer.name} against "
        f"{verdict.classical.name} gives {format_difference(verdict.evaluation, verdict.difference)}."
        f"{describe_limitations(limitations)}{pending_text}"
    )
