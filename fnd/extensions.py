"""The plug-in API: the interfaces, and the registries of their implementations. See docs/architecture.md."""

from fnd.data.labels import LabelSchema
from fnd.data.splits.protocols import PROTOCOLS, Aggregation, ProtocolInfo, SplitContext, SplitProtocol
from fnd.data.splits.split import Split
from fnd.errors import UnavailableError
from fnd.metrics.base import Metric, MetricInput
from fnd.metrics.influence import Influence
from fnd.metrics.registry import METRICS
from fnd.models.base import (
    Examples,
    FitContext,
    FitResult,
    FittedStage,
    InferenceVariant,
    Model,
    Predictions,
    SharedWork,
)
from fnd.models.factory import ModelContext, ModelFactory, ModelTraits, ResourceEstimate, Workload
from fnd.models.registry import MODEL_FACTORIES
from fnd.models.spec import ModelSpec
from fnd.models.transformer.backends import BACKENDS, CompiledModel, InferenceBackend

__all__ = [
    "BACKENDS",
    "METRICS",
    "MODEL_FACTORIES",
    "PROTOCOLS",
    "Aggregation",
    "CompiledModel",
    "Examples",
    "FitContext",
    "FitResult",
    "FittedStage",
    "InferenceBackend",
    "InferenceVariant",
    "Influence",
    "LabelSchema",
    "Metric",
    "MetricInput",
    "Model",
    "ModelContext",
    "ModelFactory",
    "ModelSpec",
    "ModelTraits",
    "Predictions",
    "ProtocolInfo",
    "ResourceEstimate",
    "SharedWork",
    "Split",
    "SplitContext",
    "SplitProtocol",
    "UnavailableError",
    "Workload",
]
