"""The decomposition of a linear model's answer into calibrated log odds."""

import sys
from collections import Counter

from pydantic import BaseModel

from fnd.artifacts.manifest import Manifest
from fnd.features.config import Cleaning
from fnd.features.tokenization import split_into_chunks, tokenize_chunk
from fnd.models.base import Model

TOP_TERM_COUNT = 8


class Term(BaseModel):
    """A term and its contribution."""

    term: str
    weight: float


class Explanation(BaseModel):
    """The log odds of the label against `alternative`, the class that came second. A positive value favours the label.

    `prior`, the weights of `terms` and `other_weight` add up to `log_odds`, which is at least `threshold`. `prior` is
    the log odds without any term. `threshold` is 0 unless it was tuned. Character n-grams are summed by word.
    """

    alternative: str
    prior: float
    terms: list[Term]
    other_term_count: int
    other_weight: float
    log_odds: float
    threshold: float


def explain_prediction(model: Model, manifest: Manifest, text: str) -> Explanation:
    """Decompose the answer of a linear `model` for `text`, which must not be blank."""
    schema, rule = manifest.label_schema, manifest.decision_rule

    def compute_scores(value: str) -> list[float]:
        scores = model.predict([value]).scores
        assert scores is not None
        return list(map(float, (rule.shift_scores(scores) if rule else scores)[0]))

    scores, prior_scores = compute_scores(text), compute_scores("")
    label, alternative = sorted(range(schema.class_count), key=lambda index: -scores[index])[:2]
    slope, threshold = manifest.calibration.get_log_odds_coefficients(label, alternative)
    # Of two classes, the score of class 0 is the negative of that of class 1.
    class_factors = {1: 2 if label == 1 else -2} if schema.is_binary else {label: 1, alternative: -1}
    weights: dict[str, float] = {}
    for class_index, factor in class_factors.items():
        for term, weight in model.compute_term_weights(text, sys.maxsize, class_index):
            weights[term] = weights.get(term, 0) + slope * factor * weight
    features = manifest.model.features
    if features and features.with_characters:
        weights = _sum_weights_by_word(weights, text, features.split_parts()[1].cleaning, "[{}]")
    elif features and features.cleaning.tokens == "characters":
        weights = _sum_weights_by_word(weights, text, features.cleaning, "{}")
    sorted_weights = sorted(weights.items(), key=lambda item: -abs(item[1]))
    other_weights = [weight for _, weight in sorted_weights[TOP_TERM_COUNT:]]
    return Explanation(
        alternative=schema.names[alternative],
        prior=slope * (prior_scores[label] - prior_scores[alternative]) + threshold,
        terms=[Term(term=term, weight=weight) for term, weight in sorted_weights[:TOP_TERM_COUNT]],
        other_term_count=len(other_weights),
        other_weight=sum(other_weights),
        log_odds=slope * (scores[label] - scores[alternative]) + threshold,
        threshold=threshold,
    )


def _sum_weights_by_word(
    weights: dict[str, float], text: str, cleaning: Cleaning, name_format: str
) -> dict[str, float]:
    """Divide each character n-gram's weight equally among its occurrences in `text`, and sum the parts by word.

    `name_format` gives an n-gram's key in `weights`. The other terms are kept.
    """
    word_counts = Counter(split_into_chunks(text, cleaning))

    def list_ngram_names(word: str) -> list[str]:
        return [name for name in map(name_format.format, tokenize_chunk(word, cleaning)) if name in weights]

    ngram_counts: Counter[str] = Counter()
    for word, count in word_counts.items():
        for name in list_ngram_names(word):
            ngram_counts[name] += count
    word_weights = {term: weight for term, weight in weights.items() if term not in ngram_counts}
    for word, count in word_counts.items():
        weight = count * sum(weights[name] / ngram_counts[name] for name in list_ngram_names(word))
        word_weights[word] = word_weights.get(word, 0) + weight
    return word_weights
