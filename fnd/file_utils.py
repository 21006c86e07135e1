"""Checksums, locks, atomic writes and versioned JSON files."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, FileLock, Timeout

from fnd.errors import InputError, format_argument

_LFS_POINTER_PREFIX = b"version https://git-lfs"


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_combined_checksum(paths: Sequence[Path]) -> str:
    """Return 16 hexadecimal digits that depend on the content and the order of several files."""
    return hashlib.sha256(bytes.fromhex("".join(map(compute_checksum, paths)))).hexdigest()[:16]


def check_path_arguments(**arguments: object) -> None:
    """Raise `InputError` for an argument of the Python API that is neither a string, a path nor None."""
    for name, value in arguments.items():
        if value is not None and not isinstance(value, str | os.PathLike):
            raise InputError(f"{format_argument(name)} must be a string or a path, not {type(value).__name__}.")


def require_file(name: str | Path) -> Path:
    """Return the expanded path of a file that the user named, or raise `InputError` if it does not exist."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"The file {name} does not exist. Check the path.")
    return path


def lock_directory(directory: Path, display_path: Path) -> AcquireReturnProxy:
    """Create `directory` and acquire its lock without blocking.

    Raises:
        InputError: Another process holds the lock. The message names `display_path`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(directory / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(
            f"Another run is writing to {display_path}. Wait for it, or choose another {format_argument('out')}."
        ) from error


def sync_file(path: Path) -> None:
    """Block until a written file is on the disk."""
    with path.open("rb") as stream:
        os.fsync(stream.fileno())


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which is synced and renamed to `path` on success."""
    temporary_path = path.with_name(f".{path.name}.part")
    try:
        yield temporary_path
        sync_file(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_versioned_json(
    path: Path, current_version: int, migrate: Callable[[dict[str, Any]], dict[str, Any]], remedy: str
) -> dict[str, Any]:
    """Read a JSON object that has a `format_version`, and upgrade it with `migrate`.

    Raises:
        InputError: The format is newer than `current_version`, or the file is damaged. `remedy` ends that message.
    """
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] <= current_version:
            return migrate(content)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from error
    raise InputError(f"{path.parent} has format {content['format_version']}, from a newer fnd. Upgrade fnd to open it.")


def reject_lfs_pointer(path: Path) -> None:
    """Raise `InputError` if the file at `path` is the pointer that Git checks out when Git LFS is not installed."""
    with path.open("rb") as stream:
        if stream.read(len(_LFS_POINTER_PREFIX)) == _LFS_POINTER_PREFIX:
            raise InputError(
                f"{path} is a Git LFS pointer, not the file itself. In its repository, run `git lfs install` and "
                "`git lfs pull`."
            )
