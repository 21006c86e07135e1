"""Resolving the stages of a run's models: the other models whose fits they build on."""

from collections.abc import Callable, Iterable

from fnd.config import translate_validation_errors
from fnd.errors import InputError
from fnd.models.spec import ModelSpec


def resolve_with_stages(
    spec: ModelSpec,
    declared_specs: Iterable[ModelSpec],
    resolve_model: Callable[[ModelSpec], ModelSpec] = lambda spec: spec,
) -> ModelSpec:
    """Return `resolve_model(spec)` with its `stages` set, each resolved likewise.

    Args:
        spec: A declared model. If it comes from a stored run, it keeps the settings of its stages.
        declared_specs: The run's models, before resolution, among which the name of a stage is looked up first.
        resolve_model: Applies the run's settings to one model.

    Raises:
        InputError: A stage is unknown or precomputed, or a model is its own stage.
    """
    specs_by_name = {declared_spec.name: declared_spec for declared_spec in declared_specs}

    def resolve_recursively(spec: ModelSpec, dependent_specs: tuple[ModelSpec, ...]) -> ModelSpec:
        if spec in dependent_specs:
            raise InputError(f"{spec.name} is a stage of itself. Name another model as the stage.")
        if dependent_specs and spec.traits.is_precomputed:
            raise InputError(
                f"{spec.name} cannot be a stage of {dependent_specs[-1].name}, because its predictions were made "
                "elsewhere. Name a model that fnd runs."
            )
        if spec.stages:
            return resolve_model(spec).model_copy(update={"stages": spec.stages})
        with translate_validation_errors(f"A stage of {spec.name}"):
            stages = [
                specs_by_name.get(stage) or ModelSpec.model_validate(stage) if isinstance(stage, str) else stage
                for stage in spec.factory.list_stages(spec)
            ]
        resolved_stages = tuple(resolve_recursively(stage, (*dependent_specs, spec)) for stage in stages)
        return resolve_model(spec).model_copy(update={"stages": resolved_stages})

    return resolve_recursively(spec, ())
