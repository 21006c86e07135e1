"""`fnd claims`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fnd.analysis.claims.arithmetic import evaluate_arithmetic
from fnd.api.arguments import convert_to_list, format_command_line
from fnd.api.claim_measurements import check_measurement_claims, run_measurements
from fnd.api.report import write_report
from fnd.config import list_builtin_files
from fnd.errors import InputError
from fnd.experiments.budget import DEFAULT_MARGIN
from fnd.experiments.paper import PaperRun, load_paper
from fnd.file_utils import check_path_arguments
from fnd.runner.dispatch import open_executor, skip_cells_exceeding_memory
from fnd.runner.planning.papers import plan_papers
from fnd.runner.planning.plan import Plan
from fnd.runner.runner import create_run, run_cells
from fnd.runner.scoring import Scorer
from fnd.storage.locking import lock_output_directory
from fnd.storage.run import Run, write_run


def claims(
    papers: Sequence[str | Path] | str | Path = (),
    *,
    arithmetic_only: bool = False,
    full_budget: bool = False,
    device: str | None = None,
    time_limit: float | str | None = None,
    memory_limit: float | str | None = None,
    cluster: str | None = None,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
) -> Run:
    """Run the recipes of papers, and write a verdict on each claim to `claims.csv` and a report.

    Args:
        papers: A built-in paper's name or a TOML file; or several. Default: all built-in papers.
        arithmetic_only: Only check a paper's figures against each other, which needs no corpus.
        full_budget: Ignore a recipe's `without_gpu` budget, even without a GPU.
        device: Where transformers run: `auto` (the default), `cpu`, `cuda` or `mps`.
        time_limit: For each cell, in seconds or with a unit, such as `2h`.
        memory_limit: For each cell, in GB or with a unit, such as `500MB`.
        cluster: The address of a Dask scheduler to run on.
        data_dir: The directory of corpora. Default: `FND_DATA`.
        out: The run directory; an unfinished run there is resumed. Default: a new one under `reports/`.

    Returns:
        The run, whose `table("claims")` has the verdicts.

    Raises:
        InputError: An argument, a paper file or the output directory is invalid.
    """
    check_path_arguments(data_dir=data_dir, out=out)
    paper_names = list(dict.fromkeys(convert_to_list(papers)))
    for name in paper_names:
        check_path_arguments(papers=name)
    loaded_papers = [load_paper(name) for name in paper_names or list_builtin_files("paper")]
    if len({paper.name for paper in loaded_papers}) < len(loaded_papers):
        raise InputError("Two of these papers have the same name. Rename a file, or set its `name`.")
    for paper in loaded_papers:
        list(evaluate_arithmetic(paper))  # a check that cannot be evaluated is refused before any training
        check_measurement_claims(paper)
    recipes = [] if arithmetic_only else [recipe for paper in loaded_papers for recipe in paper.recipe]
    specs = [model for recipe in recipes for model in recipe.models]
    with (
        Scorer(prefetch=bool(specs)) as scorer,
        open_executor(device, specs, cluster, time_limit, memory_limit) as executor,
    ):
        if arithmetic_only:
            plan, paper_runs = Plan(), [PaperRun(paper=paper, split_ids={}, reasons={}) for paper in loaded_papers]
        else:
            plan, paper_runs = plan_papers(loaded_papers, data_dir, full_budget or executor.gpu_device == "cuda")
        settings = {"arithmetic_only": arithmetic_only, "full_budget": full_budget, "device": device}
        command = format_command_line(["claims", *paper_names], settings)
        run = create_run("claims", command, settings, DEFAULT_MARGIN, executor.machine, plan)
        run = replace(run, record=run.record.model_copy(update={"papers": tuple(paper_runs)}))
        with lock_output_directory(out) as directory:
            run = run_cells(run, skip_cells_exceeding_memory(plan, executor), executor, scorer, directory)
            write_run(run, directory)
            run = run_measurements(run, plan, executor.limits, directory)
            return write_report(run, directory)
