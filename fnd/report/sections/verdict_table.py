"""The table that opens a report: each corpus's verdict, with its size, cost and caveats."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from fnd.analysis.contention import count_contended_cells
from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult, select_best_model
from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import Verdict
from fnd.auditing.shortcuts import get_probe_metric_name, get_probe_score
from fnd.experiments.budget import format_budget_reductions
from fnd.metrics.statistics import ALPHA
from fnd.models.factory import CLASSICAL_FAMILY, TRANSFORMER_FAMILY
from fnd.report.display_names import format_model_name
from fnd.report.document import Block, Table, TableEntry
from fnd.report.formatting import (
    create_interval_entry,
    create_name_entry,
    describe_probe_input,
    format_count,
    format_evaluation_name,
    format_list,
    format_margin,
    format_metric_name,
    format_number,
    format_percent,
)
from fnd.report.main_rows import list_primary_evaluations
from fnd.report.sections.robustness_summary import describe_largest_shift
from fnd.report.tables import create_score_entry, list_constant_results
from fnd.report.verdict_text import create_outcome_entry, format_limitations, format_required_sample

_RATIO_TITLES = {"train_seconds": "Training time", "cpu_latency_p50_ms": "CPU latency"}
_EDITION_CAVEATS = {
    "subset": "Only a subset of the corpus was used.",
    "demonstration": "The corpus is only a demonstration.",
    "variant": "This copy of the corpus differs from the official one.",
}


def build_verdict_table(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the table `verdicts`. If no corpus has a verdict, it has each one's leading model instead."""
    evaluations = list_primary_evaluations(analysis)
    if any(map(analysis.get_verdict, evaluations)):
        caption = (
            "The best transformer against the best classical model, each selected on validation data. The difference "
            "is the transformer's test score minus the classical model's, in percentage points with a 95% interval. "
            "Costs are the transformer's, as multiples of the classical model's. The two are equivalent if the "
            f"interval lies within ±{format_margin(analysis.run.record.margin)}."
        )
        columns = ["Corpus", "Verdict", "Transformer", "Classical model", "Difference", *_RATIO_TITLES.values()]
        rows = [_create_verdict_row(analysis, evaluation) for evaluation in evaluations]
    else:
        caption = "The selected model on each corpus, and its test score in percent with a 95% interval."
        columns = ["Corpus", "Model", "Score"]
        rows = [_create_leading_model_row(analysis, evaluation) for evaluation in evaluations]
    if rows:
        yield Table("verdicts", caption, [*columns, "Caveats"], rows, detail_column=len(columns))


def select_leading_result(evaluation: SplitEvaluation) -> ModelResult:
    """Return the best of the selected and custom models on the validation rows, or else the first model."""
    candidates = [
        *evaluation.selected_results,
        *(other for other in evaluation.model_results if other.traits.is_custom),
    ]
    # Over folds, one fold's validation rows are another's test rows.
    best_result = None if evaluation.folds else select_best_model(candidates)
    return best_result or next(iter(candidates), evaluation.model_results[0])


def _create_corpus_entry(evaluation: SplitEvaluation) -> TableEntry:
    return TableEntry(format_evaluation_name(evaluation), note=f"{evaluation.test_row_count:,} test rows")


def _create_scored_model_entry(evaluation: SplitEvaluation, result: ModelResult | None) -> TableEntry:
    if result is None:
        return TableEntry("none")
    score_text = create_score_entry(evaluation, result).text
    return create_name_entry(result.name, f"{score_text}% {format_metric_name(evaluation.metric.name)}")


def _create_verdict_row(analysis: RunAnalysis, evaluation: SplitEvaluation) -> list[TableEntry | str]:
    results = [evaluation.select_best_in_family(family) for family in (TRANSFORMER_FAMILY, CLASSICAL_FAMILY)]
    model_entries = [_create_scored_model_entry(evaluation, result) for result in results]
    if (verdict := analysis.get_verdict(evaluation)) is None:
        caveats = chain(
            _describe_missing_families(evaluation),
            _iterate_model_caveats(analysis, evaluation, list(filter(None, results))),
        )
        return [_create_corpus_entry(evaluation), "No verdict", *model_entries, "–", "–", "–", _join_caveats(caveats)]
    return [
        _create_corpus_entry(evaluation),
        replace(create_outcome_entry(verdict), is_bold=True),
        *model_entries,
        create_interval_entry(verdict.difference, evaluation.test_row_count, is_signed=True),
        *(_create_ratio_entry(verdict, column) for column in _RATIO_TITLES),
        _join_caveats(_iterate_verdict_caveats(analysis, verdict)),
    ]


def _create_leading_model_row(analysis: RunAnalysis, evaluation: SplitEvaluation) -> list[TableEntry | str]:
    result = select_leading_result(evaluation)
    score_entry = create_score_entry(evaluation, result)
    return [
        _create_corpus_entry(evaluation),
        create_name_entry(result.name),
        replace(score_entry, note=f"{format_metric_name(evaluation.metric.name)} {score_entry.note}".strip()),
        _join_caveats(_iterate_model_caveats(analysis, evaluation, [result])),
    ]


def _create_ratio_entry(verdict: Verdict, column: str) -> TableEntry:
    if (ratio := verdict.compute_cost_ratio(column)) is None:
        return TableEntry("not measured")
    note = "GPU against CPU" if column == "train_seconds" and verdict.is_trained_on_gpu else ""
    return TableEntry(f"{format_number(ratio, 2)}×", ratio, note)


def _join_caveats(sentences: Iterator[str]) -> str:
    return " ".join(sentences) or "None found."


def _iterate_verdict_caveats(analysis: RunAnalysis, verdict: Verdict) -> Iterator[str]:
    evaluation, results = verdict.evaluation, [verdict.transformer, verdict.classical]
    if verdict.is_provisional:
        yield f"Provisional: {format_limitations(verdict)}."
    if evaluation.edition == "variant":  # the other editions are limitations
        yield _EDITION_CAVEATS["variant"]
    if not verdict.rests_on_constant:
        yield from _describe_constant_results(evaluation, results)
    if verdict.has_unequal_input:
        yield (
            f"The transformer truncated {verdict.transformer.truncated_fraction:.0%} of the test texts, which the "
            "classical model read whole."
        )
    if (other := verdict.same_input_verdict) and other.outcome != verdict.outcome:
        yield f"If both read the truncated texts, the verdict is “{other.outcome}”."
    if (post_hoc_outcome := verdict.post_hoc_verdict.outcome) != verdict.outcome:
        yield f"With the models that score best on the test rows, the verdict is “{post_hoc_outcome}”."
    if verdict.outcome == "equivalent" and verdict.difference.p_value < ALPHA:
        yield "The difference is small, but significant."
    if sample_phrase := format_required_sample(verdict):
        yield f"About {sample_phrase} would be needed for a conclusive verdict."
    yield from _iterate_common_caveats(analysis, evaluation, results)
    tuned_names = [format_model_name(result.name) for result in results if result.spec.grid]
    if verdict.machine and tuned_names:
        yield f"The training time of {format_list(tuned_names)} includes a hyperparameter search."
    if verdict.machine and any(count_contended_cells(result.cells) for result in results):
        yield "Costs were timed on a busy machine."
    if drift := analysis.speed_drifts.get(verdict.machine or ""):
        yield f"Cost ratios may be off by a factor of {drift[1] / drift[0]:.1f} or more."


def _describe_missing_families(evaluation: SplitEvaluation) -> Iterator[str]:
    for family, noun in ((TRANSFORMER_FAMILY, "transformer"), (CLASSICAL_FAMILY, "classical model")):
        if not evaluation.list_family_results(family):
            yield f"The run has no result of a {noun} on this corpus."
        elif evaluation.select_best_in_family(family) is None:
            yield f"No {noun} could be selected on validation data."


def _iterate_model_caveats(
    analysis: RunAnalysis, evaluation: SplitEvaluation, results: Sequence[ModelResult]
) -> Iterator[str]:
    """Yield the caveats of `results` where there is no verdict to list its limitations."""
    if evaluation.edition in _EDITION_CAVEATS:
        yield _EDITION_CAVEATS[evaluation.edition]
    reductions = dict.fromkeys(reduction for result in results for reduction in result.budget_reductions)
    if reductions:
        yield f"The budget was reduced: {format_budget_reductions(reductions)}."
    if evaluation.unfinished_cell_count:
        yield f"{format_count(evaluation.unfinished_cell_count, 'fit')} gave no result."
    yield from _describe_constant_results(evaluation, results)
    yield from _iterate_common_caveats(analysis, evaluation, results)


def _iterate_common_caveats(
    analysis: RunAnalysis, evaluation: SplitEvaluation, results: Sequence[ModelResult]
) -> Iterator[str]:
    yield from filter(None, (result.spec.factory.get_caveat(result.spec) for result in results))
    if (probe := analysis.get_best_text_probe(evaluation)) and probe["shortcut"]:
        yield (
            f"A classifier on {describe_probe_input(probe)} alone reaches "
            f"{format_percent(get_probe_score(probe), evaluation.test_row_count)}% "
            f"{format_metric_name(get_probe_metric_name(probe))}."
        )
    if shift_sentence := describe_largest_shift(analysis, evaluation.split.dataset):
        yield shift_sentence
    if names := [format_model_name(result.name) for result in results if result.seed_count == 1]:
        yield "One seed." if len(names) == len(results) else f"One seed of {names[0]}."


def _describe_constant_results(evaluation: SplitEvaluation, results: Sequence[ModelResult]) -> Iterator[str]:
    for result in list_constant_results(evaluation, results):
        yield f"{format_model_name(result.name)} cannot be told from a constant answer."
