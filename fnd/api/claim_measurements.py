"""The step of `fnd claims` that measures scaling and streaming claims, after the recipes' cells."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from fnd.config import StrictModel
from fnd.data.download import get_cache_directory
from fnd.data.splits.split import Split
from fnd.errors import InputError
from fnd.experiments.claims import MeasurementClaim, ScalingClaim, StreamingClaim
from fnd.experiments.limits import Limits
from fnd.experiments.paper import Paper, Recipe
from fnd.logging_utils import logger
from fnd.models.classical.factory import ClassicalFactory
from fnd.models.spec import ModelSpec
from fnd.runner.planning.plan import Plan
from fnd.runner.process import Worker
from fnd.runner.tasks import Failure, create_examples
from fnd.storage.claim_measurements import FAILURE_KEY
from fnd.storage.run import Run, write_run


def check_measurement_claims(paper: Paper) -> None:
    """Raise `InputError` if a model of a scaling or streaming claim cannot be measured for it."""
    for claim in paper.measurement_claims:
        for spec in map(paper.recipes[claim.recipe].get_model, claim.models):
            location = f"{paper.name}.toml, [[{claim.claim_type}]]"
            if not isinstance(spec.factory, ClassicalFactory):
                raise InputError(f"{location}: `models` takes only FEATURES+CLASSIFIER, not {spec.like}.")
            if isinstance(claim, StreamingClaim) and not _supports_streaming(spec):
                raise InputError(
                    f"{location}: {spec.like} cannot be updated batch by batch. Use bow or tfidf with a classifier "
                    "that has `partial_fit`, such as pac or nb, or declare the claim under [[untested]]."
                )


def run_measurements(run: Run, plan: Plan, limits: Limits, directory: Path) -> Run:
    """Take each measurement that `run` lacks or has as failed, and store it in `directory` as it ends.

    A measurement is stored in the details of its model's cell for the published split and the recipe's first seed,
    so that it is resumed and merged with that cell. Without a finished cell it is skipped.
    """
    splits = {split.split_id: split for split in plan.splits if split.protocol == "published"}
    for paper_run in run.record.papers:
        paper = paper_run.paper
        for claim in paper.measurement_claims:
            recipe = paper.recipes[claim.recipe]
            split_id = paper_run.split_ids.get(recipe.name, {}).get("published", "")
            cells = run.results.filter(
                pl.col("model").is_in(claim.models), paper=paper.name, split_id=split_id, seed=recipe.seed, status="ok"
            )
            for cell in cells.iter_rows(named=True):
                is_cell = pl.col("cell_id") == cell["cell_id"]
                details = json.loads(run.details.filter(is_cell)["json"].item())
                if claim.details_key in details and FAILURE_KEY not in details[claim.details_key]:
                    continue
                logger.info(f"{paper.name}, {claim.claim_type}, {cell['model']}")
                details[claim.details_key] = _create_details_entry(claim, recipe, cell, splits[split_id], limits)
                document = pl.when(is_cell).then(pl.lit(json.dumps(details))).otherwise("json")
                run = replace(run, details=run.details.with_columns(json=document))
                write_run(run, directory, ["details"])
    return run


def _supports_streaming(spec: ModelSpec) -> bool:
    assert spec.features
    has_word_ngrams = spec.features.kind != "word2vec" and spec.features.cleaning.has_word_tokens
    is_incremental = hasattr(ClassicalFactory().create_estimator(spec, seed=0), "partial_fit")
    return has_word_ngrams and not spec.features.with_characters and is_incremental


def _create_details_entry(
    claim: MeasurementClaim, recipe: Recipe, cell: dict[str, Any], split: Split, limits: Limits
) -> dict[str, Any]:
    """Measure in a new process with one thread, since idle library threads would add to the CPU time."""
    try:
        with Worker(thread_count=1) as worker:
            worker.set_limits(limits)
            return _call_measurement(worker, claim, recipe, cell, split).model_dump()
    except Exception as error:  # as for a cell, one failure does not end the run
        reason = Failure.from_exception(error).reason
        logger.warning(f"  {cell['model']} failed: {reason}")
        return {FAILURE_KEY: reason}


def _call_measurement(
    worker: Worker, claim: MeasurementClaim, recipe: Recipe, cell: dict[str, Any], split: Split
) -> StrictModel:
    # These import scikit-learn, which a paper without such claims does not need in this process.
    from fnd.runner.scaling import measure_scaling
    from fnd.streaming.single_pass import measure_single_pass, write_stream_files

    spec = recipe.get_model(cell["model"])
    assert spec.features
    estimator = ClassicalFactory().create_estimator(spec, recipe.seed)
    if isinstance(claim, ScalingClaim):
        train = create_examples(split.train)
        return worker.call_function(
            measure_scaling, spec.features, estimator, cell["backend"], train, claim.max_rows, recipe.seed
        )
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="stream-", dir=get_cache_directory()) as temporary_directory:
        stream_directory = Path(temporary_directory)
        write_stream_files(split, recipe.seed, stream_directory)
        return worker.call_function(
            measure_single_pass, spec.features.cleaning, estimator, stream_directory, len(split.train)
        )
