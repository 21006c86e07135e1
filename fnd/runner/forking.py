"""Starting workers as forks of a template process that has imported their libraries.

The template only imports modules. It never receives a job, and never starts CUDA or a thread pool that a fork would
break, so each fork has the heap of a new process. Only Linux forks: the system libraries of macOS are not fork-safe.
"""

import ctypes
import gc
import importlib
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import psutil
from loky.process_executor import TerminatedWorkerError

from fnd.runner.process import Worker, initialize_process

if TYPE_CHECKING:
    from fnd.runner.tasks import Task

_COMMON_MODULES = ("fnd.runner.job", "fnd.data.texts", "pyarrow")
_MADV_POPULATE_READ, _MADV_POPULATE_WRITE = 22, 23  # since Linux 5.14


class WorkerFactory:
    """Creates a worker with `thread_count` threads for each task, one at a time, and owns their templates."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        # glibc reads its settings when a process starts, so each set of them needs its own template.
        self._templates = {retains_memory: Worker(thread_count, retains_memory) for retains_memory in (False, True)}

    def create_worker(self, task: Task) -> Worker:
        """Return a fork if that is safe. A user's code may set up a library before importing it, so it gets none."""
        specs, retains_memory = task.first_cell.model.list_nested_specs(), task.traits.retains_freed_memory
        if sys.platform != "linux" or task.device != "cpu" or any(spec.traits.is_custom for spec in specs):
            return Worker(self._thread_count, retains_memory)
        module_names = [name for spec in specs for name in spec.factory.list_preloaded_modules(spec)]
        return ForkedWorker(self._templates[retains_memory], [*_COMMON_MODULES, *module_names])

    def close(self) -> None:
        """Stop the templates."""
        for template in self._templates.values():
            template.stop_process()


class ForkedWorker(Worker):
    """A worker whose process is a fork of `template`, which first imports `module_names`, and waits until it ends."""

    def __init__(self, template: Worker, module_names: Sequence[str]) -> None:
        super().__init__(thread_count=1)  # unused: the fork inherits the template's environment
        self._template, self._module_names = template, module_names
        self._connection: Connection | None = None
        self._process: psutil.Process | None = None
        self._exit_code: Future[int | None] = Future()

    def stop_process(self) -> None:
        connection, process, self._connection, self._process = self._connection, self._process, None, None
        if connection is None:
            return
        if process is None:  # the template is still importing
            self._template.stop_process()
        else:
            with suppress(psutil.Error):
                for tree_process in (*process.children(recursive=True), process):
                    with suppress(psutil.Error):
                        tree_process.kill()
            wait([self._exit_code])
            if self._exit_code.exception():  # the template was killed, as by the out-of-memory killer
                self._template.stop_process()
        connection.close()

    def _complete_call[R](self, function: Callable[..., R], arguments: Sequence[Any]) -> R:
        if self._connection is None:
            self._connection, fork_connection = multiprocessing.Pipe()
            with fork_connection:
                self._exit_code = self._template.submit_call(_run_fork, fork_connection, self._module_names)
                self._process = psutil.Process(self._receive_result())
        with suppress(ConnectionError):  # `_receive_result` says why the process ended
            self._connection.send_bytes(cloudpickle.dumps((function, arguments)))
        result: R = self._receive_result()
        return result

    def _list_process_ids(self) -> list[int]:
        return [self._process.pid] if self._process else []

    def _receive_result(self) -> Any:
        connection = self._connection
        assert connection
        self._wait_until(lambda timeout: connection.poll(timeout) or self._exit_code.done())
        message = None
        with suppress(EOFError, OSError):
            message = connection.recv_bytes() if connection.poll() else None
        if message is None:
            exit_code = self._exit_code.result() or 0
            cause = signal.Signals(-exit_code).name if exit_code < 0 else f"exit code {exit_code}"
            raise TerminatedWorkerError(f"The worker process ended with {cause}.")
        result, error_traceback = pickle.loads(message)
        if error_traceback:
            raise result from _WorkerTracebackError(error_traceback)
        return result


class _WorkerTracebackError(Exception):
    """The cause of an exception from a fork. Its message is the traceback there."""


def _run_fork(connection: Connection, module_names: Sequence[str]) -> int | None:
    """In the template: import the modules, fork a process that serves `connection`, and return its exit code."""
    for name in module_names:
        importlib.import_module(name)
    gc.freeze()  # a collection in the fork would otherwise scan the libraries of earlier jobs too
    arguments = (connection, os.getpid(), _list_resident_ranges())
    process = multiprocessing.get_context("fork").Process(target=_serve_calls, args=arguments)
    with connection:
        process.start()
    process.join()
    return process.exitcode


def _list_resident_ranges() -> list[tuple[int, int, int]]:
    """Return the arguments of `madvise` that give a fork this process's resident pages, each writable one as a copy.

    A fork starts without the pages of libraries, and copies a page when it first writes to it. Otherwise, those page
    faults would count towards the time and the peak memory of its fit.
    """
    ranges = []
    with suppress(OSError), Path("/proc/self/pagemap").open("rb", buffering=0) as pagemap:
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            addresses, permissions = line.split()[:2]
            if not permissions.startswith(b"r"):
                continue
            first_page, end_page = (int(address, 16) // mmap.PAGESIZE for address in addresses.split(b"-"))
            entries = np.frombuffer(os.pread(pagemap.fileno(), 8 * (end_page - first_page), 8 * first_page), np.int64)
            is_resident = entries < 0  # bit 63
            boundaries = first_page + np.flatnonzero(np.diff(is_resident, prepend=False, append=False))
            advice = _MADV_POPULATE_WRITE if permissions[1:2] == b"w" else _MADV_POPULATE_READ
            ranges += [
                (start, end - start, advice) for start, end in (mmap.PAGESIZE * boundaries).reshape(-1, 2).tolist()
            ]
    return ranges


def _serve_calls(connection: Connection, template_pid: int, resident_ranges: Sequence[tuple[int, int, int]]) -> None:
    """Send the process ID, and then the result or the exception of each call, until the process is killed."""
    initialize_process(template_pid)
    madvise = ctypes.CDLL(None).madvise
    for address, size, advice in resident_ranges:
        madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), advice)
    np.random.seed()
    connection.send((os.getpid(), None))
    while True:
        try:
            function, arguments = connection.recv()
            message = cloudpickle.dumps((function(*arguments), None))
        except BaseException as error:
            message = cloudpickle.dumps((error, "\n" + traceback.format_exc()))
        sys.stdout.flush()
        connection.send_bytes(message)
