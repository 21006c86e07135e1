"""A classical model on disk: safetensors for arrays, JSON for the vocabulary and skops for non-linear classifiers.

Loading instantiates only the types in `_TRUSTED_TYPES`, and runs no code from the directory.
"""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from fnd.features.config import Cleaning, Features
from fnd.features.joined import JoinedVectorizer
from fnd.features.tokenization import Vocabulary
from fnd.models.estimators.construction import LinearWeights, build_vectorizer, get_linear_weights

# File names, JSON keys and array names are fixed by the saved-model format.
_VOCABULARY_FILE = "words.json"
_ARRAYS_FILE = "arrays.safetensors"
_CLASSIFIER_FILE = "classifier.skops"
_CHARACTER_PREFIX = "characters_"  # of the file and the arrays of a joined vectoriser's second part
_VECTORIZER_ARRAY_NAMES = ("idf_", "columns_", "vectors_")
_TRUSTED_TYPES = [
    "fnd.models.estimators.svm.KernelSVC",
    "fnd.models.estimators.svm._Expansion",
    "fnd.models.estimators.svm._Kernel",
    "fnd.models.estimators.pipelines.CommonestColumns",
    "fnd.models.estimators.pipelines.Components",
    "fnd.models.estimators.pipelines.Embedding",
    "fnd.models.estimators.pipelines.Perceptron",
    "fnd.models.estimators.pipelines.WeightedPipeline",
    "fnd.models.estimators.ensembles.Voting",
    "fnd.models.estimators.ensembles.Stacking",
    "fnd.models.estimators.boosting.DecisionStump",
    "fnd.models.estimators.naive_bayes.SparseGaussianNB",
    "fnd.models.estimators.logistic.Logistic",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
    "numpy.dtype",
    "scipy.sparse._csr.csr_array",
]


def save_components(vectorizer: Any, estimator: Any, directory: Path) -> None:
    """Write a fitted vectoriser and classifier into `directory`."""
    arrays = _save_vectorizer(vectorizer, directory) | save_classifier(estimator, directory)
    save_file({name: np.ascontiguousarray(values) for name, values in arrays.items()}, directory / _ARRAYS_FILE)


def load_components(directory: Path) -> tuple[Any, Any]:
    """Return the vectoriser and the classifier that `save_components` wrote, in this or an earlier format."""
    arrays = load_file(directory / _ARRAYS_FILE)
    return _load_vectorizer(directory, arrays), load_classifier(directory, arrays)


def load_classifier(directory: Path, arrays: dict[str, np.ndarray]) -> Any:
    """Return the classifier that `save_classifier` wrote to `directory` or returned as `arrays`."""
    if "weights" in arrays:
        return LinearWeights(arrays["weights"], arrays["intercept"])
    from skops.io import loads

    from fnd.models.classical.skops_migrations import migrate_skops_archive

    return loads(migrate_skops_archive((directory / _CLASSIFIER_FILE).read_bytes()), trusted=_TRUSTED_TYPES)


def _save_vectorizer(vectorizer: Any, directory: Path) -> dict[str, np.ndarray]:
    if not isinstance(vectorizer, JoinedVectorizer):
        return _save_part(vectorizer, vectorizer.features, directory / _VOCABULARY_FILE)
    character_path = directory / f"{_CHARACTER_PREFIX}{_VOCABULARY_FILE}"
    character_arrays = _save_part(vectorizer.characters_, vectorizer.features, character_path)
    return _save_part(vectorizer.words_, vectorizer.features, directory / _VOCABULARY_FILE) | {
        f"{_CHARACTER_PREFIX}{name}": values for name, values in character_arrays.items()
    }


def _save_part(vectorizer: Any, model_features: Features, vocabulary_path: Path) -> dict[str, np.ndarray]:
    vocabulary = vectorizer.vocabulary_
    content = {
        "cleaning": vocabulary.cleaning.model_dump(),
        "tokens": list(vocabulary.token_ids),
        "chunks": list(vocabulary),
    }
    vocabulary_path.write_text(json.dumps(content | {"features": model_features.model_dump()}), encoding="utf-8")
    return {
        "chunk_tokens": np.frombuffer(b"".join(vocabulary.values()), np.int32),
        "chunk_ends": np.cumsum([len(token_bytes) // 4 for token_bytes in vocabulary.values()], dtype=np.int64),
        **{name: values for name in _VECTORIZER_ARRAY_NAMES if (values := getattr(vectorizer, name, None)) is not None},
        **{f"codes_{ngram_size}": codes for ngram_size, codes in enumerate(getattr(vectorizer, "codes_", ()), 2)},
    }


def _load_vectorizer(directory: Path, arrays: dict[str, np.ndarray]) -> Any:
    content = json.loads((directory / _VOCABULARY_FILE).read_bytes())
    features = Features(**content["features"])  # a grid search may have changed the declared ones
    if not features.with_characters:
        return _load_part(features, content, arrays)
    vectorizer, (word_features, character_features) = JoinedVectorizer(features), features.split_parts()
    vectorizer.words_ = _load_part(word_features, content, arrays)
    vectorizer.characters_ = _load_part(
        character_features,
        json.loads((directory / f"{_CHARACTER_PREFIX}{_VOCABULARY_FILE}").read_bytes()),
        {name.removeprefix(_CHARACTER_PREFIX): arrays[name] for name in arrays if name.startswith(_CHARACTER_PREFIX)},
    )
    return vectorizer


def _load_part(features: Features, content: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    vectorizer = build_vectorizer(features, seed=0)
    vocabulary = vectorizer.vocabulary_ = Vocabulary(Cleaning(**content["cleaning"]))
    vocabulary.token_ids = {token: token_id for token_id, token in enumerate(content["tokens"])}
    token_bytes, end_offsets = arrays["chunk_tokens"].tobytes(), (4 * arrays["chunk_ends"]).tolist()
    chunk_tokens = (token_bytes[start:end] for start, end in pairwise([0, *end_offsets]))
    vocabulary.update(zip(content["chunks"], chunk_tokens, strict=True))
    vocabulary.freeze()
    for name in _VECTORIZER_ARRAY_NAMES:
        setattr(vectorizer, name, arrays.get(name))
    if features.kind != "word2vec":
        vectorizer.codes_ = [arrays[f"codes_{ngram_size}"] for ngram_size in range(2, features.ngrams[1] + 1)]
        vectorizer.column_count_ = vectorizer.count_columns()
    return vectorizer


def save_classifier(classifier: Any, directory: Path) -> dict[str, np.ndarray]:
    """Return a linear classifier's arrays, which are independent of scikit-learn's version. Write others with skops."""
    if parameters := get_linear_weights(classifier):
        return dict(zip(("weights", "intercept"), parameters, strict=True))
    from skops.io import dump

    dump(classifier, directory / _CLASSIFIER_FILE)
    return {}
