"""Zero-shot classification by a language model's likelihood of each class's words."""

from collections.abc import Sequence
from functools import partial
from itertools import permutations

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from fnd.errors import UnavailableError
from fnd.models.transformer.padding import TokenIdSequences
from fnd.models.transformer.serialization import Checkpoint, get_token_limit
from fnd.models.zero_shot.config import LABELS_FIELD, TEXT_FIELD, LlmConfig
from fnd.models.zero_shot.scorer import LabelScorer

_CHAT_DATE = "26 Jul 2024"  # Llama 3.1's default. Llama 3.2's template would state the current date instead.


class LlmScorer(LabelScorer):
    """A class's logit is the sum of the log probabilities of its words' tokens, as the answer to the prompt.

    Answers that differ only in their last token share a forward pass, and all share an encoder's.

    Raises:
        UnavailableError: The tokenizer cannot tell the classes' words apart.
        ValueError: The model does not generate text, or the prompt is too long.
    """

    def __init__(self, checkpoint: Checkpoint, config: LlmConfig, label_words: list[str]) -> None:
        module_config = checkpoint.load_config()
        self.has_encoder = module_config.is_encoder_decoder
        is_masked_model = module_config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        if is_masked_model and not (self.has_encoder or getattr(module_config, "is_decoder", False)):
            raise ValueError(
                f"{checkpoint.source} is an encoder, and llm: needs a model that generates text, such as "
                "google/flan-t5-base."
            )
        auto_class = AutoModelForSeq2SeqLM if self.has_encoder else AutoModelForCausalLM
        super().__init__(checkpoint, checkpoint.load_module(auto_class, "auto"), config, label_words)
        if not self.tokenizer.is_fast:
            raise ValueError(f"llm: needs a tokenizer of the tokenizers library, and {checkpoint.source} has another.")
        self.is_chat = config.chat_template and bool(self.tokenizer.chat_template) and not self.has_encoder
        self.prefix, _, self.suffix = self._render_prompt(config.prompt).partition(TEXT_FIELD)
        self.answers = list(map(self._tokenize_answer, label_words))
        self._check_answers()
        # Each answer but for its last token is the start of one of these inputs.
        starts = {tuple(answer[:-1]) for answer in self.answers}
        self.answer_inputs = sorted(
            list(start) for start in starts if not any(other[: len(start)] == start for other in starts - {start})
        )
        if not self.has_encoder:  # a decoder's positions also hold the answer
            position_count = get_token_limit(self.tokenizer, self.module)
            self.max_tokens = min(self.max_tokens, position_count - max(map(len, self.answer_inputs)))
        self.require_room_for_text(len(self._tokenize_string(self.prefix + self.suffix)))

    def compute_logits(self, texts: Sequence[str]) -> np.ndarray:
        prompts, _ = self._tokenize_prompts(texts)
        return self.map_micro_batches(
            lambda indices: self._compute_log_likelihoods([prompts[index] for index in indices]),
            list(map(len, prompts)),
        )

    def count_truncated_texts(self, texts: Sequence[str]) -> int:
        return self._tokenize_prompts(texts)[1]

    def _render_prompt(self, prompt: str) -> str:
        *first_words, last_words = self.label_words
        prompt = prompt.replace(LABELS_FIELD, f"{', '.join(first_words)} or {last_words}")
        if not self.is_chat:
            return prompt if self.has_encoder else prompt.rstrip(" ")  # a space belongs to the answer's first token
        self.tokenizer.chat_template = self.tokenizer.get_chat_template()  # several would be saved in a subdirectory
        messages = [{"role": "user", "content": prompt}]
        return str(
            self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                date_string=_CHAT_DATE,
            )
        )

    def _tokenize_string(self, string: str) -> list[int]:
        return list(self.tokenizer(string, add_special_tokens=not self.is_chat)["input_ids"])

    def _tokenize_answer(self, words: str) -> list[int]:
        """Return the tokens of `words`, without an end-of-sequence token."""
        if self.has_encoder:
            token_ids = self.tokenizer(text_target=words)["input_ids"]
            return list(token_ids[:-1] if token_ids[-1] == self.tokenizer.eos_token_id else token_ids)
        # A word's tokens depend on what precedes it.
        prompt = f"{self.prefix}a{self.suffix}"
        answer = words if prompt[-1].isspace() or self.is_chat else f" {words}"
        prompt_ids, joined_ids, answer_ids = self.tokenizer(
            [prompt, prompt + answer, answer], add_special_tokens=False
        )["input_ids"]
        return list(joined_ids[len(prompt_ids) :] if joined_ids[: len(prompt_ids)] == prompt_ids else answer_ids)

    def _check_answers(self) -> None:
        remedy = "Set the parameter `label_words` to other words."
        for words, answer in zip(self.label_words, self.answers, strict=True):
            if not answer or self.tokenizer.unk_token_id in answer:
                raise UnavailableError(f"The model's vocabulary cannot spell {words!r}. {remedy}")
        for (words, answer), (other_words, other_answer) in permutations(
            zip(self.label_words, self.answers, strict=True), 2
        ):
            if other_answer[: len(answer)] == answer:
                raise UnavailableError(
                    f"The tokens of {other_words!r} start with those of {words!r}, so it is never likelier. {remedy}"
                )

    def _tokenize_prompts(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Return each text's prompt without the text's last tokens beyond `max_tokens`, and how many lost any."""
        encoding = self.tokenizer(
            [self.prefix + text + self.suffix for text in texts],
            add_special_tokens=not self.is_chat,
            return_attention_mask=False,
            return_token_type_ids=False,
        )
        prompts, truncated_count = encoding["input_ids"], 0
        for index, (text, token_ids) in enumerate(zip(texts, prompts, strict=True)):
            if (excess_count := len(token_ids) - self.max_tokens) > 0:
                text_end, offsets = len(self.prefix) + len(text), encoding.encodings[index].offsets
                # An added special token has the offsets (0, 0).
                suffix_index = 1 + max(position for position, (_, end) in enumerate(offsets) if 0 < end <= text_end)
                prompts[index] = token_ids[: suffix_index - excess_count] + token_ids[suffix_index:]
                truncated_count += 1
        return prompts, truncated_count

    def _compute_log_likelihoods(self, prompts: TokenIdSequences) -> Tensor:
        """Return a row per prompt and a column per answer."""
        if self.has_encoder:
            inputs = self.create_inputs(prompts)
            encoder_outputs = self.device_module.get_encoder()(**inputs)
            compute_logits = partial(self._run_decoder, encoder_outputs, inputs["attention_mask"])
        else:
            compute_logits = partial(self._run_causal_model, prompts)
        columns_by_label = {}
        for answer_input in self.answer_inputs:
            log_probabilities = compute_logits(answer_input).float().log_softmax(dim=-1)
            for label, answer in enumerate(self.answers):
                if answer_input[: len(answer) - 1] == answer[:-1]:
                    columns_by_label[label] = log_probabilities[:, range(len(answer)), answer].sum(dim=1)
        return torch.stack([columns_by_label[label] for label in range(len(self.answers))], dim=1)

    def _run_decoder(self, encoder_outputs: object, attention_mask: Tensor, answer_input: list[int]) -> Tensor:
        """Return the logits of the tokens after each start of `answer_input`, the empty one included."""
        # The last label is shifted out, so its value is arbitrary.
        labels = torch.tensor([[*answer_input, 0]] * len(attention_mask), device=self.device)
        logits: Tensor = self.device_module(
            encoder_outputs=encoder_outputs, attention_mask=attention_mask, labels=labels, use_cache=False
        ).logits
        return logits

    def _run_causal_model(self, prompts: TokenIdSequences, answer_input: list[int]) -> Tensor:
        """Like `_run_decoder`. Padding on the right cannot affect earlier positions."""
        inputs = self.create_inputs([[*prompt, *answer_input] for prompt in prompts])
        width, lengths = inputs["input_ids"].shape[1], [len(prompt) for prompt in prompts]
        logits: Tensor = self.device_module(**inputs, logits_to_keep=width - min(lengths) + 1, use_cache=False).logits
        # The positions count from the end, since a model may ignore `logits_to_keep`.
        positions = torch.tensor(lengths)[:, None] - 1 - width + torch.arange(len(answer_input) + 1)
        return logits[torch.arange(len(prompts))[:, None], positions]
