"""The report of `fnd stream`."""

from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from fnd.data.drop_reasons import format_drop_counts
from fnd.features.hashing import HASHED_COLUMN_COUNT
from fnd.report.display_names import format_corpus_name
from fnd.report.document import Block, BulletList, Code, Document, Figure, Heading, Paragraph, Table, TableEntry
from fnd.report.formatting import create_cost_entry, format_number, format_percent
from fnd.report.plotting import COLOURS, add_legend
from fnd.report.sections.data import describe_corpus
from fnd.streaming.prequential import FROZEN_MODEL_NAME, MAJORITY_MODEL_NAME, StreamResult

if TYPE_CHECKING:
    import matplotlib.figure

_WINDOW_COUNT = 10  # the rolling window covers about 1 / _WINDOW_COUNT of the stream
_LINE_STYLES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), ":")


def build_stream_summary(result: StreamResult) -> list[Block]:
    """Return a paragraph on the order and batching of the rows, and a table of each model's results."""
    test_row_count = int(result.batches["rows"].sum())
    return [
        Paragraph(
            f"The rows of {format_corpus_name(result.corpus.name, result.corpus.edition)} were streamed "
            f"{result.order_description}. All models were trained on the first {result.warm_up_row_count:,}. The other {test_row_count:,} "
            f"followed in batches of {result.batch_size}, each used for testing and then for training; {FROZEN_MODEL_NAME} was "
            f"not updated. The process's memory peaked at {format_number(result.peak_memory_mb)} MB. Rows dropped: "
            f"{format_drop_counts(result.dropped_row_counts)}.",
            is_highlighted=True,
        ),
        Table(
            "stream",
            "Accuracy over the tested rows, in percent. Speed covers cleaning, hashing, prediction and training.",
            ["Model", "Accuracy", "Texts/s", "Size (MB)"],
            [
                [
                    name,
                    TableEntry(format_percent(accuracy, test_row_count), accuracy),
                    create_cost_entry(texts_per_second),
                    create_cost_entry(None if name == MAJORITY_MODEL_NAME else size_mb),
                ]
                for name, accuracy, texts_per_second, size_mb in result.summary.iter_rows()
            ],
        ),
    ]


def build_stream_document(result: StreamResult, command: str, date: str) -> Document:
    """Return the report on `result`. `command` reproduces it, and `date` is in ISO format."""
    window_batch_count = max(1, len(result.batches) // _WINDOW_COUNT)
    caption = f"Accuracy over the last {window_batch_count * result.batch_size:,} rows."
    method_notes = [
        f"Features are word 1- and 2-grams, cleaned as for tfidf, hashed into {HASHED_COLUMN_COUNT:,} columns and scaled to unit "
        "length.",
        "pac is the bounded passive-aggressive update with C = 1. logreg is gradient descent at a constant rate of 2. "
        "nb is multinomial naive Bayes with a smoothing of 0.01. Nothing was tuned to this corpus.",
        "Near duplicates are not detected, so a model may be trained on one before it is tested on another. These "
        "scores cannot be compared with those of fnd bench, and have no intervals, since each depends on the rows before.",
    ]
    blocks = [
        *build_stream_summary(result),
        Figure("rolling-accuracy", caption, 3.0, partial(_plot_rolling_accuracy, result, window_batch_count)),
        Heading("Data and method"),
        BulletList([describe_corpus(result.corpus), *method_notes]),
        Code(command),
    ]
    return Document("Can it learn from a stream?", f"fnd stream report, {date}", blocks, "")


def _plot_rolling_accuracy(result: StreamResult, window_batch_count: int, figure: "matplotlib.figure.Figure") -> None:
    axes, handles = figure.subplots(), {}
    for name, colour, line_style in zip(result.summary["model"], (*COLOURS[:4], "#777777"), _LINE_STYLES, strict=True):
        accuracy = pl.col(name).rolling_sum(window_batch_count) / pl.col("rows").rolling_sum(window_batch_count)
        points = result.batches.select("seen", accuracy=100 * accuracy).drop_nulls()
        (handles[name],) = axes.plot(
            points["seen"], points["accuracy"], color=colour, linestyle=line_style, linewidth=1.3
        )
    axes.set(xlabel="Rows seen", ylabel="Accuracy (%)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(color="#eeeeee")
    add_legend(figure, handles)
