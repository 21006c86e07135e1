"""`fnd.pipeline`: the built-in classical models as scikit-learn estimators."""

import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import fnd
from fnd.models.catalog import CLASSIFIERS


@pytest.mark.parametrize("name", [*(f"tfidf+{name}" for name in CLASSIFIERS), "word2vec+svm-rbf", "chars+pac"])
def test_every_pipeline_is_a_scikit_learn_estimator(small_ensembles, sample_split, name):
    texts = pd.Series(sample_split.train["text"][:60])
    labels = np.array(["real", "fake"])[sample_split.train["label"][:60]]
    assert set(clone(fnd.pipeline(name)).fit(texts, labels).predict(texts)) <= {"real", "fake"}


def test_grid_search_sets_feature_and_classifier_parameters(sample_split):
    grid = {"text__features__ngrams": [(1, 1), (3, 3)], "classifier__kernel": ["linear", "rbf"]}
    search = GridSearchCV(fnd.pipeline("tfidf+svm"), grid, cv=3, error_score="raise")
    search.fit(sample_split.train["text"].to_list(), sample_split.train["label"].to_numpy())
    assert search.best_estimator_["text"].features.ngrams == (1, 1)
    assert len(set(search.cv_results_["mean_test_score"])) > 2


def test_grid_search_sets_c_of_logistic_regression(sample_split):
    search = GridSearchCV(fnd.pipeline("tfidf+logreg"), {"classifier__C": [0.5, 5]}, cv=2, error_score="raise")
    search.fit(sample_split.train["text"].to_list(), sample_split.train["label"].to_numpy())
    assert search.best_estimator_["classifier"].alpha == 1 / search.best_params_["classifier__C"]


def test_pipeline_signature_is_inspectable():
    assert list(inspect.signature(fnd.pipeline).parameters) == ["model", "seed"]
