"""The threats to validity, and the commands that reproduce a run."""

from collections.abc import Iterator

import polars as pl

from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.experiments.budget import format_budget_reductions
from fnd.models.catalog import STRONG_BASELINE
from fnd.models.factory import TRANSFORMER_FAMILY
from fnd.report.display_names import format_corpus_name, format_model_name
from fnd.report.document import Block, BulletList, Code, Heading, Paragraph
from fnd.report.formatting import format_evaluation_name, format_list
from fnd.report.sections.summary import describe_shortcuts
from fnd.report.verdict_text import describe_shortcut_corpora

# The fraction of the train majority class plus that of a different test majority class. Balanced parts give 1.
_MAX_MAJORITY_FRACTION_SUM = 1.1


def build_threats_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the threats to validity that apply to this run, if any do."""
    finished_cells = analysis.run.results.filter(status="ok")
    results = [result for evaluation in analysis.evaluations for result in evaluation.model_results]
    threats = [
        *_describe_unofficial_editions(analysis),
        *_describe_budgets(analysis),
        *_describe_label_shifts(analysis),
        *_describe_missing_baseline(analysis),
        *_describe_unconverged_solvers(analysis, finished_cells),
        *dict.fromkeys(filter(None, (result.spec.factory.get_caveat(result.spec) for result in results))),
        *_describe_shortcuts(analysis),
        *_describe_single_seeds(analysis, finished_cells),
        *_describe_tuning(analysis, finished_cells),
        *_describe_language_mismatches(analysis, results),
        *_describe_timing(finished_cells),
    ]
    if threats:
        yield Heading("Threats to validity")
        yield BulletList(threats)


def build_reproduction_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the commands that created the run."""
    yield Heading("Reproducing this run")
    if len(analysis.run.record.commands) > 1:
        yield Paragraph("This report merges the runs of these commands.")
    yield Code("\n".join(analysis.run.record.commands))
    yield Paragraph("run.json has every setting, the files' checksums and the packages' versions.")


def _describe_unofficial_editions(analysis: RunAnalysis) -> Iterator[str]:
    names = [
        format_corpus_name(corpus.name, corpus.edition)
        for corpus in analysis.run.record.corpora
        if corpus.edition in ("subset", "variant")
    ]
    if names:
        yield f"The files of {format_list(names)} are not the official ones, so scores there are not comparable with published ones."


def _describe_budgets(analysis: RunAnalysis) -> Iterator[str]:
    names_by_reduction: dict[str, list[str]] = {}
    for evaluation in analysis.main_evaluations:
        transformer_results = evaluation.list_family_results(TRANSFORMER_FAMILY)
        reduction_phrases = [format_budget_reductions(result.budget_reductions) for result in transformer_results]
        if any(reduction_phrases):
            names = names_by_reduction.setdefault(format_list(filter(None, reduction_phrases)), [])
            names.append(format_evaluation_name(evaluation))
    if clauses := [f"to {phrase} on {format_list(names)}" for phrase, names in names_by_reduction.items()]:
        yield (
            f"The budget was reduced {'; and '.join(clauses)}. A transformer may gain more than a classical model "
            "from the full budget."
        )


def _describe_label_shifts(analysis: RunAnalysis) -> Iterator[str]:
    for evaluation in analysis.main_evaluations:
        name = format_evaluation_name(evaluation)
        train_class, train_fraction = evaluation.split.get_majority_class("train")
        test_class, test_fraction = evaluation.split.get_majority_class("test")
        has_shift = train_class != test_class and train_fraction + test_fraction > _MAX_MAJORITY_FRACTION_SUM
        if has_shift and not evaluation.sources:  # the counts of one fold of sources say nothing about all folds
            yield (
                f"On {name} the class distribution shifts: {train_fraction:.0%} of the train rows are {train_class}, "
                f"but {test_fraction:.0%} of the test rows are {test_class}. A model must beat that accuracy to be useful."
            )


def _describe_missing_baseline(analysis: RunAnalysis) -> Iterator[str]:
    names = [
        format_evaluation_name(verdict.evaluation)
        for verdict in analysis.verdicts
        if all(result.spec.like != STRONG_BASELINE for result in verdict.evaluation.model_results)
    ]
    if names:
        yield (
            f"The strong baseline {format_model_name(STRONG_BASELINE)} did not run on {format_list(names)}, so a verdict there may favour "
            "the transformer."
        )


def _describe_unconverged_solvers(analysis: RunAnalysis, finished_cells: pl.DataFrame) -> Iterator[str]:
    if rows := finished_cells.filter(converged=False).select("model", "dataset").rows():
        editions = analysis.run.record.editions
        names = (
            f"{format_model_name(model)} on {format_corpus_name(dataset, editions[dataset])}" for model, dataset in rows
        )
        yield f"A solver stopped at its limit of iterations: {format_list(names)}."


def _describe_shortcuts(analysis: RunAnalysis) -> Iterator[str]:
    if sentence := describe_shortcut_corpora(analysis, analysis.main_evaluations):
        yield f"{sentence} A high score there may reflect a text's source and form, not its truth."
    elif analysis.main_evaluations:
        yield describe_shortcuts(analysis)


def _describe_single_seeds(analysis: RunAnalysis, finished_cells: pl.DataFrame) -> Iterator[str]:
    consequence = "intervals cover the sampling of test rows, but not the randomness of training"
    if finished_cells["seed"].n_unique() == 1:
        yield f"With one seed, {consequence}."
        return
    multi_seed_names = {
        result.name
        for evaluation in analysis.main_evaluations
        for result in evaluation.model_results
        if result.seed_count > 1
    }
    always_single_seed_names, sometimes_single_seed_names = [], []
    for evaluation in analysis.main_evaluations:
        for result in evaluation.selected_results:
            if result.name not in multi_seed_names and result.seed_count == 1:
                always_single_seed_names.append(format_model_name(result.name))
            elif result.seed_count == 1:
                sometimes_single_seed_names.append(
                    f"{format_model_name(result.name)} on {format_evaluation_name(evaluation)}"
                )
    if phrases := [
        f"of {format_list(names)}" for names in (always_single_seed_names, sometimes_single_seed_names) if names
    ]:
        yield f"With one seed {', and '.join(phrases)}, {consequence}."


def _describe_tuning(analysis: RunAnalysis, finished_cells: pl.DataFrame) -> Iterator[str]:
    record = analysis.run.record
    if tuned_names := [format_model_name(model.name) for model in record.models if model.grid]:
        yield f"This run searched hyperparameters only for {format_list(tuned_names)}. Others might gain from it too."
    elif len(finished_cells):
        yield "No hyperparameter was searched. Any model might gain from tuning."
    if imported_names := [
        format_model_name(model.name) for model in record.models if record.get_traits(model).is_precomputed
    ]:
        yield f"Which rows were used to train or tune {format_list(imported_names)} could not be checked."


def _describe_language_mismatches(analysis: RunAnalysis, results: list[ModelResult]) -> Iterator[str]:
    for corpus in analysis.run.record.corpora:
        names = [
            format_model_name(result.spec.name)
            for result in results
            if result.has_language_mismatch and corpus.name in result.cells["test_dataset"]
        ]
        if names and not corpus.english:
            yield f"{format_corpus_name(corpus.name, corpus.edition)} does not seem to be in English, the only pretraining language of {format_list(names)}."


def _describe_timing(finished_cells: pl.DataFrame) -> Iterator[str]:
    if finished_cells["train_seconds"].count():
        gpu_note = "" if finished_cells["gpu_latency_p50_ms"].count() else " Nothing was measured on a GPU."
        yield f"Each fit was timed once, and costs hold only for the machine named.{gpu_note}"
