"""The evaluation that is common to the claims with a measurement of their own: scaling and streaming."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fnd.analysis.claims.base import ClaimResult, ClaimSubject, PaperResults, RecipeResult
from fnd.analysis.claims.caveats import add_qualifications
from fnd.errors import UnavailableError
from fnd.experiments.claims import MeasurementClaim


def evaluate_measurement_claims[C: MeasurementClaim](
    results: PaperResults,
    claims: Sequence[C],
    create_template: Callable[[C, str], ClaimResult],
    decide_claim: Callable[[C, RecipeResult, ClaimResult], ClaimResult],
) -> Iterator[ClaimResult]:
    """Yield a result for each model of `claims`, which are of one kind.

    Args:
        results: The paper's results.
        claims: Claims of that paper.
        create_template: Returns the `not run` result of a claim and a model name.
        decide_claim: Returns that template with its verdict. It raises `UnavailableError` without a measurement.
    """
    has_several_recipes = len({claim.recipe for claim in claims}) > 1
    for claim in claims:
        for model_name in claim.models:
            template = replace(create_template(claim, model_name), subject=ClaimSubject(claim, (model_name,)))
            if has_several_recipes:
                template = replace(template, claim=f"{template.claim} ({claim.recipe})")
            try:
                result = results.require_result(claim.recipe, model_name)
                claim_result = decide_claim(claim, result, template)
            except UnavailableError as error:
                yield replace(template, reason=str(error))
            else:
                yield add_qualifications(claim_result, results.paper, claim, [result])
