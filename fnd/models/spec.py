"""A model's declaration: its name, its kind and its settings."""

import math
from dataclasses import replace
from itertools import product
from typing import Any, Self

from pydantic import Field, ValidationInfo, model_validator
from pydantic_core import to_json

from fnd.config import StrictModel, merge_tables, translate_validation_errors, unflatten_keys
from fnd.errors import InputError, create_unknown_name_error
from fnd.features.config import Features
from fnd.models.factory import BASELINE_FAMILY, OTHER_FAMILY, ModelFactory, ModelTraits, TrainingBudget
from fnd.models.registry import MODEL_FACTORIES, UnregisteredFactory, create_unknown_model_error, find_factory

MAX_GRID_SIZE = 64
# The pydantic validation context for a stored run, whose declarations are complete and may name plug-ins.
STORED_CONTEXT = {"is_stored": True}


class ModelSpec(StrictModel):
    """A model's name, or a new `name` with `like` and the settings that differ. Parsing one runs no code.

    Attributes:
        handle_imbalance: Whether an imbalanced corpus brings class weights and a tuned threshold. None follows `traits`.
        digest: A hash of the files or code that the model depends on, filled in by planning.
        revision: A Hub model's branch, tag or commit, which planning replaces with the commit hash.
        description: Of a custom model or a plug-in, filled in by planning.
        stages: The models that it builds on, filled in by planning from `ModelFactory.list_stages`.
        code: A custom model's object or class. It is never stored.
    """

    name: str = Field(min_length=1)
    like: str
    family: str
    features: Features | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, tuple[Any, ...]] = Field(default_factory=dict)
    handle_imbalance: bool | None = None
    digest: str | None = None
    revision: str | None = Field(default=None, min_length=1)
    description: str | None = None
    stages: tuple[ModelSpec, ...] = Field(default=(), exclude_if=lambda stages: not stages)
    code: Any = Field(default=None, exclude=True, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _apply_factory_defaults(cls, table: Any, info: ValidationInfo) -> Any:
        table = {"name": table} if isinstance(table, str) else table
        like = get_base_model_name(table)
        if like is None or info.context == STORED_CONTEXT:
            return table
        if (factory := find_factory(like)) is None:
            raise create_unknown_model_error(like)
        like, parameters = factory.expand_alias(like)
        features, family = factory.get_default_features(like), factory.get_family(like)
        if table.get("features") and not features:
            raise InputError(f"{like} does not take these settings: features.")
        _check_family(like, table.get("family", family), family)
        return (
            {"family": family}
            | table
            | {
                "like": like,
                "features": features and merge_tables(features.model_dump(), table.get("features") or {}),
                "parameters": merge_tables(parameters, table.get("parameters", {})),
                "grid": _flatten_grid(table.get("grid") or {}),
            }
        )

    @model_validator(mode="after")
    def _check_settings(self, info: ValidationInfo) -> Self:
        if info.context == STORED_CONTEXT:
            return self
        self.factory.validate_spec(self)
        if self.handle_imbalance and self.family == BASELINE_FAMILY:
            raise InputError(f"{self.like} is a baseline, so it takes no `handle_imbalance`. Remove that key.")
        try:
            to_json((self.parameters, self.grid))
        except ValueError as error:
            raise InputError(
                "parameters and grid take only plain values. Set any others on the estimator itself."
            ) from error
        if self.grid:
            if not 0 < self.grid_size <= MAX_GRID_SIZE:
                raise InputError(f"A grid needs from 1 to {MAX_GRID_SIZE} combinations.")
            self.expand_grid()
        return self

    @property
    def factory(self) -> ModelFactory:
        """The factory of this kind of model. Worker processes are given the factory instead of looking it up."""
        return find_factory(self.like) or UnregisteredFactory()

    @property
    def traits(self) -> ModelTraits:
        """How the model must be run and reported, given what its stages need."""
        traits = self.factory.get_traits(self)
        if not self.stages:
            return traits
        all_traits = [traits, *(stage.traits for stage in self.stages)]
        return replace(
            traits,
            is_exclusive=True,
            uses_gpu=any(traits.uses_gpu for traits in all_traits),
            retains_freed_memory=any(traits.retains_freed_memory for traits in all_traits),
            is_english_only=any(traits.is_english_only for traits in all_traits),
            can_save=all(traits.can_save for traits in all_traits),
        )

    def has_same_settings(self, other: ModelSpec) -> bool:
        """Tell whether `other` differs from this model in its `name` at most."""
        return self.model_copy(update={"name": other.name}) == other

    def list_nested_specs(self) -> list[ModelSpec]:
        """Return the stages at any depth, each before the model that builds on it, and lastly this model."""
        return [*(spec for stage in self.stages for spec in stage.list_nested_specs()), self]

    @property
    def budget(self) -> TrainingBudget | None:
        """The epochs and tokens of a model that has a training budget, or else those of its last stage that has one."""
        if not self.factory.has_training_budget:
            return next(filter(None, (stage.budget for stage in reversed(self.stages))), None)
        parameters = self._complete_parameters({})
        return TrainingBudget(parameters["epochs"], parameters["max_tokens"])

    @property
    def grid_size(self) -> int:
        """The number of fits: the grid's combinations, or 1 without a grid."""
        return math.prod(map(len, self._own_grid.values()))

    @property
    def _own_grid(self) -> dict[str, tuple[Any, ...]]:
        """The grid without the parameters that it passed on to a stage, whose fit searches them."""
        stage_items = [item for stage in self.stages for item in stage.grid.items()]
        return {key: values for key, values in self.grid.items() if (key, values) not in stage_items}

    def expand_grid(self) -> list[tuple[dict[str, Any], ModelSpec]]:
        """Return each point of the grid with its model. Without a grid, there is one empty point."""
        if not (grid := self._own_grid):
            return [({}, self)]
        candidates = []
        for values in product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            overrides = {key if key.startswith("features.") else f"parameters.{key}": point[key] for key in point}
            table = merge_tables(self.model_dump(), unflatten_keys(overrides))
            table |= {"grid": {}, "code": self.code, "stages": self.stages}
            candidates.append((point, ModelSpec.model_validate(table)))
        return candidates

    def apply_budget(self, epochs: int | None, max_tokens: int | None) -> ModelSpec:
        """Return a copy with the values that are not None, for the model and each stage that has a training budget."""
        stages = tuple(stage.apply_budget(epochs, max_tokens) for stage in self.stages)
        if not self.factory.has_training_budget:
            return self.model_copy(update={"stages": stages})
        budget = {key: value for key, value in (("epochs", epochs), ("max_tokens", max_tokens)) if value is not None}
        return self.model_copy(update={"parameters": self._complete_parameters(budget), "stages": stages})

    def apply_language(self, language: str | None) -> ModelSpec:
        """Return a copy with this `language`, if one is given and the features are made of words."""
        if not (language and self.features and self.features.cleaning.has_word_tokens):
            return self
        cleaning = self.features.cleaning.model_copy(update={"language": language})
        return self.model_copy(update={"features": self.features.model_copy(update={"cleaning": cleaning})})

    def _complete_parameters(self, overrides: dict[str, Any]) -> dict[str, Any]:
        config_type = self.factory.config_type
        assert config_type, "a factory with a training budget needs a config_type"
        return config_type.model_validate(self.parameters | overrides).model_dump()


def get_base_model_name(table: Any) -> str | None:
    """Return the `like` value of an unvalidated `table`, which defaults to its `name`, or None if it is malformed."""
    like = table.get("like", table.get("name")) if isinstance(table, dict) else None
    return like if isinstance(like, str) else None


def validate_model_tables(tables: Any, source: object) -> None:
    """Raise an `InputError` that names an invalid model. Its index would mislead, since baselines are prepended."""
    for table in tables if isinstance(tables, list) else ():
        with translate_validation_errors(
            f"{source}, model {table.get('name') if isinstance(table, dict) else table!r}"
        ):
            ModelSpec.model_validate(table)


def _check_family(like: str, declared_family: Any, default_family: str) -> None:
    if declared_family == default_family:
        return
    if default_family != OTHER_FAMILY:
        raise InputError(
            f"{like} is of the family {default_family}. Only your own code and predictions may name theirs."
        )
    families = dict.fromkeys(factory.family for factory in MODEL_FACTORIES.values())
    if str(declared_family) not in families:
        raise create_unknown_name_error("family", str(declared_family), families)


def _flatten_grid(grid: Any, prefix: str = "") -> Any:
    """TOML parses a key such as `features.ngrams` as nested tables."""
    if not isinstance(grid, dict):
        return {prefix[:-1]: grid.tolist() if hasattr(grid, "tolist") else grid} if prefix else grid
    return {
        key: values
        for name, nested_grid in grid.items()
        for key, values in _flatten_grid(nested_grid, f"{prefix}{name}.").items()
    }
