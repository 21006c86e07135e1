"""Builds a run's evaluations: aligns the stored predictions of each split row by row, and pools folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.folds import pool_folds
from fnd.analysis.model_result import ModelResult
from fnd.data.splits.protocols import Aggregation
from fnd.data.splits.split import SplitInfo
from fnd.errors import InputError
from fnd.experiments.budget import list_budget_reductions
from fnd.metrics.base import MetricInput
from fnd.metrics.registry import METRICS
from fnd.metrics.selection import ValidationScore
from fnd.storage.run import Run
from fnd.storage.schema import TRUNCATED_PROTOCOL_INFO, read_validation_score

type TablesByKey = dict[tuple[str], pl.DataFrame]


def evaluate_splits(run: Run) -> list[SplitEvaluation]:
    """Return an evaluation for each split that has results.

    The folds of a series form one evaluation. A split with truncated texts is among the `refits` of its baseline.

    Raises:
        InputError: A cell's predictions do not match the test rows of its split.
    """
    aligner = _Aligner(run)
    series_by_key: dict[tuple[str, str | None], list[SplitEvaluation]] = {}
    for split in run.record.splits:
        if split.protocol != TRUNCATED_PROTOCOL_INFO.name:
            for evaluation in aligner.iterate_evaluations(split):
                series_by_key.setdefault((split.series, evaluation.paper), []).append(evaluation)
    evaluations: list[SplitEvaluation] = []
    for series in series_by_key.values():
        has_folds = series[0].protocol.aggregation in (Aggregation.FOLDS, Aggregation.GROUP_FOLDS)
        evaluations += [pool_folds(series)] if has_folds and len(series) > 1 else series
    evaluations = [evaluation for evaluation in evaluations if evaluation.model_results]

    series_ids: dict[tuple[str | None, ...], set[str]] = {}
    for evaluation in evaluations:
        series_ids.setdefault(_get_name_key(evaluation), set()).add(evaluation.split.series)
    return [
        replace(evaluation, has_ambiguous_name=len(series_ids[_get_name_key(evaluation)]) > 1)
        for evaluation in evaluations
    ]


def lacks_validation_predictions(run: Run) -> bool:
    """Tell whether a cell has a validation score but not the predictions behind it, as in formats 1 to 3."""
    scored_cells = run.results.filter(status="ok").drop_nulls("valid_accuracy")
    return not scored_cells.join(run.valid_predictions, on="cell_id", how="anti").is_empty()


def _get_name_key(evaluation: SplitEvaluation) -> tuple[str | None, ...]:
    split = evaluation.split
    return evaluation.paper, split.dataset, split.test_dataset, split.protocol, split.variant


@dataclass(frozen=True)
class _Aligner:
    """Partitions the tables of `run` once, for all of its splits."""

    run: Run

    @cached_property
    def _test_predictions(self) -> TablesByKey:
        return _partition_rows(self.run.predictions, "cell_id")

    @cached_property
    def _valid_predictions(self) -> TablesByKey:
        return _partition_rows(self.run.valid_predictions, "cell_id")

    @cached_property
    def _test_rows(self) -> TablesByKey:
        return _partition_rows(self.run.splits.filter(part="test"), "split_id")

    @cached_property
    def _unfinished_cells(self) -> pl.DataFrame:
        """The cells that should have a result and have none."""
        record = self.run.record
        optional_model_names = [
            model.name
            for model in record.models
            if model.factory.get_incompatibility(model) or record.get_traits(model).is_precomputed
        ]
        return self.run.results.filter(pl.col("status") != "ok", ~pl.col("model").is_in(optional_model_names))

    def iterate_evaluations(self, split: SplitInfo) -> Iterator[SplitEvaluation]:
        """Yield an evaluation of `split` for each paper that has results on it, or one for a run without papers."""
        record, protocol = self.run.record, self.run.record.get_protocol(split.protocol)
        finished_cells = self.run.results.filter(
            status="ok",
            split_id=split.split_id,
            protocol=split.protocol,
            dataset=split.dataset,
            test_dataset=split.test_dataset,
        )
        required_split_ids = [split.split_id]
        if protocol.aggregation in (Aggregation.FOLDS, Aggregation.GROUP_FOLDS):
            required_split_ids = [fold.split_id for fold in record.splits if fold.series == split.series]
        unfinished_cells = self._unfinished_cells.filter(
            pl.col("split_id").is_in(required_split_ids), protocol=split.protocol
        )
        for (paper,), cells in finished_cells.group_by("paper", maintain_order=True):
            rows = self._get_test_rows(split, cells["cell_id"])
            labels = _convert_to_labels(self._test_predictions[cells["cell_id"][0],]["label"], split)
            selection_metric = next(iter(cells["selection_metric"].drop_nulls()), None)
            metric_name = record.metric or selection_metric or "accuracy"
            has_every_class = all(split.counts["test"].values())  # the other metrics need rows of every class
            yield SplitEvaluation(
                split=split,
                protocol=protocol,
                edition=cells["edition"][0],
                editions=(record.editions[split.dataset], record.editions[split.test_dataset]),
                paper=paper,
                labels=labels,
                rows=rows,
                model_results=tuple(self._iterate_model_results(cells, split, metric_name)),
                unfinished_families=tuple(unfinished_cells.filter(pl.col("paper").eq_missing(paper))["family"]),
                metric=METRICS[metric_name if has_every_class else "accuracy"],
                selection_metric=selection_metric,
                refits=dict(self._iterate_refits(split)),
            )

    def _get_test_rows(self, split: SplitInfo, cell_ids: pl.Series) -> pl.DataFrame:
        rows = self._test_rows.get((split.split_id,), self.run.splits.clear())
        for cell_id in cell_ids:
            predictions = self._test_predictions.get((cell_id,), self.run.predictions.clear())
            if rows.is_empty() or not predictions["row"].equals(rows["row"]):
                raise InputError(
                    f"The predictions of cell {cell_id} do not match the test rows of its split. The run directory "
                    "is damaged, or merges runs whose files have the same rows in another order."
                )
        return rows

    def _iterate_refits(self, baseline: SplitInfo) -> Iterator[tuple[tuple[str, int | None], SplitEvaluation]]:
        record = self.run.record
        if baseline.protocol != TRUNCATED_PROTOCOL_INFO.baseline:
            return
        for truncation in record.truncations:
            for split in record.splits:
                if (split.split_id, split.baseline_split_id) == (truncation.split_id, baseline.split_id):
                    for evaluation in self.iterate_evaluations(split):
                        yield (truncation.model, truncation.max_tokens), evaluation

    def _iterate_model_results(self, cells: pl.DataFrame, split: SplitInfo, metric_name: str) -> Iterator[ModelResult]:
        record = self.run.record
        full_epoch_count = max(method.full_epochs for method in record.methods)
        full_token_count = max(method.full_tokens for method in record.methods)
        corpora = [corpus for corpus in record.corpora if corpus.name in (split.dataset, split.test_dataset)]
        cells_by_configuration = cells.partition_by("model", "epochs", "max_tokens", as_dict=True)
        for (model_name, epochs, max_tokens), model_cells in cells_by_configuration.items():
            # Two machines' fits with the same seed are not independent, so only the first counts.
            cell_ids = model_cells.unique("seed", keep="first").sort("seed")["cell_id"]
            test = _stack_seeds([self._test_predictions[cell_id,] for cell_id in cell_ids], split)
            assert test.class_scores is not None
            valid_tables = [self._valid_predictions[key] for key in zip(cell_ids) if key in self._valid_predictions]
            validation = _stack_seeds(valid_tables, split) if valid_tables else None
            # Without ROC-AUC, the stored scores only repeat the labels.
            metric_input = replace(test, class_scores=None) if model_cells["roc_auc"].has_nulls() else test
            if validation and model_cells["valid_roc_auc"].has_nulls():
                validation = replace(validation, class_scores=None)
            has_several_budgets = sum(key[0] == model_name for key in cells_by_configuration) > 1
            name = f"{model_name} ({epochs} x {max_tokens} tokens)" if has_several_budgets else model_name
            spec = record.find_model(model_name, model_cells["like"][0])
            traits = record.get_traits(spec)
            yield ModelResult(
                name=name,
                cells=model_cells,
                predicted=test.predicted,
                class_scores=test.class_scores,
                scores={
                    key: score for key, metric in METRICS.items() if (score := metric.compute_influence(metric_input))
                },
                budget_reductions=list_budget_reductions(
                    split, epochs, max_tokens, model_cells["truncated"][0], full_epoch_count, full_token_count
                ),
                spec=spec,
                traits=traits,
                has_language_mismatch=traits.is_english_only and not all(corpus.english for corpus in corpora),
                validation=validation,
                validation_score=_compute_validation_score(name, model_cells, validation, metric_name),
            )


def _partition_rows(table: pl.DataFrame, key: str) -> TablesByKey:
    return table.sort("row", maintain_order=True).partition_by(key, as_dict=True)


def _stack_seeds(tables: Sequence[pl.DataFrame], split: SplitInfo) -> MetricInput:
    """Convert a table of predictions for each seed."""
    schema = split.label_schema
    return MetricInput(
        schema,
        _convert_to_labels(tables[0]["label"], split),
        np.array([_convert_to_labels(table["predicted"], split) for table in tables]),
        np.array([_extract_class_scores(table, schema.class_count) for table in tables]),
    )


def _compute_validation_score(
    name: str, cells: pl.DataFrame, validation: MetricInput | None, metric_name: str
) -> ValidationScore:
    """Return the stored score if it is in `metric_name`, and otherwise score the stored predictions."""
    score = read_validation_score(name, cells)
    if (cells["selection_metric"].fill_null("accuracy") != metric_name).any():
        return replace(score, value=METRICS[metric_name].compute_value(validation) if validation else None)
    return score


def _convert_to_labels(class_names: pl.Series, split: SplitInfo) -> np.ndarray:
    return class_names.cast(pl.Enum(split.label_schema.names)).to_physical().to_numpy()


def _extract_class_scores(predictions: pl.DataFrame, class_count: int) -> np.ndarray:
    if class_count > 2:
        return predictions["class_scores"].list.to_array(class_count).to_numpy()
    return np.outer(predictions["score"], [-1, 1])
