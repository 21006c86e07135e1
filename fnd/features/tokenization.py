"""Cleaning and tokenising.

No token spans whitespace, so a text is split at whitespace into chunks, and each distinct chunk is cleaned only once.
"""

import re
from array import array
from collections.abc import Callable, Sequence

import numpy as np

from fnd.features import languages
from fnd.features.config import Cleaning, TokenKind

UNKNOWN_ID = -1

_LETTERS_PATTERN = re.compile(r"[^\W\d]+")
# `min_length` applies only below this code point, since the scripts after Latin, Greek and Cyrillic have short words.
_END_OF_CYRILLIC = "\u0530"


def _extract_letter_tokens(chunk: str) -> list[str]:
    """Return the tokens of gensim's `simple_preprocess`, without its per-call overhead."""
    return [token for token in _LETTERS_PATTERN.findall(chunk.lower()) if 2 <= len(token) <= 15 and token[0] != "_"]


def _extract_character_ngrams(chunk: str) -> list[str]:
    """Return the 1- to 5-grams of `chunk` with a space at each end, as scikit-learn's `char_wb` does."""
    padded_chunk = f" {chunk} "
    return [padded_chunk[start : start + size] for size in range(1, 6) for start in range(len(padded_chunk) - size + 1)]


def _extract_shape_tokens(chunk: str) -> list[str]:
    """Return the word shape and the punctuation of `chunk`: `(Reuters)` gives `<(Aa)>`, `(` and `)`."""
    shape = "".join(
        "A" if character.isupper() else "a" if character.isalpha() else "9" if character.isalnum() else character
        for character in chunk
    )
    shape = re.sub(r"(?<=a)a+|(?<=9)9+|(?<=AA)A+", "", shape)
    return [f"<{shape}>", *(character for character in shape if not character.isalnum())]


_TOKENIZERS: dict[TokenKind, Callable[[str], list[str]]] = {
    "letters": _extract_letter_tokens,
    "words": re.compile(r"\w+").findall,
    "words-and-marks": re.compile(r"\w+|[^\w\s]").findall,
    "spaces": str.split,
    "characters": _extract_character_ngrams,
    "shapes": _extract_shape_tokens,
}


def split_into_chunks(text: str, cleaning: Cleaning) -> list[str]:
    """Apply the steps `lower` and `replace` of `cleaning` to `text`, and split it at whitespace."""
    text = text.lower() if cleaning.lower else text
    for pattern, replacement in cleaning.replace:
        text = re.sub(pattern, replacement, text)
    return text.split()


def tokenize_chunk(chunk: str, cleaning: Cleaning) -> list[str]:
    """Apply the steps of `cleaning` from `tokens` onwards to one result of `split_into_chunks`."""
    language, min_length = cleaning.language, cleaning.min_length
    is_english = language == languages.ENGLISH
    script_tokenizer = None if is_english else languages.get_script_tokenizer(cleaning.tokens)
    tokens = (script_tokenizer or _TOKENIZERS[cleaning.tokens])(chunk)
    if cleaning.lemmas:
        lemmas = (languages.lemmatize_token(token, language) for token in tokens)
        tokens = [lemma.lower() if cleaning.lower else lemma for lemma in lemmas]
    if cleaning.stop_words or min_length > 1:
        stop_words = languages.load_stop_words(cleaning.stop_words, language)
        tokens = [
            token
            for token in tokens
            if (len(token) >= min_length or (not is_english and token >= _END_OF_CYRILLIC)) and token not in stop_words
        ]
    return languages.get_stemmer(language).stemWords(tokens) if cleaning.stem else tokens


def adapt_cleaning_to_script(cleaning: Cleaning, texts: Sequence[str]) -> Cleaning:
    """Return `cleaning`, with the language `und` if its English tokeniser would fragment the words of `texts`."""
    if cleaning.language == languages.ENGLISH and cleaning.has_word_tokens and languages.needs_script_rules(texts):
        return cleaning.model_copy(update={"language": languages.UNDETERMINED})
    return cleaning


class Vocabulary(dict[str, bytes]):
    """Encodes texts as token IDs. As a dict, it maps each chunk of the train texts to its IDs, packed as int32.

    It adds new chunks and tokens until `freeze` is called.
    """

    def __init__(self, cleaning: Cleaning) -> None:
        super().__init__()
        self.cleaning = cleaning
        self.token_ids: dict[str, int] = {}
        self.is_frozen = False

    def freeze(self) -> None:
        """Stop adding entries. Afterwards, a new token is encoded as `UNKNOWN_ID`."""
        self.is_frozen = True

    def encode(self, text: str) -> np.ndarray:
        """Return the IDs of the tokens of `text`, in order."""
        return np.frombuffer(b"".join(map(self.__getitem__, split_into_chunks(text, self.cleaning))), np.int32)

    def __missing__(self, chunk: str) -> bytes:
        token_ids, tokens = self.token_ids, tokenize_chunk(chunk, self.cleaning)
        if self.is_frozen:
            return array("i", [token_ids.get(token, UNKNOWN_ID) for token in tokens]).tobytes()
        packed_ids = array("i", [token_ids.setdefault(token, len(token_ids)) for token in tokens]).tobytes()
        self[chunk] = packed_ids
        return packed_ids
