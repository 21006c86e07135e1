"""Small checkpoints with random weights, saved as transformers saves them."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = ["a", "the", "council", "met", "on", "and", "voted", "to", "repair", "old", "bridge", "over"]
_VOCABULARY = {token: index for index, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", *WORDS])}
_DEFAULT_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
_SIZES_BY_ARCHITECTURE = {
    "bart": {
        "d_model": 16,
        "init_std": 0.2,
        **{f"{stack}_{key}": 2 for stack in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")},
    },
    "canine": _DEFAULT_SIZES | {"num_hash_buckets": 64, "max_position_embeddings": 64},
    "convbert": _DEFAULT_SIZES | {"embedding_size": 16},
    "funnel": {"d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 16, "block_sizes": [1, 1, 1]},
    "xlnet": {"d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 16, "n_layer": 1},
    "deberta-v2": _DEFAULT_SIZES | {"pooler_hidden_size": 16},
}


def save_checkpoint(directory, architecture="bert", padding_side="right", seed=0, **config_overrides):
    """Save and return a classifier and its tokenizer. A decoder's tokenizer has no pad token, and adds no special tokens."""
    is_decoder = architecture in ("gpt2", "llama")
    backend_tokenizer = Tokenizer(models.WordLevel(_VOCABULARY, "<unk>"))
    backend_tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if not is_decoder:
        backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", None, [("<s>", 0), ("</s>", 2)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend_tokenizer,
        eos_token="</s>",
        pad_token=None if is_decoder else "<pad>",
        padding_side=padding_side,
    )
    tokenizer.save_pretrained(directory)
    config_arguments = {"vocab_size": len(_VOCABULARY), "initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 2}
    config_arguments |= (
        {"num_labels": 2, "pad_token_id": tokenizer.pad_token_id}
        | _SIZES_BY_ARCHITECTURE.get(architecture, _DEFAULT_SIZES)
        | config_overrides
    )
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(architecture, **config_arguments)
    module = transformers.AutoModelForSequenceClassification.from_config(config)
    module.save_pretrained(directory)
    return module.eval(), tokenizer
