"""Loading a user's code, and hashing it so that an edit changes the cell ID."""

import inspect
import pkgutil
import runpy
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline

from fnd.errors import InputError
from fnd.file_utils import compute_combined_checksum, require_file
from fnd.models.custom.input_type import list_components, needs_features
from fnd.models.custom.protocol import implements_protocol
from fnd.models.factory import CLASSICAL_FAMILY, OTHER_FAMILY
from fnd.models.spec import ModelSpec

_DEFAULT_FEATURES = "tfidf"  # for a classifier that cannot read text


def convert_to_model_table(model: Any) -> Any:
    """Convert a Python object, alone or as the `model` of a table, to a `py:` table. Anything else is returned as is."""
    if isinstance(model, str) or (isinstance(model, dict) and "model" not in model):
        return model
    table = dict(model) if isinstance(model, dict) else {"model": model}
    model_object = table.pop("model")
    class_name = _get_class(model_object[-1] if isinstance(model_object, Pipeline) else model_object).__name__
    features = table.pop("features") if isinstance(table.get("features"), str) else None
    features = features or (_DEFAULT_FEATURES if table.get("features") or _needs_matrix(model_object) else None)
    prefix = f"{features}+" if features else ""
    return {"name": prefix + class_name, "like": f"{prefix}py:{class_name}", "code": model_object} | table


def resolve_model_object(spec: ModelSpec, target: str) -> ModelSpec:
    """Return `spec` with `code`, `digest` and `description` set, and the features and family that `code` implies.

    Args:
        spec: A `py:` model.
        target: `FILE.py:NAME` or `MODULE:NAME`, which is loaded unless `spec.code` is set.

    Raises:
        InputError: The code cannot be loaded or pickled, or does not implement a model interface.
    """
    from datasets.fingerprint import Hasher

    model_object, files = (spec.code, []) if spec.code is not None else _load_target(target)
    if not hasattr(model_object, "fit") or not (implements_protocol(model_object) or hasattr(model_object, "predict")):
        raise InputError(f"{spec.name} needs the methods fit and predict, as in scikit-learn, or fit and scores.")
    if spec.features and implements_protocol(model_object):
        raise InputError(f"{spec.name} has `scores`, so it reads raw text and takes no features.")
    if not spec.features and _needs_matrix(model_object):
        table = spec.model_dump(exclude={"family"}) | {"like": f"{_DEFAULT_FEATURES}+{spec.like}"}
        spec = ModelSpec.model_validate(table)
    try:
        digest = Hasher.hash((model_object, compute_combined_checksum([*files, *_list_source_files(model_object)])))
    except Exception as error:  # pickling may raise any exception type
        raise InputError(
            f"{spec.name} cannot be sent to another process ({error}). Open files and connections in fit."
        ) from error
    has_parameters = hasattr(model_object, "get_params") and not isinstance(model_object, type)
    description = " ".join((repr(model_object) if has_parameters else _get_class(model_object).__name__).split())
    family = CLASSICAL_FAMILY if spec.family == OTHER_FAMILY and not implements_protocol(model_object) else spec.family
    return spec.model_copy(
        update={"code": model_object, "digest": digest, "description": description, "family": family}
    )


def _load_target(target: str) -> tuple[Any, list[Path]]:
    """Return the object and its file, if any. Definitions from a file are pickled to the workers by value."""
    location, _, name = target.rpartition(":")
    if not location:
        raise InputError(f"Write your own model as py:FILE.py:NAME or py:MODULE:NAME, not py:{target}.")
    files = [require_file(location)] if location.endswith(".py") else []
    try:
        namespace = runpy.run_path(str(files[0])) if files else {name: pkgutil.resolve_name(target)}
    except Exception as error:  # user code may raise any exception type
        remedy = f"For a file, write py:{location}.py:{name}." if Path(f"{location}.py").is_file() else "Check it."
        raise InputError(f"py:{target} could not be loaded ({type(error).__name__}: {error}). {remedy}") from error
    if name not in namespace:
        formatted_model_names = ", ".join(key for key, value in namespace.items() if hasattr(value, "fit")) or "nothing"
        raise InputError(
            f"py:{target} could not be loaded: {location} has no {name!r}. With a method fit, it has {formatted_model_names}."
        )
    return namespace[name], files


def _get_class(model_object: Any) -> type:
    return model_object if isinstance(model_object, type) else type(model_object)


def _list_source_files(model_object: Any) -> Iterator[Path]:
    """An importable class or function is pickled by name alone, so its source must be hashed separately."""
    for component in list_components(model_object):
        with suppress(TypeError, OSError):  # built in, or defined in a notebook
            definition = component if inspect.isfunction(component) else _get_class(component)
            if definition.__module__ != "__main__" and (path := Path(inspect.getfile(definition))).is_file():
                yield path


def _needs_matrix(model_object: Any) -> bool:
    return not implements_protocol(model_object) and needs_features(model_object)
