"""Prints a run's main tables and findings to the terminal."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import AnalyzedRun, RunAnalysis
from fnd.config import find_config_file, read_toml
from fnd.data.splits.protocols import Aggregation
from fnd.experiments.suite import DEFAULT_SUITE
from fnd.logging_utils import format_duration
from fnd.report.display_names import format_corpus_name
from fnd.report.document import Block, BulletList, Code, Paragraph, Table, TableEntry
from fnd.report.escaping import collapse_whitespace
from fnd.report.formatting import (
    COST_TITLES,
    MAIN_COST_COLUMNS,
    create_cost_entry,
    create_count_entry,
    format_count,
    format_evaluation_name,
)
from fnd.report.main_rows import resolve_cost_column
from fnd.report.sections.audit import build_audit_summary, create_duplicate_table, create_probe_table
from fnd.report.sections.cascades import describe_cascade
from fnd.report.sections.claims import create_claim_tables, describe_verdict_counts
from fnd.report.sections.recommendation import describe_recommendations
from fnd.report.sections.robustness import create_curve_table, create_transfer_table
from fnd.report.sections.shifts import create_shift_tables
from fnd.report.sections.summary import build_summary
from fnd.report.tables import (
    create_score_table,
    create_unfinished_table,
    describe_split_sizes,
    list_measured_costs,
    list_timing_machines,
)
from fnd.storage.run import Run
from fnd.storage.schema import RunRecord

_REDIRECTED_OUTPUT_WIDTH = 130
_FULL_SUITE = "full"


def print_run(run: Run) -> None:
    """Print the main tables and the summary, or the plan if `run` is a dry run."""
    if run.folder is None:
        print_blocks([_create_plan_table(run)], "Nothing was run.")
        return
    builders = {"audit": _build_audit_blocks, "bench": _build_bench_blocks, "claims": _build_claims_blocks}
    blocks = builders[run.record.kind](AnalyzedRun.from_run(run).analysis)
    report_path = run.folder / "report.html"
    print_blocks(blocks, f"Report: {report_path}" if report_path.exists() else f"Results: {run.folder}")


def print_blocks(blocks: Iterable[Block], footer: str) -> None:
    """Print the tables, paragraphs, bullets and code among `blocks`, then `footer` without wrapping it."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _REDIRECTED_OUTPUT_WIDTH
    for block in blocks:
        _print_block(console, block)
    console.print(footer, soft_wrap=True)


def _create_plan_table(run: Run) -> Table:
    editions = run.record.editions

    def create_row(cell: dict[str, Any]) -> list[TableEntry | str]:
        datasets = dict.fromkeys((cell["dataset"], cell["test_dataset"]))
        integer_values = (cell[column] for column in ("seed", "n_train", "n_test", "epochs", "max_tokens"))
        estimated_seconds, estimated_memory_gb = cell["estimated_seconds"], cell["estimated_memory_gb"]
        return [
            " to ".join(format_corpus_name(name, editions.get(name)) for name in datasets),
            cell["protocol"] if cell["fold"] is None else f"{cell['protocol']} {cell['fold']}",
            cell["model"],
            *("" if value is None else create_count_entry(value) for value in integer_values),
            cell["status"],
            "–" if estimated_seconds is None else TableEntry(format_duration(estimated_seconds), estimated_seconds),
            "–" if estimated_memory_gb is None else TableEntry(f"{estimated_memory_gb:,.1f} GB", estimated_memory_gb),
        ]

    rows = [create_row(cell) for cell in run.results.iter_rows(named=True)]
    columns = ["Dataset", "Protocol", "Model", "Seed", "Train", "Test", "Epochs", "Tokens", "Status", "Time", "Memory"]
    reasons = " ".join(run.results["reason"].drop_nulls().unique(maintain_order=True))
    caption = f"{format_count(len(rows), 'cell')}: "
    if total_seconds := float(run.results["estimated_seconds"].sum()):
        caption += f"about {format_duration(total_seconds)} in all, one after another on this machine. "
    caption += f"Estimates are rough, and a dash means none. {reasons}"
    return Table("plan", caption, columns, rows)


def _build_audit_blocks(analysis: RunAnalysis) -> list[Block]:
    blocks: list[Block] = []
    for split in analysis.run.record.splits:
        blocks += [create_probe_table(analysis, split), create_duplicate_table(analysis, split.dataset)]
    return [*blocks, *build_audit_summary(analysis)]


def _build_claims_blocks(analysis: RunAnalysis) -> list[Block]:
    paper_names = [record.paper.name for record in analysis.run.record.papers]
    blocks: list[Block] = [table for name in paper_names for table in create_claim_tables(name, analysis.claim_results)]
    if unfinished_table := create_unfinished_table(analysis.run):
        blocks.append(unfinished_table)
    return [*blocks, BulletList([describe_verdict_counts(name, analysis.claim_results) for name in paper_names])]


def _build_bench_blocks(analysis: RunAnalysis) -> list[Block]:
    blocks: list[Block] = [
        _create_score_and_cost_table(analysis, evaluation) for evaluation in analysis.main_evaluations
    ]
    blocks += create_shift_tables(analysis)
    if analysis.transfer_evaluations:
        blocks.append(create_transfer_table(analysis.transfer_evaluations))
    blocks += map(create_curve_table, analysis.list_series(Aggregation.CURVE))
    if unfinished_table := create_unfinished_table(analysis.run):
        blocks.append(unfinished_table)
    blocks += build_summary(analysis)
    sentences = [*map(describe_cascade, analysis.cascade_comparisons), describe_recommendations(analysis)]
    if items := list(filter(None, sentences)):
        blocks.append(BulletList(items))
    return [*blocks, *_build_full_suite_hint(analysis.run.record)]


def _build_full_suite_hint(record: RunRecord) -> Iterator[Block]:
    """Yield the description of the full suite, which has its estimated time, after the default suite on a GPU."""
    suite_names = {settings.get("name") for settings in record.settings}
    if suite_names == {DEFAULT_SUITE} and any(machine.gpu for machine in record.machines):
        description = read_toml(find_config_file("suite", _FULL_SUITE))["description"]
        yield Paragraph(
            f"This run had a GPU, so try `make bench SUITE={_FULL_SUITE}`. {description}. "
            f"`fnd bench {_FULL_SUITE} --dry-run` gives an estimate for this machine."
        )


def _create_score_and_cost_table(analysis: RunAnalysis, evaluation: SplitEvaluation) -> Table:
    score_table, results = (
        create_score_table(analysis, evaluation, ("accuracy", "f1")),
        evaluation.ranked_results,
    )
    machine = next(iter(list_timing_machines(evaluation)), None)
    cost_columns = list_measured_costs(MAIN_COST_COLUMNS, results, machine)
    rows = score_table.entries
    for row, result in zip(rows, results, strict=False):  # a final row for the best probe has no costs
        row.extend(_create_cost_entry(result, column, machine) for column in cost_columns)
    caption = f"{format_evaluation_name(evaluation)}: {describe_split_sizes(evaluation)}; percent, with 95% intervals"
    return Table("", caption, [*score_table.columns, *(COST_TITLES[column] for column in cost_columns)], rows)


def _create_cost_entry(result: ModelResult, column: str, machine: str | None) -> TableEntry:
    resolved_column = resolve_cost_column(result, column)
    entry = create_cost_entry(result.get_median(resolved_column, machine))
    return entry if resolved_column == column else replace(entry, note="mean")


def _print_block(console: Console, block: Block) -> None:
    if isinstance(block, Table):
        console.print(collapse_whitespace(block.caption))
        console.print(_convert_to_rich_table(block))
    elif isinstance(block, Paragraph):
        console.print(collapse_whitespace(block.text), end="\n\n")
    elif isinstance(block, Code):
        console.print(block.text, soft_wrap=True, end="\n\n")
    elif isinstance(block, BulletList):
        console.print(*(f"- {collapse_whitespace(item)}" for item in block.items), sep="\n", end="\n\n")


def _convert_to_rich_table(table: Table) -> rich.table.Table:
    rich_table, rows = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False), table.entries
    for index, title in enumerate(table.columns):
        is_numeric = any(len(row) > index and row[index].value is not None for row in rows)
        rich_table.add_column(
            Text(collapse_whitespace(title)), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in rows:
        rich_table.add_row(*map(_convert_to_rich_text, row))
    return rich_table


def _convert_to_rich_text(entry: TableEntry) -> Text:
    text = Text.assemble((collapse_whitespace(entry.identifier or entry.text), "bold" if entry.is_bold else ""))
    if entry.note:
        note = collapse_whitespace(entry.note)
        text.append(f" {note}" if note.startswith("[") else f" ({note})", "dim")
    return text
