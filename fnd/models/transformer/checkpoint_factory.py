"""The base class of the factories whose models start from a Hub repository or a local checkpoint."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from fnd.errors import InputError
from fnd.models.factory import ModelFactory
from fnd.models.transformer.revisions import is_hub_model, resolve_commit

if TYPE_CHECKING:
    from fnd.models.spec import ModelSpec

_MODULE_FILE_PATTERN = "[0-9]*_*/*"  # sentence-transformers keeps its modules in subdirectories such as `1_Pooling`


class CheckpointFactory(ModelFactory):
    """Pins a model's weights: a Hub repository by its commit, and a directory by the hash of its files."""

    @abstractmethod
    def get_source(self, spec: ModelSpec) -> str:
        """Return the Hub ID or the directory of the pretrained weights."""

    def get_default_revision(self, spec: ModelSpec) -> str | None:
        """Return the commit of a built-in model, or None for the repository's default branch."""
        return None

    def resolve_spec(self, spec: ModelSpec) -> ModelSpec:
        if is_hub_model(source := self.get_source(spec)):
            return spec
        if spec.revision:
            raise InputError(f"{source} is a directory, so it takes no `revision`. Remove that key.")
        return spec.model_copy(update={"digest": _hash_checkpoint(source)})

    def resolve_revision(self, spec: ModelSpec) -> str | None:
        if not is_hub_model(source := self.get_source(spec)):
            return None
        return resolve_commit(source, spec.revision or self.get_default_revision(spec))

    def prepare_process(self, spec: ModelSpec) -> None:
        source = self.get_source(spec)
        # A cluster's worker may lack the directory, or have other weights in it.
        if spec.digest and not (Path(source).expanduser().is_dir() and _hash_checkpoint(source) == spec.digest):
            raise InputError(
                f"This machine has no copy of the directory {source} as the run was planned. Copy it there."
            )

    def format_source(self, spec: ModelSpec) -> str:
        """Return the source with any revision, for a description."""
        return self.get_source(spec) + (f" at revision {spec.revision}" if spec.revision else "")


def _hash_checkpoint(source: str) -> str:
    from fnd.file_utils import compute_combined_checksum, require_file

    directory = require_file(Path(source, "config.json")).parent
    paths = [*directory.iterdir(), *directory.glob(_MODULE_FILE_PATTERN)]
    return compute_combined_checksum(sorted(filter(Path.is_file, paths)))
