"""Simulate the coverage of the 95% intervals, and the false-positive rate of the paired tests.

Run with `make coverage`, or name some of the studies `accuracy`, `imbalance` and `sources`. The true scores follow from
the population's parameters by formula, without fnd. The exit status is 1 if a rate misses its target.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import ndtr, ndtri

from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.metrics.base import Metric, MetricInput
from fnd.metrics.influence import Influence
from fnd.metrics.registry import METRICS
from fnd.metrics.sources import Sources
from fnd.metrics.statistics import ALPHA, Interval, PairedInterval

TRIAL_COUNT = 2_000
MIN_COVERAGE, MAX_COVERAGE = 0.93, 0.98
MIN_EVENT_COUNT = 20  # with fewer errors or disagreements, an interval is allowed to be conservative
_TOLERATED_STANDARD_ERROR_COUNT = 3
_EXTRA_ERROR_FACTOR = 1.2  # of the worse model


@dataclass(frozen=True)
class Classifier:
    """A model of the population. A row's score is standard normal, plus a constant if the row is fake."""

    false_negative_rate: float
    false_positive_rate: float

    def compute_true_scores(self, fake_fraction: float) -> dict[str, float]:
        """Return each metric's value on the population, from its textbook formula."""
        false_negatives = fake_fraction * self.false_negative_rate
        false_positives = (1 - fake_fraction) * self.false_positive_rate
        true_positives, true_negatives = fake_fraction - false_negatives, 1 - fake_fraction - false_positives
        errors, flagged = false_negatives + false_positives, true_positives + false_positives
        fake_f1, real_f1 = (2 * hits / (2 * hits + errors) for hits in (true_positives, true_negatives))
        return {
            "accuracy": 1 - errors,
            "macro_f1": (fake_f1 + real_f1) / 2,
            "f1": fake_f1,
            "balanced_accuracy": 1 - (self.false_negative_rate + self.false_positive_rate) / 2,
            "mcc": (true_positives * true_negatives - false_positives * false_negatives)
            / np.sqrt(fake_fraction * (1 - fake_fraction) * flagged * (1 - flagged)),
            "roc_auc": ndtr(-(ndtri(self.false_negative_rate) + ndtri(self.false_positive_rate)) / np.sqrt(2)),
        }

    def predict(self, labels: np.ndarray, difficulties: np.ndarray) -> MetricInput:
        """Misclassify the rows whose standard normal `difficulties`, in the shape (seeds, rows), are highest."""
        error_margins = difficulties + ndtri([self.false_positive_rate, self.false_negative_rate])[labels]
        scores = np.where(labels == 1, -error_margins, error_margins)
        return MetricInput(FAKE_NEWS_LABELS, labels, (scores > 0).astype(int), np.stack([-scores, scores], axis=-1))


@dataclass(frozen=True)
class Scenario:
    """How test sets are drawn. A row's difficulty for a model is a sum of normal effects, whose variances add up to 1.

    Attributes:
        duplicated_fraction: The fraction of texts that have 1 to 5 near duplicates.
        seed_variance: The effect that all texts share under one seed.
        noise_variance: The effect of one seed on one text.
        source_count: If positive, the texts come from this many sources of log-normal size.
        source_variance: The effect that a source's texts share.
        has_mixed_sources: Whether a source has both classes. Otherwise each has one.
        shared_fraction: The part of the text and source effects that all models share.
    """

    name: str
    seed_count: int = 1
    duplicated_fraction: float = 0.0
    seed_variance: float = 0.0
    noise_variance: float = 0.0
    source_count: int = 0
    source_variance: float = 0.0
    has_mixed_sources: bool = False
    shared_fraction: float = 0.7

    def sample_test_set(
        self, rng: np.random.Generator, text_count: int, fake_fraction: float, classifiers: Sequence[Classifier]
    ) -> tuple[list[MetricInput], np.ndarray]:
        """Return each classifier's predictions on one test set, and each row's group of duplicates or its source."""
        labels, source_indices = self._sample_texts(rng, text_count, fake_fraction)

        def sample_effects(variance: float, size: int) -> np.ndarray:
            shared, own = rng.standard_normal(size), rng.standard_normal((len(classifiers), 1, size))
            return np.sqrt(variance) * (
                np.sqrt(self.shared_fraction) * shared + np.sqrt(1 - self.shared_fraction) * own
            )

        text_variance = 1 - self.source_variance - self.noise_variance - self.seed_variance
        difficulties = sample_effects(text_variance, text_count)
        difficulties += sample_effects(self.source_variance, source_indices.max() + 1)[..., source_indices]
        if self.seed_count > 1:
            shape = (len(classifiers), self.seed_count)
            difficulties = difficulties + np.sqrt(self.noise_variance) * rng.standard_normal((*shape, text_count))
            difficulties += np.sqrt(self.seed_variance) * rng.standard_normal((*shape, 1))
        is_duplicated = rng.random(text_count) < self.duplicated_fraction
        text_indices = np.repeat(np.arange(text_count), 1 + is_duplicated * rng.integers(1, 6, text_count))
        predictions = [
            classifier.predict(labels[text_indices], model_difficulties[:, text_indices])
            for classifier, model_difficulties in zip(classifiers, difficulties, strict=True)
        ]
        return predictions, source_indices[text_indices] if self.source_count else text_indices

    def _sample_texts(
        self, rng: np.random.Generator, text_count: int, fake_fraction: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's label and source. Like a split, it has both classes, each from two sources or texts."""
        while True:
            sizes = rng.lognormal(sigma=1.2, size=max(1, self.source_count))  # as unequal as ReCOVery's publishers
            source_indices = np.repeat(np.arange(len(sizes)), rng.multinomial(text_count, sizes / sizes.sum()))
            has_source_labels = self.source_count and not self.has_mixed_sources
            unit_indices = source_indices if has_source_labels else np.arange(text_count)
            is_fake = rng.random(unit_indices.max() + 1) < fake_fraction
            if 2 <= is_fake[np.bincount(unit_indices) > 0].sum() <= np.count_nonzero(np.bincount(unit_indices)) - 2:
                return is_fake[unit_indices].astype(int), source_indices


@dataclass(frozen=True)
class Setting:
    """A population and a test size. The model misses `error_rate` of the fakes, and flags as many real texts."""

    scenario: Scenario
    fake_fraction: float
    error_rate: float
    text_count: int
    metric_names: tuple[str, ...]

    @property
    def classifiers(self) -> list[Classifier]:
        """A model, an equally good one, and one that makes 20% more errors."""
        odds = self.fake_fraction / (1 - self.fake_fraction)
        return [
            Classifier(factor * self.error_rate, factor * self.error_rate * odds)
            for factor in (1, 1, _EXTRA_ERROR_FACTOR)
        ]


@dataclass(frozen=True)
class SimulationResult:
    """Means over the trials. The counts are of the texts, or of the sources, in one test set."""

    score_coverage: float
    difference_coverage: float
    false_positive_rate: float
    error_count: float
    disagreement_count: float


# The names are those in the tables of docs/method.md.
ROW_SCENARIOS = (
    Scenario("plain"),
    Scenario("near duplicates", duplicated_fraction=0.2),
    Scenario("3 seeds", seed_count=3, noise_variance=0.15, shared_fraction=0.82),
    Scenario("3 seeds, with seed variance", 3, noise_variance=0.15, seed_variance=0.0005, shared_fraction=0.82),
)
SOURCE_SCENARIOS = (
    *(
        Scenario(f"{count} sources, {name} effects", source_count=count, source_variance=variance)
        for count in (20, 55, 300)
        for name, variance in (("weak", 0.05), ("strong", 0.4))
    ),
    Scenario("55 sources of both classes", source_count=55, source_variance=0.2, has_mixed_sources=True),
    Scenario("55 sources, 3 seeds", seed_count=3, noise_variance=0.1, source_count=55, source_variance=0.2),
)
_OTHER_METRICS = ("macro_f1", "f1", "balanced_accuracy", "mcc", "roc_auc")
_MINORITIES = ((0.02, 400), (0.02, 2_000), (0.02, 8_980), (0.1, 400), (0.1, 2_000), (0.33, 400), (0.33, 2_000))
STUDIES = {
    "accuracy": [
        Setting(scenario, 0.5, error_rate, text_count, ("accuracy",))
        for scenario, error_rate, text_count in product(ROW_SCENARIOS, (0.4, 0.05, 0.005), (400, 2_000, 8_980))
    ],
    "imbalance": [
        Setting(scenario, fake_fraction, error_rate, text_count, _OTHER_METRICS if index == 0 else ("macro_f1",))
        for (index, scenario), (fake_fraction, text_count), error_rate in product(
            enumerate(ROW_SCENARIOS), _MINORITIES, (0.5, 0.1)
        )
        if index == 0 or text_count == 2_000
    ],
    "sources": [
        Setting(scenario, 0.33, error_rate, 2_000, ("accuracy", "macro_f1"))
        for scenario, error_rate in product(SOURCE_SCENARIOS, (0.3, 0.1))
    ],
}


def simulate_setting(setting: Setting, trial_count: int) -> dict[str, SimulationResult]:
    """Return the result for each of the setting's metrics."""
    scenario, classifiers = setting.scenario, setting.classifiers
    rng = np.random.default_rng(list(repr(replace(setting, metric_names=())).encode()))
    true_scores, _, worse_true_scores = (model.compute_true_scores(setting.fake_fraction) for model in classifiers)
    outcomes: dict[str, list[tuple[float, ...]]] = {name: [] for name in setting.metric_names}
    for _ in range(trial_count):
        predictions, groups = scenario.sample_test_set(rng, setting.text_count, setting.fake_fraction, classifiers)
        labels = predictions[0].labels
        error_fractions = [(metric_input.predicted != labels).mean(axis=0) for metric_input in predictions]
        events = [error_fractions[0], *(np.abs(error_fractions[0] - fractions) for fractions in error_fractions[1:])]
        sources = Sources.from_rows(groups, labels) if scenario.source_count else None
        for name, metric_outcomes in outcomes.items():
            interval, null_test, difference = _compute_statistics(METRICS[name], predictions, groups, sources, events)
            # In balanced accuracy the minority's rows decide, and in ROC-AUC the number of them that are misranked.
            row_mask = labels == 1 if name == "balanced_accuracy" else slice(None)
            event_counts = [_count_events(values[row_mask], groups[row_mask], sources) for values in events[::2]]
            if name == "roc_auc":
                event_counts = [labels.sum() * (1 - true_scores[name])] * 2
            metric_outcomes.append(
                (
                    interval.low <= true_scores[name] <= interval.high,
                    difference.low <= true_scores[name] - worse_true_scores[name] <= difference.high,
                    null_test.p_value < ALPHA,
                    *event_counts,
                )
            )
    return {name: SimulationResult(*np.mean(rows, axis=0)) for name, rows in outcomes.items()}


def _compute_statistics(
    metric: Metric,
    predictions: Sequence[MetricInput],
    groups: np.ndarray,
    sources: Sources | None,
    events: Sequence[np.ndarray],
) -> tuple[Interval, PairedInterval, PairedInterval]:
    """Return fnd's interval of the first model's score, and of its differences from the other two."""
    scores: list[Influence] = list(filter(None, map(metric.compute_influence, predictions)))
    if sources:
        equal_test, worse_test = (
            sources.compute_difference(metric, scores[0], scores[index], events[index] > 0) for index in (1, 2)
        )
        return sources.compute_interval(metric, scores[0], events[0] > 0), equal_test, worse_test
    equal_test, worse_test = (metric.compute_difference(scores[0], score, groups) for score in scores[1:])
    return metric.compute_interval(scores[0], groups), equal_test, worse_test


def _count_events(row_values: np.ndarray, groups: np.ndarray, sources: Sources | None) -> float:
    """Count the sources with an error or a disagreement, or else the texts with one, averaged over seeds."""
    group_sums = np.bincount(groups, row_values)
    return float(np.count_nonzero(group_sums) if sources else (group_sums / np.maximum(np.bincount(groups), 1)).sum())


def list_missed_targets(result: SimulationResult, trial_count: int) -> Iterator[str]:
    """Yield the names of the rates that miss their target by more than three of the simulation's standard errors."""

    def compute_tolerance(rate: float) -> float:
        return float(_TOLERATED_STANDARD_ERROR_COUNT * np.sqrt(rate * (1 - rate) / trial_count))

    for name, coverage, event_count in (
        ("score", result.score_coverage, result.error_count),
        ("difference", result.difference_coverage, result.disagreement_count),
    ):
        is_too_wide = coverage > MAX_COVERAGE + compute_tolerance(MAX_COVERAGE) and event_count >= MIN_EVENT_COUNT
        if is_too_wide or coverage < MIN_COVERAGE - compute_tolerance(MIN_COVERAGE):
            yield name
    if result.false_positive_rate > ALPHA + compute_tolerance(ALPHA):
        yield "false positives"


def main(study_names: Sequence[str]) -> int:
    """Print a Markdown table, and return the exit status."""
    print(
        "| Setting | Fake | Fakes missed | Texts | Metric | Score covered | Difference covered | False positives "
        "| Errors | Disagreements | Missed |"
    )
    print("| --- | --: | --: | --: | --- | --: | --: | --: | --: | --: | --- |")
    has_failed = False
    for study_name in study_names or STUDIES:
        for setting in STUDIES[study_name]:
            for metric_name, result in simulate_setting(setting, TRIAL_COUNT).items():
                missed_targets = list(list_missed_targets(result, TRIAL_COUNT))
                has_failed |= bool(missed_targets)
                print(
                    f"| {setting.scenario.name} | {setting.fake_fraction:.0%} | {setting.error_rate:.1%} "
                    f"| {setting.text_count:,} | {metric_name} | {result.score_coverage:.1%} "
                    f"| {result.difference_coverage:.1%} | {result.false_positive_rate:.1%} | {result.error_count:.0f} "
                    f"| {result.disagreement_count:.0f} | {', '.join(missed_targets)} |",
                    flush=True,
                )
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
