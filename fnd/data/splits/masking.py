"""Masking source markers: substrings that identify a text's publisher.

Markers are deleted, not replaced, because a placeholder would leak the source too.
"""

import polars as pl

_AGENCY_PATTERN = (
    r"(?i:(?:thomson )?reuters|associated press|agence france[- ]presse|bloomberg|xinhua|breitbart|infowars"
    r"|21st century wire|21wire(?:\.tv)?|getty(?: images)?)|AFP|AP|UPI|PTI|dpa"
)
_CREDIT_PATTERN = r"(?:via|by|credit:?|courtesy(?: of)?|:)"
_MEDIA_PATTERN = r"(?:(?:an?|from|via|the) )*(?:(?:embedded )?video|youtube|screen ?(?:shot|grab|cap(?:ture)?))\b"
_NAME_PATTERN = r"(?:[ /]*\p{Lu}[\w-]*)"
_SOURCE_MARKER_PATTERNS = (
    # URLs and handles
    r"(?i)https?\s?:\S*|www\.\S+|\b(?:pic\.twitter\.com|t\.co|bit\.ly)/\S*",
    r"[\w.-]+\.(?:com|org|net|gov|tv)\b(?:/\S*)?",
    r"\S*@\w+",
    # Datelines: WASHINGTON (Reuters) - and NEW YORK/LONDON, Jan 5 (AP) --
    rf"(?:\b\p{{Lu}}[\p{{Lu}}.'’-]+[ /]*)*(?:, [\w. ]{{1,20}}?)?\((?:{_AGENCY_PATTERN})\)\s*[-–—]*",
    r"\b\p{Lu}{3,}(?:[ /]\p{Lu}{2,}){0,2}(?:, \p{Lu}[\w.]+)? (?:--|[–—]) ",
    # Image and reporting credits, and references to media
    rf"(?i:\bfeatured? (?:image|photo)\b(?:\s*(?:{_CREDIT_PATTERN}|from\b|is\b))?(?:\s*{_MEDIA_PATTERN})*){_NAME_PATTERN}*(?i:\s*{_MEDIA_PATTERN})*",
    rf"(?i:\b(?:image|photo|picture|screen ?(?:shot|grab|capture))s?\s*{_CREDIT_PATTERN}){_NAME_PATTERN}+",
    r"(?i)\b(?:video )?screen ?(?:shot|grab|cap(?:ture)?)\b",
    r"(?i)\((?:additional )?(?:reporting|writing|editing) by[^)]*\)",
    r"(?i)[(\[](?:videos?|images?|tweets?|watch|details|screenshots?|photos?|audio)[)\]]",
    r"(?i)\b(?:read more|via|h/t|source|watch)\s*:",
    rf"\b(?:{_AGENCY_PATTERN})\b",
)


def mask_sources(text: pl.Expr) -> pl.Expr:
    """Delete source markers, then normalise the typography to lower-case words and `. , ? !` followed by a space."""
    text = text.str.normalize("NFKC")
    for pattern in _SOURCE_MARKER_PATTERNS:
        text = text.str.replace_all(pattern, " ")
    return (
        text.str.to_lowercase()
        .str.replace_all(r"[^\p{L}\p{M}\p{N}.,?!]+", " ")
        .str.replace_all(r" ?([.,?!])[.,?! ]*", "$1 ")
        .str.strip_chars()
    )
