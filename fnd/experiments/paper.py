"""The schema and the loader of paper files."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from fnd.config import (
    StrictModel,
    find_config_file,
    merge_tables,
    read_toml,
    resolve_relative_path,
    translate_validation_errors,
)
from fnd.data.catalog import CORPORA
from fnd.data.reading import Reading
from fnd.data.splits.published import PublishedSplitConfig
from fnd.errors import InputError, create_unknown_name_error
from fnd.experiments.budget import Budget
from fnd.experiments.claims import (
    ArithmeticCheck,
    Caveat,
    ClaimSelector,
    ClassName,
    ComparisonClaim,
    ConfusionClaim,
    MainClaim,
    MeasurementClaim,
    RecipeClaim,
    ScalingClaim,
    StreamingClaim,
    UntestedClaim,
    ValuesClaim,
)
from fnd.features.config import Features
from fnd.models.catalog import MAJORITY_BASELINE
from fnd.models.registry import find_factory
from fnd.models.spec import ModelSpec, get_base_model_name, validate_model_tables

_RECIPE_CLAIM_SECTIONS = ("values", "confusion", "comparison", "scaling", "streaming")


class Recipe(StrictModel):
    """One experiment of a paper. docs/papers.md explains the keys."""

    name: str
    dataset: str
    split: PublishedSplitConfig
    models: tuple[ModelSpec, ...] = Field(min_length=1)
    reading: Reading = Reading()
    text: tuple[str, ...] = ()
    real: tuple[str, ...] = ()
    class_rows: dict[ClassName, PositiveInt] = Field(default_factory=dict)
    stand_in: bool = False
    seed: NonNegativeInt = 0
    seeds: PositiveInt = 1
    exact: bool = False
    slack_rows: NonNegativeInt = 0
    timed: bool = False
    fair: bool = True
    variant_of: str | None = None
    without_gpu: Budget = Budget()

    def get_model(self, name: str) -> ModelSpec:
        """Return the declaration of the model `name`, which must be one of `models`."""
        return next(model for model in self.models if model.name == name)


class Paper(StrictModel):
    """The content of a paper file: its citation, recipes and claims."""

    name: str
    title: str
    authors: str
    year: int | Literal["n.d."] = "n.d."
    venue: str = ""
    assumptions: tuple[str, ...] = ()
    main: tuple[MainClaim, ...] = ()
    recipe: tuple[Recipe, ...] = ()
    values: tuple[ValuesClaim, ...] = ()
    confusion: tuple[ConfusionClaim, ...] = ()
    comparison: tuple[ComparisonClaim, ...] = ()
    scaling: tuple[ScalingClaim, ...] = ()
    streaming: tuple[StreamingClaim, ...] = ()
    arithmetic: tuple[ArithmeticCheck, ...] = ()
    untested: tuple[UntestedClaim, ...] = ()
    caveat: tuple[Caveat, ...] = ()

    @property
    def recipes(self) -> dict[str, Recipe]:
        """The recipes, by name."""
        return {recipe.name: recipe for recipe in self.recipe}

    @property
    def recipe_claims(self) -> list[RecipeClaim]:
        """The claims that are checked by running a recipe."""
        return [claim for section in _RECIPE_CLAIM_SECTIONS for claim in getattr(self, section)]

    @property
    def measurement_claims(self) -> list[MeasurementClaim]:
        """The claims that need a measurement besides the recipe's own fits."""
        return [*self.scaling, *self.streaming]

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if len(self.recipes) < len(self.recipe):
            raise ValueError("recipe: two recipes have the same name")
        if not (self.recipe_claims or self.arithmetic or self.untested):
            raise ValueError("there is no claim: add [[values]], [[comparison]] or [[arithmetic]]")
        specs_by_name: dict[str, ModelSpec] = {}
        for recipe_number, recipe in enumerate(self.recipe, 1):
            self._check_recipe_reference(f"recipe[{recipe_number}].variant_of", recipe.variant_of or recipe.name, ())
            for model in recipe.models:
                if specs_by_name.setdefault(model.name, model) != model:
                    raise ValueError(
                        f"recipe[{recipe_number}].models: {model.name!r} has different settings in an earlier recipe. Give "
                        f'it a unique name, as in {{ name = "another", like = "{model.like}" }}'
                    )
        for section in (*_RECIPE_CLAIM_SECTIONS, "arithmetic"):
            for claim_number, claim in enumerate(getattr(self, section), 1):
                if hasattr(claim, "recipe"):
                    model_names = claim.model_names if isinstance(claim, RecipeClaim) else ()
                    self._check_recipe_reference(f"{section}[{claim_number}]", claim.recipe, model_names)
        for section in ("caveat", "main"):
            for selector_number, selector in enumerate(getattr(self, section), 1):
                self._check_selector(f"{section}[{selector_number}]", selector)
        return self

    def _check_selector(self, key: str, selector: ClaimSelector) -> None:
        """Raise `ValueError`, prefixed with the TOML `key`, unless `selector` selects a claim on each of its models."""
        if selector.recipe:
            self._check_recipe_reference(key, selector.recipe, selector.models)
        selected_claims = [claim for claim in self.recipe_claims if selector.applies_to(claim, claim.model_names)]
        remedy = f"Check {', '.join(f'`{name}`' for name in type(selector).model_fields if name != 'text')}."
        if not selected_claims:
            raise ValueError(f"{key}: it selects no claim. {remedy}")
        for name in selector.models:
            if not any(name in claim.model_names for claim in selected_claims):
                raise ValueError(f"{key}: it selects no claim about {name!r}. {remedy}")

    def _check_recipe_reference(self, key: str, recipe_name: str, model_names: tuple[str, ...]) -> None:
        """Raise `ValueError`, prefixed with the TOML `key`, unless the recipe exists and has all `model_names`."""
        if recipe_name not in self.recipes:
            raise ValueError(f"{key}: {create_unknown_name_error('recipe', recipe_name, self.recipes)}")
        declared_names = [model.name for model in self.recipes[recipe_name].models]
        for name in model_names:
            if name not in declared_names:
                error = create_unknown_name_error("model", name, declared_names)
                raise ValueError(f"{key}: {error} Or add it to the models of {recipe_name!r}.")


class PaperRun(StrictModel):
    """A paper, and for each recipe and protocol the split that it ran on, or the reason why it did not run."""

    paper: Paper
    split_ids: dict[str, dict[str, str]]
    reasons: dict[str, str]


def load_paper(name: str | Path) -> Paper:
    """Read the built-in paper or TOML file `name`. Its `[shared]` table gives defaults to every recipe.

    Raises:
        InputError: The file is missing or invalid.
    """
    path = find_config_file("paper", name)
    document = read_toml(path)
    defaults, recipe_tables = document.pop("shared", {}), document.get("recipe", [])
    if not isinstance(recipe_tables, list) or not all(isinstance(table, dict) for table in (defaults, *recipe_tables)):
        raise InputError(f"{path}: write [shared] as a table, and each recipe under its own [[recipe]] heading.")
    with translate_validation_errors(path):
        recipe_tables = [
            _resolve_recipe(path, recipe_number, merge_tables(defaults, table))
            for recipe_number, table in enumerate(recipe_tables, 1)
        ]
        paper = Paper.model_validate({"name": path.stem} | document | {"recipe": recipe_tables})
    timed_recipe_names = {claim.recipe for claim in paper.comparison if claim.relation.endswith("faster than")}
    recipes = tuple(
        recipe.model_copy(update={"timed": recipe.timed or recipe.name in timed_recipe_names})
        for recipe in paper.recipe
    )
    return paper.model_copy(update={"recipe": recipes})


def _resolve_recipe(path: Path, recipe_number: int, recipe: dict[str, Any]) -> dict[str, Any]:
    """Move a recipe's features and budget into its model tables, add the majority baseline, and resolve its dataset."""
    features, models = recipe.pop("features", {}), recipe.get("models")
    if "language" in recipe:
        features = merge_tables({"cleaning": {"language": recipe.pop("language")}}, features)
    budget = {key: recipe.pop(key) for key in ("epochs", "max_tokens") if key in recipe}
    with translate_validation_errors(f"{path}, features of recipe[{recipe_number}]"):
        Features.model_validate(merge_tables({"kind": "tfidf"}, features))

    def apply_recipe_settings(model: Any) -> Any:
        table = {"name": model} if isinstance(model, str) else model
        if (base_name := get_base_model_name(table)) is None or (factory := find_factory(base_name)) is None:
            return table
        defaults = {"parameters": budget} if factory.has_training_budget else {}
        with suppress(InputError):  # reported with the model's name when the table is validated
            defaults |= {"features": features} if factory.get_default_features(base_name) else {}
        return merge_tables(defaults, table)

    if isinstance(models, list) and models:
        if MAJORITY_BASELINE not in models:
            models = [MAJORITY_BASELINE, *models]
        recipe["models"] = list(map(apply_recipe_settings, models))
        validate_model_tables(recipe["models"], f"{path}, recipe[{recipe_number}]")
    if "dataset" in recipe:
        recipe["dataset"] = resolve_relative_path(path, recipe["dataset"], CORPORA)
    return recipe
