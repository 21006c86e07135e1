"""Costs that are derived from a model's timings: the Pareto front, and money."""

from collections.abc import Callable, Iterable, Sequence

from fnd.analysis.model_result import ModelResult
from fnd.metrics.selection import is_at_least

# The prefixes of the latency columns. Costs are compared only within one machine and one of these.
CPU, GPU, REPORTED = "cpu", "gpu", "reported"

_SECONDS_PER_HOUR = 3600


def list_pareto_optimal[T](items: Iterable[T], get_point: Callable[[T], tuple[float, float]]) -> list[T]:
    """Return the items whose (cost, quality) no other dominates, in ascending order of cost. Of equals, the first."""
    front: list[T] = []
    for item in sorted(items, key=lambda item: (get_point(item)[0], -get_point(item)[1])):
        if not front or not is_at_least(get_point(front[-1])[1], get_point(item)[1]):
            front.append(item)
    return front


def list_latency_machines(results: Sequence[ModelResult], device: str) -> list[str]:
    """List the machines that measured a latency on `device`, in descending order of their number of `results`."""
    machines = [
        machine
        for result in results
        for machine in result.cells["machine"].unique(maintain_order=True)
        if result.get_latency_ms(device, machine) is not None
    ]
    return sorted(dict.fromkeys(machines), key=machines.count, reverse=True)


def find_latency_device(result: ModelResult, device: str, machine: str | None) -> str:
    """Return the device that `result` uses on a `machine` with `device`. A model without a GPU path uses the CPU."""
    return CPU if device == GPU and result.get_latency_ms(GPU, machine) is None else device


def compute_training_cost(result: ModelResult, machine: str, price_per_hour: float) -> float | None:
    """Return the cost of one fit on `machine`, in the currency of `price_per_hour`, or None if it was not timed."""
    seconds = result.get_median("train_seconds", machine)
    return None if seconds is None else price_per_hour * seconds / _SECONDS_PER_HOUR


def compute_cost_per_million(result: ModelResult, device: str, machine: str, price_per_hour: float) -> float | None:
    """Return the cost of labelling a million documents in batches, or None if the throughput was not measured."""
    throughput = result.get_median(f"{device}_docs_per_second", machine)
    return price_per_hour * 1e6 / throughput / _SECONDS_PER_HOUR if throughput else None
