"""The links between the HTML reports of a study: a run directory, and the run directories directly inside it."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from fnd.file_utils import write_atomically
from fnd.storage.run import is_run_directory

_PAGE_NAME = "report.html"
_NAVIGATION_PATTERN = re.compile(r'(<nav id="study"[^>]*>).*?(</nav>)')


def update_study_links(run_directory: Path) -> None:
    """Link the pages of the study that `run_directory` belongs to. Those of earlier runs are updated in place.

    The reports on single papers link to the others, but not the reverse, since they may be deleted as redundant.
    """
    run_directory = run_directory.resolve()
    root_directory = run_directory.parent if _has_report(run_directory.parent) else run_directory
    directories = [root_directory, *sorted(root_directory.iterdir())]
    labels = {
        directory / _PAGE_NAME: "main" if directory == root_directory else directory.name
        for directory in directories
        if not directory.is_symlink() and _has_report(directory)
    }
    paper_paths = [path for page_path in labels for path in page_path.parent.glob(f"papers/*/{_PAGE_NAME}")]
    for page_path in (*labels, *paper_paths):
        if labels.keys() - {page_path}:
            _write_links(page_path, labels)


def _has_report(directory: Path) -> bool:
    return (directory / _PAGE_NAME).is_file() and is_run_directory(directory)


def _write_links(page_path: Path, labels: dict[Path, str]) -> None:
    links = " ".join(
        Markup('<a href="{}"{}>{}</a>').format(
            quote(Path(os.path.relpath(target_path, page_path.parent)).as_posix()),
            Markup(' aria-current="page"' if target_path == page_path else ""),
            " ".join(label.split()),
        )
        for target_path, label in labels.items()
    )
    html = page_path.read_text(encoding="utf-8")
    updated_html = _NAVIGATION_PATTERN.sub(lambda match: f"{match[1]}Reports: {links}{match[2]}", html, count=1)
    if updated_html != html:
        with write_atomically(page_path) as temporary_path:
            temporary_path.write_text(updated_html, encoding="utf-8")
