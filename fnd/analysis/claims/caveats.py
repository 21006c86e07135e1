"""Selects the circumstances of a run that affect one claim.

A deviation from the paper's data or budget makes a value not comparable, and any other verdict provisional. A caveat
leaves the verdict as it is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fnd.analysis.claims.base import ClaimResult, RecipeResult
from fnd.analysis.contention import count_contended_cells
from fnd.analysis.verdicts import LANGUAGE_MISMATCH
from fnd.data.splits.split import Leak
from fnd.experiments.claims import ComparisonClaim, RecipeClaim
from fnd.experiments.paper import Paper
from fnd.models.catalog import CLASSIFIERS

_SPEED_CLAIM_TYPES = ("trains faster than", "predicts faster than")
_TIMING_CLAIM_TYPES = (*_SPEED_CLAIM_TYPES, "scaling")


def add_qualifications(
    claim_result: ClaimResult, paper: Paper, claim: RecipeClaim, results: Sequence[RecipeResult]
) -> ClaimResult:
    """Return `claim_result` with the caveats on `results`, and as provisional if they have a deviation."""
    deviations = list_deviations(claim, results)
    reason = f"{claim_result.reason} Provisional: {'; '.join(deviations)}." if deviations else claim_result.reason
    return replace(
        claim_result, reason=reason, provisional=bool(deviations), caveats=list_caveats(paper, claim, results)
    )


def list_deviations(claim: RecipeClaim, results: Sequence[RecipeResult]) -> list[str]:
    """Return a phrase for each difference from the paper's conditions that affects `claim`. `results` share a split."""
    recipe, evaluation = results[0].recipe, results[0].evaluation
    dataset, deviations = evaluation.split.dataset, []
    if recipe.stand_in:
        deviations.append(f"{dataset} stands in for the paper's data")
    elif evaluation.edition not in ("official", "own"):
        deviations.append(f"this copy of {dataset} is a {evaluation.edition}")
    deviations += [phrase for result in results for phrase in list_budget_deviations(claim, result)]
    is_accuracy_comparison = isinstance(claim, ComparisonClaim) and claim.relation not in _SPEED_CLAIM_TYPES
    if is_accuracy_comparison and any(result.model_result.has_language_mismatch for result in results):
        deviations.append(LANGUAGE_MISMATCH)
    return list(dict.fromkeys(deviations))


def list_budget_deviations(claim: RecipeClaim, result: RecipeResult) -> list[str]:
    """Return a phrase for each difference from the recipe's rows, epochs and tokens that affects `claim`.

    Test rows affect no timing, and epochs no latency. Train rows affect the latency of a model with a vocabulary.
    """
    split, spec, deviations = result.evaluation.split, result.spec, []
    is_latency_claim = claim.claim_type == "predicts faster than"
    is_affected_by_part = {
        "train": not is_latency_claim or spec.features is not None,
        "test": claim.claim_type not in _TIMING_CLAIM_TYPES,
    }
    for part, is_affected in is_affected_by_part.items():
        if is_affected and (row_count := sum(split.counts[part].values())) < split.available[part]:
            deviations.append(f"{row_count:,} of {split.available[part]:,} {part} rows were used")
    if budget := spec.budget:
        cell = result.model_result.cells.row(0, named=True)
        if cell["epochs"] != budget.epochs and not is_latency_claim:
            deviations.append(f"{spec.name} had {cell['epochs']} of {budget.epochs} epochs")
        if cell["max_tokens"] != budget.max_tokens:
            deviations.append(f"{spec.name} had {cell['max_tokens']} of {budget.max_tokens} tokens")
    return deviations


def list_caveats(paper: Paper, claim: RecipeClaim, results: Sequence[RecipeResult]) -> tuple[str, ...]:
    """Return a sentence for each caveat on `claim` about `results`: those that the run shows, then the paper file's."""
    model_names = [result.spec.name for result in results]
    declared_caveats = [caveat.text for caveat in paper.caveat if caveat.applies_to(claim, model_names)]
    return tuple(dict.fromkeys([*_detect_caveats(claim, results), *declared_caveats]))


def _detect_caveats(claim: RecipeClaim, results: Sequence[RecipeResult]) -> Iterator[str]:
    if claim.claim_type not in _TIMING_CLAIM_TYPES:
        split = results[0].evaluation.split
        if leaks := [str(violation) for violation in split.violations if isinstance(violation, Leak)]:
            yield f"The {split.protocol} split has {'; and '.join(leaks)}."
    if claim.claim_type in _SPEED_CLAIM_TYPES:
        for result in results:
            classifier = CLASSIFIERS.get(result.spec.like.partition("+")[2])
            if classifier and classifier.has_kernel_matrix:
                yield (
                    f"{result.spec.name} was timed with fnd's SVM solver, which finds the solution of scikit-learn's "
                    "SVC in less time. With SVC it would be slower."
                )
        if any(count_contended_cells(result.model_result.cells) for result in results):
            yield "It was timed on a busy machine."
