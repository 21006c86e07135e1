"""Evaluates claims on how a classifier's training time grows with the number of train rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from fnd.analysis.claims.base import ClaimResult, PaperResults, RecipeResult
from fnd.analysis.claims.measurements import evaluate_measurement_claims
from fnd.experiments.claims import ScalingClaim
from fnd.metrics.statistics import ALPHA, Interval
from fnd.storage.claim_measurements import ScalingMeasurement

MIN_FIT_SECONDS = 0.01  # a shorter fit is dominated by constant overhead, which would lower the exponent

_MIN_SIZE_COUNT = 3  # a line through fewer points has no interval
_GROWTH_NAMES = {1.0: "linear time", 2.0: "quadratic time", 3.0: "cubic time"}


def evaluate_scaling(results: PaperResults) -> Iterator[ClaimResult]:
    """Yield a result for each model of the paper's scaling claims."""

    def create_template(claim: ScalingClaim, model_name: str) -> ClaimResult:
        growth = _GROWTH_NAMES.get(claim.exponent, f"time of exponent {claim.exponent:g}")
        description = f"{model_name} trains in {growth}"
        return ClaimResult.create_not_run(results.paper, "scaling", description, f"{claim.exponent:g}", claim.place)

    def decide_claim(claim: ScalingClaim, result: RecipeResult, template: ClaimResult) -> ClaimResult:
        return decide_scaling(claim, results.require_measurement(claim, result, ScalingMeasurement), template)

    return evaluate_measurement_claims(results, results.paper.scaling, create_template, decide_claim)


def fit_exponent(row_counts: Sequence[int], cpu_seconds: Sequence[float]) -> Interval:
    """Return the least-squares slope of log time on log rows, with its t interval.

    There is one time per size, so the residuals include both timing noise and any departure from a power law.
    """
    line = stats.linregress(np.log(row_counts), np.log(cpu_seconds))
    slope, half_width = float(line.slope), float(stats.t.ppf(1 - ALPHA / 2, len(row_counts) - 2) * line.stderr)
    return Interval(slope, slope - half_width, slope + half_width)


def decide_scaling(claim: ScalingClaim, measurement: ScalingMeasurement, template: ClaimResult) -> ClaimResult:
    """Return `template` with the verdict on whether the fitted exponent is within `claim.tolerance` of the claimed."""
    timings = zip(measurement.row_counts, measurement.cpu_seconds, strict=True)
    usable_timings = [(row_count, seconds) for row_count, seconds in timings if seconds >= MIN_FIT_SECONDS]
    if len(usable_timings) < _MIN_SIZE_COUNT:
        reason = (
            f"An exponent needs {_MIN_SIZE_COUNT} train sizes whose fit takes at least {MIN_FIT_SECONDS} s, and there "
            f"were {len(usable_timings)}. It needs more train rows."
        )
        return replace(template, verdict="inconclusive", reason=reason)
    row_counts, cpu_seconds = zip(*usable_timings, strict=True)
    exponent = fit_exponent(row_counts, cpu_seconds)
    low, high = claim.exponent - claim.tolerance, claim.exponent + claim.tolerance
    if low < exponent.low and exponent.high < high:
        verdict, position = "supported", "inside"
    elif exponent.high < low or exponent.low > high:
        verdict, position = "not supported", "below" if exponent.high < low else "above"
    else:
        verdict, position = "inconclusive", "partly outside"
    return replace(
        template,
        measured=f"{exponent.estimate:.6f}",
        shown=f"exponent {exponent.estimate:.2f}",
        low=exponent.low,
        high=exponent.high,
        verdict=verdict,
        reason=f"From {row_counts[0]:,} to {row_counts[-1]:,} rows, the CPU time of the classifier ({measurement.solver}) "
        f"went from {cpu_seconds[0]:.3g} s to {cpu_seconds[-1]:.3g} s. The exponent's interval lies {position} the "
        f"range {low:g} to {high:g}.",
    )
