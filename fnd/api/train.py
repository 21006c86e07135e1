"""`fnd train`."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fnd.analysis.alignment import evaluate_splits
from fnd.analysis.cascades import select_best_overall, select_best_overall_result
from fnd.api.arguments import convert_to_list, create_repository, format_command_line
from fnd.api.latency_budget import get_measured_latency_ms, get_stored_latencies_ms, list_names_within_budget
from fnd.api.model_cards import ScoredCell, create_card
from fnd.api.predict import load_model
from fnd.api.stored_runs import open_run, recreate_splits
from fnd.artifacts.calibration import Calibration, PlattCalibration, fit_calibration
from fnd.artifacts.coverage import CoverageRule
from fnd.artifacts.manifest import Card
from fnd.artifacts.predictor import Predictor
from fnd.artifacts.writer import (
    finalize_model_directory,
    open_staging_directory,
    replace_model_directory,
    require_replaceable_directory,
)
from fnd.data.reading import Reading
from fnd.data.repository import CorpusRepository, DatasetInput
from fnd.data.splits.protocols import DEFAULT_PROTOCOL
from fnd.errors import InputError, format_argument, require_positive_number
from fnd.experiments.suite import load_suite
from fnd.file_utils import check_path_arguments
from fnd.logging_utils import logger
from fnd.metrics.base import Metric
from fnd.metrics.registry import METRICS
from fnd.models.custom.resolution import convert_to_model_table
from fnd.report.card import render_card_markdown
from fnd.report.formatting import format_metric_name
from fnd.runner.dispatch import execute_cells, open_executor, skip_cells_exceeding_memory
from fnd.runner.job import CellOutput
from fnd.runner.planning.suites import plan_suite
from fnd.runner.records import create_record
from fnd.runner.scoring import Scorer
from fnd.runner.tasks import CellResult
from fnd.storage.run import Run

DEFAULT_MODELS = ("tfidf+linear-svc", "tfidf+pac", "chars+linear-svc")


def train(
    dataset: DatasetInput,
    out: str | Path,
    *,
    models: Any = (),
    run: Run | str | Path | None = None,
    split_seed: int | None = None,
    train_rows: int | None = None,
    test_rows: int | None = None,
    epochs: int | None = None,
    max_tokens: int | None = None,
    device: str | None = None,
    metric: str | None = None,
    max_latency_ms: float | None = None,
    reading: Reading | None = None,
    language: str | None = None,
    time_limit: float | str | None = None,
    memory_limit: float | str | None = None,
    data_dir: str | Path | None = None,
) -> Predictor:
    """Fit models to the `fair` train rows, and save the one with the best validation score.

    Args:
        dataset: A built-in corpus's name, a path, `hf:OWNER/NAME`, a frame, a `datasets.Dataset` or a loaded corpus.
        out: A new directory, or a saved model to replace. It is written completely or not at all.
        models: A name or a table of model settings; or several. Default: three linear models.
        run: A run of `bench` or its directory. The model that its metric selects is fitted again, to the same rows.
        split_seed: The seed of splits and samples. Default: 0.
        train_rows: Sample at most this many train rows.
        test_rows: Sample at most this many test rows, and as many validation rows.
        epochs: A transformer's epochs.
        max_tokens: The number of tokens of a text that a transformer reads.
        device: Where transformers run: `auto` (the default), `cpu`, `cuda` or `mps`.
        metric: The deciding metric, as for `bench`. It selects the epoch, the threshold and the model.
        max_latency_ms: Time the models, and consider only those whose mean latency per text is at most this. With `run`,
            its latencies select the model, which must then keep within the limit on this machine too.
        reading: The columns, labels and encoding of your own data.
        language: The language code of stop words and stems, such as `es`.
        time_limit: For each cell, in seconds or with a unit, such as `2h`.
        memory_limit: For each cell, in GB or with a unit, such as `500MB`.
        data_dir: The directory of corpora. Default: `FND_DATA`.

    Returns:
        The saved model, loaded.

    Raises:
        InputError: An argument or the corpus is invalid, `out` holds anything but an earlier model, no model could
            be fitted, or none is within `max_latency_ms`.
    """
    check_path_arguments(data_dir=data_dir, out=out)
    if max_latency_ms is not None:
        require_positive_number("max_latency_ms", max_latency_ms)
    target_directory = Path(out).expanduser().resolve()
    require_replaceable_directory(target_directory)
    (dataset_name,), repository = create_repository([dataset], reading, data_dir, "dataset")
    overrides: dict[str, Any] = {
        "datasets": [dataset_name],
        "models": list(map(convert_to_model_table, convert_to_list(models)))
        or (list(DEFAULT_MODELS) if run is None else []),
        "split_seed": split_seed,
        "train_rows": train_rows,
        "test_rows": test_rows,
        "epochs": epochs,
        "max_tokens": max_tokens,
        "metric": metric,
        "language": language,
    }
    run_directory = run.folder if isinstance(run, Run) else run
    command = format_command_line(
        ["train"],
        overrides
        | {"run": run_directory, "max_latency_ms": max_latency_ms}
        | (reading.model_dump() if reading else {}),
    )
    run_metric = None
    if run is not None:
        if conflicting_arguments := [
            name for name, value in overrides.items() if value not in (None, []) and name != "datasets"
        ]:
            raise InputError(
                f"{format_argument('run')} sets the model, its rows and the metric. Leave out "
                f"{format_argument(conflicting_arguments[0])}, or {format_argument('run')}."
            )
        run_settings, run_metric = _get_best_model_settings(
            open_run(run), dataset_name, repository, reading, max_latency_ms, device
        )
        overrides |= run_settings
    suite = load_suite(
        None,
        {"reading": reading, "accuracy_only": max_latency_ms is None} | overrides,
        use_benchmark_defaults=run is None,
    )
    (study,) = suite.study
    if unsavable_names := [spec.name for spec in study.models if not spec.traits.can_save]:
        raise InputError(
            f"{unsavable_names[0]} cannot be saved, since loading a model never runs its code. "
            "Use built-in or hf: models."
        )
    with Scorer() as scorer, open_executor(device, study.models, None, time_limit, memory_limit) as executor:
        plan = skip_cells_exceeding_memory(plan_suite(suite, repository, allow_demonstration=False), executor)
        corpus = repository.get_corpus(dataset_name, study.reading)
        with open_staging_directory(target_directory) as staging_directory:
            with closing(execute_cells(plan.cells, executor, scorer, staging_directory, save_models=True)) as batches:
                results = sorted(chain.from_iterable(batches), key=lambda result: plan.cells.index(result.cell))
            cells = [(result, create_record("", result, {}, scorer)) for result in results]
            best_cell = _select_best_cell(cells, max_latency_ms)
            best_result, best_record = best_cell
            if best_record.valid_roc_auc is None:
                raise InputError(f"{best_record.model} gives no scores, which a saved model needs for probabilities.")
            card = create_card(best_cell, cells, run_metric or METRICS[best_result.cell.metric], corpus, command)
            card = card.model_copy(update={"max_latency_ms": max_latency_ms})
            model_directory = _write_manifest(best_result, card)
            predictor = load_model(model_directory, device=device)  # before anything is replaced
            replace_model_directory(model_directory, target_directory)
    return predictor


def _select_best_cell(cells: Sequence[ScoredCell], max_latency_ms: float | None) -> ScoredCell:
    """Return the cell with the best validation score among those within `max_latency_ms`. Raises `InputError`."""
    latencies_ms = {record.model: latency_ms for _, record in cells if (latency_ms := get_measured_latency_ms(record))}
    eligible_cells = cells
    if max_latency_ms is not None and latencies_ms:
        names = list_names_within_budget(latencies_ms, max_latency_ms, "on this machine")
        eligible_cells = [(result, record) for result, record in cells if record.model in names]
    best_cell = select_best_overall(
        eligible_cells, lambda cell: cell[0].cell.model, lambda cell: cell[1].validation_score
    )
    if best_cell is None:
        reasons = " ".join(f"{record.model}: {record.reason}" for _, record in cells)
        raise InputError(f"No model could be fitted. {reasons}")
    return best_cell


def _get_best_model_settings(
    run: Run,
    dataset_name: str,
    repository: CorpusRepository,
    reading: Reading | None,
    max_latency_ms: float | None,
    device: str | None,
) -> tuple[Mapping[str, Any], Metric]:
    """Return the arguments that refit the run's best savable model on a corpus's largest `fair` split, and its metric.

    The argument `metric` is the one that chose that model's epoch and threshold. It differs from the returned metric,
    which selects the model, if the run was decided again.
    """
    evaluations = {
        evaluation.split.split_id: evaluation
        for evaluation in evaluate_splits(run)
        if evaluation.split.protocol == DEFAULT_PROTOCOL and evaluation.paper is None
    }
    splits = recreate_splits(run, [dataset_name], DEFAULT_PROTOCOL, repository, reading)
    candidates = [
        (evaluations[split.split_id], settings) for split, settings in splits if split.split_id in evaluations
    ]
    if not candidates:
        raise InputError(
            f"{run.folder} has no finished cell under {DEFAULT_PROTOCOL} on {dataset_name}. Resume that run."
        )
    evaluation, settings = max(candidates, key=lambda pair: pair[0].train_row_count)
    eligible_results = [result for result in evaluation.model_results if result.traits.can_save]
    if max_latency_ms is not None and eligible_results:
        latencies_ms = get_stored_latencies_ms(eligible_results, device)
        names = list_names_within_budget(latencies_ms, max_latency_ms, f"in {run.folder}")
        eligible_results = [result for result in eligible_results if result.name in names]
    best_result = select_best_overall_result(eligible_results)
    if best_result is None:
        raise InputError(f"{run.folder} has only your own models, which cannot be saved. Use built-in or hf: models.")
    overall_best_result = select_best_overall_result(evaluation.model_results)
    message_suffix = ""
    if overall_best_result and overall_best_result.validation_score.is_better_than(best_result.validation_score):
        obstacle = "is not within that limit" if overall_best_result.traits.can_save else "cannot be saved"
        message_suffix = f" {overall_best_result.name} scored higher, but {obstacle}."
    limit_phrase = "" if max_latency_ms is None else f" within {max_latency_ms:g} ms"
    logger.info(
        f"On the validation rows of {evaluation.split.dataset}, {best_result.name} is the best built-in model by "
        f"{format_metric_name(evaluation.metric.name)}{limit_phrase}.{message_suffix}"
    )
    arguments = {
        **{name: getattr(settings, name) for name in ("split_seed", "train_rows", "test_rows", "reading")},
        **best_result.cells.select("epochs", "max_tokens").row(0, named=True),
        "metric": best_result.cells["selection_metric"][0] or evaluation.metric.name,
        "models": [best_result.spec.model_dump()],
    }
    return arguments, evaluation.metric


def _write_manifest(result: CellResult, card: Card) -> Path:
    """Add the decision rule, the calibration and `card` to the directory of a fitted model, and return that directory."""
    split, output = result.cell.split, result.outcome
    assert split and result.model_directory and isinstance(output, CellOutput) and output.valid_predictions
    rule, scores = output.decision_rule, np.asarray(output.valid_predictions.scores)
    labels = split.valid["label"].to_numpy()
    calibration: Calibration
    if rule:
        calibration = PlattCalibration.fit(rule.shift_scores(scores), labels)
        card = card.model_copy(update={"class_thresholds": calibration.class_thresholds})
    else:
        calibration = fit_calibration(scores, labels)
    CoverageRule.fit(split.train["text"], split.valid["text"].to_list()).save(result.model_directory)
    readme = render_card_markdown(card)
    finalize_model_directory(result.model_directory, result.cell.model, rule, calibration, card, readme)
    return result.model_directory
