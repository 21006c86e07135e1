"""A synthetic corpus with three classes, of which two have names that would be a formula and markup."""

import random

from factories import RANDOM_WORDS, create_random_rows

MULTICLASS_WORDS = {"=1+1": RANDOM_WORDS[:10], "<img src=x>": RANDOM_WORDS[10:20], "satire": RANDOM_WORDS[20:30]}


def create_multiclass_rows(row_count):
    """Return balanced rows. Each text ends with two of its class's `MULTICLASS_WORDS`."""
    rng, class_names = random.Random(0), list(MULTICLASS_WORDS) * (row_count // 3)
    return [
        {"text": " ".join([row["text"], *rng.sample(MULTICLASS_WORDS[name], 2)]), "label": name}
        for row, name in zip(create_random_rows(row_count, word_count=10), class_names, strict=True)
    ]
