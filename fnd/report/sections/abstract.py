"""The abstract: the scope, each corpus's outcome, the cost ratios and the main caveats."""

from collections.abc import Iterator, Sequence

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import Verdict
from fnd.report.display_names import format_model_name
from fnd.report.document import Block, Paragraph
from fnd.report.formatting import (
    capitalize_first,
    format_count,
    format_evaluation_name,
    format_list,
    format_metric_name,
    format_train_corpus,
)
from fnd.report.main_rows import list_primary_evaluations, list_primary_verdicts
from fnd.report.sections.robustness_summary import describe_largest_drop
from fnd.report.sections.verdict_table import select_leading_result
from fnd.report.tables import create_score_entry
from fnd.report.verdict_text import (
    OUTCOME_PHRASES,
    describe_cost_ratios,
    describe_outcome_locations,
    describe_shortcut_corpora,
    group_verdicts,
)

MAX_ABSTRACT_WORD_COUNT = 120


def build_abstract(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the abstract, after a warning if the run used the sample corpus."""
    if any(corpus.edition == "demonstration" for corpus in analysis.run.record.corpora):
        yield Paragraph(
            "The sample corpus is only a demonstration. It is small and model-written, and scores on it say nothing "
            "about real news.",
            is_highlighted=True,
        )
    yield Paragraph(compose_abstract(analysis), is_highlighted=True)


def compose_abstract(analysis: RunAnalysis) -> str:
    """Return at most `MAX_ABSTRACT_WORD_COUNT` words: the scope and outcomes, then each further sentence that fits."""
    evaluations, verdicts = list_primary_evaluations(analysis), list_primary_verdicts(analysis)
    if not evaluations:
        return "No fit gave a result. The reasons are in results.csv and in the appendix."
    text = f"{_describe_scope(analysis, evaluations, verdicts)} {_describe_outcomes(evaluations, verdicts, True)}"
    if len(text.split()) > MAX_ABSTRACT_WORD_COUNT:
        text = f"{_describe_scope(analysis, evaluations, verdicts)} {_describe_outcomes(evaluations, verdicts, False)}"
    optional_sentences = (
        describe_metrics(analysis),
        _describe_costs(analysis, verdicts, len(evaluations)),
        *(
            _describe_leading_model(evaluation, bool(verdicts))
            for evaluation in evaluations
            if not analysis.get_verdict(evaluation)
        ),
        describe_shortcut_corpora(analysis, evaluations),
        describe_largest_drop(analysis),
    )
    for sentence in filter(None, optional_sentences):
        if len(f"{text} {sentence}".split()) <= MAX_ABSTRACT_WORD_COUNT:
            text += f" {sentence}"
    return text


def _describe_scope(analysis: RunAnalysis, evaluations: Sequence[SplitEvaluation], verdicts: Sequence[Verdict]) -> str:
    cells = analysis.run.results
    finished_cells = cells.filter(status="ok")
    model_counts = {len(evaluation.model_results) for evaluation in evaluations}
    corpus_count = len({evaluation.split.dataset for evaluation in evaluations})
    metric_names = {evaluation.metric.name for evaluation in evaluations}
    subject = format_metric_name(metric_names.pop()) if len(metric_names) == 1 else "scores"
    if finished_cells["train_seconds"].count():
        subject += " and costs"
    quantifier = "up to " if len(model_counts) > 1 else ""
    text = f"We measure the {subject} of {quantifier}{format_count(max(model_counts), 'fake-news classifier')}"
    text += " on one corpus" if corpus_count == 1 else f" on each of {corpus_count} corpora"
    if verdicts:
        names = {format_model_name(verdict.transformer.name) for verdict in verdicts}
        transformer_phrase = f"a transformer, {names.pop()}," if len(names) == 1 else "the best transformer"
        text += f", and compare {transformer_phrase} with the best classical model"
    if unfinished_count := len(cells) - len(finished_cells):
        text += f"; {format_count(unfinished_count, 'fit')} gave no result"
    return f"{text}."


def _describe_outcomes(evaluations: Sequence[SplitEvaluation], verdicts: Sequence[Verdict], names_corpora: bool) -> str:
    """Return a sentence on the verdicts that are not provisional, and one on those that are."""
    if not verdicts:
        return "There is no verdict, which needs a classical model and a transformer on one split."
    has_several_metrics = len({evaluation.metric.name for evaluation in evaluations}) > 1

    sentences = []
    for is_provisional in (False, True):
        clauses = [
            describe_outcome_locations(group, has_several_metrics)
            if names_corpora
            else f"{OUTCOME_PHRASES[group[0].outcome]} in {len(group)} of {format_count(len(verdicts), 'comparison')}"
            for group in group_verdicts(verdicts, is_provisional)
        ]
        if clauses:
            text = ", and ".join(clauses)
            sentences.append(f"Provisionally, {text}." if is_provisional else f"{capitalize_first(text)}.")
    return " ".join(sentences)


def _describe_leading_model(evaluation: SplitEvaluation, run_has_verdicts: bool) -> str:
    result = select_leading_result(evaluation)
    if not result.has_metric(evaluation.metric.name):
        return ""
    remark = ", which has no verdict" if run_has_verdicts else ""
    return (
        f"On {format_evaluation_name(evaluation)}{remark}, {format_model_name(result.name)} reaches "
        f"{create_score_entry(evaluation, result).text}% {format_metric_name(evaluation.metric.name)}"
        f"{', on a reduced budget' if result.budget_reductions else ''}."
    )


def _describe_costs(analysis: RunAnalysis, verdicts: Sequence[Verdict], evaluation_count: int) -> str:
    """Return the cost ratios at the full budget. A reduced one understates them, so it counts only if all are reduced."""
    timed_verdicts = [verdict for verdict in verdicts if verdict.machine]
    full_budget_verdicts = [verdict for verdict in timed_verdicts if not verdict.transformer.budget_reductions]
    cited_verdicts = full_budget_verdicts or timed_verdicts
    if not (ratio_phrase := describe_cost_ratios(cited_verdicts)):
        return ""
    text = f"the transformer takes {ratio_phrase}"
    if not full_budget_verdicts:
        text = f"with a reduced budget, {text}"
    if len(cited_verdicts) < evaluation_count:
        text = f"on {format_list(format_evaluation_name(verdict.evaluation) for verdict in cited_verdicts)}, {text}"
    machines = {verdict.machine for verdict in cited_verdicts}
    if factors := [high / low for machine, (low, high) in analysis.speed_drifts.items() if machine in machines]:
        text += f"; ratios may be off by a factor of {max(factors):.1f} or more"
    return f"{capitalize_first(text)}."


def describe_metrics(analysis: RunAnalysis) -> str:
    """Name the deciding metric, unless that is accuracy by default, and any other metric that selected epochs."""
    evaluations, requested_name = list_primary_evaluations(analysis), analysis.run.record.metric
    if requested_name is None:
        return " ".join(
            f"The deciding metric on {format_list(names)} is {format_metric_name(metric_name)}."
            for metric_name in dict.fromkeys(evaluation.metric.name for evaluation in evaluations)
            if metric_name != "accuracy"
            and (names := [format_train_corpus(other) for other in evaluations if other.metric.name == metric_name])
        )
    text = f"The deciding metric is {format_metric_name(requested_name)}"
    corpora_by_metric: dict[str, list[str]] = {}
    for evaluation in evaluations:
        metric_name = format_metric_name(evaluation.selection_metric or "accuracy")
        corpora_by_metric.setdefault(metric_name, []).append(format_train_corpus(evaluation))
    if list(corpora_by_metric) == [format_metric_name(requested_name)]:
        return f"{text}."
    clauses = [f"by {name} on {format_list(corpora)}" for name, corpora in corpora_by_metric.items()]
    return f"{text}, but epochs, grid points and thresholds were chosen {', and '.join(clauses)}."
