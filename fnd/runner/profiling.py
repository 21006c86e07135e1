"""Measuring a fitted model's latency, throughput and memory, from raw text to label."""

import ctypes
import resource
import sys
import timeit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil

from fnd.models.base import InferenceVariant
from fnd.runner.energy import EnergyMeter

LATENCY_TEXT_COUNT = 100
BATCH_TEXT_COUNT = 256
WARM_UP_TEXT_COUNT = 5
# Each round takes one of every five texts in order of length. The first two together are centred on the median length.
_ROUND_OFFSETS = (1, 3, 2, 0, 4)
LATENCY_TOLERANCE = 0.05
_MIN_LATENCY_SECONDS = 1.0  # a faster model is timed on the whole sample
_MIN_FULL_SAMPLE_TEXT_COUNT, _MAX_FULL_SAMPLE_TEXT_COUNT, _FULL_SAMPLE_SECONDS = 500, 10_000, 10.0
_MIN_THROUGHPUT_SECONDS = 0.3
_MAX_THROUGHPUT_REPEAT_COUNT = 100


@dataclass(frozen=True)
class Throughput:
    """The rate of batched prediction, and its energy if the hardware has counters."""

    docs_per_second: float
    joules_per_document: float | None
    energy_components: str | None


def measure_latencies_ms(variant: InferenceVariant, texts: Sequence[str]) -> dict[int, float]:
    """Time single texts after warming up on the last ones. Return the latencies by ascending index into `texts`.

    Fewer than `LATENCY_TEXT_COUNT` texts are repeated, so an index may exceed their number.
    """
    for text in texts[-WARM_UP_TEXT_COUNT:]:
        _time_prediction(variant, [text])
    measure_sample_ms = _measure_full_sample_ms if variant.needs_full_sample else _measure_until_stable_ms
    return dict(sorted(measure_sample_ms(variant, texts).items()))


def _measure_until_stable_ms(variant: InferenceVariant, texts: Sequence[str]) -> dict[int, float]:
    """Time the first `LATENCY_TEXT_COUNT` texts in rounds, until a round leaves the median, the mean and p95 stable.

    Each round spans all lengths, so that models that stop after different rounds are compared on like texts.
    """
    sample = [texts[index % len(texts)] for index in range(LATENCY_TEXT_COUNT)]
    indices_by_length = sorted(range(len(sample)), key=lambda index: len(sample[index]))
    latencies_ms: dict[int, float] = {}
    previous_statistics = None
    for offset in _ROUND_OFFSETS:
        for index in sorted(indices_by_length[offset :: len(_ROUND_OFFSETS)]):
            latencies_ms[index] = 1000 * _time_prediction(variant, [sample[index]])
        values = list(latencies_ms.values())
        statistics = np.array([np.mean(values), *np.percentile(values, (50, 95))])
        is_stable = previous_statistics is not None and np.allclose(previous_statistics, statistics, LATENCY_TOLERANCE)
        if is_stable and sum(values) >= 1000 * _MIN_LATENCY_SECONDS:
            break
        previous_statistics = statistics
    return latencies_ms


def _measure_full_sample_ms(variant: InferenceVariant, texts: Sequence[str]) -> dict[int, float]:
    """The error of the mean depends on the number of slow texts, so the sample is limited by time."""
    text_count = max(len(texts), LATENCY_TEXT_COUNT)
    latencies_ms, total_seconds = dict[int, float](), 0.0
    for index in np.random.default_rng(0).permutation(text_count)[:_MAX_FULL_SAMPLE_TEXT_COUNT].tolist():
        if len(latencies_ms) >= _MIN_FULL_SAMPLE_TEXT_COUNT and total_seconds >= _FULL_SAMPLE_SECONDS:
            break
        seconds = _time_prediction(variant, [texts[index % len(texts)]])
        latencies_ms[index], total_seconds = 1000 * seconds, total_seconds + seconds
    return latencies_ms


def measure_throughput(variant: InferenceVariant, texts: Sequence[str]) -> Throughput:
    """Time `texts` in batches of `BATCH_TEXT_COUNT`. For a fast model, the rate is a median over repeats."""
    batches = [list(batch) for batch in batched(texts, BATCH_TEXT_COUNT, strict=False)]

    def time_batches() -> float:
        return sum(_time_prediction(variant, batch) for batch in batches)

    with EnergyMeter(variant.device) as meter:
        durations = [time_batches()]
        total_seconds = durations[0]
        while total_seconds < meter.min_seconds or (
            total_seconds < _MIN_THROUGHPUT_SECONDS and len(durations) < _MAX_THROUGHPUT_REPEAT_COUNT
        ):
            durations.append(time_batches())
            total_seconds += durations[-1]
    joules, components = meter.reading.compute_total()
    return Throughput(
        len(texts) / float(np.median(durations)), joules and joules / (len(durations) * len(texts)), components
    )


def _time_prediction(variant: InferenceVariant, texts: Sequence[str]) -> float:
    start_time = perf_counter()
    variant.predict_labels(texts)
    return perf_counter() - start_time


def get_gpu_peak_memory_mb() -> float | None:
    """Return the peak GPU memory of this process's torch tensors, or None if none was allocated."""
    torch = sys.modules.get("torch")
    return (torch.cuda.max_memory_allocated() / 1e6 or None) if torch and torch.cuda.is_initialized() else None


def time_reference_workload() -> float:
    """Return the minimum of 10 timings of a fixed Python workload, in milliseconds.

    It reveals a shared host that slows this machine down without any load that is visible here.
    """
    words = [f"word{index % 5_000}" for index in range(100_000)]
    return 1000 * min(timeit.repeat(lambda: {word.upper(): len(word) for word in words}, number=1, repeat=10))


class LoadMonitor:
    """Measures how much other programs use the cores that this process may run on."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._start_times = self._read_times()

    def get_other_load(self) -> float | None:
        """Return other processes' mean load since construction as a fraction of the cores, or None within the first second."""
        wall_seconds, busy_seconds, process_seconds = self._read_times() - self._start_times
        if wall_seconds < 1:
            return None
        return float(max(0, busy_seconds - process_seconds) / (wall_seconds * len(self._list_cores())))

    def _list_cores(self) -> Sequence[int]:
        return self._process.cpu_affinity() if psutil.LINUX else range(len(psutil.cpu_times(percpu=True)))

    def _read_times(self) -> np.ndarray:
        """Return the wall clock, the busy time of the cores, and the CPU time of this process."""
        all_times, process_times = psutil.cpu_times(percpu=True), self._process.cpu_times()
        core_times = [all_times[core] for core in self._list_cores() if core < len(all_times)]
        busy_seconds = sum(times.user + times.nice + times.system for times in core_times)
        return np.array([perf_counter(), busy_seconds, process_times.user + process_times.system])


class MemoryMonitor:
    """Measures how far this process's resident memory rises above `baseline_bytes`, its level at construction.

    The system keeps one peak per process, which a new monitor resets, so one inside another needs that as its `parent`.
    """

    def __init__(self, parent: MemoryMonitor | None = None) -> None:
        self._parent, self._peak_bytes = parent, 0.0
        if parent:
            parent._record_peak(_read_peak_bytes())
        _reset_peak()  # which imports and unpickling left
        self.baseline_bytes = psutil.Process().memory_info().rss

    def get_peak_mb(self) -> float:
        """Return the peak resident memory minus `baseline_bytes`, in MB."""
        return (max(self._peak_bytes, _read_peak_bytes()) - self.baseline_bytes) / 1e6

    def add_temporary_usage(self, size_mb: float) -> None:
        """Count `size_mb` on top of the current resident memory, as if it had been allocated and freed."""
        self._record_peak(psutil.Process().memory_info().rss + 1e6 * size_mb)

    @contextmanager
    def pause_measurement(self) -> Iterator[None]:
        """Ignore the memory that the block allocates and frees. Only Linux can."""
        self._record_peak(_read_peak_bytes())
        yield
        _reset_peak()

    def _record_peak(self, peak_bytes: float) -> None:
        self._peak_bytes = max(self._peak_bytes, peak_bytes)
        if self._parent:
            self._parent._record_peak(peak_bytes)


def release_freed_memory() -> None:
    """Return the free pages of glibc's heap to the system. Other C libraries have no such call."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def _reset_peak() -> None:
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _read_peak_bytes() -> int:
    if psutil.LINUX:  # where ru_maxrss would include the parent process's peak
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
