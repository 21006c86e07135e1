"""A cascade of two fitted models."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from fnd.metrics.calibration import ScoreType
from fnd.models.base import Examples, FitContext, FitResult, InferenceVariant, Model, Predictions
from fnd.models.cascade.policy import DETAILS_KEY, CascadePolicy, StageOutput, find_escalated_rows, fit_policy
from fnd.models.decision import apply_decision_rule
from fnd.models.factory import ModelContext
from fnd.models.spec import ModelSpec

_POLICY_FILE_NAME = "cascade.json"
_STAGE_DIRECTORY_NAMES = ("first", "second")

type PredictFunction = Callable[[Sequence[str]], Predictions]


class CascadeModel(Model):
    """The first stage reads every text, and the second answers those that `policy` escalates."""

    policy: CascadePolicy
    stage_models: list[Model]

    @classmethod
    def load(cls, directory: Path, stage_specs: Sequence[ModelSpec], context: ModelContext) -> Self:
        """Load the model that `save` wrote to `directory`."""
        model, cpu_context = cls(), replace(context, device="cpu")
        model.policy = CascadePolicy.model_validate_json((directory / _POLICY_FILE_NAME).read_bytes())
        model.stage_models = [
            spec.factory.load_model(spec, directory / name, context if spec.traits.uses_gpu else cpu_context)
            for spec, name in zip(stage_specs, _STAGE_DIRECTORY_NAMES, strict=True)
        ]
        return model

    def fit(self, train: Examples, valid: Examples, context: FitContext) -> FitResult:
        stages = context.stages
        self.stage_models = [stage.model for stage in stages]
        self.policy = fit_policy(
            context.label_schema,
            context.metric,
            valid.labels,
            [stage.valid_predictions for stage in stages],
            [stage.decision_rule for stage in stages],
        )
        results = [stage.fit_result for stage in stages]
        convergence_flags = [result.converged for result in results if result.converged is not None]
        return FitResult(
            backend=", then ".join(stage.fit_result.backend or stage.spec.name for stage in stages),
            precision=results[1].precision,
            converged=all(convergence_flags) if convergence_flags else None,
            step_count=results[1].step_count or results[0].step_count,
            decision_rule=self.policy.decision_rule,
            uses_stage_predictions=True,
        )

    def predict(self, texts: Sequence[str]) -> Predictions:
        """Scores are the calibrated probabilities of the stage that answered."""
        return self._predict_with_stages(self.stage_models[0].predict, self.stage_models[1].predict, texts)

    def list_inference_variants(self) -> Iterator[InferenceVariant]:
        """Yield a variant on the GPU if a stage has one, and then one with both stages on the CPU."""
        iterators = [
            (variant for variant in model.list_inference_variants() if not variant.is_full_length)
            for model in self.stage_models
        ]
        variants = [next(iterator) for iterator in iterators]
        while True:
            device = next((variant.device for variant in variants if variant.device != "cpu"), "cpu")
            # A variant with `compute_scores` gives labels alone, and a cascade needs both.
            predict_first, predict_second = (
                model.predict if variant.compute_scores else variant.predict_labels
                for model, variant in zip(self.stage_models, variants, strict=True)
            )
            yield InferenceVariant(
                partial(self._predict_with_stages, predict_first, predict_second),
                device,
                variants[1].precision,
                backend=variants[1].backend or variants[0].backend,
                needs_full_sample=True,
            )
            next_variants = [
                variant if variant.device == "cpu" else next(iterator, None)
                for variant, iterator in zip(variants, iterators, strict=True)
            ]
            if device == "cpu" or None in next_variants:
                return
            variants = list(filter(None, next_variants))

    def optimize_latency(self) -> None:
        for model in self.stage_models:
            model.optimize_latency()

    def save(self, directory: Path) -> None:
        (directory / _POLICY_FILE_NAME).write_text(self.policy.model_dump_json(indent=1) + "\n", encoding="utf-8")
        for model, name in zip(self.stage_models, _STAGE_DIRECTORY_NAMES, strict=True):
            (directory / name).mkdir()
            model.save(directory / name)

    def get_size_bytes(self) -> int | None:
        first_size, second_size = (model.get_size_bytes() for model in self.stage_models)
        return None if first_size is None or second_size is None else first_size + second_size

    def get_details(self) -> dict[str, Any]:
        return {DETAILS_KEY: self.policy.model_dump()}

    def compute_truncated_fraction(self, texts: Sequence[str]) -> float | None:
        """Return the larger of the stages' fractions, whichever stage answers: it describes their token budget."""
        fractions = (model.compute_truncated_fraction(texts) for model in self.stage_models)
        return max((fraction for fraction in fractions if fraction is not None), default=None)

    def compute_escalated_fraction(self, texts: Sequence[str]) -> float:
        first_output = self._run_stage(0, self.stage_models[0].predict, texts)
        return float(find_escalated_rows(first_output, self.policy.threshold).mean())

    @property
    def score_type(self) -> ScoreType:
        return ScoreType.PROBABILITY

    def _predict_with_stages(
        self, predict_first: PredictFunction, predict_second: PredictFunction, texts: Sequence[str]
    ) -> Predictions:
        output = self._run_stage(0, predict_first, texts)
        labels, probabilities = output.labels.copy(), output.probabilities
        if indices := np.flatnonzero(find_escalated_rows(output, self.policy.threshold)).tolist():
            second_output = self._run_stage(1, predict_second, [texts[index] for index in indices])
            labels[indices], probabilities[indices] = second_output.labels, second_output.probabilities
        return Predictions(labels, probabilities)

    def _run_stage(self, stage_index: int, predict: PredictFunction, texts: Sequence[str]) -> StageOutput:
        rule = self.policy.stage_rules[stage_index]
        predictions = apply_decision_rule(rule if any(rule.offsets) else None, predict(texts))
        return self.policy.calibrate_stage(stage_index, predictions)
