"""Loading a tokenizer and a sequence classifier from the Hub or from a directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants

# Imported eagerly, because the memory of a lazy import would count towards the model's measured memory.
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel, dynamic_module_utils  # noqa: F401

from fnd.errors import UnavailableError
from fnd.file_utils import reject_lfs_pointer
from fnd.models.catalog import FULL_TOKEN_COUNT
from fnd.models.transformer.revisions import create_hub_error, is_hub_model, must_load_from_cache, summarize_error

_LOADED_SUFFIXES = (".safetensors", ".bin", ".json", ".model", ".txt")
_MAX_TIMEOUT_SECONDS = 86_400  # beyond 2**31 ms, the HTTP client raises OverflowError when it connects


def load_pretrained_model(
    source: str, class_count: int, needs_new_head: bool, revision: str | None = None, **options: Any
) -> tuple[Any, Any]:
    """Return the tokenizer and the classifier of `source` at `revision`. No code from the model's repository runs.

    With `needs_new_head`, the output layer is random even if the checkpoint has one, whose labels may be in another
    order or from another task. `options` go to the classifier's `from_pretrained`.
    """
    with translate_load_errors(source, revision):
        common_options = prepare_loading(source, revision)
        module, loading_info = AutoModelForSequenceClassification.from_pretrained(
            source,
            num_labels=class_count,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **common_options | options,
        )
        tokenizer = AutoTokenizer.from_pretrained(source, **common_options)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers falls back to an empty tokenizer
        raise ValueError(f"{source} has no tokenizer. Save it there with tokenizer.save_pretrained.")
    if needs_new_head:
        _reset_output_layer(module, class_count, loading_info["missing_keys"])
    _set_pad_token(module, tokenizer)
    return tokenizer, module.eval()


def load_tokenizer(source: str, revision: str | None) -> Any:
    """Return the tokenizer of `source` at `revision`, without the weights."""
    with translate_load_errors(source, revision):
        return AutoTokenizer.from_pretrained(source, **prepare_loading(source, revision))


def get_position_count(module: Any, max_count: int = FULL_TOKEN_COUNT) -> int:
    """Return the largest `max_tokens`, up to `max_count`, that the position embeddings allow."""
    position_count = getattr(module.config.get_text_config(), "max_position_embeddings", None) or -1
    position_embeddings = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    if (padding_index := getattr(position_embeddings, "padding_idx", None)) is not None:
        position_count -= padding_index + 1  # RoBERTa and its descendants start their position IDs after it
    return min(max_count, position_count) if position_count > 0 else max_count


def prepare_loading(source: str, revision: str | None) -> dict[str, Any]:
    """Configure the libraries, and return the options that every `from_pretrained` gets."""
    dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0  # some loaders drop trust_remote_code, and would ask the user
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"  # for .bin weights, a thread would run during the timed fit
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    return {
        "trust_remote_code": False,
        "revision": revision or "main",
        "local_files_only": is_hub_model(source) and must_load_from_cache(source, revision),
    }


@contextmanager
def translate_load_errors(source: str, revision: str | None) -> Iterator[None]:
    """Replace a library's exception with one that names `source` and the remedy."""
    try:
        yield
    except Exception as error:  # each file format has its own exception type
        # Only after a failure: a checkout may leave the weights of unused formats as pointers.
        if not is_hub_model(source) and not isinstance(error, ImportError):
            for path in sorted(Path(source).expanduser().glob("*")):
                if path.suffix in _LOADED_SUFFIXES and path.is_file():
                    reject_lfs_pointer(path)
        if isinstance(error, OSError | ImportError | ValueError):
            raise _create_load_error(source, revision, error) from error
        raise


def _reset_output_layer(module: Any, class_count: int, missing_keys: set[str]) -> None:
    """Earlier layers of the head, such as a pooler, do not depend on the labels and keep their pretrained weights."""
    *_, (name, layer) = (
        (name, layer)
        for name, layer in module.named_modules()
        if isinstance(layer, torch.nn.Linear) and layer.out_features == class_count
    )
    if f"{name}.weight" not in missing_keys:
        torch.nn.init.normal_(layer.weight, std=0.02)
        if layer.bias is not None:
            torch.nn.init.zeros_(layer.bias)


def _set_pad_token(module: Any, tokenizer: Any) -> None:
    """Decoders often have no pad token, or one outside their vocabulary, but need one to find a text's last token."""
    config = module.config.get_text_config()
    candidates = (getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id)
    token_ids = range(getattr(config, "vocab_size", None) or len(tokenizer))
    config.pad_token_id = module.config.pad_token_id = next(
        (token_id for token_id in candidates if token_id in token_ids), 0
    )


def _create_load_error(source: str, revision: str | None, error: Exception) -> Exception:
    """Return `UnavailableError` if another machine could load the model, and `ValueError` if fnd cannot use it at all."""
    message, prefix = " ".join(str(error).split()), f"{source} could not be loaded."
    details = f"({summarize_error(error)})"
    if "tiktoken" in message:  # transformers tries that format last, after SentencePiece has failed
        if not (find_spec("sentencepiece") and find_spec("google") and find_spec("google.protobuf")):
            return UnavailableError(f"{prefix} Its tokenizer needs `pip install sentencepiece protobuf`.")
        return UnavailableError(
            f"{prefix} Its tokenizer file is not a valid SentencePiece model. Restore the file or, if it is in "
            f"tiktoken's format, run `pip install tiktoken`. {details}"
        )
    if isinstance(error, ImportError):
        return UnavailableError(f"{prefix} Install the package that it needs. ({message[:300]})")
    if "trust_remote_code" in message:
        return ValueError(f"{prefix} It needs code from its repository, which fnd never runs. Choose another model.")
    if isinstance(error, ValueError):
        return ValueError(
            f"{prefix} Choose a model that transformers supports for this task, or upgrade transformers. {details}"
        )
    if is_hub_model(source):
        return create_hub_error(source, revision, error)
    return UnavailableError(
        f"{prefix} Save the model and its tokenizer to that directory with save_pretrained. {details}"
    )
