"""Running the audit's probes on a split, and counting a corpus's defects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl
from sklearn.svm import LinearSVC

from fnd.auditing import probes
from fnd.data.corpus import Corpus
from fnd.data.duplicates.boilerplate import has_boilerplate
from fnd.data.splits.split import PARTS, Split
from fnd.data.splits.splitter import Splitter
from fnd.data.texts import Texts
from fnd.features.config import Features
from fnd.features.ngrams import NgramVectorizer
from fnd.storage.codes import CheckCode

SHUFFLE_COUNT = 10
MAX_SHUFFLED_ROW_COUNT = 40_000  # a fit to random labels converges slowly, and more rows add little


@dataclass(frozen=True)
class ProbeResult:
    """A probe's predicted classes. `test_predictions` has a row for each repetition."""

    probe: str
    detail: str
    valid_predictions: np.ndarray | None
    test_predictions: np.ndarray
    subject: str | None = None  # the token or the column that the probe uses


def probe_text(splits: Sequence[Split]) -> dict[Split, list[ProbeResult]]:
    """Run `majority`, then the probes that read the text. Splits that differ only in their test rows share the fits."""
    results: dict[Split, list[ProbeResult]] = {split: [] for split in splits}
    for fit_split in {split.fit_id: split for split in splits}.values():
        train_texts, valid_texts = Texts(fit_split.train["text"]), Texts(fit_split.valid["text"])
        for name, fit_probe in ({"majority": probes.fit_majority_probe} | probes.TEXT_PROBES).items():
            fitted_probe = fit_probe(train_texts, fit_split.train["label"].to_numpy(), fit_split.label_schema.names)
            valid_predictions = fitted_probe.predict(valid_texts) if valid_texts else None
            for split in (split for split in splits if split.fit_id == fit_split.fit_id):
                test_predictions = fitted_probe.predict(Texts(split.test["text"]))[None]
                results[split].append(
                    ProbeResult(name, fitted_probe.detail, valid_predictions, test_predictions, fitted_probe.subject)
                )
    return results


def probe_metadata(split: Split, corpus: Corpus, source_column: str | None) -> Iterator[ProbeResult]:
    """Run a probe on each column that is neither text nor label. `source_column` has names, even if they are numbers."""
    for column in corpus.metadata:
        train_values, valid_values, test_values = (
            column.gather(part["row"]).to_list() for part in split.parts.values()
        )
        kind = "words" if column.name == source_column else probes.detect_value_kind(train_values)
        fitted_probe = probes.fit_column_probe(train_values, split.train["label"].to_numpy(), kind)
        detail = f"column “{column.name}”, as {fitted_probe.detail}"
        yield ProbeResult(
            "metadata", detail, fitted_probe.predict(valid_values), fitted_probe.predict(test_values)[None], column.name
        )


def probe_shuffled_labels(split: Split) -> ProbeResult:
    """Fit a linear SVM to `SHUFFLE_COUNT` permutations of the labels, since one may correlate with a topic."""
    vectorizer = NgramVectorizer(Features(kind="tfidf", cleaning=probes.WORD_AND_PUNCTUATION_CLEANING, ngrams=(1, 1)))
    rows = split.train[:MAX_SHUFFLED_ROW_COUNT]
    train_matrix, test_matrix = (
        vectorizer.fit_transform(Texts(rows["text"])),
        vectorizer.transform(Texts(split.test["text"])),
    )
    rng, labels = np.random.default_rng(0), rows["label"].to_numpy()
    class_weight = probes.select_class_weight(labels)
    classifiers = (
        LinearSVC(class_weight=class_weight, random_state=0).fit(train_matrix, rng.permutation(labels))
        for _ in range(SHUFFLE_COUNT)
    )
    detail = f"TF-IDF and a linear SVM, mean of {SHUFFLE_COUNT} shuffles of {len(rows):,} train labels"
    return ProbeResult(
        "shuffled", detail, None, np.array([classifier.predict(test_matrix) for classifier in classifiers])
    )


def count_defects(splitter: Splitter) -> Iterator[tuple[str, int, CheckCode]]:
    """Yield a description, a row count and a code for each check of a corpus as read, before any row is dropped."""
    corpus = splitter.corpus
    frame = splitter.frame.filter(pl.col("text") != "", pl.col("label").is_not_null())
    for name, row_count in corpus.info.class_counts.items():
        yield f"rows labelled {name}", row_count, CheckCode.CLASS_ROWS
    yield "blank texts", len(splitter.frame.filter(text="")), CheckCode.BLANK_TEXTS
    if len(corpus.text_fields) > 1:
        for name in corpus.text_fields:
            blank_row_count = int((corpus.fields[name].str.strip_chars() == "").sum())
            yield f"rows with a blank {name} column", blank_row_count, CheckCode.BLANK_COLUMN
    distinct_rows = frame.unique("digest")
    yield "exact duplicates of an earlier row", len(frame) - len(distinct_rows), CheckCode.EXACT_DUPLICATES
    yield "near duplicates of an earlier row", len(distinct_rows) - frame["group"].n_unique(), CheckCode.NEAR_DUPLICATES
    conflicting_rows = frame.filter(pl.col("label").n_unique().over("digest") > 1)
    yield "rows whose text has conflicting labels", len(conflicting_rows), CheckCode.CONFLICTING_LABELS
    boilerplate_rows = frame.join(distinct_rows.filter(has_boilerplate(distinct_rows["text"])), on="digest", how="semi")
    if len(boilerplate_rows):
        yield "rows with boilerplate", len(boilerplate_rows), CheckCode.BOILERPLATE
    if not frame["part"].has_nulls():
        for earlier_part, later_part in combinations(PARTS, 2):
            for key, match_kind, description in (("digest", "exact", "exact"), ("group", "any", "exact or near")):
                duplicate_rows = frame.filter(part=later_part).join(frame.filter(part=earlier_part), on=key, how="semi")
                check_code = CheckCode(f"{later_part}_{match_kind}_in_{earlier_part}")
                check_description = f"official {later_part} rows with an {description} duplicate in {earlier_part}"
                yield check_description, len(duplicate_rows), check_code
