"""Describes a verdict in sentences."""

from collections.abc import Callable, Sequence

from fnd.analysis.contention import count_contended_cells
from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import UNEQUAL_INPUT, Verdict
from fnd.experiments.budget import BudgetReduction
from fnd.metrics.statistics import ALPHA
from fnd.report.display_names import format_model_name
from fnd.report.document import TableEntry
from fnd.report.formatting import (
    capitalize_first,
    describe_limitations,
    format_count,
    format_difference,
    format_evaluation_name,
    format_list,
    format_margin,
    format_metric_name,
    format_number,
    format_percent,
    format_train_corpus,
)

OUTCOME_PHRASES = {
    "transformer better": "the transformer is better",
    "classical better": "the classical model is better",
    "equivalent": "the two families are equivalent",
    "inconclusive": "the comparison is inconclusive",
}

_CONSTANT_PHRASE = "cannot be told from a constant answer"
_COST_PHRASES = {"train_seconds": "train", "cpu_latency_p50_ms": "label a text on the CPU"}


def describe_verdict(verdict: Verdict) -> str:
    """Return sentences with the outcome, the difference and its interval, the cost ratios and any limitations."""
    evaluation = verdict.evaluation
    sentence = (
        f"On {format_evaluation_name(evaluation)}, {_describe_outcome(verdict)}: "
        f"{format_difference(evaluation, verdict.difference)}, {_describe_costs(verdict)}"
    )
    if sample_phrase := format_required_sample(verdict):
        sentence += f"; about {sample_phrase} would decide it"
    return (
        f"{sentence}.{describe_limitations(verdict.limitations)}{describe_input(verdict)}"
        f"{describe_selection_sensitivity(verdict)}"
    )


def create_outcome_entry(verdict: Verdict) -> TableEntry:
    """Return the outcome, with a note if it is provisional."""
    return TableEntry(capitalize_first(verdict.outcome), note="provisional" if verdict.is_provisional else "")


def describe_outcome_locations(verdicts: Sequence[Verdict], include_metric: bool) -> str:
    """Return a clause such as "the transformer is better on LIAR by 3.48 points", for `verdicts` with one outcome."""

    def format_location(verdict: Verdict) -> str:
        evaluation = verdict.evaluation
        location = f"on {format_evaluation_name(evaluation)}"
        if verdict.outcome in ("equivalent", "inconclusive"):
            return location
        location += f" by {format_percent(abs(verdict.difference.estimate), evaluation.test_row_count)} points"
        return f"{location} of {format_metric_name(evaluation.metric.name)}" if include_metric else location

    return f"{OUTCOME_PHRASES[verdicts[0].outcome]} {format_list(map(format_location, verdicts))}"


def group_verdicts(verdicts: Sequence[Verdict], is_provisional: bool) -> list[list[Verdict]]:
    """Group the `verdicts` that are provisional, or those that are not, by outcome."""
    groups = (
        [verdict for verdict in verdicts if (verdict.outcome, verdict.is_provisional) == (outcome, is_provisional)]
        for outcome in OUTCOME_PHRASES
    )
    return list(filter(None, groups))


def format_required_sample(verdict: Verdict) -> str | None:
    """Return the sample that would decide an inconclusive verdict, such as "4,600 test rows", or None."""
    if source_count := verdict.required_source_count:
        return format_count(source_count, "source")
    return format_count(row_count, "test row") if (row_count := verdict.required_test_row_count) else None


def format_limitations(verdict: Verdict) -> str:
    """Join the limitations of `verdict`, as a reader without the glossary and `results.csv` needs them."""
    unfinished_count = verdict.unfinished_cell_count
    replacements: dict[BudgetReduction | str, str] = {
        UNEQUAL_INPUT: "unequal input texts",
        f"cells without a result: {unfinished_count}": f"{format_count(unfinished_count, 'fit')} gave no result",
        **{
            f"{result.name} {_CONSTANT_PHRASE}": f"{format_model_name(result.name)} {_CONSTANT_PHRASE}"
            for result in verdict.constant_results
        },
        **{
            reduction: f"input limited to {reduction}"
            for reduction in verdict.transformer.budget_reductions
            if reduction.resource == "max_tokens"
        },
    }
    return "; ".join(replacements.get(limitation, str(limitation)) for limitation in verdict.limitations)


def describe_cost_ratios(verdicts: Sequence[Verdict]) -> str:
    """Return the range of each cost ratio as a phrase that follows "takes", or "".

    The training time is omitted if any transformer was trained on a GPU, since the classical models never are.
    """
    clauses = []
    for column, cost_phrase in _COST_PHRASES.items():
        ratios = list(filter(None, (verdict.compute_cost_ratio(column) for verdict in verdicts)))
        if ratios and not (column == "train_seconds" and any(verdict.is_trained_on_gpu for verdict in verdicts)):
            bounds = dict.fromkeys(format_number(ratio, 2) for ratio in (min(ratios), max(ratios)))
            clauses.append(f"{' to '.join(bounds)} times as long to {cost_phrase}")
    return " and ".join(clauses)


def describe_shortcut_corpora(analysis: RunAnalysis, evaluations: Sequence[SplitEvaluation]) -> str:
    """Return a sentence that names those `evaluations` on which a text probe found a shortcut, or "".

    A shortcut may remove as little as a quarter of a constant prediction's errors, so the sentence claims no more.
    """
    names = [
        format_evaluation_name(evaluation)
        for evaluation in evaluations
        if (probe := analysis.get_best_text_probe(evaluation)) and probe["shortcut"]
    ]
    return f"Surface features alone predict the labels well above chance on {format_list(names)}." if names else ""


def describe_learning_curve(analysis: RunAnalysis, curve: Sequence[SplitEvaluation]) -> str | None:
    """Return sentences with the outcome at each train size, or None if fewer than two sizes have a verdict."""
    verdicts = [verdict for evaluation in curve if (verdict := analysis.get_verdict(evaluation))]
    if len(verdicts) < 2:
        return None
    outcome_clauses = "; ".join(
        f"{phrase} at {format_list(sizes)} train rows"
        for outcome, phrase in OUTCOME_PHRASES.items()
        if (sizes := [f"{verdict.evaluation.train_row_count:,}" for verdict in verdicts if verdict.outcome == outcome])
    )
    # The smaller sizes have few train rows by design.
    limitations = [
        limitation
        for verdict in verdicts[:-1]
        for limitation in verdict.limitations
        if not (isinstance(limitation, BudgetReduction) and limitation.resource == "train_rows")
    ]
    limitations += [
        f"no verdict at {evaluation.train_row_count:,} train rows"
        for evaluation in curve
        if not analysis.get_verdict(evaluation)
    ]
    limitations += verdicts[-1].limitations
    step_limitations = {verdict.step_limitation for verdict in verdicts}
    limitation_text = describe_limitations(
        "too few optimizer steps" if limitation in step_limitations else limitation for limitation in limitations
    )
    return (
        f"Along the learning curve on {format_train_corpus(curve[-1])}, {outcome_clauses}."
        f"{describe_insufficient_steps(analysis, curve)}{limitation_text}"
    )


def describe_insufficient_steps(analysis: RunAnalysis, curve: Sequence[SplitEvaluation]) -> str:
    """Return a sentence with a leading space on the sizes of a learning curve with too few optimizer steps, or ""."""
    phrases = [
        f"{step_count} at {evaluation.train_row_count:,}"
        for evaluation in curve
        if (verdict := analysis.get_verdict(evaluation)) and (step_count := verdict.transformer.insufficient_step_count)
    ]
    if not phrases:
        return ""
    return (
        f" The transformer had few optimizer steps: {format_list(phrases)} train rows. "
        "Its scores there may reflect too little training rather than too few rows."
    )


def _describe_outcome(verdict: Verdict) -> str:
    transformer_name, classical_name = verdict.transformer.name, verdict.classical.name
    outcome = {
        "transformer better": f"{transformer_name} is better than {classical_name}",
        "classical better": f"{transformer_name} is worse than {classical_name}",
        "equivalent": f"{transformer_name} is equivalent to {classical_name} within {format_margin(verdict.margin)}",
        "inconclusive": f"{transformer_name} against {classical_name} is inconclusive",
    }[verdict.outcome]
    if verdict.rests_on_constant:
        return f"{outcome}, because a constant answer does not represent its family"
    if verdict.outcome == "equivalent" and verdict.difference.p_value < ALPHA:
        return f"{outcome}, though the small difference is significant"
    return outcome


def describe_input(verdict: Verdict, format_name: Callable[[str], str] = str) -> str:
    """Return sentences with a leading space on the effect of the transformer's truncation, or "" if it is rare."""
    evaluation, same_input_verdict = verdict.evaluation, verdict.same_input_verdict
    if not (verdict.has_unequal_input or same_input_verdict):
        return ""
    classical_name = format_name(verdict.classical.name)
    text = (
        f" {format_name(verdict.transformer.name)} truncated {verdict.transformer.truncated_fraction:.0%} of the test texts, which "
        f"{classical_name} read whole."
    )
    if same_input_verdict is None:
        return f"{text} The effect of that was not measured."
    full_score, truncated_score = (
        format_percent(result.scores[evaluation.metric.name].mean, evaluation.test_row_count)
        for result in (verdict.classical, same_input_verdict.classical)
    )
    return (
        f"{text} On the same truncated texts, {classical_name} goes from {full_score}% to {truncated_score}%, "
        "and the transformer's difference from it is "
        f"{format_difference(evaluation, same_input_verdict.difference)}, or “{same_input_verdict.outcome}”."
    )


def describe_selection_sensitivity(verdict: Verdict, format_name: Callable[[str], str] = str) -> str:
    """Return a sentence with a leading space if selection on the test rows changes the outcome, and otherwise ""."""
    post_hoc_verdict, evaluation = verdict.post_hoc_verdict, verdict.evaluation
    if post_hoc_verdict.outcome == verdict.outcome:
        return ""

    def format_candidate(result: ModelResult) -> str:
        candidate_count = len(evaluation.list_family_results(result.family))
        name = format_name(result.name)
        return f"{name} (the best of {candidate_count} on the test rows)" if candidate_count > 1 else name

    return (
        f" The verdict depends on model selection: {format_candidate(post_hoc_verdict.transformer)} against "
        f"{format_candidate(post_hoc_verdict.classical)} gives "
        f"{format_difference(evaluation, post_hoc_verdict.difference)}, or "
        f"“{post_hoc_verdict.outcome}”, though selection on the test rows favours the family with more models."
    )


def _describe_costs(verdict: Verdict) -> str:
    training_ratio = verdict.compute_cost_ratio("train_seconds")
    latency_ratio = verdict.compute_cost_ratio("cpu_latency_p50_ms")
    if training_ratio is None or latency_ratio is None:
        return "with no costs measured on one machine"
    phrase = f"at {format_number(training_ratio, 2)} times the training time"
    if verdict.is_trained_on_gpu:
        phrase += " (GPU against CPU)"
    phrase += f" and {format_number(latency_ratio, 2)} times the CPU latency"
    if count_contended_cells(verdict.transformer.cells) or count_contended_cells(verdict.classical.cells):
        phrase += " (timed on a busy machine)"
    return phrase
