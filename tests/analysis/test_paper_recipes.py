"""Paper files: their validation, splits, budgets and settings."""

import re

import numpy as np
import pandas as pd
import pytest
from factories import create_random_rows, write_csv
from paper_files import write_paper
from sklearn import metrics
from sklearn.model_selection import train_test_split

import fnd
from fnd.data.labels import FAKE_NEWS_LABELS
from fnd.data.splits.published import PublishedSplitConfig
from fnd.data.splits.split import Leak
from fnd.experiments.claims import MEASURES
from fnd.experiments.paper import load_paper
from fnd.experiments.suite import load_suite
from fnd.metrics.base import MetricInput
from fnd.metrics.registry import get_metric
from fnd.runner.planning.papers import plan_papers

pytestmark = pytest.mark.usefixtures("inline_jobs")


def test_published_split_reports_leakage_and_accuracy_without_leaked_rows():
    run = fnd.claims(write_paper(split_kind="replacement"))
    sampled_row_indices = pd.Series(range(200)).sample(200, replace=True, random_state=0)
    leaked_row_count = sampled_row_indices[160:].isin(sampled_row_indices[:160]).sum()
    broken_rules = dict(run.results.select("protocol", "broken_rules").rows())
    assert broken_rules == {"published": f"test rows that are also train rows: {leaked_row_count} of 40", "fair": None}
    assert "| Model | As published | Without repeated rows |" in (run.folder / "report.md").read_text()


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (('["100%"]', "[1.0]"), r"values\[1\].rows.bow\+logreg\[1\]: write a figure in quotation marks"),
        (('"100%"', '"93.3"'), r"values\[1\].rows.*between 0 and 1"),
        (('"100%"', '"1", "1"'), "2 figures for 1 columns"),
        (("split =", "splitt ="), r"recipe\[1\].splitt: no such key"),
        (('= "accuracy"', '= "f1"'), r"values\[1\].columns.accuracy: Unknown measure"),
        (('model = "majority"', 'model = "bow+nb"'), r"comparison\[2\]: Unknown model 'bow\+nb'"),
        (('recipe = "main"', 'recipe = "mian"'), r"values\[1\]: Unknown recipe"),
        (("stratified", "official"), "recipe 'main': split.kind = 'official' needs"),
        (("models =", 'text = ["body"]\nmodels ='), "recipe 'main': Unknown text column 'body'"),
        (('"bow+linear-svc"]\n\n\n', '{ name = "bow+linear-svc", handle_imbalance = true }]\n'), "runs as published"),
        (
            ("[[values]]", '[[caveat]]\ntext = "T"\nclaims = ["matches"]\n[[values]]'),
            r"caveat\[1\]: it selects no claim",
        ),
        (("[[values]]", '[[caveat]]\ntext = "T"\nmodels = ["majority", "svm"]\n[[values]]'), "no claim about 'svm'"),
        (("title =", "title"), "is not valid TOML"),
    ],
)
def test_invalid_paper_file_error_names_file_and_key(cli, inline_jobs, replacement, message):
    exit_status, _, stderr = cli("claims", write_paper(replacement=replacement))
    assert exit_status == 2
    assert inline_jobs == []
    assert re.search(rf"paper\.toml.*{message}", stderr), stderr


@pytest.mark.parametrize("name", MEASURES[1:])
def test_paper_metric_matches_scikit_learn(name):
    labels, predicted_labels = (np.random.default_rng(0).random((2, 200)) < 0.3).astype(int)
    statistic, average = name.split(":")
    options = {"average": average} if average in ("macro", "weighted") else {"pos_label": int(average == "fake")}
    expected = getattr(metrics, f"{statistic}_score")(labels, predicted_labels, **options)
    metric_input = MetricInput.from_one_seed(FAKE_NEWS_LABELS, labels, predicted_labels)
    assert get_metric(name).compute_value(metric_input) == pytest.approx(expected)


def test_shuffled_split_matches_pandas_and_scikit_learn():
    expected = train_test_split(pd.Series(range(101)).sample(frac=1, random_state=4), test_size=0.2, random_state=5)
    actual = PublishedSplitConfig(kind="random", shuffle_seed=4, seed=5).split_indices(np.arange(101) % 2)
    assert [list(part) for part in actual] == [list(part) for part in expected]


def test_oversampling_balances_the_classes_before_the_split():
    labels = (np.arange(100) < 10).astype(int)
    train_indices, test_indices = PublishedSplitConfig(kind="random", oversample=True).split_indices(labels)
    assert np.bincount(labels[[*train_indices, *test_indices]]).tolist() == [90, 90]
    assert np.isin(test_indices[labels[test_indices] == 1], train_indices).all()


def test_shamim_splits_have_the_published_test_sizes(real_data_directory):
    plan, _ = plan_papers([load_paper("shamim")], real_data_directory, use_full_budget=False)
    assert [len(split.test) for split in plan.splits if split.protocol == "published"] == [116, 132, 165, 264]


def test_recipe_budget_and_language_apply_to_its_models():
    path = write_paper(extra_toml='epochs = 2\nlanguage = "es"', replacement=("bow+linear-svc", "bert-tiny"))
    _, classical_spec, encoder_spec = load_paper(path).recipe[0].models
    assert classical_spec.features.cleaning.language == "es"
    assert classical_spec.parameters == {}
    assert encoder_spec.budget.epochs == 2


def test_duplicate_search_uses_the_recipe_text_columns():
    path = write_paper(extra_toml='text = ["text"]')
    write_csv(
        "corpus.csv",
        [{"title": row["text"], "text": "same body", "label": row["label"]} for row in create_random_rows(200)],
    )
    split = plan_papers([load_paper(path)], None, use_full_budget=True)[0].splits[0]
    assert split.violations[0] == Leak(code="duplicated_rows", row_count=40, test_row_count=40)


def test_row_limit_on_sorted_official_split_is_stratified():
    path = write_paper(
        split_kind="official",
        extra_toml="without_gpu = { train_rows = 20, test_rows = 10 }",
        replacement=("corpus.csv", "parts"),
    )
    for seed, part in enumerate(("train", "test")):
        write_csv(f"parts/{part}.csv", sorted(create_random_rows(100, seed), key=lambda row: row["label"]))
    counts = plan_papers([load_paper(path)], None, use_full_budget=False)[0].splits[0].info.counts
    assert (counts["train"], counts["test"]) == ({"real": 10, "fake": 10}, {"real": 5, "fake": 5})


def test_benchmark_applies_tuned_defaults_unless_overridden():
    models = ["tfidf+nb", "word2vec+svm", {"name": "overridden", "like": "tfidf+nb", "parameters": {"alpha": 1}}]
    naive_bayes_spec, word2vec_spec, overridden_spec = (
        load_suite(None, {"datasets": ["sample"], "models": models}).study[0].models
    )
    assert naive_bayes_spec.parameters == {"alpha": 0.01}
    assert word2vec_spec.features.epochs == "auto"
    assert overridden_spec.parameters == {"alpha": 1}


def test_paper_keeps_library_defaults():
    path = write_paper(replacement=('"bow+linear-svc"]\n', '"bow+linear-svc", "tfidf+nb", "word2vec+svm"]\n'))
    plan, _ = plan_papers([load_paper(path)], None, use_full_budget=True)
    naive_bayes_spec, word2vec_spec = (cell.model for cell in plan.cells[3:5])
    assert naive_bayes_spec.parameters == {}
    assert word2vec_spec.features.epochs is None
