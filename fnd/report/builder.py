"""Assembles a report's sections into a document."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.document import Block, BulletList, Document, Figure, Heading, Paragraph, Table
from fnd.report.escaping import slugify_name
from fnd.report.references import REFERENCES, Reference, format_bibtex, look_up_references
from fnd.report.sections.abstract import build_abstract
from fnd.report.sections.audit import build_audit_summary, build_probe_section
from fnd.report.sections.calibration import build_calibration_section
from fnd.report.sections.cascades import build_cascade_section
from fnd.report.sections.claims import build_claims_summary, build_paper_sections
from fnd.report.sections.conclusion import build_conclusion
from fnd.report.sections.costs import build_cost_section
from fnd.report.sections.data import build_data_section, build_provenance_section
from fnd.report.sections.error_analysis import build_error_analysis_sections
from fnd.report.sections.headline import build_headline
from fnd.report.sections.main_table import build_main_table, build_summary_table
from fnd.report.sections.method import build_method_section
from fnd.report.sections.quality_cost import build_further_cost_figures, build_quality_cost_section
from fnd.report.sections.recommendation import build_pareto_section, build_recommendation_section
from fnd.report.sections.robustness import build_robustness_sections
from fnd.report.sections.robustness_summary import build_robustness_summary
from fnd.report.sections.scores import build_results_section
from fnd.report.sections.setup import build_setup_section
from fnd.report.sections.significance import build_significance_section
from fnd.report.sections.summary import build_notes_section
from fnd.report.sections.validity import build_reproduction_section, build_threats_section
from fnd.report.sections.verdict_table import build_verdict_table

type SectionBuilder = Callable[[RunAnalysis], Iterable[Block]]

# The title and the body's section builders of each kind of run.
_OUTLINES: dict[str, tuple[str, tuple[SectionBuilder, ...]]] = {
    "bench": (
        "Is BERT worth its cost?",
        (
            build_abstract,
            build_verdict_table,
            build_main_table,
            build_setup_section,
            build_quality_cost_section,
            build_recommendation_section,
            build_robustness_summary,
            build_threats_section,
            build_conclusion,
        ),
    ),
    "claims": (
        "Do the claims hold?",
        (build_claims_summary, build_paper_sections, build_provenance_section, build_reproduction_section),
    ),
    "audit": (
        "Does the corpus test anything?",
        (build_audit_summary, build_data_section, build_probe_section, build_reproduction_section),
    ),
}
_APPENDIX_OUTLINES: dict[str, tuple[SectionBuilder, ...]] = {
    "bench": (
        build_headline,
        build_summary_table,
        build_notes_section,
        build_data_section,
        build_method_section,
        build_results_section,
        build_robustness_sections,
        build_cost_section,
        build_further_cost_figures,
        build_pareto_section,
        build_cascade_section,
        build_significance_section,
        build_calibration_section,
        build_error_analysis_sections,
        build_reproduction_section,
    ),
}


def build_document(analysis: RunAnalysis) -> Document:
    """Return the report on a run, with the sections of its kind. Its last part ends with the references."""
    record = analysis.run.record
    title, body_builders = _OUTLINES[record.kind]
    body, appendix = (
        [block for build_section in section_builders for block in build_section(analysis)]
        for section_builders in (body_builders, _APPENDIX_OUTLINES.get(record.kind, ()))
    )
    blocks = list(_assign_file_names([*body, *appendix]))
    body, appendix = blocks[: len(body)], blocks[len(body) :]
    references = _collect_references(blocks, [Reference.from_paper(paper_run.paper) for paper_run in record.papers])
    if references:
        (appendix or body).extend(
            [
                Heading("References"),
                BulletList([str(reference) for reference in references]),
                Paragraph("references.bib has them as BibTeX."),
            ]
        )
    return Document(title, f"fnd {record.kind} report, {record.date}", body, format_bibtex(references), appendix)


def _collect_references(blocks: Sequence[Block], papers: Sequence[Reference]) -> list[Reference]:
    """Return the checked `papers`, then the works that `blocks` cite, without duplicate titles."""
    keys = (key for block in blocks if isinstance(block, Paragraph | BulletList | Table) for key in block.citations)
    # A checked paper that is also a built-in reference keeps that reference's BibTeX key.
    builtin_by_title = {reference.title.lower(): reference for reference in REFERENCES}
    references = [builtin_by_title.get(paper.title.lower(), paper) for paper in papers] + look_up_references(keys)
    return list({reference.title.lower(): reference for reference in references}.values())


def _assign_file_names(blocks: Sequence[Block]) -> Iterator[Block]:
    """Replace the name of each table and figure with a slug, numbered from its second occurrence."""
    name_counts: Counter[tuple[type, str]] = Counter()
    for block in blocks:
        if isinstance(block, Table | Figure):
            name = slugify_name(block.name)
            name_counts[type(block), name] += 1
            occurrence = name_counts[type(block), name]
            block = replace(block, name=name if occurrence == 1 else f"{name}--{occurrence}")
        yield block
