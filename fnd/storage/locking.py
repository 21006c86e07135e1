"""Locking an output directory, and reporting an interrupt or a full disk while it is locked."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from fnd.errors import InputError, format_argument
from fnd.file_utils import lock_directory
from fnd.logging_utils import logger
from fnd.storage.run import is_run_directory

_REPORTS_DIRECTORY = Path("reports")
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def lock_output_directory(out: str | Path | None, is_run: bool = True) -> Iterator[Path]:
    """Create and lock an output directory, and yield its path.

    Args:
        out: A new or empty directory. With None, a timestamped one is created under `reports/`.
        is_run: Whether the output is a run. If so, `out` may be an existing run directory, and a timestamped directory
            is linked as `reports/latest`.

    Raises:
        InputError: `out` has other content, is not writable or is locked; or the disk fills up inside the block.
    """
    if out:
        directory = Path(out).expanduser()
    else:
        directory = _REPORTS_DIRECTORY / datetime.now().strftime("%Y-%m-%d-%H%M%S-%f")[:-3]
    if any(path.is_symlink() for path in (directory, *directory.parents)):  # another run may repoint reports/latest
        directory = directory.resolve()
    if not _is_empty_directory(directory) and not (is_run and is_run_directory(directory)):
        expected_state = "a run directory" if is_run else "empty"
        raise InputError(
            f"{directory} exists and is not {expected_state}. Set {format_argument('out')} to a new or empty directory."
        )
    try:
        lock = lock_directory(directory, directory)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Choose another {format_argument('out')}."
        ) from error
    resume_hint = ""
    if is_run:
        resume_hint = (
            f" Finished cells are stored. To resume, repeat the command with {format_argument('out', directory)}"
        )
    with lock:
        if is_run and not out:
            _update_latest_link(directory)
        try:
            yield directory
        except KeyboardInterrupt:
            logger.info(f"Interrupted.{resume_hint}")
            raise
        except OSError as error:
            if error.errno not in _DISK_FULL_ERRNOS:
                raise
            raise InputError(f"The disk that holds {directory} is full. Free some space.{resume_hint}") from error


def _is_empty_directory(directory: Path) -> bool:
    """Tell whether `directory` does not exist or has only hidden entries."""
    if not directory.exists():
        return True
    return not directory.is_file() and all(path.name.startswith(".") for path in directory.iterdir())


def _update_latest_link(directory: Path) -> None:
    """Point `reports/latest` at `directory`, unless that path is a regular file or directory."""
    link_path = _REPORTS_DIRECTORY / "latest"
    if link_path.is_symlink() or not link_path.exists():
        link_path.unlink(missing_ok=True)
        link_path.symlink_to(directory.name, target_is_directory=True)
