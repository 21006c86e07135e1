"""What `fnd bench` prints before its summary, and its hint for a machine with a GPU."""

from dataclasses import replace

import polars as pl
import pytest
from factories import create_random_rows, create_scripted_run, write_csv

from fnd.analysis.verdicts import UNEQUAL_INPUT
from fnd.cli.printing import print_run
from fnd.report.interim import InterimLogger
from fnd.storage.codes import ReasonCode


@pytest.fixture(scope="module")
def run():
    """bow+svm has the best classical score on the validation rows, and bow+pac on the 200 test rows."""
    return create_scripted_run(
        {"bow+svm": range(20), "bow+pac": range(10), "bert-base": range(2), "majority": range(100)},
        costs={"bow+svm": 0.5, "bow+pac": 0.2, "bert-base": 90.0},
        valid_error_indices={"bow+pac": range(5)},
    )


def mark_as_pending(run, *model_names):
    is_pending = pl.col("model").is_in(model_names)
    results = run.results.with_columns(
        status=pl.when(is_pending).then(pl.lit("skipped")).otherwise("status"),
        reason_code=pl.when(is_pending).then(pl.lit(ReasonCode.INTERRUPTED.value)).otherwise("reason_code"),
    )
    return replace(run, results=results)


def test_each_family_is_logged_once_after_its_last_cell(run, capsys):
    interim_logger = InterimLogger()

    def list_new_lines(*pending_names):
        interim_logger.log_new_findings(mark_as_pending(run, *pending_names))
        return capsys.readouterr().err.splitlines()

    assert list_new_lines("bow+svm", "bert-base", "majority") == []
    assert list_new_lines("bert-base", "majority") == [
        "Result on made: bow+svm, the best of 2 classical models on validation rows: accuracy 90.0% (95% interval 85.0 "
        "to 93.8), 0.500 s to train, 0.500 ms per text on the CPU."
    ]
    assert list_new_lines("bert-base", "majority") == []
    transformer_line, verdict_line = list_new_lines("majority")
    assert transformer_line.startswith("Result on made: bert-base: accuracy 99.0%")
    assert verdict_line.startswith("Verdict on made: transformer better. bert-base against bow+svm gives +9.0 points")


def test_finished_run_logs_nothing(run, capsys):
    InterimLogger().log_new_findings(run)
    assert capsys.readouterr().err == ""


def test_reduced_budget_is_logged_beside_each_score_and_the_verdict(capsys):
    run = create_scripted_run({"bow+svm": range(20), "bert-base": range(2), "majority": ()}, train_rows=100)
    InterimLogger().log_new_findings(mark_as_pending(run, "majority"))
    assert ["Provisional: 100 of 700 train rows" in line for line in capsys.readouterr().err.splitlines()] == [True] * 3


def test_unequal_input_is_not_called_a_limitation_before_the_refit(run, capsys):
    results = run.results.with_columns(truncated=pl.lit(1.0))
    InterimLogger().log_new_findings(mark_as_pending(replace(run, results=results), "majority"))
    verdict_line = capsys.readouterr().err.splitlines()[-1]
    assert verdict_line.endswith("The report says whether it holds on equal input.")
    assert UNEQUAL_INPUT not in verdict_line


def test_bench_logs_a_result_before_the_next_corpus_starts(cli, inline_jobs):
    path = write_csv("corpus.csv", create_random_rows(60))
    stderr = cli("bench", "--dataset", "sample", "--dataset", path, "--model", "bow+pac", "--accuracy-only")[2]
    assert stderr.index("[1/2") < stderr.index("Result on sample") < stderr.index("[2/2")


@pytest.mark.parametrize(
    ("suite_name", "gpu_name", "has_hint"), [("quick", "T4", True), ("quick", None, False), ("full", "T4", False)]
)
def test_quick_run_on_a_gpu_names_the_full_suite(run, tmp_path, capsys, suite_name, gpu_name, has_hint):
    machine = run.record.machines[0].model_copy(update={"gpu": gpu_name})
    record = run.record.model_copy(update={"machines": (machine,), "settings": ({"name": suite_name},)})
    print_run(replace(run, record=record, folder=tmp_path))
    stdout = " ".join(capsys.readouterr().out.split())
    assert ("make bench SUITE=full" in stdout, "an estimated" in stdout) == (has_hint, has_hint)
