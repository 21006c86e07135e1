"""A checkpoint directory that was cloned without Git LFS."""

from pathlib import Path

import pytest
from transformers import BertConfig

import fnd
from fnd.models.transformer.loading import load_pretrained_model


@pytest.mark.parametrize("file_name", ["model.safetensors", "pytorch_model.bin"])
def test_git_lfs_pointer_is_named_with_its_remedy(file_name):
    BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1).save_pretrained("checkpoint")
    Path("checkpoint", file_name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1234\n")
    with pytest.raises(fnd.InputError, match=f"{file_name} is a Git LFS pointer.*git lfs pull"):
        load_pretrained_model("checkpoint", 2, needs_new_head=True)
