"""Renders a document as HTML, Markdown, LaTeX tables and PDF."""

import json
from pathlib import Path
from typing import Any

import typst

from fnd.report.document import Document, Figure, Table
from fnd.report.html_page import render_html
from fnd.report.latex import render_latex_table
from fnd.report.plotting import save_figures
from fnd.report.template_context import TEMPLATE_ENVIRONMENT, create_template_context


def render_document(document: Document, output_directory: Path) -> None:
    """Write report.html, report.md, report.pdf, references.bib, figures/ and tables/ to `output_directory`.

    A document with an appendix also gets appendix.md and appendix.pdf.
    """
    for name in ("figures", "tables"):
        (output_directory / name).mkdir(parents=True, exist_ok=True)
    save_figures([block for block in document.all_blocks if isinstance(block, Figure)], output_directory / "figures")
    context = create_template_context(document)
    file_contents = {"report.html": render_html(context, output_directory), "references.bib": document.bibtex}
    for block in document.all_blocks:
        if isinstance(block, Table):
            file_contents[f"tables/{block.name}.tex"] = render_latex_table(block)
    part_contexts = _split_context(context)
    for file_stem, part_context in part_contexts.items():
        file_contents[f"{file_stem}.md"] = TEMPLATE_ENVIRONMENT.get_template("report.md").render(part_context)
    for name, text in file_contents.items():
        if text:
            (output_directory / name).write_text(text, encoding="utf-8")
    typst_source = (Path(__file__).parent / "templates" / "report.typ").read_bytes()
    compiler: Any = typst.Compiler(root=str(output_directory))
    for file_stem, part_context in part_contexts.items():
        # A PDF tag on each table cell would double the file size. Screen readers can use report.html.
        pdf = compiler.compile(typst_source, sys_inputs={"document": json.dumps(part_context)}, pdf_tags=False)
        (output_directory / f"{file_stem}.pdf").write_bytes(pdf)


def render_markdown(document: Document, file_stem: str = "report") -> str:
    """Return the content of report.md, or of appendix.md for that `file_stem`. Figures are linked, but not drawn."""
    part_context = _split_context(create_template_context(document))[file_stem]
    return TEMPLATE_ENVIRONMENT.get_template("report.md").render(part_context)


def _split_context(context: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the template variables of the body and of any appendix, by the stem of their file names."""
    title, subtitle = context["title"], context["subtitle"]
    part_contexts = {"report": {"title": title, "subtitle": subtitle, "blocks": context["body"]}}
    if blocks := context["appendix"]:
        part_contexts["appendix"] = {"title": f"Appendix to “{title}”", "subtitle": subtitle, "blocks": blocks}
    return part_contexts
