"""The cost tables."""

from collections.abc import Iterator

from fnd.analysis.contention import count_contended_cells
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.document import Block, Heading, Paragraph
from fnd.report.formatting import format_count, format_number
from fnd.report.sections.resource_costs import (
    iterate_energy_tables,
    iterate_missing_energy_notes,
    iterate_money_tables,
    iterate_reported_tables,
)
from fnd.report.tables import create_cost_table, describe_timing_machine, list_timing_machines
from fnd.storage.codes import describe_missing_costs


def build_cost_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield any warnings about the timings, then the tables for each evaluation and machine."""
    yield Heading("Costs")
    if contended_count := count_contended_cells(analysis.run.results):
        yield Paragraph(
            f"Other programs were using the processor during the timing of {format_count(contended_count, 'cell')}, "
            "which can multiply a cost. results.csv gives their fraction of the CPU as other_load. For reliable costs, "
            "use an idle machine.",
            is_highlighted=True,
        )
    for machine, (low_ms, high_ms) in analysis.speed_drifts.items():
        yield Paragraph(
            f"The speed of {describe_timing_machine(analysis.run, machine)} varied during the run: a fixed workload, "
            f"timed after each cell, took from {format_number(low_ms, 2)} to {format_number(high_ms, 2)} ms "
            f"(5th to 95th percentile). Any cost, and any ratio of two, may be off by a factor of "
            f"{high_ms / low_ms:.1f} or more."
        )
    cells = analysis.run.results.filter(status="ok").drop_nulls("reason_code")
    if len(cells):
        yield Paragraph(describe_missing_costs(*cells.select("reason_code", "model").rows()))
    yield from iterate_missing_energy_notes(analysis)
    for evaluation in analysis.main_evaluations:
        for machine in list_timing_machines(evaluation):
            yield create_cost_table(analysis, evaluation, machine)
            yield from iterate_money_tables(analysis, evaluation, machine)
            yield from iterate_energy_tables(analysis, evaluation, machine)
        yield from iterate_reported_tables(evaluation)
