"""The parameters of zero-shot models."""

from collections.abc import Sequence

from pydantic import Field, field_validator

from fnd.config import StrictModel
from fnd.errors import UnavailableError
from fnd.models.catalog import FULL_TOKEN_COUNT

# These are replaced as plain strings, so other braces need no escaping.
LABEL_FIELD, LABELS_FIELD, TEXT_FIELD = "{label}", "{labels}", "{text}"


class ZeroShotConfig(StrictModel):
    """The keys of a zero-shot model's `parameters`.

    Attributes:
        label_words: The words for each class, by the class's name. With None, they are the names.
        max_tokens: The limit for a text together with the prompt. A model with a lower limit keeps that.
        tune_threshold: Whether the decision threshold is tuned on the validation rows.
    """

    prompt: str
    label_words: dict[str, str] | None = None
    max_tokens: int = Field(default=FULL_TOKEN_COUNT, ge=8)
    tune_threshold: bool = True

    @field_validator("label_words")
    @classmethod
    def _check_label_words(cls, label_words: dict[str, str] | None) -> dict[str, str] | None:
        if label_words and not all(map(str.strip, label_words.values())):
            raise ValueError("every class needs a word that is not blank")
        return label_words

    def list_label_words(self, class_names: Sequence[str]) -> list[str]:
        """Return the words for each of `class_names`. Raises `UnavailableError` unless each has its own."""
        if self.label_words is None:
            words = [name if any(map(str.isalpha, name)) else "" for name in class_names]
        else:
            words = [self.label_words.get(name, "").strip() for name in class_names]
        for name, word in zip(class_names, words, strict=True):
            if not word or words.count(word) > 1:
                raise UnavailableError(
                    f"A zero-shot model needs distinct words for each class, and has none for {name!r}. "
                    f"Set its parameter `label_words` for {', '.join(class_names)}."
                )
        return words


class NliConfig(ZeroShotConfig):
    """`prompt` is the hypothesis, in which `{label}` stands for a class's words."""

    prompt: str = f"This is {LABEL_FIELD} news."

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        if LABEL_FIELD not in prompt or TEXT_FIELD in prompt:
            raise ValueError(f"the hypothesis needs {LABEL_FIELD}, and takes no {TEXT_FIELD}, which is the premise")
        return prompt


class LlmConfig(ZeroShotConfig):
    """In `prompt`, `{text}` stands for the text, and `{labels}` for the list of the classes' words.

    Attributes:
        chat_template: Whether the prompt is a user's message in the tokenizer's chat template, if it has one.
    """

    prompt: str = f"Text: {TEXT_FIELD}\n\nIs this news {LABELS_FIELD}?\nAnswer:"
    chat_template: bool = True

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        if prompt.count(TEXT_FIELD) != 1:
            raise ValueError(f"the prompt needs {TEXT_FIELD} exactly once")
        return prompt
