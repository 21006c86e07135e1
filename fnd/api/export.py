"""`fnd export` and `fnd.load_split`: a run's rows, for models that run outside fnd."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fnd.api.arguments import convert_to_list, create_repository, create_split_settings
from fnd.api.stored_runs import open_run, recreate_splits
from fnd.data.reading import Reading
from fnd.data.repository import DatasetInput
from fnd.data.splits.export import convert_to_dataset_dict, export_split
from fnd.data.splits.protocols import DEFAULT_PROTOCOL, resolve_protocol_names
from fnd.data.splits.split import Split
from fnd.errors import InputError, format_argument
from fnd.file_utils import check_path_arguments
from fnd.runner.planning.suites import plan_splits
from fnd.storage.locking import lock_output_directory
from fnd.storage.run import Run

if TYPE_CHECKING:
    from datasets import DatasetDict


def export(
    datasets: DatasetInput,
    out: str | Path,
    *,
    protocols: list[str] | str = DEFAULT_PROTOCOL,
    group: str | None = None,
    test_sets: Sequence[str | Path] | str | Path = (),
    split_seed: int | None = None,
    train_rows: int | None = None,
    test_rows: int | None = None,
    reading: Reading | None = None,
    data_dir: str | Path | None = None,
) -> list[Path]:
    """Write the rows that `bench` would use with the same arguments, as JSON Lines and without the test labels.

    Args:
        datasets: A built-in corpus's name, a path, `hf:OWNER/NAME`, a frame, a `datasets.Dataset` or a loaded corpus;
            or several.
        out: A new or empty directory.
        protocols: A protocol's name, or several.
        group: The column of sources that the protocol `group` holds out. Default: a built-in corpus's own.
        test_sets: Further labelled files, each of which gives a split with the train rows of `fair`.
        split_seed: The seed of splits and samples. Default: 0.
        train_rows: Sample at most this many train rows.
        test_rows: Sample at most this many test rows, and as many validation rows.
        reading: The columns, labels and encoding of your own data.
        data_dir: The directory of corpora. Default: `FND_DATA`.

    Returns:
        The directory of each split: `out` itself for one split, and otherwise a subdirectory.

    Raises:
        InputError: An argument or a corpus is invalid, or `out` is not empty.
    """
    check_path_arguments(data_dir=data_dir, out=out)
    dataset_names, repository = create_repository(datasets, reading, data_dir)
    test_set_paths = convert_to_list(test_sets)
    settings = create_split_settings(
        dataset_names,
        protocols=resolve_protocol_names(convert_to_list(protocols) or [DEFAULT_PROTOCOL], group, test_set_paths),
        group=group,
        test_sets=test_set_paths,
        split_seed=split_seed,
        train_rows=train_rows,
        test_rows=test_rows,
        reading=reading,
    )
    splits = plan_splits(settings, repository).splits
    with lock_output_directory(out, is_run=False) as directory:
        splits_by_path = {
            directory / f"{split.protocol}-{split.split_id[:10]}" if len(splits) > 1 else directory: split
            for split in splits
        }
        for path, split in splits_by_path.items():
            export_split(split, path)
    return list(splits_by_path)


def load_split(
    datasets: DatasetInput | Sequence[DatasetInput],
    *,
    protocol: str = DEFAULT_PROTOCOL,
    group: str | None = None,
    test_sets: Sequence[str | Path] | str | Path = (),
    fold: int | None = None,
    variant: str | None = None,
    split_id: str | None = None,
    run: Run | str | Path | None = None,
    split_seed: int | None = None,
    train_rows: int | None = None,
    test_rows: int | None = None,
    reading: Reading | None = None,
    data_dir: str | Path | None = None,
) -> "DatasetDict":
    """Return exactly the rows that `bench` uses with the same arguments, or used in `run`.

    Args:
        datasets: A built-in corpus's name, a path, `hf:OWNER/NAME`, a frame, a `datasets.Dataset` or a loaded corpus.
            `cross` needs several.
        protocol: A protocol's name.
        group: The column of sources that the protocol `group` holds out. It implies that protocol, in place of `fair`.
        test_sets: Further labelled files. They imply the protocol `test-set`, in place of `fair`.
        fold: Selects one split of `cv` or `group`.
        variant: Selects one split of `perturbed` or `test-set`, as in a run's `results`.
        split_id: Selects one of several splits, as in a run's `results`.
        run: A run of `bench` or its directory, which supplies `group`, `test_sets`, `split_seed`, `train_rows`,
            `test_rows` and `reading`. A run stores no texts, so its corpus is read again and the `split_id` verified.
        split_seed: The seed of splits and samples. Default: 0.
        train_rows: Sample at most this many train rows.
        test_rows: Sample at most this many test rows, and as many validation rows.
        reading: The columns, labels and encoding of your own data.
        data_dir: The directory of corpora. Default: `FND_DATA`.

    Returns:
        The parts `train`, `validation` and `test`, with the columns `id` (as `predictions:FILE` takes it), `row`,
        `text` and `label`. Each part's `info.description` is the `split_id`.

    Raises:
        InputError: An argument or a corpus is invalid, `run` has no such split, or the arguments select several.
    """
    check_path_arguments(data_dir=data_dir)
    dataset_names, repository = create_repository(datasets, reading, data_dir)
    test_set_paths = convert_to_list(test_sets)
    row_settings = {
        "group": group,
        "test_sets": test_set_paths or None,
        "split_seed": split_seed,
        "train_rows": train_rows,
        "test_rows": test_rows,
    }
    # `bench` also runs `fair` as a baseline, which would make every selection ambiguous here.
    protocols = [name for name in resolve_protocol_names([protocol], group, test_set_paths) if name != DEFAULT_PROTOCOL]
    settings = create_split_settings(dataset_names, protocols=protocols, reading=reading, **row_settings)
    if run is None:
        splits = list(plan_splits(settings, repository).splits)
    elif conflicting_arguments := [name for name, value in row_settings.items() if value is not None]:
        raise InputError(
            f"{format_argument('run')} sets the rows. Leave out {format_argument(conflicting_arguments[0])}."
        )
    else:
        splits = [split for split, _ in recreate_splits(open_run(run), dataset_names, protocol, repository, reading)]
    matches = {
        split.split_id: split
        for split in splits
        if fold in (None, split.fold) and variant in (None, split.variant) and split_id in (None, split.split_id)
    }
    if len(matches) != 1:
        selector = "variant" if any(split.variant for split in splits) else "fold"
        raise InputError(
            f"The arguments select {len(matches)} splits. Select one with {format_argument('split_id')} or "
            f"{format_argument(selector)}: {'; '.join(map(_describe_split, splits))}."
        )
    return convert_to_dataset_dict(*matches.values())


def _describe_split(split: Split) -> str:
    fold_prefix = "" if split.fold is None else f"fold {split.fold}, "
    variant_prefix = f"variant {split.variant}, " if split.variant else ""
    return (
        f"{split.split_id} ({fold_prefix}{variant_prefix}{len(split.train):,} train rows of {split.dataset}, "
        f"tested on {split.test_dataset})"
    )
