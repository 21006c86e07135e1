"""The findings in sentences: the summary that the terminal shows, and those that the report shares with it."""

from collections.abc import Callable, Iterator

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import select_best_model
from fnd.analysis.run_analysis import RunAnalysis
from fnd.auditing.shortcuts import get_probe_metric_name, get_probe_score
from fnd.data.splits.protocols import Aggregation
from fnd.data.splits.split import describe_dropped_rows
from fnd.report.document import Block, BulletList, Heading, Paragraph
from fnd.report.formatting import (
    describe_probe_input,
    format_difference,
    format_evaluation_name,
    format_list,
    format_metric_name,
    format_percent,
)
from fnd.report.sections.abstract import build_abstract
from fnd.report.sections.audit import describe_underpowered_probe
from fnd.report.sections.shifts import describe_robustness
from fnd.report.tables import list_constant_results
from fnd.report.verdict_text import describe_learning_curve, describe_verdict

_MAX_NAMED_MODEL_COUNT = 5


def build_summary(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the abstract, a bullet for each verdict and robustness test, the shortcuts and the dropped rows."""
    yield from build_abstract(analysis)
    if not analysis.main_evaluations:
        return
    verdicts = [verdict for evaluation in analysis.main_evaluations if (verdict := analysis.get_verdict(evaluation))]
    optional_items = [
        *map(describe_verdict, verdicts),
        *(sentence for evaluation in analysis.main_evaluations for sentence in describe_custom_models(evaluation)),
        *map(_describe_constant_models, analysis.main_evaluations),
        *describe_robustness(analysis),
        *(describe_learning_curve(analysis, curve) for curve in analysis.list_series(Aggregation.CURVE)),
    ]
    if items := [item for item in optional_items if item]:
        yield BulletList(items)
    yield Paragraph(describe_shortcuts(analysis))
    if dropped_row_sentences := describe_dropped_rows(analysis.run.record.splits):
        yield Paragraph(" ".join(dropped_row_sentences))


def build_notes_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the `notes` of the run's suite files, if they have any."""
    if notes := list(dict.fromkeys(note for suite in analysis.run.record.settings for note in suite.get("notes", ()))):
        yield Heading("About this study")
        yield BulletList(notes)


def _describe_constant_models(evaluation: SplitEvaluation) -> str | None:
    names = [result.name for result in list_constant_results(evaluation, evaluation.ranked_results)]
    if not names:
        return None
    subject = format_list(names) if len(names) <= _MAX_NAMED_MODEL_COUNT else f"{len(names)} models"
    return (
        f"On {format_evaluation_name(evaluation)}, {subject} cannot be told from a constant answer: the test rows show "
        "no significant association between predictions and labels."
    )


def describe_custom_models(evaluation: SplitEvaluation, format_name: Callable[[str], str] = str) -> Iterator[str]:
    """Yield each custom model's difference from the built-in model with the best validation score."""
    if evaluation.folds:
        return
    results = evaluation.list_scored_results()
    best_builtin_result = select_best_model(result for result in results if not result.traits.is_custom)
    for result in results:
        if best_builtin_result and result.traits.is_custom:
            difference = evaluation.compute_difference(result, best_builtin_result)
            yield (
                f"On {format_evaluation_name(evaluation)}, your {format_name(result.name)} against "
                f"{format_name(best_builtin_result.name)}, the best built-in model on the validation rows: {format_difference(evaluation, difference)}."
            )


def describe_shortcuts(analysis: RunAnalysis) -> str:
    """Return sentences on the text probes of the main evaluations."""
    probes = {
        evaluation: probe
        for evaluation in analysis.main_evaluations
        if (probe := analysis.get_best_text_probe(evaluation))
    }
    if not probes:
        return "The texts were not probed for shortcuts."
    score_phrases_by_input: dict[tuple[str, str], list[str]] = {}
    for evaluation, probe in probes.items():
        if probe["shortcut"]:
            score = format_percent(get_probe_score(probe), evaluation.test_row_count)
            key = describe_probe_input(probe), format_metric_name(get_probe_metric_name(probe))
            score_phrases_by_input.setdefault(key, []).append(f"{score}% on {format_evaluation_name(evaluation)}")
    if score_phrases_by_input:
        return " ".join(
            f"A classifier on {probe_input} alone reaches {'an' if metric_name == 'accuracy' else 'a'} {metric_name} of "
            f"{format_list(score_phrases)}."
            for (probe_input, metric_name), score_phrases in score_phrases_by_input.items()
        )
    caveat_text = "".join(
        describe_underpowered_probe(analysis, evaluation.split, [probe])
        for evaluation, probe in probes.items()
        if not evaluation.folds
    )
    return f"No shortcut was found in length, a single token or style, though there may be others.{caveat_text}"
