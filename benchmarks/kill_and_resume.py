"""`make resume`: kill a run at random times, and check that resuming it neither loses nor repeats a cell."""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import polars as pl

import fnd

MODELS = ("tfidf+svm", "word2vec+pac", "chars+linear-svc", "bert-tiny")
# Runs the command line with a checkpoint every few steps.
_LAUNCH_CODE = (
    "import fnd.runner.tasks as tasks, fnd.cli.main as cli; tasks.CHECKPOINT_INTERVAL_SECONDS = 0.1; cli.main()"
)
_BENCH_FLAGS = ("--dataset", "sample", "--epochs", "8", "--device", "cpu", "--accuracy-only")


def start_run(output_directory: Path, models: Sequence[str]) -> subprocess.Popen:
    """Start `fnd bench`, and wait until `output_directory` exists."""
    model_flags = [argument for model in models for argument in ("--model", model)]
    command = [sys.executable, "-c", _LAUNCH_CODE, "bench", *_BENCH_FLAGS, *model_flags, "--out", output_directory]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while not output_directory.exists() and process.poll() is None:
        time.sleep(0.01)
    return process


def complete_run(output_directory: Path, models: Sequence[str]) -> tuple[str, pl.DataFrame, float]:
    """Run to completion, and return the standard error, the predictions and the duration in seconds."""
    process, start_time = start_run(output_directory, models), time.monotonic()
    stderr = process.communicate()[1]
    if process.returncode:
        raise SystemExit(f"The run exited with status {process.returncode}:\n{stderr}")
    return stderr, fnd.read_run(output_directory).predictions, time.monotonic() - start_time


def kill_run(output_directory: Path, models: Sequence[str], delay_seconds: float) -> set[str]:
    """Start a run, kill only its parent process after `delay_seconds`, and return the models that had finished."""
    process = start_run(output_directory, models)
    time.sleep(delay_seconds)
    process.kill()
    process.communicate(timeout=15)  # every worker inherits this pipe, so it closes only when all have exited
    if not (output_directory / "run.json").exists():
        return set()
    return set(fnd.read_run(output_directory).results.filter(status="ok")["model"])


def check_resume_after_kills(
    work_directory: Path, kill_count: int, models: Sequence[str] = MODELS
) -> list[tuple[int, bool]]:
    """Kill and resume `kill_count` runs, at times that are stratified over the duration of an uninterrupted run.

    Returns:
        For each kill, the number of cells that had finished and whether a fit resumed from a checkpoint.

    Raises:
        SystemExit: A resumed run has different predictions, or did not run exactly the unfinished cells.
    """
    _, expected_predictions, duration_seconds = complete_run(work_directory / "uninterrupted", models)
    rng, outcomes = random.Random(0), []
    for index in range(kill_count):
        output_directory = work_directory / str(index)
        delay_seconds = duration_seconds * (index + rng.random()) / kill_count
        finished_models = kill_run(output_directory, models, delay_seconds)
        stderr, predictions, _ = complete_run(output_directory, models)
        rerun_models = re.findall(r"fair, (\S+), seed", stderr)
        unfinished_models = set(models) - finished_models
        if sorted(rerun_models) != sorted(unfinished_models) or not predictions.equals(expected_predictions):
            raise SystemExit(
                f"After a kill at {delay_seconds:.2f} s, with {finished_models} finished, the run differed:\n{stderr}"
            )
        has_resumed_fit = "Resuming from step" in stderr
        outcomes.append((len(finished_models), has_resumed_fit))
        fit_note = ", in a fit" if has_resumed_fit else ""
        print(
            f"Killed at {delay_seconds:5.2f} s, with {len(finished_models)} cells finished{fit_note}: "
            "the same predictions",
            flush=True,
        )
    return outcomes


def main() -> None:
    """Run the check in a temporary directory, and print a summary."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    with tempfile.TemporaryDirectory() as work_directory:
        outcomes = check_resume_after_kills(Path(work_directory), parser.parse_args().kills)
    resumed_fit_count = sum(has_resumed_fit for _, has_resumed_fit in outcomes)
    print(f"{len(outcomes)} kills passed; {resumed_fit_count} resumed from a checkpoint.")


if __name__ == "__main__":
    main()
