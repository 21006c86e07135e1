"""The train rows that a classifier needs, against what scikit-learn accepts."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from fnd.models.catalog import CLASSIFIERS
from fnd.models.estimators.row_requirements import compute_row_requirement

pytestmark = pytest.mark.filterwarnings("ignore:The least populated class", "ignore:Number of classes in training fold")


def create_estimator(name):
    estimator = CLASSIFIERS[name].create_estimator()
    if name in ("voting", "stacking"):
        estimator.set_params(forest__n_estimators=1, adaboost__n_estimators=1)
    return estimator


def fit_estimator(name, class_counts):
    labels = np.repeat(range(len(class_counts)), class_counts)
    matrix = csr_array(np.random.default_rng(0).random((len(labels), 3)) + np.eye(3)[labels])
    create_estimator(name).fit(matrix, labels)


@pytest.mark.parametrize(
    ("name", "other_counts"), [("mlp", [30]), ("voting", [30]), ("stacking", [30]), ("stacking", [15, 15])]
)
def test_class_row_count_is_the_smallest_that_fits(name, other_counts):
    row_count = compute_row_requirement(create_estimator(name), len(other_counts) + 1).class_row_count
    fit_estimator(name, [*other_counts, row_count])
    with pytest.raises(ValueError, match="class"):
        fit_estimator(name, [*other_counts, row_count - 1])


@pytest.mark.parametrize("name", ["mlp", "stacking"])
def test_total_row_count_is_the_smallest_that_fits(name):
    row_count = compute_row_requirement(create_estimator(name), 2).total_row_count
    fit_estimator(name, [row_count - 5, 5])
    with pytest.raises(ValueError, match="test_size"):
        fit_estimator(name, [row_count - 6, 5])
