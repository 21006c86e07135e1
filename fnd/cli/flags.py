"""The flags that several commands share. A flag that is not given is None, for which the Python API has a default."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_DATA_PANEL, _LIMITS_PANEL = "Your own data", "Long runs"
_DATASET_HELP = "A built-in corpus, your own file or directory, or hf:OWNER/NAME."

Dataset = Annotated[str, Option(help=_DATASET_HELP, metavar="NAME|PATH")]
Datasets = Annotated[list[str] | None, Option("--dataset", help=f"{_DATASET_HELP} Repeats.", metavar="NAME|PATH")]
Models = Annotated[list[str] | None, Option("--model", help="A model from `fnd list`. Repeats.", metavar="NAME")]
Protocols = Annotated[list[str] | None, Option("--protocol", help="Default: fair. Repeats.", metavar="NAME")]
SplitSeed = Annotated[int | None, Option(help="The seed of splits and samples. Default: 0.")]
TrainRows = Annotated[int | None, Option(help="Sample at most this many train rows.")]
TestRows = Annotated[int | None, Option(help="Sample at most this many test and validation rows.")]
Epochs = Annotated[int | None, Option(help="A transformer's epochs.")]
MaxTokens = Annotated[int | None, Option(help="How many tokens of a text a transformer reads.")]
Device = Annotated[
    str | None, Option(help="Where transformers run. Default: a CUDA GPU if any.", metavar="auto|cpu|cuda|mps")
]
Group = Annotated[
    str | None, Option(help="The column of sources, for --protocol group. Default: the corpus's own.", metavar="COLUMN")
]
TestSets = Annotated[
    list[str] | None, Option("--test-set", help="A further labelled test file. Repeats.", metavar="FILE")
]
Metric = Annotated[
    str | None,
    Option(
        help="The deciding metric: accuracy, macro_f1, f1, balanced_accuracy, mcc or roc_auc. "
        "Default: accuracy, or macro_f1 if the classes are imbalanced.",
        metavar="NAME",
    ),
]
Margin = Annotated[float | None, Option(help="The difference in score that counts as equivalent. Default: 0.01.")]
PricePerHour = Annotated[
    float | None, Option(help="What an hour of the machine costs, for costs in money.", metavar="PRICE")
]
DataDirectory = Annotated[Path | None, Option(help="The directory of corpora. Default: FND_DATA.", metavar="DIR")]
RunDirectory = Annotated[
    Path | None,
    Option(
        help="The run directory; an unfinished run is resumed. Default: a new one, linked as reports/latest.",
        metavar="DIR",
    ),
]
ModelDirectory = Annotated[Path, Argument(help="A directory that `fnd train` wrote.", metavar="MODEL_DIR")]

TimeLimit = Annotated[
    str | None, Option(help="For each cell, such as 90s or 2h.", metavar="TIME", rich_help_panel=_LIMITS_PANEL)
]
MemoryLimit = Annotated[
    str | None, Option(help="For each cell, such as 8GB.", metavar="SIZE", rich_help_panel=_LIMITS_PANEL)
]
Cluster = Annotated[
    str | None, Option(help="A Dask scheduler to run on.", metavar="ADDRESS", rich_help_panel=_LIMITS_PANEL)
]

TextColumns = Annotated[
    list[str] | None,
    Option(help="A column of text, by name or number from 1. Repeats.", metavar="COLUMN", rich_help_panel=_DATA_PANEL),
]
LabelColumn = Annotated[
    str | None,
    Option(help="The column of labels, by name or number from 1.", metavar="COLUMN", rich_help_panel=_DATA_PANEL),
]
FakeValues = Annotated[
    list[str] | None, Option(help="A label that means fake. Repeats.", metavar="VALUE", rich_help_panel=_DATA_PANEL)
]
RealValues = Annotated[
    list[str] | None, Option(help="A label that means real. Repeats.", metavar="VALUE", rich_help_panel=_DATA_PANEL)
]
Multiclass = Annotated[
    bool, Option("--multiclass", help="Keep each label as a class of its own.", rich_help_panel=_DATA_PANEL)
]
Encoding = Annotated[
    str | None, Option(help="Of text files. Default: detected.", metavar="NAME", rich_help_panel=_DATA_PANEL)
]
Revision = Annotated[
    str | None, Option(help="A Hub dataset's branch, tag or commit.", metavar="NAME", rich_help_panel=_DATA_PANEL)
]
TrainSplit = Annotated[
    str | None, Option(help="The Hub split to train on.", metavar="NAME", rich_help_panel=_DATA_PANEL)
]
ValidSplit = Annotated[
    str | None, Option(help="The Hub split to validate on.", metavar="NAME", rich_help_panel=_DATA_PANEL)
]
TestSplit = Annotated[str | None, Option(help="The Hub split to test on.", metavar="NAME", rich_help_panel=_DATA_PANEL)]
Language = Annotated[
    str | None,
    Option(help="Of the stop words and the stemmer, such as es.", metavar="CODE", rich_help_panel=_DATA_PANEL),
]
