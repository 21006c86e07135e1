"""Runs and models that a released fnd wrote must load in every later version. Never regenerate these fixtures."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from skops.io import get_untrusted_types

import fnd
from fnd.models.classical.serialization import _TRUSTED_TYPES
from fnd.models.classical.skops_migrations import migrate_skops_archive

STORED_DIRECTORY = Path(__file__).parent / "stored"
# The released sentence read as if the printed digits agreed.
REWORDED_REASONS = {
    "Agrees within the printed digits and the noise of sampling and seeds.": (
        "Differs in the printed digits, and agrees only within the noise of sampling and seeds."
    )
}


@pytest.mark.parametrize(
    ("run_name", "file_name"),
    [
        ("bench-1", "verdicts.csv"),
        ("bench-2", "verdicts.csv"),
        ("bench-3", "verdicts.csv"),
        ("bench-3-interrupted", "verdicts.csv"),
        ("reference-3", "verdicts.csv"),  # a few cells of BERT-base and its rivals on CONSTRAINT
        ("claims-1", "claims.csv"),
        ("claims-3", "claims.csv"),
    ],
)
def test_stored_run_reproduces_its_verdicts(run_name, file_name):
    shutil.copytree(STORED_DIRECTORY / run_name, "run", ignore=shutil.ignore_patterns(file_name))
    fnd.build_report("run")
    expected = pl.read_csv(STORED_DIRECTORY / run_name / file_name)
    if file_name == "claims.csv":
        expected = expected.with_columns(pl.col("reason").replace(REWORDED_REASONS))
    assert_frame_equal(pl.read_csv(f"run/{file_name}").select(expected.columns), expected)


@pytest.mark.parametrize("model_name", sorted(path.stem for path in STORED_DIRECTORY.glob("model-*.csv")))
def test_stored_model_reproduces_its_predictions(model_name):
    expected = pl.read_csv(STORED_DIRECTORY / f"{model_name}.csv")
    predictions = fnd.load_model(STORED_DIRECTORY / model_name, device="cpu").predict(expected["text"])
    # An encoder's precision depends on the processor.
    assert_frame_equal(predictions, expected.drop("text"), abs_tol=0.02 if "encoder" in model_name else 1e-9)


def test_every_trusted_fnd_type_has_a_stored_example():
    archives = (migrate_skops_archive(path.read_bytes()) for path in STORED_DIRECTORY.glob("*/classifier.skops"))
    stored_types = {name for archive in archives for name in get_untrusted_types(data=archive)}
    assert {name for name in _TRUSTED_TYPES if name.startswith("fnd.")} - stored_types == set()


def test_runs_of_two_formats_merge():
    directories = [STORED_DIRECTORY / "bench-1", STORED_DIRECTORY / "bench-2"]
    expected_cell_count = sum(len(fnd.read_run(directory).results) for directory in directories)
    assert len(fnd.build_report(*directories, out="merged").results) == expected_cell_count
    assert len(fnd.read_run("merged").results) == expected_cell_count
