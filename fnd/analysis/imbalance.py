"""Which cells of a stored run had class weights and a tuned decision rule."""

import polars as pl

from fnd.models.catalog import CLASSIFIERS
from fnd.storage.run import Run


def find_tuned_cells(run: Run) -> pl.DataFrame:
    """Return the rows of `results.csv` whose predictions follow a tuned rule. Only binary ones have a `threshold`."""
    tuned_details = run.details.filter(pl.col("json").str.json_path_match("$.decision_rule").is_not_null())
    return run.results.join(tuned_details, on="cell_id", how="semi", maintain_order="left")


def list_weighted_models(run: Run, tuned_cells: pl.DataFrame) -> list[str]:
    """List the models of `tuned_cells` that were also fitted with fnd's class weights."""
    names = []
    for name, like in tuned_cells.select("model", "like").unique(maintain_order=True).rows():
        spec, classifier = run.record.find_model(name, like), CLASSIFIERS.get(like.partition("+")[2])
        accepts_weights = classifier is None or classifier.accepts_weights
        # A model that only opts in with `handle_imbalance` gets the rule, and is trained as before.
        if (
            run.record.get_traits(spec).handles_imbalance
            and accepts_weights
            and not spec.parameters.get("class_weight")
        ):
            names.append(name)
    return names
