"""Formats numbers, names and verdicts identically for every report format and for the terminal."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from fnd.analysis.contention import count_contended_cells
from fnd.analysis.evaluation import SplitEvaluation
from fnd.data.splits.protocols import Aggregation
from fnd.experiments.budget import BudgetReduction
from fnd.metrics.registry import METRICS
from fnd.metrics.statistics import Interval
from fnd.report.display_names import format_corpus_name, format_model_name, format_protocol_phrase
from fnd.report.document import TableEntry
from fnd.storage.schema import Machine

COST_TITLES = {
    "train_seconds": "Training time (s)",
    "cpu_latency_mean_ms": "CPU mean (ms)",
    "cpu_latency_p50_ms": "CPU p50 (ms)",
    "cpu_latency_p95_ms": "CPU p95 (ms)",
    "cpu_full_length_p50_ms": "CPU p50, 512 tokens (ms)",
    "cpu_docs_per_second": "CPU texts/s",
    "gpu_latency_mean_ms": "GPU mean (ms)",
    "gpu_latency_p50_ms": "GPU p50 (ms)",
    "gpu_latency_p95_ms": "GPU p95 (ms)",
    "gpu_full_length_p50_ms": "GPU p50, 512 tokens (ms)",
    "gpu_docs_per_second": "GPU texts/s",
    "peak_memory_mb": "Memory (MB)",
    "gpu_peak_memory_mb": "GPU memory (MB)",
    "model_size_mb": "Size (MB)",
}
MAIN_COST_TITLES = {
    "train_seconds": "Training time (s)",
    "cpu_latency_p50_ms": "CPU latency (ms)",
    "gpu_latency_p50_ms": "GPU latency (ms)",
}
MAIN_COST_COLUMNS = tuple(MAIN_COST_TITLES)


def get_metric_title(name: str) -> str:
    """Return a metric's heading, or its name if its plug-in is not registered."""
    return METRICS[name].title if name in METRICS else name


def format_metric_name(name: str) -> str:
    """Return a metric's title as it is written within a sentence, such as "macro-F1" or "MCC"."""
    title = get_metric_title(name)
    return title[0].lower() + title[1:] if title[1:2].islower() else title


def format_percent(fraction: float, row_count: int, is_signed: bool = False) -> str:
    """Format `fraction` in percent, without a unit, and with the fewest decimals that resolve 1 / `row_count`."""
    decimal_count = max(0, math.ceil(math.log10(row_count)) - 2)
    text = f"{100 * fraction:+.{decimal_count}f}" if is_signed else f"{100 * fraction:.{decimal_count}f}"
    return text.replace("-", "−") if float(text) else text.lstrip("+-")


def format_interval(interval: Interval, row_count: int, is_signed: bool = False) -> str:
    """Return "LOW to HIGH" in percent."""
    return " to ".join(format_percent(bound, row_count, is_signed) for bound in (interval.low, interval.high))


def format_difference(evaluation: SplitEvaluation, difference: Interval) -> str:
    """Format a difference in the deciding metric of `evaluation` in percentage points, with its interval."""
    row_count, metric_name = evaluation.test_row_count, format_metric_name(evaluation.metric.name)
    return (
        f"{format_percent(difference.estimate, row_count, is_signed=True)} points of {metric_name} "
        f"(95% interval {format_interval(difference, row_count, is_signed=True)})"
    )


def format_number(value: float, significant_digits: int = 3) -> str:
    """Format `value` with thousands separators and without an exponent."""
    if value == 0:
        return "0"
    rounded_value = float(f"{value:.{significant_digits}g}")
    decimal_count = max(0, significant_digits - 1 - math.floor(math.log10(abs(rounded_value))))
    return f"{rounded_value:,.{decimal_count}f}"


def format_count(count: int, noun: str) -> str:
    """Return "1 seed" or "2 seeds"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_margin(margin: float) -> str:
    """Format a fraction in percentage points, such as "1 point"."""
    return f"{100 * margin:g} {'point' if margin == 0.01 else 'points'}"


def capitalize_first(text: str) -> str:
    """Return `text` with its first letter in upper case. Unlike `str.capitalize`, it leaves the others unchanged."""
    return text[:1].upper() + text[1:]


def format_list(items: Iterable[str]) -> str:
    """Return "a, b and c", without duplicates. `items` must not be empty."""
    *leading_items, last_item = dict.fromkeys(items)
    return f"{', '.join(leading_items)} and {last_item}" if leading_items else last_item


def create_interval_entry(
    interval: Interval, row_count: int, is_bold: bool = False, is_signed: bool = False, has_bounds: bool = True
) -> TableEntry:
    """Return the estimate in percent, with the bounds as its note if `has_bounds`."""
    estimate, low, high = (
        format_percent(value, row_count, is_signed) for value in (interval.estimate, interval.low, interval.high)
    )
    return TableEntry(estimate, interval.estimate, f"[{low}, {high}]" if has_bounds else "", is_bold)


def create_name_entry(model_name: str, note: str = "") -> TableEntry:
    """Return a model's display name, with `model_name` as the identifier."""
    return TableEntry(format_model_name(model_name), note=note, identifier=model_name)


def create_cost_entry(value: float | None) -> TableEntry:
    """Return `value` to three significant digits, or a dash for None."""
    return TableEntry("–") if value is None else TableEntry(format_number(value), value)


def create_count_entry(count: int) -> TableEntry:
    return TableEntry(f"{count:,}", count)


def create_p_value_entry(p_value: float) -> TableEntry:
    return TableEntry("<0.001" if p_value < 0.001 else f"{p_value:.3f}", p_value)


def format_train_corpus(evaluation: SplitEvaluation) -> str:
    """Return the name of the train corpus, followed by the split ID if a merged run has several splits of it."""
    name = format_corpus_name(evaluation.split.dataset, evaluation.editions[0])
    return f"{name} (split {evaluation.split.split_id[:6]})" if evaluation.has_ambiguous_name else name


def format_test_corpus(evaluation: SplitEvaluation) -> str:
    return format_corpus_name(evaluation.split.test_dataset, evaluation.editions[1])


def format_evaluation_name(evaluation: SplitEvaluation) -> str:
    """Return a phrase that names the corpora and, unless it is the default, the protocol."""
    name, protocol = format_train_corpus(evaluation), evaluation.protocol
    if evaluation.split.variant:
        return f"{name} {format_protocol_phrase(protocol)} ({evaluation.split.variant})"
    if evaluation.split.dataset != evaluation.split.test_dataset:
        return f"{name} to {format_test_corpus(evaluation)}"
    if protocol.aggregation is Aggregation.CURVE:
        return f"{name} at {evaluation.train_row_count:,} train rows"
    return name if evaluation.uses_default_protocol else f"{name} {format_protocol_phrase(protocol)}"


def describe_deciding_metrics(evaluations: Sequence[SplitEvaluation], preposition: str) -> str:
    """Name the deciding metric of `evaluations`. If they differ, `preposition` joins each to its train corpora."""
    corpora_by_metric: dict[str, list[str]] = {}
    for evaluation in evaluations:
        metric_name = format_metric_name(evaluation.metric.name)
        corpora_by_metric.setdefault(metric_name, []).append(format_train_corpus(evaluation))
    if len(corpora_by_metric) == 1:
        return next(iter(corpora_by_metric))
    return "; ".join(f"{name} {preposition} {format_list(corpora)}" for name, corpora in corpora_by_metric.items())


def format_probe_name(probe: dict[str, Any]) -> str:
    """Return the name of a row of `audit.csv`, with the token or column that it uses, if any."""
    if probe["subject"] is None:
        return str(probe["probe"])
    return f"{'column' if probe['probe'] == 'metadata' else probe['probe']} “{probe['subject']}”"


def describe_probe_input(probe: dict[str, Any]) -> str:
    """Return a phrase for the features that a row of `audit.csv` uses, such as "the token “reuters”"."""
    return str(probe["detail"]) if probe["subject"] is None else f"the {format_probe_name(probe)}"


def describe_limitations(limitations: Iterable[BudgetReduction | str]) -> str:
    """Return " Provisional: ...", with a leading space, or "" if there are no `limitations`."""
    reason_text = ", ".join(dict.fromkeys(map(str, limitations)))
    return f" Provisional: {reason_text}." if reason_text else ""


def describe_hardware(machine: Machine) -> str:
    thread_count_text = format_count(machine.threads, "thread")
    return f"{machine.cpu}, {thread_count_text}, {machine.memory_gb} GB, {machine.gpu or 'no GPU used'}"


def describe_cpu_contention(cells: pl.DataFrame) -> str:
    """Return a warning with a leading space, or "". A cost table needs it, since it may be used without its report."""
    return " Some costs were timed on a busy machine." if count_contended_cells(cells) else ""
