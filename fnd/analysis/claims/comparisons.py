"""Evaluates claims that one model is more accurate than another, not inferior to it, equivalent to it, or faster."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fnd.analysis.claims.base import ClaimResult, ClaimSubject, PaperResults, RecipeResult
from fnd.analysis.claims.caveats import add_qualifications
from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.errors import UnavailableError
from fnd.experiments.claims import ComparisonClaim
from fnd.metrics.registry import METRICS
from fnd.metrics.statistics import ALPHA, Interval, apply_holm_correction
from fnd.models.factory import BASELINE_FAMILY

CLAIM_METRIC = "accuracy"  # whichever metric decides the run's own verdicts
MIN_SPEEDUP = 1.5  # single timings of the same workload can differ by a third

_COST_COLUMNS = {"trains faster than": "train_seconds", "predicts faster than": "cpu_latency_p50_ms"}


def evaluate_comparisons(results: PaperResults) -> Iterator[ClaimResult]:
    """Yield a result for each pair of models in the paper's comparisons, then one for each `untested` claim."""
    paper = results.paper
    has_several_recipes = len({claim.recipe for claim in paper.comparison}) > 1
    for claim in paper.comparison:
        for other_model_name in claim.others:
            description = f"{claim.model} {claim.relation} {other_model_name}"
            if has_several_recipes:
                description += f" ({claim.recipe})"
            template = ClaimResult.create_not_run(paper, "comparison", description, claim.relation, claim.place)
            template = replace(template, subject=ClaimSubject(claim, (claim.model, other_model_name)))
            try:
                yield _evaluate_pair(results, claim, other_model_name, template)
            except UnavailableError as error:
                yield replace(template, reason=str(error))
    for untested_claim in paper.untested:
        yield ClaimResult.create_not_run(
            paper, "comparison", untested_claim.claim, "stated", untested_claim.place, untested_claim.reason
        )


def decide_non_inferiority(difference: Interval, margin: float) -> tuple[str, str]:
    """Return the verdict and its reason on the claim that `difference` is above `-margin`.

    One limit of the 95% interval decides, so this is a one-sided test at 2.5%.
    """
    if difference.low > -margin:
        return "supported", f"The interval excludes a loss of more than {margin:.1%}."
    if difference.high < -margin:
        return "not supported", f"The whole interval is a loss of more than {margin:.1%}."
    return "inconclusive", f"The interval includes a loss of more than {margin:.1%}."


def decide_equivalence(difference: Interval, margin: float, model_name: str) -> tuple[str, str]:
    """Return the verdict and its reason on the claim that `difference`, of `model_name`, is within `margin` of 0."""
    bounds = {"less": -difference.low, "more": difference.high}
    if not (directions := " or ".join(direction for direction, bound in bounds.items() if bound >= margin)):
        return "supported", f"The interval lies inside a margin of {margin:.1%}."
    if max(difference.low, -difference.high) > margin:
        return (
            "not supported",
            f"The interval lies outside a margin of {margin:.1%}: {model_name} is {directions} accurate.",
        )
    return (
        "inconclusive",
        f"The interval lies partly outside a margin of {margin:.1%}: {model_name} may be {directions} accurate by more than that.",
    )


def report_accuracy_difference(
    template: ClaimResult, evaluation: SplitEvaluation, difference: Interval, verdict: str, reason: str
) -> ClaimResult:
    """Return `template` with `difference` and `verdict`, which is inconclusive if the train rows were subsampled."""
    if evaluation.train_row_count < evaluation.split.available["train"]:
        verdict = "inconclusive"
        reason += " With fewer train rows than the paper's this decides nothing, since models learn at different rates."
    return replace(
        template,
        measured=f"{difference.estimate:.6f}",
        shown=f"{100 * difference.estimate:+.2f} points",
        low=difference.low,
        high=difference.high,
        verdict=verdict,
        reason=reason,
    )


def check_constant_answers(
    claim_result: ClaimResult, evaluation: SplitEvaluation, model_results: Iterable[ModelResult]
) -> ClaimResult:
    """Name those of `model_results` that cannot be told from a constant answer, and withdraw support if there is one.

    Baselines are exempt, and so are runs of formats 1 to 3, which keep their verdicts.
    """
    if evaluation.selection_metric is None:
        return claim_result
    evaluation = replace(evaluation, metric=METRICS[CLAIM_METRIC])
    names = [
        result.name
        for result in model_results
        if result.family != BASELINE_FAMILY and evaluation.resembles_constant(result)
    ]
    if not names:
        return claim_result
    return replace(
        claim_result,
        verdict="inconclusive" if claim_result.verdict == "supported" else claim_result.verdict,
        reason=f"{claim_result.reason} On the test rows, {' and '.join(names)} cannot be told from a constant answer.",
    )


def _evaluate_pair(
    results: PaperResults, claim: ComparisonClaim, other_model_name: str, template: ClaimResult
) -> ClaimResult:
    first_result = results.require_result(claim.recipe, claim.model, claim.protocol)
    second_result = results.require_result(claim.recipe, other_model_name, claim.protocol)
    if claim.relation in _COST_COLUMNS:
        claim_result = _evaluate_cost(first_result, second_result, _COST_COLUMNS[claim.relation], template)
    else:
        claim_result = _evaluate_accuracy(results, claim, first_result, second_result, template)
    model_results = (first_result.model_result, second_result.model_result)
    claim_result = check_constant_answers(claim_result, first_result.evaluation, model_results)
    if claim.protocol == "fair":
        claim_result = replace(claim_result, reason=f"{claim_result.reason} Measured under fair.")
    return add_qualifications(claim_result, results.paper, claim, [first_result, second_result])


def _evaluate_accuracy(
    results: PaperResults,
    claim: ComparisonClaim,
    first_result: RecipeResult,
    second_result: RecipeResult,
    template: ClaimResult,
) -> ClaimResult:
    """Test superiority with McNemar's test, Holm-corrected over `claim.others`, or else with the interval."""
    evaluation = first_result.evaluation
    other_results = [
        result.model_result
        for name in claim.others
        if (result := results.find_result(claim.recipe, name, claim.protocol))
    ]
    differences = [
        evaluation.compute_difference(first_result.model_result, other_result, CLAIM_METRIC)
        for other_result in other_results
    ]
    adjusted_p_values = apply_holm_correction([difference.p_value for difference in differences])
    index = other_results.index(second_result.model_result)
    difference, p_value = differences[index], adjusted_p_values[index]
    if claim.relation == "beats":
        if p_value >= ALPHA:
            verdict = "inconclusive"
        elif difference.estimate > 0:
            verdict = "supported"
        else:
            verdict = "not supported"
        reason = (
            f"On {difference.win_count:.0f} rows only it is right, and on {difference.loss_count:.0f} only the other; "
            f"p = {p_value:.2g}"
        )
        reason += " after Holm's correction." if len(claim.others) > 1 else "."
    elif claim.relation == "matches":
        verdict, reason = decide_non_inferiority(difference, claim.margin)
    else:
        verdict, reason = decide_equivalence(difference, claim.margin, claim.model)
    return report_accuracy_difference(template, evaluation, difference, verdict, reason)


def _evaluate_cost(
    first_result: RecipeResult, second_result: RecipeResult, column: str, template: ClaimResult
) -> ClaimResult:
    model_results = (first_result.model_result, second_result.model_result)
    machine = first_result.model_result.find_common_machine(second_result.model_result)
    first_cost, second_cost = (result.get_median(column, machine) for result in model_results)
    if not (machine and first_cost and second_cost):
        raise UnavailableError("The two models were not timed on one machine.")
    is_training_time = column == "train_seconds"
    unit = "s" if is_training_time else "ms"
    reason = f"From raw text, {first_cost:.3g} {unit} against {second_cost:.3g} {unit}."
    cost_ratio = first_cost / second_cost
    first_classifier_seconds, second_classifier_seconds = (
        result.get_median("classifier_seconds", machine) for result in model_results
    )
    if (
        is_training_time
        and first_result.spec.features == second_result.spec.features
        and first_classifier_seconds
        and second_classifier_seconds
    ):
        cost_ratio = first_classifier_seconds / second_classifier_seconds
        reason = (
            f"On the same features, the classifiers took {first_classifier_seconds:.2g} s and "
            f"{second_classifier_seconds:.2g} s. {reason}"
        )
    if is_training_time and any(result.is_trained_on_gpu(machine) for result in model_results):
        reason += " The transformer was trained on a GPU."
    if cost_ratio < 1 / MIN_SPEEDUP:
        verdict = "supported"
    elif cost_ratio > MIN_SPEEDUP:
        verdict = "not supported"
    else:
        verdict = "inconclusive"
    return replace(
        template, measured=f"{cost_ratio:.6f}", shown=f"{cost_ratio:.2g} times as long", verdict=verdict, reason=reason
    )
