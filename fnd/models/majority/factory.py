"""The factory of `majority`."""

from pathlib import Path
from typing import TYPE_CHECKING

from fnd.models.catalog import MAJORITY_BASELINE
from fnd.models.factory import BASELINE_FAMILY, ModelContext, ModelFactory, ModelTraits, ResourceEstimate, Workload

if TYPE_CHECKING:
    from fnd.models.base import Model
    from fnd.models.spec import ModelSpec

_PROCESS_START_SECONDS, _PROCESS_MEMORY_GB = 0.3, 0.25


class MajorityFactory(ModelFactory):
    """Creates the baseline that every suite includes."""

    name, description, family = MAJORITY_BASELINE, "the most frequent class of the train rows", BASELINE_FAMILY
    traits = ModelTraits(is_exclusive=False, can_save=True, is_reproducible=True)

    def matches_name(self, like: str) -> bool:
        return like == self.name

    def resolve_spec(self, spec: ModelSpec) -> ModelSpec:
        return spec

    def estimate_resources(self, spec: ModelSpec, workload: Workload) -> ResourceEstimate:
        startup_seconds = _PROCESS_START_SECONDS if workload.is_timed and workload.fit_count else 0
        return ResourceEstimate(
            startup_seconds * workload.speed.python_slowdown, _PROCESS_MEMORY_GB + workload.text_memory_gb
        )

    def prepare_process(self, spec: ModelSpec) -> None:
        import fnd.models.majority.model  # noqa: F401

    def create_model(self, spec: ModelSpec, context: ModelContext) -> Model:
        from fnd.models.majority.model import MajorityModel

        return MajorityModel(context.label_schema.class_count)

    def load_model(self, spec: ModelSpec, directory: Path, context: ModelContext) -> Model:
        from fnd.models.majority.model import MajorityModel

        return MajorityModel.load(directory)
