"""Reads the LaTeX tables and the figures of a run's report."""

from dataclasses import dataclass
from pathlib import Path

from fnd.errors import InputError, format_command, get_entry


@dataclass(frozen=True)
class ReportFigure:
    """A figure's files. A notebook displays the PNG."""

    png_path: Path

    @property
    def pdf_path(self) -> Path:
        return self.png_path.with_suffix(".pdf")

    def _repr_png_(self) -> bytes:
        return self.png_path.read_bytes()


def read_latex_table(run_directory: Path | None, name: str) -> str:
    """Return the source of tables/NAME.tex. Raises `InputError` if the run lacks it."""
    return get_entry("table", name, _find_files(run_directory, "tables/*.tex")).read_text(encoding="utf-8")


def find_figures(run_directory: Path | None) -> dict[str, ReportFigure]:
    """Return the figures under figures/, by name. Raises `InputError` if the run has no report."""
    return {name: ReportFigure(path) for name, path in _find_files(run_directory, "figures/*.png").items()}


def _find_files(run_directory: Path | None, pattern: str) -> dict[str, Path]:
    if run_directory is None:
        raise InputError("This run has no directory, as after a dry run, so it has no report. Run it first.")
    if not (run_directory / "tables").is_dir():
        raise InputError(f"{run_directory} has no report. Create one with {format_command('report')}.")
    return {path.stem: path for path in sorted(run_directory.glob(pattern))}
