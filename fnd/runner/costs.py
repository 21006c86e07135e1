"""Accounting for the costs of a fit, including work that another process did for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter

from fnd.runner.energy import EnergyMeter, EnergyReading
from fnd.runner.profiling import MemoryMonitor, get_gpu_peak_memory_mb

_MIN_ENERGY_SECONDS = 0.05  # in a shorter interval, the load of other processes cannot be told from rounding


@dataclass(frozen=True)
class Costs:
    """The costs of a fit, or of a part of one. `peak_mb` is relative to the resident memory at its start."""

    seconds: float
    peak_mb: float
    gpu_peak_mb: float | None
    energy: EnergyReading


class CostMeter:
    """Sums the time and energy of the blocks under `measure_time`, and tracks the peak memory since its construction.

    Args:
        device: `cuda` adds the energy of the GPU.
        parent: The meter of the enclosing work, whose peak memory includes this one's.

    Attributes:
        seconds: The time so far, without that of an unfinished block.
    """

    def __init__(self, device: str, parent: CostMeter | None = None) -> None:
        self.seconds, self._device, self._energy = 0.0, device, EnergyReading()
        self._memory_monitor: MemoryMonitor = MemoryMonitor(parent._memory_monitor if parent else None)
        self._gpu_peak_mb = 0.0
        self._start_time: float | None = None

    @contextmanager
    def measure_time(self) -> Iterator[None]:
        """Add the duration of the block to `seconds`."""
        self._start_clock()
        try:
            yield
        finally:
            self._stop_clock()

    @contextmanager
    def pause_measurement(self) -> Iterator[None]:
        """Exclude the time and the temporary memory of the block. Memory that it leaves allocated counts."""
        with self._pause_clock(), self._memory_monitor.pause_measurement():
            yield

    def measure_part[T](self, function: Callable[[CostMeter], T], device: str | None = None) -> tuple[T, Costs]:
        """Call `function` with a new meter, and return its result and that meter's costs, which are charged here too."""
        with self._pause_clock():
            part_meter = CostMeter(device or self._device, self)
            result, costs = function(part_meter), part_meter.read_costs()
        self.charge_time(costs)
        self.charge_memory(replace(costs, peak_mb=0))  # the memory monitors are nested already
        return result, costs

    def charge_time(self, costs: Costs) -> None:
        """Add the time and the energy of `costs`, if this is called under `measure_time`."""
        if self._start_time is not None:
            self.seconds += costs.seconds
            self._energy += costs.energy

    def charge_memory(self, costs: Costs) -> None:
        """Count the peak memory of `costs` as if that work ran now."""
        self._memory_monitor.add_temporary_usage(costs.peak_mb)
        self._gpu_peak_mb = max(self._gpu_peak_mb, costs.gpu_peak_mb or 0)

    def read_costs(self) -> Costs:
        """Return the costs so far."""
        gpu_peak_mb = max(self._gpu_peak_mb, get_gpu_peak_memory_mb() or 0)
        return Costs(self.seconds, self._memory_monitor.get_peak_mb(), gpu_peak_mb or None, self._energy)

    @contextmanager
    def _pause_clock(self) -> Iterator[None]:
        if was_running := self._start_time is not None:
            self._stop_clock()
        try:
            yield
        finally:
            if was_running:
                self._start_clock()

    def _start_clock(self) -> None:
        self._energy_meter = EnergyMeter(self._device).__enter__()
        self._start_time = perf_counter()

    def _stop_clock(self) -> None:
        assert self._start_time is not None
        self.seconds += perf_counter() - self._start_time
        self._start_time = None
        self._energy_meter.__exit__()
        if self._energy_meter.reading.seconds >= _MIN_ENERGY_SECONDS:
            self._energy += self._energy_meter.reading
