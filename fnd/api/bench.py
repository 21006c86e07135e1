"""`fnd bench`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fnd.api.arguments import convert_to_list, create_repository, format_command_line
from fnd.api.report import write_report
from fnd.api.report_data import add_report_data
from fnd.data.reading import Reading
from fnd.data.repository import DatasetInput
from fnd.experiments.suite import add_cascade_stages, load_suite
from fnd.file_utils import check_path_arguments
from fnd.logging_utils import logger
from fnd.models.custom.resolution import convert_to_model_table
from fnd.report.interim import InterimLogger
from fnd.runner.dispatch import open_executor, skip_cells_exceeding_memory
from fnd.runner.planning.suites import plan_suite
from fnd.runner.runner import create_run, estimate_run, run_cells
from fnd.runner.scoring import Scorer
from fnd.storage.locking import lock_output_directory
from fnd.storage.run import Run, write_run


def bench(
    suite: str | Path | None = None,
    *,
    datasets: DatasetInput | Sequence[DatasetInput] = (),
    models: Any = (),
    protocols: Sequence[str] | str = (),
    group: str | None = None,
    test_sets: Sequence[str | Path] | str | Path = (),
    seeds: int | None = None,
    split_seed: int | None = None,
    train_rows: int | None = None,
    test_rows: int | None = None,
    epochs: int | None = None,
    max_tokens: int | None = None,
    device: str | None = None,
    metric: str | None = None,
    margin: float | None = None,
    price_per_hour: float | None = None,
    accuracy_only: bool = False,
    examples: bool = False,
    reading: Reading | None = None,
    language: str | None = None,
    time_limit: float | str | None = None,
    memory_limit: float | str | None = None,
    cluster: str | None = None,
    dry_run: bool = False,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
) -> Run:
    """Train and test models on identical splits, and write a run directory with its report.

    Args:
        suite: A built-in suite's name or a TOML file, whose settings the other arguments override. Default: `quick`,
            unless `datasets` is given.
        datasets: A built-in corpus's name, a path, `hf:OWNER/NAME`, a frame, a `datasets.Dataset` or a loaded corpus;
            or several.
        models: A name, a table of model settings, a scikit-learn estimator or an `fnd.Model`; or several.
        protocols: A protocol's name, or several. Default: `fair`.
        group: The column of sources that the protocol `group` holds out. Default: a built-in corpus's own.
        test_sets: Further labelled files, on which the `fair` fit is tested.
        seeds: The number of training seeds. Default: 1.
        split_seed: The seed of splits and samples. Default: 0.
        train_rows: Sample at most this many train rows.
        test_rows: Sample at most this many test rows, and as many validation rows.
        epochs: A transformer's epochs.
        max_tokens: The number of tokens of a text that a transformer reads.
        device: Where transformers run: `auto` (the default), `cpu`, `cuda` or `mps`.
        metric: The deciding metric: `accuracy`, `macro_f1`, `f1`, `balanced_accuracy`, `mcc` or `roc_auc`. Default:
            `accuracy`, or `macro_f1` on an imbalanced corpus.
        margin: The difference in that metric that counts as equivalent. Default: 0.01.
        price_per_hour: What an hour of this machine costs, in any currency. The report then gives the cost of training
            and of a million documents.
        accuracy_only: Measure no costs and draw no report.
        examples: Store and quote the beginnings of a few test texts.
        reading: The columns, labels and encoding of your own data.
        language: The language code of stop words and stems, such as `es`.
        time_limit: For each cell, in seconds or with a unit, such as `2h`.
        memory_limit: For each cell, in GB or with a unit, such as `500MB`.
        cluster: The address of a Dask scheduler to run on.
        dry_run: Write nothing, and return the planned cells with their estimated time and memory.
        data_dir: The directory of corpora. Default: `FND_DATA`.
        out: The run directory; an unfinished run there is resumed. Default: a new one under `reports/`.

    Returns:
        The run. A cell that failed or was skipped has a row in `results`, with its `status` and `reason`.

    Raises:
        InputError: An argument, a file or the output directory is invalid, or no cell can run.
    """
    check_path_arguments(suite=suite, data_dir=data_dir, out=out)
    dataset_names, repository = create_repository(datasets, reading, data_dir)
    overrides = {
        "datasets": dataset_names,
        "models": list(map(convert_to_model_table, convert_to_list(models))),
        "protocols": convert_to_list(protocols),
        "group": group,
        "test_sets": convert_to_list(test_sets),
        "seeds": seeds,
        "split_seed": split_seed,
        "train_rows": train_rows,
        "test_rows": test_rows,
        "epochs": epochs,
        "max_tokens": max_tokens,
        "device": device,
        "metric": metric,
        "margin": margin,
        "price_per_hour": price_per_hour,
        "accuracy_only": accuracy_only or None,
        "language": language,
    }
    reading = None if reading == Reading() else reading
    settings = add_cascade_stages(load_suite(suite, overrides | {"reading": reading}))
    command = format_command_line(
        ["bench", suite], overrides | {"examples": examples} | (reading.model_dump() if reading else {})
    )
    specs = [model for study in settings.study for model in study.models]
    with (
        Scorer(prefetch=not dry_run) as scorer,
        open_executor(settings.device, specs, cluster, time_limit, memory_limit) as executor,
    ):
        plan = skip_cells_exceeding_memory(plan_suite(settings, repository, not dataset_names), executor)
        stored_settings = settings.model_dump(mode="json", fallback=repr)
        run = create_run("bench", command, stored_settings, settings.margin, executor.machine, plan)
        if dry_run:
            return estimate_run(run, plan, executor, out)
        plan.require_runnable_cell()
        with lock_output_directory(out) as directory:
            run = run_cells(run, plan, executor, scorer, directory, InterimLogger().log_new_findings)
            if settings.price_per_hour:  # after the cells, since a cluster's machines are known only then
                run = replace(run, record=run.record.apply_price(settings.price_per_hour))
            if not settings.accuracy_only:
                logger.info("Probing the texts, and drawing the report.")
                run = add_report_data(run, plan.splits, examples)
            write_run(run, directory)
            needs_documents = not settings.accuracy_only or (directory / "report.html").exists()
            return write_report(run, directory, needs_documents)
