"""The tables of money and energy, and of what the user reported about imported predictions."""

from collections.abc import Iterator

from fnd.analysis.costs import CPU, GPU, compute_cost_per_million, compute_training_cost
from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.document import Paragraph, Table, TableEntry
from fnd.report.formatting import create_cost_entry, format_evaluation_name, format_list, format_percent
from fnd.report.tables import (
    create_model_entry,
    describe_timing_machine,
    format_block_name,
    list_measured_costs,
    list_timed_results,
)

# The title of each column of energy, and the column that lists the components that it covers.
_ENERGY_COLUMNS = {
    "train_energy_joules": ("Training (J)", "train_energy_components"),
    "cpu_joules_per_document": ("CPU inference (J per document)", "cpu_energy_components"),
    "gpu_joules_per_document": ("GPU inference (J per document)", "gpu_energy_components"),
}
_REPORTED_TITLES = {
    "reported_latency_mean_ms": "Mean (ms)",
    "reported_latency_p50_ms": "p50 (ms)",
    "reported_latency_p95_ms": "p95 (ms)",
    "reported_cost_per_million": "Cost of a million documents",
}


def iterate_money_tables(analysis: RunAnalysis, evaluation: SplitEvaluation, machine: str) -> Iterator[Table]:
    """Yield the cost of training and of a million documents, if `machine` has a price."""
    record, results = analysis.run.record, list_timed_results(evaluation, machine)
    if (price := record.prices_per_hour.get(machine)) is None:
        return
    devices = [device for device in (CPU, GPU) if list_measured_costs([f"{device}_docs_per_second"], results, machine)]
    yield Table(
        format_block_name("money", evaluation),
        f"Costs in money on {format_evaluation_name(evaluation)}, at the user's price of {price:g} per hour for "
        f"{describe_timing_machine(analysis.run, machine)}. Documents are labelled in batches.",
        ["Model", "Training", *(f"A million documents, {device.upper()}" for device in devices)],
        [
            [
                create_model_entry(result, include_steps=True),
                create_cost_entry(compute_training_cost(result, machine, price)),
                *(create_cost_entry(compute_cost_per_million(result, device, machine, price)) for device in devices),
            ]
            for result in results
        ],
    )


def iterate_energy_tables(analysis: RunAnalysis, evaluation: SplitEvaluation, machine: str) -> Iterator[Table]:
    """Yield the energy of training and of inference, if `machine` measured any."""
    results = list_timed_results(evaluation, machine)
    if columns := list_measured_costs(_ENERGY_COLUMNS, results, machine):
        yield Table(
            format_block_name("energy", evaluation),
            f"Energy on {format_evaluation_name(evaluation)}, from the hardware counters of "
            f"{describe_timing_machine(analysis.run, machine)}. Compare only figures that cover the same "
            "components. Documents are labelled in batches.",
            ["Model", *(_ENERGY_COLUMNS[column][0] for column in columns)],
            [
                [
                    create_model_entry(result, include_steps=True),
                    *(_create_energy_entry(result, column, machine) for column in columns),
                ]
                for result in results
            ],
        )


def iterate_missing_energy_notes(analysis: RunAnalysis) -> Iterator[Paragraph]:
    """Yield a paragraph if no cell has any energy."""
    if not any(analysis.run.results[column].count() for column in _ENERGY_COLUMNS):
        yield Paragraph("Energy not measured: the run has no readings from RAPL or NVML counters.")


def iterate_reported_tables(evaluation: SplitEvaluation) -> Iterator[Table]:
    """Yield the latency, cost and abstentions of the imported predictions that have any."""
    results = [
        result
        for result in evaluation.ranked_results
        if result.get_median("abstentions") or any(result.cells[column].count() for column in _REPORTED_TITLES)
    ]
    if not results:
        return
    columns = [column for column in _REPORTED_TITLES if any(result.cells[column].count() for result in results)]
    yield Table(
        format_block_name("reported-costs", evaluation),
        f"Imported predictions on {format_evaluation_name(evaluation)}. Any latency and cost is as reported by the "
        "user, and is not comparable with fnd's measurements. Abstentions count as errors.",
        ["Model", *(_REPORTED_TITLES[column] for column in columns), "Abstentions (%)"],
        [
            [
                create_model_entry(result),
                *(create_cost_entry(result.get_median(column)) for column in columns),
                _create_abstention_entry(evaluation, result),
            ]
            for result in results
        ],
    )


def _create_energy_entry(result: ModelResult, column: str, machine: str) -> TableEntry:
    if (joules := result.get_median(column, machine)) is None:
        return TableEntry("not measured")
    codes = result.cells.filter(machine=machine)[_ENERGY_COLUMNS[column][1]].drop_nulls()
    components = list(dict.fromkeys(name for code in codes for name in code.upper().split("+")))
    note = f"{components[0]} only" if len(components) == 1 else format_list(components)
    return TableEntry(create_cost_entry(joules).text, joules, note)


def _create_abstention_entry(evaluation: SplitEvaluation, result: ModelResult) -> TableEntry:
    fraction = float(result.cells["abstentions"].sum()) / float(result.cells["n_test"].sum())
    return TableEntry(format_percent(fraction, evaluation.test_row_count), fraction)
