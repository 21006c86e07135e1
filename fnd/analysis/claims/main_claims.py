"""A paper's main claims, with their results and the overlap of the train and test rows that they were measured on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fnd.analysis.claims.arithmetic import replay_split
from fnd.analysis.claims.base import ClaimResult, PaperResults
from fnd.config import list_builtin_files, read_toml
from fnd.data.splits.split import Leak
from fnd.experiments.claims import ComparisonClaim, MainClaim, ReplayCheck
from fnd.experiments.paper import Paper


@dataclass(frozen=True)
class SplitOverlap:
    """The overlap of train and test rows in one split. `leaks` is empty if there is none.

    Attributes:
        protocol: `published` or `fair`.
        replayed_row_count: The paper's number of rows, if its split was replayed on row numbers instead of being run.
    """

    protocol: str
    leaks: tuple[Leak, ...]
    replayed_row_count: int | None = None


@dataclass(frozen=True)
class MainClaimResult:
    """`claim_results` is empty if only the arithmetic was checked."""

    text: str
    claim_results: Sequence[ClaimResult]
    overlaps: Sequence[SplitOverlap]


def evaluate_main_claims(results: PaperResults, claim_results: Sequence[ClaimResult]) -> Iterator[MainClaimResult]:
    """Yield the main claims of one paper. `claim_results` may include those of other papers."""
    paper = results.paper
    for main_claim in paper.main or _read_builtin_main_claims(paper):
        splits = dict.fromkeys(
            (claim.recipe, claim.protocol if isinstance(claim, ComparisonClaim) else "published")
            for claim in paper.recipe_claims
            if main_claim.applies_to(claim, claim.model_names)
        )
        selected_results = [
            result
            for result in claim_results
            if result.paper == paper.name and result.subject and result.subject.is_selected_by(main_claim)
        ]
        if splits:
            overlaps = [overlap for split in splits for overlap in _measure_overlaps(results, *split)]
            yield MainClaimResult(main_claim.text, selected_results, overlaps)


def _read_builtin_main_claims(paper: Paper) -> list[MainClaim]:
    """Return the `[[main]]` tables of the built-in file with the name and title of `paper`, for a run that stores none.

    They only select among the claims that the run stores, so no verdict changes.
    """
    path = list_builtin_files("paper").get(paper.name)
    document = read_toml(path) if path else {}
    tables = document.get("main", []) if document.get("title") == paper.title else []
    return list(map(MainClaim.model_validate, tables))


def _measure_overlaps(results: PaperResults, recipe_name: str, protocol: str) -> Iterator[SplitOverlap]:
    """Yield the overlap in the run's split, then that of a replay on the paper's rows, if it has one that differs."""
    paper, leaks = results.paper, tuple[Leak, ...]()
    if evaluation := results.find_evaluation(recipe_name, protocol):
        leaks = tuple(violation for violation in evaluation.split.violations if isinstance(violation, Leak))
        yield SplitOverlap(protocol, leaks)
    checks = [check for check in paper.arithmetic if isinstance(check, ReplayCheck) and check.recipe == recipe_name]
    if checks and protocol == "published":
        _, leak = replay_split(checks[0], paper)
        if leak and leak not in leaks:
            yield SplitOverlap(protocol, (leak,), sum(checks[0].rows.values()))
