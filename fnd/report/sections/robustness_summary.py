"""The robustness section of the body: whether the scores and verdicts hold under other conditions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.robustness import RobustnessComparison
from fnd.analysis.run_analysis import RunAnalysis
from fnd.data.splits.protocols import Aggregation
from fnd.models.factory import CLASSICAL_FAMILY, TRANSFORMER_FAMILY
from fnd.report.display_names import format_model_name
from fnd.report.document import Block, BulletList, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import (
    capitalize_first,
    create_interval_entry,
    format_count,
    format_evaluation_name,
    format_metric_name,
    format_percent,
    format_test_corpus,
    format_train_corpus,
)
from fnd.report.main_rows import list_primary_evaluations, list_primary_verdicts
from fnd.report.sections.shifts import describe_comparison_metric
from fnd.report.tables import create_score_entry
from fnd.report.verdict_text import (
    create_outcome_entry,
    describe_input,
    describe_learning_curve,
    describe_selection_sensitivity,
)

_FAMILY_TITLES = {TRANSFORMER_FAMILY: "Transformer", CLASSICAL_FAMILY: "Classical model"}


@dataclass(frozen=True)
class ScoreChange:
    """A model's scores without and with the shift of `evaluation`, as text in percent, and their difference."""

    evaluation: SplitEvaluation
    result: ModelResult
    metric_phrase: str
    drop: float
    baseline_text: str
    shifted_text: str
    is_significant: bool


def build_robustness_summary(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the scores under each other condition, the learning curves, and the verdicts' sensitivity."""
    yield Heading("Robustness")
    evaluations, curves = _list_other_evaluations(analysis), analysis.list_series(Aggregation.CURVE)
    if evaluations:
        if text := f"{describe_drop_count(analysis)} {describe_largest_drop(analysis)}".strip():
            yield Paragraph(text)
        yield _create_table(analysis, evaluations)
    elif analysis.robustness_comparisons:
        yield Paragraph("The appendix has the scores under distribution shift.")
    else:
        yield Paragraph(
            "No model's score was compared with its score under a distribution shift, such as masked source markers "
            "or another corpus. The results apply only to texts like those that the models were trained on."
        )
    for curve in curves:
        if curve_text := describe_learning_curve(analysis, curve):
            yield Paragraph(curve_text)
    items = [
        f"{format_evaluation_name(verdict.evaluation)}:{text}"
        for verdict in list_primary_verdicts(analysis)
        if (
            text := describe_input(verdict, format_model_name)
            + describe_selection_sensitivity(verdict, format_model_name)
        )
    ]
    if items:
        yield BulletList(items)


def describe_drop_count(analysis: RunAnalysis) -> str:
    """Return a sentence on how many scores of the selected models fall significantly, or "" if none was compared."""
    if not (changes := _list_score_changes(analysis)):
        return ""
    drop_count = sum(change.is_significant and change.drop > 0 for change in changes)
    return (
        f"Under distribution shift, a selected model's score falls significantly in {drop_count} of "
        f"{format_count(len(changes), 'comparison')}."
    )


def describe_largest_drop(analysis: RunAnalysis) -> str:
    """Return a sentence on the largest significant drop in the score of a selected model, or ""."""
    if (change := _find_largest_drop(_list_score_changes(analysis))) is None:
        return ""
    budget_note = ", with a reduced budget" if change.result.budget_reductions else ""
    return (
        f"The largest drop under a shift is that of {format_model_name(change.result.name)} "
        f"{_describe_condition(change.evaluation)}: from {change.baseline_text}% to {change.shifted_text}% "
        f"{change.metric_phrase}{budget_note}."
    )


def describe_largest_shift(analysis: RunAnalysis, dataset: str) -> str:
    """Return a sentence with both families' scores under the shift of `dataset` that has the largest drop, or ""."""
    changes = _list_score_changes(analysis, dataset)
    if (change := _find_largest_drop(changes)) is None:
        return ""
    other_clauses = [
        f", and {format_model_name(other.result.name)} gets {other.shifted_text}%"
        for other in changes
        if other.evaluation is change.evaluation and other.result.family != change.result.family
    ]
    return (
        f"{capitalize_first(_describe_condition(change.evaluation))}, {format_model_name(change.result.name)} falls to "
        f"{change.shifted_text}% {change.metric_phrase}{''.join(other_clauses)}."
    )


def _find_largest_drop(changes: Sequence[ScoreChange]) -> ScoreChange | None:
    drops = (change for change in changes if change.is_significant and change.drop > 0)
    return max(drops, key=lambda change: change.drop, default=None)


def _describe_condition(evaluation: SplitEvaluation) -> str:
    if evaluation.split.dataset != evaluation.split.test_dataset:
        return f"trained on {format_train_corpus(evaluation)} and tested on {format_test_corpus(evaluation)}"
    return f"on {format_evaluation_name(evaluation)}"


def _list_other_evaluations(analysis: RunAnalysis) -> list[SplitEvaluation]:
    """List the shifted and the main evaluations that have a selected model, except the primary ones."""
    primary_evaluations = list_primary_evaluations(analysis)
    shifted_evaluations = [comparison.shifted for comparison in analysis.robustness_comparisons]
    return [
        evaluation
        for evaluation in analysis.evaluations
        if (evaluation in shifted_evaluations or evaluation in analysis.main_evaluations)
        and evaluation not in primary_evaluations
        and _list_compared_results(evaluation)
    ]


def _list_compared_results(evaluation: SplitEvaluation) -> list[ModelResult]:
    return [result for result in evaluation.selected_results if result.family in _FAMILY_TITLES]


def _compute_score_change(comparison: RobustnessComparison, result: ModelResult) -> ScoreChange | None:
    if (intervals := comparison.compute_intervals(result)) is None:
        return None
    baseline_score, shifted_score = (interval.estimate for interval in intervals)
    return ScoreChange(
        comparison.shifted,
        result,
        describe_comparison_metric(comparison),
        baseline_score - shifted_score,
        format_percent(baseline_score, comparison.baseline.test_row_count),
        format_percent(shifted_score, comparison.shifted.test_row_count),
        comparison.is_change_significant(result),
    )


def _list_score_changes(analysis: RunAnalysis, dataset: str | None = None) -> list[ScoreChange]:
    comparisons = (
        other for other in analysis.robustness_comparisons if dataset in (None, other.baseline.split.dataset)
    )
    return [
        change
        for comparison in comparisons
        for result in _list_compared_results(comparison.shifted)
        if (change := _compute_score_change(comparison, result))
    ]


def _create_table(analysis: RunAnalysis, evaluations: Sequence[SplitEvaluation]) -> Table:
    families = [
        family
        for family in _FAMILY_TITLES
        if any(result.family == family for evaluation in evaluations for result in evaluation.selected_results)
    ]
    has_verdicts = any(map(analysis.get_verdict, evaluations))
    rows = []
    for evaluation in evaluations:
        results = {result.family: result for result in evaluation.selected_results}
        comparison = next((other for other in analysis.robustness_comparisons if other.shifted is evaluation), None)
        metric_phrase = (
            describe_comparison_metric(comparison) if comparison else format_metric_name(evaluation.metric.name)
        )
        row: list[TableEntry | str] = [TableEntry(format_evaluation_name(evaluation), note=metric_phrase)]
        row += [_create_change_entry(evaluation, comparison, results.get(family)) for family in families]
        if verdict := analysis.get_verdict(evaluation):
            row.append(create_interval_entry(verdict.difference, evaluation.test_row_count, is_signed=True))
            row.append(create_outcome_entry(verdict))
        elif has_verdicts:
            row += ["–", "No verdict"]
        rows.append(row)
    caption = (
        "Test scores in percent under other conditions, of the models that were selected there. In parentheses is the "
        "same model's score without the shift, and an asterisk marks a significant change from it."
    )
    if any(evaluation.split.dataset != evaluation.split.test_dataset for evaluation in evaluations):
        caption += " “A to B” means trained on A and tested on B."
    if has_verdicts:
        caption += " The difference is the transformer's score minus the classical model's, with a 95% interval."
    columns = [
        "Condition",
        *map(_FAMILY_TITLES.__getitem__, families),
        *(["Difference", "Verdict"] if has_verdicts else []),
    ]
    return Table("robustness", caption, columns, rows)


def _create_change_entry(
    evaluation: SplitEvaluation, comparison: RobustnessComparison | None, result: ModelResult | None
) -> TableEntry:
    if result is None:
        return TableEntry("–")
    entry = replace(create_score_entry(evaluation, result), note=format_model_name(result.name))
    if comparison and (change := _compute_score_change(comparison, result)):
        marker = "*" if change.is_significant else ""
        return replace(entry, text=f"{change.shifted_text}{marker} ({change.baseline_text})")
    return entry
