"""Scripts that have no spaces between words. Features and the duplicate search both tokenise them by character."""

# The content of a character class, for the `regex` package.
# Complex_Context is Thai, Lao, Khmer, Myanmar and the Tai scripts.
UNSPACED_SCRIPTS = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Line_Break=Complex_Context}"
    r"\p{Bopomofo}\p{Yi}\p{Javanese}\p{Balinese}\p{Buginese}"
)
UNSPACED_TOKEN = rf"[{UNSPACED_SCRIPTS}]\p{{M}}*"
