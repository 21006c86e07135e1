"""Split protocols: the interface, the built-in protocols and their registry.

`fnd list` imports this module, so it imports no data library.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import TYPE_CHECKING, ClassVar

import xxhash

from fnd.errors import InputError, UnavailableError, format_argument
from fnd.registry import Registry

if TYPE_CHECKING:
    from fnd.data.corpus import Corpus
    from fnd.data.splits.split import Split
    from fnd.data.splits.splitter import Splitter

DEFAULT_PROTOCOL = "fair"
GROUP_PROTOCOL = "group"
TEST_SET_PROTOCOL = "test-set"


class Aggregation(StrEnum):
    """How the results on the splits of one protocol and corpus are combined. The values are stored in runs."""

    SEPARATE = auto()  # each split is reported alone
    FOLDS = auto()  # the test rows are pooled, and a corrected t test must agree
    CURVE = auto()  # a learning curve over the train sizes
    TRANSFER = auto()  # a matrix of train corpora by test corpora
    GROUP_FOLDS = auto()  # each row is tested once, and its `group` is its source, which is the sampling unit
    SHIFTED_TESTS = auto()  # the fit of `baseline_split_id` on other test texts, which are reported beside its own


@dataclass(frozen=True)
class ProtocolInfo:
    """A protocol's metadata for statistics and reports. It is stored in each run.

    Attributes:
        name: The value of `protocols` that selects the protocol.
        description: A phrase for `fnd list` and the report's method section.
        aggregation: How the results on its splits are combined.
        baseline: The protocol to compare it with, if it modifies that protocol's texts or keeps some of its test rows,
            or if its splits have a `baseline_split_id`.
        modification: How it differs from `baseline`, as a phrase that follows "with".
    """

    name: str
    description: str
    aggregation: Aggregation = Aggregation.SEPARATE
    baseline: str | None = None
    modification: str = ""


@dataclass(frozen=True)
class SplitContext:
    """The inputs of a protocol.

    Attributes:
        splitter: The corpus to split, with the split seed.
        other_splitters: The run's other corpora under this protocol, if its aggregation is `TRANSFER`.
        train_rows: The limit on train rows, which is applied to the protocol's splits afterwards.
        test_rows: The limit on validation rows and on test rows, likewise.
        group: The column with each row's source, or None for the corpus's own.
        test_sets: Further labelled test corpora, with the classes of the corpus.
        train_sizes: The train row counts of a learning curve, or empty for its default ones.
    """

    splitter: Splitter
    other_splitters: Sequence[Splitter] = ()
    train_rows: int | None = None
    test_rows: int | None = None
    group: str | None = None
    test_sets: Sequence[Corpus] = ()
    train_sizes: Sequence[int] = ()


class SplitProtocol(ABC):
    """A rule that turns a corpus into splits. A subclass sets `info`, and holds its options as attributes."""

    info: ClassVar[ProtocolInfo]
    unchecked_parts: ClassVar[tuple[str, ...]] = ()  # the parts that may lack a class
    needs_baseline: ClassVar[bool] = False  # its scores are meaningful only beside those of `info.baseline`

    @property
    def name(self) -> str:
        """The key in `PROTOCOLS`."""
        return self.info.name

    @abstractmethod
    def create_splits(self, context: SplitContext) -> list[Split]:
        """Return at least one split, in which any prefix of a part is a stratified sample of that part.

        Raises:
            UnavailableError: The corpus lacks what the protocol needs. Its cells are skipped.
        """

    def create_series(self, context: SplitContext) -> list[Split]:
        """Return the splits that a run uses: within the row limits of `context`, and with a common `series` ID.

        Raises:
            InputError: A part would lack a class.
        """
        splits = [split.limit_rows(context.train_rows, context.test_rows) for split in self.create_splits(context)]
        for split in splits:
            split.require_every_class(self.unchecked_parts)
        if self.needs_baseline and self.info.baseline:
            (baseline_split,) = PROTOCOLS[self.info.baseline].create_series(context)
            splits = [replace(split, baseline_split_id=baseline_split.split_id) for split in splits]
        identifying_splits = splits
        if self.info.aggregation is Aggregation.CURVE:  # the held-out rows identify a curve, independently of its sizes
            identifying_splits = [replace(splits[0], train=splits[0].train.clear())]
        key = " ".join(f"{split.protocol} {split.split_id}" for split in identifying_splits)
        return [replace(split, series=xxhash.xxh3_64_hexdigest(key.encode())) for split in splits]


class FairProtocol(SplitProtocol):
    """The default protocol."""

    info = ProtocolInfo(
        DEFAULT_PROTOCOL, "the official split, or else a stratified 70/10/20 one, with duplicates in one part only"
    )

    def create_splits(self, context: SplitContext) -> list[Split]:
        return [context.splitter.create_default_split(self.name)]


class DeleakedProtocol(SplitProtocol):
    """Tests whether a score depends on markers of the texts' sources."""

    info = ProtocolInfo(
        "deleaked",
        "the rows of fair, with datelines, agency names, addresses, handles, credits and typography masked",
        baseline=DEFAULT_PROTOCOL,
        modification="source markers masked in the train and test rows",
    )

    def create_splits(self, context: SplitContext) -> list[Split]:
        return [context.splitter.create_masked_split(self.name)]


@dataclass(frozen=True)
class TemporalProtocol(SplitProtocol):
    """Splits by date. Each class needs more than `min_class_fraction` of each part."""

    info = ProtocolInfo("temporal", "trained on the past and tested on the future")
    min_class_fraction: float = 0.05

    def create_splits(self, context: SplitContext) -> list[Split]:
        return [context.splitter.create_temporal_split(self.name, self.min_class_fraction)]


class CrossCorpusProtocol(SplitProtocol):
    """One fit is tested on the default test rows of every corpus with the same classes."""

    info = ProtocolInfo(
        "cross", "trained on one corpus and tested on each other one, with shared texts removed", Aggregation.TRANSFER
    )

    def create_splits(self, context: SplitContext) -> list[Split]:
        corpus_info = context.splitter.corpus.info
        targets = [
            splitter.create_default_split(self.name)
            for splitter in context.other_splitters
            if splitter.corpus.info.label_schema == corpus_info.label_schema
        ]
        if not targets:
            raise UnavailableError(
                f"{self.name} needs another corpus with the classes of {corpus_info.name}. "
                f"Add one with {format_argument('datasets')}."
            )
        return context.splitter.create_transfer_splits(self.name, targets)


@dataclass(frozen=True)
class CrossValidationProtocol(SplitProtocol):
    """`repeat_count` repetitions of five-fold cross-validation."""

    info = ProtocolInfo("cv", "repeated stratified folds over all rows", Aggregation.FOLDS)
    fold_count: ClassVar[int] = 5  # the test part is a fifth of the rows
    repeat_count: int = 2

    def create_splits(self, context: SplitContext) -> list[Split]:
        return context.splitter.create_folds(self.name, self.fold_count, self.repeat_count)


@dataclass(frozen=True)
class LearningCurveProtocol(SplitProtocol):
    """Nested samples of the default train rows. By default: all rows, and each of `default_sizes` below 80% of that."""

    info = ProtocolInfo("curve", "nested train sizes on one test set", Aggregation.CURVE)
    default_sizes: tuple[int, ...] = (100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000)

    def create_splits(self, context: SplitContext) -> list[Split]:
        split = context.splitter.create_default_split(self.name)
        max_size = len(split.train[: context.train_rows])
        sizes = context.train_sizes or [*(size for size in self.default_sizes if size < 0.8 * max_size), max_size]
        return [split.limit_rows(size, None) for size in sorted({min(size, max_size) for size in sizes})]


class GroupProtocol(SplitProtocol):
    """Tests whether a score holds on sources that the model has not seen."""

    info = ProtocolInfo(
        GROUP_PROTOCOL,
        "five folds that hold out whole sources, such as publishers, for validation and for testing",
        Aggregation.GROUP_FOLDS,
        baseline=DEFAULT_PROTOCOL,
        modification="whole sources held out",
    )
    needs_baseline = True
    fold_count: ClassVar[int] = 5

    def create_splits(self, context: SplitContext) -> list[Split]:
        return context.splitter.create_source_folds(self.name, context.group, self.fold_count)


class PerturbedProtocol(SplitProtocol):
    """Tests the default fit on edits of its test texts."""

    info = ProtocolInfo(
        "perturbed",
        "the fit of fair, tested with typos, other letter case, other punctuation and truncation, where they change a text",
        Aggregation.SHIFTED_TESTS,
        baseline=DEFAULT_PROTOCOL,
        modification="perturbed test texts",
    )
    needs_baseline = True

    def create_splits(self, context: SplitContext) -> list[Split]:
        return context.splitter.create_perturbed_splits(self.name, context.test_rows)


class ExtraTestSetProtocol(SplitProtocol):
    """Tests the default fit on each of the context's `test_sets`."""

    info = ProtocolInfo(
        TEST_SET_PROTOCOL,
        "the fit of fair, tested on further labelled files without their duplicates of its train and validation rows",
        Aggregation.SHIFTED_TESTS,
        baseline=DEFAULT_PROTOCOL,
        modification="other test sets",
    )
    unchecked_parts = ("test",)
    needs_baseline = True

    def create_splits(self, context: SplitContext) -> list[Split]:
        if not context.test_sets:
            raise InputError(f"{self.name} needs a labelled test file. Name one with {format_argument('test_sets')}.")
        return [context.splitter.create_test_set_split(self.name, test_set) for test_set in context.test_sets]


# The protocol of paper files. Its options come from a paper's experiment, so it is not registered.
PUBLISHED_PROTOCOL_INFO = ProtocolInfo("published", "the split that the paper describes")

PROTOCOLS = Registry[SplitProtocol](
    "protocol",
    FairProtocol(),
    DeleakedProtocol(),
    TemporalProtocol(),
    CrossCorpusProtocol(),
    CrossValidationProtocol(),
    LearningCurveProtocol(),
    GroupProtocol(),
    PerturbedProtocol(),
    ExtraTestSetProtocol(),
)


def resolve_protocol_names(names: Sequence[str], group: str | None, test_sets: Sequence[object]) -> list[str]:
    """Return `names`, the protocols that `group` and `test_sets` imply, and first the baselines that any of those need.

    Raises:
        InputError: A name is not in `PROTOCOLS`.
    """
    implied_names = [name for name, value in ((GROUP_PROTOCOL, group), (TEST_SET_PROTOCOL, test_sets)) if value]
    protocols = [PROTOCOLS.get_entry(name) for name in (*names, *implied_names)]
    baselines = [protocol.info.baseline for protocol in protocols if protocol.needs_baseline]
    missing_baselines = [name for name in baselines if name and name not in names]
    return list(dict.fromkeys([*missing_baselines, *names, *implied_names]))
