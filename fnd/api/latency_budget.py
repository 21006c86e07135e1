"""The latency budget of `fnd train`: the mean time to label one text, on the device that the model would use."""

from collections.abc import Mapping, Sequence

from fnd.analysis.costs import CPU, GPU, list_latency_machines
from fnd.analysis.model_result import ModelResult
from fnd.errors import InputError, format_argument
from fnd.report.formatting import format_number
from fnd.runner.machine import check_device, find_gpu
from fnd.storage.cell_record import CellRecord


def get_measured_latency_ms(record: CellRecord) -> float | None:
    """Return the mean latency of a fit on the GPU if it has one, and otherwise on the CPU. None if it was not timed."""
    return record.measurements.gpu.latency_mean_ms or record.measurements.cpu.latency_mean_ms


def get_stored_latencies_ms(results: Sequence[ModelResult], device: str | None) -> dict[str, float]:
    """Return the latencies of a run's `results` by model name, each from the machine that timed most of them.

    A GPU latency counts only if `device` gives a GPU on this machine.

    Raises:
        InputError: None of `results` was timed.
    """
    uses_gpu = bool(list_latency_machines(results, GPU) and find_gpu(check_device(device), uses_gpu=True))
    latencies_ms: dict[str, float] = {}
    for latency_device in (GPU, CPU) if uses_gpu else (CPU,):
        for machine in list_latency_machines(results, latency_device):
            for result in results:
                if (latency_ms := result.get_latency_ms(latency_device, machine)) is not None:
                    latencies_ms.setdefault(result.name, latency_ms)
    if not latencies_ms:
        raise InputError(
            f"{format_argument('max_latency_ms')} needs latencies, and this run has none. Repeat it without "
            f"{format_argument('accuracy_only')}, or leave out {format_argument('run')}."
        )
    return latencies_ms


def list_names_within_budget(latencies_ms: Mapping[str, float], max_latency_ms: float, source: str) -> list[str]:
    """Return the keys of `latencies_ms`, which must not be empty, whose value is at most `max_latency_ms`.

    Raises:
        InputError: There is none. In its message, `source` says where the latencies were measured.
    """
    if names := [name for name, latency_ms in latencies_ms.items() if latency_ms <= max_latency_ms]:
        return names
    fastest_name = min(latencies_ms, key=latencies_ms.__getitem__)
    raise InputError(
        f"No model is within {format_argument('max_latency_ms', max_latency_ms)}, so none was saved. The fastest, "
        f"{fastest_name}, took a mean of {format_number(latencies_ms[fastest_name])} ms per text {source}. "
        "Raise the limit, or choose faster models."
    )
