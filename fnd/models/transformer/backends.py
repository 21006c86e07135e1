"""Inference back ends: the ways of running a fine-tuned classifier. Importing this module loads no numerical library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from fnd.registry import Registry

if TYPE_CHECKING:
    from fnd.models.transformer.onnx_graph import OnnxModel
    from fnd.models.transformer.padding import PaddingSide
    from fnd.models.transformer.runtimes import GraphFunction

DEFAULT_BACKEND, INT8_BACKEND = "auto", "int8"


@dataclass(frozen=True)
class CompiledModel:
    """A classifier that is ready to predict on one device.

    Attributes:
        compute_logits: Takes unpadded token IDs for each text. Returns a row of logits per text, on the CPU.
        precision: Of the matrix products, such as `fp32`.
        description: For the columns `backend`, `cpu_backend` and `gpu_backend`.
        weight_bytes: The size of the weights, if it is not that of the fp32 module.
    """

    compute_logits: Callable[[Sequence[Sequence[int]]], Any]
    precision: str
    description: str
    weight_bytes: int | None = None


class InferenceBackend(ABC):
    """A transformer's parameter `backend` selects one by its `name`. It is pickled to worker processes.

    Attributes:
        allows_graphs: Whether a GPU replays training steps as CUDA graphs.
    """

    name: str
    allows_graphs: bool = False

    @property
    def changes_training(self) -> bool:
        """Whether a model needs a fit of its own, instead of reusing that of the default back end."""
        return False

    @abstractmethod
    def is_available(self, device: str) -> bool:
        """Return whether this back end runs on `device`, which is `cpu`, `cuda` or `mps`."""

    @abstractmethod
    def compile_model(self, module: Any, device: str, padding_side: PaddingSide | None) -> CompiledModel:
        """Prepare a classifier for prediction. It may be moved to `device`, but its weights must not change.

        Args:
            module: A fine-tuned Hugging Face sequence classifier, in fp32.
            device: `cpu`, `cuda` or `mps`.
            padding_side: The side on which masked padding changes no logit, or None if any padding does.
        """

    def import_libraries(self) -> None:
        """Import what `compile_model` needs, so that the measured memory excludes it."""
        return None

    def select_fastest_model(self, compiled_model: CompiledModel, module: Any, device: str) -> CompiledModel:
        """Return the model to time and to serve with: the result of `compile_model`, or a faster equivalent."""
        return compiled_model

    def get_skip_reason(self, module: Any) -> str | None:
        """Return why a benchmark of `module` would mislead on this machine, if it would. A saved model still loads."""
        return None


@dataclass(frozen=True)
class TorchBackend(InferenceBackend):
    """fnd's forward pass in torch, in the device's fastest floating-point type or, on a CPU, in int8."""

    name: str
    uses_int8: bool = False
    allows_graphs: bool = False

    @property
    def changes_training(self) -> bool:
        return self.allows_graphs != _TORCH_BACKEND.allows_graphs

    def is_available(self, device: str) -> bool:
        return device == "cpu" or not self.uses_int8

    def compile_model(self, module: Any, device: str, padding_side: PaddingSide | None) -> CompiledModel:
        from fnd.models.transformer.devices import PRECISION_NAMES_BY_DTYPE
        from fnd.models.transformer.frozen import compute_int8_weight_bytes
        from fnd.models.transformer.network import Network
        from fnd.models.transformer.pooling import PooledEncoder, PooledNetwork
        from fnd.models.transformer.steps import create_logit_function

        network_type = PooledNetwork if isinstance(module, PooledEncoder) else Network
        network = network_type(module, device, self.uses_int8, padding_side, self.allows_graphs)
        compute_logits = create_logit_function(network)
        return CompiledModel(
            compute_logits,
            "int8" if self.uses_int8 else PRECISION_NAMES_BY_DTYPE[network.dtype],
            f"torch, {network.describe_batching()}",
            compute_int8_weight_bytes(module) if self.uses_int8 else None,
        )


class OnnxBackend(InferenceBackend):
    """A library that runs fnd's ONNX graph on the CPU.

    torch takes over for an architecture that has no such graph, or if the compiled model fails its check.
    """

    library: str
    uses_int8 = False

    def is_available(self, device: str) -> bool:
        return device == "cpu" and all(map(find_spec, ("onnx", self.library)))

    def compile_model(self, module: Any, device: str, padding_side: PaddingSide | None) -> CompiledModel:
        from fnd.logging_utils import logger
        from fnd.models.transformer.onnx_graph import is_convertible
        from fnd.models.transformer.probes import require_agreement

        if is_convertible(module):
            try:
                # The check precedes quantisation, whose error may be large and belongs in the int8 model's scores.
                compiled_model = self._compile_module(module, uses_int8=False)
                require_agreement(compiled_model, module)
                if not self.uses_int8:
                    return compiled_model
                del compiled_model  # before the next one is compiled
                return self._compile_module(module, uses_int8=True)
            except Exception as error:  # each library has its own exception types
                logger.warning(
                    f"  The back end {self.name} failed ({' '.join(str(error).split())[:200]}). Using torch."
                )
        return TorchBackend(self.name, self.uses_int8).compile_model(module, device, padding_side)

    @abstractmethod
    def compile_graph(self, model: OnnxModel) -> tuple[GraphFunction, str]:
        """Return the function that runs `model`, and its floating-point precision."""

    def _compile_module(self, module: Any, uses_int8: bool) -> CompiledModel:
        from fnd.models.transformer.frozen import compute_int8_weight_bytes
        from fnd.models.transformer.onnx_graph import build_onnx_model
        from fnd.models.transformer.onnx_inference import OnnxFunction

        run_graph, precision = self.compile_graph(build_onnx_model(module, uses_int8))
        return CompiledModel(
            OnnxFunction(module, run_graph),
            "int8" if uses_int8 else precision,
            f"{self.library}, packed batches",
            compute_int8_weight_bytes(module) if uses_int8 else None,
        )


class OnnxRuntimeBackend(OnnxBackend):
    """ONNX Runtime, which has no bf16 on x86."""

    name = library = "onnxruntime"

    def import_libraries(self) -> None:
        if self.is_available("cpu"):
            from fnd.models.transformer.runtimes import import_onnxruntime

            import_onnxruntime()

    def compile_graph(self, model: OnnxModel) -> tuple[GraphFunction, str]:
        from fnd.models.transformer.runtimes import compile_with_onnxruntime

        return compile_with_onnxruntime(model), "fp32"


class Int8Backend(OnnxRuntimeBackend):
    """ONNX Runtime's int8 kernels, or torch's for an architecture without an ONNX graph."""

    name, uses_int8 = INT8_BACKEND, True

    def get_skip_reason(self, module: Any) -> str | None:
        import torch

        from fnd.models.transformer.onnx_graph import is_convertible

        # AVX2 suffices for ONNX Runtime's kernels, but torch's then take over ten times as long as fp32.
        names = ("avx2", "dot") if is_convertible(module) else ("avx512_vnni", "avx_vnni", "amx_int8")
        if any(map(torch.cpu.get_capabilities().get, names)):
            return None
        return (
            f"For the architecture {module.config.model_type}, int8 is faster than fp32 only on a CPU with "
            f"{' or '.join(names)} instructions, which this one lacks. Run the model without int8."
        )


class OpenVinoBackend(OnnxBackend):
    """OpenVINO, in bf16 if the CPU computes in it."""

    name = library = "openvino"

    def import_libraries(self) -> None:
        if self.is_available("cpu"):
            from fnd.models.transformer.runtimes import import_openvino

            import_openvino()

    def compile_graph(self, model: OnnxModel) -> tuple[GraphFunction, str]:
        from fnd.models.transformer.runtimes import compile_with_openvino

        precision = get_cpu_precision()
        return compile_with_openvino(model, precision), precision


class AutoBackend(InferenceBackend):
    """The fastest unquantised back end.

    `compile_model` chooses by the hardware alone, so that predictions depend neither on a timing nor on whether OpenVINO
    is installed. `select_fastest_model` then times the others.
    """

    name = DEFAULT_BACKEND

    def __init__(self) -> None:
        self.allows_graphs = _TORCH_BACKEND.allows_graphs

    def is_available(self, device: str) -> bool:
        return True

    def import_libraries(self) -> None:
        OnnxRuntimeBackend().import_libraries()

    def compile_model(self, module: Any, device: str, padding_side: PaddingSide | None) -> CompiledModel:
        return self._list_candidates(module, device)[0].compile_model(module, device, padding_side)

    def select_fastest_model(self, compiled_model: CompiledModel, module: Any, device: str) -> CompiledModel:
        from fnd.models.transformer.probes import is_faster

        for backend in self._list_candidates(module, device)[1:]:
            candidate = backend.compile_model(module, device, "right")
            if is_faster(candidate, compiled_model, module):
                compiled_model = candidate
            del candidate  # before the next one is compiled
        return compiled_model

    @staticmethod
    def _list_candidates(module: Any, device: str) -> list[InferenceBackend]:
        onnx_backends = [
            backend for backend in (OnnxRuntimeBackend(), OpenVinoBackend()) if backend.is_available(device)
        ]
        if onnx_backends:
            from fnd.models.transformer.onnx_graph import is_convertible

            if is_convertible(module):
                is_fp32 = get_cpu_precision() == "fp32"
                return [*onnx_backends, _TORCH_BACKEND] if is_fp32 else [_TORCH_BACKEND, *onnx_backends]
        return [_TORCH_BACKEND]


def get_cpu_precision() -> str:
    """Return `bf16` if this CPU computes in it, and otherwise `fp32`."""
    from fnd.models.transformer.devices import PRECISION_NAMES_BY_DTYPE, activate_device, select_dtype

    return PRECISION_NAMES_BY_DTYPE[select_dtype(activate_device("cpu"))]


_TORCH_BACKEND = TorchBackend("torch", allows_graphs=True)
BACKENDS = Registry[InferenceBackend](
    "back end",
    AutoBackend(),
    _TORCH_BACKEND,
    TorchBackend("torch-eager"),
    OnnxRuntimeBackend(),
    OpenVinoBackend(),
    Int8Backend(),
)
