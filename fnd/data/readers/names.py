"""Parsing labels and parts from the names of sibling files, directories or Hub splits."""

import re
from collections import Counter
from collections.abc import Sequence

from fnd.data.readers.labels import BOOLEAN_KEYWORDS, CLASSES_BY_KEYWORD, LabelMapper
from fnd.data.readers.parts import PARTS_BY_KEYWORD
from fnd.data.reading import Reading

# A label or a part that a name contains, and the name's other words.
Variant = tuple[str, frozenset[str]]

_STOP_WORDS = {"news", "data", "dataset", "set", "articles", "stories", "texts", "tweets", "posts", "content", "all"}


def parse_parts(stems: Sequence[str]) -> list[str | None]:
    """Return each name's part. A name that extends another of its part, as `test_restyled` does `test`, has none."""
    keyword_sets = [_count_words(stem).keys() & PARTS_BY_KEYWORD.keys() for stem in stems]
    if set().union(*keyword_sets) <= {"valid"}:  # without another part, it is a class keyword
        return [None] * len(stems)
    variants = {}
    for stem, keywords in zip(stems, keyword_sets, strict=True):
        if len(keywords := keywords - {"valid"} or keywords) == 1:
            variants[stem] = PARTS_BY_KEYWORD[min(keywords)], frozenset(_count_words(stem).keys() - keywords - {"non"})
    plain_variants = _select_plain_variants(set(variants.values()))
    return [variants[stem][0] if variants.get(stem) in plain_variants else None for stem in stems]


def parse_labels(stems: Sequence[str], reading: Reading) -> Sequence[str | None]:
    """Return the label that each name is, or in which it differs from a name of another class.

    So `politics_fake` is fake beside `politics_real`, but `half-true` is not true, nor `fake_users` fake beside `fake`.
    """
    parts = parse_parts(stems)
    word_counts = [_count_words(stem, part) for stem, part in zip(stems, parts, strict=True)]
    if reading.multiclass:
        labels = ["-".join(words) for words in word_counts]
        return labels if all(labels) and len(set(labels)) > 1 else [None] * len(stems)
    classes_by_label = LabelMapper("", reading).classes_by_label
    words_by_label = {label: _count_words(label) for label in classes_by_label}
    variant_sets = [_find_label_variants(words, words_by_label) for words in word_counts]
    classes_by_qualifier: dict[frozenset[str], set[str]] = {}
    for label, qualifier in set().union(*variant_sets):
        classes_by_qualifier.setdefault(qualifier, set()).add(classes_by_label[label])
    variants = {variant for variant in set().union(*variant_sets) if len(classes_by_qualifier[variant[1]]) > 1}
    plain_variants = _select_plain_variants(variants)
    parsed_labels = []
    for stem, part, candidates in zip(map(str.lower, stems), parts, variant_sets, strict=True):
        matches = [stem] if stem in classes_by_label and not part else [key for key, _ in candidates & plain_variants]
        parsed_labels.append(matches[0] if len(matches) == 1 else None)
    return parsed_labels


def _find_label_variants(words: Counter[str], words_by_label: dict[str, Counter[str]]) -> set[Variant]:
    """True and false are not labels where they qualify a class, as in `is_fake=true`."""
    variants = {(label, frozenset(words - keys)) for label, keys in words_by_label.items() if keys and keys <= words}
    has_predicate = words.keys() & (CLASSES_BY_KEYWORD.keys() - BOOLEAN_KEYWORDS | {"is"})
    return {variant for variant in variants if not (has_predicate and variant[0] in BOOLEAN_KEYWORDS)}


def _select_plain_variants(variants: set[Variant]) -> set[Variant]:
    """Omit each variant that adds words to another of the same label or part."""
    return {
        (key, words) for key, words in variants if not any(key == other[0] and other[1] < words for other in variants)
    }


def _count_words(stem: str, part: str | None = None) -> Counter[str]:
    """Count the lower-case runs of letters, also split at camel-case boundaries, except stop words and `part`."""
    stem = re.sub(r"-\d+-of-\d+(-[0-9a-f]+)?$", "", stem)  # the suffix of a Hub shard
    words = re.findall(r"[^\W_\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem).lower())
    return Counter(word for word in words if word not in _STOP_WORDS and PARTS_BY_KEYWORD.get(word, "") != part)
