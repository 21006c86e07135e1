"""CUDA graphs: a function of a bucketed batch is recorded once per bucket, and replayed with one launch."""

from collections.abc import Callable
from contextlib import suppress
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from fnd.models.transformer.buckets import Bucket, BucketedBatch

_MIN_COMPUTE_CAPABILITY = (8, 0)  # of FlashAttention


class GraphError(RuntimeError):
    """A graph could not be captured, or disagrees with the unmodified model. No weight has changed."""


def is_graph_device(device: torch.device) -> bool:
    """Return whether `device` is a GPU that has the kernels of `BucketedBatch`."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= _MIN_COMPUTE_CAPABILITY


class GraphCache:
    """Calls `function` through a graph per bucket. On a CPU it calls `function` directly, so that tests can run it.

    `function` must not read a tensor on the host, or keep one that it allocates. The graphs share their memory.
    """

    def __init__(self, function: Callable[[BucketedBatch], Tensor], device: torch.device) -> None:
        self._function, self._device, self._lock = function, device, Lock()
        self._graphs: dict[Bucket, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        if device.type == "cuda":
            # cuBLAS has a workspace per stream, which graphs with different lifetimes must not share.
            self._memory_pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def __call__(self, bucket: Bucket, buffer: np.ndarray) -> Tensor:
        """Return the output for a buffer from `pack_sequences`, without waiting for the GPU. Raises `GraphError`."""
        host_buffer = torch.from_numpy(buffer)
        if self._device.type != "cuda":
            return self._function(BucketedBatch(host_buffer, bucket))
        with self._lock:
            if bucket not in self._graphs:
                self._graphs[bucket] = self._capture_graph(bucket, host_buffer.to(self._device))
            graph, device_buffer, output = self._graphs[bucket]
            device_buffer.copy_(host_buffer.pin_memory(), non_blocking=True)
            graph.replay()
            return output.clone()

    def _capture_graph(self, bucket: Bucket, buffer: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the current stream, which the inner one does not after a failure.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, self._memory_pool, self._stream, capture_error_mode="thread_local"),
            ):
                output = self._function(BucketedBatch(buffer, bucket))
        except Exception as error:  # the operators are private, so another version of torch may raise anything
            self._reset_random_generator(buffer)
            raise GraphError(str(error).partition("\n")[0]) from None
        return graph, buffer, output

    def _reset_random_generator(self, buffer: Tensor) -> None:
        """A failed capture can leave the generator in capture mode, in which dropout raises. A complete one ends that."""
        with (
            suppress(RuntimeError),  # the caller reports the first failure
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(torch.cuda.CUDAGraph(), stream=self._stream, capture_error_mode="thread_local"),
        ):
            buffer.add_(0)
