"""The schemas of the claims in a paper file, and of the caveats on them."""

import re
from abc import abstractmethod
from collections.abc import Collection
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from fnd.config import StrictModel
from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.errors import InputError, create_unknown_name_error
from fnd.experiments.budget import DEFAULT_MARGIN, check_margin

MEASURES = (
    "accuracy",
    *(
        f"{metric}:{class_or_average}"
        for metric in ("precision", "recall", "f1")
        for class_or_average in (*FAKE_NEWS_LABELS.names, "macro", "weighted")
    ),
)
_MAX_CLASS_ROW_COUNT = 10**7
_MISSING_FIGURE_MARKERS = ("", "-", "–")


def _validate_figure(figure: Any) -> str:
    """A figure is a string, because its number of decimals sets the tolerance of a comparison."""
    if not isinstance(figure, str):
        raise InputError(f'write a figure in quotation marks, as printed, such as "93.30%" or "0.9330"; not {figure!r}')
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)%?", figure):
        raise InputError(f'write a figure as one number with a decimal point, such as "93.30%"; not "{figure}"')
    if float(figure.rstrip("%")) > (100 if figure.endswith("%") else 1):
        raise InputError(f'a figure lies between 0 and 1, or ends in % and is at most 100; not "{figure}"')
    return figure


def _validate_optional_figure(figure: Any) -> str:
    return "" if figure in _MISSING_FIGURE_MARKERS else _validate_figure(figure)


def _validate_measure(name: str, choices: tuple[str, ...] = MEASURES) -> str:
    if name not in choices:
        raise create_unknown_name_error("measure", name, choices)
    return name


def _validate_confusion_matrix(matrix: Any) -> Any:
    if not all(0 < sum(row) <= _MAX_CLASS_ROW_COUNT for row in matrix):
        raise InputError(f"each class needs between 1 and {_MAX_CLASS_ROW_COUNT:,} rows")
    return matrix


PrintedFigure = Annotated[str, BeforeValidator(_validate_figure)]
OptionalFigure = Annotated[str, BeforeValidator(_validate_optional_figure)]
Measure = Annotated[str, AfterValidator(_validate_measure)]
TableMeasure = Annotated[str, AfterValidator(partial(_validate_measure, choices=(*MEASURES, "roc_auc")))]
ClassName = Literal["fake", "real"]
Margin = Annotated[float, AfterValidator(check_margin)]
Relation = Literal["beats", "matches", "is close to", "trains faster than", "predicts faster than"]
# The name of a claim's TOML table or, for a comparison, its relation.
ClaimType = Literal["values", "confusion", Relation, "scaling", "streaming"]
MatrixRow = tuple[NonNegativeInt, NonNegativeInt]
# Rows are true classes and columns are predicted classes, with fake first.
ConfusionCounts = Annotated[tuple[MatrixRow, MatrixRow], AfterValidator(_validate_confusion_matrix)]


class Claim(StrictModel):
    """The base of all claims. `place` is its location in the paper, such as a table number."""

    place: str


class RecipeClaim(Claim):
    """The base of the claims that are checked by running models of `recipe`."""

    recipe: str

    @property
    @abstractmethod
    def claim_type(self) -> ClaimType:
        """The name by which a `ClaimSelector` selects this claim."""

    @property
    @abstractmethod
    def model_names(self) -> tuple[str, ...]:
        """The models that the claim is about."""


class ValuesClaim(RecipeClaim):
    """A table of printed figures: a row for each model, and a column for each measure. A dash marks a missing figure."""

    columns: dict[str, TableMeasure] = Field(min_length=1)
    rows: dict[str, tuple[OptionalFigure, ...]] = Field(min_length=1)

    @property
    def claim_type(self) -> ClaimType:
        return "values"

    @property
    def model_names(self) -> tuple[str, ...]:
        return tuple(self.rows)

    @model_validator(mode="after")
    def _check_row_lengths(self) -> Self:
        for model, figures in self.rows.items():
            if len(figures) != len(self.columns):
                raise ValueError(f"rows.{model} has {len(figures)} figures for {len(self.columns)} columns")
        return self


class ConfusionClaim(RecipeClaim):
    """A printed confusion matrix."""

    model: str
    counts: ConfusionCounts

    @property
    def claim_type(self) -> ClaimType:
        return "confusion"

    @property
    def model_names(self) -> tuple[str, ...]:
        return (self.model,)


class ComparisonClaim(RecipeClaim):
    """A claim that `relation` holds between `model` and each of `others`."""

    model: str
    relation: Relation
    others: tuple[str, ...] = Field(min_length=1)
    protocol: Literal["published", "fair"] = "published"
    margin: Margin = DEFAULT_MARGIN

    @property
    def claim_type(self) -> ClaimType:
        return self.relation

    @property
    def model_names(self) -> tuple[str, ...]:
        return self.model, *self.others


class MeasurementClaim(RecipeClaim):
    """The base of the claims that need a measurement of each of `models`, besides the recipe's own fit."""

    models: tuple[str, ...] = Field(min_length=1)

    @property
    def model_names(self) -> tuple[str, ...]:
        return self.models

    @property
    def details_key(self) -> str:
        """The key of the measurement in a cell's entry of `details.parquet`. It includes the settings that affect it."""
        return self.claim_type


class ScalingClaim(MeasurementClaim):
    """A claim that a classifier's training time grows as the number of train rows to the power `exponent`.

    Attributes:
        tolerance: The largest difference from `exponent` that supports the claim.
        max_rows: The largest train size to time. By default it is the recipe's.
    """

    exponent: PositiveFloat
    tolerance: PositiveFloat = 0.5
    max_rows: PositiveInt | None = None

    @property
    def claim_type(self) -> ClaimType:
        return "scaling"

    @property
    def details_key(self) -> str:
        return f"scaling:{self.max_rows or 'all'}"


class StreamingClaim(MeasurementClaim):
    """A claim that one pass in batches, without the corpus in memory, loses at most `margin` of accuracy."""

    margin: Margin = DEFAULT_MARGIN

    @property
    def claim_type(self) -> ClaimType:
        return "streaming"


class ClaimSelector(StrictModel):
    """A `text` about the claims that meet all of `recipe`, `models` and `claims`. An empty one selects all."""

    text: str = Field(min_length=1)
    recipe: str | None = None
    models: tuple[str, ...] = ()
    claims: tuple[ClaimType, ...] = ()

    def applies_to(self, claim: RecipeClaim, model_names: Collection[str]) -> bool:
        """Tell whether the result of `claim` on `model_names` is selected."""
        return (
            self.recipe in (None, claim.recipe)
            and (not self.claims or claim.claim_type in self.claims)
            and (not self.models or any(name in model_names for name in self.models))
        )


class Caveat(ClaimSelector):
    """A remark on the selected claims, which leaves their verdicts as they are."""


class MainClaim(ClaimSelector):
    """One of the paper's main claims, in words. The selected claims test it. `columns` selects among printed figures."""

    columns: tuple[str, ...] = ()

    def applies_to(self, claim: RecipeClaim, model_names: Collection[str]) -> bool:
        has_column = isinstance(claim, ValuesClaim) and any(column in claim.columns for column in self.columns)
        return super().applies_to(claim, model_names) and (has_column or not self.columns)


class TextClaim(Claim):
    """A claim whose wording is in `claim`."""

    claim: str


class UntestedClaim(TextClaim):
    """A claim that fnd cannot test, for this `reason`."""

    reason: str


class MatrixCheck(TextClaim):
    """A figure should follow from a confusion matrix."""

    check: Literal["matrix"]
    counts: ConfusionCounts
    measure: Measure = "accuracy"
    figure: PrintedFigure


class F1Check(TextClaim):
    """An F1 should be the harmonic mean of a precision and a recall."""

    check: Literal["f1"]
    precision: PrintedFigure
    recall: PrintedFigure
    figure: PrintedFigure


class SumCheck(TextClaim):
    """Counts should add up to a total."""

    check: Literal["sum"]
    parts: tuple[NonNegativeInt, ...] = Field(min_length=2)
    total: NonNegativeInt


class PairCheck(TextClaim):
    """Two figures should be the same, or the first should be the greater."""

    check: Literal["same", "greater"]
    figures: tuple[PrintedFigure, PrintedFigure]


class ReplayCheck(TextClaim):
    """A count should follow from replaying a recipe's split on row numbers, with the classes in the order given."""

    check: Literal["replay"]
    recipe: str
    rows: dict[ClassName, Annotated[int, Field(gt=0, le=_MAX_CLASS_ROW_COUNT)]] = Field(min_length=2)
    part: Literal["train", "test"]
    label: ClassName
    count: NonNegativeInt


ArithmeticCheck = Annotated[MatrixCheck | F1Check | SumCheck | PairCheck | ReplayCheck, Field(discriminator="check")]
