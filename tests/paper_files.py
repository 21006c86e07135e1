"""A synthetic paper file with its corpus."""

from pathlib import Path

import polars as pl
from factories import create_random_rows, write_csv

import fnd

ACCURACY_TABLE_TOML = 'columns = { accuracy = "accuracy" }\nrows = { "bow+logreg" = ["100%"] }'
PAPER_TEMPLATE = """
title = "Synthetic paper"
authors = "Nobody"

[[recipe]]
name = "main"
dataset = "corpus.csv"
split = {{ kind = "{split_kind}" }}
models = ["bow+logreg", "bow+linear-svc"]
{extra_toml}

[[values]]
place = "Table 1"
recipe = "main"
columns = {{ accuracy = "accuracy" }}
rows = {{ "bow+logreg" = ["{printed_accuracy}"] }}

[[comparison]]
place = "Abstract"
recipe = "main"
model = "bow+logreg"
relation = "beats"
others = ["majority", "bow+linear-svc"]

[[comparison]]
place = "Abstract"
recipe = "main"
model = "majority"
relation = "is close to"
others = ["bow+logreg"]

[[comparison]]
place = "Abstract"
recipe = "main"
model = "majority"
relation = "trains faster than"
others = ["bow+logreg"]
"""


def write_paper(printed_accuracy="100%", extra_toml="", split_kind="stratified", replacement=("", "")):
    """Write a paper file and a corpus in which one token determines the label, so that accuracy is 40 of 40.

    `extra_toml` follows the recipe's keys. `replacement` has the arguments of `str.replace` for the file's text.
    """
    rows = create_random_rows(200, word_count=8)
    write_csv("corpus.csv", [row | {"text": " ".join([row["text"], *[f"{row['label']}word"] * 5])} for row in rows])
    text = PAPER_TEMPLATE.format(printed_accuracy=printed_accuracy, extra_toml=extra_toml, split_kind=split_kind)
    Path("paper.toml").write_text(text.replace(*replacement))
    return "paper.toml"


def run_claims(*args, **kwargs):
    """Pass the arguments to `write_paper`, run the paper, and return `claims.csv`."""
    return pl.read_csv(fnd.claims(write_paper(*args, **kwargs)).folder / "claims.csv")


def format_confusion_claim(counts):
    return f'exact = true\n[[confusion]]\nplace = "Figure 1"\nrecipe = "main"\nmodel = "bow+logreg"\ncounts = {counts}'


def format_comparison(model, relation, other_model, protocol="published"):
    return (
        f'[[comparison]]\nplace = "P"\nrecipe = "main"\nmodel = "{model}"\nrelation = "{relation}"\n'
        f'others = ["{other_model}"]\nprotocol = "{protocol}"\n'
    )
