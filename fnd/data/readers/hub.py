"""Datasets of the Hugging Face Hub: loading one at a commit, and those whose metadata swaps the classes."""

import re
from typing import Any

from fnd.data.readers.labels import LabelMapper
from fnd.data.reading import Reading
from fnd.errors import InputError, UnavailableError, format_argument
from fnd.logging_utils import logger

HUB_PREFIX = "hf:"
# Each names its label 0 fake and its label 1 real. The keys lack the owner, so that other owners' uploads match too.
EVIDENCE_BY_INVERTED_DATASET = {
    "welfake": "the authors of WELFake count 37,106 fake and 35,028 real articles, and 37,106 rows have the label 1 "
    "(https://zenodo.org/records/4561253, "
    "https://www.opendatabay.com/data/web-social/a4ff2c71-ea16-4c31-af69-dc3ca455c43f)",
}
_PUBLISHED_LABELS = {"0", "1", "0=0", "1=1", "0=fake", "1=real"}


def load_hub_dataset(name: str, revision: str | None) -> tuple[Any, str | None]:
    """Return the splits of `hf:OWNER/NAME[:CONFIGURATION]` and their commit hash, which a local directory lacks."""
    import datasets

    repository, _, configuration = name.removeprefix(HUB_PREFIX).partition(":")
    try:
        # The builder resolves `revision` once and reads every file at that commit, which is its `hash`.
        # Offline, it takes the latest cached commit.
        builder = datasets.load_dataset_builder(repository, configuration or None, revision=revision)
        builder.download_and_prepare()
        splits = builder.as_dataset()
    except Exception as error:  # the Hub's client, the network and each format raise different errors
        if "Dataset scripts are no longer supported" in str(error):
            raise InputError(
                f"{name} is defined by a loading script, which the datasets library no longer runs. Read the Hub's "
                f"Parquet export with {format_argument('revision', 'refs/convert/parquet')}. For one of several "
                f"configurations, run `hf download {repository} --repo-type dataset --revision refs/convert/parquet "
                "--local-dir DIRECTORY`, and pass DIRECTORY/CONFIGURATION."
            ) from error
        raise UnavailableError(
            f"{name} could not be loaded ({' '.join(str(error).split())[:300]}). Check the name and the connection to "
            "huggingface.co. A configuration follows the name, as in hf:OWNER/NAME:CONFIGURATION."
        ) from error
    return splits, builder.hash if re.fullmatch(r"[0-9a-f]{40}", builder.hash or "") else None


def check_label_polarity(source_name: str, dataset_name: str, mapper: LabelMapper, reading: Reading) -> None:
    """Raise `InputError` for an inverted dataset, unless `reading` corrects its labels or specifies both integers."""
    evidence = EVIDENCE_BY_INVERTED_DATASET.get(re.sub(r"[\W_]", "", dataset_name).casefold())  # as in `wel_fake`
    classes_by_integer = {label.partition("=")[0]: mapper.classes_by_label.get(label) for label in mapper.label_counts}
    is_corrected = mapper.label_counts.keys() - _PUBLISHED_LABELS or classes_by_integer == {"1": "fake", "0": "real"}
    if not evidence or is_corrected:
        return
    message = (
        f"{source_name}: its metadata swaps the classes: {evidence}. Set {format_argument('fake')} to 1 and "
        f"{format_argument('real')} to 0."
    )
    if (reading.fake, reading.real) != (("0",), ("1",)):
        raise InputError(message)
    logger.warning(f"{message} You specified the opposite, which is correct only for a relabelled dataset.")
