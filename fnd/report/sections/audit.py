"""The sections of an audit's report."""

from collections.abc import Iterator, Sequence
from typing import Any

from fnd.analysis.run_analysis import RunAnalysis
from fnd.auditing.shortcuts import (
    compute_constant_score,
    get_probe_interval,
    get_probe_metric_name,
    get_probe_score,
    is_large_gain,
)
from fnd.data.splits.split import SplitInfo, describe_dropped_rows
from fnd.report.display_names import format_corpus_name
from fnd.report.document import Block, Code, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import (
    create_count_entry,
    create_interval_entry,
    format_list,
    format_metric_name,
    format_percent,
    format_probe_name,
    get_metric_title,
)
from fnd.storage.codes import CheckCode

_MIN_DEFECT_FRACTION = 0.01
_DEFECT_CODES = (
    CheckCode.EXACT_DUPLICATES,
    CheckCode.NEAR_DUPLICATES,
    CheckCode.CONFLICTING_LABELS,
    CheckCode.BOILERPLATE,
)


def build_audit_summary(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield each corpus's shortcuts, the command that holds out its sources, its data defects and dropped rows."""
    for split in analysis.run.record.splits:
        yield Paragraph(_describe_shortcuts(analysis, split), is_highlighted=True)
        for probe in analysis.list_probes(split):
            if command := probe["recommended_command"]:
                yield Paragraph(
                    f"If “{probe['subject']}” is the source of a text, a model can score well on {split.dataset} by "
                    "recognising the sources. To measure how much, test on sources that it has not seen:"
                )
                yield Code(command)
        if sentences := [*_describe_data_defects(analysis, split), *describe_dropped_rows([split])]:
            yield Paragraph(" ".join(sentences))


def build_probe_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the method of the probes, then each corpus's tables of probes and of duplicates."""
    error_reduction_texts = dict.fromkeys(f"{method.min_errors_removed:.0%}" for method in analysis.run.record.methods)
    imbalance_text = ""
    if "balanced_accuracy" in analysis.run.audit["metric"]:
        imbalance_text = (
            " Where the classes are imbalanced, the errors and a probe's training weight them equally, the score is "
            "balanced accuracy, and the test is Fisher's exact test."
        )
    yield Heading("Probes")
    yield Paragraph(
        "Each probe is trained on the train rows of the fair split and is scored on its test rows. It has found a "
        "shortcut if it beats the best constant prediction by the exact test of McNemar (1947), corrected as by Holm "
        f"(1979), and removes at least {' or '.join(error_reduction_texts)} of its errors.{imbalance_text} A model "
        "fitted to shuffled labels must stay at chance level. Benchmarked models never see metadata columns.",
        citations=("mcnemar1947", "holm1979"),
    )
    for split in analysis.run.record.splits:
        yield create_probe_table(analysis, split)
    yield Heading("Duplicates, label conflicts and empty rows")
    for split in analysis.run.record.splits:
        yield create_duplicate_table(analysis, split.dataset)


def create_probe_table(analysis: RunAnalysis, split: SplitInfo) -> Table:
    """Return the score of each of an audit's probes on `split`, in the metric that judged them."""
    probes, row_count = analysis.list_probes(split), sum(split.counts["test"].values())
    corpus_name = format_corpus_name(probes[0]["dataset"], probes[0]["edition"])
    metric_name = get_probe_metric_name(probes[0])

    def create_row(probe: dict[str, Any]) -> list[TableEntry | str]:
        interval = get_probe_interval(probe, metric_name)
        assert interval
        score_entry = create_interval_entry(interval, row_count, is_bold=probe["shortcut"])
        return [probe["probe"], score_entry, "yes" if probe["shortcut"] else "no", probe["detail"]]

    return Table(
        f"probes-{probes[0]['dataset']}",
        f"Probes on {corpus_name}: {format_metric_name(metric_name)} on {row_count:,} test rows, in percent with 95% "
        "intervals.",
        ["Probe", get_metric_title(metric_name), "Shortcut", "What it uses"],
        list(map(create_row, probes)),
    )


def create_duplicate_table(analysis: RunAnalysis, dataset: str) -> Table:
    """Return the rows of `copies.csv` for `dataset`."""
    checks = analysis.run.copies.filter(dataset=dataset)
    caption = f"Counts in {dataset} as read, before any row is dropped."
    if CheckCode.BOILERPLATE.value in checks["check_code"]:
        for boilerplate_settings in dict.fromkeys(
            method.boilerplate for method in analysis.run.record.methods if method.boilerplate
        ):
            caption += (
                f" A row has boilerplate if {boilerplate_settings.min_fraction:.0%} or more of its {boilerplate_settings.passage_tokens}-word "
                f"passages each occur in at least {boilerplate_settings.min_texts} distinct texts."
            )
    rows = [[check, create_count_entry(row_count)] for check, row_count in checks.select("check", "rows").rows()]
    return Table(f"copies-{dataset}", caption, ["Check", "Rows"], rows)


def describe_underpowered_probe(analysis: RunAnalysis, split: SplitInfo, probes: Sequence[dict[str, Any]]) -> str:
    """Return a sentence with a leading space if the best of `probes` has a shortcut's effect size, and otherwise "".

    None of `probes` may be a shortcut, so that only the significance test can have failed.
    """
    row_count = sum(split.counts["test"].values())
    best_probe = max(probes, key=get_probe_score)
    score, metric_name = get_probe_score(best_probe), get_probe_metric_name(best_probe)
    constant_score = compute_constant_score(split, metric_name)
    min_errors_removed = max(method.min_errors_removed for method in analysis.run.record.methods)
    if not is_large_gain(score - constant_score, constant_score, min_errors_removed):
        return ""
    return (
        f" But {format_probe_name(best_probe)} reaches {format_percent(score, row_count)}% "
        f"{format_metric_name(metric_name)} on {split.dataset}, and {row_count:,} test rows are too few to tell that from sampling noise."
    )


def _describe_shortcuts(analysis: RunAnalysis, split: SplitInfo) -> str:
    probes, row_count = analysis.list_probes(split), sum(split.counts["test"].values())
    corpus_name = format_corpus_name(split.dataset, probes[0]["edition"])
    baseline_description = (
        f"the majority class gets {format_percent(get_probe_score(probes[0]), row_count)}% "
        f"{format_metric_name(get_probe_metric_name(probes[0]))}"
    )
    shortcuts = sorted((probe for probe in probes if probe["shortcut"]), key=get_probe_score, reverse=True)
    if not shortcuts:
        return (
            f"No shortcut was found in {corpus_name}; {baseline_description}."
            f"{describe_underpowered_probe(analysis, split, probes)}"
        )
    score_phrases = [
        f"{format_probe_name(probe)} ({format_percent(get_probe_score(probe), row_count)}%)" for probe in shortcuts
    ]
    return f"The label of {corpus_name} can be predicted from {format_list(score_phrases)}; {baseline_description}."


def _describe_data_defects(analysis: RunAnalysis, split: SplitInfo) -> Iterator[str]:
    """Yield a sentence on the duplicates, conflicts and boilerplate in `_MIN_DEFECT_FRACTION` of the rows or more."""
    row_count = sum(split.available.values()) + sum(split.dropped.values())
    total_row_counts = dict.fromkeys(_DEFECT_CODES, row_count) | {CheckCode.TEST_ANY_IN_TRAIN: split.available["test"]}
    checks = analysis.run.copies.filter(dataset=split.dataset).select("check_code", "check", "rows")
    defects = [
        f"{defect_count:,} {description} ({defect_count / total_row_counts[code]:.0%})"
        for code, description, defect_count in checks.iter_rows()
        if code in total_row_counts and defect_count >= _MIN_DEFECT_FRACTION * total_row_counts[code]
    ]
    if defects:
        yield f"Found in {split.dataset} as read: {'; '.join(defects)}."
