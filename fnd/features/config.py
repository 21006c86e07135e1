"""The configuration of cleaning and features, and the named feature sets."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from fnd.config import StrictModel
from fnd.features.languages import ENGLISH, UNDETERMINED, check_language

TokenKind = Literal["letters", "words", "words-and-marks", "spaces", "characters", "shapes"]
StopWordList = Literal["gensim", "nltk", "sklearn"]

_KIND_DESCRIPTIONS = {"counts": "counts", "tfidf": "TF-IDF"}
_CHARACTER_DESCRIPTION = "character 1- to 5-grams within words"


class Cleaning(StrictModel):
    """The steps that convert a text to tokens. They run in the order of the fields."""

    lower: bool = True
    replace: tuple[tuple[str, str], ...] = ()
    tokens: TokenKind = "letters"
    lemmas: bool = False
    stop_words: tuple[StopWordList, ...] = ("gensim", "nltk")
    min_length: PositiveInt = 3
    stem: bool = False
    language: Annotated[str, AfterValidator(check_language)] = ENGLISH

    @property
    def has_word_tokens(self) -> bool:
        """Whether the tokens are words, so that `language` applies."""
        return self.tokens not in ("characters", "shapes")

    @model_validator(mode="after")
    def _validate_patterns(self) -> Self:
        for pattern, replacement in self.replace:
            try:
                re.sub(pattern, replacement, "")
            except re.error as error:
                raise ValueError(f"replace has an invalid regular expression {pattern!r}: {error}") from error
        return self


class Features(StrictModel):
    """The conversion of a text to a feature vector. The defaults are those of the karim paper.

    `with_characters` joins character n-grams to the word n-grams: see `split_parts`.
    """

    kind: Literal["counts", "tfidf", "word2vec"]
    cleaning: Cleaning = Cleaning()
    ngrams: tuple[PositiveInt, PositiveInt] = (1, 2)
    binary: bool = False
    sublinear: bool = False
    min_df: PositiveInt = 1
    max_df: float = Field(default=1.0, gt=0, le=1)
    max_features: PositiveInt | None = None
    with_characters: bool = False
    epochs: PositiveInt | Literal["auto"] | None = None  # of Word2Vec; None is gensim's 5

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        if self.ngrams[0] > self.ngrams[1]:
            raise ValueError(f"ngrams must be [shortest, longest], not {list(self.ngrams)}")
        if self.cleaning.tokens == "characters" and self.ngrams != (1, 1):
            raise ValueError("character tokens are already 1- to 5-grams, so ngrams must be [1, 1]")
        if self.with_characters and not self.cleaning.has_word_tokens:
            raise ValueError(f"with_characters needs word tokens, not cleaning.tokens = {self.cleaning.tokens!r}")
        ngram_fields = ("ngrams", "binary", "sublinear", "min_df", "max_df", "max_features", "with_characters")
        changed_fields = [name for name in ngram_fields if getattr(self, name) != Features.model_fields[name].default]
        if self.kind == "word2vec" and changed_fields:
            raise ValueError(f"word2vec does not take {changed_fields[0]}")
        if self.kind != "word2vec" and self.epochs:
            raise ValueError("only word2vec takes epochs")
        return self

    @property
    def unweighted_features(self) -> Features:
        """These features without their weighting. Features for which this is equal can share one count matrix."""
        if self.kind == "word2vec":
            return self
        is_binary = self.binary and bool(self.max_features)  # `binary` affects which terms `max_features` retains
        return self.model_copy(update={"kind": "counts", "binary": is_binary, "sublinear": False})

    def split_parts(self) -> tuple[Features, Features]:
        """Return the word part and the character part of features `with_characters`.

        The parts share the weighting, the pruning and the cleaning steps that precede tokenisation.
        """
        word_features = self.model_copy(update={"with_characters": False})
        cleaning = create_minimal_cleaning("characters").model_copy(
            update={"lower": self.cleaning.lower, "replace": self.cleaning.replace}
        )
        return word_features, word_features.model_copy(update={"cleaning": cleaning, "ngrams": (1, 1)})

    def get_effective_seed(self, seed: int) -> int:
        """Return `seed` if these features are random, and otherwise 0, so that all seeds can share them."""
        return seed if self.kind == "word2vec" else 0

    def apply_benchmark_defaults(self) -> Features:
        """Set Word2Vec's `epochs` to `auto` if it is unset, since gensim's default underfits a small corpus."""
        return self.model_copy(update={"epochs": self.epochs or "auto"}) if self.kind == "word2vec" else self

    def list_citations(self) -> list[str]:
        """Return keys of the report's references."""
        return ["mikolov2013"] if self.kind == "word2vec" else []

    def describe(self) -> str:
        """Return a phrase that describes these features in reports."""
        cleaning, (min_size, max_size) = self.cleaning, self.ngrams
        term_description = _CHARACTER_DESCRIPTION if cleaning.tokens == "characters" else "words"
        if self.kind == "word2vec":
            epoch_description = (
                "5 to 50 epochs, more for a smaller corpus" if self.epochs == "auto" else f"{self.epochs or 5} epochs"
            )
            description = (
                f"mean Word2Vec vector (CBOW, 100 dimensions, window 5, {epoch_description}) of {term_description}"
            )
        else:
            description = ("binary " if self.binary else "sublinear " if self.sublinear else "") + _KIND_DESCRIPTIONS[
                self.kind
            ]
            description += (
                f" of {term_description}"
                if max_size == 1
                else f" of {min_size}- to {max_size}-grams of {term_description}"
            )
            if self.with_characters:
                description += f" and of {_CHARACTER_DESCRIPTION}"
        is_english = cleaning.language == ENGLISH
        stop_word_source = (
            " and ".join(cleaning.stop_words) if cleaning.language in (ENGLISH, UNDETERMINED) else "Stopwords ISO"
        )
        steps = {
            "after replacing patterns": cleaning.replace,
            "lower case": cleaning.lower,
            "lemmas": cleaning.lemmas,
            f"in the language {cleaning.language}": not is_english,
            f"without the stop words of {stop_word_source}": cleaning.stop_words,
            f"at least {cleaning.min_length} characters": cleaning.min_length > 1,
            "Porter stems" if is_english else "Snowball stems": cleaning.stem,
            f"in at least {self.min_df} texts": self.min_df > 1,
            f"in at most {self.max_df:.0%} of texts": self.max_df < 1,
            f"the {self.max_features or 0:,} most frequent": self.max_features,
        }
        return ", ".join([description, *(step for step, is_enabled in steps.items() if is_enabled)])


def create_minimal_cleaning(tokens: TokenKind) -> Cleaning:
    """Return the cleaning that only tokenises: no lower-casing, stop words or minimum length."""
    return Cleaning(lower=False, tokens=tokens, stop_words=(), min_length=1)


FEATURES = {
    "bow": Features(kind="counts"),
    "tfidf": Features(kind="tfidf"),
    "word2vec": Features(kind="word2vec"),
    "chars": Features(
        kind="tfidf", cleaning=create_minimal_cleaning("characters"), ngrams=(1, 1), sublinear=True, min_df=2
    ),
    "words-chars": Features(
        kind="tfidf", cleaning=create_minimal_cleaning("words"), sublinear=True, min_df=2, with_characters=True
    ),
}
