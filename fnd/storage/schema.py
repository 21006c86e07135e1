"""The schemas of `run.json` and of a run directory's tables."""

from collections.abc import Sequence
from typing import Any, Literal

import polars as pl
from pydantic import Field

from fnd.config import StrictModel
from fnd.data.corpus import CorpusInfo
from fnd.data.splits.protocols import DEFAULT_PROTOCOL, PROTOCOLS, PUBLISHED_PROTOCOL_INFO, ProtocolInfo
from fnd.data.splits.split import SplitInfo
from fnd.errors import InputError
from fnd.experiments.paper import PaperRun
from fnd.metrics.selection import ValidationScore
from fnd.models.factory import ModelTraits
from fnd.models.spec import ModelSpec
from fnd.storage.cell_record import CellRecord, list_column_types

FORMAT_VERSION = 4
# The runner derives these splits from its results, so the protocol is not registered.
TRUNCATED_PROTOCOL_INFO = ProtocolInfo(
    "truncated",
    f"the rows of {DEFAULT_PROTOCOL}, with each text cut to what the selected transformer reads",
    baseline=DEFAULT_PROTOCOL,
    modification="the train and test texts cut to what the transformer reads",
)

type Schema = dict[str, Any]

_POLARS_TYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}
_PREDICTION_COLUMNS: Schema = {
    "cell_id": pl.String,
    "row": pl.Int64,
    "label": pl.String,
    "predicted": pl.String,
    "score": pl.Float64,
    "class_scores": pl.List(pl.Float64),
}
TABLE_SCHEMAS: dict[str, Schema] = {
    "predictions.parquet": _PREDICTION_COLUMNS,
    "valid_predictions.parquet": _PREDICTION_COLUMNS,
    "details.parquet": {"cell_id": pl.String, "json": pl.String},
    "splits.parquet": {
        "split_id": pl.String,
        "dataset": pl.String,
        "row": pl.Int64,
        "part": pl.String,
        "group": pl.Int64,
        "words": pl.Int64,
    },
    "maps.parquet": {
        "split_id": pl.String,
        "row": pl.Int64,
        "place": pl.Int64,
        "part": pl.String,
        "label": pl.String,
        **dict.fromkeys(("pca_1", "pca_2", "tsne_1", "tsne_2", "tsne3_1", "tsne3_2", "tsne3_3"), pl.Float32),
    },
    "examples.parquet": {"split_id": pl.String, "row": pl.Int64, "text": pl.String},
    "audit.csv": {
        "dataset": pl.String,
        "probe": pl.String,
        "accuracy": pl.Float64,
        "detail": pl.String,
        "low": pl.Float64,
        "high": pl.Float64,
        "valid_accuracy": pl.Float64,
        "shortcut": pl.Boolean,
        "split_id": pl.String,
        "edition": pl.String,
        "subject": pl.String,
        "metric": pl.String,
        "valid_score": pl.Float64,
        **{
            f"{name}{suffix}": pl.Float64
            for name in ("balanced_accuracy", "macro_f1", "f1", "mcc")
            for suffix in ("", "_low", "_high")
        },
        "recommended_command": pl.String,
    },
    "copies.csv": {"dataset": pl.String, "check": pl.String, "rows": pl.Int64, "check_code": pl.String},
    # Written last, because a cell counts as finished once it is in this table. A plug-in's metric adds a column.
    "results.csv": {name: _POLARS_TYPES[value_type] for name, value_type in list_column_types()},
}


class Machine(StrictModel):
    """Hardware and package versions. Costs are compared only between cells with the same machine `name`."""

    name: str
    cpu: str
    threads: int
    memory_gb: int
    gpu: str | None
    system: str
    packages: dict[str, str]

    @property
    def gpu_device(self) -> str | None:
        """torch's device type for `gpu`, if there is one. macOS has no CUDA."""
        return self.gpu and ("mps" if self.system.startswith("Darwin") else "cuda")

    @property
    def versions(self) -> dict[str, str]:
        """The versions that determine a result: without Python's patch level or local version labels such as `+cpu`."""
        public_versions = {name: version.split("+")[0] for name, version in self.packages.items()}
        return public_versions | {"python": public_versions["python"].rsplit(".", 1)[0]}


class BoilerplateSettings(StrictModel):
    """The audit counts a row if `min_fraction` of its passages of `passage_tokens` each occur in `min_texts` texts."""

    passage_tokens: int
    min_texts: int
    min_fraction: float


class MethodSettings(StrictModel):
    """The constants that a run used. Reports print these, since a later release may change them."""

    latency_texts: int
    warm_up_texts: int
    batch_texts: int
    shingle_tokens: int
    jaccard_threshold: float
    boilerplate: BoilerplateSettings | None  # None if boilerplate counted like any other text
    min_errors_removed: float
    full_epochs: int
    full_tokens: int
    min_truncated_fraction: float | None = None  # of the test texts, for a refit under `truncated`; None for no refit
    latency_tolerance: float | None = None  # the relative change at which sampling stops; None if it never stops early


class Truncation(StrictModel):
    """The split `split_id`, of the protocol `truncated`, has the texts as `model` reads them at `max_tokens`."""

    split_id: str
    model: str
    max_tokens: int | None


class RunRecord(StrictModel):
    """The content of `run.json`. A merged run has several commands, settings, methods and machines.

    Attributes:
        metric: The deciding metric that the user set. With None, each cell's `selection_metric` decides.
        prices_per_hour: What an hour costs the user, by the name of the machine.
    """

    format_version: int = FORMAT_VERSION
    kind: Literal["bench", "audit", "claims"]
    date: str
    commands: tuple[str, ...]
    settings: tuple[dict[str, Any], ...]
    methods: tuple[MethodSettings, ...] = Field(min_length=1)
    margin: float
    metric: str | None = None
    machines: tuple[Machine, ...]
    models: tuple[ModelSpec, ...]
    corpora: tuple[CorpusInfo, ...]
    splits: tuple[SplitInfo, ...]
    papers: tuple[PaperRun, ...] = ()
    truncations: tuple[Truncation, ...] = ()
    protocols: dict[str, ProtocolInfo] = Field(default_factory=dict)
    model_traits: dict[str, ModelTraits] = Field(default_factory=dict)  # by `like`
    prices_per_hour: dict[str, float] = Field(default_factory=dict)

    def apply_price(self, price_per_hour: float) -> RunRecord:
        """Return a copy in which every machine has this price."""
        return self.model_copy(update={"prices_per_hour": {machine.name: price_per_hour for machine in self.machines}})

    def get_protocol(self, name: str) -> ProtocolInfo:
        """Return a protocol as the run stored it. Formats 1 to 3 stored none, and had only built-in protocols."""
        if name in self.protocols:
            return self.protocols[name]
        unregistered_protocols = {info.name: info for info in (PUBLISHED_PROTOCOL_INFO, TRUNCATED_PROTOCOL_INFO)}
        return unregistered_protocols.get(name) or PROTOCOLS.get_entry(name).info

    def find_model(self, name: str, like: str) -> ModelSpec:
        """Return a cell's declaration. If a merged run lists it with and without a revision, return the former.

        Raises:
            InputError: The record has no such model.
        """
        specs = [spec for spec in self.models if (spec.name, spec.like) == (name, like)]
        if not specs:
            raise InputError(
                f"results.csv has the model {name!r}, but run.json does not. The run directory is damaged."
            )
        return next((spec for spec in specs if spec.revision), specs[0])

    def get_traits(self, spec: ModelSpec) -> ModelTraits:
        """Return a model's traits as the run stored them. Formats 1 to 3 stored none, and had only built-in kinds."""
        return self.model_traits.get(spec.like) or spec.traits

    @property
    def editions(self) -> dict[str, str]:
        """Each corpus's edition, by its name."""
        return {corpus.name: corpus.edition for corpus in self.corpora}


def read_validation_score(name: str, cells: pl.DataFrame) -> ValidationScore:
    """Return the selection key of the model `name` from its rows of `results.csv`: the mean over its seeds."""
    value, roc_auc = cells.select(pl.mean("valid_score", "valid_roc_auc")).row(0)
    return ValidationScore(None if cells["valid_score"].has_nulls() else value, roc_auc, name)


def create_results_table(records: Sequence[CellRecord]) -> pl.DataFrame:
    """Return the rows of `results.csv` for `records`."""
    score_columns = {name: pl.Float64 for record in records for name in record.scores}
    return pl.DataFrame([record.to_row() for record in records], schema=TABLE_SCHEMAS["results.csv"] | score_columns)
