"""Cells, and the plan that lists them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import xxhash

from fnd.data.corpus import Corpus
from fnd.data.repository import CorpusRepository
from fnd.data.splits.protocols import PROTOCOLS, Aggregation
from fnd.data.splits.split import Split, describe_dropped_rows
from fnd.errors import InputError, UnavailableError, format_argument
from fnd.features.languages import ENGLISH
from fnd.logging_utils import logger
from fnd.models.spec import ModelSpec
from fnd.runner.job import CellOutput
from fnd.storage.codes import Status, describe_stage_failure
from fnd.storage.schema import Machine, Truncation


@dataclass(frozen=True, eq=False)
class Cell:
    """One model, with its settings and seed, on one split: a row of `results.csv`.

    Attributes:
        split: None if the split could not be created.
        skip_reason: Why the cell cannot run, if it cannot.
        precomputed_output: Predictions that were computed outside fnd.
        metric: The name of the deciding metric, which selects the epoch, the grid point and the threshold.
        is_imbalanced: Whether the corpus is imbalanced, and the split has validation rows to tune a rule on.
    """

    dataset: str
    protocol: str
    model: ModelSpec
    seed: int
    split: Split | None = None
    skip_reason: str | None = None
    paper: str | None = None
    is_timed: bool = True
    precomputed_output: CellOutput | None = None
    metric: str = "accuracy"
    is_imbalanced: bool = False

    @property
    def handles_imbalance(self) -> bool:
        """Whether the model gets class weights, and a rule that is tuned on the validation rows."""
        is_enabled = self.model.handle_imbalance
        return self.is_imbalanced and (self.model.traits.handles_imbalance if is_enabled is None else is_enabled)

    @cached_property
    def stage_cells(self) -> list[Cell]:
        """This cell with each of the model's stages in its place."""
        return [replace(self, model=stage) for stage in self.model.stages]

    @cached_property
    def fit_key(self) -> Hashable:
        """All that determines the fit. Names do not, except that of a custom model, whose code has no exact hash."""
        model, stage_keys = self.model, tuple(cell.fit_key for cell in self.stage_cells)
        settings = model.model_dump_json(exclude={"stages"} if model.traits.is_custom else {"stages", "name"})
        return self.split and self.split.fit_id, settings, self.seed, self.metric, self.handles_imbalance, stage_keys

    @property
    def is_runnable(self) -> bool:
        """Whether this cell can give a result."""
        return self.split is not None and self.skip_reason is None

    @property
    def needs_fit(self) -> bool:
        """Whether an executor must run this cell."""
        return self.is_runnable and self.precomputed_output is None

    @property
    def is_profiled(self) -> bool:
        """Whether inference is timed on its test rows. A shifted test shares the fit of its baseline, where it is timed."""
        protocol = PROTOCOLS.get(self.protocol)
        return self.is_timed and not (protocol and protocol.info.aggregation is Aggregation.SHIFTED_TESTS)

    @property
    def training_settings(self) -> tuple[Any, ...]:
        """All that determines the fit, other than the data."""
        return self.model.model_dump_json(), self.seed, self.metric, self.handles_imbalance

    @property
    def identity(self) -> tuple[Any, ...]:
        """The data and the `training_settings`."""
        split = self.split
        split_key = (split.split_id, split.rows_id, split.test_dataset, split.fold) if split else None
        return self.paper, self.dataset, self.protocol, split_key, self.training_settings

    def get_device(self, gpu_device: str | None) -> str:
        """Return the device that this cell trains on."""
        return gpu_device if gpu_device and self.model.traits.uses_gpu else "cpu"

    def compute_id(self, machine: Machine, device: str) -> str:
        """Return the `cell_id`: a hash of all that determines the cell's result and its costs."""
        environment = (machine.name, sorted(machine.versions.items()), device, self.is_timed)
        return xxhash.xxh3_64_hexdigest(repr((self.identity, environment)).encode())


@dataclass(frozen=True)
class Plan:
    """Cells, and the corpora and splits that they use.

    Attributes:
        metric: The deciding metric, if the user set one.
        truncations: One for each split of the protocol `truncated`.
    """

    cells: tuple[Cell, ...] = ()
    corpora: tuple[Corpus, ...] = ()
    splits: tuple[Split, ...] = ()
    metric: str | None = None
    truncations: tuple[Truncation, ...] = ()

    @classmethod
    def from_splits(cls, splits: Iterable[Split], repository: CorpusRepository) -> Plan:
        """Return a plan without cells that has each split once, and log which rows the splits dropped.

        Raises:
            InputError: Two splits have the same rows under different row numbers, which a run cannot store.
        """
        distinct_splits = {
            (split.split_id, split.protocol, split.dataset, split.test_dataset, split.fold): split for split in splits
        }.values()
        first_split_by_id: dict[str, Split] = {}
        for split in distinct_splits:
            if (first_split := first_split_by_id.setdefault(split.split_id, split)).rows_id != split.rows_id:
                raise InputError(
                    f"{first_split.test_dataset} and {split.test_dataset} have the same rows in another order. "
                    "Pass only one of them."
                )
        for sentence in describe_dropped_rows(split.info for split in distinct_splits):
            logger.info(sentence)
        return cls((), tuple(repository.corpora.values()), tuple(distinct_splits))

    @classmethod
    def from_cells(cls, cells: Sequence[Cell], repository: CorpusRepository) -> Plan:
        """Return a plan that has each cell once, timed if any of its occurrences is, and with its revision pinned."""
        distinct_cells: dict[tuple[Any, ...], Cell] = {}
        for cell in _pin_revisions(cells):
            cell = replace(cell, skip_reason=cell.skip_reason or _find_skip_reason(cell))
            if (key := cell.identity) not in distinct_cells or cell.is_timed:
                distinct_cells[key] = cell
        plan = cls.from_splits((cell.split for cell in cells if cell.split), repository)
        return replace(plan, cells=tuple(distinct_cells.values()))

    def require_runnable_cell(self) -> None:
        """Raise `InputError` if every cell is skipped."""
        if not any(cell.is_runnable for cell in self.cells):
            raise InputError(
                "Nothing can run. " + " ".join(dict.fromkeys(str(cell.skip_reason) for cell in self.cells))
            )

    def warn_of_language_mismatch(self) -> None:
        """Warn of English-only models and English stop words on a corpus that does not seem to be in English."""
        for corpus in (corpus.info for corpus in self.corpora if not corpus.info.english):
            models = [cell.model for cell in self.cells if cell.dataset == corpus.name]
            if english_only_names := dict.fromkeys(model.name for model in models if model.traits.is_english_only):
                logger.warning(
                    f"{corpus.name} does not seem to be in English, but {' and '.join(english_only_names)} "
                    "had only English pretraining. For a fair comparison, use an encoder such as "
                    "hf:google-bert/bert-base-multilingual-cased."
                )
            cleaning_configs = [
                spec.features.cleaning for model in models for spec in model.list_nested_specs() if spec.features
            ]
            if any(cleaning.stop_words and cleaning.language == ENGLISH for cleaning in cleaning_configs):
                logger.warning(
                    f"{corpus.name} does not seem to be in English. {format_argument('language')}, or a file's "
                    "`language`, sets the stop words of its own language."
                )


def check_model(spec: ModelSpec) -> None:
    """Raise `InputError` if any point of a model's grid has an invalid parameter, before any training."""
    for nested_spec in spec.list_nested_specs():
        for _, candidate in nested_spec.expand_grid():
            candidate.factory.check_parameters(candidate)


def _find_skip_reason(cell: Cell) -> str | None:
    spec, split = cell.model, cell.split
    for stage_cell in cell.stage_cells:
        if reason := _find_skip_reason(stage_cell):
            return describe_stage_failure(stage_cell.model.name, Status.SKIPPED, reason)
    if (reason := spec.factory.get_incompatibility(spec)) or split is None:
        return reason
    label_counts = split.train["label"].value_counts().sort("label").rows()
    return spec.factory.get_row_shortage(
        spec, {split.label_schema.names[label]: count for label, count in label_counts}
    )


def _pin_revisions(cells: Sequence[Cell]) -> list[Cell]:
    """Set each remote model's `revision` to a commit hash. A cell whose commit cannot be resolved is skipped."""
    resolutions: dict[tuple[str, str | None], tuple[str | None, str | None]] = {}

    def pin_revision(spec: ModelSpec) -> tuple[ModelSpec, str | None]:
        if (key := (spec.like, spec.revision)) not in resolutions:
            try:
                resolutions[key] = spec.factory.resolve_revision(spec), None
            except UnavailableError as error:
                resolutions[key] = None, str(error)
        (commit_hash, reason), stages = resolutions[key], []
        for stage, stage_reason in map(pin_revision, spec.stages):
            stages.append(stage)
            reason = reason or (stage_reason and describe_stage_failure(stage.name, Status.SKIPPED, stage_reason))
        return spec.model_copy(update={"revision": commit_hash, "stages": tuple(stages)}), reason

    pinned_cells = []
    for cell in cells:
        model, reason = pin_revision(cell.model)
        pinned_cells.append(replace(cell, model=model, skip_reason=cell.skip_reason or reason))
    return pinned_cells
