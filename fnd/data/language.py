"""Detecting whether a corpus is in English."""

import polars as pl

_FUNCTION_WORD_PATTERN = r"(?i)\b(?:the|and|of|to|that|with|for|is|are|was|this|from|by|it|you|has|have|says)\b"
# These words are about 20% of English prose, and over 5% even of headlines and posts.
_MIN_FUNCTION_WORD_FRACTION = 0.04
_SAMPLE_SIZE = 500
_MAX_TEXT_LENGTH = 2_000


def is_english(texts: pl.Series) -> bool:
    """Return whether English function words are frequent in an evenly spaced sample of `texts`.

    In a script without spaces a sentence counts as one word, so the letters of other scripts are counted too.
    """
    sample = texts.gather_every(max(1, len(texts) // _SAMPLE_SIZE)).str.head(_MAX_TEXT_LENGTH)
    function_word_count = int(sample.str.count_matches(_FUNCTION_WORD_PATTERN).sum())
    word_count = int(sample.str.count_matches(r"\S+").sum())
    non_latin_letter_count = int(sample.str.count_matches(r"[\p{L}--\p{Latin}]").sum())
    return function_word_count >= _MIN_FUNCTION_WORD_FRACTION * word_count and non_latin_letter_count <= word_count
