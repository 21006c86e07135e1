"""Small checkpoints with random weights and a subword tokenizer, for embeddings and zero-shot models."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from fnd.models.factory import ModelContext
from fnd.models.spec import ModelSpec

TEXTS = [
    "The council met on Tuesday and voted to repair the old bridge.",
    "SHOCKING secret!",
    "A {text} with </s> and {braces}",
    "The council met.",
    "The old bridge over the river is fake news. " * 30,
]
_SPECIAL_TOKENS = ["<s>", "<pad>", "</s>"]
_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
_SIZES_BY_ARCHITECTURE = {
    "bart": {
        "d_model": 16,
        "init_std": 0.3,
        **{f"{stack}_{key}": 2 for stack in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")},
    },
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 1},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 96},
    "convbert": _SIZES | {"embedding_size": 16},
}


@cache
def _train_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=_SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([*TEXTS, "Text: Is this news real or fake? Answer This is"], trainer)
    return tokenizer.to_str()


def save_random_checkpoint(directory, architecture, auto_class, chat_template=None, **config_overrides):
    """Save and return a network of `auto_class` and its tokenizer, which reads at most 96 tokens."""
    is_decoder, backend_tokenizer = architecture in ("gpt2", "llama"), Tokenizer.from_str(_train_tokenizer())
    template = {"gpt2": "$A", "llama": "<s> $A", "t5": "$A </s>"}.get(architecture, "<s> $A </s>")
    backend_tokenizer.post_processor = processors.TemplateProcessing(
        template, f"{template} $B:1 </s>:1", [("<s>", 0), ("</s>", 2)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend_tokenizer,
        eos_token="</s>",
        pad_token=None if is_decoder else "<pad>",
        model_max_length=96,
        model_input_names=["input_ids", *(["token_type_ids"] if architecture == "bert" else []), "attention_mask"],
        chat_template=chat_template,
    )
    tokenizer.save_pretrained(directory)
    token_ids = {"bos_token_id": 0, "pad_token_id": tokenizer.pad_token_id, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(
        architecture,
        **{"vocab_size": len(tokenizer), "initializer_range": 0.3}
        | token_ids
        | _SIZES_BY_ARCHITECTURE.get(architecture, _SIZES)
        | config_overrides,
    )
    torch.manual_seed(0)
    module = auto_class.from_config(config).eval()
    module.save_pretrained(directory)
    return module, tokenizer


def create_model(name, context=ModelContext(), **parameters):  # noqa: B008 (the context is immutable)
    spec = ModelSpec.model_validate({"name": name, "parameters": parameters})
    return spec.factory.create_model(spec, context)
