"""Claims of scaling and streaming: their measurements, their storage and their verdicts."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from factories import clean_with_gensim
from paper_files import write_paper
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import SVC

import fnd
from fnd.analysis.claims.base import ClaimResult
from fnd.analysis.claims.scaling import decide_scaling, fit_exponent
from fnd.analysis.run_analysis import RunAnalysis
from fnd.experiments.claims import ScalingClaim
from fnd.features.config import FEATURES, Cleaning
from fnd.features.hashing import HASHED_COLUMN_COUNT
from fnd.models.estimators.svm import KernelSVC
from fnd.runner.process import Worker
from fnd.runner.scaling import list_train_sizes, measure_scaling
from fnd.runner.tasks import create_examples
from fnd.storage.claim_measurements import ScalingMeasurement
from fnd.streaming.single_pass import measure_single_pass, write_stream_files

pytestmark = pytest.mark.usefixtures("inline_jobs", "disabled_rendering")

ROW_COUNTS = 100 * 2 ** np.arange(6)
SCALING_TOML = '[[scaling]]\nplace = "P"\nrecipe = "main"\nmodels = ["bow+logreg"]\nexponent = 2\n'
STREAMING_TOML = '[[streaming]]\nplace = "P"\nrecipe = "main"\nmodels = ["bow+nb"]\nmargin = 0.1\n'


def write_measured_paper(extra_toml=SCALING_TOML + STREAMING_TOML):
    return write_paper(extra_toml=f"fair = false\n{extra_toml}", replacement=("bow+linear-svc", "bow+nb"))


def get_claim_result(run, kind):
    return next(claim_result for claim_result in RunAnalysis(run).claim_results if claim_result.kind == kind)


@pytest.fixture
def inline_measurements(monkeypatch):
    """The names of the measuring functions that were called. They run in the test's process."""
    function_names = []

    class InlineWorker(Worker):
        def call_function(self, function, *arguments):
            function_names.append(function.__name__)
            return function(*arguments)

    monkeypatch.setattr("fnd.api.claim_measurements.Worker", InlineWorker)
    return function_names


def test_exponent_and_interval_match_statsmodels():
    seconds = 1e-6 * ROW_COUNTS**1.7 * np.random.default_rng(0).lognormal(sigma=0.2, size=6)
    reference = sm.OLS(np.log(seconds), sm.add_constant(np.log(ROW_COUNTS))).fit()
    exponent = fit_exponent(ROW_COUNTS, seconds)
    assert (exponent.estimate, exponent.low, exponent.high) == pytest.approx(
        (reference.params[1], *reference.conf_int()[1])
    )


@pytest.mark.parametrize(
    ("seconds", "verdict", "phrase"),
    [
        (1e-5 * ROW_COUNTS**1.8, "supported", "inside the range 1.5 to 2.5"),
        (1e-3 * ROW_COUNTS, "not supported", "below"),
        (1e-6 * ROW_COUNTS**3, "not supported", "above"),
        (1e-3 * ROW_COUNTS**1.6 * [1, 2, 0.5, 1, 2, 1], "inconclusive", "partly outside"),
        (np.maximum(0.009, 1e-7 * ROW_COUNTS**2), "supported", "From 400 to 3,200 rows"),
        (1e-8 * ROW_COUNTS**2, "inconclusive", "there were 2"),
    ],
)
def test_scaling_verdict_follows_the_interval_of_the_exponent(seconds, verdict, phrase):
    claim = ScalingClaim(place="P", recipe="main", models=["model"], exponent=2)
    measurement = ScalingMeasurement(solver="solver", row_counts=ROW_COUNTS.tolist(), cpu_seconds=seconds.tolist())
    template = ClaimResult("paper", "claim", "scaling", "2", None, "not run", "", "P", "")
    claim_result = decide_scaling(claim, measurement, template)
    assert claim_result.verdict == verdict
    assert phrase in claim_result.reason


@pytest.mark.parametrize(
    ("minority_count", "max_rows", "expected"),
    [(1600, None, [100, 200, 400, 800, 1600, 3200]), (1600, 40, [10, 20, 40]), (32, 10**6, [800, 1600, 3200])],
)
def test_train_sizes_double_and_have_rows_of_each_class(minority_count, max_rows, expected):
    assert list_train_sizes((np.arange(3200) < minority_count).astype(int), max_rows) == expected


def test_scaling_times_stock_svc_on_features_of_each_stratified_sample(monkeypatch, sample_split):
    fits = []
    monkeypatch.setattr(SVC, "fit", lambda self, X, y: fits.append((self.kernel, self.C, *X.shape, y.sum())))
    train = create_examples(sample_split.train)
    measurement = measure_scaling(FEATURES["tfidf"], KernelSVC("rbf", C=3), "fnd's solver", train, 80, seed=0)
    kernels, penalties, row_counts, column_counts, fake_counts = zip(*fits[1:], strict=True)
    assert (set(kernels), set(penalties)) == ({"rbf"}, {3})
    assert row_counts == measurement.row_counts == (10, 20, 40, 80)
    assert fake_counts == (5, 10, 20, 40)
    assert (np.diff(column_counts) > 0).all()
    assert measurement.solver == "scikit-learn's SVC, rbf kernel"


def test_single_pass_matches_batch_naive_bayes_on_hashed_features(monkeypatch, sample_split):
    monkeypatch.setattr("fnd.streaming.single_pass.MAX_BATCH_SIZE", 25)
    train, test = sample_split.train, sample_split.test
    write_stream_files(sample_split, 0, Path())
    estimator = MultinomialNB(alpha=0.01)
    measurement = measure_single_pass(Cleaning(), estimator, Path(), len(train))
    vectorizer = HashingVectorizer(
        preprocessor=lambda text: " ".join(clean_with_gensim(text)),
        ngram_range=(1, 2),
        n_features=HASHED_COLUMN_COUNT,
        alternate_sign=False,
    )
    reference = MultinomialNB(alpha=0.01).fit(vectorizer.transform(train["text"]), train["label"])
    is_misclassified = reference.predict(vectorizer.transform(test["text"])) != test["label"].to_numpy()
    assert is_misclassified.any()
    assert list(measurement.misclassified_rows) == sorted(test["row"].filter(is_misclassified))
    np.testing.assert_allclose(estimator.feature_count_, reference.feature_count_)
    assert measurement.text_mb == train["text"].str.len_bytes().sum() / 1e6


def test_streaming_verdict_needs_both_accuracy_and_bounded_memory(inline_measurements):
    run = fnd.claims(write_measured_paper(STREAMING_TOML))
    test_rows = run.splits.filter(part="test")["row"].to_list()

    def decide_verdict(error_count, peak_memory_mb):
        measurement = {
            "batch_size": 200,
            "text_mb": 100,
            "peak_memory_mb": peak_memory_mb,
            "halfway_memory_mb": 1,
            "misclassified_rows": test_rows[:error_count],
        }
        details = run.details.with_columns(json=pl.lit(json.dumps({"streaming": measurement})))
        claim_result = get_claim_result(replace(run, details=details), "streaming")
        return float(claim_result.measured), claim_result.verdict

    assert decide_verdict(0, 20) == (0, "supported")
    assert decide_verdict(0, 120) == (0, "inconclusive")
    assert decide_verdict(4, 20) == (-0.1, "inconclusive")
    assert decide_verdict(20, 20) == (-0.5, "not supported")


def test_stream_that_matches_a_constant_model_is_inconclusive(inline_measurements):
    run = fnd.claims(write_measured_paper(STREAMING_TOML))
    fake_rows = run.predictions.filter(label="fake")["row"].unique().to_list()
    measurement = {"batch_size": 200, "text_mb": 100, "peak_memory_mb": 1, "halfway_memory_mb": 1}
    document = json.dumps({"streaming": measurement | {"misclassified_rows": fake_rows}})
    run = replace(
        run,
        details=run.details.with_columns(json=pl.lit(document)),
        predictions=run.predictions.with_columns(predicted=pl.lit("real")),
    )
    claim_result = get_claim_result(run, "streaming")
    assert (claim_result.low > -0.1, claim_result.verdict) == (True, "inconclusive")
    assert "bow+nb and bow+nb after one pass cannot be told" in claim_result.reason


def test_measurements_are_resumed_merged_and_reported_without_the_corpus(inline_measurements):
    path = write_measured_paper()
    expected = fnd.claims(path, out="first").table("claims")
    assert expected.filter(kind="streaming")["measured"].to_list() == [0]
    assert "not run" not in expected["verdict"]
    assert fnd.claims(path, out="first").table("claims").equals(expected)
    assert inline_measurements == ["measure_scaling", "measure_single_pass"]
    fnd.claims(path, out="second")
    Path("corpus.csv").unlink()
    shutil.rmtree("cache")
    assert fnd.build_report("first", "second", out="merged").table("claims").equals(expected)


def test_measurement_that_exceeds_the_time_limit_is_not_run_and_is_retried():
    path = write_measured_paper(STREAMING_TOML)
    claim_result = get_claim_result(fnd.claims(path, time_limit=0.001, out="out"), "streaming")
    assert claim_result.verdict == "not run"
    assert claim_result.reason == "The measurement failed. Stopped at the time limit of 0.001 s."
    assert get_claim_result(fnd.claims(path, out="out"), "streaming").measured == "0.000000"


def test_claims_on_an_unavailable_corpus_are_not_run(inline_measurements):
    path = Path(write_measured_paper())
    path.write_text(path.read_text().replace("corpus.csv", "isot"))
    claims = fnd.claims(path).table("claims").filter(pl.col("kind").is_in(["scaling", "streaming"]))
    assert claims["verdict"].to_list() == ["not run"] * 2
    assert inline_measurements == []


@pytest.mark.parametrize(
    ("extra_toml", "message"),
    [
        (SCALING_TOML.replace("bow+logreg", "majority"), r"\[\[scaling\]\]: `models` takes only FEATURES\+CLASSIFIER"),
        (SCALING_TOML.replace("bow+logreg", "bow+svm"), r"scaling\[1\]: Unknown model"),
        (SCALING_TOML.replace("= 2", "= 0"), r"scaling\[1\].exponent"),
        (STREAMING_TOML.replace("bow+nb", "bow+logreg"), "cannot be updated batch by batch"),
    ],
)
def test_claim_that_cannot_be_measured_is_refused_before_training(inline_jobs, extra_toml, message):
    with pytest.raises(fnd.InputError, match=message):
        fnd.claims(write_measured_paper(extra_toml))
    assert inline_jobs == []
