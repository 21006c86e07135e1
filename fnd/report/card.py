"""A saved model's card."""

from fnd.artifacts.manifest import Card
from fnd.data.labels import LabelSchema
from fnd.report.display_names import format_corpus_name
from fnd.report.document import Block, BulletList, Code, Document, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import (
    create_cost_entry,
    format_metric_name,
    format_percent,
    get_metric_title,
)
from fnd.report.render import render_markdown
from fnd.report.sections.data import describe_corpus


def build_card_blocks(card: Card) -> list[Block]:
    """Return the candidates' validation scores, the saved model's test scores, and its limitations."""
    row_counts = {part: sum(counts.values()) for part, counts in card.split.counts.items()}
    corpus_name = format_corpus_name(card.corpus.name, card.corpus.edition)
    return [
        _create_candidate_table(card, corpus_name, row_counts),
        _create_score_table(card, row_counts["test"]),
        BulletList(_list_limitations(card, corpus_name, row_counts)),
    ]


def render_card_markdown(card: Card) -> str:
    """Return the content of a saved model's README.md."""
    data_description = (
        f"{describe_corpus(card.corpus)} Input: {' + '.join(card.text_columns)}. Split: {card.split.origin}."
    )
    blocks = [
        *build_card_blocks(card),
        Heading("Data"),
        Paragraph(data_description),
        Heading("Reproducing it"),
        Code(card.command),
    ]
    return render_markdown(Document(f"{card.model} on {card.corpus.name}", f"fnd model card, {card.date}", blocks, ""))


def _create_candidate_table(card: Card, corpus_name: str, row_counts: dict[str, int]) -> Table:
    metric_names = list(dict.fromkeys([card.metric, "accuracy", "roc_auc"]))
    rows: list[list[TableEntry | str]] = []
    for candidate in card.candidates:
        if candidate.name == card.model:
            outcome = "saved"
        elif card.max_latency_ms and (candidate.latency_ms or 0) > card.max_latency_ms:
            outcome = f"over the limit of {card.max_latency_ms:g} ms"
        else:
            outcome = f"{candidate.status}: {candidate.reason}" if candidate.reason else ""
        scores = {card.metric: candidate.valid_score} | {
            "accuracy": candidate.valid_accuracy,
            "roc_auc": candidate.valid_roc_auc,
        }
        score_entries = [_create_score_entry(scores[name], row_counts["valid"]) for name in metric_names]
        latency_entries = [create_cost_entry(candidate.latency_ms)] if card.max_latency_ms else []
        rows.append([candidate.name, *score_entries, *latency_entries, outcome])
    return Table(
        "candidates",
        f"The models, fitted to {row_counts['train']:,} rows of {corpus_name}; percent of {row_counts['valid']:,} "
        f"validation rows. {get_metric_title(card.metric)} selects the model.",
        [
            "Model",
            *map(get_metric_title, metric_names),
            *(["Mean latency (ms)"] if card.max_latency_ms else []),
            "Outcome",
        ],
        rows,
    )


def _create_score_table(card: Card, row_count: int) -> Table:
    schema = card.corpus.label_schema
    class_sentence = (
        f"The positive class is {schema.names[1]}."
        if schema.is_binary
        else f"Precision, recall, F1 and ROC-AUC are means over the {schema.class_count} classes."
    )
    low, high = (format_percent(bound, row_count) for bound in card.interval)
    return Table(
        "scores",
        f"{card.model} on {row_count:,} test rows, in percent. {get_metric_title(card.metric)} has a 95% interval of "
        f"{low} to {high}. {class_sentence}",
        [get_metric_title(name) for name in card.scores],
        [[_create_score_entry(score, row_count) for score in card.scores.values()]],
    )


def _create_score_entry(score: float | None, row_count: int) -> TableEntry:
    return TableEntry("–") if score is None else TableEntry(format_percent(score, row_count), score)


def _list_limitations(card: Card, corpus_name: str, row_counts: dict[str, int]) -> list[str]:
    probe = card.shortcut
    conclusion = (
        "That is a shortcut: expect much lower scores on other sources."
        if probe.shortcut
        else "That is not a shortcut."
    )
    limitations = [
        f"The model classifies by wording learnt from one corpus, {corpus_name}. It does not check facts.",
        f"The audit's best probe ({probe.detail}) reaches {format_percent(probe.score, row_counts['test'])}% "
        f"{format_metric_name(probe.metric)} from surface features alone. {conclusion}",
        f"The probabilities are calibrated on the {row_counts['valid']:,} validation rows, and hold only for texts like those.",
    ]
    if card.class_thresholds:
        limitations.append(_describe_thresholds(card.corpus.label_schema, card.class_thresholds))
    if card.resembles_constant:
        limitations.insert(0, "On the test rows, this model cannot be told from a constant answer.")
    if card.reduced:
        limitations.append(f"The budget was reduced: {card.reduced}.")
    return limitations


def _describe_thresholds(schema: LabelSchema, class_thresholds: tuple[float, ...]) -> str:
    if not schema.is_binary:
        return (
            "The label follows thresholds that were tuned for imbalanced classes. They can favour a rare class over "
            "the most probable one."
        )
    return (
        f"The label is {schema.names[1]} where {schema.probability_columns[0]} is above {class_thresholds[1]:.6f}. "
        "That threshold was tuned for imbalanced classes, and replaces 0.5."
    )
