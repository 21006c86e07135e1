"""A zero-shot classifier as a model. It never reads the train rows."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from fnd.models.base import Examples, FitContext, FitResult, InferenceVariant, Model, Predictions
from fnd.models.decision import tune_decision_rule
from fnd.models.transformer.devices import PRECISION_NAMES_BY_DTYPE
from fnd.models.transformer.serialization import compute_tokenizer_bytes, save_checkpoint
from fnd.models.zero_shot.config import ZeroShotConfig
from fnd.models.zero_shot.scorer import LabelScorer

_OFFSETS_FILE = "offsets.txt"  # fixed by the saved-model format
_TOKENIZATION_BATCH_SIZE = 512  # bounds the memory of the tokenizer's output
_BACKEND = "torch, padded batches"


class ZeroShotModel(Model):
    """Its scores are the softmax of the scorer's logits plus `offsets`, one per class, which `fit` may tune."""

    def __init__(self, scorer: LabelScorer, config: ZeroShotConfig, device: str) -> None:
        self.scorer, self.config, self.offsets = scorer, config, np.zeros(len(scorer.label_words))
        self._valid_logits: tuple[Sequence[str], np.ndarray] | None = None
        scorer.compile_for_device(device)

    def load_offsets(self, directory: Path) -> None:
        """Restore the `offsets` that `save` wrote to `directory`."""
        self.offsets = np.loadtxt(directory / _OFFSETS_FILE)

    def fit(self, train: Examples, valid: Examples, context: FitContext) -> FitResult:
        if self.config.tune_threshold and len(np.unique(valid.labels)) > 1:
            logits = self._compute_logits(valid.texts)
            predictions = Predictions.from_scores(log_softmax(logits, axis=1))
            rule = tune_decision_rule(context.label_schema, context.metric, valid.labels, predictions)
            self.offsets, self._valid_logits = np.array(rule.offsets), (valid.texts, logits)
        return FitResult(_BACKEND, PRECISION_NAMES_BY_DTYPE[self.scorer.dtype])

    def predict(self, texts: Sequence[str]) -> Predictions:
        # The runner predicts the validation rows directly after `fit`, which has scored them.
        valid_logits, self._valid_logits = self._valid_logits, None
        logits = valid_logits[1] if valid_logits and valid_logits[0] is texts else self._compute_logits(texts)
        return Predictions.from_scores(softmax(logits + self.offsets, axis=1))

    def list_inference_variants(self) -> Iterator[InferenceVariant]:
        for device in dict.fromkeys((self.scorer.device.type, "cpu")):
            if device != self.scorer.device.type:
                self.scorer.compile_for_device(device)
            yield InferenceVariant(self.predict, device, PRECISION_NAMES_BY_DTYPE[self.scorer.dtype], backend=_BACKEND)

    def save(self, directory: Path) -> None:
        save_checkpoint(self.scorer.tokenizer, self.scorer.module, directory)
        np.savetxt(directory / _OFFSETS_FILE, self.offsets)

    def get_size_bytes(self) -> int:
        weight_bytes = sum(int(weight.nbytes) for weight in self.scorer.module.parameters())
        return weight_bytes + compute_tokenizer_bytes(self.scorer.tokenizer)

    def get_details(self) -> dict[str, Any]:
        scorer = self.scorer
        return {
            "zero_shot": {
                "label_words": scorer.label_words,
                "max_tokens": scorer.max_tokens,
                "offsets": self.offsets.tolist(),
            }
        }

    def compute_truncated_fraction(self, texts: Sequence[str]) -> float:
        batches = batched(texts, _TOKENIZATION_BATCH_SIZE, strict=False)
        return sum(map(self.scorer.count_truncated_texts, batches)) / len(texts)

    def _compute_logits(self, texts: Sequence[str]) -> np.ndarray:
        batches = batched(texts, _TOKENIZATION_BATCH_SIZE, strict=False)
        return np.concatenate(list(map(self.scorer.compute_logits, batches)))
