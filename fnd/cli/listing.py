"""`fnd list`."""

from fnd.config import list_builtin_files, read_toml
from fnd.data.catalog import CORPORA
from fnd.data.splits.protocols import PROTOCOLS
from fnd.features.config import FEATURES
from fnd.models.catalog import CLASSIFIERS
from fnd.models.registry import MODEL_FACTORIES


def print_names() -> None:
    """Print every name that the commands take."""
    sections = {
        "Datasets (or a file, a directory or hf:OWNER/NAME)": {
            name: source.description for name, source in CORPORA.items()
        },
        "Models": {
            name: description
            for factory in MODEL_FACTORIES.values()
            for name, description in factory.list_names().items()
        },
        "Features": {name: features.describe() for name, features in FEATURES.items()},
        "Classifiers": {name: classifier.solver for name, classifier in CLASSIFIERS.items()},
        "Protocols": {name: protocol.info.description for name, protocol in PROTOCOLS.items()},
        "Suites": {name: read_toml(path)["description"] for name, path in list_builtin_files("suite").items()},
        "Papers": {name: read_toml(path)["title"] for name, path in list_builtin_files("paper").items()},
    }
    for title, descriptions in sections.items():
        print(title, *(f"  {name:<19} {description}" for name, description in descriptions.items()), "", sep="\n")
