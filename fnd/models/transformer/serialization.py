"""Reading and writing a checkpoint of any architecture, without running code from it."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import transformers
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import cached_file

from fnd.models.transformer.loading import get_position_count, prepare_loading, translate_load_errors

_UNLIMITED_TOKEN_COUNT = 2**20  # transformers' value for no limit overflows in the tokenizers library
# These keys of config.json would make transformers fetch and run code, or read files that have no checksum.
_UNSAFE_CONFIG_KEY_PATTERN = re.compile(
    "implementation|quantization|auto_map|transformers_weights|kernels|configuration_files"
)


@dataclass(frozen=True)
class Checkpoint:
    """A Hub model at `revision`, or a directory. `is_saved_model` marks the output of `save_checkpoint`.

    Its methods raise `UnavailableError` if another machine could load it, and otherwise `ValueError`.
    """

    source: str
    revision: str | None = None
    is_saved_model: bool = False

    @classmethod
    def open_saved_model(cls, directory: Path) -> Self:
        """Open the output of `save_checkpoint`. Raises `ValueError` if its `config.json` could run code."""
        require_safe_config(directory)
        return cls(str(directory.resolve()), is_saved_model=True)

    def load_config(self) -> Any:
        """Return the architecture's configuration."""
        return self._call_loader(AutoConfig.from_pretrained)

    def load_tokenizer(self) -> Any:
        """Return the tokenizer."""
        tokenizer = self._call_loader(AutoTokenizer.from_pretrained)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers falls back to an empty tokenizer
            raise ValueError(f"{self.source} has no tokenizer. Save it there with tokenizer.save_pretrained.")
        return tokenizer

    def load_module(self, auto_class: Any, dtype: Any) -> Any:
        """Return the network as an instance of `auto_class`, in evaluation mode.

        Raises:
            ValueError: The checkpoint lacks weights that `auto_class` needs, which would stay random.
        """
        module, loading_info = self._call_loader(
            auto_class.from_pretrained,
            dtype=dtype,
            output_loading_info=True,
            use_safetensors=self.is_saved_model or None,
        )
        # A bare encoder's hidden states do not depend on its pooler.
        is_bare_encoder = module.base_model is module
        if missing_names := [
            name for name in loading_info["missing_keys"] if not (is_bare_encoder and name.startswith("pooler."))
        ]:
            raise ValueError(
                f"{self.source} has no weights for {min(missing_names)} of {type(module).__name__}. "
                "Choose a model that was trained for this task."
            )
        return module.eval()

    def find_file(self, name: str) -> Path | None:
        """Return the local path of a file of the checkpoint, which is downloaded if needed, or None if there is none."""
        path = self._call_loader(cached_file, filename=name, _raise_exceptions_for_missing_entries=False)
        return Path(path) if path else None

    def _call_loader(self, load: Any, **options: Any) -> Any:
        with translate_load_errors(self.source, self.revision):
            return load(str(Path(self.source).expanduser()), **self._loading_options | options)

    @cached_property
    def _loading_options(self) -> dict[str, Any]:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        return prepare_loading(self.source, self.revision)


def require_safe_config(directory: Path) -> None:
    """Raise `ValueError` if the `config.json` in `directory` has a setting that could run code."""
    config_json = json.loads((directory / "config.json").read_bytes())
    if unsafe_keys := list(filter(_UNSAFE_CONFIG_KEY_PATTERN.search, config_json)):
        raise ValueError(f"config.json has the setting {unsafe_keys[0]}")


def save_checkpoint(tokenizer: Any, module: Any, directory: Path) -> None:
    """Write the files of `save_pretrained`, without the settings that `require_safe_config` rejects."""
    module.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    config_json = json.loads((directory / "config.json").read_bytes())
    config_json = {key: value for key, value in config_json.items() if not _UNSAFE_CONFIG_KEY_PATTERN.search(key)}
    (directory / "config.json").write_text(json.dumps(config_json, indent=2) + "\n", encoding="utf-8")


def compute_tokenizer_bytes(tokenizer: Any) -> int:
    """Return the size of a serialised tokenizer."""
    fast_tokenizer = getattr(tokenizer, "backend_tokenizer", None)
    return len((fast_tokenizer.to_str() if fast_tokenizer else " ".join(tokenizer.get_vocab())).encode())


def get_token_limit(tokenizer: Any, module: Any) -> int:
    """Return the longest input that both the tokenizer and the position embeddings allow."""
    return int(min(tokenizer.model_max_length, get_position_count(module, _UNLIMITED_TOKEN_COUNT)))
