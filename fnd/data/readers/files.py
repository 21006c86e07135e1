"""Opening a plain file, a gzip file or a member of a zip archive."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

from fnd.data.readers import limits
from fnd.errors import InputError

FilePath = Path | zipfile.Path

_ZIP_ENCRYPTED_FLAG = 1
# Signatures are regular expressions for the leading bytes of a file.
_DESCRIPTIONS_BY_SIGNATURE = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    b"(?i)<!doctype html|<html": "an HTML page, not the data. Download the raw file again",
    b"PK\x03\x04": "a zip archive or a workbook. Change its extension to .zip or .xlsx",
    b"\x1f\x8b": "gzipped. Add .gz to its name",
    b"PAR1\x15": "a Parquet file. Change its extension to .parquet",
    b"\xd0\xcf\x11\xe0": "a legacy or encrypted Excel workbook. Save it as .xlsx, without a password",
    b"%PDF-": "a PDF document, not a table",
    b"\x80[\x02-\x05]": "a pickle, which can run code when it is loaded. Save it as CSV or Parquet",
}
_SIGNATURES_BY_EXTENSION = {".xlsx": b"PK\x03\x04", ".zip": b"PK\x03\x04", ".parquet": b"PAR1\x15", ".gz": b"\x1f\x8b"}


def get_uncompressed_name(path: FilePath) -> PurePath:
    """Return the file's name without `.gz`."""
    return PurePath(re.sub(r"(?i)\.gz$", "", path.name))


def get_extension(path: FilePath) -> str:
    """Return the lower-case extension that identifies the file's format: `.csv` for `news.CSV.gz`."""
    return get_uncompressed_name(path).suffix.lower()


def get_file_size(path: FilePath) -> int:
    """Return the file's size in bytes. For a member of a zip archive, that is its extracted size."""
    return path.stat().st_size if isinstance(path, Path) else path.root.getinfo(path.at).file_size


def open_zip(path: FilePath, file: Path | IO[bytes]) -> zipfile.ZipFile:
    """Open `file`, or raise an `InputError` that names `path` if it is corrupt, encrypted or too large."""
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a complete zip archive or workbook. Download or save it again.") from error
    members = archive.infolist()
    size_bytes = sum(member.file_size for member in members)
    limits.check_size(path, size_bytes, sum(member.compress_size for member in members))
    if any(member.flag_bits & _ZIP_ENCRYPTED_FLAG for member in members):
        raise InputError(f"{path} is password-protected. Extract it first.")
    return archive


class _BoundedGzipFile(gzip.GzipFile):
    """Checks the size limits on every read, because a gzip header does not state the uncompressed size."""

    def read1(self, size: int = -1) -> bytes:
        limits.check_size(self.name, self.tell(), self.fileobj.tell())  # type: ignore[union-attr]
        return super().read1(size)

    def read(self, size: int | None = -1) -> bytes:
        limits.check_size(self.name, self.tell(), self.fileobj.tell())  # type: ignore[union-attr]
        return b"".join(iter(self.read1, b"")) if size is None or size < 0 else super().read(size)


@contextmanager
def open_bytes(path: FilePath, needs_signature_check: bool = True) -> Iterator[IO[bytes]]:
    """Open a file as a binary stream, decompressed if its name ends in `.gz`, or raise `InputError`."""
    limits.check_size(path, get_file_size(path))
    try:
        with path.open("rb") as raw_stream:
            stream: Any = raw_stream
            if path.name.lower().endswith(".gz"):
                _check_signature(path, stream, ".gz")
                stream = _BoundedGzipFile(str(path), fileobj=raw_stream)
            if needs_signature_check:
                _check_signature(path, stream, get_extension(path))
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"{path} cannot be decompressed ({error}). Download or compress it again.") from error


def _check_signature(path: FilePath, stream: IO[bytes], extension: str) -> None:
    leading_bytes = stream.read(200).removeprefix(b"\xef\xbb\xbf").lstrip()
    stream.seek(0)
    for signature, description in _DESCRIPTIONS_BY_SIGNATURE.items():
        if re.match(signature, leading_bytes) and signature != _SIGNATURES_BY_EXTENSION.get(extension):
            raise InputError(f"{path} is {description}.")
