"""Finding a column that gives the label away and whose values the protocol `group` can hold out."""

import polars as pl

from fnd.auditing.probes import detect_value_kind
from fnd.auditing.shortcuts import get_probe_score
from fnd.data.corpus import Corpus
from fnd.data.splits.protocols import GROUP_PROTOCOL, GroupProtocol
from fnd.data.splits.splitter import Splitter
from fnd.errors import UnavailableError
from fnd.logging_utils import logger

_MIN_ROWS_PER_SOURCE = 2  # on average; holding out identifiers or addresses is an ordinary cross-validation


def find_leaking_source_column(splitter: Splitter, audit_table: pl.DataFrame, source_column: str | None) -> str | None:
    """Return the column to group by, or None if none is both a shortcut in `audit_table` and suitable for folds.

    Args:
        splitter: The audited corpus.
        audit_table: Its rows of `audit.csv`.
        source_column: The only candidate, if the sources' column is known. Otherwise, each column of repeated names is
            one, in descending order of its probe's score.
    """
    shortcuts = audit_table.filter("shortcut", probe="metadata").to_dicts()
    for probe in sorted(shortcuts, key=get_probe_score, reverse=True):
        column: str = probe["subject"]
        if not (column == source_column if source_column else _has_repeated_names(splitter.corpus, column)):
            continue
        try:
            splitter.create_source_folds(GROUP_PROTOCOL, column, GroupProtocol.fold_count)
        except UnavailableError as error:
            if source_column:
                logger.warning(f"The protocol {GROUP_PROTOCOL} cannot run. {error}")
        else:
            return column
    return None


def _has_repeated_names(corpus: Corpus, column: str) -> bool:
    values = corpus.fields[column]
    is_repeated = len(values) >= _MIN_ROWS_PER_SOURCE * values.n_unique()
    return is_repeated and detect_value_kind(values.to_list()) == "words"
