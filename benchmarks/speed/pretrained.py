"""Frozen embeddings and zero-shot models against their reference implementations, in batches on the CPU.

Every implementation gets raw texts, the same weights and the same floating-point type. Loading is not timed.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched, product

import numpy as np
from harness import Comparison, Timing, load_fair_split, require_agreement, time_call

from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.models.catalog import FULL_TOKEN_COUNT
from fnd.models.embedding.factory import SENTENCE_ENCODERS
from fnd.models.factory import ModelContext
from fnd.models.spec import ModelSpec
from fnd.models.zero_shot.config import LABEL_FIELD, LABELS_FIELD, TEXT_FIELD, LlmConfig, NliConfig

_MINILM = SENTENCE_ENCODERS["minilm"]
_NLI_SOURCE, _LLM_SOURCE = "facebook/bart-large-mnli", "google/flan-t5-base"
_PEER_BATCH_SIZE = 8  # sequences in a forward pass
_TARGET_SPEEDUP = 1.5
_SORTED_SUFFIX = ", sorted by length for the peer"

type Workloads = dict[str, list[str]]
type ScoreFunction = Callable[[Sequence[str]], np.ndarray]


def create_embedding_comparison() -> Comparison:
    """Compare `minilm` with sentence-transformers, which sorts texts by length itself."""
    workloads = _load_workloads("MiniLM embeddings", 256, 32)
    return _create_comparison(workloads, "minilm+logreg", {"sentence-transformers": _load_sentence_transformer})


def create_nli_comparison() -> Comparison:
    """Compare `nli:` with transformers' zero-shot pipeline."""
    workloads = _load_workloads("Zero-shot BART-large", 6, 1)
    return _create_comparison(workloads, f"nli:{_NLI_SOURCE}", {"pipeline": _load_pipeline}, has_sorted_row=True)


def create_llm_comparison() -> Comparison:
    """Compare `llm:` with the unmodified model's first-token logits, and its loss for each pair of a text and a label.

    The loss is the general method. The logits suffice for labels of one token, and need one forward pass per text.
    """
    workloads = _load_workloads("Zero-shot Flan-T5-base", 12, 1)
    peer_loaders = {
        "transformers, first-token logits": partial(_load_language_model, _compute_first_token_logits),
        "transformers, loss per label": partial(_load_language_model, _compute_negative_losses),
    }
    return _create_comparison(workloads, f"llm:{_LLM_SOURCE}", peer_loaders, has_sorted_row=True)


def _load_workloads(title: str, post_count: int, article_count: int) -> Workloads:
    return {
        f"{title}, {count} {noun if count == 1 else noun + 's'}": load_fair_split(name).test["text"][:count].to_list()
        for name, noun, count in (("constraint", "post", post_count), ("mcintire", "article", article_count))
    }


def _create_comparison(
    workloads: Workloads,
    model_name: str,
    peer_loaders: Mapping[str, Callable[[], ScoreFunction]],
    has_sorted_row: bool = False,
) -> Comparison:
    """With `has_sorted_row`, the posts are also timed in order of length, which spares the peer most padding.

    The target then applies to that row.
    """
    post_workload, posts = next(iter(workloads.items()))
    if has_sorted_row:
        post_workload += _SORTED_SUFFIX
        workloads = workloads | {post_workload: sorted(posts, key=len)}
    return Comparison(
        partial(_time_workloads, partial(_load_fnd_model, model_name), workloads),
        {name: partial(_time_workloads, load_peer, workloads) for name, load_peer in peer_loaders.items()},
        _check_agreement,
        {(post_workload, name): _TARGET_SPEEDUP for name in peer_loaders},
        retains_freed_memory=True,
    )


def _time_workloads(load_function: Callable[[], ScoreFunction], workloads: Workloads) -> Timing:
    compute_outputs = load_function()
    compute_outputs(["The council met on Tuesday."])
    results = {name: time_call(partial(compute_outputs, texts)) for name, texts in workloads.items()}
    outputs = np.concatenate([output for _, output in results.values()])
    return Timing({name: seconds for name, (seconds, _) in results.items()}, (outputs, str(_select_dtype())))


def _check_agreement(output: tuple[np.ndarray, str], peer_output: tuple[np.ndarray, str], peer_name: str) -> str:
    difference = np.abs(output[0] - peer_output[0]).max()
    tolerance = 1e-4 if output[1] == "torch.float32" else 0.1
    return require_agreement(difference < tolerance, f"outputs within {difference:.0e}")


def _select_dtype():
    import torch

    from fnd.models.transformer.devices import select_dtype

    return select_dtype(torch.device("cpu"))


def _load_fnd_model(model_name: str) -> ScoreFunction:
    spec = ModelSpec.model_validate(model_name)
    spec = spec.model_copy(update={"revision": spec.factory.resolve_revision(spec)})
    model = spec.factory.create_model(spec, ModelContext())
    return model.encoder.embed_texts if spec.family == "embedding" else lambda texts: model.predict(texts).scores


def _load_sentence_transformer() -> ScoreFunction:
    from sentence_transformers import SentenceTransformer
    from transformers import logging

    logging.disable_progress_bar()
    # fnd's process ran first, so the files are in the cache.
    options = {"revision": _MINILM.revision, "local_files_only": True, "model_kwargs": {"dtype": _select_dtype()}}
    return SentenceTransformer(_MINILM.source, device="cpu", **options).encode


def _load_pretrained(source: str, auto_class):
    from transformers import AutoTokenizer, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    tokenizer = AutoTokenizer.from_pretrained(source, model_max_length=FULL_TOKEN_COUNT, local_files_only=True)
    return tokenizer, auto_class.from_pretrained(source, dtype=_select_dtype(), local_files_only=True)


def _load_pipeline() -> ScoreFunction:
    from transformers import AutoModelForSequenceClassification, pipeline

    tokenizer, module = _load_pretrained(_NLI_SOURCE, AutoModelForSequenceClassification)
    classify_texts = pipeline("zero-shot-classification", model=module, tokenizer=tokenizer, device="cpu")
    names, template = list(FAKE_NEWS_LABELS.names), NliConfig().prompt.replace(LABEL_FIELD, "{}")

    def compute_probabilities(texts: Sequence[str]) -> np.ndarray:
        outputs = classify_texts(list(texts), names, hypothesis_template=template, batch_size=_PEER_BATCH_SIZE)
        return np.array([[output["scores"][output["labels"].index(name)] for name in names] for output in outputs])

    return compute_probabilities


def _load_language_model(compute_logits: Callable) -> ScoreFunction:
    import torch
    from transformers import AutoModelForSeq2SeqLM

    tokenizer, module = _load_pretrained(_LLM_SOURCE, AutoModelForSeq2SeqLM)
    names = FAKE_NEWS_LABELS.names
    prefix, _, suffix = LlmConfig().prompt.replace(LABELS_FIELD, " or ".join(names)).partition(TEXT_FIELD)
    suffix_ids = tokenizer.encode(suffix)

    @torch.inference_mode()
    def compute_probabilities(texts: Sequence[str]) -> np.ndarray:
        start_options = {"add_special_tokens": False, "truncation": True}
        starts = tokenizer(
            [prefix + text for text in texts], max_length=FULL_TOKEN_COUNT - len(suffix_ids), **start_options
        )
        prompts = [start + suffix_ids for start in starts["input_ids"]]
        answers = tokenizer(list(names), add_special_tokens=False, return_tensors="pt")["input_ids"]
        return compute_logits(tokenizer, module, prompts, answers).softmax(dim=1).numpy()

    return compute_probabilities


def _compute_first_token_logits(tokenizer, module, prompts: list[list[int]], answers):
    import torch

    rows = []
    for batch in batched(prompts, _PEER_BATCH_SIZE, strict=False):
        inputs = tokenizer.pad({"input_ids": list(batch)}, return_tensors="pt")
        start_ids = torch.full((len(batch), 1), module.config.decoder_start_token_id)
        rows.append(module(**inputs, decoder_input_ids=start_ids, use_cache=False).logits[:, 0, answers[:, 0]].float())
    return torch.cat(rows)


def _compute_negative_losses(tokenizer, module, prompts: list[list[int]], answers):
    import torch

    losses = []
    for batch in batched(product(prompts, answers), _PEER_BATCH_SIZE, strict=False):
        inputs = tokenizer.pad({"input_ids": [prompt for prompt, _ in batch]}, return_tensors="pt")
        labels = torch.stack([answer for _, answer in batch])
        logits = module(**inputs, labels=labels, use_cache=False).logits.float()
        losses.append(torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none").sum(dim=1))
    return -torch.cat(losses).view(len(prompts), -1)
