"""Scores under a distribution shift, beside the same models' scores without it."""

from collections.abc import Iterator, Sequence
from itertools import batched

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.robustness import RobustnessComparison, group_comparisons
from fnd.analysis.run_analysis import RunAnalysis
from fnd.auditing.shortcuts import get_probe_interval
from fnd.data.splits.protocols import Aggregation, DeleakedProtocol
from fnd.models.factory import BASELINE_FAMILY
from fnd.report.document import Block, Heading, Table, TableEntry
from fnd.report.formatting import (
    create_interval_entry,
    create_name_entry,
    describe_limitations,
    format_evaluation_name,
    format_interval,
    format_list,
    format_metric_name,
    format_percent,
    format_probe_name,
    format_test_corpus,
    format_train_corpus,
)
from fnd.report.tables import create_model_entry, format_block_name

_MAX_SHIFT_COLUMN_COUNT = 4  # more do not fit the page's width

type Comparisons = Sequence[RobustnessComparison]
type Row = list[TableEntry | str]


def build_shift_sections(analysis: RunAnalysis) -> Iterator[Block]:
    """Compare each protocol that has a baseline protocol with it, for the models that ran under both."""
    for comparisons in group_comparisons(analysis.robustness_comparisons):
        if tables := list(_create_tables(analysis, comparisons)):
            baseline, shifted = comparisons[0].baseline, comparisons[0].shifted
            yield Heading(
                f"{format_evaluation_name(baseline)}: {shifted.protocol.name} against {baseline.protocol.name}", 2
            )
            yield from tables


def create_shift_tables(analysis: RunAnalysis) -> list[Table]:
    """Return the tables of `build_shift_sections`."""
    return [block for block in build_shift_sections(analysis) if isinstance(block, Table)]


def describe_robustness(analysis: RunAnalysis) -> Iterator[str]:
    """Yield, for each protocol and cross-corpus test, how the selected models' scores change from the baseline."""
    for comparisons in group_comparisons(analysis.robustness_comparisons):
        comparison = comparisons[0]
        shifted, protocol = comparison.shifted, comparison.shifted.protocol
        phrases = [phrase for result in shifted.selected_results if (phrase := _describe_change(comparisons, result))]
        if not phrases:
            continue
        change_text = f"{describe_comparison_metric(comparison)}: {'; '.join(phrases)}."
        limitation_text = describe_limitations(
            limitation
            for member in comparisons
            if (verdict := analysis.get_verdict(member.shifted))
            for limitation in verdict.limitations
        )
        train_corpus = format_train_corpus(comparison.baseline)
        if protocol.baseline:
            modification = protocol.modification or protocol.description
            yield f"On {train_corpus} with {modification}, in {change_text}{limitation_text}"
        else:
            constant_score = format_percent(comparison.compute_constant_score(), shifted.test_row_count)
            yield (
                f"Trained on {train_corpus} and tested on {format_test_corpus(shifted)} instead, in {change_text} The "
                f"best constant prediction gets {constant_score}% there.{limitation_text}"
            )


def describe_comparison_metric(comparison: RobustnessComparison) -> str:
    name = format_metric_name(comparison.metric.name)
    if not comparison.absent_class_names:
        return name
    class_names = (name for name in comparison.shifted.class_names if name not in comparison.absent_class_names)
    return f"{name} on the {format_list(class_names)} rows only"


def _describe_change(comparisons: Comparisons, selected_result: ModelResult) -> str | None:
    """Return how the score of a result in the first of `comparisons` changes in each of them, or None if it has none."""
    baseline, first_shifted = comparisons[0].baseline, comparisons[0].shifted
    baseline_score, score_phrases = "", []
    for comparison in comparisons:
        shifted, row_count = comparison.shifted, comparison.shifted.test_row_count
        result = selected_result if shifted is first_shifted else _find_result(shifted, selected_result.name)
        if not (result and (intervals := comparison.compute_intervals(result))):
            continue
        baseline_score = format_percent(intervals[0].estimate, baseline.test_row_count)
        notes = [_format_column_title(shifted)] if _is_named_shift(shifted) else []
        if len(comparisons) == 1:
            notes.append(f"95% interval {format_interval(intervals[1], row_count)}")
        elif not comparison.is_change_significant(result):
            notes.append("no significant change")
        note_text = f" ({'; '.join(notes)})" if notes else ""
        score_phrases.append(f"{format_percent(intervals[1].estimate, row_count)}%{note_text}")
    if not score_phrases:
        return None
    candidate_count = len(first_shifted.list_family_results(selected_result.family))
    name = f"{selected_result.name}, selected from {candidate_count}," if candidate_count > 1 else selected_result.name
    if selected_result.cells["model"].n_unique() > 1:
        name = f"the {selected_result.family} model that each split selects"
    return f"{name} goes from {baseline_score}% to {format_list(score_phrases)}"


def _create_tables(analysis: RunAnalysis, comparisons: Comparisons) -> Iterator[Table]:
    if not comparisons[0].shifted.protocol.baseline:
        return
    for batch in batched(comparisons, _MAX_SHIFT_COLUMN_COUNT, strict=False):
        if results := _list_compared_results(batch):
            yield _create_score_table(analysis, batch, results)
            changed_results = [result for result in results if result.family != BASELINE_FAMILY]
            if changed_results and all(comparison.is_paired for comparison in batch):
                yield _create_change_table(batch, changed_results)


def _list_compared_results(comparisons: Comparisons) -> list[ModelResult]:
    """Return one shifted result of each model that can be compared, in descending order of its first shifted score."""
    scores_by_name: dict[str, tuple[float, ModelResult]] = {}
    for comparison in comparisons:
        for result in comparison.shifted.model_results:
            if result.name not in scores_by_name and (intervals := comparison.compute_intervals(result)):
                scores_by_name[result.name] = intervals[1].estimate, result
    return [result for _, result in sorted(scores_by_name.values(), key=lambda item: -item[0])]


def _create_score_table(analysis: RunAnalysis, comparisons: Comparisons, results: Sequence[ModelResult]) -> Table:
    baseline, shifted = comparisons[0].baseline, comparisons[0].shifted
    rows = [_create_score_row(comparisons, result) for result in results]
    if probe_row := _create_probe_row(analysis, comparisons):
        rows.append(probe_row)
    caption = (
        f"Scores on {format_evaluation_name(baseline)} without and with "
        f"{shifted.protocol.modification or shifted.protocol.description}: {describe_comparison_metric(comparisons[0])}, in "
        "percent with 95% intervals. A model with several seeds has their mean."
    )
    if shifted.protocol.aggregation is Aggregation.GROUP_FOLDS:
        caption += (
            f" Column {shifted.protocol.name} pools {shifted.split.origin}. Its intervals count sources, not rows."
        )
    for evaluation in (comparison.shifted for comparison in comparisons):
        if evaluation.split.variant:
            caption += f" {evaluation.split.variant.capitalize()}: {evaluation.split.origin}."
    columns = [baseline.protocol.name, *(_format_column_title(comparison.shifted) for comparison in comparisons)]
    return Table(
        format_block_name("masking" if shifted.protocol.name == DeleakedProtocol.info.name else "shift", shifted),
        caption,
        ["Model", *columns],
        rows,
    )


def _create_score_row(comparisons: Comparisons, listed_result: ModelResult) -> Row:
    row: Row = [create_model_entry(listed_result), "–"]
    for comparison in comparisons:
        result = _find_result(comparison.shifted, listed_result.name)
        baseline_result = comparison.find_baseline_result(result) if result else None
        if result and baseline_result and (intervals := comparison.compute_intervals(result)):
            row[1], shifted_entry = (
                create_interval_entry(
                    interval,
                    evaluation.test_row_count,
                    has_bounds=not evaluation.has_chance_score(side_result, comparison.metric.name),
                )
                for evaluation, side_result, interval in zip(
                    (comparison.baseline, comparison.shifted), (baseline_result, result), intervals, strict=True
                )
            )
            row.append(shifted_entry)
        else:
            row.append("–")
    return row


def _create_probe_row(analysis: RunAnalysis, comparisons: Comparisons) -> Row | None:
    """Return the score of each evaluation's best text probe, or None unless all have one on the compared rows."""
    if comparisons[0].absent_class_names:
        return None
    probe_names, entries = [], []
    for evaluation in (comparisons[0].baseline, *(comparison.shifted for comparison in comparisons)):
        probe = analysis.get_best_text_probe(evaluation)
        if not (probe and (interval := get_probe_interval(probe, comparisons[0].metric.name))):
            return None
        probe_names.append(format_probe_name(probe))
        entries.append(create_interval_entry(interval, evaluation.test_row_count))
    return [TableEntry("best text shortcut", note=", then ".join(dict.fromkeys(probe_names))), *entries]


def _create_change_table(comparisons: Comparisons, results: Sequence[ModelResult]) -> Table:
    baseline = comparisons[0].baseline

    def create_entry(comparison: RobustnessComparison, name: str) -> TableEntry | str:
        result = _find_result(comparison.shifted, name)
        if not (result and (baseline_result := comparison.find_baseline_result(result))):
            return "–"
        difference = baseline.compute_difference(result, baseline_result)
        return create_interval_entry(difference, baseline.test_row_count, is_signed=True)

    return Table(
        format_block_name("change", comparisons[0].shifted),
        f"The change from {baseline.protocol.name} on {format_evaluation_name(baseline)}: "
        f"{describe_comparison_metric(comparisons[0])}, in points with paired 95% intervals.",
        ["Model", *(_format_column_title(comparison.shifted) for comparison in comparisons)],
        [
            [create_name_entry(result.name), *(create_entry(comparison, result.name) for comparison in comparisons)]
            for result in results
        ],
    )


def _find_result(evaluation: SplitEvaluation, name: str) -> ModelResult | None:
    return next((result for result in evaluation.model_results if result.name == name), None)


def _is_named_shift(evaluation: SplitEvaluation) -> bool:
    return evaluation.protocol.aggregation is Aggregation.SHIFTED_TESTS


def _format_column_title(evaluation: SplitEvaluation) -> str:
    if evaluation.split.has_own_test_set:
        return format_test_corpus(evaluation)
    return evaluation.split.variant or evaluation.protocol.name
