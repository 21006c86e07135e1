"""Input size limits. They exceed the sizes of real corpora: FakeNewsCorpus has about 30 GB."""

from fnd.errors import InputError

MAX_FILE_BYTES = 100 * 10**9  # compressed or uncompressed
MAX_TEXT_LENGTH = 10**7
MAX_BYTES_PER_CHARACTER = 4
MAX_COMPRESSION_RATIO = 200  # that of text is about 3
_MAX_UNCHECKED_BYTES = 10**8  # up to this size, any compression ratio is accepted


def check_size(source: object, size_bytes: int, compressed_bytes: int | None = None) -> None:
    """Raise `InputError` if `size_bytes`, or its ratio to `compressed_bytes`, exceeds the limit for `source`."""
    if size_bytes > MAX_FILE_BYTES:
        raise InputError(f"{source} exceeds the size limit of {MAX_FILE_BYTES // 10**9} GB. Use a subset of it.")
    if compressed_bytes is None:
        return
    if size_bytes > max(_MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise InputError(
            f"{source} decompresses to over {MAX_COMPRESSION_RATIO} times its size. If you trust it, decompress it "
            "first."
        )


def create_text_length_error(location: object) -> InputError:
    """Return the error for a text at `location` that is longer than `MAX_TEXT_LENGTH`."""
    return InputError(
        f"{location} has a text or line of over {MAX_TEXT_LENGTH:,} characters, which is the limit. Shorten it, "
        "or check for an unclosed quotation mark."
    )
