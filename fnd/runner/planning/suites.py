"""The splits and cells of a suite."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fnd.data.repository import CorpusRepository
from fnd.data.splits.protocols import (
    DEFAULT_PROTOCOL,
    PROTOCOLS,
    TEST_SET_PROTOCOL,
    Aggregation,
    SplitContext,
    resolve_protocol_names,
)
from fnd.data.splits.split import Split
from fnd.data.splits.splitter import Splitter
from fnd.errors import InputError, UnavailableError, format_argument
from fnd.experiments.suite import SplitSettings, Study, Suite
from fnd.logging_utils import logger
from fnd.metrics.selection import is_imbalanced, select_metric_name
from fnd.runner.planning.plan import Cell, Plan, check_model
from fnd.runner.planning.precomputed import attach_precomputed_outputs
from fnd.storage.schema import TRUNCATED_PROTOCOL_INFO

_DEMONSTRATION_CORPUS = "sample"


def plan_splits(settings: SplitSettings, repository: CorpusRepository) -> Plan:
    """Return a plan without cells, which has the splits of a study with these `settings`.

    Raises:
        InputError: A name is unknown, or a corpus or a split is unavailable.
    """
    _check_names(settings, repository)
    series = [
        _create_series(dataset, protocol, settings, [settings], repository)
        for dataset in settings.datasets
        for protocol in settings.protocols
    ]
    return Plan.from_splits((split for splits in series for split in splits), repository)


def plan_suite(suite: Suite, repository: CorpusRepository, allow_demonstration: bool) -> Plan:
    """Return a suite's plan. With `allow_demonstration`, cells on `sample` are added if no corpus is available.

    Raises:
        InputError: A name or a parameter is invalid, or no cell can run.
    """
    for study in suite.study:
        for model in study.models:
            check_model(model)
        _check_names(study, repository)
    class_counts_by_corpus: dict[str, list[int]] = {}
    cells = [
        cell for study in suite.study for cell in _list_cells(study, suite.study, repository, class_counts_by_corpus)
    ]
    if repository.corpora or allow_demonstration:
        repository.log_unavailable_corpora()
    if allow_demonstration and not repository.corpora:
        logger.warning(
            f"No corpus is available, so this run uses `{_DEMONSTRATION_CORPUS}`. It is only a demonstration."
        )
        study = suite.study[0].model_copy(update={"datasets": (_DEMONSTRATION_CORPUS,)})
        cells += _list_cells(study, (), repository, class_counts_by_corpus)
    cells = [_apply_suite_settings(cell, suite, class_counts_by_corpus.get(cell.dataset)) for cell in cells]
    plan = replace(Plan.from_cells(attach_precomputed_outputs(cells), repository), metric=suite.metric)
    plan.require_runnable_cell()
    plan.warn_of_language_mismatch()
    return plan


def _check_names(settings: SplitSettings, repository: CorpusRepository) -> None:
    for name in settings.protocols:
        if name == TRUNCATED_PROTOCOL_INFO.name:
            raise InputError(
                f"The protocol {name} cannot be requested: a run under {DEFAULT_PROTOCOL} adds it where a transformer "
                f"truncates many texts. Remove it from {format_argument('protocols')}."
            )
        PROTOCOLS.get_entry(name)
    for name in settings.datasets:
        repository.check_name(name)


def _list_cells(
    study: Study,
    all_studies: Sequence[Study],
    repository: CorpusRepository,
    class_counts_by_corpus: dict[str, list[int]],
) -> Iterator[Cell]:
    """Yield the cells of `study`, and add its available corpora to `class_counts_by_corpus`."""
    model_seed_pairs = [
        (model, seed)
        for seed in range(study.seeds)
        for model in study.models
        if seed == 0 or not model.traits.is_precomputed
    ]
    for dataset in study.datasets:
        for protocol in resolve_protocol_names(study.protocols, study.group, study.test_sets):
            corpus_name = Path(dataset).stem
            try:
                corpus_name = repository.get_corpus(dataset, study.reading).info.name
                splits = _create_series(dataset, protocol, study, all_studies, repository)
            except UnavailableError as error:
                yield from (
                    Cell(corpus_name, protocol, model, seed, skip_reason=str(error)) for model, seed in model_seed_pairs
                )
            else:
                if corpus_name not in class_counts_by_corpus:
                    splitter = repository.get_splitter(dataset, study.reading, study.split_seed)
                    class_counts_by_corpus[corpus_name] = _count_train_rows(splitter, splits[0])
                yield from (
                    Cell(corpus_name, protocol, model, seed, split)
                    for split in splits
                    for model, seed in model_seed_pairs
                )


def _count_train_rows(splitter: Splitter, planned_split: Split) -> list[int]:
    """Return the train rows per class that decide whether a corpus is imbalanced.

    They are those of the complete default split, so that all protocols and row limits get the same metric.
    """
    split = planned_split
    with suppress(InputError):  # the official parts overlap, which only a protocol that ignores them accepts
        split = splitter.create_default_split(planned_split.protocol)
    return np.bincount(split.train["label"], minlength=split.label_schema.class_count).tolist()


def _apply_suite_settings(cell: Cell, suite: Suite, class_counts: Sequence[int] | None) -> Cell:
    """Set the timing, the deciding metric and the handling of imbalance. Without a split, `class_counts` may be None."""
    cell = replace(cell, is_timed=not suite.accuracy_only, metric=suite.metric or cell.metric)
    if class_counts is None:
        return cell
    has_validation_rows = cell.split is not None and len(cell.split.valid) > 0
    return replace(
        cell,
        metric=select_metric_name(class_counts, suite.metric),
        is_imbalanced=has_validation_rows and is_imbalanced(class_counts),
    )


def _create_series(
    dataset: str,
    protocol_name: str,
    settings: SplitSettings,
    all_settings: Sequence[SplitSettings],
    repository: CorpusRepository,
) -> list[Split]:
    protocol, splitter = (
        PROTOCOLS[protocol_name],
        repository.get_splitter(dataset, settings.reading, settings.split_seed),
    )
    other_splitters = []
    if protocol.info.aggregation is Aggregation.TRANSFER:
        splitters = _list_splitters(protocol_name, all_settings, repository)
        other_splitters = [candidate for candidate in splitters if candidate.corpus is not splitter.corpus]
    test_set_paths = settings.test_sets if protocol_name == TEST_SET_PROTOCOL else ()
    test_sets = repository.get_test_sets(test_set_paths, splitter.corpus, settings.reading)
    row_limits = settings.train_rows, settings.test_rows
    return protocol.create_series(
        SplitContext(splitter, other_splitters, *row_limits, settings.group, test_sets, settings.train_sizes)
    )


def _list_splitters(
    protocol_name: str, all_settings: Sequence[SplitSettings], repository: CorpusRepository
) -> list[Splitter]:
    """Return a splitter for each available corpus of the studies that use `protocol_name`."""
    splitters = {}
    for settings in (settings for settings in all_settings if protocol_name in settings.protocols):
        for name in settings.datasets:
            with suppress(UnavailableError):  # its own cells give the reason
                splitters[name] = repository.get_splitter(name, settings.reading, settings.split_seed)
    return list(splitters.values())
