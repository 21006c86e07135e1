"""Suites: which models run on which corpora, and with what budget."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from fnd.config import StrictModel, find_config_file, read_toml, resolve_relative_path, translate_validation_errors
from fnd.data.catalog import CORPORA
from fnd.data.reading import Reading
from fnd.data.splits.protocols import DEFAULT_PROTOCOL
from fnd.errors import InputError, require_positive_number
from fnd.experiments.budget import DEFAULT_MARGIN, Budget, check_margin, check_metric
from fnd.features.languages import check_language
from fnd.models.catalog import MAJORITY_BASELINE, STRONG_BASELINE
from fnd.models.factory import CASCADE_FAMILY
from fnd.models.registry import find_factory
from fnd.models.spec import ModelSpec, get_base_model_name, validate_model_tables
from fnd.models.stages import resolve_with_stages

DEFAULT_SUITE = "quick"


def check_price(price_per_hour: float) -> float:
    """Return `price_per_hour`. Raises `InputError` unless it is positive and finite."""
    return require_positive_number("price_per_hour", price_per_hour)


class SplitSettings(StrictModel):
    """The settings that determine a study's splits."""

    datasets: tuple[str, ...] = Field(min_length=1)
    protocols: tuple[str, ...] = Field((DEFAULT_PROTOCOL,), min_length=1)
    split_seed: NonNegativeInt = 0
    train_rows: PositiveInt | None = None
    test_rows: PositiveInt | None = None
    reading: Reading = Reading()
    group: str | None = Field(default=None, min_length=1)
    test_sets: tuple[str, ...] = ()
    train_sizes: tuple[PositiveInt, ...] = ()


class Study(SplitSettings, Budget):
    """Every model on every dataset, under every protocol."""

    models: tuple[ModelSpec, ...] = Field(min_length=1)
    seeds: PositiveInt = 1
    language: Annotated[str, AfterValidator(check_language)] | None = None


class Suite(StrictModel):
    """The content of a suite file: all settings that determine what a run measures."""

    name: str
    description: str = ""
    notes: tuple[str, ...] = ()
    study: tuple[Study, ...] = Field(min_length=1)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    accuracy_only: bool = False
    margin: Annotated[float, AfterValidator(check_margin)] = DEFAULT_MARGIN
    metric: Annotated[str, AfterValidator(check_metric)] | None = None
    price_per_hour: Annotated[float, AfterValidator(check_price)] | None = None

    @model_validator(mode="after")
    def _check_unique_model_names(self) -> Self:
        specs_by_name: dict[str, ModelSpec] = {}
        for model in (model for study in self.study for model in study.models):
            first_spec = specs_by_name.setdefault(model.name, model)
            if first_spec.code is not model.code or first_spec != model:
                raise ValueError(f"two different models are called {model.name!r}; give one a new `name`")
        return self


def load_suite(name: str | Path | None, overrides: Mapping[str, Any], use_benchmark_defaults: bool = True) -> Suite:
    """Read a suite, and apply `overrides` to it.

    Args:
        name: A built-in suite or a TOML file. None means the default suite, of which only the models are used if
            `overrides` has `datasets`.
        overrides: Values by suite or study key. None and empty values are ignored.
        use_benchmark_defaults: If False, models keep their libraries' defaults, as those from a stored run must.

    Raises:
        InputError: The file is missing, or a setting is invalid.
    """
    overrides = {key: value for key, value in overrides.items() if value is not None and value not in ((), [])}
    path = find_config_file("suite", name or DEFAULT_SUITE)
    document = read_toml(path)
    is_ad_hoc = name is None and "datasets" in overrides
    if is_ad_hoc:
        document = {"name": "custom", "models": document["models"]}
    studies = _list_study_tables(path, document, overrides.get("datasets"))
    study_overrides = {
        key: value for key, value in overrides.items() if key in Study.model_fields and key != "datasets"
    }
    suite_settings = {key: value for key, value in (document | overrides).items() if key not in Study.model_fields}
    if study_overrides or "datasets" in overrides:  # the notes describe the unmodified suite
        suite_settings.pop("notes", None)
    studies = [study | study_overrides for study in studies]
    if not (is_ad_hoc and "models" in overrides):
        studies = [_add_baselines(study) for study in studies]
    is_user_file = bool(name and Path(name).suffix)
    source = path if is_user_file else "Bad settings"
    for study in studies:
        validate_model_tables(study.get("models"), source)
    implicit_key_prefix = "" if is_user_file and "study" in document else r"study\[\d+\]\."
    with translate_validation_errors(source, implicit_key_prefix):
        suite = Suite.model_validate({"name": path.stem} | suite_settings | {"study": studies})
    declared_specs = [spec for study in suite.study for spec in study.models]
    resolved_studies = (
        _resolve_study(study, declared_specs, overrides, use_benchmark_defaults) for study in suite.study
    )
    return suite.model_copy(update={"study": tuple(resolved_studies)})


def add_cascade_stages(suite: Suite) -> Suite:
    """Add the stages of each cascade to its study's models, so that the report can compare it with them."""

    def iterate_with_stages(spec: ModelSpec, declared_specs: Sequence[ModelSpec]) -> Iterator[ModelSpec]:
        for stage in spec.stages if spec.family == CASCADE_FAMILY else ():
            if not any(map(stage.has_same_settings, declared_specs)):
                yield from iterate_with_stages(stage, declared_specs)
        yield spec

    def complete_study(study: Study) -> Study:
        specs = {spec.name: spec for model in study.models for spec in iterate_with_stages(model, study.models)}
        return study.model_copy(update={"models": tuple(specs.values())})

    return suite.model_copy(update={"study": tuple(map(complete_study, suite.study))})


def _list_study_tables(
    suite_path: Path, document: dict[str, Any], dataset_names: list[str] | None
) -> list[dict[str, Any]]:
    """Return each study of `document` with the top-level defaults. `dataset_names`, if any, replace its datasets."""

    def resolve_models(table: dict[str, Any]) -> dict[str, Any]:
        return table | {"models": _resolve_model_paths(suite_path, table["models"])} if "models" in table else table

    tables = document.get("study", [{}])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{suite_path}: write each study under its own [[study]] heading.")
    defaults = resolve_models({key: value for key, value in document.items() if key in Study.model_fields})
    studies = [_resolve_test_set_paths(suite_path, defaults | resolve_models(table)) for table in tables]
    defaults = _resolve_test_set_paths(suite_path, defaults)
    if dataset_names is None:
        return [_resolve_dataset_paths(suite_path, study) for study in studies]
    return _select_datasets(studies, defaults if "models" in defaults else studies[0], dataset_names)


def _resolve_study(
    study: Study, declared_specs: list[ModelSpec], overrides: Mapping[str, Any], use_benchmark_defaults: bool
) -> Study:
    """Resolve each model. For its training budget, the precedence is `overrides`, then the model, then `study`."""

    def resolve_model(spec: ModelSpec) -> ModelSpec:
        budget = {
            key: overrides.get(key, spec.parameters.get(key, getattr(study, key))) for key in ("epochs", "max_tokens")
        }
        spec = spec.factory.resolve_spec(spec).apply_language(study.language)
        if use_benchmark_defaults:
            # `apply_budget` fills in the default epochs, so a factory can tell whether they are set only before it.
            if budget["epochs"] is not None and spec.factory.has_training_budget:
                spec = spec.model_copy(update={"parameters": spec.parameters | {"epochs": budget["epochs"]}})
            spec = spec.factory.apply_benchmark_defaults(spec)
        return spec.apply_budget(**budget)

    models = tuple(resolve_with_stages(spec, declared_specs, resolve_model) for spec in study.models)
    return study.model_copy(update={"models": models})


def _select_datasets(
    studies: list[dict[str, Any]], default_study: dict[str, Any], dataset_names: list[str]
) -> list[dict[str, Any]]:
    """Restrict `studies` to `dataset_names`. A dataset that is in none of them gets the settings of `default_study`."""
    filtered_studies = [
        study | {"datasets": [name for name in study.get("datasets", ()) if name in dataset_names]} for study in studies
    ]
    unlisted_names = [
        name for name in dataset_names if not any(name in study["datasets"] for study in filtered_studies)
    ]
    return [study for study in (*filtered_studies, default_study | {"datasets": unlisted_names}) if study["datasets"]]


def _resolve_dataset_paths(suite_path: Path, study: dict[str, Any]) -> dict[str, Any]:
    names = study.get("datasets")
    if not isinstance(names, list):
        return study
    return study | {"datasets": [resolve_relative_path(suite_path, name, CORPORA) for name in names]}


def _resolve_test_set_paths(suite_path: Path, study: dict[str, Any]) -> dict[str, Any]:
    names = study.get("test_sets")
    if not isinstance(names, list):
        return study
    return study | {"test_sets": [resolve_relative_path(suite_path, name) for name in names]}


def _resolve_model_paths(suite_path: Path, models: Any) -> Any:
    """Resolve the file paths in `models` relative to `suite_path`. Model names are unchanged."""

    def resolve_path(name: str) -> str:
        path = suite_path.parent / Path(name).expanduser()
        return str(path) if name and path.exists() else name

    def resolve_model(model: Any) -> Any:
        table = {"name": model} if isinstance(model, str) else model
        if (base_name := get_base_model_name(table)) is None or (factory := find_factory(base_name)) is None:
            return model
        resolved_name = factory.map_paths(base_name, resolve_path)
        return model if resolved_name == base_name else table | {"like": resolved_name}

    return list(map(resolve_model, models)) if isinstance(models, list) else models


def _add_baselines(study: dict[str, Any]) -> dict[str, Any]:
    models = study.get("models")
    if not isinstance(models, list):
        return study
    return study | {"models": [*(name for name in (MAJORITY_BASELINE, STRONG_BASELINE) if name not in models), *models]}
