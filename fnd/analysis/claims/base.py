"""The types that all kinds of claim use: the verdict, a printed value, and the results of a paper's recipes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import Literal

import polars as pl

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.model_result import ModelResult
from fnd.config import StrictModel
from fnd.errors import UnavailableError
from fnd.experiments.claims import MainClaim, MeasurementClaim, RecipeClaim
from fnd.experiments.paper import Paper, PaperRun, Recipe
from fnd.models.spec import ModelSpec
from fnd.storage.claim_measurements import FAILURE_KEY

type ClaimKind = Literal["value", "comparison", "scaling", "streaming", "arithmetic"]


class Agreement(StrEnum):
    """The narrowest tolerance within which a reproduced value agrees with the printed one."""

    PRINTED_DIGITS = "printed digits"
    SLACK_ROWS = "slack rows"
    SAMPLING_NOISE = "sampling noise"


@dataclass(frozen=True)
class ClaimSubject:
    """The part of `claim` that one result is about: its models and, in a table of values, its column."""

    claim: RecipeClaim
    model_names: tuple[str, ...]
    column: str | None = None

    def is_selected_by(self, main_claim: MainClaim) -> bool:
        """Tell whether the result tests `main_claim`."""
        has_column = not main_claim.columns or self.column in main_claim.columns
        return has_column and main_claim.applies_to(self.claim, self.model_names)


@dataclass(frozen=True)
class ClaimResult:
    """A row of `claims.csv`, whose columns are these fields, except `subject`.

    Attributes:
        reported: The paper's value, from 0 to 1 if it is a score.
        measured: The measured or derived value, on the scale of `reported`.
        place: Where the paper makes the claim.
        printed: `reported` as the paper prints it.
        shown: `measured` in the format of `printed`.
        low: The lower bound of the 95% interval of `measured`.
        high: The upper bound of that interval.
        fair: The same metric under the `fair` protocol.
        provisional: The comparison ran on other data or another budget than the paper's.
        agreement: Set if the verdict is `reproduced`.
        caveats: A sentence for each circumstance that affects this verdict without changing it.
        subject: None for arithmetic and for untested claims.
    """

    paper: str
    claim: str
    kind: ClaimKind
    reported: str
    measured: str | None
    verdict: str
    reason: str
    place: str
    printed: str
    shown: str | None = None
    low: float | None = None
    high: float | None = None
    fair: float | None = None
    provisional: bool = False
    agreement: Agreement | None = None
    caveats: tuple[str, ...] = ()
    subject: ClaimSubject | None = None

    @classmethod
    def create_not_run(
        cls, paper: Paper, kind: ClaimKind, claim: str, reported_value: str, location: str, reason: str = ""
    ) -> ClaimResult:
        """Return the result of a claim that has no printed figure, and was not measured."""
        return cls(paper.name, claim, kind, reported_value, None, "not run", reason, location, printed="")


@dataclass(frozen=True)
class PrintedValue:
    """A score such as `93.32%` or `.89`. Papers truncate as well as round, so it represents a range of values."""

    text: str

    @property
    def value(self) -> Decimal:
        """The score from 0 to 1, with the printed precision."""
        return Decimal(self.text.rstrip("%")).scaleb(-2 if self.text.endswith("%") else 0)

    @property
    def exponent(self) -> int:
        """The decimal exponent of the last digit of `value`."""
        return int(self.value.as_tuple().exponent)

    @property
    def bounds(self) -> tuple[float, float]:
        """The range from half a unit in the last digit below `value`, to just under one unit above it."""
        unit = Decimal(1).scaleb(self.exponent)
        return float(self.value - unit / 2) - 1e-12, float(self.value + unit) - 1e-12

    def overlaps_range(self, low: float, high: float) -> bool:
        """Tell whether some value from `low` to `high` rounds or truncates to `text`."""
        return low <= self.bounds[1] and high >= self.bounds[0]

    def format_value(self, value: float) -> str:
        """Format `value` in the notation of `text`, with a precision of 0.001 or finer."""
        decimal_count = max(3, -self.exponent)
        return f"{100 * value:.{decimal_count - 2}f}%" if self.text.endswith("%") else f"{value:.{decimal_count}f}"


@dataclass(frozen=True)
class RecipeResult:
    """The result of one model of a paper's recipe, under one protocol."""

    recipe: Recipe
    evaluation: SplitEvaluation
    model_result: ModelResult

    @property
    def spec(self) -> ModelSpec:
        """The model as the recipe declares it."""
        return self.recipe.get_model(self.model_result.cells["model"][0])

    @property
    def is_exact(self) -> bool:
        """Whether the predictions should be identical to the paper's."""
        return self.recipe.exact and self.model_result.traits.is_reproducible


@dataclass(frozen=True)
class PaperResults:
    """Looks up one paper's results among a run's `evaluations`, `cells` (`results.csv`) and `details`."""

    record: PaperRun
    evaluations: Sequence[SplitEvaluation]
    cells: pl.DataFrame
    details: pl.DataFrame

    @property
    def paper(self) -> Paper:
        return self.record.paper

    def find_evaluation(self, recipe_name: str, protocol: str) -> SplitEvaluation | None:
        """Return the evaluation of a recipe under `protocol`, or None if it did not run."""
        key = (self.paper.name, protocol, self.record.split_ids.get(recipe_name, {}).get(protocol))
        for evaluation in self.evaluations:
            if (evaluation.paper, evaluation.split.protocol, evaluation.split.split_id) == key:
                return evaluation
        return None

    def find_result(self, recipe_name: str, model_name: str, protocol: str = "published") -> RecipeResult | None:
        """Return a model's result in a recipe under `protocol`, or None if it has none."""
        if evaluation := self.find_evaluation(recipe_name, protocol):
            for model_result in evaluation.model_results:
                if model_result.cells["model"][0] == model_name:
                    return RecipeResult(self.paper.recipes[recipe_name], evaluation, model_result)
        return None

    def require_result(self, recipe_name: str, model_name: str, protocol: str = "published") -> RecipeResult:
        """Return a model's result in a recipe under `protocol`.

        Raises:
            UnavailableError: It has none. The message gives the recorded reason.
        """
        if result := self.find_result(recipe_name, model_name, protocol):
            return result
        if recipe_name in self.record.reasons:
            raise UnavailableError(self.record.reasons[recipe_name])
        split_id = self.record.split_ids[recipe_name].get(protocol, "")
        reasons = self.cells.filter(paper=self.paper.name, split_id=split_id, model=model_name)["reason"]
        reason = reasons[0] if len(reasons) else ""
        raise UnavailableError(f"{model_name} gave no result under {protocol}. {reason}".strip())

    def require_measurement[M: StrictModel](
        self, claim: MeasurementClaim, result: RecipeResult, measurement_type: type[M]
    ) -> M:
        """Return the measurement for `claim` that is stored with a cell of `result`.

        Raises:
            UnavailableError: There is none. The message gives the recorded reason.
        """
        reason = "The run stopped before this measurement. To resume, repeat it with this directory as its output."
        for document in self.details.join(result.model_result.cells, on="cell_id", how="semi", maintain_order="left")[
            "json"
        ]:
            if entry := json.loads(document).get(claim.details_key):
                if FAILURE_KEY not in entry:
                    return measurement_type.model_validate(entry)
                reason = f"The measurement failed. {entry[FAILURE_KEY]}"
        raise UnavailableError(reason)
