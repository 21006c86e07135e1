"""Each page of the manual is executed from top to bottom."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest
from fastapi.testclient import TestClient
from interface import list_commands

import fnd
from fnd.extensions import BACKENDS, METRICS, MODEL_FACTORIES, PROTOCOLS
from fnd.models.catalog import ENCODERS
from fnd.storage.schema import TABLE_SCHEMAS

PROJECT_ROOT = Path(__file__).parents[1]
PAGE_PATHS = [
    PROJECT_ROOT / "README.md",
    PROJECT_ROOT / "reports" / "README.md",
    *sorted((PROJECT_ROOT / "docs").glob("*.md")),
]
SAMPLE_PATH = Path(fnd.__file__).parent / "data" / "sample.csv"


def list_code_blocks(page_path):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page_path.read_text())


class BlockRunner:
    """Executes a page's code blocks. A block whose first line is a comment with a file name is saved as that file."""

    def __init__(self, cli, capsys):
        self.cli, self.capsys, self.served_app = cli, capsys, None

    def run_block(self, language, code):
        if header_match := re.match(r"[#%] (\w+\.\w+)\n", code):
            Path(header_match[1]).write_text(code)
        elif language == "sh":
            for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
                getattr(self, f"run_{program}")(*arguments)
        elif "dask_jobqueue" in code:
            compile(code, "example", "exec")
        else:
            exec(code, {"__name__": "example"})
            stdout, stderr = self.capsys.readouterr()
            assert stdout, code
            assert "null" not in stdout.split("p_fake")[0], code
            assert "failed" not in stderr, code

    def run_fnd(self, *arguments):
        is_redirected = arguments[-2:-1] == (">",)
        exit_status, stdout, stderr = self.cli(*(arguments[:-2] if is_redirected else arguments))
        assert exit_status == 0, stderr
        assert "skipped:" not in stderr
        assert self.served_app if arguments[0] == "serve" else stdout

    def run_make(self, *arguments):
        subprocess.run(["make", "--dry-run", *arguments], cwd=PROJECT_ROOT, check=True, capture_output=True)

    def run_curl(self, flag, body, url):
        assert flag == "--json"
        with TestClient(self.served_app) as client:
            (prediction,) = client.post(url, json=json.loads(body)).json()["predictions"]
        (expected,) = fnd.load_model("model").predict(json.loads(body)["texts"], coverage=True).to_dicts()
        assert prediction == pytest.approx(expected)

    def run_pdflatex(self, file_name):
        if shutil.which("pdflatex"):
            command = ["pdflatex", "-halt-on-error", file_name]
            process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
            assert process.returncode == 0, process.stdout[-1500:]
            assert b"Overfull" not in process.stdout


@pytest.fixture
def block_runner(cli, capsys, inline_jobs, reference_machine_speed, monkeypatch):
    """A runner with a user's table, small stubs of two corpora, and bert-tiny in place of BERT-base."""
    shutil.copy(SAMPLE_PATH, "news.csv")
    rows = pl.read_csv(SAMPLE_PATH)
    posts = rows.select("label", tweet="text")
    tables = {
        "isot/True.csv": rows.filter(label="real").drop("label"),
        "isot/Fake.csv": rows.filter(label="fake").drop("label"),
        "constraint/Constraint_Train.csv": posts.gather_every(3),
        "constraint/Constraint_Val.csv": posts.gather_every(3, 1),
        "constraint/english_test_with_labels.csv": posts.gather_every(3, 2),
    }
    for name, table in tables.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        table.write_csv(Path("data", name))
    runner = BlockRunner(cli, capsys)
    monkeypatch.setenv("FND_DATA", "data")
    monkeypatch.setitem(ENCODERS, "bert-base", ENCODERS["bert-tiny"])
    monkeypatch.setattr("fnd.serve.server.run_server", lambda app, host, port: setattr(runner, "served_app", app))
    monkeypatch.setattr("evaluate.config.HF_MODULES_CACHE", str(Path("modules").resolve()))
    monkeypatch.setattr("evaluate.config.HF_METRICS_CACHE", str(Path("metrics").resolve()))
    for registry in (BACKENDS, METRICS, MODEL_FACTORIES, PROTOCOLS):
        monkeypatch.setattr(registry, "_plugins", {})
    return runner


@pytest.mark.parametrize(
    "page_path",
    list(filter(list_code_blocks, PAGE_PATHS)),
    ids=lambda page_path: str(page_path.relative_to(PROJECT_ROOT)),
)
def test_commands_and_examples_run(block_runner, page_path):
    for language, code in list_code_blocks(page_path):
        block_runner.run_block(language, code)
    if page_path.name == "papers.md":
        claims = fnd.read_run("reports/latest").table("claims")
        assert claims["kind"].to_list() == ["value"] * 5 + ["comparison"] * 2 + ["arithmetic"]
        assert (claims["measured"].count(), claims["verdict"][-1]) == (8, "consistent")


def test_links_resolve_to_files_and_headings():
    def list_anchors(page_path):
        titles = re.findall(r"(?m)^#+ (.+)", page_path.read_text())
        return {re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles}

    links = [
        (page_path.parent / (file_name or page_path.name), anchor)
        for page_path in (*PAGE_PATHS, PROJECT_ROOT / "CHANGELOG.md")
        for file_name, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page_path.read_text())
    ]
    assert len(links) > 20
    broken_links = [
        (page_path.name, anchor)
        for page_path, anchor in links
        if not page_path.exists() or (anchor and anchor not in list_anchors(page_path))
    ]
    assert broken_links == []


def test_source_paths_in_the_manual_exist():
    paths = {
        path
        for page_path in PAGE_PATHS
        for path in re.findall(r"`((?:fnd|tests|tools)/[\w/.]+)`", page_path.read_text())
    }
    assert len(paths) > 10
    assert {path for path in paths if not (PROJECT_ROOT / path).exists()} == set()


def test_every_flag_is_documented():
    manual_text = " ".join(page_path.read_text() for page_path in PAGE_PATHS)
    flags = {flag for command_flags in list_commands().values() for flag in command_flags}
    assert {flag for flag in flags if not re.search(rf"{flag}\b", manual_text)} == set()


def test_every_results_column_is_documented():
    documented_names = set(re.findall(r"`(\w+)`", (PROJECT_ROOT / "docs" / "reference.md").read_text()))
    undocumented_columns = [
        name for name in TABLE_SCHEMAS["results.csv"] if not {name, name.replace("gpu_", "cpu_")} & documented_names
    ]
    assert undocumented_columns == []
