"""Zero-shot classification by natural language inference (Yin, Hay and Roth 2019)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from fnd.models.transformer.padding import find_padding_side
from fnd.models.transformer.serialization import Checkpoint
from fnd.models.zero_shot.config import LABEL_FIELD, NliConfig
from fnd.models.zero_shot.scorer import LabelScorer

_PROBE_TEXTS = ("The council met on Tuesday and voted to repair the old bridge.", "The council", "The")


class NliScorer(LabelScorer):
    """A class's logit is that of entailment, with the text as the premise and the class's prompt as the hypothesis.

    Raises:
        ValueError: The model has no entailment label, or the prompt is too long.
    """

    def __init__(self, checkpoint: Checkpoint, config: NliConfig, label_words: list[str]) -> None:
        self.entailment_label = _find_entailment_label(checkpoint)
        module = checkpoint.load_module(AutoModelForSequenceClassification, "float32")
        super().__init__(checkpoint, module, config, label_words)
        module.config.use_cache = False
        self.hypotheses = [config.prompt.replace(LABEL_FIELD, words) for words in label_words]
        hypothesis_token_ids = self.tokenizer(self.hypotheses, add_special_tokens=False)["input_ids"]
        special_token_count = self.tokenizer.num_special_tokens_to_add(pair=True)
        self.require_room_for_text(max(map(len, hypothesis_token_ids)) + special_token_count)
        probe_token_ids = self._tokenize_pairs(_PROBE_TEXTS, self.max_tokens)["input_ids"]
        self._allows_padding = (
            module.config.pad_token_id is not None
            and module.config.pad_token_id == self.tokenizer.pad_token_id
            and find_padding_side(module, probe_token_ids[:: len(label_words)], 0, "right") == "right"
        )

    def compute_logits(self, texts: Sequence[str]) -> np.ndarray:
        encoding = self._tokenize_pairs(texts, self.max_tokens)
        sequences, token_types = encoding["input_ids"], encoding.get("token_type_ids")

        def compute_entailment_logits(indices: list[int]) -> Tensor:
            inputs = self.create_inputs([sequences[index] for index in indices])
            if token_types:
                inputs["token_type_ids"] = self.pad_sequences([token_types[index] for index in indices], 0)
            logits: Tensor = self.device_module(**inputs).logits
            return logits[:, self.entailment_label]

        # The heads of BART and T5 need equal numbers of EOS tokens, which a text may contain.
        eos_token_id = self.tokenizer.eos_token_id
        group_keys = [
            token_ids.count(eos_token_id) if self._allows_padding else index
            for index, token_ids in enumerate(sequences)
        ]
        logits = self.map_micro_batches(compute_entailment_logits, list(map(len, sequences)), group_keys)
        return logits.reshape(len(texts), len(self.hypotheses))

    def count_truncated_texts(self, texts: Sequence[str]) -> int:
        lengths = np.array(list(map(len, self._tokenize_pairs(texts, self.max_tokens + 1)["input_ids"])))
        return int((lengths.reshape(len(texts), -1) > self.max_tokens).any(axis=1).sum())

    def _tokenize_pairs(self, texts: Sequence[str], max_tokens: int) -> Any:
        pairs = [[text, hypothesis] for text in texts for hypothesis in self.hypotheses]
        return self.tokenizer(pairs, truncation="only_first", max_length=max_tokens, return_attention_mask=False)


def _find_entailment_label(checkpoint: Checkpoint) -> int:
    names_by_label = checkpoint.load_config().id2label
    labels = [label for label, name in names_by_label.items() if name.lower().startswith("entail")]
    if len(labels) != 1:
        raise ValueError(
            f"{checkpoint.source} has the labels {', '.join(names_by_label.values())}, and nli: needs one called "
            "entailment. Choose a model that was trained for natural language inference, such as facebook/bart-large-mnli."
        )
    return int(labels[0])
