"""Selects the evaluations, models and machines that the body of a report shows. `main.csv` stores the selection."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import polars as pl

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.analysis.verdicts import Verdict
from fnd.models.factory import BASELINE_FAMILY, CASCADE_FAMILY
from fnd.report.formatting import MAIN_COST_COLUMNS
from fnd.report.tables import compute_seed_deviation, list_timed_results, list_timing_machines

# The main table has these models in this order, then the others.
_STANDARD_MODELS = (
    *(f"{features}+{classifier}" for features in ("bow", "tfidf", "word2vec") for classifier in ("svm", "pac")),
    "bert-base",
)
_MAX_UNFILTERED_MODEL_COUNT = 10
# Most texts stop at a cascade's first stage, so its median latency hides the cost of the second.
_MEAN_LATENCY_COLUMNS = {"cpu_latency_p50_ms": "cpu_latency_mean_ms", "gpu_latency_p50_ms": "gpu_latency_mean_ms"}
_COST_COLUMNS = (*MAIN_COST_COLUMNS, *_MEAN_LATENCY_COLUMNS.values())
_SCHEMA = {
    **dict.fromkeys(("dataset", "protocol", "model", "family"), pl.String),
    "selected": pl.Boolean,
    "seeds": pl.Int64,
    **dict.fromkeys(("accuracy", "accuracy_sd", "f1", "f1_sd", *_COST_COLUMNS), pl.Float64),
    "metric": pl.String,
    **dict.fromkeys(("score", "score_sd"), pl.Float64),
    **dict.fromkeys(("n_train", "n_test", "epochs", "max_tokens"), pl.Int64),
    **dict.fromkeys(("machine", "train_device", "edition", "split_id"), pl.String),
}


@dataclass(frozen=True)
class MainRow:
    """A model on one split, with its costs on `machine`, which is None if it was not timed."""

    evaluation: SplitEvaluation
    result: ModelResult
    machine: str | None

    @property
    def is_selected(self) -> bool:
        """Whether this is the selected model of its family."""
        return any(result.name == self.result.name for result in self.evaluation.selected_results)

    @property
    def train_device(self) -> str | None:
        """The device of the timed fits. As for their median, a GPU takes precedence."""
        devices = self.result.cells.filter(machine=self.machine)["train_device"].drop_nulls() if self.machine else ()
        return max(devices, key=lambda device: device != "cpu", default=None)

    def get_cost(self, column: str) -> float | None:
        """Return the median over seeds of a column of `results.csv`."""
        return self.result.get_median(column, self.machine) if self.machine else None


def resolve_cost_column(result: ModelResult, column: str) -> str:
    """Return the column that represents the cost `column` for `result`: a cascade's mean latency for its median."""
    return _MEAN_LATENCY_COLUMNS.get(column, column) if result.family == CASCADE_FAMILY else column


def list_primary_evaluations(analysis: RunAnalysis) -> list[SplitEvaluation]:
    """List each corpus's evaluations under the default protocol, and its other main ones only if they add a verdict.

    A corpus without the default protocol has all its main evaluations.
    """

    def is_primary(evaluation: SplitEvaluation) -> bool:
        defaults = [
            other
            for other in analysis.main_evaluations
            if other.uses_default_protocol and other.split.dataset == evaluation.split.dataset
        ]
        adds_verdict = analysis.get_verdict(evaluation) is not None and not any(map(analysis.get_verdict, defaults))
        return evaluation in defaults or not defaults or adds_verdict

    return list(filter(is_primary, analysis.main_evaluations))


def list_primary_verdicts(analysis: RunAnalysis) -> list[Verdict]:
    return list(filter(None, map(analysis.get_verdict, list_primary_evaluations(analysis))))


def select_main_machine(analysis: RunAnalysis, evaluation: SplitEvaluation) -> str | None:
    """Return the machine of the verdict's cost ratios, or else the one that timed most models."""
    if (verdict := analysis.get_verdict(evaluation)) and verdict.machine:
        return verdict.machine
    machines = list_timing_machines(evaluation)
    return max(machines, key=lambda machine: len(list_timed_results(evaluation, machine)), default=None)


def list_main_results(evaluation: SplitEvaluation) -> list[ModelResult]:
    """List the standard models, each family's selected model and the user's own, or all models if they are few.

    Where accuracy does not decide, the baselines show what a constant answer scores in it.
    """
    selected_names = {result.name for result in evaluation.selected_results}
    results_by_name = {
        result.name: result
        for result in evaluation.model_results
        if len(evaluation.model_results) <= _MAX_UNFILTERED_MODEL_COUNT
        or result.spec.name in _STANDARD_MODELS
        or result.name in selected_names
        or result.traits.is_custom
        or (result.family == BASELINE_FAMILY and evaluation.metric.name != "accuracy")
    }
    for result in evaluation.selected_results:  # folds may have selected different models
        results_by_name.setdefault(result.name, result)
    return sort_results(results_by_name.values())


def sort_results(results: Collection[ModelResult]) -> list[ModelResult]:
    """Group `results` by family, with the baselines first. In a family, the standard models come first."""
    families = list(dict.fromkeys([BASELINE_FAMILY, *(result.family for result in results)]))

    def get_sort_key(result: ModelResult) -> tuple[int, int]:
        is_standard = result.spec.name in _STANDARD_MODELS
        index = _STANDARD_MODELS.index(result.spec.name) if is_standard else len(_STANDARD_MODELS)
        return families.index(result.family), index

    return sorted(results, key=get_sort_key)


def list_main_rows(analysis: RunAnalysis) -> list[MainRow]:
    """List the rows of the main table."""
    return [
        MainRow(evaluation, result, machine)
        for evaluation in list_primary_evaluations(analysis)
        for result in list_main_results(evaluation)
        for machine in _iterate_machines(result, select_main_machine(analysis, evaluation))
    ]


def create_main_frame(analysis: RunAnalysis) -> pl.DataFrame:
    """Return the content of `main.csv`. `score` is in the deciding `metric`, and `_sd` columns are over seeds."""
    records = []
    for row in list_main_rows(analysis):
        evaluation, result = row.evaluation, row.result
        _, epochs, max_tokens = result.configuration_key
        record = {
            **evaluation.split.model_dump(include={"dataset", "protocol", "split_id"}),
            **{column: row.get_cost(column) for column in _COST_COLUMNS},
            "model": result.name,
            "family": result.family,
            "selected": row.is_selected,
            "seeds": result.seed_count,
            "metric": evaluation.metric.name,
            "n_train": evaluation.train_row_count,
            "n_test": evaluation.test_row_count,
            "epochs": epochs,
            "max_tokens": max_tokens,
            "machine": row.machine,
            "train_device": row.train_device,
            "edition": evaluation.edition,
        }
        for column, metric in (("accuracy", "accuracy"), ("f1", "f1"), ("score", evaluation.metric.name)):
            record[column] = result.scores[metric].mean if result.has_metric(metric) else None
            record[f"{column}_sd"] = compute_seed_deviation(result, metric)
        records.append(record)
    return pl.DataFrame(records, schema=_SCHEMA)


def _iterate_machines(result: ModelResult, main_machine: str | None) -> Iterator[str | None]:
    """Yield `main_machine` if it timed `result`, and otherwise another that did. Add one if only it has GPU latency."""
    machines = list(dict.fromkeys(result.cells.drop_nulls("train_seconds")["machine"]))
    first_machine = main_machine if main_machine in machines else next(iter(machines), None)
    yield first_machine
    gpu_machines = [machine for machine in machines if result.get_median("gpu_latency_p50_ms", machine)]
    if gpu_machines and first_machine not in gpu_machines:
        yield gpu_machines[0]
