"""Seeded edits of a text that preserve its label, in any script.

Only `Random.random` is used, since its sequence is the only one that Python keeps across versions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import polars as pl
import regex
import xxhash

from fnd.data.scripts import UNSPACED_SCRIPTS

CHARACTERS_PER_TYPO = 40
MIN_RETAINED_FRACTION, MAX_RETAINED_FRACTION = 0.25, 0.5

_LETTER_PAIR_PATTERN = regex.compile(r"(\p{L}\p{M}*)(\p{L}\p{M}*)")  # a letter keeps its combining marks
_TYPO_TEMPLATES = ("{1}{0}", "{0}", "{0}{1}{1}")  # transposition, deletion and repetition
_PUNCTUATION_PATTERN = regex.compile(r"\p{P}")
_WORD_END_PATTERN = regex.compile(rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]*\p{{M}}*", regex.V1)


@dataclass(frozen=True)
class Perturbation:
    """`name` is stored in runs and salts the random numbers. `description` is a phrase for reports."""

    name: str
    description: str
    edit_text: Callable[[str, Random], str]

    def apply(self, texts: pl.Series, seed: int) -> pl.Series:
        """Edit each of `texts` with random numbers that depend only on it and `seed`, unless that would blank it."""

        def perturb_text(text: str) -> str:
            edited_text = self.edit_text(text, Random(xxhash.xxh3_64_intdigest(f"{self.name} {seed} {text}".encode())))
            return edited_text if edited_text.strip() else text

        return pl.Series(texts.name, map(perturb_text, texts), pl.String)


def _add_typos(text: str, rng: Random) -> str:
    offsets = sorted(int(rng.random() * len(text)) for _ in range(max(1, round(len(text) / CHARACTERS_PER_TYPO))))
    segments: list[str] = []
    end_index = 0
    for offset in offsets:
        match = _LETTER_PAIR_PATTERN.search(text, max(offset, end_index))
        if not match and not segments:  # a short text gets a typo even if its only offset follows its last word
            match = _LETTER_PAIR_PATTERN.search(text)
        if not match:
            break
        segments += [text[end_index : match.start()], _choose_item(_TYPO_TEMPLATES, rng).format(*match.groups())]
        end_index = match.end()
    return "".join(segments) + text[end_index:]


def _change_case(text: str, rng: Random) -> str:
    variants = [variant for variant in (text.lower(), text.upper(), text.title()) if variant != text]
    return _choose_item(variants or [text], rng)


def _change_punctuation(text: str, rng: Random) -> str:
    marks = _PUNCTUATION_PATTERN.findall(text)
    return str(_PUNCTUATION_PATTERN.sub(lambda _: "" if rng.random() < 0.5 else _choose_item(marks, rng), text))


def _truncate_text(text: str, rng: Random) -> str:
    fraction = MIN_RETAINED_FRACTION + (MAX_RETAINED_FRACTION - MIN_RETAINED_FRACTION) * rng.random()
    word_end = _WORD_END_PATTERN.match(text, max(1, round(fraction * len(text))))
    return text[: word_end.end()] if word_end else text


def _choose_item(items: Sequence[str], rng: Random) -> str:
    return items[int(rng.random() * len(items))]


PERTURBATIONS = (
    Perturbation("typos", f"a letter swapped, deleted or doubled per {CHARACTERS_PER_TYPO} characters", _add_typos),
    Perturbation("case", "each text in lower, upper or title case", _change_case),
    Perturbation("punctuation", "each mark deleted, or replaced by any mark of its text", _change_punctuation),
    Perturbation(
        "truncation",
        f"the first {MIN_RETAINED_FRACTION:.0%} to {MAX_RETAINED_FRACTION:.0%} of each text",
        _truncate_text,
    ),
)
