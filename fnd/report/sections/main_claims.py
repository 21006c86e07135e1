"""The opening of a report on papers: the main claims, each with its verdict and any overlap of train and test rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from fnd.analysis.claims.base import ClaimResult, PaperResults, PrintedValue
from fnd.analysis.claims.main_claims import MainClaimResult, SplitOverlap, evaluate_main_claims
from fnd.analysis.run_analysis import RunAnalysis
from fnd.data.splits.split import Leak
from fnd.experiments.claims import ComparisonClaim
from fnd.models.factory import TRANSFORMER_FAMILY
from fnd.report.display_names import format_model_name
from fnd.report.document import Block, BulletList, Paragraph
from fnd.report.formatting import format_list

_MAX_DETAILED_RESULT_COUNT = 2  # with more results, only the tables give their separate reasons


def build_main_claims(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield a paragraph and a list for each main claim. Papers with a transformer, which is fnd's subject, come first."""
    for results in sorted(analysis.paper_results, key=_has_transformer, reverse=True):
        for main_result in evaluate_main_claims(results, analysis.claim_results):
            verdict = _summarize_verdicts(main_result.claim_results)
            yield Paragraph(f"{results.paper.name}: {main_result.text} Verdict: {verdict}.", is_highlighted=True)
            if items := list(_list_evidence(main_result)):
                yield BulletList(items)


def format_interval(claim_result: ClaimResult) -> str:
    """Return the 95% interval in the unit of `claim_result.shown`, or an empty string if there is none."""
    low, high = claim_result.low, claim_result.high
    if low is None or high is None:
        return ""
    if claim_result.kind == "value":
        return f"[{', '.join(map(PrintedValue(claim_result.printed).format_value, (low, high)))}]"
    return f"[{low:.2f}, {high:.2f}]" if claim_result.kind == "scaling" else f"[{100 * low:+.2f}, {100 * high:+.2f}]"


def describe_leaks(leaks: Sequence[Leak]) -> str:
    """Return a clause such as "5 of 10 test rows (50%) are also train rows"."""
    relations = {"repeated_rows": "are also train rows", "duplicated_rows": "have a duplicate in another train row"}
    return ", and ".join(
        f"{leak.row_count:,} of {leak.test_row_count:,} test rows ({leak.row_count / leak.test_row_count:.1%}) "
        f"{relations[leak.code]}"
        for leak in leaks
    )


def _has_transformer(results: PaperResults) -> bool:
    return any(model.family == TRANSFORMER_FAMILY for recipe in results.paper.recipe for model in recipe.models)


def _summarize_verdicts(claim_results: Sequence[ClaimResult]) -> str:
    if not claim_results:
        return "not run, since only the arithmetic was checked"
    counts = Counter(result.verdict for result in claim_results)
    summary = format_list(f"{count} {verdict}" if len(counts) > 1 else verdict for verdict, count in counts.items())
    return f"{summary} (provisional)" if any(result.provisional for result in claim_results) else summary


def _list_evidence(main_result: MainClaimResult) -> Iterator[str]:
    """Yield the measurements, the overlaps, the reasons and the caveats. A sentence of every reason is given once."""
    claim_results = main_result.claim_results
    yield from (_describe_measurement(result, len(claim_results) > 1) for result in claim_results)
    yield from map(_describe_overlap, main_result.overlaps)
    sentence_lists = [re.split(r"(?<=\.) (?=[A-Z])", result.reason) for result in claim_results]
    shared_sentences = [
        sentence
        for sentences in sentence_lists[:1]
        for sentence in sentences
        if all(sentence in other_sentences for other_sentences in sentence_lists)
    ]
    for result, sentences in zip(claim_results, sentence_lists, strict=True):
        own_sentences = [sentence for sentence in sentences if sentence not in shared_sentences]
        if own_sentences and len(claim_results) <= _MAX_DETAILED_RESULT_COUNT:
            yield f"{_describe_subject(result)}: {' '.join(own_sentences)}"
    if shared_sentences:
        yield " ".join(shared_sentences)
    leak_phrases = [str(leak) for overlap in main_result.overlaps for leak in overlap.leaks]
    for caveat in dict.fromkeys(caveat for result in claim_results for caveat in result.caveats):
        if not any(phrase in caveat for phrase in leak_phrases):  # the overlaps already give those
            yield f"Caveat: {caveat}"


def _describe_subject(claim_result: ClaimResult) -> str:
    subject = claim_result.subject
    assert subject
    if isinstance(subject.claim, ComparisonClaim):
        return f" {subject.claim.relation} ".join(map(format_model_name, subject.model_names))
    return f"{format_model_name(subject.model_names[0])}, {subject.column or subject.claim.claim_type}"


def _describe_measurement(claim_result: ClaimResult, includes_verdict: bool) -> str:
    phrases = [f"printed {claim_result.printed}"] if claim_result.printed else []
    if claim_result.shown:
        phrases.append(f"measured {claim_result.shown} {format_interval(claim_result)}".strip())
    if claim_result.fair is not None:
        phrases.append(f"{PrintedValue(claim_result.printed).format_value(claim_result.fair)} on a fair split")
    if includes_verdict or not phrases:
        phrases.append(claim_result.verdict)
    return f"{_describe_subject(claim_result)} ({claim_result.place}): {', '.join(phrases)}."


def _describe_overlap(overlap: SplitOverlap) -> str:
    split_name = "a fair split" if overlap.protocol == "fair" else "the recipe's split"
    if overlap.replayed_row_count:
        context = f"{split_name}, replayed on its {overlap.replayed_row_count:,} row numbers"
    else:
        context = f"our run of {split_name}"
    return (
        f"Overlap in {context}: {describe_leaks(overlap.leaks) or 'no test row has a duplicate among the train rows'}."
    )
