"""The names of the built-in classifiers and encoders."""

import pkgutil
from dataclasses import dataclass, field
from typing import Any

FULL_TOKEN_COUNT = 512
FULL_EPOCH_COUNT = 3
MAJORITY_BASELINE, STRONG_BASELINE = "majority", "chars+linear-svc"

_BOUNDED_PAC_PARAMETERS = {
    "loss": "hinge",
    "penalty": None,
    "learning_rate": "pa1",
    "eta0": 1.0,
}  # eta0 is the bound, C
_UNBOUNDED_PAC_PARAMETERS = _BOUNDED_PAC_PARAMETERS | {"eta0": 1e300}
_PAC_FIELDS: dict[str, Any] = {"accepts_weights": False, "citations": ("crammer2006",)}
_SGD_IMPORT_PATH = "sklearn.linear_model:SGDClassifier"
_LOGREG_C = 10  # at 1, the small values of TF-IDF cause underfitting
_ENSEMBLE_FIELDS: dict[str, Any] = {
    "has_kernel_matrix": True,
    "precision": "fp64 and fp32",
    "benchmark_defaults": {"tfidf": {"logreg__C": _LOGREG_C}},
}


@dataclass(frozen=True)
class Classifier:
    """A scikit-learn estimator, named by its import path so that listing models imports no numerical library.

    Attributes:
        estimator: The import path of a class or a function that returns the estimator.
        solver: A description for `fnd list` and the report.
        parameters: The arguments of `estimator`.
        needs_counts: Whether features must be non-negative.
        has_binary_features: Whether n-gram features default to binary counts, whatever their usual weighting.
        accepts_weights: Whether `sample_weight` weights its loss. In a passive-aggressive classifier it multiplies the
            step that would just correct a row, so a rare class's weight overshoots.
        time_complexity: The seconds of a fit to TF-IDF of 4,000 articles, and the exponent of their growth in rows.
        has_kernel_matrix: Whether memory grows with the square of the rows.
        working_set_fraction: The fraction of a large corpus's rows that the kernel matrix has.
        precision: The floating-point precision of the fit.
        benchmark_defaults: For a kind of features, the parameters that replace library defaults that underperform.
        citations: Keys of the report's references.
    """

    estimator: str
    solver: str
    parameters: dict[str, Any] = field(default_factory=dict)
    needs_counts: bool = False
    has_binary_features: bool = False
    accepts_weights: bool = True
    time_complexity: tuple[float, float] = (0.3, 1.0)
    has_kernel_matrix: bool = False
    working_set_fraction: float = 0.5
    precision: str = "fp64"
    benchmark_defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    citations: tuple[str, ...] = ()

    def create_estimator(self) -> Any:
        """Return a new estimator."""
        return pkgutil.resolve_name(self.estimator)(**self.parameters)


CLASSIFIERS = {
    "svm": Classifier(
        "fnd.models.estimators.svm:KernelSVC",
        "libsvm, precomputed linear kernel",
        {"kernel": "linear"},
        time_complexity=(1.0, 1.7),
        has_kernel_matrix=True,
    ),
    "svm-rbf": Classifier(
        "fnd.models.estimators.svm:KernelSVC",
        "libsvm, precomputed RBF kernel",
        {"kernel": "rbf"},
        time_complexity=(1.0, 2.0),
        has_kernel_matrix=True,
        working_set_fraction=0.66,
    ),
    "linear-svc": Classifier("sklearn.svm:LinearSVC", "liblinear", benchmark_defaults={"counts": {"max_iter": 10_000}}),
    "pac": Classifier(
        _SGD_IMPORT_PATH, "passive-aggressive, bounded update (PA-I)", _BOUNDED_PAC_PARAMETERS, **_PAC_FIELDS
    ),
    "logreg": Classifier(
        "fnd.models.estimators.logistic:Logistic",
        "logistic regression, L-BFGS",
        {"max_iter": 1000},
        time_complexity=(0.8, 1.0),
        benchmark_defaults={"tfidf": {"C": _LOGREG_C}},
    ),
    "nb": Classifier(
        "sklearn.naive_bayes:MultinomialNB",
        "multinomial naive Bayes",
        needs_counts=True,
        benchmark_defaults={"tfidf": {"alpha": 0.01}},
    ),
    "gaussian-nb": Classifier("fnd.models.estimators.naive_bayes:SparseGaussianNB", "Gaussian naive Bayes"),
    "tree": Classifier(
        "sklearn.tree:DecisionTreeClassifier", "decision tree", time_complexity=(26, 1.5), precision="fp32"
    ),
    "forest": Classifier(
        "sklearn.ensemble:RandomForestClassifier",
        "random forest of 100 trees",
        time_complexity=(30, 1.5),
        precision="fp32",
    ),
    "adaboost": Classifier(
        "fnd.models.estimators.boosting:create_adaboost",
        "AdaBoost on 50 stumps",
        time_complexity=(8, 1.0),
        precision="fp32",
    ),
    "mlp": Classifier(
        "fnd.models.estimators.pipelines:create_mlp",
        "MLP of 100 units on at most 5,000 features",
        time_complexity=(6, 1.0),
    ),
    "pca-mlp": Classifier(
        "fnd.models.estimators.pipelines:create_pca_mlp",
        "MLP on principal components of at most 5,000 features",
        time_complexity=(2, 1.0),
    ),
    "tsne-mlp": Classifier(
        "fnd.models.estimators.pipelines:create_tsne_mlp",
        "MLP on a 2D t-SNE (openTSNE) of principal components",
        time_complexity=(10, 1.2),
    ),
    "voting": Classifier(
        "fnd.models.estimators.ensembles:create_voting",
        "vote of logreg, gaussian-nb, tree, forest, adaboost, svm and mlp",
        time_complexity=(75, 1.4),
        **_ENSEMBLE_FIELDS,
    ),
    "stacking": Classifier(
        "fnd.models.estimators.ensembles:create_stacking",
        "logistic regression on the out-of-fold scores of voting's members",
        time_complexity=(210, 1.4),
        **_ENSEMBLE_FIELDS,
    ),
    "pac-unbounded": Classifier(
        _SGD_IMPORT_PATH, "passive-aggressive, unbounded update", _UNBOUNDED_PAC_PARAMETERS, **_PAC_FIELDS
    ),
    "pac-unit": Classifier(
        "fnd.models.estimators.pipelines:create_unit_pac",
        "passive-aggressive on texts of unit length, without intercept",
        _UNBOUNDED_PAC_PARAMETERS,
        **_PAC_FIELDS,
    ),
    "nbsvm": Classifier(
        "fnd.models.estimators.nbsvm:NaiveBayesSVC",
        "NB-SVM, liblinear on log-count ratios, interpolated with naive Bayes",
        needs_counts=True,
        has_binary_features=True,
        time_complexity=(0.6, 1.0),
        citations=("wang2012",),
    ),
}


@dataclass(frozen=True)
class Encoder:
    """A pretrained English encoder. Its shape and its size are used to estimate costs.

    `revision` is the commit of the Hub repository `source` that a run loads by default.
    """

    source: str
    revision: str
    layer_count: int = 12
    hidden_size: int = 768
    parameter_millions: int = 110


ENCODERS = {
    "bert-base": Encoder("google-bert/bert-base-uncased", "86b5e0934494bd15c9632b12f734a8a67f723594"),
    "distilbert": Encoder(
        "distilbert/distilbert-base-uncased",
        "12040accade4e8a0f71eabdb258fecc2e7e948be",
        layer_count=6,
        parameter_millions=67,
    ),
    "roberta-base": Encoder(
        "FacebookAI/roberta-base", "e2da8e2f811d1448a5b465c236feacd80ffbac7b", parameter_millions=125
    ),
    "modernbert": Encoder(
        "answerdotai/ModernBERT-base",
        "8949b909ec900327062f0ebf497f51aef5e6f0c8",
        layer_count=22,
        parameter_millions=150,
    ),
    "bert-tiny": Encoder(
        "google/bert_uncased_L-2_H-128_A-2",
        "30b0a37ccaaa32f332884b96992754e246e48c5f",
        layer_count=2,
        hidden_size=128,
        parameter_millions=4,
    ),
}
