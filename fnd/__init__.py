"""Is BERT worth its cost for fake-news detection? A fair benchmark against classical models.

The names in `__all__` are imported on first use, which keeps `fnd --help` fast. `fnd.extensions` has the interfaces
and registries for plug-ins.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fnd.api.audit import audit
    from fnd.api.bench import bench
    from fnd.api.claims import claims
    from fnd.api.export import export, load_split
    from fnd.api.integrations import get_metric_path, pipeline
    from fnd.api.predict import load_model, serve_model
    from fnd.api.report import build_report
    from fnd.api.stream import stream
    from fnd.api.train import train
    from fnd.artifacts.predictor import Predictor
    from fnd.data.reading import Reading
    from fnd.data.repository import load_corpus
    from fnd.errors import InputError
    from fnd.models.base import Examples
    from fnd.models.custom.protocol import CustomModel as Model
    from fnd.storage.run import Run, read_run

__all__ = [
    "Examples",
    "InputError",
    "Model",
    "Predictor",
    "Reading",
    "Run",
    "audit",
    "bench",
    "build_report",
    "claims",
    "export",
    "get_metric_path",
    "load_corpus",
    "load_model",
    "load_split",
    "pipeline",
    "read_run",
    "serve_model",
    "stream",
    "train",
]

_IMPORT_PATHS = {
    "Examples": "fnd.models.base:Examples",
    "InputError": "fnd.errors:InputError",
    "Model": "fnd.models.custom.protocol:CustomModel",
    "Predictor": "fnd.artifacts.predictor:Predictor",
    "Reading": "fnd.data.reading:Reading",
    "Run": "fnd.storage.run:Run",
    "audit": "fnd.api.audit:audit",
    "bench": "fnd.api.bench:bench",
    "build_report": "fnd.api.report:build_report",
    "claims": "fnd.api.claims:claims",
    "export": "fnd.api.export:export",
    "get_metric_path": "fnd.api.integrations:get_metric_path",
    "load_corpus": "fnd.data.repository:load_corpus",
    "load_model": "fnd.api.predict:load_model",
    "load_split": "fnd.api.export:load_split",
    "pipeline": "fnd.api.integrations:pipeline",
    "read_run": "fnd.storage.run:read_run",
    "serve_model": "fnd.api.predict:serve_model",
    "stream": "fnd.api.stream:stream",
    "train": "fnd.api.train:train",
}


def __getattr__(name: str) -> Any:
    if name not in _IMPORT_PATHS:
        raise AttributeError(f"module 'fnd' has no attribute {name!r}")
    return pkgutil.resolve_name(_IMPORT_PATHS[name])


def __dir__() -> list[str]:
    return __all__
