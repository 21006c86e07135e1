"""The factory of `FEATURES+CLASSIFIER` models."""

import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fnd.errors import format_argument, get_entry
from fnd.features.config import FEATURES, Features
from fnd.models.catalog import CLASSIFIERS, Classifier
from fnd.models.factory import (
    CLASSICAL_FAMILY,
    ModelContext,
    ModelFactory,
    ModelTraits,
    ResourceEstimate,
    Workload,
    format_parameters,
)

if TYPE_CHECKING:
    import polars as pl

    from fnd.models.base import Model
    from fnd.models.spec import ModelSpec


class ClassicalFactory(ModelFactory):
    """Combines an entry of `FEATURES` with one of `CLASSIFIERS`."""

    name, family = "classical", CLASSICAL_FAMILY
    description = "any of the features below with any of the classifiers, such as tfidf+svm"

    def matches_name(self, like: str) -> bool:
        return bool(re.fullmatch(r"[^:]*\+[^:]*", like)) and ".py" not in like

    def list_names(self) -> dict[str, str]:
        return {"FEATURES+CLASSIFIER": self.description}

    def get_default_features(self, like: str) -> Features:
        features_name, _, classifier_name = like.partition("+")
        features = get_entry("features", features_name, FEATURES)
        if get_entry("classifier", classifier_name, CLASSIFIERS).has_binary_features and features.kind != "word2vec":
            return features.model_copy(update={"kind": "counts", "binary": True, "sublinear": False})
        return features

    def validate_spec(self, spec: ModelSpec) -> None:
        self._reject_revision(spec)

    def get_traits(self, spec: ModelSpec) -> ModelTraits:
        features_name, _, classifier_name = spec.like.partition("+")
        is_in_catalog = features_name in FEATURES and classifier_name in CLASSIFIERS
        return ModelTraits(
            is_exclusive=False,
            can_save=True,
            handles_imbalance=True,
            is_reproducible=not _uses_word2vec(spec),
            style_indices=(list(FEATURES).index(features_name), list(CLASSIFIERS).index(classifier_name))
            if is_in_catalog
            else None,
        )

    def resolve_spec(self, spec: ModelSpec) -> ModelSpec:
        return spec

    def apply_benchmark_defaults(self, spec: ModelSpec) -> ModelSpec:
        assert spec.features
        defaults = _get_classifier(spec).benchmark_defaults.get(spec.features.kind, {})
        parameters = {key: value for key, value in defaults.items() if key not in spec.grid} | spec.parameters
        return spec.model_copy(update={"features": spec.features.apply_benchmark_defaults(), "parameters": parameters})

    def check_parameters(self, spec: ModelSpec) -> None:
        self.create_estimator(spec, seed=0)

    def get_incompatibility(self, spec: ModelSpec) -> str | None:
        classifier = CLASSIFIERS.get(spec.like.partition("+")[2])
        if classifier and classifier.needs_counts and _uses_word2vec(spec):
            return f"{classifier.solver} needs counts, and word2vec has negative values."
        return None

    def get_row_shortage(self, spec: ModelSpec, class_counts: Mapping[str, int]) -> str | None:
        from fnd.models.estimators.row_requirements import compute_row_requirement

        rarest_class, total_row_count = min(class_counts, key=class_counts.__getitem__), sum(class_counts.values())
        for _, candidate in spec.expand_grid():
            requirement = compute_row_requirement(self.create_estimator(candidate, seed=0), len(class_counts))
            if class_counts[rarest_class] < requirement.class_row_count:
                shortage = (
                    f"{requirement.class_row_count} of each class, but {rarest_class} has {class_counts[rarest_class]}"
                )
            elif total_row_count < requirement.total_row_count:
                shortage = f"{requirement.total_row_count}, but there are {total_row_count}"
            else:
                continue
            return (
                f"{spec.name} holds out some of its train rows, so it needs at least {shortage}. "
                f"Raise {format_argument('train_rows')} if it is set, add rows, or choose another classifier."
            )
        return None

    def estimate_resources(self, spec: ModelSpec, workload: Workload) -> ResourceEstimate:
        from fnd.models.classical.resources import estimate_resources

        assert spec.features
        return estimate_resources(spec.features, _get_classifier(spec), workload)

    def get_cache_key(self, spec: ModelSpec, seed: int) -> Hashable:
        assert spec.features
        return spec.features.unweighted_features, spec.features.get_effective_seed(seed)

    def list_preloaded_modules(self, spec: ModelSpec) -> list[str]:
        feature_modules = ["fnd.features.word2vec"] if _uses_word2vec(spec) else []
        return ["fnd.models.classical.model", _get_classifier(spec).estimator.partition(":")[0], *feature_modules]

    def prepare_process(self, spec: ModelSpec) -> None:
        from fnd.models.classical.model import prepare_features

        assert spec.features
        prepare_features(spec.features)
        self.create_estimator(spec, seed=0)

    def create_estimator(self, spec: ModelSpec, seed: int) -> Any:
        """Return the unfitted scikit-learn classifier of `spec`. Raises `InputError` for an invalid parameter."""
        from fnd.models.estimators.construction import configure_estimator

        return configure_estimator(_get_classifier(spec).create_estimator(), spec.name, spec.parameters, seed)

    def create_model(self, spec: ModelSpec, context: ModelContext) -> Model:
        from fnd.models.classical.model import ClassicalModel

        assert spec.features
        estimator = self.create_estimator(spec, context.seed)
        return ClassicalModel(spec.features, _get_classifier(spec), estimator, context.seed)

    def load_model(self, spec: ModelSpec, directory: Path, context: ModelContext) -> Model:
        from fnd.models.classical.model import ClassicalModel

        return ClassicalModel.load(directory, _get_classifier(spec))

    def describe_configuration(self, spec: ModelSpec, cells: pl.DataFrame) -> str:
        classifier = CLASSIFIERS.get(spec.like.partition("+")[2])
        solver = next(iter(cells["backend"].drop_nulls()), classifier.solver if classifier else spec.like)
        return f"Classifier: {solver}{format_parameters(spec)}"

    def list_citations(self, spec: ModelSpec) -> list[str]:
        classifier = CLASSIFIERS.get(spec.like.partition("+")[2])
        return [*super().list_citations(spec), "pedregosa2011", *(classifier.citations if classifier else ())]


def _get_classifier(spec: ModelSpec) -> Classifier:
    return CLASSIFIERS[spec.like.partition("+")[2]]


def _uses_word2vec(spec: ModelSpec) -> bool:
    return spec.features is not None and spec.features.kind == "word2vec"
