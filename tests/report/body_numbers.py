"""Checks the numbers in report.md against the run's CSV files and run.json, without fnd's statistics or formatting."""

import html
import math
import re
from collections import Counter

import numpy as np
import polars as pl

from fnd.report.display_names import format_corpus_name, format_model_name
from fnd.storage.run import read_record

COST_KEYS = ("split_id", "protocol", "model", "machine")
NUMBER_PATTERN = re.compile(r"[+−]?\d[\d,]*(?:\.\d+)?(?<!,)")
# Confidence levels, dates, captions' numbers, links, hardware, and names with digits.
IGNORED_PATTERN = re.compile(
    r"95% interval|5% level|^fnd bench report.*|(Table|Figure) \d+|\(figures/.*?\)|\((?:[^()]|\(\w+\))*? GB, .*?\)"
    r"|<1%|\bF1\b|COVID-19|2016 US|Word2Vec|int8"
)


def read_body_lines(directory):
    return html.unescape((directory / "report.md").read_text()).replace("\\", "").splitlines()


def is_rounding_of(text, value):
    """Tell whether `text` is `value` to its decimals, or to two or more significant digits if it ends in zeros."""
    digits = text.lstrip("+−").replace(",", "")
    trailing_zero_count = min(len(digits) - len(digits.rstrip("0")), max(0, len(digits) - 2))
    exponent = -len(digits.partition(".")[2]) if "." in digits else trailing_zero_count
    if isinstance(value, int):
        return digits == str(value)
    printed_value = -float(digits) if text.startswith("−") else float(digits)
    return abs(printed_value - (value if text[0] in "+−" else abs(value))) <= 0.5001 * 10.0**exponent


class StoredNumbers:
    """The values that a line of the body may state, given the corpora and the models that it names."""

    def __init__(self, directory):
        self.tables = {path.stem: pl.read_csv(path, infer_schema_length=None) for path in directory.glob("*.csv")}
        self.record = read_record(directory).model_dump(mode="json")
        self.lines = read_body_lines(directory)

    def list_mismatches(self, lines):
        """List each (number, line) whose number is not the rounding of a stored value."""
        mismatches = []
        for line in lines:
            if numbers := NUMBER_PATTERN.findall(IGNORED_PATTERN.sub("", line)):
                values = list(self._iterate_values(line))
                mismatches += [(text, line) for text in numbers if not any(is_rounding_of(text, v) for v in values)]
        return mismatches

    def _iterate_values(self, line):
        editions = {corpus["name"]: corpus["edition"] for corpus in self.record["corpora"]}
        datasets = [name for name in editions if format_corpus_name(name, editions[name]) in line] or list(editions)
        all_models = self.tables["results"]["model"].unique()
        models = [name for name in all_models if format_model_name(name) in line]

        def select_rows(name, *model_columns):
            rows = self.tables[name].to_dicts() if name in self.tables else []
            return [
                row for row in rows if row["dataset"] in datasets and all(row[key] in models for key in model_columns)
            ]

        def select_values(rows, columns, factor=1):
            return [factor * row[column] for row in rows for column in columns if row.get(column) is not None]

        yield 100 * self.record["margin"]
        yield from select_values(select_rows("scores", "model"), ("mean", "low", "high", "seed_sd"), 100)
        yield from select_values(select_rows("scores", "model"), ("seeds",))
        yield from select_values(select_rows("audit"), ("accuracy", "balanced_accuracy"), 100)
        verdicts = select_rows("verdicts")
        yield from select_values(verdicts, ("difference", "low", "high", "same_input_difference"), 100)
        yield from select_values(verdicts, ("same_input_low", "same_input_high"), 100)
        yield from select_values(verdicts, ("train_time_ratio", "cpu_latency_ratio", "rows_to_decide"))
        for factor in (100, -100):
            yield from select_values(select_rows("pairs", "first", "second"), ("difference", "low", "high"), factor)
        for name in self.tables.keys() & {"recommendation"}:
            rows = select_rows(name, "model")
            yield from select_values(rows, ("difference", "low", "high"), 100)
            latencies = select_values(rows, ("latency_ms",))
            yield from latencies
            yield from (
                other / latency
                for other in select_values(select_rows(name), ("latency_ms",))
                for latency in latencies
                if "as fast" in line
            )
        cells = pl.DataFrame(select_rows("results"), schema=self.tables["results"].schema)
        yield from self._iterate_cell_values(cells, models, line)
        for split in self.record["splits"]:
            if split["dataset"] in datasets:
                yield from (sum(counts.values()) for counts in split["counts"].values())
                yield from (*split["available"].values(), *split["dropped"].values(), sum(split["dropped"].values()))
        yield from (method["full_epochs"] for method in self.record["methods"])
        yield len(datasets)
        robustness_rows = [row for row in self.lines if row.startswith("|") and re.search(r"\d\*? \(\d[\d.]*\)", row)]
        for pattern in (r"\d\*? \(\d[\d.]*\)", r"\d\* \(\d"):
            yield sum(len(re.findall(pattern, row)) for row in robustness_rows)

    def _iterate_cell_values(self, cells, models, line):
        costs = ("train_seconds", "cpu_latency_p50_ms", "gpu_latency_p50_ms", "cpu_latency_mean_ms")
        medians = cells.filter(pl.col("model").is_in(models)).group_by(COST_KEYS)
        medians = medians.agg(pl.col(name).cast(pl.Float64).median() for name in costs if name in cells)
        yield from (value for row in medians.drop(COST_KEYS).rows() for value in row if value)
        for cell in cells.drop_nulls("epochs").to_dicts():
            step_count = cell.get("train_steps") or cell["epochs"] * math.ceil(cell["n_train"] / 16)
            yield from (cell["epochs"], cell["max_tokens"], step_count, 100 * (cell["truncated"] or 0.0))
        for _, timed_cells in self.tables["results"].drop_nulls("yardstick_ms").group_by("machine"):
            yield float(np.divide(*np.percentile(timed_cells["yardstick_ms"], [95, 5])))
        models_by_split = cells.unique(["split_id", "model"])
        yield from Counter(models_by_split["split_id"]).values()
        yield from Counter(models_by_split.select("split_id", "family").rows()).values()
        if "Not shown" in line:
            for (split_id,), rows in self.tables["main"].filter(pl.col("family") != "baseline").group_by("split_id"):
                scores = self.tables["scores"].filter(
                    split_id=split_id, metric=rows["metric"][0], protocol=rows["protocol"][0]
                )
                if split_id in cells["split_id"]:
                    yield len(
                        scores.filter(pl.col("mean") < rows["score"].min() - 1e-12, pl.col("model") != "majority")
                    )
