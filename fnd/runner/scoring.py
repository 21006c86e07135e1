"""Computing the scores that a run stores, through `evaluate`, without waiting for its import."""

import sys
from collections.abc import Sequence
from concurrent.futures import Future, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Self

from fnd.metrics.base import Metric, MetricInput
from fnd.metrics.registry import METRICS
from fnd.runner.process import Worker


class Scorer:
    """Computes metrics in a helper process, which imports `evaluate` while the run is planned and its first worker starts.

    If this process has imported `evaluate` already, or the helper crashes, it computes them itself. Without `prefetch`, the
    helper starts on first use.
    """

    def __init__(self, prefetch: bool = True) -> None:
        self._worker = None if "evaluate" in sys.modules else Worker(thread_count=1)
        self._import_future: Future[None] | None = None
        if prefetch:
            self._start_import()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._worker:
            self._worker.stop_process()

    def wait_until_idle(self) -> None:
        """Block while the import runs, so that it cannot slow down a timed fit."""
        if self._import_future:
            wait([self._import_future])

    def compute_scores(self, metric_input: MetricInput) -> dict[str, float | None]:
        """Return every registered metric for `metric_input`, which has one seed."""
        self._start_import()
        metrics = list(METRICS.values())
        if self._worker:
            try:
                return self._worker.call_function(_compute_scores, metric_input, metrics)
            except BrokenProcessPool:  # as after the out-of-memory killer
                self._worker = None
        return _compute_scores(metric_input, metrics)

    def _start_import(self) -> None:
        if self._worker and not self._import_future:
            self._import_future = self._worker.submit_call(_import_evaluate)


def _import_evaluate() -> None:
    # `evaluate` would import transformers and torch for its optional pipelines, which the helper never uses.
    sys.modules["transformers"] = None  # type: ignore[assignment]
    try:
        import fnd.metrics.classification  # noqa: F401
    finally:
        del sys.modules["transformers"]


def _compute_scores(metric_input: MetricInput, metrics: Sequence[Metric]) -> dict[str, float | None]:
    from fnd.metrics.classification import compute_scores

    return compute_scores(metric_input, metrics)
