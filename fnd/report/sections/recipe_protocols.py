"""The comparison of a paper's recipe as published with the same under `fair`, and with its variants."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fnd.analysis.claims.base import PaperResults
from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.analysis.run_analysis import RunAnalysis
from fnd.data.drop_reasons import format_drop_counts
from fnd.experiments.paper import Recipe
from fnd.metrics.influence import Influence
from fnd.metrics.statistics import compute_score_interval
from fnd.report.display_names import format_corpus_name
from fnd.report.document import Block, Figure, Paragraph, Table, TableEntry
from fnd.report.formatting import create_interval_entry
from fnd.report.sections.training import plot_member_weights
from fnd.report.tables import create_model_entry, describe_split_sizes


def build_protocol_comparison(analysis: RunAnalysis, results: PaperResults, recipe: Recipe) -> Iterator[Block]:
    """Yield the description, tables and figure of `recipe`, or nothing if it did not run."""
    published_evaluation = results.find_evaluation(recipe.name, "published")
    if published_evaluation is None:
        return
    yield Paragraph(_describe_protocols(recipe, published_evaluation, results.find_evaluation(recipe.name, "fair")))
    yield _create_protocol_table(analysis, results, recipe, published_evaluation)
    if variant_table := _create_variant_table(results, recipe):
        yield variant_table
    fit_details = {result.name: analysis.get_fit_details(result) for result in published_evaluation.model_results}
    if weights_by_ensemble := {
        name: details["members"] for name, details in fit_details.items() if "members" in details
    }:
        caption = f"Each member's fraction of an ensemble's final weights in recipe {recipe.name}."
        yield Figure(f"members-{results.paper.name}", caption, 2.2, partial(plot_member_weights, weights_by_ensemble))


def _describe_protocols(
    recipe: Recipe, published_evaluation: SplitEvaluation, fair_evaluation: SplitEvaluation | None
) -> str:
    split = published_evaluation.split
    sentences = [
        f"Recipe {recipe.name}, on {format_corpus_name(split.dataset, published_evaluation.edition)}.",
        f"As published: {split.origin}; {describe_split_sizes(published_evaluation)}.",
    ]
    if split.violations:
        sentences.append(f"Deviations from a fair comparison ({'; '.join(map(str, split.violations))}) are kept.")
    else:
        sentences.append("No rule is broken.")
    if fair_evaluation:
        sentences.append(
            f"Under fair: {fair_evaluation.split.origin}; the usual input; {describe_split_sizes(fair_evaluation)} "
            f"(dropped: {format_drop_counts(fair_evaluation.split.dropped)})."
        )
        if not fair_evaluation.rows["row"].equals(published_evaluation.rows["row"]):
            sentences.append("The two test sets differ, so a small change may be sampling noise.")
    return " ".join(sentences)


def _create_protocol_table(
    analysis: RunAnalysis, results: PaperResults, recipe: Recipe, published_evaluation: SplitEvaluation
) -> Table:
    train_rows = analysis.run.splits.filter(split_id=published_evaluation.split.split_id, part="train")
    leak_free_masks = {}
    for column, title in (("row", "Without repeated rows"), ("group", "Without any duplicates")):
        mask = ~np.isin(published_evaluation.rows[column], train_rows[column])
        if mask.any() and not mask.all():
            leak_free_masks[title] = mask
    rows: list[list[TableEntry | str]] = [
        [
            create_model_entry(result.model_result),
            _create_accuracy_entry(published_evaluation, result.model_result),
            *(
                _create_accuracy_entry(published_evaluation, result.model_result, mask)
                for mask in leak_free_masks.values()
            ),
            _look_up_accuracy_entry(results, recipe.name, model.name, "fair"),
        ]
        for model in recipe.models
        if (result := results.find_result(recipe.name, model.name))
    ]
    caption = f"Accuracy of recipe {recipe.name}, in percent with 95% intervals."
    if leak_free_masks:
        caption += " The middle columns exclude the test rows that leak into the train rows."
    columns = ["Model", "As published", *leak_free_masks, "Under fair"]
    return Table(f"protocols-{results.paper.name}-{recipe.name}", caption, columns, rows)


def _create_variant_table(results: PaperResults, recipe: Recipe) -> Table | None:
    variants = [variant for variant in results.paper.recipe if variant.variant_of == recipe.name]
    if not variants:
        return None
    model_names = list(dict.fromkeys(model.name for variant in variants for model in variant.models))
    rows: list[list[TableEntry | str]] = []
    for variant in (recipe, *variants):
        if evaluation := results.find_evaluation(variant.name, "published"):
            violations = evaluation.split.violations
            note = str(violations[0]) if violations and variant.split.oversample else ""
            accuracy_entries = [
                _look_up_accuracy_entry(results, variant.name, name, "published") for name in model_names
            ]
            rows.append([TableEntry(variant.name, note=note), *accuracy_entries])
    caption = (
        f"Variants of recipe {recipe.name}: accuracy in percent. They are hypotheses, not findings about the paper."
    )
    return Table(f"readings-{results.paper.name}-{recipe.name}", caption, ["Variant", *model_names], rows)


def _look_up_accuracy_entry(results: PaperResults, recipe_name: str, model_name: str, protocol: str) -> TableEntry:
    result = results.find_result(recipe_name, model_name, protocol)
    return _create_accuracy_entry(result.evaluation, result.model_result) if result else TableEntry("–")


def _create_accuracy_entry(
    evaluation: SplitEvaluation, result: ModelResult, row_mask: np.ndarray | slice = slice(None)
) -> TableEntry:
    accuracy = Influence.from_correctness(result.scores["accuracy"].values[:, row_mask])
    return create_interval_entry(compute_score_interval(accuracy, evaluation.groups[row_mask]), len(evaluation.labels))
