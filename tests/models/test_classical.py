import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from fnd.errors import InputError
from fnd.features.config import FEATURES
from fnd.features.ngrams import NgramVectorizer
from fnd.metrics.base import compute_positive_scores
from fnd.metrics.calibration import convert_to_probabilities
from fnd.models.base import FitContext, SharedWork
from fnd.models.catalog import CLASSIFIERS
from fnd.models.estimators.construction import compute_class_scores
from fnd.models.estimators.naive_bayes import SparseGaussianNB
from fnd.models.estimators.svm import KernelSVC
from fnd.models.factory import ModelContext
from fnd.models.spec import ModelSpec
from fnd.runner.costs import CostMeter
from fnd.runner.shared_work import SharedDirectory, StoredWork
from fnd.runner.tasks import create_examples

pytestmark = pytest.mark.usefixtures("small_ensembles")


@pytest.fixture(scope="module")
def shared_work(tmp_path_factory):
    """It is shared between tests, as a run shares its directory between jobs."""
    return StoredWork(SharedDirectory(tmp_path_factory.mktemp("work"), is_needed_later=True), CostMeter("cpu"))


def fit_model(name, split, seed=0, shared_work=None):
    spec = ModelSpec.model_validate(name)
    model = spec.factory.create_model(spec, ModelContext(seed))
    model.fit(
        create_examples(split.train), create_examples(split.valid), FitContext(shared_work=shared_work or SharedWork())
    )
    return model


def create_estimator(classifier_name, **parameters):
    spec = ModelSpec.model_validate({"name": f"bow+{classifier_name}", "parameters": parameters})
    return spec.factory.create_estimator(spec, seed=0)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("initial_row_count", [40, 3000])
def test_kernel_svc_matches_scikit_learn_svc(monkeypatch, kernel, class_count, convert_matrix, initial_row_count):
    monkeypatch.setattr("fnd.models.estimators.svm._INITIAL_ROW_COUNT", initial_row_count)
    monkeypatch.setattr("fnd.models.estimators.svm._MAX_FULL_SOLVE_ROW_COUNT", initial_row_count)
    X, y = make_classification(1000, n_informative=8, n_classes=class_count, class_sep=2, random_state=0)
    train_matrix, test_matrix = convert_matrix(X[:700]), convert_matrix(X[700:])
    estimator = KernelSVC(kernel, tol=1e-6).fit(train_matrix, y[:700])
    reference = SVC(kernel=kernel, tol=1e-6, break_ties=True).fit(X[:700], y[:700])
    np.testing.assert_allclose(
        estimator.decision_function(test_matrix), reference.decision_function(X[700:]), atol=2e-3
    )
    np.testing.assert_array_equal(estimator.predict(test_matrix), reference.predict(X[700:]))


@pytest.mark.parametrize("name", ["bow+svm", "tfidf+svm", "bow+svm-rbf", "tfidf+svm-rbf"])
def test_svm_margins_on_texts_match_scikit_learn_svc(sample_split, name):
    vectorizer = NgramVectorizer(FEATURES[name.split("+")[0]])
    reference = SVC(kernel="rbf" if "rbf" in name else "linear")
    reference.fit(vectorizer.fit_transform(sample_split.train["text"]), sample_split.train["label"])
    texts = sample_split.test["text"].to_list()
    expected_margins = reference.decision_function(vectorizer.transform(texts))
    np.testing.assert_allclose(fit_model(name, sample_split).predict(texts).scores[:, 1], expected_margins, atol=3e-3)


@pytest.mark.parametrize("name", [*(f"tfidf+{name}" for name in CLASSIFIERS), *(f"{name}+pac" for name in FEATURES)])
def test_every_model_is_deterministic_and_matches_its_estimator(sample_split, shared_work, name):
    texts = sample_split.test["text"].to_list()
    model = fit_model(name, sample_split, seed=1)
    predictions = model.predict(texts)
    assert predictions.scores.shape == (len(texts), 2)
    np.testing.assert_array_equal(predictions.labels, model.estimator.predict(model.vectorizer.transform(texts)))
    cached_model = fit_model(name, sample_split, seed=1, shared_work=shared_work)
    np.testing.assert_array_equal(cached_model.predict(texts).scores, predictions.scores)
    np.testing.assert_allclose(model.predict(texts[3:4]).scores[0], predictions.scores[3], atol=1e-6)


@pytest.mark.parametrize("name", ["tfidf+pac", "word2vec+svm"])
def test_different_seeds_give_different_scores_with_cached_features(sample_split, shared_work, name):
    first_scores, second_scores = (
        fit_model(name, sample_split, seed, shared_work).predict(["The council met"]).scores for seed in (0, 1)
    )
    assert not np.array_equal(first_scores, second_scores)


@pytest.mark.parametrize("class_count", [2, 3])
def test_sparse_gaussian_nb_matches_scikit_learn_gaussian_nb(sample_split, class_count):
    vectorizer = NgramVectorizer(FEATURES["tfidf"])
    train_matrix = vectorizer.fit_transform(sample_split.train["text"])
    test_matrix = vectorizer.transform(sample_split.test["text"])
    labels = np.arange(train_matrix.shape[0]) % class_count
    estimator = SparseGaussianNB().fit(train_matrix, labels)
    reference = GaussianNB().fit(train_matrix.toarray(), labels)
    np.testing.assert_allclose(
        estimator._compute_joint_log_likelihood(test_matrix),
        reference.predict_joint_log_proba(test_matrix.toarray()),
        rtol=1e-7,
    )
    np.testing.assert_array_equal(estimator.predict(test_matrix), reference.predict(test_matrix.toarray()))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_no_classifier_densifies_the_ngram_matrix(monkeypatch, name):
    X = sparse.random_array((90, 20_000), density=0.002, format="csr", rng=0)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)

    def add_shape_check(original_toarray):
        def toarray(self, *arguments, **options):
            assert min(self.shape) <= 2 or max(self.shape) < 20_000
            return original_toarray(self, *arguments, **options)

        return toarray

    for matrix_type in (sparse.csr_array, sparse.csc_array, sparse.csr_matrix, sparse.csc_matrix):
        monkeypatch.setattr(matrix_type, "toarray", add_shape_check(matrix_type.toarray))
    estimator = create_estimator(name).fit(X, np.arange(90) % 3)
    assert compute_class_scores(estimator, X).shape == (90, 3)


@pytest.mark.parametrize(
    ("name", "compute_step_size"),
    [
        ("pac", lambda loss, row: min(1, loss / (row @ row))),
        ("pac-unbounded", lambda loss, row: loss / (row @ row)),
        ("pac-unit", lambda loss, row: loss),
    ],
)
@pytest.mark.filterwarnings("ignore:Maximum number of iteration")
def test_passive_aggressive_variants_follow_their_update_rules(name, compute_step_size):
    X, y = make_classification(30, n_features=5, random_state=0)
    X /= 10
    parameters = {"max_iter": 1, "shuffle": False, "fit_intercept": False}
    if name == "pac-unit":
        estimator = create_estimator(name, **{f"pac__{key}": value for key, value in parameters.items()}).fit(X, y)[-1]
        rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    else:
        estimator, rows = create_estimator(name, **parameters).fit(X, y), X
    expected_weights = np.zeros(5)
    for row, sign in zip(rows, 2 * y - 1, strict=True):
        loss = max(0, 1 - sign * (row @ expected_weights))
        expected_weights += sign * compute_step_size(loss, row) * row
    np.testing.assert_allclose(estimator.coef_[0], expected_weights)


@pytest.mark.parametrize("name", ["tfidf+logreg", "word2vec+svm-rbf", "tfidf+pca-mlp"])
def test_scores_are_independent_of_the_thread_count(sample_split, name):
    def compute_scores(thread_count):
        with threadpool_limits(thread_count):
            return fit_model(name, sample_split).predict(sample_split.test["text"].to_list()).scores

    np.testing.assert_allclose(compute_scores(1), compute_scores(2), atol=1e-6)


def test_stacking_fits_its_final_estimator_on_out_of_fold_scores():
    rng = np.random.default_rng(0)
    X, y = sparse.csr_array(rng.random((300, 10))), rng.integers(2, size=300)
    estimator = create_estimator("stacking").fit(X, y)
    assert estimator.named_estimators_["tree"].score(X, y) == 1
    assert (estimator.predict(X) == y).mean() < 0.7  # in-fold scores would give 1


@pytest.mark.parametrize(("parameters", "is_convergence_expected"), [({"max_iter": 1}, False), ({}, True)])
def test_fit_result_reports_convergence(sample_split, parameters, is_convergence_expected):
    spec = ModelSpec.model_validate({"name": "bow+logreg", "parameters": parameters})
    model = spec.factory.create_model(spec, ModelContext())
    result = model.fit(create_examples(sample_split.train), create_examples(sample_split.valid), FitContext())
    assert result.converged is is_convergence_expected


def test_model_size_excludes_optimizer_state(sample_split):
    model = fit_model("tfidf+mlp", sample_split)
    weight_bytes = sum(layer.nbytes for layer in model.estimator[-1].coefs_)
    linear_model_bytes = fit_model("tfidf+pac", sample_split).get_size_bytes()
    assert weight_bytes < model.get_size_bytes() < 1.2 * weight_bytes + linear_model_bytes


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize(("name", "prefix"), [("logreg", ""), ("voting", "logreg__")])
def test_logistic_regression_accepts_c_and_rejects_alpha(name, prefix):
    X, y = make_classification(random_state=0)
    estimator = create_estimator(name, **{f"{prefix}C": 0.05})
    logistic_regression = estimator.get_params().get("logreg", estimator)
    assert logistic_regression.alpha == 20
    assert logistic_regression.fit(X, y).coef_ == pytest.approx(LogisticRegression(C=0.05).fit(X, y).coef_)
    with pytest.raises(InputError, match="as C, which is 1 / alpha"):
        create_estimator(name, **{f"{prefix}alpha": 20})


@pytest.mark.parametrize("value", [0, -1, "much"])
def test_error_for_an_invalid_c_names_the_parameter(value):
    with pytest.raises(InputError, match="'C' parameter"):
        create_estimator("logreg", C=value)


@pytest.mark.parametrize("classifier", ["nb", "gaussian-nb", "logreg", "tree", "linear-svc"])
def test_score_type_converts_scores_to_the_probabilities_of_scikit_learn(sample_split, classifier):
    spec = ModelSpec.model_validate(f"tfidf+{classifier}")
    model, texts = spec.factory.create_model(spec, ModelContext()), sample_split.test["text"].to_list()
    model.fit(create_examples(sample_split.train), create_examples(sample_split.valid), FitContext())
    stored_scores = np.outer(compute_positive_scores(model.predict(texts).scores), [-1, 1])
    probabilities = convert_to_probabilities(stored_scores, model.score_type)
    if hasattr(model.estimator, "predict_proba"):
        expected_probabilities = model.estimator.predict_proba(model.vectorizer.transform(texts))
        np.testing.assert_allclose(probabilities, expected_probabilities, atol=1e-9)
    else:
        assert probabilities is None


@pytest.mark.parametrize(
    ("estimator", "reference"),
    [(KernelSVC("rbf", tol=1e-6), SVC(tol=1e-6, break_ties=True)), (SparseGaussianNB(), GaussianNB())],
)
def test_weighted_fit_matches_scikit_learn(monkeypatch, estimator, reference):
    monkeypatch.setattr("fnd.models.estimators.svm._INITIAL_ROW_COUNT", 40)
    monkeypatch.setattr("fnd.models.estimators.svm._MAX_FULL_SOLVE_ROW_COUNT", 40)
    X, y = make_classification(600, n_informative=8, n_classes=3, weights=[0.8, 0.15], random_state=0)
    sample_weight = np.array([0.4, 2, 7])[y] * np.random.default_rng(0).uniform(0.5, 1.5, len(y))
    estimator.fit(X[:400], y[:400], sample_weight[:400])
    reference.fit(X[:400], y[:400], sample_weight[:400])
    np.testing.assert_array_equal(estimator.predict(X[400:]), reference.predict(X[400:]))


@pytest.mark.parametrize(
    ("classifier", "parameters", "uses_weights"),
    [*((name, {}, "pac" not in name) for name in CLASSIFIERS), ("logreg", {"class_weight": "balanced"}, False)],
)
def test_class_weights_reach_every_classifier_with_a_weighted_loss(classifier, parameters, uses_weights):
    X, y = make_classification(60, 6, class_sep=0.3, weights=[0.7], random_state=0)
    matrix = sparse.csr_array(np.abs(X).round())  # with repeated rows, which even a full tree cannot separate
    if classifier in ("forest", "voting", "stacking"):
        parameters = {"n_estimators" if classifier == "forest" else "forest__n_estimators": 5}
    spec = ModelSpec.model_validate({"name": f"bow+{classifier}", "parameters": parameters})

    def compute_scores(class_weights):
        model = spec.factory.create_model(spec, ModelContext())
        model.fit_classifier(matrix, y, class_weights)
        return compute_class_scores(model.estimator, matrix)

    assert np.array_equal(compute_scores(np.array([0.2, 5])), compute_scores(None)) != uses_weights


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("min_df", [1, 2])
def test_logistic_regression_on_merged_columns_matches_scikit_learn(sample_split, class_count, min_df):
    vectorizer = NgramVectorizer().set_params(features__min_df=min_df)
    matrix = vectorizer.fit_transform([*sample_split.train["text"], "", "qzxjvk wrzbnt wrzbnt"])
    labels, sample_weight = np.arange(matrix.shape[0]) % class_count, np.linspace(0.5, 2, matrix.shape[0])
    estimator = create_estimator("logreg", tol=1e-8).fit(matrix, labels, sample_weight)
    reference = LogisticRegression(tol=1e-8).fit(matrix, labels, sample_weight)
    np.testing.assert_allclose(estimator.coef_, reference.coef_, atol=1e-5)
    np.testing.assert_allclose(estimator.predict_proba(matrix), reference.predict_proba(matrix), atol=1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("spare_row_fraction", [0, 0.3])
@pytest.mark.parametrize("seed", range(2))
def test_working_set_reaches_the_optimum_of_the_full_problem(monkeypatch, kernel, spare_row_fraction, seed):
    monkeypatch.setattr("fnd.models.estimators.svm._INITIAL_ROW_COUNT", 50)
    monkeypatch.setattr("fnd.models.estimators.svm._MAX_FULL_SOLVE_ROW_COUNT", 50)
    monkeypatch.setattr("fnd.models.estimators.svm._TILE_ROW_COUNT", 70)
    monkeypatch.setattr("fnd.models.estimators.svm._SPARE_ROW_FRACTION", spare_row_fraction)
    rng = np.random.default_rng(seed)
    labels = (rng.random(600) < 0.3).astype(int)
    term_rates = 8 * rng.random((2, 200)) / np.arange(5, 205)
    counts = rng.poisson(term_rates[labels] * rng.uniform(0.3, 2, (600, 1))).astype(float)
    estimator = KernelSVC(kernel, tol=1e-6).fit(sparse.csr_array(counts), labels)
    reference = SVC(kernel=kernel, tol=1e-6).fit(counts, labels)
    np.testing.assert_allclose(
        estimator.decision_function(sparse.csr_array(counts)), reference.decision_function(counts), atol=1e-4
    )
