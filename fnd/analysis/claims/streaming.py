"""Evaluates claims that a model learns from a stream, without the corpus in memory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fnd.analysis.claims.base import ClaimResult, PaperResults, RecipeResult
from fnd.analysis.claims.comparisons import (
    CLAIM_METRIC,
    check_constant_answers,
    decide_non_inferiority,
    report_accuracy_difference,
)
from fnd.analysis.claims.measurements import evaluate_measurement_claims
from fnd.experiments.claims import StreamingClaim
from fnd.metrics.influence import Influence
from fnd.storage.claim_measurements import StreamingMeasurement


def evaluate_streaming(results: PaperResults) -> Iterator[ClaimResult]:
    """Yield a result for each model of the paper's streaming claims."""

    def create_template(claim: StreamingClaim, model_name: str) -> ClaimResult:
        description = f"{model_name} learns from a stream"
        return ClaimResult.create_not_run(results.paper, "streaming", description, "stated", claim.place)

    decide_claim = partial(_decide_streaming, results)
    return evaluate_measurement_claims(results, results.paper.streaming, create_template, decide_claim)


def _decide_streaming(
    results: PaperResults, claim: StreamingClaim, result: RecipeResult, template: ClaimResult
) -> ClaimResult:
    """Test that the single pass is not inferior to the recipe's fit, and used less memory than its texts take.

    More memory does not refute the claim, because on a small corpus the model's constant size exceeds the texts'.
    """
    measurement = results.require_measurement(claim, result, StreamingMeasurement)
    evaluation, batch_result = result.evaluation, result.model_result
    is_misclassified = np.isin(evaluation.rows["row"], measurement.misclassified_rows)
    accuracy = Influence.from_correctness(~is_misclassified)
    stream_result = replace(batch_result, name=f"{batch_result.name} after one pass", scores={CLAIM_METRIC: accuracy})
    model_results = [batch_result]
    if evaluation.split.label_schema.is_binary:  # otherwise, the misclassified rows do not determine the predictions
        model_results.append(replace(stream_result, predicted=(evaluation.labels ^ is_misclassified)[None]))
    difference = evaluation.compute_difference(stream_result, batch_result, CLAIM_METRIC)
    verdict, accuracy_reason = decide_non_inferiority(difference, claim.margin)
    reason = (
        f"One pass in batches of {measurement.batch_size}, on hashed n-grams, gives an accuracy of {accuracy.mean:.2%}, "
        f"against {batch_result.scores[CLAIM_METRIC].mean:.2%} for the recipe. {accuracy_reason} On "
        f"{measurement.text_mb:,.1f} MB of text, memory rose by {measurement.peak_memory_mb:,.1f} MB, "
        f"{measurement.halfway_memory_mb:,.1f} MB of it in the first half."
    )
    if verdict == "supported" and measurement.peak_memory_mb >= measurement.text_mb:
        verdict = "inconclusive"
        reason += " That is no less than the text, so it takes a larger corpus to show a saving."
    claim_result = report_accuracy_difference(template, evaluation, difference, verdict, reason)
    return check_constant_answers(claim_result, evaluation, model_results)
