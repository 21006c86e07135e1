"""Upgrading the skops archives of earlier saved models.

fnd's estimator classes have moved, and scikit-learn 1.10 added fields for categorical features to its trees.
"""

import io
import json
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.tree._tree import NODE_DTYPE

type Node = dict[str, Any]  # of a skops archive's schema

_SCHEMA_FILE = "schema.json"
# The modules that formats 1 and 2 name.
_MOVED_MODULES = {
    "fnd.models.bayes": "fnd.models.estimators.naive_bayes",
    "fnd.models.ensembles": "fnd.models.estimators.ensembles",
    "fnd.models.logistic": "fnd.models.estimators.logistic",
    "fnd.models.pipelines": "fnd.models.estimators.pipelines",
    "fnd.models.svm": "fnd.models.estimators.svm",
}
_TREE_CLASSIFIERS = ("DecisionTreeClassifier", "RandomForestClassifier")
_CATEGORICAL_ATTRIBUTES = ("categorical_features", "is_categorical_", "_categorical_counts", "_preprocessor")
_NONE_NODE = {
    "__class__": "str",
    "__module__": "builtins",
    "__loader__": "JsonNode",
    "content": "null",
    "is_json": True,
}


def migrate_skops_archive(archive: bytes) -> bytes:
    """Return the archive with current module paths and trees, whose features are numeric. skops still validates it."""
    with zipfile.ZipFile(io.BytesIO(archive)) as input_archive:
        schema = json.loads(input_archive.read(_SCHEMA_FILE))
        nodes = list(_iterate_nodes(schema))
        trees = list(filter(_is_legacy_tree, nodes))
        moved_nodes = [node for node in nodes if node["__module__"] in _MOVED_MODULES]
        if not (trees or moved_nodes):
            return archive
        files = {name: input_archive.read(name) for name in input_archive.namelist()}
    for node in moved_nodes:
        node["__module__"] = _MOVED_MODULES[node["__module__"]]
    for tree in trees:
        _upgrade_tree(tree, files)
    for node in nodes:
        if trees and node["__loader__"] == "ObjectNode" and node["__class__"] in _TREE_CLASSIFIERS:
            node["content"]["content"] |= dict.fromkeys(_CATEGORICAL_ATTRIBUTES, _NONE_NODE)
            key_types = node["content"]["key_types"]["content"]
            key_types += key_types[:1] * len(_CATEGORICAL_ATTRIBUTES)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as output_archive:
        for name, content in (files | {_SCHEMA_FILE: json.dumps(schema).encode()}).items():
            output_archive.writestr(name, content)
    return buffer.getvalue()


def _iterate_nodes(value: Any) -> Iterator[Node]:
    if isinstance(value, dict):
        if "__loader__" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from _iterate_nodes(child)


def _is_legacy_tree(node: Node) -> bool:
    """Before scikit-learn 1.10, the constructor of `Tree` had three arguments."""
    return node["__loader__"] == "TreeNode" and len(node["__reduce__"]["args"]["content"]) == 3


def _upgrade_tree(tree: Node, files: dict[str, bytes]) -> None:
    arguments, nodes_file = tree["__reduce__"]["args"]["content"], tree["content"]["content"]["nodes"]["file"]
    legacy_records = np.load(io.BytesIO(files[nodes_file]))
    records = np.zeros(len(legacy_records), NODE_DTYPE)
    records[list(legacy_records.dtype.names)] = legacy_records
    records["split_kind"] = np.where(legacy_records["left_child"] < 0, -1, 0)  # a leaf, or a numeric split
    files[nodes_file] = _serialize_array(records)

    feature_count = int(arguments[0]["content"])
    file_name = f"numeric-{feature_count}.npy"
    if file_name not in files:
        files[file_name] = _serialize_array(np.full(feature_count, -1, np.intp))
    arguments.append(arguments[1] | {"file": file_name, "__id__": file_name})


def _serialize_array(values: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()
