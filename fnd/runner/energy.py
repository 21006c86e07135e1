"""Measuring energy with hardware counters: RAPL through Linux's powercap interface, and NVML.

A counter covers its whole device, idle power included. Without a readable counter, nothing is estimated.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Self

import psutil
import pynvml

_POWERCAP_DIRECTORY = Path("/sys/class/powercap")
_RAPL_COMPONENTS = {"package": "cpu", "dram": "dram"}  # the zones `core`, `uncore` and `psys` overlap these
# RAPL is updated every millisecond, and NVML every 20 to 100 ms.
_RAPL_MIN_SECONDS, _NVML_MIN_SECONDS = 0.1, 2.0
_POLL_INTERVAL_SECONDS = 10.0  # a RAPL counter wraps around after minutes
_MAX_OTHER_CORE_COUNT = 0.5  # the mean number of cores that other processes may keep busy
_DURATION_TOLERANCE = 0.05


@dataclass(frozen=True)
class EnergyCounter:
    """A cumulative counter of `component`, which is `cpu`, `dram` or `gpu`. It wraps around at any `range_joules`."""

    component: str
    read_joules: Callable[[], float]
    range_joules: float | None = None


@dataclass(frozen=True)
class EnergyReading:
    """The energy that was consumed in `seconds`. A sum has the components that both readings have."""

    seconds: float = 0.0
    joules_by_component: Mapping[str, float] = field(default_factory=dict)

    def __add__(self, other: EnergyReading) -> EnergyReading:
        if not (self.seconds and other.seconds):
            return self if self.seconds else other
        joules_by_component = {
            component: joules + other.joules_by_component[component]
            for component, joules in self.joules_by_component.items()
            if component in other.joules_by_component
        }
        return EnergyReading(self.seconds + other.seconds, joules_by_component)

    def compute_total(self, charged_seconds: float | None = None) -> tuple[float, str] | tuple[None, None]:
        """Return the joules and the components that they cover, such as `cpu+gpu`, or None twice if not measured.

        Args:
            charged_seconds: The duration of the work that the result is reported for. A reading of another duration,
                as of a fit that resumed from a checkpoint, is not that work's energy.
        """
        components = sorted(self.joules_by_component)
        has_other_duration = (
            charged_seconds is not None and abs(self.seconds - charged_seconds) > _DURATION_TOLERANCE * charged_seconds
        )
        if not components or has_other_duration or self.seconds < _get_min_seconds(components):
            return None, None
        return sum(self.joules_by_component.values()), "+".join(components)


class EnergyMeter:
    """A context manager that sets `reading` on exit. It covers the CPU and, if `device` is `cuda`, the current GPU.

    A component is left out if one of its counters fails or stands still. So are the CPU and its memory while other
    processes are busy, since RAPL cannot attribute energy to a process.

    Attributes:
        min_seconds: The shortest interval that the counters resolve, or 0 if there are none.
    """

    def __init__(self, device: str) -> None:
        self._counters = list_rapl_counters() + (list_nvml_counters() if device == "cuda" else [])
        self._failed_components: set[str] = set()
        self._consumed_joules = [0.0] * len(self._counters)
        self._previous_joules: dict[int, float] = {}
        self._stop_event = threading.Event()
        self._polling_thread = threading.Thread(target=self._poll_counters, daemon=True)
        self.min_seconds = _get_min_seconds([counter.component for counter in self._counters]) if self._counters else 0
        self.reading = EnergyReading()

    def __enter__(self) -> Self:
        if self._counters:
            self._polling_thread.start()
        self._other_start_seconds = _read_other_cpu_seconds()
        self._read_counters()
        self._start_time = perf_counter()
        return self

    def __exit__(self, *exception_info: object) -> None:
        seconds = perf_counter() - self._start_time
        self._stop_event.set()
        if self._counters:
            self._polling_thread.join()
        self._read_counters()
        if _read_other_cpu_seconds() - self._other_start_seconds > _MAX_OTHER_CORE_COUNT * seconds:
            self._failed_components.update(_RAPL_COMPONENTS.values())
        joules_by_component: dict[str, float] = {}
        for counter, joules in zip(self._counters, self._consumed_joules, strict=True):
            if not joules and seconds >= self.min_seconds:  # virtual machines expose constant counters
                self._failed_components.add(counter.component)
            joules_by_component[counter.component] = joules_by_component.get(counter.component, 0) + joules
        self.reading = EnergyReading(
            seconds,
            {name: joules for name, joules in joules_by_component.items() if name not in self._failed_components},
        )

    def _poll_counters(self) -> None:
        while not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
            self._read_counters()

    def _read_counters(self) -> None:
        for index, counter in enumerate(self._counters):
            try:
                joules = counter.read_joules()
            except OSError, pynvml.NVMLError:
                self._failed_components.add(counter.component)
                continue
            increase = joules - self._previous_joules.get(index, joules)
            if increase < 0 and not counter.range_joules:  # the driver was reloaded
                self._failed_components.add(counter.component)
            self._consumed_joules[index] += increase % counter.range_joules if counter.range_joules else increase
            self._previous_joules[index] = joules


def list_rapl_counters() -> list[EnergyCounter]:
    """Return a counter for each CPU package and its memory, or none if they are unreadable, as usually without root."""
    counters = []
    with suppress(OSError):
        for zone_directory in sorted(_POWERCAP_DIRECTORY.glob("intel-rapl:*")):  # AMD's zones have this name too
            zone_type = (zone_directory / "name").read_text().strip().partition("-")[0]
            if zone_type in _RAPL_COMPONENTS:
                counters.append(_open_rapl_counter(_RAPL_COMPONENTS[zone_type], zone_directory))
        return counters
    return []


def list_nvml_counters() -> list[EnergyCounter]:
    """Return the counter of torch's current GPU, or none if it has none, as before Volta or in a MIG instance."""
    import torch

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        # By UUID, because NVML's indices ignore CUDA_VISIBLE_DEVICES.
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(None).uuid}")
        counter = EnergyCounter("gpu", lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3)
        counter.read_joules()
        return [counter]
    return []


def _open_rapl_counter(component: str, zone_directory: Path) -> EnergyCounter:
    def read_joules(file_name: str = "energy_uj") -> float:
        return int((zone_directory / file_name).read_text()) / 1e6

    read_joules()
    return EnergyCounter(component, read_joules, read_joules("max_energy_range_uj"))


def _get_min_seconds(components: Sequence[str]) -> float:
    return _NVML_MIN_SECONDS if "gpu" in components else _RAPL_MIN_SECONDS


def _read_other_cpu_seconds() -> float:
    """Return the CPU time of all other processes since boot."""
    system_times, process_times = psutil.cpu_times(), psutil.Process().cpu_times()
    return system_times.user + system_times.nice + system_times.system - process_times.user - process_times.system
