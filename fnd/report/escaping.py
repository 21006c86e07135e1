"""Escapes text for Markdown, LaTeX and file names. Jinja escapes HTML, and Typst receives its strings as JSON data."""

import re

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

_MAX_FILE_NAME_LENGTH = 80
_LATEX_REPLACEMENTS = {
    "|": r"\textbar",
    "−": r"\ensuremath{-}",
    "<": r"\textless",
    ">": r"\textgreater",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "`": r"\textasciigrave",
    "“": "``",
    "”": "''",
}
_LATEX_RULE = UnicodeToLatexConversionRule(
    RULE_DICT, {ord(character): replacement for character, replacement in _LATEX_REPLACEMENTS.items()}
)
_LATEX_ENCODER = UnicodeToLatexEncoder(conversion_rules=[_LATEX_RULE, "defaults"])
# Without further packages, pdflatex supports only Latin letters with the common accents, and ordinary punctuation.
_UNSUPPORTED_CHARACTER_PATTERN = re.compile(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿĆćČčĚěŁłŃńŇňŐőŘřŚśŞşŠšŰűŹ-ž–—‘’“”…·×±−§°£€]")


def collapse_whitespace(text: str) -> str:
    """Replace each run of whitespace and control characters with one space."""
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)


def slugify_name(name: str) -> str:
    """Return a slug of `name` that any file system and LaTeX accept. Non-ASCII characters become hex code points."""
    ascii_name = re.sub(r"[^\x00-\x7f]", lambda match: f"{ord(match[0]):x}", name.lower())
    return re.sub(r"[^a-z0-9]+", "-", ascii_name).strip("-")[:_MAX_FILE_NAME_LENGTH] or "unnamed"


def escape_markdown(text: str) -> str:
    """Escape the metacharacters of Markdown, and of the HTML and mathematics that it can embed."""
    text = re.sub(r"([\\`*_\[\]|#$~])", r"\\\1", collapse_whitespace(text).replace("&", "&amp;").replace("<", "&lt;"))
    return re.sub(r"^(\s*\d*)([-+=>.)])(?!\d)", r"\1\\\2", text)


def wrap_in_code_fence(text: str) -> str:
    """Return a Markdown code block whose fence is longer than any run of backticks in `text`."""
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def escape_latex(text: str, is_breakable: bool = False) -> str:
    """Escape `text` for pdflatex. An unsupported character is replaced with its code point.

    With `is_breakable`, a line may also end inside a name such as `chars+py:mine.py:Model`.
    """
    if is_breakable:
        return r"\allowbreak{}".join(map(escape_latex, re.split(r"(?<=[+:/_])(?=\w)", text)))
    text = _UNSUPPORTED_CHARACTER_PATTERN.sub(lambda match: f"(U+{ord(match[0]):04X})", collapse_whitespace(text))
    return re.sub("-(?=-)", "-{}", _LATEX_ENCODER.unicode_to_latex(text)).replace(r"{\textendash}", "--")
