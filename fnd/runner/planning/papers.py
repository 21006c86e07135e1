"""The cells that check papers: each recipe as published, and under the default protocol."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fnd.data.drop_reasons import DropReason
from fnd.data.repository import CorpusRepository, check_dataset
from fnd.data.splits.protocols import DEFAULT_PROTOCOL, PROTOCOLS, SplitContext, SplitProtocol
from fnd.data.splits.published import PublishedProtocol, derive_binary_corpus
from fnd.data.splits.split import Leak, Split
from fnd.data.splits.splitter import Splitter
from fnd.errors import InputError, UnavailableError
from fnd.experiments.budget import Budget
from fnd.experiments.paper import Paper, PaperRun, Recipe
from fnd.models.spec import ModelSpec
from fnd.models.stages import resolve_with_stages
from fnd.runner.planning.plan import Cell, Plan, check_model


def plan_papers(
    papers: Sequence[Paper], data_dir: str | Path | None, use_full_budget: bool
) -> tuple[Plan, list[PaperRun]]:
    """Return the plan, and each paper's splits. Without `use_full_budget`, a recipe has its `without_gpu` budget.

    Raises:
        InputError: A recipe is invalid, or names a custom model.
    """
    repository, cells, paper_runs = CorpusRepository(data_dir), [], []
    splitters: dict[str, Splitter] = {}
    for paper in papers:
        split_ids, skip_reasons = {}, {}
        for recipe in paper.recipe:
            budget = Budget() if use_full_budget else recipe.without_gpu
            protocols: list[SplitProtocol] = [PublishedProtocol(recipe.split, recipe.text)]
            if recipe.fair:
                protocols.append(PROTOCOLS[DEFAULT_PROTOCOL])
            splits: dict[str, Split | None] = dict.fromkeys(protocol.name for protocol in protocols)
            try:
                _check_recipe(recipe)
                splitter = _get_splitter(recipe, repository, splitters)
                splits = {protocol.name: _create_split(protocol, splitter, recipe, budget) for protocol in protocols}
            except UnavailableError as error:
                skip_reasons[recipe.name] = str(error)
            except InputError as error:
                raise InputError(f"{paper.name}.toml, recipe {recipe.name!r}: {error}") from error
            split_ids[recipe.name] = {name: split.split_id for name, split in splits.items() if split}
            models = [
                resolve_with_stages(model, recipe.models, _resolve_model).apply_budget(budget.epochs, budget.max_tokens)
                for model in recipe.models
            ]
            cells += [
                Cell(
                    dataset=split.dataset if split else Path(recipe.dataset).stem,
                    protocol=protocol_name,
                    model=model,
                    seed=seed,
                    split=split,
                    skip_reason=skip_reasons.get(recipe.name),
                    paper=paper.name,
                    is_timed=recipe.timed,
                )
                for protocol_name, split in splits.items()
                for seed in range(recipe.seed, recipe.seed + recipe.seeds)
                for model in models
            ]
        paper_runs.append(PaperRun(paper=paper, split_ids=split_ids, reasons=skip_reasons))
    repository.log_unavailable_corpora()
    plan = Plan.from_cells(cells, repository)
    plan.warn_of_language_mismatch()
    return plan, paper_runs


def _resolve_model(spec: ModelSpec) -> ModelSpec:
    return spec.factory.resolve_spec(spec)


def _check_recipe(recipe: Recipe) -> None:
    staged_specs = [resolve_with_stages(spec, recipe.models) for spec in recipe.models]
    for model in (nested_spec for spec in staged_specs for nested_spec in spec.list_nested_specs()):
        if model.traits.is_custom:  # checking someone's paper must not run their code
            raise InputError(f"a paper file takes only built-in and hf: models, not {model.like}.")
        if model.handle_imbalance:
            raise InputError(
                f"a recipe runs as published, so {model.name} takes no `handle_imbalance`. Remove that key."
            )
        check_model(model)
    check_dataset(recipe.dataset)


def _get_splitter(recipe: Recipe, repository: CorpusRepository, cache: dict[str, Splitter]) -> Splitter:
    corpus = repository.get_corpus(recipe.dataset, recipe.reading)
    key = repr((corpus.info.name, recipe.real, recipe.class_rows))
    if key not in cache:
        class_row_counts = {str(name): row_count for name, row_count in recipe.class_rows.items()}
        cache[key] = Splitter(derive_binary_corpus(corpus, recipe.real, class_row_counts), seed=0)
    return cache[key]


def _create_split(protocol: SplitProtocol, splitter: Splitter, recipe: Recipe, budget: Budget) -> Split:
    """Return a recipe's split within `budget`, with any overlap of train and test rows among its violations."""
    (split,) = protocol.create_series(SplitContext(splitter, (), budget.train_rows, budget.test_rows))
    repeated_row_count, overlap_row_count = (
        len(split.test.join(split.train, on=key, how="semi")) for key in ("row", "group")
    )
    leaks = (
        Leak(code="repeated_rows", row_count=repeated_row_count, test_row_count=len(split.test)),
        Leak(code="duplicated_rows", row_count=overlap_row_count - repeated_row_count, test_row_count=len(split.test)),
    )
    dropped_row_counts = {
        DropReason.NOT_SAMPLED if recipe.class_rows and reason is DropReason.OTHER_LABEL else reason: row_count
        for reason, row_count in split.dropped.items()
    }
    return replace(
        split, violations=(*(leak for leak in leaks if leak.row_count), *split.violations), dropped=dropped_row_counts
    )
