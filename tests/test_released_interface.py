"""The splits and names of the last release. Names may be added, but none in released_interface.json may change."""

import json
import pkgutil
from pathlib import Path

import polars as pl
import pytest
from interface import list_attributes, list_catalogs, list_commands, list_signatures, list_toml_keys

import fnd

RELEASED_INTERFACE = json.loads((Path(__file__).parent / "released_interface.json").read_text(encoding="utf-8"))
SAMPLE_PATH = Path(fnd.__file__).parent / "data" / "sample.csv"


def find_missing_names(released_names, current_names):
    missing_names = {
        group: sorted(set(names) - set(current_names.get(group, ()))) for group, names in released_names.items()
    }
    return {group: names for group, names in missing_names.items() if names}


def read_columns_by_file(directory):
    """Map each file's relative path to its columns, if it is a table."""
    readers = {".csv": pl.read_csv, ".parquet": pl.read_parquet, ".jsonl": pl.read_ndjson}
    return {
        str(path.relative_to(directory)): readers[path.suffix](path).columns if path.suffix in readers else []
        for path in sorted(Path(directory).rglob("[!.]*"))
        if path.is_file()
    }


def list_split_ids(protocol, split_seed):
    if protocol == "published":
        Path("paper.toml").write_text(
            'title = "T"\nauthors = "A"\n[[values]]\nplace = "P"\nrecipe = "random"\n'
            'columns = { accuracy = "accuracy" }\nrows = { majority = ["50%"] }\n'
            + "".join(
                f'[[recipe]]\nname = "{kind}"\ndataset = "sample"\nmodels = ["majority"]\nfair = false\n'
                f'split = {{ kind = "{kind}", seed = {split_seed} }}\n'
                for kind in ("random", "stratified", "replacement")
            )
        )
        return fnd.claims("paper.toml").results["split_id"].to_list()
    pl.read_csv(SAMPLE_PATH).gather_every(3).write_csv("third.csv")
    datasets = ["sample", "third.csv"] if protocol == "cross" else "sample"
    run = fnd.bench(datasets=datasets, models="majority", protocols=protocol, split_seed=split_seed, dry_run=True)
    return run.results["split_id"].to_list()


def run_command(command):
    """Run `command`, and return its output directory."""
    commands = {
        "audit": lambda: fnd.audit("sample", out=command),
        "claims": lambda: fnd.claims("patwa", arithmetic_only=True, out=command),
        "export": lambda: fnd.export("sample", out=command),
        "stream": lambda: fnd.stream("sample", out=command),
    }
    commands[command]()
    return command


@pytest.mark.parametrize("key", RELEASED_INTERFACE["split ids"])
def test_sample_split_ids_match_the_release(key, inline_jobs, reference_machine_speed, monkeypatch):
    monkeypatch.setattr("fnd.api.claims.write_report", lambda run, *_: run)
    protocol, split_seed = key.split()
    assert list_split_ids(protocol, int(split_seed)) == RELEASED_INTERFACE["split ids"][key]


@pytest.mark.parametrize(
    ("kind", "list_names"),
    [
        ("commands", list_commands),
        ("signatures", list_signatures),
        ("attributes", list_attributes),
        ("TOML keys", list_toml_keys),
        ("catalogs", list_catalogs),
    ],
)
def test_released_names_exist(kind, list_names):
    assert find_missing_names(RELEASED_INTERFACE[kind], list_names()) == {}


@pytest.mark.parametrize("command", RELEASED_INTERFACE["files"])
def test_released_files_and_columns_are_written(command, request, small_hash_space):
    if command == "bench":
        directory = request.getfixturevalue("sample_run").folder
    else:
        directory = request.getfixturevalue("saved_model_directory") if command == "train" else run_command(command)
    columns_by_file = read_columns_by_file(directory)
    assert set(RELEASED_INTERFACE["files"][command]) - set(columns_by_file) == set()
    assert find_missing_names(RELEASED_INTERFACE["files"][command], columns_by_file) == {}
    if command == "claims":
        assert "@misc{patwa2021," in Path(directory, "references.bib").read_text()


def test_returned_objects_have_their_documented_attributes(saved_model_directory):
    corpus, predictor = fnd.load_corpus("sample"), fnd.load_model(saved_model_directory)
    assert {"text", "label"} <= set(corpus.frame.columns) & set(corpus.rows.column_names)
    assert predictor.predict(["A text"]).columns == ["label", "p_fake"]
    assert "accuracy" in predictor.card.scores
    assert [name for name, _ in fnd.pipeline("tfidf+svm").steps] == ["text", "classifier"]


def test_no_subpackage_shadows_a_public_name():
    assert {module.name for module in pkgutil.iter_modules(fnd.__path__)} & set(fnd.__all__) == set()


@pytest.mark.parametrize(
    ("protocol", "arguments", "expected"),
    [
        (
            "group",
            {"datasets": "sites.csv", "group": "site"},
            ["a88c91e4b67fdc46", "907f0040d648a043", "9321e397ccbc39f0", "28649af878c36e56", "e1caec77daf363bd"],
        ),
        (
            "perturbed",
            {"datasets": "sample", "protocols": "perturbed"},
            ["00be74bd25ec00dc", "c70ebc30649ded26", "cc622bf01c6be8f3", "8e184f483a01f022"],
        ),
        ("test-set", {"datasets": "sample", "test_sets": "third.csv"}, ["359c4a6151a81cd3"]),
    ],
)
def test_split_ids_of_robustness_protocols_are_stable(reference_machine_speed, protocol, arguments, expected):
    table = pl.read_csv(SAMPLE_PATH)
    table.with_columns(site=pl.int_range(pl.len()) // 8).write_csv("sites.csv")
    table.gather_every(3).write_csv("third.csv")
    results = fnd.bench(models="majority", dry_run=True, **arguments).results
    assert results.filter(protocol=protocol)["split_id"].to_list() == expected
