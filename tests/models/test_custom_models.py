"""Users' own estimators, `fnd.Model`s and encoders."""

from pathlib import Path

import numpy as np
import pytest
from bench_helpers import get_predictions, run_bench
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

import fnd
from fnd import InputError
from fnd.experiments.suite import load_suite
from fnd.models.catalog import ENCODERS
from fnd.models.custom.resolution import convert_to_model_table

MODEL_SOURCE_TEMPLATE = """
import numpy as np

class LengthModel:
    def __init__(self, threshold={threshold}):
        self.threshold = threshold
    def fit(self, train, valid):
        pass
    def scores(self, texts):
        return np.array([[self.threshold, len(text)] for text in texts])
"""


class LabelOnlyEstimator:
    def fit(self, texts, labels):
        return self

    def predict(self, texts):
        return [int("!" in text) for text in texts]


class PlainSubclass(LinearSVC):
    pass


class DenseSubclass(LinearSVC):
    def fit(self, X, y):
        return super().fit(X.toarray(), y)

    def predict(self, X):
        return super().predict(X.toarray())


class TextSubclass(LinearSVC):
    def fit(self, X, y):
        self.vectorizer_ = TfidfVectorizer().fit(X)
        return super().fit(self.vectorizer_.transform(X), y)

    def decision_function(self, X):
        return super().decision_function(self.vectorizer_.transform(X))


class TextPipeline(Pipeline):
    def __init__(self):
        super().__init__([("text", TfidfVectorizer()), ("classifier", LinearSVC())])


class TextSearch(GridSearchCV):
    def __init__(self):
        super().__init__(make_pipeline(TfidfVectorizer(), LinearSVC()), {})


class TextEstimator(LabelOnlyEstimator, ClassifierMixin, BaseEstimator):
    pass


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(TfidfVectorizer(), LinearSVC()),
        make_pipeline(TfidfVectorizer(), FixedThresholdClassifier(LogisticRegression(), threshold=0.6)),
        LabelOnlyEstimator(),
    ],
)
def test_estimator_labels_come_from_its_predict_method(inline_jobs, sample_split, estimator):
    run, reference = run_bench(estimator), clone(estimator, safe=False)
    reference.fit(sample_split.train["text"].to_list(), sample_split.train["label"].to_numpy())
    assert get_predictions(run) == list(map(bool, reference.predict(sample_split.test.sort("row")["text"].to_list())))
    assert run.results["family"][0] == "classical"
    assert (run.results["roc_auc"][0] is None) == isinstance(estimator, LabelOnlyEstimator)


def test_numeric_classifier_uses_tfidf_or_the_configured_features(inline_jobs):
    model_table = {"name": "custom", "features": "chars", "model": LinearSVC()}
    run = run_bench(LinearSVC(), model_table, "tfidf+linear-svc", "chars+linear-svc")
    assert run.results["model"].to_list()[:2] == ["tfidf+LinearSVC", "custom"]
    assert run.results["roc_auc"][:2].to_list() == run.results["roc_auc"][2:].to_list()


@pytest.mark.parametrize(
    ("model", "expects_features"),
    [
        *((model, True) for model in (PlainSubclass, PlainSubclass(), DenseSubclass, DenseSubclass())),
        (FixedThresholdClassifier(PlainSubclass()), True),
        (make_pipeline(TfidfVectorizer(), PlainSubclass()), False),
        *((model, False) for model in (TextSubclass, TextSubclass(), TextPipeline, TextSearch, TextEstimator())),
    ],
)
def test_features_are_added_only_to_subclasses_with_matrix_input(model, expects_features):
    assert convert_to_model_table(model)["like"].startswith("tfidf+") == expects_features


def test_subclass_scores_match_their_scikit_learn_equivalents(inline_jobs):
    Path("custom.py").write_text("from sklearn.svm import LinearSVC\nclass CustomSVC(LinearSVC): pass")
    text_pipeline = {"name": "pipeline", "model": make_pipeline(TfidfVectorizer(), LinearSVC())}
    run = run_bench(LinearSVC(), PlainSubclass(), "py:custom.py:CustomSVC", text_pipeline, TextSubclass())
    parent_scores, instance_scores, file_scores, pipeline_scores, text_subclass_scores = (
        rows["score"].to_list() for rows in run.predictions.partition_by("cell_id")
    )
    assert instance_scores == parent_scores
    assert file_scores == parent_scores
    assert text_subclass_scores == pytest.approx(pipeline_scores)


def test_custom_code_runs_in_a_worker_and_not_during_reporting(sample_split):
    Path("suite").mkdir()
    Path("suite/custom.py").write_text(MODEL_SOURCE_TEMPLATE.format(threshold=240))
    Path("suite/suite.toml").write_text('datasets = ["sample"]\nmodels = ["py:custom.py:LengthModel"]')
    spec = load_suite("suite/suite.toml", {}).study[0].models[-1]
    run = fnd.bench(datasets="sample", models=[{"name": spec.name, "like": spec.like}, LabelOnlyEstimator()], out="out")
    assert get_predictions(run) == [len(text) > 240 for text in sample_split.test.sort("row")["text"]]
    assert (run.results.select("train_seconds", "cpu_latency_p50_ms", "model_size_mb").to_numpy() > 0).all()
    Path("suite/custom.py").write_text("raise SystemExit")
    fnd.build_report("out")
    assert "Your own: LengthModel" in Path("out/appendix.md").read_text()
    assert "roc_auc" not in run.table("scores").filter(model="LabelOnlyEstimator")["metric"]


def test_roc_auc_is_invariant_to_a_common_score_offset(inline_jobs):
    class ShiftedScoreModel:
        offset = 0

        def fit(self, train, valid): ...

        def scores(self, texts):
            return np.array([[240, len(text)] for text in texts]) + self.offset * np.arange(len(texts))[:, None]

    results = run_bench(
        *({"name": str(offset), "model": ShiftedScoreModel(), "parameters": {"offset": offset}} for offset in (0, 100))
    ).results
    assert results["roc_auc"].n_unique() == 1


def test_changed_code_or_parameters_invalidate_a_stored_result(inline_jobs):
    Path("custom.py").write_text(MODEL_SOURCE_TEMPLATE.format(threshold=1))
    for _ in range(2):
        run_bench("py:custom.py:LengthModel", LinearSVC(), out="out")
    assert len(inline_jobs) == 2
    with pytest.raises(InputError, match="would replace"):
        run_bench("py:custom.py:LengthModel", LinearSVC(C=2), out="out")
    Path("custom.py").write_text(MODEL_SOURCE_TEMPLATE.format(threshold=2))
    with pytest.raises(InputError, match="would replace"):
        run_bench("py:custom.py:LengthModel", LinearSVC(), out="out")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("py:absent.py:model", "does not exist"),
        ("py:os:getcwd", "needs the methods"),
        ("py:json", "py:FILE.py:NAME"),
        ("hf:./absent", "does not exist"),
        ("predictions:absent.csv", "does not exist"),
        ({"name": "bow+svm", "grid": {"D": [1]}}, "no parameter 'D'"),
        ({"name": "bow+svm", "grid": {"C": []}}, "from 1 to 64"),
        ({"name": "bow+svm", "family": "transformer"}, "of the family classical"),
        ({"name": "bert-tiny", "grid": {"epochs": [1, 2]}}, "cannot vary epochs"),
        ({"name": "bert-tiny", "grid": {"rate": [1]}}, "rate: no such key"),
    ],
)
def test_invalid_model_is_rejected_before_training(inline_jobs, model, message):
    with pytest.raises(InputError, match=message):
        run_bench(model)
    assert inline_jobs == []


def test_paper_file_does_not_execute_custom_code():
    Path("custom.py").write_text("open('executed', 'w')")
    paper_text = (Path(fnd.__file__).parents[1] / "benchmarks/papers/patwa.toml").read_text()
    Path("paper.toml").write_text(paper_text.replace("models = [", 'models = ["py:custom.py:x", ', 1))
    with pytest.raises(InputError, match="only built-in"):
        fnd.claims("paper.toml")
    assert not Path("executed").exists()


def test_local_encoder_matches_its_hub_model(inline_jobs):
    import transformers

    for auto_class in (transformers.AutoTokenizer, transformers.AutoModel):
        auto_class.from_pretrained(ENCODERS["bert-tiny"].source).save_pretrained("encoder")
    run = run_bench("hf:encoder", "bert-tiny", "bert-tiny-int8", epochs=1, max_tokens=16)
    local_scores, hub_scores, int8_scores = (
        rows["score"].to_numpy() for rows in run.predictions.partition_by("cell_id")
    )
    np.testing.assert_array_equal(local_scores, hub_scores)
    assert 0 < np.abs(int8_scores - hub_scores).max() < 0.02


class HookedModel:
    """Advances a simulated clock: by 100 s in its set-up hook, and by 1 s in `fit`."""

    seconds = 0

    def load_resources(self):
        HookedModel.seconds += 100
        self.threshold = 300

    def fit(self, train, valid):
        HookedModel.seconds += 1

    def scores(self, texts):
        return np.array([[self.threshold, len(text)] for text in texts])


class HookedClassifier(RidgeClassifier):
    def load_resources(self):
        self.alpha = 1e9


def test_setup_hook_runs_once_before_the_fit_and_is_not_charged(inline_jobs, monkeypatch):
    monkeypatch.setattr(HookedModel, "seconds", 0)
    monkeypatch.setattr("fnd.models.custom.adapters.perf_counter", lambda: HookedModel.seconds)
    results = run_bench(HookedModel(), accuracy_only=False).results
    assert results.select("status", "train_seconds").row(0) == ("ok", 1)
    assert HookedModel.seconds == 101


def test_setup_hook_of_a_pipeline_step_is_called(inline_jobs):
    run = run_bench(make_pipeline(TfidfVectorizer(), HookedClassifier()))
    assert run.predictions["score"].std() < 1e-6  # the penalty that the hook sets leaves only the intercept
