"""Small encoders, and a batch of token IDs with the unmodified model's output for it."""

import numpy as np
import pytest
import torch
import transformers

from fnd.models.catalog import ENCODERS
from fnd.models.factory import ModelContext
from fnd.models.transformer.backends import BACKENDS, DEFAULT_BACKEND
from fnd.models.transformer.config import FineTuningConfig
from fnd.models.transformer.model import TransformerModel
from fnd.models.transformer.windows import TrainingBatch

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
HAS_FAST_PATH_BY_ARCHITECTURE = {
    "bert": True,
    "roberta": True,
    "xlm-roberta": True,
    "distilbert": True,
    "modernbert": False,
}
PAD_TOKEN_ID = 1
ENCODED_TEXTS = [
    np.random.default_rng(seed).integers(2, 50, length).tolist() for seed, length in enumerate((7, 3, 3, 120, 12))
]
LABELS = np.array([0, 1, 1, 0, 1])
BATCH = TrainingBatch.from_texts(ENCODED_TEXTS, LABELS)


def load_bert_tiny(seed=0, device="cpu", **parameters):
    config, context = FineTuningConfig(**{"max_tokens": 32} | parameters), ModelContext(seed, device=device)
    return TransformerModel.from_pretrained(ENCODERS["bert-tiny"].source, config, context, BACKENDS[DEFAULT_BACKEND])


def create_random_module(architecture):
    """Return a small classifier whose random weights are large enough that texts get different scores."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    token_ids = {f"{name}_token_id": PAD_TOKEN_ID for name in ("pad", "bos", "eos", "cls", "sep")}
    config = transformers.AutoConfig.for_model(
        architecture, intermediate_size=64, initializer_range=0.1, **sizes | token_ids
    )
    return transformers.AutoModelForSequenceClassification.from_config(config).eval()


def compute_reference_logits(module):
    """Run the unmodified model on `ENCODED_TEXTS` as one padded batch."""
    token_id_tensors = list(map(torch.tensor, ENCODED_TEXTS))
    token_ids = torch.nn.utils.rnn.pad_sequence(token_id_tensors, True, PAD_TOKEN_ID).to(module.device)
    return module(input_ids=token_ids, attention_mask=(token_ids != PAD_TOKEN_ID).long()).logits
