"""The checkpoints from which a fit resumes."""

import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from fnd.file_utils import write_atomically
from fnd.logging_utils import logger


class Checkpointer:
    """Saves a fit's state to `path` every `interval_seconds`, and times the fit. If `path` is None, it only times it."""

    def __init__(self, path: Path | None, interval_seconds: float) -> None:
        self.path, self.interval_seconds = path, interval_seconds
        self.start_time = self.last_save_time = perf_counter()

    def get_elapsed_seconds(self) -> float:
        """Return the training time, including that of a restored checkpoint and excluding checkpoint I/O."""
        return perf_counter() - self.start_time

    def restore_state(self, load_state: Callable[[dict[str, Any]], None]) -> None:
        """Pass any saved state to `load_state`, and restore its elapsed time. A corrupt checkpoint is ignored."""
        if self.path is None or not self.path.exists():
            return
        elapsed_seconds = self.get_elapsed_seconds()
        try:
            with zipfile.ZipFile(self.path) as archive:  # torch.load does not verify the CRCs
                if archive.testzip():
                    raise zipfile.BadZipFile
            state = torch.load(self.path, "cpu", weights_only=True)
        except zipfile.BadZipFile, RuntimeError, pickle.UnpicklingError:
            logger.warning(f"  The checkpoint {self.path} is corrupt. Restarting this fit.")
        else:
            load_state(state)
            elapsed_seconds = state["seconds"]
        self._resume_timer(elapsed_seconds)

    def save_state_if_due(self, get_state: Callable[[], dict[str, Any]]) -> None:
        """Save `get_state()` if `interval_seconds` have passed since the last save. A write error is only logged."""
        if self.path is None or perf_counter() - self.last_save_time < self.interval_seconds:
            return
        elapsed_seconds = self.get_elapsed_seconds()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(self.path) as temporary_path:
                torch.save(get_state() | {"seconds": elapsed_seconds}, temporary_path)
        except OSError, RuntimeError:
            logger.warning(
                f"  No checkpoint could be written to {self.path.parent}. Check the free disk space. The fit continues."
            )
        self._resume_timer(elapsed_seconds)

    def _resume_timer(self, elapsed_seconds: float) -> None:
        self.last_save_time = perf_counter()
        self.start_time = self.last_save_time - elapsed_seconds
