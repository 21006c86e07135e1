"""The provenance of the corpora, and the row counts of their splits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.figure import Figure as MatplotlibFigure

from fnd.analysis.run_analysis import RunAnalysis
from fnd.data.catalog import CORPORA
from fnd.data.corpus import CorpusInfo
from fnd.data.drop_reasons import format_drop_counts
from fnd.data.splits.protocols import Aggregation
from fnd.data.splits.split import PARTS, SplitInfo
from fnd.report.display_names import format_corpus_name
from fnd.report.document import Block, BulletList, Figure, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import create_count_entry, format_list
from fnd.report.plotting import BACKGROUND_COLOURS, wrap_label
from fnd.report.sections.method import describe_machine
from fnd.storage.schema import MethodSettings, RunRecord

_MIN_ANNOTATED_PERCENT = 6  # a narrower bar segment cannot hold its text


def build_data_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the corpora's credits, the deduplication rules, the row counts and the class balance."""
    record = analysis.run.record
    yield Heading("Data")
    yield BulletList([describe_corpus(corpus) for corpus in record.corpora], _list_citations(record.corpora))
    first_rule_description, *other_rule_descriptions = dict.fromkeys(map(_describe_duplicate_rules, record.methods))
    yield Paragraph(first_rule_description)
    for rule_description in other_rule_descriptions:
        yield Paragraph(f"Another of the merged runs had these rules. {rule_description}")
    yield _create_split_table(record)
    yield Figure(
        "class-balance",
        "Class balance of each corpus, as read.",
        0.9 + 0.32 * len(record.corpora),
        partial(_plot_class_balance, record.corpora),
    )


def build_provenance_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the corpora's credits and the machines, for a report whose other sections give the row counts."""
    record = analysis.run.record
    if record.corpora:
        yield Heading("Data and hardware")
        yield BulletList(
            [
                *map(describe_corpus, record.corpora),
                *(describe_machine(analysis.run, machine) for machine in record.machines),
            ],
            _list_citations(record.corpora),
        )


def describe_corpus(corpus: CorpusInfo) -> str:
    """Return sentences with the corpus's description, credit, revision, class counts and edition."""
    row_count = sum(corpus.class_counts.values())
    class_count_text = format_list(f"{count:,} {name}" for name, count in corpus.class_counts.items())
    edition_sentence = {
        "official": " This edition is complete: its files have the checksums that fnd pins.",
        "subset": f" This edition is a subset: {row_count:,} of the official {corpus.official_rows or 0:,} rows.",
        "variant": " This edition is a variant: its checksums are not those of the official files.",
    }.get(corpus.edition, "")
    credit = f" {corpus.credit}." if corpus.edition != "own" else ""
    revision = f" Revision: {corpus.revision}." if corpus.revision else ""
    name = format_corpus_name(corpus.name, corpus.edition)
    return f"{name}: {corpus.description}.{credit}{revision} Rows: {class_count_text}.{edition_sentence}"


def _describe_duplicate_rules(method: MethodSettings) -> str:
    boilerplate_clause = " apart from boilerplate" if method.boilerplate else ""
    return (
        "Exact duplicates, which differ at most in letter case, spacing or Unicode form, count once. Near duplicates, "
        f"whose sets of word {method.shingle_tokens}-grams have a Jaccard similarity of at least "
        f"{method.jaccard_threshold}{boilerplate_clause}, stay in one part of a split. Empty rows, and duplicates with "
        "conflicting labels, are dropped. Official test rows are never dropped."
    )


def _list_citations(corpora: Sequence[CorpusInfo]) -> list[str]:
    sources = (CORPORA[corpus.name] for corpus in corpora if corpus.edition != "own" and corpus.name in CORPORA)
    return [key for source in sources for key in source.citations]


def _create_split_table(record: RunRecord) -> Table:
    splits = _select_representative_splits(record)
    name_counts = Counter(map(_format_split_name, splits))
    rows: list[list[TableEntry | str]] = []
    for split in splits:
        name = _format_split_name(split)
        if name_counts[name] > 1:
            name += f" ({split.split_id[:6]})"
        count_entries = [create_count_entry(sum(split.counts[part].values())) for part in PARTS]
        origin = f"as {record.get_protocol(split.protocol).baseline}" if split.variant else split.origin
        rows.append([name, origin, *count_entries, format_drop_counts(split.dropped)])
    return Table(
        "splits",
        "Rows used in each part, and rows dropped before any sampling. Of several folds, the first is shown.",
        ["Data", "Split", "Train", "Valid", "Test", "Dropped"],
        rows,
    )


def _format_split_name(split: SplitInfo) -> str:
    return f"{split.dataset}, {split.test_dataset if split.has_own_test_set else split.protocol}"


def _select_representative_splits(record: RunRecord) -> list[SplitInfo]:
    """Return a split for each series and further test file: a learning curve's largest, and otherwise the first."""

    def is_curve(split: SplitInfo) -> bool:
        return record.get_protocol(split.protocol).aggregation is Aggregation.CURVE

    def get_sort_key(split: SplitInfo) -> int:
        return sum(split.counts["train"].values()) if is_curve(split) else 0

    split_by_series: dict[tuple[str, str], SplitInfo] = {}
    for split in sorted(record.splits, key=get_sort_key):
        key = _format_split_name(split), split.series
        if is_curve(split) or key not in split_by_series:
            split_by_series[key] = split
    return list(split_by_series.values())


def _plot_class_balance(corpora: Sequence[CorpusInfo], figure: MatplotlibFigure) -> None:
    axes = figure.subplots()
    for corpus_index, corpus in enumerate(corpora):
        offset, total_count = 0.0, sum(corpus.class_counts.values())
        for class_index, (name, row_count) in enumerate(corpus.class_counts.items()):
            percent, colour = 100 * row_count / total_count, BACKGROUND_COLOURS[class_index % len(BACKGROUND_COLOURS)]
            axes.barh(corpus_index, percent, 0.8, offset, color=colour, edgecolor="#555555", linewidth=0.5)
            if percent > _MIN_ANNOTATED_PERCENT:
                text = f"{name}\n{row_count:,}"
                axes.text(offset + percent / 2, corpus_index, text, ha="center", va="center", size=6)
            offset += percent
    names = [wrap_label(format_corpus_name(corpus.name, corpus.edition)) for corpus in corpora]
    axes.set_yticks(range(len(corpora)), names)
    axes.set(xlim=(0, 100), ylim=(len(corpora) - 0.5, -0.5), xlabel="Fraction of rows (%)")
