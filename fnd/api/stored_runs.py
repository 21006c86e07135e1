"""Recreating the splits of a stored run, which has neither texts nor weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fnd.data.reading import Reading
from fnd.data.repository import CorpusRepository
from fnd.data.splits.protocols import DEFAULT_PROTOCOL, resolve_protocol_names
from fnd.data.splits.split import Split
from fnd.errors import InputError, format_argument, format_command
from fnd.experiments.suite import SplitSettings
from fnd.runner.planning.suites import plan_splits
from fnd.storage.run import Run, read_run


def open_run(run: Run | str | Path) -> Run:
    """Return `run`, or read it if it is a directory."""
    return run if isinstance(run, Run) else read_run(run)


def recreate_splits(
    run: Run, dataset_names: Sequence[str], protocol: str, repository: CorpusRepository, reading: Reading | None
) -> list[tuple[Split, SplitSettings]]:
    """Split the corpora with the settings of each of the run's studies, and return the splits that the run has.

    `reading`, if given, replaces that of the studies.

    Raises:
        InputError: The run has none of those splits.
    """
    studies = [study for suite in run.record.settings for study in suite.get("study", ())]
    file_names = {Path(name).name for name in dataset_names}
    matching_studies = [study for study in studies if file_names & {Path(name).name for name in study["datasets"]}]
    distinct_settings = dict.fromkeys(
        SplitSettings(
            datasets=tuple(dataset_names),
            protocols=(protocol,),
            group=study.get("group"),
            test_sets=study.get("test_sets", ()),
            train_sizes=study.get("train_sizes", ()),
            split_seed=study["split_seed"],
            train_rows=study["train_rows"],
            test_rows=study["test_rows"],
            reading=reading or Reading(**study["reading"]),
        )
        for study in matching_studies or studies
        if _may_use_protocol(study, protocol)
    )
    stored_split_ids = {split.split_id for split in run.record.splits if split.protocol == protocol}
    splits = [
        (split, settings)
        for settings in distinct_settings
        for split in plan_splits(settings, repository).splits
        if split.split_id in stored_split_ids
    ]
    if not splits:
        raise _create_missing_split_error(run, ", ".join(dataset_names), protocol, repository)
    return splits


def _may_use_protocol(study: Mapping[str, Any], protocol: str) -> bool:
    """Any study may have `fair` as a baseline. Runs of formats 1 to 3 have neither `group` nor `test_sets`."""
    implied_protocols = resolve_protocol_names((), study.get("group"), study.get("test_sets", ()))
    return protocol in (DEFAULT_PROTOCOL, *study["protocols"], *implied_protocols)


def _create_missing_split_error(
    run: Run, joined_dataset_names: str, protocol: str, repository: CorpusRepository
) -> InputError:
    stored_dataset_names = dict.fromkeys(split.dataset for split in run.record.splits if split.protocol == protocol)
    checksums = [corpus.info.checksums for corpus in repository.corpora.values()]
    bench_command = format_command("bench")
    if any(corpus.name in stored_dataset_names and corpus.checksums in checksums for corpus in run.record.corpora):
        return InputError(
            f"{run.folder} read the same files as {joined_dataset_names}, but has no {bench_command} result on the "
            "current split of them: it read them with other settings, or an earlier fnd split them differently. "
            f"Repeat {bench_command}, or leave out {format_argument('run')}."
        )
    return InputError(
        f"{run.folder} has no {bench_command} result under {protocol} on the rows of {joined_dataset_names}. "
        f"Its corpora are: {', '.join(stored_dataset_names) or 'none'}. Give the same data as that run had."
    )
