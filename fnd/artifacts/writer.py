"""Writing a model directory atomically."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fnd.artifacts.calibration import Calibration
from fnd.artifacts.manifest import MANIFEST_FILE_NAME, Card, Manifest, list_file_names, read_manifest
from fnd.errors import InputError, format_argument
from fnd.file_utils import compute_checksum, lock_directory, sync_file
from fnd.logging_utils import logger
from fnd.models.decision import DecisionRule
from fnd.models.spec import ModelSpec

_README_FILE_NAME = "README.md"
_BACKUP_DIRECTORY_NAME = "earlier"


@contextmanager
def open_staging_directory(target_directory: Path) -> Iterator[Path]:
    """Lock and yield a hidden sibling of `target_directory`.

    An error preserves it if it has checkpoints or a finished model.
    """
    staging_directory = target_directory.with_name(f".{target_directory.name}.partial")
    with lock_directory(staging_directory, target_directory):
        backup_directory = staging_directory / _BACKUP_DIRECTORY_NAME
        # The process was killed between the two renames of `replace_model_directory`.
        if backup_directory.exists() and not target_directory.exists():
            backup_directory.rename(target_directory)
        for path in staging_directory.iterdir():
            if path.is_dir() and path.name != "checkpoints":
                shutil.rmtree(path)
        try:
            yield staging_directory
        except BaseException:
            if readme_paths := list(staging_directory.glob(f"[0-9]*/{_README_FILE_NAME}")):
                logger.info(f"The finished model is in {readme_paths[0].parent}.")
            elif (staging_directory / "checkpoints").exists():
                logger.info(f"Repeat the command to resume from the checkpoint in {staging_directory}.")
            else:
                shutil.rmtree(staging_directory)
            raise
        shutil.rmtree(staging_directory)


def finalize_model_directory(
    directory: Path, spec: ModelSpec, rule: DecisionRule | None, calibration: Calibration, card: Card, readme: str
) -> None:
    """Add `model.json` and `README.md` to a `directory` of weights, and sync all its files to disk."""
    checksums = {name: compute_checksum(directory / name) for name in list_file_names(directory)}
    manifest = Manifest(model=spec, decision_rule=rule, calibration=calibration, card=card, files=checksums)
    manifest_path = directory / MANIFEST_FILE_NAME
    manifest_path.write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
    (directory / _README_FILE_NAME).write_text(readme, encoding="utf-8")
    for path in map(directory.joinpath, list_file_names(directory)):
        path.chmod(manifest_path.stat().st_mode)  # safetensors writes files that only their owner can read
        sync_file(path)


def require_replaceable_directory(target_directory: Path) -> None:
    """Raise `InputError` unless `target_directory` is absent, empty, or a saved model without any other files."""
    argument = format_argument("out")
    if target_directory.is_mount():
        raise InputError(
            f"{target_directory} is a mount point, which cannot be replaced atomically. "
            f"Set {argument} to a subdirectory."
        )
    if not target_directory.exists() or (target_directory.is_dir() and not any(target_directory.iterdir())):
        return
    try:
        expected_names = {*read_manifest(target_directory).files, MANIFEST_FILE_NAME, _README_FILE_NAME}
    except InputError as error:
        raise InputError(
            f"{target_directory} exists and is not a model that fnd can replace. Set {argument} to a new directory."
        ) from error
    expected_names |= {parent.as_posix() for name in expected_names for parent in Path(name).parents}
    paths = (path for path in target_directory.rglob("*") if path.name != ".DS_Store")
    if extra_names := sorted({path.relative_to(target_directory).as_posix() for path in paths} - expected_names):
        raise InputError(
            f"{target_directory} also contains {extra_names[0]}, which replacing the model would delete. "
            f"Move it, or change {argument}."
        )


def replace_model_directory(source_directory: Path, target_directory: Path) -> None:
    """Rename the complete `source_directory` to `target_directory`. If that fails, the previous model is restored."""
    require_replaceable_directory(target_directory)
    backup_directory = source_directory.with_name(_BACKUP_DIRECTORY_NAME)
    try:
        if target_directory.exists():
            target_directory.rename(backup_directory)
        source_directory.rename(target_directory)
    finally:
        if backup_directory.exists() and not target_directory.exists():
            backup_directory.rename(target_directory)
