"""A row of `results.csv`. The table's columns follow from these classes; docs/reference.md explains each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, get_args, get_type_hints

from fnd.data.splits.split import Violation
from fnd.experiments.budget import BudgetReduction, format_budget_reductions
from fnd.metrics.registry import METRICS
from fnd.metrics.selection import ValidationScore
from fnd.storage.codes import ReasonCode, Status


@dataclass(frozen=True, kw_only=True)
class InferenceCosts:
    """The speed of prediction on one device. The columns have the prefix `cpu_` or `gpu_`."""

    latency_p50_ms: float | None = None
    latency_p95_ms: float | None = None
    docs_per_second: float | None = None
    full_length_p50_ms: float | None = None
    joules_per_document: float | None = None
    energy_components: str | None = None
    precision: str | None = None
    latency_mean_ms: float | None = None
    latency_texts: int | None = None
    backend: str | None = None


@dataclass(frozen=True, kw_only=True)
class ReportedCosts:
    """The costs of imported predictions, as the user reports them. The columns have the prefix `reported_`."""

    latency_p50_ms: float | None = None
    latency_p95_ms: float | None = None
    latency_mean_ms: float | None = None
    cost_per_million: float | None = None


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """The costs and properties of a fit, as a worker reports them. None means not measured."""

    train_seconds: float | None = None
    cpu: InferenceCosts = field(default=InferenceCosts(), metadata={"prefix": "cpu_"})
    gpu: InferenceCosts = field(default=InferenceCosts(), metadata={"prefix": "gpu_"})
    peak_memory_mb: float | None = None
    model_size_mb: float | None = None
    gpu_peak_memory_mb: float | None = None
    classifier_seconds: float | None = None
    other_load: float | None = None
    yardstick_ms: float | None = None
    truncated: float | None = None
    backend: str | None = None
    train_precision: str | None = None
    converged: bool | None = None
    chosen: str | None = None
    train_steps: int | None = None
    score_type: str | None = None
    train_energy_joules: float | None = None
    train_energy_components: str | None = None
    abstentions: int | None = None
    reported: ReportedCosts = field(default=ReportedCosts(), metadata={"prefix": "reported_"})
    escalated: float | None = None

    def drop_costs(self) -> Measurements:
        """Return a copy with only what an untimed fit reports."""
        names = (
            "truncated",
            "escalated",
            "backend",
            "train_precision",
            "converged",
            "chosen",
            "train_steps",
            "score_type",
        )
        return Measurements(**{name: getattr(self, name) for name in names})


@dataclass(frozen=True, kw_only=True)
class CellRecord:
    """One cell. `scores` has a column for each metric, and the two tuples are stored as sentences."""

    cell_id: str | None = None
    dataset: str
    test_dataset: str
    protocol: str
    paper: str | None = None
    fold: int | None = None
    variant: str | None = None
    model: str
    epochs: int | None = None
    max_tokens: int | None = None
    seed: int
    machine: str | None = None
    train_device: str | None = None
    status: Status
    reason: str | None = None
    split_id: str | None = None
    n_train: int | None = None
    n_valid: int | None = None
    n_test: int | None = None
    scores: Mapping[str, float | None] = field(default_factory=dict)
    measurements: Measurements = Measurements()
    valid_accuracy: float | None = None
    valid_roc_auc: float | None = None
    selection_metric: str | None = None
    valid_score: float | None = None
    threshold: float | None = None
    reduced: tuple[BudgetReduction, ...] = ()
    broken_rules: tuple[Violation, ...] = ()
    edition: str | None = None
    family: str
    like: str
    threads: int | None = None
    reason_code: ReasonCode | None = None

    @property
    def validation_score(self) -> ValidationScore:
        """The sort key for model selection, by `selection_metric`."""
        return ValidationScore(self.valid_score, self.valid_roc_auc, self.model)

    def to_row(self) -> dict[str, Any]:
        """Return the values by column. Raises `ValueError` if a metric has the name of another column."""
        row = dict(_flatten_fields(self))
        scores = row.pop("scores")
        if conflicting_columns := row.keys() & scores.keys():
            raise ValueError(f"The metric {min(conflicting_columns)!r} has the name of another column of results.csv.")
        formatted_columns = {
            "reduced": format_budget_reductions(self.reduced),
            "broken_rules": "; ".join(map(str, self.broken_rules)) or None,
        }
        return row | scores | formatted_columns


def list_column_types(record_type: type = CellRecord, prefix: str = "") -> Iterator[tuple[str, type]]:
    """Yield the name of each column of `results.csv`, in order, with `str`, `int`, `float` or `bool`."""
    type_hints = get_type_hints(record_type)
    for record_field in fields(record_type):
        type_hint = type_hints[record_field.name]
        if record_field.name == "scores":
            yield from dict.fromkeys(METRICS.builtins, float).items()
        elif isinstance(type_hint, type) and is_dataclass(type_hint):
            yield from list_column_types(type_hint, record_field.metadata.get("prefix", ""))
        else:
            value_type = (*get_args(type_hint), type_hint)[0]
            yield prefix + record_field.name, value_type if value_type in (int, float, bool) else str


def _flatten_fields(record: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for record_field in fields(record):
        value = getattr(record, record_field.name)
        if is_dataclass(value):
            yield from _flatten_fields(value, record_field.metadata.get("prefix", ""))
        else:
            yield prefix + record_field.name, value
