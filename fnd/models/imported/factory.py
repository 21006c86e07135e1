"""The factory of `predictions:` models."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from fnd.models.factory import ModelContext, ModelFactory, ModelTraits, PredictionSource

if TYPE_CHECKING:
    import polars as pl

    from fnd.models.base import Model
    from fnd.models.spec import ModelSpec

_PREFIX = "predictions:"


class ImportedFactory(ModelFactory):
    """Reads predictions from a file instead of fitting a model."""

    name, description = "predictions", "predictions made elsewhere, for the rows of `fnd export`"
    traits = ModelTraits(is_custom=True, is_precomputed=True)

    def matches_name(self, like: str) -> bool:
        return like.startswith(_PREFIX)

    def list_names(self) -> dict[str, str]:
        return {f"{_PREFIX}FILE": self.description}

    def map_paths(self, like: str, map_path: Callable[[str], str]) -> str:
        return _PREFIX + map_path(like.removeprefix(_PREFIX))

    def resolve_spec(self, spec: ModelSpec) -> ModelSpec:
        from fnd.file_utils import compute_combined_checksum, require_file

        digest = compute_combined_checksum([require_file(spec.like.removeprefix(_PREFIX))])
        return spec.model_copy(update={"digest": digest})

    def create_model(self, spec: ModelSpec, context: ModelContext) -> Model:
        raise TypeError(f"{spec.like} is precomputed: call open_predictions.")

    def open_predictions(self, spec: ModelSpec) -> PredictionSource:
        from fnd.models.imported.reader import PredictionFile

        return PredictionFile(Path(spec.like.removeprefix(_PREFIX)).expanduser())

    def describe_configuration(self, spec: ModelSpec, cells: pl.DataFrame) -> str:
        return "Predictions made elsewhere."
