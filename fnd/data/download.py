"""Finding a built-in corpus on disk, or downloading it from its mirrors with retries."""

import os
import tempfile
import zipfile
import zlib
from itertools import groupby
from pathlib import Path, PurePosixPath

import platformdirs
import requests
import tenacity
from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError, ReadTimeoutError

from fnd.data.catalog import CorpusFile, CorpusSource
from fnd.errors import InputError, UnavailableError, format_argument
from fnd.file_utils import compute_checksum
from fnd.logging_utils import console, logger

_CONNECT_TIMEOUT_SECONDS = 5
_READ_TIMEOUT_SECONDS = 20
_MAX_ATTEMPT_COUNT = 4
_MAX_RETRY_AFTER_SECONDS = 60
_CHUNK_BYTES = 2**16
_MAX_MEMBER_BYTES = 2**30  # far above the size of any built-in file
_EXPONENTIAL_BACKOFF = tenacity.wait_exponential()  # 1, 2 and 4 seconds


def describe_download_error(error: BaseException) -> str:
    """Return the HTTP status or the type of network failure, and for any other error its message."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code} {error.response.reason}".strip()
    if _is_connect_error(error):
        return f"no connection ({type(error.args[0].reason).__name__})"
    if _is_transfer_error(error):
        is_timeout = any(isinstance(cause, ReadTimeoutError) for cause in error.args)
        return f"no data for {_READ_TIMEOUT_SECONDS} s (timeout)" if is_timeout else "the connection was interrupted"
    return str(error)


def _is_connect_error(error: BaseException) -> bool:
    """requests wraps a `MaxRetryError` when DNS, the route, the proxy or the TLS handshake fails."""
    return any(isinstance(cause, MaxRetryError) for cause in error.args)


def _is_transfer_error(error: BaseException) -> bool:
    """Return whether an established connection timed out or was closed early."""
    error_types = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
    return isinstance(error, error_types) and not _is_connect_error(error)


def _is_transient_error(error: BaseException) -> bool:
    """Connect errors are not retried, so that a machine without a network fails immediately."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status_code = error.response.status_code
        is_retryable_status = status_code in (408, 429) or status_code >= 500
        return is_retryable_status and _parse_retry_after(error) <= _MAX_RETRY_AFTER_SECONDS
    return _is_transfer_error(error)


def _parse_retry_after(error: BaseException) -> float:
    """Return the response's `Retry-After` in seconds, or 0 if it is absent or malformed."""
    if not isinstance(error, requests.HTTPError) or error.response is None:
        return 0
    try:
        return Retry().parse_retry_after(error.response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0


def _get_attempt_error(state: tenacity.RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None  # only a failed attempt is retried
    return error


def _compute_delay(state: tenacity.RetryCallState) -> float:
    return max(_EXPONENTIAL_BACKOFF(state), _parse_retry_after(_get_attempt_error(state)))


def _log_retry(state: tenacity.RetryCallState) -> None:
    logger.warning(
        f"Attempt {state.attempt_number} of {_MAX_ATTEMPT_COUNT} failed: "
        f"{describe_download_error(_get_attempt_error(state))}. Retrying in {state.upcoming_sleep:.0f} s."
    )


@tenacity.retry(
    retry=tenacity.retry_if_exception(_is_transient_error),
    stop=tenacity.stop_after_attempt(_MAX_ATTEMPT_COUNT),
    wait=_compute_delay,
    before_sleep=_log_retry,
    reraise=True,
)
def download_file(url: str, output_path: Path) -> None:
    """Write the body of `url` to `output_path`. Each attempt starts from the first byte.

    Raises:
        requests.RequestException: The error of the last attempt.
    """
    with requests.get(url, stream=True, timeout=(_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS)) as response:
        response.raise_for_status()
        progress_columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn())
        with (
            output_path.open("wb") as stream,
            Progress(*progress_columns, console=console, transient=True, disable=not console.is_terminal) as progress,
        ):
            task_id = progress.add_task("", total=response.raw.length_remaining)
            for chunk in response.iter_content(_CHUNK_BYTES):
                stream.write(chunk)
                progress.update(task_id, completed=response.raw.tell())


def get_cache_directory() -> Path:
    """Return `FND_CACHE`, or the platform's cache directory."""
    return Path(os.environ.get("FND_CACHE") or platformdirs.user_cache_dir("fnd")).expanduser()


def get_data_directory(data_dir: str | Path | None) -> Path | None:
    """Return `data_dir`, or `FND_DATA`, or None if neither is set. Raise `InputError` if it does not exist."""
    configured_path = data_dir or os.environ.get("FND_DATA")
    if not configured_path:
        return None
    directory = Path(configured_path).expanduser()
    if not directory.is_dir():
        raise InputError(f"The data directory {directory} does not exist. Check {_format_data_directory_settings()}.")
    return directory


def find_corpus_files(source: CorpusSource, data_directory: Path | None) -> list[Path]:
    """Return the path of each of `source.files`: in the package, in `data_directory`, or else in the download cache.

    Only downloads are verified against their checksums.

    Raises:
        UnavailableError: `data_directory` has only some of the files, or it has none and no mirror supplies them.
    """
    if source.is_bundled:
        return [Path(__file__).parent / file.name for file in source.files]
    name = source.directory_name
    local_paths = [_find_local_file(data_directory / name, file) if data_directory else None for file in source.files]
    if all(local_paths):
        return [path for path in local_paths if path]
    missing_names = ", ".join(file.name for file, path in zip(source.files, local_paths, strict=True) if not path)
    recovery_hint = f"Put {missing_names} in {name}/ under the data directory ({_format_data_directory_settings()})."
    if any(local_paths):
        raise UnavailableError(f"The local copy of {name} is incomplete. {recovery_hint}")
    if not source.mirrors:
        raise UnavailableError(f"{name} has no public mirror. {recovery_hint}")
    corpus_directory = get_cache_directory() / "corpora" / name
    failures = []
    for mirror in source.mirrors:
        try:
            missing_files = [file for file in source.files if not _has_valid_checksum(corpus_directory, file)]
            _download_from_mirror(mirror, missing_files, corpus_directory)
            return [corpus_directory / file.name for file in source.files]
        except (OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            failures.append(f"{mirror.replace('{file}', '*')}: {describe_download_error(error)}")
    raise UnavailableError(f"{name} could not be downloaded. {recovery_hint} Tried {'; '.join(failures)}.")


def _format_data_directory_settings() -> str:
    return f"{format_argument('data_dir')}, FND_DATA or make's DATA"


def _find_local_file(directory: Path, file: CorpusFile) -> Path | None:
    return next((directory / name for name in (file.name, *file.aliases) if (directory / name).is_file()), None)


def _has_valid_checksum(directory: Path, file: CorpusFile) -> bool:
    path = directory / file.name
    return path.is_file() and compute_checksum(path) == file.sha256


def _download_from_mirror(mirror: str, files: list[CorpusFile], output_directory: Path) -> None:
    """Download into a temporary directory, so that only complete, verified files reach `output_directory`."""
    if not files:
        return
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory) as temporary_path:
        staging_directory = Path(temporary_path)
        for url, file_group in groupby(files, lambda file: mirror.replace("{file}", file.name)):
            expected_files = list(file_group)
            if "{file}" in mirror and "{file}.zip" not in mirror:
                _download_data_file(url, staging_directory / expected_files[0].name)
            else:
                _download_data_file(url, staging_directory / "archive")
                _extract_files(staging_directory / "archive", expected_files, staging_directory)
            for file in expected_files:
                if not _has_valid_checksum(staging_directory, file):
                    raise ValueError(f"{file.name} is missing or has the wrong checksum")
                (staging_directory / file.name).replace(output_directory / file.name)


def _download_data_file(url: str, output_path: Path) -> None:
    logger.info(f"Downloading {url}")
    download_file(url, output_path)
    with output_path.open("rb") as stream:
        if stream.read(200).lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise ValueError("the response was an HTML page")


def _extract_files(archive_path: Path, files: list[CorpusFile], output_directory: Path) -> None:
    expected_names = {file.name for file in files}
    with zipfile.ZipFile(archive_path) as archive:
        for member in archive.infolist():
            name = PurePosixPath(member.filename).name
            if name in expected_names and member.file_size <= _MAX_MEMBER_BYTES:
                (output_directory / name).write_bytes(archive.read(member))
