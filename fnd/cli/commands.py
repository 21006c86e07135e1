"""The commands. Each calls the Python API and prints; slow imports are deferred, so that `--help` is fast."""

import gc
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

import fnd
from fnd.cli import flags

app = Typer(
    help="Is BERT worth its cost for fake-news detection? Compare it fairly with classical models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command("bench")
def run_bench(
    context: Context,
    suite: Annotated[str | None, Argument(help="Default: quick.", metavar="[SUITE|FILE.toml]")] = None,
    datasets: flags.Datasets = None,
    models: flags.Models = None,
    protocols: flags.Protocols = None,
    group: flags.Group = None,
    test_sets: flags.TestSets = None,
    seeds: Annotated[int | None, Option(help="How many training seeds.")] = None,
    split_seed: flags.SplitSeed = None,
    train_rows: flags.TrainRows = None,
    test_rows: flags.TestRows = None,
    epochs: flags.Epochs = None,
    max_tokens: flags.MaxTokens = None,
    device: flags.Device = None,
    metric: flags.Metric = None,
    margin: flags.Margin = None,
    price_per_hour: flags.PricePerHour = None,
    accuracy_only: Annotated[bool, Option("--accuracy-only", help="Measure no costs and draw no report.")] = False,
    examples: Annotated[bool, Option("--examples", help="Quote a few test texts in the report.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the cells, with their estimated time and memory.")] = False,
    data_dir: flags.DataDirectory = None,
    out: flags.RunDirectory = None,
    time_limit: flags.TimeLimit = None,
    memory_limit: flags.MemoryLimit = None,
    cluster: flags.Cluster = None,
    text: flags.TextColumns = None,
    label: flags.LabelColumn = None,
    fake: flags.FakeValues = None,
    real: flags.RealValues = None,
    multiclass: flags.Multiclass = False,
    encoding: flags.Encoding = None,
    revision: flags.Revision = None,
    train_split: flags.TrainSplit = None,
    valid_split: flags.ValidSplit = None,
    test_split: flags.TestSplit = None,
    language: flags.Language = None,
) -> None:
    """Train and test models on identical splits, and report scores, costs and a verdict."""
    run = fnd.bench(
        suite,
        datasets=datasets or (),
        models=models or (),
        protocols=protocols or (),
        group=group,
        test_sets=test_sets or (),
        seeds=seeds,
        split_seed=split_seed,
        train_rows=train_rows,
        test_rows=test_rows,
        epochs=epochs,
        max_tokens=max_tokens,
        device=device,
        metric=metric,
        margin=margin,
        price_per_hour=price_per_hour,
        accuracy_only=accuracy_only,
        examples=examples,
        reading=_create_reading(context),
        language=language,
        time_limit=time_limit,
        memory_limit=memory_limit,
        cluster=cluster,
        dry_run=dry_run,
        data_dir=data_dir,
        out=out,
    )
    _print_run_and_exit(run)


@app.command("audit")
def run_audit(
    context: Context,
    datasets: flags.Datasets = None,
    group: flags.Group = None,
    split_seed: flags.SplitSeed = None,
    data_dir: flags.DataDirectory = None,
    out: flags.RunDirectory = None,
    text: flags.TextColumns = None,
    label: flags.LabelColumn = None,
    fake: flags.FakeValues = None,
    real: flags.RealValues = None,
    multiclass: flags.Multiclass = False,
    encoding: flags.Encoding = None,
    revision: flags.Revision = None,
    train_split: flags.TrainSplit = None,
    valid_split: flags.ValidSplit = None,
    test_split: flags.TestSplit = None,
) -> None:
    """Look for shortcuts and duplicates that make a corpus easier than it seems."""
    reading = _create_reading(context)
    _print_run_and_exit(
        fnd.audit(datasets or (), group=group, split_seed=split_seed or 0, reading=reading, data_dir=data_dir, out=out)
    )


@app.command("claims")
def run_claims(
    papers: Annotated[list[str] | None, Argument(help="Default: all built-in.", metavar="[PAPER|FILE.toml]...")] = None,
    arithmetic_only: Annotated[bool, Option("--arithmetic-only", help="Check the figures against each other.")] = False,
    full_budget: Annotated[bool, Option("--full-budget", help="Run whole recipes, even without a GPU.")] = False,
    device: flags.Device = None,
    data_dir: flags.DataDirectory = None,
    out: flags.RunDirectory = None,
    time_limit: flags.TimeLimit = None,
    memory_limit: flags.MemoryLimit = None,
    cluster: flags.Cluster = None,
) -> None:
    """Re-run papers, and give each printed claim a verdict."""
    run = fnd.claims(
        papers or (),
        arithmetic_only=arithmetic_only,
        full_budget=full_budget,
        device=device,
        time_limit=time_limit,
        memory_limit=memory_limit,
        cluster=cluster,
        data_dir=data_dir,
        out=out,
    )
    _print_run_and_exit(run)


@app.command("report")
def run_report(
    run_directories: Annotated[list[Path], Argument(help="One to rebuild, or several to merge.", metavar="RUN_DIR...")],
    metric: flags.Metric = None,
    margin: flags.Margin = None,
    price_per_hour: flags.PricePerHour = None,
    out: flags.RunDirectory = None,
) -> None:
    """Rebuild a run's report in place, or merge several runs into a new directory."""
    from fnd.cli.printing import print_run

    print_run(fnd.build_report(*run_directories, metric=metric, margin=margin, price_per_hour=price_per_hour, out=out))


@app.command("export")
def run_export(
    context: Context,
    out: Annotated[Path, Option(help="A new or empty directory.", metavar="DIR")],
    datasets: flags.Datasets = None,
    protocols: flags.Protocols = None,
    group: flags.Group = None,
    test_sets: flags.TestSets = None,
    split_seed: flags.SplitSeed = None,
    train_rows: flags.TrainRows = None,
    test_rows: flags.TestRows = None,
    data_dir: flags.DataDirectory = None,
    text: flags.TextColumns = None,
    label: flags.LabelColumn = None,
    fake: flags.FakeValues = None,
    real: flags.RealValues = None,
    multiclass: flags.Multiclass = False,
    encoding: flags.Encoding = None,
    revision: flags.Revision = None,
    train_split: flags.TrainSplit = None,
    valid_split: flags.ValidSplit = None,
    test_split: flags.TestSplit = None,
) -> None:
    """Write a split's rows, for a model that runs elsewhere."""
    directories = fnd.export(
        datasets or (),
        out,
        protocols=protocols or [],
        group=group,
        test_sets=test_sets or (),
        split_seed=split_seed,
        train_rows=train_rows,
        test_rows=test_rows,
        reading=_create_reading(context),
        data_dir=data_dir,
    )
    print(*directories, sep="\n")
    print(
        "Predict each row of test.jsonl, and optionally of valid.jsonl, in a table with the columns id and predicted.\n"
        "Then run `fnd bench` with the same flags and --model predictions:FILE."
    )


@app.command("train")
def run_train(
    context: Context,
    dataset: flags.Dataset,
    out: Annotated[Path, Option(help="A new directory, or a saved model to replace.", metavar="MODEL_DIR")],
    models: flags.Models = None,
    run: Annotated[
        Path | None, Option(help="Take the best model of this run, with its settings and rows.", metavar="RUN_DIR")
    ] = None,
    metric: flags.Metric = None,
    max_latency_ms: Annotated[
        float | None, Option(help="Consider only models whose mean latency per text is at most this.", metavar="MS")
    ] = None,
    split_seed: flags.SplitSeed = None,
    train_rows: flags.TrainRows = None,
    test_rows: flags.TestRows = None,
    epochs: flags.Epochs = None,
    max_tokens: flags.MaxTokens = None,
    device: flags.Device = None,
    data_dir: flags.DataDirectory = None,
    time_limit: flags.TimeLimit = None,
    memory_limit: flags.MemoryLimit = None,
    text: flags.TextColumns = None,
    label: flags.LabelColumn = None,
    fake: flags.FakeValues = None,
    real: flags.RealValues = None,
    multiclass: flags.Multiclass = False,
    encoding: flags.Encoding = None,
    revision: flags.Revision = None,
    train_split: flags.TrainSplit = None,
    valid_split: flags.ValidSplit = None,
    test_split: flags.TestSplit = None,
    language: flags.Language = None,
) -> None:
    """Fit models, and save the one that does best on the validation rows."""
    from fnd.cli.printing import print_blocks
    from fnd.report.card import build_card_blocks

    predictor = fnd.train(
        dataset,
        out,
        models=models or (),
        run=run,
        metric=metric,
        max_latency_ms=max_latency_ms,
        split_seed=split_seed,
        train_rows=train_rows,
        test_rows=test_rows,
        epochs=epochs,
        max_tokens=max_tokens,
        device=device,
        reading=_create_reading(context),
        language=language,
        time_limit=time_limit,
        memory_limit=memory_limit,
        data_dir=data_dir,
    )
    print_blocks(build_card_blocks(predictor.card), f"Model: {out}")
    raise Exit(int(any(candidate.status == "failed" for candidate in predictor.card.candidates)))


@app.command("predict")
def run_predict(
    context: Context,
    model_directory: flags.ModelDirectory,
    input_path: Annotated[
        Path | None,
        Argument(help="A table, or a .txt with a text on each line. Default: standard input.", metavar="[FILE]"),
    ] = None,
    device: flags.Device = None,
    text: flags.TextColumns = None,
    encoding: flags.Encoding = None,
) -> None:
    """Write CSV with the label and the probability of each text."""
    gc.set_threshold(100_000)  # at the default, collections take a tenth of the time to import the libraries
    from fnd.api.predict import predict_batches

    reading = _create_reading(context)
    for index, batch in enumerate(predict_batches(model_directory, input_path, reading, device)):
        sys.stdout.write(batch.write_csv(include_header=index == 0, float_precision=6))
        sys.stdout.flush()


@app.command("serve")
def run_serve(
    model_directory: flags.ModelDirectory,
    port: Annotated[int, Option(help="0 takes any free one.", min=0, max=65535)] = 8000,
    host: Annotated[str, Option(help="The address to listen on. There is no authentication.")] = "127.0.0.1",
    device: flags.Device = None,
) -> None:
    """Serve a model as a web page and a JSON API."""
    fnd.serve_model(model_directory, host=host, port=port, device=device)


@app.command("stream")
def run_stream(
    context: Context,
    dataset: flags.Dataset,
    out: Annotated[Path | None, Option(help="A new directory. Default: one under reports/.", metavar="DIR")] = None,
    seed: Annotated[int, Option(help="Of the rows' order, where dates do not determine it.", min=0)] = 0,
    data_dir: flags.DataDirectory = None,
    text: flags.TextColumns = None,
    label: flags.LabelColumn = None,
    fake: flags.FakeValues = None,
    real: flags.RealValues = None,
    multiclass: flags.Multiclass = False,
    encoding: flags.Encoding = None,
    revision: flags.Revision = None,
    train_split: flags.TrainSplit = None,
    valid_split: flags.ValidSplit = None,
    test_split: flags.TestSplit = None,
    language: flags.Language = None,
) -> None:
    """Compare online learners that are tested on each batch before they learn from it."""
    from fnd.cli.printing import print_blocks
    from fnd.report.stream import build_stream_summary

    reading = _create_reading(context)
    result = fnd.stream(dataset, seed=seed, reading=reading, language=language, data_dir=data_dir, out=out)
    print_blocks(build_stream_summary(result), f"Report: {result.folder}/report.html")


@app.command("list")
def run_list() -> None:
    """List the datasets, models, protocols, suites and papers."""
    from fnd.cli.listing import print_names

    print_names()


def _create_reading(context: Context) -> "fnd.Reading | None":
    """Collect the command's flags that are named like a field of `Reading`."""
    from fnd.config import translate_validation_errors

    values = {
        name: value
        for name, value in context.params.items()
        if name in fnd.Reading.model_fields and value not in (None, False, ())
    }
    with translate_validation_errors("Bad flag"):
        return fnd.Reading(**values) if values else None


def _print_run_and_exit(run: "fnd.Run") -> None:
    from fnd.cli.printing import print_run

    print_run(run)
    raise Exit(int("failed" in run.results["status"]))
