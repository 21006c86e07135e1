"""Evaluates whether a paper's printed scores and confusion matrices are reproduced."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fnd.analysis.claims.base import Agreement, ClaimResult, ClaimSubject, PaperResults, PrintedValue, RecipeResult
from fnd.analysis.claims.caveats import list_budget_deviations, list_caveats, list_deviations
from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.errors import UnavailableError
from fnd.experiments.claims import ConfusionClaim, RecipeClaim, ValuesClaim
from fnd.metrics.base import MetricInput
from fnd.metrics.influence import Influence
from fnd.metrics.registry import get_metric
from fnd.metrics.statistics import Interval, compute_score_interval
from fnd.models.catalog import MAJORITY_BASELINE

# The paper's test set and this run's are two samples, so their difference has twice the variance of one.
_TWO_SAMPLE_FACTOR = math.sqrt(2)


def evaluate_values(results: PaperResults) -> Iterator[ClaimResult]:
    """Yield a result for each value in the paper's tables, then one for each confusion matrix."""
    for table in results.paper.values:
        for model_name, printed_texts in table.rows.items():
            for column, text in zip(table.columns, printed_texts, strict=True):
                if text:
                    yield _evaluate_value(results, table, model_name, column, PrintedValue(text))
    for claim in results.paper.confusion:
        yield _evaluate_matrix(results, claim)


def _evaluate_value(
    results: PaperResults, table: ValuesClaim, model_name: str, column: str, printed_value: PrintedValue
) -> ClaimResult:
    paper, metric = results.paper, table.columns[column]
    description = f"{model_name}: {column}"
    if len({other_table.recipe for other_table in paper.values}) > 1:
        description += f" ({table.recipe})"
    create_claim_result = partial(
        ClaimResult,
        paper=paper.name,
        claim=description,
        kind="value",
        reported=f"{printed_value.value:f}",
        place=table.place,
        printed=printed_value.text,
        subject=ClaimSubject(table, (model_name,), column),
    )
    try:
        result = results.require_result(table.recipe, model_name)
    except UnavailableError as error:
        return create_claim_result(measured=None, verdict="not run", reason=str(error))
    interval = _compute_interval(result, metric)
    agreement = _classify_agreement(
        result,
        is_identical=printed_value.overlaps_range(interval.estimate, interval.estimate),
        is_within_tolerance=printed_value.overlaps_range(*_compute_acceptance_range(result, metric)),
    )
    verdict, reason = _decide_verdict(table, result, agreement)
    if verdict == "not reproduced":
        reason += _describe_matching_variants(results, table.recipe, model_name, metric, printed_value)
    fair_result = results.find_result(table.recipe, model_name, "fair")
    return create_claim_result(
        measured=f"{interval.estimate:.6f}",
        verdict=verdict,
        reason=reason,
        shown=printed_value.format_value(interval.estimate),
        low=interval.low,
        high=interval.high,
        fair=_compute_score(fair_result, metric).mean if fair_result else None,
        agreement=agreement if verdict == "reproduced" else None,
        caveats=list_caveats(paper, table, [result]),
    )


def _evaluate_matrix(results: PaperResults, claim: ConfusionClaim) -> ClaimResult:
    printed_matrix = np.array(claim.counts)
    printed_text = str(printed_matrix.tolist())
    create_claim_result = partial(
        ClaimResult,
        paper=results.paper.name,
        claim=f"{claim.model}: confusion matrix",
        kind="value",
        reported=printed_text,
        place=claim.place,
        printed=printed_text,
        subject=ClaimSubject(claim, claim.model_names),
    )
    try:
        result = results.require_result(claim.recipe, claim.model)
    except UnavailableError as error:
        return create_claim_result(measured=None, verdict="not run", reason=str(error))
    # A paper's matrix has the fake class, whose label is 1, in its first row and column.
    row_indices, column_indices = 1 - result.evaluation.labels, 1 - result.model_result.predicted[0]
    measured_matrix = np.bincount(2 * row_indices + column_indices, minlength=4).reshape(2, 2)
    agreement = _classify_agreement(
        result,
        is_identical=np.array_equal(measured_matrix, printed_matrix),
        is_within_tolerance=_is_matrix_reproduced(result, measured_matrix, printed_matrix),
    )
    verdict, reason = _decide_verdict(claim, result, agreement)
    if verdict == "not reproduced" and _is_matrix_reproduced(result, measured_matrix, printed_matrix[::-1, ::-1]):
        reason += " It agrees if its first row is the real class; a paper file puts fake first."
    if printed_matrix.sum() != measured_matrix.sum():
        reason += f" The paper's matrix has {printed_matrix.sum():,} rows, and ours {measured_matrix.sum():,}."
    elif verdict == "not reproduced" and result.is_exact:
        reason += _describe_class_totals(printed_matrix, measured_matrix)
    measured_text = str(measured_matrix.tolist())
    return create_claim_result(
        measured=measured_text,
        verdict=verdict,
        reason=reason,
        shown=measured_text,
        agreement=agreement if verdict == "reproduced" else None,
        caveats=list_caveats(results.paper, claim, [result]),
    )


def _describe_class_totals(printed_matrix: np.ndarray, measured_matrix: np.ndarray) -> str:
    """Return a sentence if the matrices cannot be of one test set in either order of the classes, and otherwise ""."""
    printed_totals, measured_totals = printed_matrix.sum(axis=1).tolist(), measured_matrix.sum(axis=1).tolist()
    if sorted(printed_totals) == sorted(measured_totals):
        return ""
    return (
        f" The paper's matrix has {printed_totals[0]:,} fake and {printed_totals[1]:,} real rows, and the recipe's test "
        f"set has {measured_totals[0]:,} and {measured_totals[1]:,}, so the two are of different rows."
    )


def _is_matrix_reproduced(result: RecipeResult, measured_matrix: np.ndarray, printed_matrix: np.ndarray) -> bool:
    """Compare the counts if the recipe is exact, and otherwise each class's recall."""
    if result.is_exact:
        return bool(np.abs(measured_matrix - printed_matrix).sum() <= 2 * result.recipe.slack_rows)
    recalls = printed_matrix.diagonal() / printed_matrix.sum(axis=1)
    ranges = (_compute_acceptance_range(result, metric) for metric in ("recall:fake", "recall:real"))
    return all(low <= recall <= high for recall, (low, high) in zip(recalls, ranges, strict=True))


def _compute_score(result: RecipeResult, metric: str) -> Influence:
    """Return `metric` over all seeds, or for the first seed if the recipe is exact."""
    model_result = result.model_result
    metric_input = MetricInput(
        FAKE_NEWS_LABELS, result.evaluation.labels, model_result.predicted, model_result.class_scores
    )
    score = get_metric(metric).compute_influence(metric_input)
    assert score, "a paper's metrics are defined for every split"
    return replace(score, values=score.values[:1]) if result.is_exact else score


def _compute_interval(result: RecipeResult, metric: str) -> Interval:
    return compute_score_interval(_compute_score(result, metric), result.evaluation.groups)


def _compute_acceptance_range(result: RecipeResult, metric: str) -> tuple[float, float]:
    """Return the lowest and highest value of `metric` that count as reproduced."""
    interval = _compute_interval(result, metric)
    value = interval.estimate
    if result.is_exact:
        tolerance = result.recipe.slack_rows * _compute_score(result, metric).score_change_per_row
        return value - tolerance, value + tolerance
    return value - _TWO_SAMPLE_FACTOR * (value - interval.low), value + _TWO_SAMPLE_FACTOR * (interval.high - value)


def _classify_agreement(result: RecipeResult, is_identical: bool, is_within_tolerance: bool) -> Agreement | None:
    """Return the narrowest tolerance that holds, or None if the value is not reproduced."""
    if is_identical:
        return Agreement.PRINTED_DIGITS
    if not is_within_tolerance:
        return None
    return Agreement.SLACK_ROWS if result.is_exact else Agreement.SAMPLING_NOISE


def _decide_verdict(claim: RecipeClaim, result: RecipeResult, agreement: Agreement | None) -> tuple[str, str]:
    """Return the verdict and its reason."""
    if deviations := list_deviations(claim, [result]):
        budget_hint = " --full-budget runs the whole recipe." if list_budget_deviations(claim, result) else ""
        return "not comparable", f"Not the paper's conditions: {'; '.join(deviations)}.{budget_hint}"
    split_phrase = ", on the paper's own split" if result.is_exact else ""
    if agreement is Agreement.PRINTED_DIGITS:
        return "reproduced", f"Agrees within the printed digits{split_phrase}."
    tolerance = "the noise of sampling and seeds"
    if result.is_exact:
        tolerance = f"{result.recipe.slack_rows} test rows" if result.recipe.slack_rows else ""
    if agreement:
        return "reproduced", f"Differs in the printed digits, and agrees only within {tolerance}{split_phrase}."
    tolerance = f"the printed digits and {tolerance}" if tolerance else "the printed digits"
    return "not reproduced", f"With the recipe as declared, differs by more than {tolerance}{split_phrase}."


def _describe_matching_variants(
    results: PaperResults, recipe_name: str, model_name: str, metric: str, printed_value: PrintedValue
) -> str:
    """Return a sentence on the recipe's variants that reproduce `printed_value`, with the majority baseline's scores."""
    variant_names = [recipe.name for recipe in results.paper.recipe if recipe.variant_of == recipe_name]
    variant_results = [result for name in variant_names if (result := results.find_result(name, model_name))]
    matches = [
        f"{result.recipe.name} "
        f"(majority class: {printed_value.format_value(_compute_score(baseline_result, metric).mean)})"
        for result in variant_results
        if printed_value.overlaps_range(*_compute_acceptance_range(result, metric))
        and (baseline_result := results.find_result(result.recipe.name, MAJORITY_BASELINE))
    ]
    if matches:
        return f" It matches a variant of the recipe: {'; '.join(matches)}."
    if variant_results:
        return " It matches none of the variants that were run."
    return " The recipe's variants were not run for this model." if variant_names else ""
