"""Fixtures for all tests."""

import copy
import io
import os
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from matplotlib.figure import Figure

import fnd
import fnd.metrics.classification  # with `evaluate` imported, a run starts no helper process for it
from fnd.data.duplicates import search
from fnd.data.splits.splitter import Splitter
from fnd.features.projections import compute_projections
from fnd.models.catalog import CLASSIFIERS
from fnd.models.factory import MachineSpeed
from fnd.runner.executors.inline import InlineExecutor

settings.register_profile(
    "fnd", derandomize=True, deadline=None, max_examples=40, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("fnd")

REAL_DATA_DIRECTORY = Path(os.environ.get("FND_DATA") or Path(__file__).parents[2] / "shared" / "corpora").resolve()


def memoize_by_content(function):
    """Cache the results of a pure `function` whose arguments are sequences."""
    results = {}

    def call_function(*sequences):
        key = tuple(map(tuple, sequences))
        if key not in results:
            results[key] = function(*sequences)
        return copy.deepcopy(results[key])

    return call_function


def compute_without_arrow_table(module, **inputs):
    """Replaces `evaluate`'s `compute`, whose copy of the labels to an Arrow table takes longer than the metrics."""
    return module._compute(**inputs)


FAST_PATHS = {
    "fnd.data.duplicates.search._find_groups": memoize_by_content(search._find_groups),
    "fnd.api.report_data.compute_projections": memoize_by_content(compute_projections),
    "fnd.metrics.classification.Classification.compute": compute_without_arrow_table,
}


@pytest.fixture(autouse=True)
def _fast_paths(request, monkeypatch):
    """Apply `FAST_PATHS`. A test of one of their targets has the marker `no_fast_paths`."""
    if not request.node.get_closest_marker("no_fast_paths"):
        for target, function in FAST_PATHS.items():
            monkeypatch.setattr(target, function)


@pytest.fixture(autouse=True)
def _isolated_environment(tmp_path, monkeypatch):
    """Isolate `FND_DATA`, `FND_CACHE` and the working directory, and restrict downloads to the loopback address."""
    from fnd.data import download

    original_download = download._download_data_file

    def download_from_loopback(url, target_path):
        if not url.startswith("http://127.0.0.1:"):
            raise ConnectionError(url)
        original_download(url, target_path)

    monkeypatch.setattr(download, "_download_data_file", download_from_loopback)
    monkeypatch.delenv("FND_DATA", raising=False)
    monkeypatch.setenv("FND_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def _blank_images():
    buffers = {"png": io.BytesIO(), "pdf": io.BytesIO()}
    for image_format, buffer in buffers.items():
        Figure((1, 1)).savefig(buffer, format=image_format)
    return {image_format: buffer.getvalue() for image_format, buffer in buffers.items()}


@pytest.fixture(autouse=True)
def _unrendered_figures(request, monkeypatch, _blank_images):
    """Rendering is most of a report's time. Without the marker `renders_figures`, figures are drawn but saved blank.

    `renders_figures(False)` on a test overrides the marker of its module.
    """

    def save_blank_image(figure, target, **options):
        if isinstance(target, Path):
            target.write_bytes(_blank_images["pdf"])
        else:
            target.write(_blank_images["png"])

    marker = request.node.get_closest_marker("renders_figures")
    if marker is None or marker.args == (False,):
        monkeypatch.setattr(Figure, "savefig", save_blank_image)


@pytest.fixture(scope="session")
def real_data_directory():
    if not REAL_DATA_DIRECTORY.is_dir():
        pytest.skip("needs the real corpora: set FND_DATA")
    return REAL_DATA_DIRECTORY


@pytest.fixture(scope="session")
def isot_sample_directory(real_data_directory, tmp_path_factory):
    """A data directory with a fixed sample of ISOT, for tests that take over a minute on the complete corpus."""
    data_directory = tmp_path_factory.mktemp("corpora")
    (data_directory / "isot").mkdir()
    for name in ("True.csv", "Fake.csv"):
        table = pl.read_csv(real_data_directory / "isot" / name, infer_schema=False)
        table.sample(min(2_500, len(table)), seed=0).write_csv(data_directory / "isot" / name)
    return data_directory


@pytest.fixture(scope="session")
def sample_split():
    return Splitter(fnd.load_corpus("sample"), 0).create_default_split("fair")


@pytest.fixture(scope="session")
def sample_run(tmp_path_factory):
    """A real, timed run with both families, which the xdist workers share. Tests must not modify its directory."""
    base_directory = tmp_path_factory.getbasetemp()
    output_directory = (base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "sample-run"
    with FileLock(output_directory.with_suffix(".lock")):
        if not (output_directory / "report.pdf").exists():
            models = ["majority", "tfidf+svm", "bert-tiny"]
            fnd.bench(datasets="sample", models=models, epochs=2, max_tokens=32, device="cpu", out=output_directory)
    return fnd.read_run(output_directory)


@pytest.fixture(scope="session")
def saved_model_directory(tmp_path_factory):
    """A saved linear model. Tests must not modify its directory."""
    output_directory = tmp_path_factory.mktemp("models") / "linear"
    fnd.train("sample", output_directory, models="tfidf+linear-svc")
    return output_directory


@pytest.fixture
def small_ensembles(monkeypatch):
    """Five trees in each forest and boosted classifier, also as members of `voting` and `stacking`."""
    for name in ("forest", "adaboost"):
        classifier = CLASSIFIERS[name]
        monkeypatch.setitem(
            CLASSIFIERS, name, replace(classifier, parameters=classifier.parameters | {"n_estimators": 5})
        )


@pytest.fixture
def small_hash_space(monkeypatch):
    """Fewer hashed columns. An online learner's update takes time in proportion to them."""
    monkeypatch.setattr("fnd.features.hashing.HASHED_COLUMN_COUNT", 2**14)


@pytest.fixture
def reference_machine_speed(monkeypatch):
    """A dry run uses the reference machine's speed, and starts no process to measure it."""
    monkeypatch.setattr("fnd.runner.runner.measure_machine_speed", lambda *_: MachineSpeed())


@pytest.fixture
def cli(monkeypatch, capsys):
    """A function that runs the command line, and returns its exit status, standard output and standard error."""
    from fnd.cli.main import main

    def run_command(*arguments):
        monkeypatch.setattr("sys.argv", ["fnd", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture
def inline_jobs(monkeypatch):
    """The jobs that the test has started. They run in the test's process, in plan order."""
    jobs = []

    class RecordingExecutor(InlineExecutor):
        def run_job(self, runner, job):
            jobs.append(job)
            return super().run_job(runner, job)

    monkeypatch.setattr("fnd.runner.dispatch.LocalExecutor", RecordingExecutor)
    # Inline costs are not comparable anyway, so the repeats that stabilise them are skipped.
    monkeypatch.setattr("fnd.runner.profiling._MIN_THROUGHPUT_SECONDS", 0)
    monkeypatch.setattr("fnd.runner.job.time_reference_workload", lambda: 7.5)
    return jobs


@pytest.fixture
def disabled_rendering(monkeypatch):
    """Build each report's document, but skip the slow rendering of its figures and PDF."""
    monkeypatch.setattr("fnd.report.render.render_document", lambda document, output_directory: None)
