"""The conclusion: what each verdict implies for the choice of a model."""

from collections.abc import Iterator, Sequence

from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import Verdict
from fnd.report.document import Block, Heading, Paragraph
from fnd.report.formatting import capitalize_first, format_evaluation_name, format_list, format_margin
from fnd.report.main_rows import list_primary_evaluations, list_primary_verdicts
from fnd.report.sections.robustness_summary import describe_drop_count
from fnd.report.verdict_text import (
    describe_cost_ratios,
    describe_outcome_locations,
    describe_shortcut_corpora,
    group_verdicts,
)


def build_conclusion(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield a paragraph on the verdicts, and one on how far they generalise."""
    evaluations, verdicts = list_primary_evaluations(analysis), list_primary_verdicts(analysis)
    if not evaluations:
        return
    yield Heading("Conclusion")
    sentences = [
        _describe_group(group) + _describe_selection_caveat(group)
        for is_provisional in (False, True)
        for group in group_verdicts(verdicts, is_provisional)
    ]
    if names := [format_evaluation_name(other) for other in evaluations if not analysis.get_verdict(other)]:
        sentences.append(
            f"Whether a transformer is worth its cost on {format_list(names)} remains open: that needs a selected "
            "classical model and a selected transformer on the same split."
        )
    yield Paragraph(" ".join(sentences))
    limits = [describe_drop_count(analysis)]
    if sentence := describe_shortcut_corpora(analysis, evaluations):
        limits.append(
            f"{sentence} A high score there does not show that a model can tell false statements from true ones."
        )
    if text := " ".join(filter(None, limits)):
        yield Paragraph(text)


def _describe_selection_caveat(verdicts: Sequence[Verdict]) -> str:
    """Return a sentence with a leading space on the `verdicts` that selection on the test rows changes, or ""."""
    names = [
        format_evaluation_name(verdict.evaluation)
        for verdict in verdicts
        if verdict.post_hoc_verdict.outcome != verdict.outcome
    ]
    return f" On {format_list(names)}, that outcome depends on which models are selected." if names else ""


def _describe_group(verdicts: Sequence[Verdict]) -> str:
    """Return sentences on `verdicts`, which have the same outcome and are all provisional or all final."""
    first_verdict = verdicts[0]
    outcome = first_verdict.outcome
    text = describe_outcome_locations(verdicts, include_metric=True)
    text = f"Provisionally, {text}" if first_verdict.is_provisional else capitalize_first(text)
    if outcome == "inconclusive":
        return f"{text}: the results establish neither a difference nor equivalence."
    if outcome == "equivalent":
        text += f", within {format_margin(first_verdict.margin)}"
    if not all(verdict.machine for verdict in verdicts) or not (ratio_phrase := describe_cost_ratios(verdicts)):
        return f"{text}."
    text += f". There the transformer takes {ratio_phrase}"
    ratios = [
        verdict.compute_cost_ratio(column) for verdict in verdicts for column in ("train_seconds", "cpu_latency_p50_ms")
    ]
    if not all(ratio and ratio > 1 for ratio in ratios):
        return f"{text}."
    if outcome == "transformer better":
        return f"{text}, so the choice depends on the cost of an error against that of computation."
    return f"{text}, so on this evidence it is not worth its cost."
