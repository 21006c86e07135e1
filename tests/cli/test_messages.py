"""Invalid files and arguments exit with status 2 and a message that gives the location and the remedy."""

from pathlib import Path

import pytest
from factories import create_random_rows, write_csv

PAPER_TOML = """
title = "Title"
authors = "Authors"

[[untested]]
place = "Abstract"
claim = "Claim"
reason = "Reason"

[[recipe]]
name = "main"
dataset = "sample"
split.kind = "random"
models = ["tfidf+nb"]
"""


@pytest.mark.parametrize(
    ("command", "content", "message"),
    [
        ("claims", PAPER_TOML.replace("+nb", "+lr"), "recipe[1], model 'tfidf+lr': Unknown classifier"),
        (
            "claims",
            PAPER_TOML + "features.stop_words = []",
            "stop_words: no such key. Did you mean cleaning.stop_words?",
        ),
        ("claims", PAPER_TOML + "split.random_state = 1", "The keys here are kind, test, seed"),
        ("claims", PAPER_TOML + "[[value]]", "value: no such key. Did you mean values?"),
        ("claims", PAPER_TOML + 'text = "body"', "recipe[1].text: write a list in square brackets, not 'body'"),
        ("claims", PAPER_TOML.replace('split.kind = "random"', 'split = "80/20"'), "recipe[1].split: write a table"),
        ("bench", 'datasets = ["sample"]\nmodels = ["tfidf+lr"]', "invalid.toml, model 'tfidf+lr': Unknown classifier"),
        ("bench", 'datasets = ["sample"]\nmodels = ["bow+nb"]\nseeds = 0', "invalid.toml: seeds: "),
    ],
)
def test_invalid_file_gives_specific_error(cli, command, content, message):
    Path("invalid.toml").write_text(content)
    exit_status, _, stderr = cli(command, "invalid.toml")
    assert exit_status == 2, stderr
    assert message in stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bench --dataset sample --model mine.py", "Write your own model as py:FILE.py:NAME"),
        ("bench --dataset sample --model py:mine:model", "write py:mine.py:model"),
        ("bench --dataset sample --model py:mine.py:Model", "With a method fit, it has RidgeClassifier, model"),
        ("bench --dataset sample --seeds 0", "Bad settings: seeds: "),
        ("bench --dataset a.csv b.csv", "put a pattern in quotation marks"),
        ("report missing", "missing does not exist"),
        ("serve run", "`fnd train`"),
        ("serve run", "--run run"),
        ("serve run", "--dataset"),
        ("train --dataset sample --run run --epochs 1 --out m", "Leave out --epochs"),
    ],
)
def test_invalid_command_gives_specific_error(cli, command, message):
    Path("mine.py").write_text("from sklearn.linear_model import RidgeClassifier\nmodel = RidgeClassifier()")
    for name in ("a.csv", "b.csv", "run/run.json"):
        write_csv(name, create_random_rows(2))
    exit_status, _, stderr = cli(*command.split())
    assert exit_status == 2, stderr
    assert message in stderr
