"""Timing fnd and its peers alternately, each time in a new process, and checking that their outputs agree."""

import operator
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import psutil
from loky import cpu_count

import fnd
from fnd.data.splits.split import Split
from fnd.data.splits.splitter import Splitter
from fnd.runner.process import Worker

THREAD_COUNT = cpu_count(only_physical_cores=True)

type Measurement = tuple[str, str, str]  # the table's cells for the workload, the measured value and the target


class Timing(NamedTuple):
    """The duration in seconds by workload name, and the output that is compared between implementations."""

    seconds_by_workload: dict[str, float]
    output: Any


@dataclass(frozen=True)
class Comparison:
    """A benchmark of fnd against peer implementations.

    Attributes:
        time_fnd: Runs and times fnd's implementation.
        peers: The same function for each peer, by its name.
        check_agreement: Takes fnd's output, a peer's output and the peer's name. Returns a description of their
            agreement, or raises `SystemExit`.
        target_speedups: The minimum ratio of the peer's time to fnd's, by workload and peer.
        retains_freed_memory: Whether the processes get the allocator settings of a transformer.
        measure_min_seconds: Returns the duration of the matrix products alone at the CPU's peak FLOP/s. It is called
            before and after each of fnd's runs, and the minimum counts, since a slow moment would flatter fnd.
    """

    time_fnd: Callable[[], Timing]
    peers: Mapping[str, Callable[[], Timing]]
    check_agreement: Callable[[Any, Any, str], str]
    target_speedups: Mapping[tuple[str, str], float]
    retains_freed_memory: bool = False
    measure_min_seconds: Callable[[], float] = lambda: 0.0


def load_fair_split(corpus_name: str) -> Split:
    """Return a corpus's `fair` split for the seed 0."""
    return Splitter(fnd.load_corpus(corpus_name), 0).create_default_split("fair")


def repeat_flag(flag: str, values: Iterable[str]) -> list[str]:
    """Return command-line arguments with `flag` before each of `values`."""
    return [argument for value in values for argument in (flag, value)]


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the duration of `function()` in seconds, and its result."""
    start_time = perf_counter()
    result = function()
    return perf_counter() - start_time, result


def require_agreement(is_in_agreement: bool, description: str) -> str:
    """Return `description`, or raise `SystemExit` with it if the outputs disagree."""
    if not is_in_agreement:
        raise SystemExit(f"The outputs differ: {description}")
    return description


def format_target(value: float, max_value: float, unit: str) -> str:
    """Format the upper limit `max_value`, and whether `value` meets it."""
    return f"{max_value:g} {unit}, {'met' if value <= max_value else 'missed'}"


def measure_command(*arguments: str | Path) -> tuple[float, float]:
    """Run an fnd command. Return its duration in seconds, and the peak resident memory of its process tree in GB."""
    start_time, peak_bytes = perf_counter(), 0
    with tempfile.TemporaryFile("w+") as stderr_file:
        process = psutil.Popen([sys.executable, "-m", "fnd", *arguments], stdout=subprocess.DEVNULL, stderr=stderr_file)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                process_tree = (process, *process.children(recursive=True))
                peak_bytes = max(peak_bytes, sum(tree_process.memory_info().rss for tree_process in process_tree))
            time.sleep(0.1)
        if process.returncode:
            stderr_file.seek(0)
            raise SystemExit(
                f"fnd {arguments[0]} exited with status {process.returncode}:\n{stderr_file.read()[-2000:]}"
            )
    return perf_counter() - start_time, peak_bytes / 1e9


def call_in_worker(function: Callable[[], Any], retains_freed_memory: bool = False) -> Any:
    """Return `function()`, called in a new process with the thread and allocator settings of a cell."""
    with Worker(THREAD_COUNT, retains_freed_memory) as worker:
        return worker.call_function(operator.call, function)


def run_comparison(comparison: Comparison, repeat_count: int) -> Iterator[list[str]]:
    """Yield a table row for each peer and workload, with medians over `repeat_count` repeats."""
    fnd_timings: list[Timing] = []
    timings_by_peer: dict[str, list[Timing]] = {peer: [] for peer in comparison.peers}
    min_durations = []
    for _ in range(repeat_count):
        min_durations.append(comparison.measure_min_seconds())
        fnd_timings.append(call_in_worker(comparison.time_fnd, comparison.retains_freed_memory))
        min_durations.append(comparison.measure_min_seconds())
        for peer, time_peer in comparison.peers.items():
            timings_by_peer[peer].append(call_in_worker(time_peer, comparison.retains_freed_memory))
    return format_rows(
        fnd_timings, timings_by_peer, comparison.check_agreement, comparison.target_speedups, min(min_durations)
    )


def format_rows(
    fnd_timings: Sequence[Timing],
    timings_by_peer: Mapping[str, Sequence[Timing]],
    check_agreement: Callable[[Any, Any, str], str],
    target_speedups: Mapping[tuple[str, str], float],
    min_seconds: float = 0.0,
) -> Iterator[list[str]]:
    """Yield a table row for each peer and workload, from one timing per repeat. See `Comparison` for the rest."""
    for peer, peer_timings in timings_by_peer.items():
        agreement, *_ = [
            check_agreement(fnd_timing.output, peer_timing.output, peer)
            for fnd_timing, peer_timing in zip(fnd_timings, peer_timings, strict=True)
        ]
        for workload in fnd_timings[0].seconds_by_workload:
            fnd_seconds = [timing.seconds_by_workload[workload] for timing in fnd_timings]
            peer_seconds = [timing.seconds_by_workload[workload] for timing in peer_timings]
            speedups = list(map(operator.truediv, peer_seconds, fnd_seconds, strict=True))
            speedup, target_speedup = statistics.median(speedups), target_speedups.get((workload, peer))
            utilization = min_seconds / statistics.median(fnd_seconds)
            yield [
                workload,
                peer,
                _format_duration(statistics.median(fnd_seconds)),
                _format_duration(statistics.median(peer_seconds)),
                f"{speedup:.2f} ({min(speedups):.2f} to {max(speedups):.2f})",
                ""
                if target_speedup is None
                else f"{target_speedup:g}, {'met' if speedup >= target_speedup else 'missed'}",
                agreement + (f"; {utilization:.0%} of the processor's limit" if utilization else ""),
            ]


def _format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
