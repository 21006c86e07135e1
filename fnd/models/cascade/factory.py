"""The factory of `cascade:FIRST,SECOND`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from fnd.errors import InputError
from fnd.models.factory import CASCADE_FAMILY, ModelContext, ModelFactory, ModelTraits
from fnd.models.registry import find_factory

if TYPE_CHECKING:
    import polars as pl

    from fnd.models.base import Model
    from fnd.models.spec import ModelSpec


class CascadeFactory(ModelFactory):
    """Combines any two models. The name is split at its first comma, so the second model may be a cascade too."""

    name, family = "cascade", CASCADE_FAMILY
    description = "any two models, of which the second answers the texts that the first is least certain of"
    traits = ModelTraits(can_save=True)

    def list_names(self) -> dict[str, str]:
        return {f"{self.name}:FIRST,SECOND": self.description}

    def map_paths(self, like: str, map_path: Callable[[str], str]) -> str:
        names = _parse_stage_names(like)
        mapped_names = [
            factory.map_paths(name, map_path) if (factory := find_factory(name)) else name for name in names
        ]
        return like if mapped_names == names else f"{self.name}:{','.join(mapped_names)}"

    def validate_spec(self, spec: ModelSpec) -> None:
        first_name, second_name = _parse_stage_names(spec.like)
        if not (first_name and second_name) or first_name == second_name:
            raise InputError(
                f"{spec.like} must name two different models, as in {self.name}:chars+linear-svc,bert-base."
            )
        if spec.parameters or spec.grid or spec.handle_imbalance is not None:
            raise InputError(
                f"{spec.like} takes no `parameters`, `grid` or `handle_imbalance`. Declare a model with those "
                "settings, and give its name as FIRST or SECOND."
            )
        self._reject_revision(spec)

    def list_stages(self, spec: ModelSpec) -> list[str]:
        return _parse_stage_names(spec.like)

    def resolve_spec(self, spec: ModelSpec) -> ModelSpec:
        return spec

    def prepare_process(self, spec: ModelSpec) -> None:
        import fnd.models.cascade.model  # noqa: F401

    def create_model(self, spec: ModelSpec, context: ModelContext) -> Model:
        from fnd.models.cascade.model import CascadeModel

        return CascadeModel()

    def load_model(self, spec: ModelSpec, directory: Path, context: ModelContext) -> Model:
        from fnd.models.cascade.model import CascadeModel

        return CascadeModel.load(directory, spec.stages, context)

    def describe_configuration(self, spec: ModelSpec, cells: pl.DataFrame) -> str:
        first_name, second_name = [stage.name for stage in spec.stages] or _parse_stage_names(spec.like)
        return (
            f"A cascade: {first_name} reads every text, and {second_name} answers those nearest to its decision "
            f"boundary. The threshold is the lowest that scores as well as {second_name} on the validation rows. "
            "Training is charged for both models."
        )


def _parse_stage_names(like: str) -> list[str]:
    first_name, _, second_name = like.partition(":")[2].partition(",")
    return [first_name.strip(), second_name.strip()]
