"""The method section: protocols, model configurations, hardware, timing and statistics."""

from collections.abc import Iterator, Sequence

import polars as pl

from fnd.analysis.imbalance import find_tuned_cells, list_weighted_models
from fnd.analysis.run_analysis import RunAnalysis
from fnd.data.splits.protocols import Aggregation
from fnd.models.spec import ModelSpec
from fnd.report.display_names import format_corpus_name, format_machine_label, format_model_name, list_machine_names
from fnd.report.document import Block, BulletList, Heading, Paragraph, Table
from fnd.report.formatting import describe_hardware, format_list, format_metric_name, format_number
from fnd.storage.run import Run
from fnd.storage.schema import Machine, MethodSettings

_MAX_LISTED_THRESHOLD_COUNT = 12


def build_method_section(analysis: RunAnalysis) -> Iterator[Block]:
    run = analysis.run
    yield Heading("Method")
    protocols = dict.fromkeys(run.record.get_protocol(split.protocol) for split in run.record.splits)
    yield Paragraph(
        "Models that are compared share the same train, validation and test rows, and are given the same texts. "
        + " ".join(f"Protocol {protocol.name}: {protocol.description}." for protocol in protocols)
    )
    yield from build_configuration_section(run.record.models, run.results, "recipes")
    yield from _describe_imbalance(run)
    machines = sorted(run.record.machines, key=lambda machine: list_machine_names(run).index(machine.name))
    yield BulletList([describe_machine(run, machine) for machine in machines])
    if run.results["train_seconds"].count():
        yield from map(Paragraph, dict.fromkeys(map(_describe_timing, run.record.methods)))
    yield _describe_statistics(analysis)


def build_configuration_section(specs: Sequence[ModelSpec], cells: pl.DataFrame, table_name: str) -> Iterator[Block]:
    """Yield the table of the configurations of `specs`. Models with the same description share a row.

    Args:
        specs: The models. One name may occur with several budgets.
        cells: Their rows of `results.csv`.
        table_name: The table's file name, without the extension.
    """
    finished_cells = cells.filter(status="ok")
    names_by_description: dict[str, list[str]] = {}
    for spec in specs:
        if spec.features:
            names_by_description.setdefault(f"Features: {spec.features.describe()}.", []).append(spec.name)
    for spec in specs:
        model_cells, display_name = finished_cells.filter(model=spec.name), spec.name
        if budget := spec.budget:
            budget_cells = model_cells.filter(epochs=budget.epochs, max_tokens=budget.max_tokens)
            if budget_cells.is_empty() and len(model_cells):
                continue
            if len(budget_cells) < len(model_cells):
                display_name += f" on {format_list(budget_cells['dataset'])}"
            model_cells = budget_cells
        description = spec.factory.describe_configuration(spec, model_cells) + _describe_grid_search(spec, model_cells)
        names_by_description.setdefault(description, []).append(display_name)
    rows = [[", ".join(dict.fromkeys(names)), description] for description, names in names_by_description.items()]
    citations = [key for spec in specs for key in spec.factory.list_citations(spec)]
    yield Table(
        table_name,
        "Model configurations, by the names that results.csv has.",
        ["Models", "Configuration"],
        rows,
        citations,
    )


def describe_machine(run: Run, machine: Machine) -> str:
    """Return sentences with the machine's hardware, operating system and package versions."""
    version_text = ", ".join(f"{name} {version}" for name, version in machine.packages.items())
    name = (
        f"{format_machine_label(run, machine.name)} ({machine.name})" if len(run.record.machines) > 1 else machine.name
    )
    return f"Machine {name}: {describe_hardware(machine)}, {machine.system}. Versions: {version_text}."


def _describe_imbalance(run: Run) -> Iterator[Paragraph]:
    """Yield a paragraph for each corpus on which a model had a tuned decision rule."""
    for (dataset,), cells in find_tuned_cells(run).group_by("dataset", maintain_order=True):
        text = f"The corpus {format_corpus_name(dataset, run.record.editions.get(dataset))} is imbalanced. "
        if weighted_names := list(map(format_model_name, list_weighted_models(run, cells))):
            text += f"Class weights that give each class the same total weight were used for {format_list(weighted_names)}. "
        rule_name = "A threshold" if cells["threshold"].count() else "An offset for each class"
        text += (
            f"{rule_name} was tuned on the validation rows for {format_list(map(format_model_name, cells['model']))}."
        )
        yield Paragraph(text + _describe_thresholds(cells))


def _describe_thresholds(cells: pl.DataFrame) -> str:
    """Return a sentence with a leading space that gives each model's range of thresholds, or "" if there are none."""
    phrases = []
    for (name,), model_cells in cells.drop_nulls("threshold").group_by("model", maintain_order=True):
        thresholds = model_cells["threshold"].to_list()
        bounds = dict.fromkeys(format_number(value).replace("-", "−") for value in (min(thresholds), max(thresholds)))
        scale = "probability" if model_cells["score_type"][0] == "probability" else "score"
        phrases.append(f"a {scale} of {' to '.join(bounds)} for {format_model_name(name)}")
    if len(phrases) > _MAX_LISTED_THRESHOLD_COUNT:
        return " The thresholds are in results.csv."
    return f" Fake is predicted above {format_list(phrases)}." if phrases else ""


def _describe_statistics(analysis: RunAnalysis) -> Paragraph:
    evaluations = analysis.evaluations
    sentences, citations = (
        ["Intervals are those of Clopper and Pearson (1934)."],
        ["clopper1934", "holm1979", "korn1998"],
    )
    metric_names = dict.fromkeys(evaluation.metric.name for evaluation in evaluations)
    if "accuracy" in metric_names:
        sentences.append(
            "Accuracies are compared with the exact test of McNemar (1947) and the interval of Tango (1998)."
        )
        citations += ["mcnemar1947", "tango1998"]
    if other_names := [format_metric_name(name) for name in metric_names if name != "accuracy"]:
        sentences.append(
            f"Differences in {format_list(other_names)} have a paired normal interval and test, from each row's "
            "influence on the scores."
        )
    sentences.append(
        "Tests of many pairs are corrected as by Holm (1979). Rows are averaged over seeds first, and near duplicates "
        "count as one group, through an effective number of rows (Korn and Graubard 1998). A model cannot be told from "
        "a constant answer if Fisher's exact test finds no association between its predictions and the labels."
    )
    if any(evaluation.sources for evaluation in evaluations):
        sentences.append("Where sources are held out, a t test on the jackknife over sources must agree.")
    if any(evaluation.protocol.aggregation is Aggregation.FOLDS for evaluation in evaluations):
        sentences.append("Over folds, the corrected t test of Nadeau and Bengio (2003) must agree.")
        citations.append("nadeau2003")
    return Paragraph(" ".join(sentences), citations=citations)


def _describe_timing(settings: MethodSettings) -> str:
    sharing_sentences = ""
    if settings.latency_tolerance is not None:  # the runs that stop sampling early also share work
        sharing_sentences = (
            " Features or a fit that several models share were computed once, and are charged in full to each. "
            "A slow model's latency sampling stops once a further round of texts of all lengths changes the median, "
            f"the mean and p95 by less than {settings.latency_tolerance:.0%}."
        )
    return (
        "Each timed fit ran alone, in a separate process. Costs run from raw text to label, so cleaning, "
        "vectorising and tokenising count; imports and loading a checkpoint do not. Latency is for one text at a "
        f"time, over {settings.latency_texts} calls on the first test texts after {settings.warm_up_texts} to warm up, "
        f"and throughput is for a batch of the first {settings.batch_texts}. Memory is the rise in the process's "
        f"resident memory while it fits and predicts. Over seeds and folds, tables give the median.{sharing_sentences}"
    )


def _describe_grid_search(spec: ModelSpec, cells: pl.DataFrame) -> str:
    if not spec.grid:
        return ""
    grid_description = "; ".join(f"{name} in {list(values)}" for name, values in spec.grid.items())
    description = f" Searched instead on validation rows, within the training time: {grid_description}."
    selections = [f"{parameters} on {dataset}" for dataset, parameters in cells.select("dataset", "chosen").rows()]
    return f"{description} Chosen: {format_list(selections)}." if selections else description
