"""The scikit-learn base class of fnd's vectorisers."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin

from fnd.config import merge_tables, translate_validation_errors, unflatten_keys
from fnd.errors import InputError
from fnd.features.config import Features


class TextVectorizer(TransformerMixin, BaseEstimator):
    """Exposes the fields of `features` as parameters, such as `features__ngrams` or `features__cleaning__stem`."""

    features: Features

    def fit(self, texts: Iterable[str], y: Any = None) -> Self:
        """Fit to `texts`. `y` is ignored."""
        self.fit_transform(texts)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        feature_parameters = self.features.model_dump() if deep else {}
        feature_parameters |= {
            f"cleaning__{key}": value for key, value in feature_parameters.pop("cleaning", {}).items()
        }
        return dict(super().get_params(deep)) | {f"features__{key}": value for key, value in feature_parameters.items()}

    def set_params(self, **parameters: Any) -> Self:
        nested_parameters = {key: value for key, value in parameters.items() if key.startswith("features__")}
        super().set_params(**{key: value for key, value in parameters.items() if key not in nested_parameters})
        if nested_parameters:
            with translate_validation_errors("Invalid features"):
                overrides = unflatten_keys(nested_parameters, "__")["features"]
                self.features = Features(**merge_tables(self.features.model_dump(), overrides))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def convert_to_text_sequence(texts: Iterable[str]) -> Sequence[str]:
    """Return `texts` as a sequence.

    Raises:
        InputError: `texts` is a string or a table, whose iteration would yield characters or columns.
    """
    if isinstance(texts, str) or len(getattr(texts, "shape", (0,))) != 1:
        raise InputError("Give a list or a column of texts, not one string or a table.")
    return texts if isinstance(texts, Sequence) else list(texts)
