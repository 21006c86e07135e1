"""Stop words, stemmers and lemmas by language, and tokenisers for the scripts that gensim's would fragment."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import regex

from fnd.data.scripts import UNSPACED_SCRIPTS, UNSPACED_TOKEN
from fnd.errors import InputError

ENGLISH = "en"
UNDETERMINED = "und"  # ISO 639's code: script-aware tokens, with the English stop words

_TOKEN_PATTERNS = {
    "letters": rf"{UNSPACED_TOKEN}|[\p{{L}}--[{UNSPACED_SCRIPTS}]][[\p{{L}}\p{{M}}\u200c\u200d]--[{UNSPACED_SCRIPTS}]]*",
    "words": rf"{UNSPACED_TOKEN}|[\w--[{UNSPACED_SCRIPTS}]]+",
    "words-and-marks": rf"{UNSPACED_TOKEN}|[\w--[{UNSPACED_SCRIPTS}]]+|[^\w\s]",
}
_NON_LATIN_PATTERN = regex.compile(r"(?V1)[[\p{L}\p{M}]--\p{Latin}]")
_COMBINING_ACCENT_PATTERN = regex.compile(r"(?<=\p{Latin})\p{M}")


def check_language(language_code: str) -> str:
    """Return the primary subtag of `language_code` (`pt` for `pt-BR`). Raises `InputError` if it has no stop words."""
    language_code = language_code.strip().lower().replace("_", "-").split("-")[0]
    if language_code not in (ENGLISH, UNDETERMINED):
        import stopwordsiso

        if not stopwordsiso.has_lang(language_code):
            raise InputError(
                f"Unknown language {language_code!r}. Choose from: {', '.join(sorted(stopwordsiso.langs()))}, und."
            )
    return language_code


def needs_script_rules(texts: Sequence[str]) -> bool:
    """Return whether a sample of `texts` has many non-Latin letters or combining accents."""
    sample = " ".join(text[:300] for text in texts[:: max(1, len(texts) // 200)])
    non_latin_count = len(_NON_LATIN_PATTERN.findall(sample))
    accent_count = len(_COMBINING_ACCENT_PATTERN.findall(sample))
    return non_latin_count + 40 * accent_count > 0.2 * len(sample)


@cache
def get_script_tokenizer(kind: str) -> Callable[[str], list[str]] | None:
    """Return the tokeniser of this `kind` that preserves accents and vowel signs, or None if there is none."""
    if kind not in _TOKEN_PATTERNS:
        return None
    find_tokens = regex.compile(_TOKEN_PATTERNS[kind], regex.V1).findall
    return lambda chunk: find_tokens(unicodedata.normalize("NFC", chunk.lower() if kind == "letters" else chunk))


@cache
def load_stop_words(list_names: tuple[str, ...], language: str) -> frozenset[str]:
    """Return the union of the English lists in `list_names`. Another `language` uses its Stopwords ISO list instead."""
    if not list_names:
        return frozenset()
    if language not in (ENGLISH, UNDETERMINED):
        import stopwordsiso

        return frozenset(unicodedata.normalize("NFC", word) for word in stopwordsiso.stopwords(language))
    from gensim.parsing.preprocessing import STOPWORDS
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    # NLTK's English list, which extends Snowball's.
    nltk_words = (Path(__file__).parent / "stop_words_english.txt").read_text(encoding="utf-8").split()
    words_by_list = {"gensim": STOPWORDS, "sklearn": ENGLISH_STOP_WORDS, "nltk": nltk_words}
    return frozenset().union(*(words_by_list[name] for name in list_names))


@cache
def get_stemmer(language: str) -> Any:
    """Return Porter's stemmer for English, and else Snowball's. Raises `InputError` if `language` has none."""
    import Stemmer

    try:
        return Stemmer.Stemmer("porter" if language in (ENGLISH, UNDETERMINED) else language, maxCacheSize=0)
    except KeyError as error:
        raise InputError(f"There is no stemmer for the language {language!r}. Set stem = false.") from error


def lemmatize_token(token: str, language: str) -> str:
    """Return simplemma's lemma of `token`. Raises `InputError` if `language` is not supported."""
    import simplemma

    try:
        return simplemma.lemmatize(token, lang=ENGLISH if language == UNDETERMINED else language)
    except ValueError as error:
        raise InputError(f"There are no lemmas for the language {language!r}. Set lemmas = false.") from error
