"""The machine-readable codes in a run's tables."""

from enum import StrEnum, auto


class Status(StrEnum):
    """The state of a cell. The values are stored in runs, except `planned`, which a dry run gives."""

    OK = auto()
    FAILED = auto()
    SKIPPED = auto()
    PLANNED = auto()


class ReasonCode(StrEnum):
    """Why a cell lacks a result or some costs. The values are stored in runs."""

    # The cell has no result.
    INTERRUPTED = auto()
    UNAVAILABLE = auto()
    ERROR = auto()
    # The cell has a result, and some costs were not measured.
    IMPORTED_PREDICTIONS = auto()
    ACCURACY_ONLY = auto()
    CUSTOM_CODE = auto()
    CPU_ONLY_BACKEND = auto()
    NO_GPU = auto()
    CPU_ONLY_MODEL = auto()
    SHARED_FIT = auto()
    # The cell has a result, from another fit of a stage than the one in that stage's own cell.
    STAGE_REFITTED = auto()


class CheckCode(StrEnum):
    """What a row of `copies.csv` counts. The values are stored in runs."""

    CLASS_ROWS = auto()
    BLANK_TEXTS = auto()
    BLANK_COLUMN = auto()
    EXACT_DUPLICATES = auto()
    NEAR_DUPLICATES = auto()
    CONFLICTING_LABELS = auto()
    BOILERPLATE = auto()
    # The rows of the first official part that have an exact duplicate, or any duplicate, in the second.
    VALID_EXACT_IN_TRAIN = auto()
    VALID_ANY_IN_TRAIN = auto()
    TEST_EXACT_IN_TRAIN = auto()
    TEST_ANY_IN_TRAIN = auto()
    TEST_EXACT_IN_VALID = auto()
    TEST_ANY_IN_VALID = auto()


_MISSING_COST_PHRASES = {
    ReasonCode.IMPORTED_PREDICTIONS: ("Costs", "the predictions of {model} were made elsewhere"),
    ReasonCode.ACCURACY_ONLY: ("Costs", "this cell ran for accuracy only"),
    ReasonCode.CUSTOM_CODE: ("GPU costs", "your own code is timed as a whole, whatever device it uses"),
    ReasonCode.CPU_ONLY_BACKEND: ("GPU latency", "the back end of {model} runs on the CPU only"),
    ReasonCode.NO_GPU: ("GPU costs", "no GPU was used"),
    ReasonCode.CPU_ONLY_MODEL: ("GPU costs", "CPU-only models never use a GPU"),
    ReasonCode.SHARED_FIT: ("Latency", "this fit is timed on its original test rows"),
    ReasonCode.STAGE_REFITTED: (
        "Gain over a stage",
        "a stage of {model} was fitted again, and predicts other validation labels than in its own cell",
    ),
}


def describe_stage_failure(stage_name: str, status: Status, reason: str) -> str:
    """Return the reason of a cell whose stage has this `status` and `reason`."""
    return f"Its stage {stage_name} {'failed' if status is Status.FAILED else 'was skipped'}. {reason}"


def describe_missing_costs(*code_model_pairs: tuple[ReasonCode, str]) -> str:
    """Return a sentence for each kind of cost that is missing. `code_model_pairs` has (code, model name) tuples."""
    causes_by_cost: dict[str, list[str]] = {}
    for code, model_name in code_model_pairs:
        cost, cause = _MISSING_COST_PHRASES[code]
        causes_by_cost.setdefault(cost, []).append(cause.format(model=model_name))
    return " ".join(
        f"{cost} not measured: {'; '.join(dict.fromkeys(causes))}." for cost, causes in causes_by_cost.items()
    )
