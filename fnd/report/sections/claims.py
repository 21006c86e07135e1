"""The sections of a report on papers. They are worded so that they can be sent to the authors."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fnd.analysis.claims.base import Agreement, ClaimResult, PaperResults, PrintedValue
from fnd.analysis.claims.comparisons import MIN_SPEEDUP
from fnd.analysis.run_analysis import RunAnalysis
from fnd.data.splits.split import Leak
from fnd.experiments.claims import PairCheck
from fnd.experiments.paper import Paper, Recipe
from fnd.report.document import Block, BulletList, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import format_list
from fnd.report.references import Reference
from fnd.report.sections.main_claims import build_main_claims, describe_leaks, format_interval
from fnd.report.sections.method import build_configuration_section
from fnd.report.sections.recipe_protocols import build_protocol_comparison
from fnd.report.tables import create_unfinished_table

_KIND_TITLES = {
    "value": "Printed figures",
    "comparison": "Comparisons",
    "scaling": "Scaling claims",
    "streaming": "Streaming claims",
    "arithmetic": "Arithmetic",
}
_KIND_COLUMNS = {
    "value": ["Printed", "Measured", "Under fair"],
    "comparison": ["Measured"],
    "scaling": ["Measured"],
    "streaming": ["Measured"],
    "arithmetic": ["Printed", "Derived"],
}
_AGREEMENT_PHRASES = {
    Agreement.PRINTED_DIGITS: "to the printed digits",
    Agreement.SLACK_ROWS: "only within the slack rows",
    Agreement.SAMPLING_NOISE: "only within sampling noise",
}
_MIN_SHARED_REASON_COUNT = 3


def build_claims_summary(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the main claims, each paper's verdict counts and findings, then the definitions of the verdicts."""
    if main_claim_blocks := list(build_main_claims(analysis)):
        yield from [Heading("Main claims"), *main_claim_blocks, Heading("All findings")]
    for results in analysis.paper_results:
        verdict_counts = describe_verdict_counts(results.paper.name, analysis.claim_results)
        yield Paragraph(verdict_counts, is_highlighted=not main_claim_blocks)
        if items := list(_describe_findings(results, analysis.claim_results)):
            yield BulletList(items)
    has_results = not analysis.run.results.is_empty()
    definitions = []
    if has_results:
        definitions += [
            "A figure is reproduced if our value rounds or truncates to it. A recipe with the paper's own split and seed "
            "may allow a difference of a few test rows, its slack rows. Where the paper's split or seed is "
            "unknown, our 95% interval, widened by √2 for the paper's own test set, need only reach it: it then agrees only within sampling noise. It is not "
            "comparable where our data or budget is not the paper's. Not reproduced holds under the listed "
            "assumptions, and is no finding about how the paper's figure came about.",
            "One model beats another if the exact test of McNemar (1947) is significant, and is close to it if the "
            "whole interval of Tango (1998) lies within the margin. It matches it if that interval excludes a loss of more than the margin. All three compare accuracy. It is faster if the other takes over "
            f"{MIN_SPEEDUP} times as long. A comparison on other data or another budget than the paper's is provisional.",
        ]
    kinds = {claim_result.kind for claim_result in analysis.claim_results}
    if "scaling" in kinds:
        definitions.append(
            "The exponent of training time is the slope of the classifier's log CPU time on log train rows, over sizes "
            "that double. Its 95% interval must lie within a tolerance of the claimed one. It describes the measured "
            "sizes, not a worst case."
        )
    if "streaming" in kinds:
        definitions.append(
            "A model learns from a stream if one pass over the train rows, read from disk in batches, matches the "
            "recipe's fit on the same test rows, and needs less memory than the train texts take."
        )
    definitions.append(
        "Arithmetic checks a paper's own figures against each other. A printed figure may have been rounded or truncated."
    )
    yield Heading("What the verdicts mean")
    yield BulletList(definitions, citations=("mcnemar1947", "tango1998") if has_results else ())


def build_paper_sections(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield a section for each paper, with its claims, assumptions and recipes."""
    for results in analysis.paper_results:
        paper = results.paper
        yield Heading(f"{paper.name}: {paper.title}")
        yield Paragraph(str(Reference.from_paper(paper)))
        yield from create_claim_tables(paper.name, analysis.claim_results)
        if paper.assumptions:
            yield Heading("Assumptions", 2)
            yield BulletList(paper.assumptions)
        if any(results.record.split_ids.values()):
            yield Heading("The published and fair protocols", 2)
            for recipe in _list_base_recipes(paper):
                yield from build_protocol_comparison(analysis, results, recipe)
            yield from _build_paper_configurations(analysis, paper)
    if table := create_unfinished_table(analysis.run):
        yield table


def describe_verdict_counts(paper_name: str, claim_results: Sequence[ClaimResult]) -> str:
    """Return a sentence for each kind of claim that counts the verdicts on one paper."""
    sentences = []
    for kind, title in _KIND_TITLES.items():
        kind_claim_results = _filter_claim_results(claim_results, paper_name, kind)
        if verdict_counts := Counter(claim_result.verdict for claim_result in kind_claim_results):
            phrases = {verdict: f"{count} {verdict}" for verdict, count in verdict_counts.items()}
            if "reproduced" in phrases:
                phrases["reproduced"] += f" ({_describe_agreements(kind_claim_results)})"
            sentence = f"{title}: {format_list(phrases.values())}"
            if provisional_count := sum(claim_result.provisional for claim_result in kind_claim_results):
                sentence += f" ({provisional_count} provisional)"
            sentences.append(f"{sentence}.")
    return f"{paper_name}. {' '.join(sentences) or 'No claim can be checked by arithmetic alone.'}"


def create_claim_tables(paper_name: str, claim_results: Sequence[ClaimResult]) -> Iterator[Table]:
    """Yield a table for each kind of claim of one paper. The caption has the caveats and the shared reasons."""
    for kind, title in _KIND_TITLES.items():
        kind_claim_results = _filter_claim_results(claim_results, paper_name, kind)
        if not kind_claim_results:
            continue
        reason_counts = Counter(claim_result.reason for claim_result in kind_claim_results)
        shared_reasons = [reason for reason, count in reason_counts.items() if count >= _MIN_SHARED_REASON_COUNT]
        notes = {reason: f"Note {note_number}" for note_number, reason in enumerate(shared_reasons, 1)}
        caveats = dict.fromkeys(caveat for claim_result in kind_claim_results for caveat in claim_result.caveats)
        caveat_labels = {caveat: f"Caveat {caveat_number}" for caveat_number, caveat in enumerate(caveats, 1)}
        columns = _KIND_COLUMNS[kind]
        rows: list[list[TableEntry | str]] = [
            [
                TableEntry(claim_result.claim, note=claim_result.place),
                *(_create_value_entries(claim_result)[column] for column in columns),
                _create_verdict_entry(claim_result),
                TableEntry(
                    notes.get(claim_result.reason, claim_result.reason),
                    note=", ".join(caveat_labels[caveat] for caveat in claim_result.caveats),
                ),
            ]
            for claim_result in kind_claim_results
        ]
        caption = " ".join(
            [
                f"{title} of {paper_name}.",
                *(f"{label}: {text}" for text, label in (*notes.items(), *caveat_labels.items())),
            ]
        )
        yield Table(f"{kind}-{paper_name}", caption, ["Claim", *columns, "Verdict", "Reason"], rows)


def _describe_agreements(claim_results: Sequence[ClaimResult]) -> str:
    counts = Counter(claim_result.agreement for claim_result in claim_results)
    return ", ".join(
        f"{counts[agreement]} {phrase}" for agreement, phrase in _AGREEMENT_PHRASES.items() if counts[agreement]
    )


def _create_verdict_entry(claim_result: ClaimResult) -> TableEntry:
    if claim_result.agreement:
        return TableEntry(claim_result.verdict, note=_AGREEMENT_PHRASES[claim_result.agreement])
    return TableEntry(claim_result.verdict, note="provisional" if claim_result.provisional else "")


def _filter_claim_results(claim_results: Sequence[ClaimResult], paper_name: str, kind: str) -> list[ClaimResult]:
    return [
        claim_result for claim_result in claim_results if (claim_result.paper, claim_result.kind) == (paper_name, kind)
    ]


def _list_base_recipes(paper: Paper) -> list[Recipe]:
    return [recipe for recipe in paper.recipe if not recipe.variant_of]


def _describe_findings(results: PaperResults, all_claim_results: Sequence[ClaimResult]) -> Iterator[str]:
    """Yield sentences on leaked test rows, on claims that do not hold or are not comparable, then on arithmetic."""
    paper = results.paper
    claim_results = [claim_result for claim_result in all_claim_results if claim_result.paper == paper.name]
    for recipe in _list_base_recipes(paper):
        evaluation = results.find_evaluation(recipe.name, "published")
        if evaluation and (leaks := [leak for leak in evaluation.split.violations if isinstance(leak, Leak)]):
            yield f"In our run of recipe {recipe.name} as published, {describe_leaks(leaks)}."
    yield from (_describe_failure(result) for result in claim_results if result.verdict == "not supported")
    if example := _find_first_claim_result(claim_results, "not reproduced"):
        yield (
            f"Not reproduced, for example: {example.claim}, printed as {example.printed} and measured as "
            f"{example.shown}. {example.reason}"
        )
    if example := _find_first_claim_result(claim_results, "not comparable"):
        yield f"Not comparable, for example: {example.claim}. {example.reason}"
    # The `reason` of a `PairCheck` already includes the printed value.
    pair_claims = {check.claim for check in paper.arithmetic if isinstance(check, PairCheck)}
    for result in claim_results:
        if result.verdict == "inconsistent":
            suffix = "" if result.claim in pair_claims else f" The paper prints {result.printed}."
            yield _describe_failure(result) + suffix


def _describe_failure(claim_result: ClaimResult) -> str:
    sentence = f"{claim_result.verdict.capitalize()}: {claim_result.claim} ({claim_result.place})."
    return " ".join([sentence, claim_result.reason, *claim_result.caveats])


def _find_first_claim_result(claim_results: Sequence[ClaimResult], verdict: str) -> ClaimResult | None:
    return next((claim_result for claim_result in claim_results if claim_result.verdict == verdict), None)


def _create_value_entries(claim_result: ClaimResult) -> dict[str, TableEntry]:
    """Return the entry for each heading in `_KIND_COLUMNS`."""
    measured_value = _parse_number(claim_result.measured)
    is_in_points = claim_result.kind in ("comparison", "streaming") and claim_result.low is not None
    if measured_value is not None and is_in_points:
        measured_value *= 100  # the column also has ratios, and is sorted by the numbers that it shows
    measured_entry = TableEntry(claim_result.shown or "–", measured_value, note=format_interval(claim_result))
    fair_value = claim_result.fair
    fair_text = "–" if fair_value is None else PrintedValue(claim_result.printed).format_value(fair_value)
    return {
        "Printed": TableEntry(claim_result.printed, _parse_number(claim_result.reported)),
        "Measured": measured_entry,
        "Derived": measured_entry,
        "Under fair": TableEntry(fair_text, fair_value),
    }


def _parse_number(text: str | None) -> float | None:
    """Return None if `text` is missing or is not one number, as for a confusion matrix."""
    try:
        return float(text or "")
    except ValueError:
        return None


def _build_paper_configurations(analysis: RunAnalysis, paper: Paper) -> Iterator[Block]:
    """Yield the table of the paper's models, with the budgets and revisions that they ran with."""
    cells = analysis.run.results.filter(paper=paper.name)
    revisions = {(model.name, model.like): model.revision for model in analysis.run.record.models}
    specs = []
    for recipe in paper.recipe:
        for model in recipe.models:
            budgets = cells.filter(model=model.name).select("epochs", "max_tokens").unique(maintain_order=True)
            for epochs, max_tokens in budgets.rows():
                spec = model.apply_budget(epochs=epochs, max_tokens=max_tokens)
                specs.append(spec.model_copy(update={"revision": revisions.get((model.name, model.like))}))
    yield from build_configuration_section(specs, cells, f"recipes-{paper.name}")
