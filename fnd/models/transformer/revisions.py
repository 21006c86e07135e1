"""Resolving the commit of a model on the Hugging Face Hub, without downloading its files."""

import re
from pathlib import Path

from fnd.errors import UnavailableError

_COMMIT_HASH_PATTERN = re.compile("[0-9a-f]{40}")
_TIMEOUT_SECONDS = 15


def is_hub_model(source: str) -> bool:
    """Tell whether `source` is a Hub ID and not a path. As in transformers, an existing directory takes precedence."""
    is_path = source.startswith((".", "/", "~")) or source.count("/") > 1 or Path(source).is_dir()
    return bool(source) and not is_path


def resolve_commit(repo_id: str, revision: str | None) -> str:
    """Return the commit hash of `revision`: a branch, a tag, a commit hash, or None for the default branch.

    A commit hash needs no request. If the request fails, the local cache is used. A miss raises `UnavailableError`.
    """
    if revision and _COMMIT_HASH_PATTERN.fullmatch(revision):
        return revision
    from huggingface_hub import model_info, resolve_revision

    try:
        # resolve_revision records the commit for offline runs, but has no timeout.
        model_info(repo_id, revision=revision, timeout=_TIMEOUT_SECONDS)
        return resolve_revision(repo_id, revision=revision).resolved
    except Exception as hub_error:  # the client's HTTP library, and so its exception types, depend on its version
        try:
            return resolve_revision(repo_id, revision=revision, local_files_only=True).resolved
        except Exception:
            raise create_hub_error(repo_id, revision, hub_error) from hub_error


def must_load_from_cache(repo_id: str, revision: str | None) -> bool:
    """Tell whether a model is cached and the Hub unreachable. The client would retry each optional file for 23 s."""
    from huggingface_hub import errors, model_info, try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(repo_id, "config.json", revision=revision), str):
        return False
    try:
        model_info(repo_id, revision=revision, timeout=_TIMEOUT_SECONDS)
    except Exception as error:  # as in resolve_commit
        return not isinstance(error, errors.HfHubHTTPError)
    return False


def create_hub_error(repo_id: str, revision: str | None, error: BaseException) -> UnavailableError:
    """Describe a failed Hub request, with the remedy for its cause. transformers wraps the client's errors."""
    from huggingface_hub import errors

    cause = error.__cause__ or error
    cause_types = (type(error), type(cause))
    remedies: dict[type[Exception], str] = {
        errors.GatedRepoError: "It is gated: request access on huggingface.co, and run `hf auth login`.",
        errors.RevisionNotFoundError: "Set `revision` to one of its branches, tags or full commit hashes.",
        errors.RepositoryNotFoundError: "Check its name. If it is private, run `hf auth login`.",
        errors.HFValidationError: "Write OWNER/NAME or a directory after the prefix, as in hf:OWNER/NAME.",
    }
    remedy = next(
        (
            remedy
            for error_type, remedy in remedies.items()
            if any(issubclass(cause_type, error_type) for cause_type in cause_types)
        ),
        "Check its name, and connect to huggingface.co or copy it into the Hugging Face cache.",
    )
    name = f"{repo_id} at revision {revision}" if revision else repo_id
    return UnavailableError(f"{name} could not be loaded. {remedy} ({summarize_error(error)})")


def summarize_error(error: BaseException) -> str:
    """Return the first line of an exception's message, or its type if it has none."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
