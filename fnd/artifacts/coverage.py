"""Vocabulary coverage: how much of a text consists of words that occur in a saved model's train texts.

It ignores the model's own tokens, because character n-grams and subwords cover any text in the Latin script.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt

from fnd.config import StrictModel
from fnd.features.languages import get_script_tokenizer

COVERAGE_FILE_NAME = "coverage.json"
MEASURED_CHARACTER_COUNT = 500  # measuring a whole article would take about as long as a linear model's prediction

_CLASSICAL_VOCABULARY_FILE_NAME = "words.json"
# Validation rows only lower these thresholds: on articles, the quantiles alone would reject any short English post.
_MAX_FRACTION_THRESHOLD = 0.6
_MAX_WORD_COUNT_THRESHOLD = 3
_VALIDATION_QUANTILE = 0.005  # for each threshold, so that together they reject at most 1% of the validation rows
_MIN_TEXT_COUNT = 2  # a saved model does not disclose a name or another word that only one train text has
_MAX_CACHED_CHUNK_COUNT = 100_000
_COUNT_BASE = 1 << 16  # above the number of letters in a measured text, even after lower-casing and normalisation
_TOPIC_WORD_COUNT = 8
_MIN_TOPIC_WORD_LENGTH = 4
_ASCII_WORD_PATTERN = re.compile("[a-z]+")


class _ChunkCountCache(dict[str, int]):
    """Maps a lower-case chunk to its numbers of known words, known letters and unknown letters.

    They are the digits of one integer in base `_COUNT_BASE`, so that one `sum` gives all three totals of a text.
    """

    def __init__(self, known_words: frozenset[str]) -> None:
        super().__init__()
        self.known_words = known_words

    def __missing__(self, chunk: str) -> int:
        counts = 0
        for word in _extract_words(chunk):
            counts += (_COUNT_BASE + len(word)) * _COUNT_BASE if word in self.known_words else len(word)
        if len(self) >= _MAX_CACHED_CHUNK_COUNT:
            self.clear()
        self[chunk] = counts
        return counts


class CoverageRule(StrictModel):
    """The words that occur in at least `_MIN_TEXT_COUNT` train texts, and the coverage below which a prediction is unreliable.

    Attributes:
        min_known_fraction: The minimum fraction of a text's letters that are in known words. Counting words instead
            would credit another language for short ones such as "de" and "no".
        min_known_word_count: The minimum number of known words.
        topic_words: The words that occur in the most train texts, without stop words.
    """

    words: frozenset[str] = Field(repr=False)
    min_known_fraction: float = Field(default=_MAX_FRACTION_THRESHOLD, ge=0, le=1)
    min_known_word_count: NonNegativeInt = _MAX_WORD_COUNT_THRESHOLD
    topic_words: tuple[str, ...] = ()

    @classmethod
    def fit(cls, train_texts: Iterable[str], valid_texts: Sequence[str]) -> Self:
        """Collect the words of `train_texts`, and choose the thresholds on `valid_texts`, which must not be empty."""
        extract_words = cache(_extract_words)
        text_counts: Counter[str] = Counter()
        for text in train_texts:
            text_counts.update(set(chain.from_iterable(map(extract_words, text.lower().split()))))
        text_counts = Counter({word: count for word, count in text_counts.items() if count >= _MIN_TEXT_COUNT})
        rule = cls(words=frozenset(text_counts), topic_words=_select_topic_words(text_counts))
        fraction, word_count = np.quantile(
            list(map(rule.measure_text, valid_texts)), _VALIDATION_QUANTILE, axis=0, method="lower"
        ).tolist()
        return rule.model_copy(
            update={
                "min_known_fraction": min(fraction, _MAX_FRACTION_THRESHOLD),
                "min_known_word_count": min(int(word_count), _MAX_WORD_COUNT_THRESHOLD),
            }
        )

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Read the rule of a saved model.

        A classical model without one gets the words of its vocabulary and the default thresholds, and any other None.
        """
        if (directory / COVERAGE_FILE_NAME).is_file():
            return cls.model_validate_json((directory / COVERAGE_FILE_NAME).read_bytes())
        if (directory / _CLASSICAL_VOCABULARY_FILE_NAME).is_file():
            chunks = json.loads((directory / _CLASSICAL_VOCABULARY_FILE_NAME).read_bytes())["chunks"]
            return cls(words=frozenset(chain.from_iterable(map(_extract_words, set(map(str.lower, chunks))))))
        return None

    def save(self, directory: Path) -> None:
        """Write the rule into `directory`. The words are sorted, so that the file's checksum is reproducible."""
        content = json.dumps(self.model_dump() | {"words": sorted(self.words)})
        (directory / COVERAGE_FILE_NAME).write_text(content, encoding="utf-8")

    def measure_text(self, text: str) -> tuple[float, int]:
        """Return the known fraction and the number of known words, in the first `MEASURED_CHARACTER_COUNT` characters."""
        chunks = text.lstrip()[:MEASURED_CHARACTER_COUNT].lower().split()
        known_counts, unknown_letter_count = divmod(sum(map(self._chunk_counts.__getitem__, chunks)), _COUNT_BASE)
        known_word_count, known_letter_count = divmod(known_counts, _COUNT_BASE)
        return known_letter_count / (known_letter_count + unknown_letter_count or 1), known_word_count

    def assess_text(self, text: str) -> tuple[float, bool]:
        """Return the known fraction of `text`, and whether it has no known word or is below a threshold."""
        fraction, word_count = self.measure_text(text)
        return fraction, fraction < self.min_known_fraction or word_count < (self.min_known_word_count or 1)

    @cached_property
    def _chunk_counts(self) -> _ChunkCountCache:
        return _ChunkCountCache(self.words)


def _extract_words(chunk: str) -> list[str]:
    """Return the runs of letters in a lower-case `chunk`. A URL or a handle has none, since they are rarely repeated."""
    if chunk[0] == "@" or "://" in chunk:
        return []
    if chunk.isascii():
        return [chunk] if chunk.isalpha() else _ASCII_WORD_PATTERN.findall(chunk)
    tokenize = get_script_tokenizer("letters")
    assert tokenize
    return tokenize(chunk)


def _select_topic_words(text_counts: Counter[str]) -> tuple[str, ...]:
    import stopwordsiso

    stop_words = stopwordsiso.stopwords(stopwordsiso.langs())
    words = [word for word in text_counts if len(word) >= _MIN_TOPIC_WORD_LENGTH and word not in stop_words]
    return tuple(sorted(words, key=lambda word: (-text_counts[word], word))[:_TOPIC_WORD_COUNT])
