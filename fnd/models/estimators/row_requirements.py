"""The train rows that a scikit-learn classifier needs, because it splits them again."""

import math
from typing import Any, NamedTuple

from sklearn.ensemble import StackingClassifier
from sklearn.model_selection import check_cv
from sklearn.neural_network import MLPClassifier


class RowRequirement(NamedTuple):
    """The minimum number of train rows of each class, and of all classes together."""

    class_row_count: int
    total_row_count: int


def compute_row_requirement(estimator: Any, class_count: int) -> RowRequirement:
    """Return the rows that the early stopping and the cross-validation of the unfitted `estimator` need."""
    class_row_count = total_row_count = 1
    for component in (estimator, *estimator.get_params().values()):
        if getattr(component, "early_stopping", None) is True and isinstance(component.validation_fraction, float):
            # A stratified split needs two rows of each class. An MLP stratifies only two classes.
            is_stratified = class_count == 2 or not isinstance(component, MLPClassifier)
            class_row_count = max(class_row_count, 2 if is_stratified else 1)
            held_out_row_count = class_count if is_stratified else 2
            total_row_count = max(total_row_count, int((held_out_row_count - 1) / component.validation_fraction) + 1)
    requirement = RowRequirement(class_row_count, total_row_count)
    if not isinstance(estimator, StackingClassifier):
        return requirement
    fold_count = check_cv(estimator.cv).get_n_splits()  # the members are fitted without each fold in turn
    return RowRequirement(*(math.ceil(row_count * fold_count / (fold_count - 1)) for row_count in requirement))
