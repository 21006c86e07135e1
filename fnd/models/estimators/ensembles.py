"""Ensembles of seven classifiers on the same features."""

from typing import Any

import numpy as np
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from fnd.models.catalog import CLASSIFIERS
from fnd.models.estimators.pipelines import WeightedPipeline

_MEMBER_NAMES = ("logreg", "gaussian-nb", "tree", "forest", "adaboost", "svm", "mlp")


class Voting(VotingClassifier):
    """Each member has one vote, and a class's score is its fraction of the votes."""

    def decision_function(self, X: Any) -> np.ndarray:
        vote_fractions = np.eye(len(self.classes_))[self.transform(X)].mean(axis=1)
        return vote_fractions[:, 1] - vote_fractions[:, 0] if len(self.classes_) == 2 else vote_fractions

    @property
    def member_weights_(self) -> dict[str, float]:
        """The weight of each member's vote. The weights sum to 1."""
        return {name: 1 / len(self.estimators) for name, _ in self.estimators}


class Stacking(StackingClassifier):
    """Logistic regression on the members' standardised out-of-fold scores."""

    @property
    def member_weights_(self) -> dict[str, float]:
        """Each member's fraction of the final estimator's absolute weights."""
        weights = np.abs(self.final_estimator_[-1].coef_).sum(axis=0).reshape(len(self.estimators), -1).sum(axis=1)
        return {name: float(weight / weights.sum()) for (name, _), weight in zip(self.estimators, weights, strict=True)}


def _create_members() -> list[tuple[str, Any]]:
    return [(name, CLASSIFIERS[name].create_estimator()) for name in _MEMBER_NAMES]


def create_voting() -> Voting:
    """Return the majority vote. `n_jobs=1`, because libsvm's global random state makes threads non-deterministic."""
    return Voting(_create_members(), n_jobs=1)


def create_stacking() -> Stacking:
    """Return the stacked ensemble, with three folds. `n_jobs=1`, as in `create_voting`."""
    final_steps = [("standardscaler", StandardScaler()), ("logisticregression", LogisticRegression())]
    return Stacking(_create_members(), WeightedPipeline(final_steps), cv=3, n_jobs=1)
