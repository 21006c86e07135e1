"""Running jobs in another process, so that each has its own memory and a crash affects no other job."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import psutil
from loky import ProcessPoolExecutor

from fnd.experiments.limits import LimitExceededError, Limits

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
# By default glibc returns large blocks to the system, so every training step incurs page faults on them.
_RETAIN_FREED_MEMORY_VARIABLES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}
# loky would mistake a job's rows for a memory leak, and restart the worker.
_NO_RESTART_VARIABLES = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
_ENVIRONMENT_LOCK = threading.Lock()
_POLL_INTERVAL_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1


class Worker:
    """A child process, started on first use and after a failure, in which every library uses `thread_count` threads.

    The thread that starts the process must outlive it.

    Attributes:
        is_cancelled: Polled during a call, which it stops by returning True.
    """

    def __init__(self, thread_count: int, retain_freed_memory: bool = False, gpu_id: str | None = None) -> None:
        self._environment = dict.fromkeys(_THREAD_VARIABLES, str(thread_count)) | _NO_RESTART_VARIABLES
        self._environment |= _RETAIN_FREED_MEMORY_VARIABLES if retain_freed_memory else {}
        self._environment |= {} if gpu_id is None else {"CUDA_VISIBLE_DEVICES": gpu_id}
        self._pool: ProcessPoolExecutor | None = None
        self.is_cancelled: Callable[[], bool] = lambda: False
        self.set_limits(Limits())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop_process()

    def set_limits(self, limits: Limits) -> None:
        """Limit the total time of the calls from now on, and the memory of the process."""
        self._limits, self._elapsed_seconds, self._start_time = limits, 0.0, 0.0

    def submit_call[R](self, function: Callable[..., R], *arguments: Any) -> Future[R]:
        """Start `function(*arguments)` without waiting for it, and without limits."""
        if self._pool is None:
            self._pool = ProcessPoolExecutor(
                1, initializer=initialize_process, initargs=(os.getpid(),), env=self._environment
            )
        with _unset_allocator_variables():  # the first submission starts the process
            future: Future[R] = self._pool.submit(function, *arguments)
        return future

    def call_function[R](self, function: Callable[..., R], *arguments: Any) -> R:
        """Return `function(*arguments)`. Any exception stops the process.

        Raises:
            LimitExceededError: A limit was exceeded, or the call was cancelled.
        """
        self._start_time = time.monotonic() - self._elapsed_seconds
        try:
            result = self._complete_call(function, arguments)
        except BaseException:
            self.stop_process()
            raise
        self._elapsed_seconds = time.monotonic() - self._start_time
        return result

    def call_method[R](self, cls: type, method: Callable[..., R], *arguments: Any) -> R:
        """Like `call_function`, for a `method` of the one instance of `cls` that the process caches."""
        result: R = self.call_function(_call_instance_method, cls, method, *arguments)
        return result

    def stop_process(self) -> None:
        """Kill the process, and any that it started."""
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.shutdown(kill_workers=True)

    def _complete_call[R](self, function: Callable[..., R], arguments: Sequence[Any]) -> R:
        future = self.submit_call(function, *arguments)
        self._wait_until(lambda timeout: bool(wait([future], timeout).done))
        return future.result()

    def _list_process_ids(self) -> list[int]:
        return list(getattr(self._pool, "_processes", None) or ())

    def _wait_until(self, poll_condition: Callable[[float], bool]) -> None:
        """Enforce the limits until `poll_condition(timeout)` returns True."""
        while not poll_condition(_POLL_INTERVAL_SECONDS):
            self._enforce_limits(time.monotonic() - self._start_time)

    def _enforce_limits(self, elapsed_seconds: float) -> None:
        time_limit, memory_limit = self._limits.time_limit, self._limits.memory_limit
        if self.is_cancelled():
            raise LimitExceededError("The run was stopped.")
        if time_limit and elapsed_seconds > time_limit:
            raise LimitExceededError(f"Stopped at the time limit of {time_limit:g} s.")
        if memory_limit and sum(map(_get_resident_memory_gb, self._list_process_ids())) > memory_limit:
            raise LimitExceededError(f"Stopped at the memory limit of {memory_limit:g} GB.")


@cache
def _get_instance(cls: type) -> Any:
    """A process pool has no actors, so this cache holds a worker's state."""
    return cls()


def _call_instance_method(cls: type, method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_get_instance(cls), *arguments)


@contextmanager
def _unset_allocator_variables() -> Iterator[None]:
    """Remove glibc's allocator settings from the environment temporarily, since loky can only add variables.

    Dask's nanny sets MALLOC_TRIM_THRESHOLD_. Any such setting disables glibc's dynamic thresholds, which makes some fits
    several times as slow, so a cell's costs would depend on what launched it.
    """
    with _ENVIRONMENT_LOCK:
        names = [name for name, value in os.environ.items() if name.startswith("MALLOC_") or "glibc.malloc." in value]
        removed_variables = {name: os.environ.pop(name) for name in names}
        try:
            yield
        finally:
            os.environ.update(removed_variables)


def _get_resident_memory_gb(pid: int) -> float:
    total_bytes = 0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for tree_process in (process, *process.children(recursive=True)):
            total_bytes += tree_process.memory_info().rss
    return total_bytes / 1e9


def initialize_process(parent_pid: int) -> None:
    """Ignore SIGINT, exit when the parent does, and be the first target of the out-of-memory killer."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # this works even while a library holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
