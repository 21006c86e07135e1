"""The factory of `py:` models."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from fnd.errors import InputError, get_entry
from fnd.features.config import FEATURES, Features
from fnd.models.factory import CLASSICAL_FAMILY, ModelContext, ModelFactory, ModelTraits, format_parameters

if TYPE_CHECKING:
    import polars as pl

    from fnd.models.base import Model
    from fnd.models.spec import ModelSpec

# [FEATURES+]py:TARGET
_NAME_PATTERN = re.compile(r"(?:(?P<features>[^:+]*)\+)?py:(?P<target>.*)", re.DOTALL)


class CustomFactory(ModelFactory):
    """Creates a user's scikit-learn estimator, on raw text or on fnd's features, or their `fnd.Model`."""

    name, description = "py", "your own scikit-learn estimator, or an object with fit and scores"
    traits = ModelTraits(is_custom=True)

    def matches_name(self, like: str) -> bool:
        return bool(_NAME_PATTERN.fullmatch(like))

    def list_names(self) -> dict[str, str]:
        return {"py:FILE.py:NAME": self.description}

    def get_family(self, like: str) -> str:
        return self.family if _parse_name(like)["features"] is None else CLASSICAL_FAMILY

    def get_default_features(self, like: str) -> Features | None:
        features_name = _parse_name(like)["features"]
        return None if features_name is None else get_entry("features", features_name, FEATURES)

    def map_paths(self, like: str, map_path: Callable[[str], str]) -> str:
        match = _parse_name(like)
        location, _, attribute = match["target"].rpartition(":")
        if not location.endswith(".py"):
            return like
        return f"{like[: match.start('target')]}{map_path(location)}:{attribute}"

    def validate_spec(self, spec: ModelSpec) -> None:
        self._reject_revision(spec)

    def resolve_spec(self, spec: ModelSpec) -> ModelSpec:
        from fnd.models.custom.resolution import resolve_model_object

        return resolve_model_object(spec, _parse_name(spec.like)["target"])

    def apply_benchmark_defaults(self, spec: ModelSpec) -> ModelSpec:
        return spec.model_copy(update={"features": spec.features and spec.features.apply_benchmark_defaults()})

    def check_parameters(self, spec: ModelSpec) -> None:
        from fnd.models.custom.adapters import create_adapter

        try:
            create_adapter(spec, ModelContext())
        except TypeError as error:  # the user's class, called with its parameters
            raise InputError(f"The model {spec.name!r} could not be built: {error}.") from error

    def prepare_process(self, spec: ModelSpec) -> None:
        from fnd.models.custom.adapters import prepare_adapter

        prepare_adapter(spec)

    def create_model(self, spec: ModelSpec, context: ModelContext) -> Model:
        from fnd.models.custom.adapters import create_adapter

        adapter = create_adapter(spec, context)
        adapter.load_resources()
        return adapter

    def describe_configuration(self, spec: ModelSpec, cells: pl.DataFrame) -> str:
        return f"Your own: {spec.description}{format_parameters(spec)}"


def _parse_name(like: str) -> re.Match[str]:
    match = _NAME_PATTERN.fullmatch(like)
    assert match, f"{like!r} is not a py: model"
    return match
