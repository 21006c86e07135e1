"""Running an ONNX graph on the CPU with ONNX Runtime or OpenVINO. Neither library sends telemetry from here."""

import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from onnx import TensorProto, helper

if TYPE_CHECKING:
    from fnd.models.transformer.onnx_graph import OnnxModel

type GraphFunction = Callable[[dict[str, np.ndarray]], np.ndarray]  # from a graph's inputs to its only output

OPENVINO_TYPES_BY_PRECISION = {"fp32": "f32", "bf16": "bf16"}
_ERROR_LOG_LEVEL = 3


def import_onnxruntime() -> Any:
    """Return the module `onnxruntime`, whose official builds upload usage events unless this variable is set."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def import_openvino() -> Any:
    """Return the module `openvino`, without its optional converter, whose import uploads a usage event."""
    if "openvino" not in sys.modules:
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # makes its import fail
        try:
            import openvino  # noqa: F401
        finally:
            del sys.modules["openvino.tools.ovc"]
    return sys.modules["openvino"]


def compile_with_onnxruntime(model: OnnxModel) -> GraphFunction:
    """Create a session with as many threads as torch has. It declares the weights in `model.proto`."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), _ERROR_LOG_LEVEL
    options.enable_mem_pattern = False  # it would store a plan for each input shape
    # Threads that spin between calls would take the cores from the tokenizer, or from another model.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if os.environ.get("OMP_WAIT_POLICY", "").lower() == "passive":
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for name, weight in model.weights.items():
        initializer = model.proto.graph.initializer.add(
            name=name,
            data_type=helper.np_dtype_to_tensor_dtype(weight.dtype),
            dims=weight.shape,
            data_location=TensorProto.EXTERNAL,
        )
        initializer.external_data.add(key="location", value=name)
    values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, model.weights.values()))
    options.add_external_initializers(list(model.weights), values)
    session = onnxruntime.InferenceSession(model.proto.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def compile_with_openvino(model: OnnxModel, precision: str) -> GraphFunction:
    """Compile for `fp32` or `bf16`, with as many threads as torch has. It declares the weights in `model.proto`."""
    openvino = import_openvino()
    for name, weight in model.weights.items():
        model.proto.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, weight.shape))
    core = openvino.Core()
    graph = core.read_model(model.proto.SerializeToString())
    for parameter in graph.get_parameters():
        if (array := model.weights.get(parameter.get_friendly_name())) is not None:
            parameter.output(0).replace(openvino.op.Constant(array, shared_memory=True).output(0))
            graph.remove_parameter(parameter)
    settings = {
        "INFERENCE_PRECISION_HINT": OPENVINO_TYPES_BY_PRECISION[precision],
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # concurrent processes would all be pinned to the same cores
    }
    request, lock = core.compile_model(graph, "CPU", settings).create_infer_request(), threading.Lock()

    def run_graph(inputs: dict[str, np.ndarray], _shared_weights: object = model.weights) -> np.ndarray:
        with lock:  # a server predicts in several threads
            output: np.ndarray = request.infer(inputs, share_inputs=True)[0]
        return output

    return run_graph
