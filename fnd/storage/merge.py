"""Merging runs, and filtering a run by paper."""

import math
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from fnd.data.splits.protocols import DEFAULT_PROTOCOL
from fnd.errors import InputError, format_argument
from fnd.experiments.paper import PaperRun
from fnd.metrics.selection import is_imbalanced
from fnd.models.spec import ModelSpec
from fnd.storage.run import Run, read_record, read_table
from fnd.storage.schema import TABLE_SCHEMAS, RunRecord

_RECORD_TUPLE_FIELDS = (
    "commands",
    "settings",
    "methods",
    "machines",
    "models",
    "corpora",
    "splits",
    "papers",
    "truncations",
)
_RECORD_DICT_FIELDS = ("protocols", "model_traits", "prices_per_hour")


def merge_runs(runs: Sequence[Run]) -> Run:
    """Merge `runs`. A cell or a split that is in several of them is taken from the first that has its result.

    Raises:
        InputError: Two runs use one name for different models or papers, or select differently on one corpus.
    """
    record = _merge_records([run.record for run in runs])
    if len(runs) > 1:
        _require_unique_names(record)
        _require_one_selection_rule(runs, record)
        _require_one_step_floor(runs)
    finished_ids = {cell_id for run in runs for cell_id in run.results.filter(status="ok")["cell_id"]}
    is_superseded = (pl.col("status") != "ok") & pl.col("cell_id").is_in(list(finished_ids))
    runs = [replace(run, results=run.results.filter(~is_superseded)) for run in runs]
    table_names = [Path(file_name).stem for file_name in TABLE_SCHEMAS]
    tables = {name: _merge_tables([getattr(run, name) for run in runs]) for name in table_names}
    return Run(record, folder=None, **tables)


def includes_stored_run(run: Run, directory: Path) -> bool:
    """Tell whether `run` has the record and every result of the run in `directory`, which may be partly written.

    Equal records are not enough: the same command on the same day gives the same record, with other cells and timings.
    """
    if read_record(directory) != run.record:
        return False
    for file_name in TABLE_SCHEMAS:
        stored_table, table = read_table(directory / file_name), getattr(run, Path(file_name).stem)
        if file_name == "results.csv":
            stored_table = stored_table.filter(status="ok")
        if not set(stored_table.columns) <= set(table.columns):
            return False
        if not stored_table.hash_rows().is_in(table.select(stored_table.columns).hash_rows().implode()).all():
            return False
    return True


def filter_run_by_paper(run: Run, paper_run: PaperRun) -> Run:
    """Return `run` with only the results, splits and corpora of `paper_run`."""
    results = run.results.filter(paper=paper_run.paper.name)
    splits = tuple(split for split in run.record.splits if split.split_id in results["split_id"])
    corpora = tuple(corpus for corpus in run.record.corpora if corpus.name in results["dataset"])
    record = run.record.model_copy(update={"papers": (paper_run,), "splits": splits, "corpora": corpora})
    return replace(run, record=record, results=results)


def _merge_records(records: Sequence[RunRecord]) -> RunRecord:
    updates: dict[str, Any] = {"date": max(record.date for record in records)}
    if len({record.metric for record in records}) > 1:  # each corpus is then decided by the metric that it ran with
        updates["metric"] = None
    for name in _RECORD_TUPLE_FIELDS:
        updates[name] = _deduplicate_items(item for record in records for item in getattr(record, name))
    for name in _RECORD_DICT_FIELDS:
        updates[name] = dict(ChainMap(*(getattr(record, name) for record in records)))
    return records[0].model_copy(update=updates)


def _merge_tables(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `tables`, omitting rows whose cell, split or dataset is in an earlier table."""
    merged_table = tables[0]
    key = next((column for column in ("cell_id", "split_id") if column in merged_table.columns), "dataset")
    for table in tables[1:]:
        merged_table = pl.concat(
            [merged_table, table.join(merged_table, on=key, how="anti", maintain_order="left")], how="diagonal"
        )
    return merged_table


def _require_unique_names(record: RunRecord) -> None:
    """Results are keyed by name, so a name must identify one paper or model. Budgets have their own columns."""
    paper_names = [paper_run.paper.name for paper_run in record.papers]
    if duplicate_names := [name for name in paper_names if paper_names.count(name) > 1]:
        raise InputError(
            f"These directories have different runs of the paper {duplicate_names[0]!r}. Report on them separately."
        )
    if paper_names:  # model names are scoped by paper
        return
    settings_by_name: dict[str, dict[str, Any]] = {}
    for model in record.models:
        settings = _dump_settings(model.apply_budget(epochs=1, max_tokens=3))
        first_settings = settings_by_name.setdefault(model.name, settings)
        _share_unset_settings(model, first_settings, settings)
        if differing_keys := _list_differing_keys(first_settings, settings):
            raise InputError(
                f"These directories have different models called {model.name!r}: they differ in "
                f"{', '.join(differing_keys)}. Report on them separately, or repeat one run with another model name or "
                "with the same settings."
            )


def _dump_settings(model: ModelSpec) -> dict[str, Any]:
    """Stages are keyed by their index, so that `_list_differing_keys` descends into them."""
    return model.model_dump() | {"stages": dict(enumerate(map(_dump_settings, model.stages)))}


def _share_unset_settings(model: ModelSpec, first_settings: dict[str, Any], settings: dict[str, Any]) -> None:
    """Remove the differences that a merge allows, in the `settings` of `model` and in those of its stages."""
    _share_unset_value(first_settings, settings, "revision")  # a run that recorded none matches any revision
    if model.budget:  # `_require_one_step_floor` checks the cells of a model with and without a floor
        _share_unset_value(first_settings["parameters"], settings["parameters"], "min_steps")
    for stage_arguments in zip(
        model.stages, first_settings["stages"].values(), settings["stages"].values(), strict=False
    ):
        _share_unset_settings(*stage_arguments)


def _share_unset_value(first_table: dict[str, Any], second_table: dict[str, Any], key: str) -> None:
    """Where one table's value at `key` is None or 0, set it to that of the other."""
    first_table[key] = first_table.get(key) or second_table.get(key)
    second_table[key] = second_table.get(key) or first_table[key]


def _require_one_step_floor(runs: Sequence[Run]) -> None:
    """Cells with one model, split, `epochs` and `max_tokens` count as seeds of one configuration, so must train alike."""
    has_added_steps_by_key: dict[tuple[Any, ...], bool] = {}
    for run in runs:
        for cell in run.results.filter(pl.col("epochs").is_not_null(), status="ok").iter_rows(named=True):
            specs = reversed(run.record.find_model(cell["model"], cell["like"]).list_nested_specs())
            batch_size = next(filter(None, (spec.parameters.get("batch_size") for spec in specs)), None)
            if batch_size is None or cell["paper"]:
                continue
            has_added_steps = (cell["train_steps"] or 0) > cell["epochs"] * math.ceil(cell["n_train"] / batch_size)
            key = cell["split_id"], cell["model"], cell["epochs"], cell["max_tokens"]
            if has_added_steps_by_key.setdefault(key, has_added_steps) != has_added_steps:
                raise InputError(
                    f"These runs trained {cell['model']} on the same rows of {cell['dataset']}, one for "
                    f"{cell['epochs']} epochs and one for more, to reach its `min_steps`. Report on them separately, or "
                    "repeat one run with another model name."
                )


def _list_imbalanced_datasets(record: RunRecord) -> set[str]:
    """Judge each corpus once: by the train rows of its largest `fair` split or, without one, by all of its rows."""
    fair_splits = sorted(
        (split for split in record.splits if split.protocol == DEFAULT_PROTOCOL),
        key=lambda split: sum(split.counts["train"].values()),
    )
    counts_by_dataset = {corpus.name: corpus.class_counts for corpus in record.corpora} | {
        split.dataset: split.counts["train"] for split in fair_splits
    }
    return {dataset for dataset, counts in counts_by_dataset.items() if is_imbalanced(counts.values())}


def _require_one_selection_rule(runs: Sequence[Run], merged_record: RunRecord) -> None:
    """Models are comparable only if one metric chose their epochs and thresholds. A paper's recipes have no choice."""
    rules_by_dataset: dict[str, dict[str | None, None]] = {}
    imbalanced_datasets = _list_imbalanced_datasets(merged_record)
    for run in runs:
        finished_cells = run.results.filter(pl.col("paper").is_null(), status="ok")
        for dataset, metric in finished_cells.select("dataset", "selection_metric").unique(maintain_order=True).rows():
            # Formats 1 to 3 stored no metric. On a balanced corpus, their rule is that of accuracy.
            rule = metric or (None if dataset in imbalanced_datasets else "accuracy")
            rules_by_dataset.setdefault(dataset, {})[rule] = None
    for dataset, rules in rules_by_dataset.items():
        if len(rules) == 1:
            continue
        if None in rules:
            raise InputError(
                f"{dataset} is imbalanced, and one of these runs is from an earlier fnd that tuned no thresholds, so "
                "their models are not comparable. Report on them separately, or repeat the earlier run."
            )
        raise InputError(
            f"These runs chose their epochs and thresholds on {dataset} by different metrics: "
            f"{' and '.join(map(str, rules))}. Report on them separately, or repeat one run with the other's "
            f"{format_argument('metric')}."
        )


def _list_differing_keys(left_value: Any, right_value: Any, prefix: str = "") -> list[str]:
    """Return the dotted keys at which two nested dictionaries differ."""
    if not (isinstance(left_value, dict) and isinstance(right_value, dict)):
        return [prefix.removeprefix(".")] if left_value != right_value else []
    return [
        key
        for name in left_value | right_value
        for key in _list_differing_keys(left_value.get(name), right_value.get(name), f"{prefix}.{name}")
    ]


def _deduplicate_items[T](items: Iterable[T]) -> tuple[T, ...]:
    """Deduplicate by `repr`, since items may be unhashable."""
    return tuple({repr(item): item for item in items}.values())
