"""Decoding text files strictly, in the encoding that the user states or chardet detects."""

import codecs
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import filterfalse, islice
from typing import IO

import chardet

from fnd.data.readers import limits
from fnd.data.readers.files import FilePath, open_bytes
from fnd.errors import InputError, format_argument

_SAMPLE_BLOCK_BYTES = 2**16
_SAMPLE_BLOCK_COUNT = 64
_SAMPLE_DOCUMENT_COUNT = 500
_MAX_UTF8_LINE_FRACTION = 0.1  # of the non-ASCII lines of a file in another encoding


class Decoder:
    """Opens text files in `encoding`, or else in each one's detected encoding.

    One article is too short to identify a code page, so that of the `document_paths` is detected from all of them.
    """

    def __init__(self, encoding: str | None = None) -> None:
        self.document_paths: Sequence[FilePath] = ()
        self._encoding = encoding
        self._used_encodings: set[str] = set()

    def describe_encodings(self) -> list[str]:
        """Return a clause that names the encodings so far, unless no text file was opened."""
        return [f"encoding {' and '.join(sorted(self._used_encodings))}"] if self._used_encodings else []

    @contextmanager
    def open_text(self, path: FilePath, needs_signature_check: bool = True) -> Iterator[io.TextIOWrapper]:
        """Open a file as a seekable stream, without a byte-order mark and with line feeds as line endings."""
        with open_bytes(path, needs_signature_check) as stream:
            encoding = codecs.lookup(self._encoding or self._detect_file_encoding(path, stream)).name
            self._used_encodings.add(encoding)
            stream.seek(0)
            try:
                yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
            except UnicodeError as error:
                raise _create_encoding_error(path, f"is not valid {encoding}") from error

    def _detect_file_encoding(self, path: FilePath, stream: IO[bytes]) -> str:
        """Sample the blocks that are not plain ASCII, because only they distinguish encodings."""
        blocks = iter(lambda: stream.read(_SAMPLE_BLOCK_BYTES) + stream.readline(_SAMPLE_BLOCK_BYTES), b"")
        sample = b"".join([next(blocks, b""), *islice(filterfalse(bytes.isascii, blocks), _SAMPLE_BLOCK_COUNT)])
        if self.document_paths and _uses_code_page(sample):
            return self._document_encoding
        return _detect_encoding(path, sample)

    @cached_property
    def _document_encoding(self) -> str:
        samples = filter(_uses_code_page, map(_read_first_block, self.document_paths))
        return _detect_encoding(self.document_paths[0].parent, b"\n".join(islice(samples, _SAMPLE_DOCUMENT_COUNT)))


def read_lines(stream: IO[str], source: object) -> Iterator[str]:
    """Yield each line with its line feed, or raise an `InputError` that names `source` if one is too long."""
    while line := stream.readline(limits.MAX_TEXT_LENGTH + 1):
        if len(line) > limits.MAX_TEXT_LENGTH:
            raise limits.create_text_length_error(source)
        yield line


def read_utf8_blocks(stream: io.TextIOWrapper, block_size: int) -> Iterator[bytes]:
    """Read a stream from `open_text` as UTF-8. A UTF-8 file is passed on undecoded, with its own line endings."""
    stream.seek(0)
    if stream.encoding != "utf-8-sig":
        return iter(lambda: stream.read(block_size).encode(), b"")
    return iter(lambda: bytes(stream.buffer.read(block_size)).removeprefix(codecs.BOM_UTF8), b"")


def _read_first_block(path: FilePath) -> bytes:
    with open_bytes(path, needs_signature_check=False) as stream:
        return stream.read(_SAMPLE_BLOCK_BYTES) + stream.readline(_SAMPLE_BLOCK_BYTES)


def _uses_code_page(content: bytes) -> bool:
    """Return whether `content` is neither UTF-16, by its byte-order mark or null bytes, nor valid UTF-8."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in content
    return not is_utf16 and content.decode(errors="ignore").encode() != content


def _detect_encoding(path: object, sample: bytes) -> str:
    encoding = chardet.detect(sample, max_bytes=len(sample) + 1, compat_names=False)["encoding"]
    if encoding is None:
        raise _create_encoding_error(path, "is not a text file")
    if encoding != "ascii" and not encoding.startswith("utf"):
        # One invalid byte in UTF-8 makes a legacy encoding the best match, which would garble every other line.
        lines = [line.decode(errors="replace") for line in sample.splitlines() if not line.isascii()]
        if sum("\ufffd" not in line for line in lines) > _MAX_UTF8_LINE_FRACTION * len(lines):
            raise _create_encoding_error(path, "has invalid bytes, or mixes encodings")
    return "utf-8" if encoding == "ascii" else encoding


def _create_encoding_error(path: object, cause: str) -> InputError:
    return InputError(f"{path} {cause}. Save it as UTF-8, or specify its encoding with {format_argument('encoding')}.")
