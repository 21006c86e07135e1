"""`make speed`: fnd against its peers, as a Markdown table. It needs the corpora and an otherwise idle machine."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import bert
import classical
import harness
import inference
import nbsvm
import pretrained
import scale
import serving
import shared_work
import standalone

from fnd.models.transformer.devices import get_gpu_name
from fnd.runner.machine import describe_local_machine


def main(work_directory: Path) -> None:
    """Run the benchmarks that the command line names, or all of them."""
    comparisons = {
        "grid": classical.create_grid_comparison,
        "matrices": classical.create_matrix_comparison,
        "linear": classical.create_linear_comparison,
        "nbsvm-posts": partial(nbsvm.create_comparison, "constraint", "posts"),
        "nbsvm-articles": partial(nbsvm.create_comparison, "mcintire", "articles"),
        "serve": partial(serving.create_serving_comparison, work_directory),
        "posts": partial(bert.create_training_comparison, "constraint", 480, 128, "cpu", 1.5),
        "articles": partial(bert.create_training_comparison, "isot", 48, 512, "cpu", None),
        "embeddings": pretrained.create_embedding_comparison,
        "nli": pretrained.create_nli_comparison,
        "llm": pretrained.create_llm_comparison,
        "gpu-posts": partial(bert.create_training_comparison, "constraint", 6_000, 128, "cuda", 3),
        "gpu-articles": partial(bert.create_training_comparison, "isot", 4_000, 512, "cuda", 2),
    }
    inference_devices = {"inference": "cpu", "gpu-inference": "cuda"}
    standalone_benchmarks = {
        "start-up": standalone.measure_startup,
        "shared-work": shared_work.measure_shared_work,
        "classifiers": standalone.measure_classifiers,
        "large-grid": scale.measure_large_grid,
        "scale": scale.measure_scaling,
        "memory": scale.measure_memory_growth,
        "commands": standalone.measure_commands,
        "gpu-karim": standalone.measure_karim_on_gpu,
    }
    all_names = [*comparisons, *inference_devices, *standalone_benchmarks]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(all_names)}")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(all_names):
        parser.error(f"no benchmark is called {min(unknown_names)}")
    machine = describe_local_machine(get_gpu_name())
    print(f"{machine.cpu}, {machine.threads} threads, {machine.gpu or 'no GPU'}\n")
    _print_row(["Work", "Peer", "fnd", "Peer's time", "Ratio (range)", "Target", "Agreement"])
    _print_row(["---"] * 7)
    for name in arguments.names or all_names:
        if name.startswith("gpu-") and not machine.gpu:
            _print_row([name, "", "not measured: no GPU", "", "", "", ""])
        elif name in comparisons:
            for row in harness.run_comparison(comparisons[name](), arguments.repeats):
                _print_row(row)
        elif name in inference_devices:
            for row in inference.run_inference_races(inference_devices[name], work_directory / name, arguments.repeats):
                _print_row(row)
        else:
            for workload, value, target in standalone_benchmarks[name](work_directory):
                _print_row([workload, "", value, "", "", target, ""])


def _print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
