"""The report's sections on the protocols that are compared across splits."""

import random
from dataclasses import replace
from functools import partial

import polars as pl
import pytest
from factories import (
    create_corpus,
    create_imbalanced_corpus,
    create_predictor,
    create_random_rows,
    create_scripted_run,
    create_simulated_run,
    create_splits,
    write_csv,
)
from sklearn.metrics import f1_score

import fnd
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.document import BulletList
from fnd.report.formatting import format_evaluation_name
from fnd.report.sections.robustness import build_transfer_section, create_curve_table, describe_crossover
from fnd.report.sections.shifts import build_shift_sections, create_shift_tables, describe_robustness
from fnd.report.sections.summary import build_summary
from fnd.storage.merge import merge_runs

ERROR_INDICES = {"bow+svm": range(10), "bert-base": range(2)}

create_run = partial(create_scripted_run, name="news")

pytestmark = pytest.mark.renders_figures


@pytest.fixture(scope="module")
def target_corpus():
    return create_corpus(create_random_rows(500, seed=1, word_count=5), "posts")


def get_last_summary_item(run):
    return next(block.items for block in build_summary(RunAnalysis(run)) if isinstance(block, BulletList))[-1]


def list_main_protocols(run):
    return [evaluation.split.protocol for evaluation in RunAnalysis(run).main_evaluations]


def test_masked_accuracy_is_compared_with_fair_accuracy():
    masked_run = create_run(
        {"bow+svm": range(50), "bert-base": range(20), "bow+pac": range(60)},
        protocol="deleaked",
        valid_error_indices={"bow+pac": range(5)},
    )
    run = merge_runs([create_run(ERROR_INDICES), masked_run])
    assert get_last_summary_item(run) == (
        "On news with source markers masked in the train and test rows, in accuracy: bert-base goes from 99.0% to "
        "90.0% (95% interval 85.0 to 93.8); bow+svm, selected from 2, goes from 95.0% to 75.0% (95% "
        "interval 68.4 to 80.8)."
    )
    _, table = build_shift_sections(RunAnalysis(run))
    assert [[entry.identifier or entry.text for entry in row] for row in table.entries] == [
        ["bert-base", "99.0", "90.0"],
        ["bow+svm", "95.0", "75.0"],
    ]


def test_masking_comparison_requires_equal_epochs():
    fair_run, masked_run = create_run(ERROR_INDICES), create_run(ERROR_INDICES, protocol="deleaked")
    reduced_run = replace(masked_run, results=masked_run.results.with_columns(pl.col("epochs") - 1))
    assert "bert-base" not in get_last_summary_item(merge_runs([fair_run, reduced_run]))


@pytest.mark.parametrize("row_limit", [{"train_rows": 300}, {"test_rows": 50}])
def test_masking_comparison_requires_equal_row_limits(row_limit):
    masked_run = create_run(ERROR_INDICES, protocol="deleaked", **row_limit)
    assert RunAnalysis(merge_runs([create_run(ERROR_INDICES), masked_run])).robustness_comparisons == []
    assert "Provisional" in get_last_summary_item(merge_runs([create_run(ERROR_INDICES, **row_limit), masked_run]))


def test_summary_gives_cross_corpus_accuracy_drop(target_corpus):
    run = create_run(ERROR_INDICES, protocol="cross", other_corpora=[target_corpus])
    assert get_last_summary_item(run) == (
        "Trained on news and tested on posts instead, in accuracy: bert-base goes from 99.0% to 98% (95% interval 93 "
        "to 100); bow+svm goes from 95.0% to 90% (95% interval 82 to 95). The best constant prediction gets 50% there."
    )


def test_merged_cross_runs_have_separate_table_rows(target_corpus):
    runs = [
        create_run(
            {"bow+svm": range(error_count)}, protocol="cross", other_corpora=[target_corpus], train_rows=train_row_limit
        )
        for error_count, train_row_limit in ((10, 100), (20, 200))
    ]
    _, table = build_transfer_section(RunAnalysis(merge_runs(runs)))
    assert [[entry.text for entry in row[2:]] for row in table.entries] == [["95.0", "90"], ["90.0", "80"]]


def test_cross_corpus_name_gives_edition_per_corpus(target_corpus):
    run = create_run(ERROR_INDICES, protocol="cross", other_corpora=[target_corpus])
    corpora = (run.record.corpora[0].model_copy(update={"edition": "subset"}), target_corpus.info)
    analysis = RunAnalysis(replace(run, record=run.record.model_copy(update={"corpora": corpora})))
    assert format_evaluation_name(analysis.evaluations[-1]) == "news (subset) to posts"


def test_transfer_diagonal_is_main_evaluation_only_if_fair_lacks_a_model():
    # The second corpus duplicates a few of the train rows, so the two protocols have different split IDs.
    rows = create_random_rows(50, word_count=5)[::-1] + create_random_rows(50, seed=1, word_count=5)
    fair_run = create_run(ERROR_INDICES)
    cross_run = create_run(ERROR_INDICES, protocol="cross", other_corpora=[create_corpus(rows, "posts")])
    assert fair_run.results["split_id"][0] != cross_run.results["split_id"][0]
    assert list_main_protocols(merge_runs([fair_run, cross_run])) == ["fair"]
    assert list_main_protocols(merge_runs([create_run({"bow+svm": ()}), cross_run])) == ["fair", "cross"]


def test_learning_curve_reports_crossover_and_verdict_per_size():
    run = create_run({"bow+svm": range(20), "bert-base": range(30)}, protocol="curve")
    improved_run = create_run({"bert-base": range(5)}, protocol="curve", machine_name="second")
    results = run.results.remove(model="bert-base", split_id=run.results["split_id"][-1])
    run = merge_runs([replace(run, results=results), replace(improved_run, results=improved_run.results[-1:])])
    analysis = RunAnalysis(run)
    crossover_description = describe_crossover(analysis, analysis.evaluations)
    assert "between 300 and 700 train rows, after which the transformer is ahead" in crossover_description
    assert get_last_summary_item(run) == (
        "Along the learning curve on news, the transformer is better at 700 train rows; the classical model is better "
        "at 100 and 300 train rows."
    )


def test_failed_cell_at_any_size_makes_learning_curve_provisional():
    run = create_run(ERROR_INDICES | {"bow+pac": range(20)}, protocol="curve")
    run = replace(run, results=run.results.with_columns(status=pl.Series(["ok", "ok", "failed", *["ok"] * 6])))
    assert get_last_summary_item(run).endswith("train rows. Provisional: cells without a result: 1.")


def test_crossover_requires_two_train_sizes():
    analysis = RunAnalysis(create_run(ERROR_INDICES, row_count=150, protocol="curve"))
    assert "two sizes or more" in describe_crossover(analysis, analysis.evaluations)


def test_last_curve_point_is_main_evaluation_only_without_fair():
    curve_run = create_run(ERROR_INDICES, protocol="curve")
    assert list_main_protocols(curve_run) == ["curve"]
    assert list_main_protocols(merge_runs([create_run(ERROR_INDICES), curve_run])) == ["fair"]


def list_texts(table):
    return [[entry.identifier or entry.text for entry in row] for row in table.entries]


def test_each_perturbation_is_compared_with_fair_for_both_families():
    perturbed_run = create_run({"bow+svm": range(50), "bert-base": range(20)}, protocol="perturbed")
    run = merge_runs([create_run(ERROR_INDICES), perturbed_run])
    score_table, change_table = create_shift_tables(RunAnalysis(run))
    assert score_table.columns == ["Model", "fair", "typos", "case", "truncation"]  # the texts have no punctuation
    assert list_texts(score_table) == [["bert-base", "99.0", *["90.0"] * 3], ["bow+svm", "95.0", *["75.0"] * 3]]
    assert list_texts(change_table) == [["bert-base", *["−9.0"] * 3], ["bow+svm", *["−20.0"] * 3]]
    assert list_main_protocols(run) == ["fair"]
    assert "bow+svm goes from 95.0% to 75.0% (typos), 75.0% (case) and 75.0% (truncation)" in get_last_summary_item(run)


def test_summary_marks_changes_that_are_not_significant():
    perturbed_run = create_run({"bow+svm": range(50), "bert-base": range(4)}, protocol="perturbed")
    item = get_last_summary_item(merge_runs([create_run(ERROR_INDICES), perturbed_run]))
    assert "bert-base goes from 99.0% to 98.0% (typos; no significant change)" in item
    assert item.count("no significant change") == 3


def test_majority_has_no_change_row_and_no_interval_of_macro_f1():
    corpus = create_imbalanced_corpus(1000, 100)
    predictors = {"bow+svm": create_predictor(0.8), "majority": create_predictor(0)}
    splits = [*create_splits("fair", corpus), *create_splits("perturbed", corpus)]
    score_table, change_table = create_shift_tables(
        RunAnalysis(create_simulated_run(corpus, predictors, "macro_f1", splits))
    )
    assert [[bool(entry.note) for entry in row[1:]] for row in score_table.entries] == [[True] * 4, [False] * 4]
    assert [row[0].identifier for row in change_table.entries] == ["bow+svm"]


def test_learning_curve_of_an_older_run_gives_its_few_steps_and_keeps_its_verdicts():
    run = create_run(ERROR_INDICES, protocol="curve")
    models = tuple(
        spec.model_copy(update={"parameters": spec.parameters | {"batch_size": 16}}) if spec.budget else spec
        for spec in run.record.models
    )
    results = run.results.with_columns(selection_metric=pl.lit(None, pl.String))
    run = replace(run, record=run.record.model_copy(update={"models": models}), results=results)
    assert "had few optimizer steps: 21 at 100, 57 at 300 and 132 at 700 train rows." in get_last_summary_item(run)
    assert not any("steps" in str(verdict.provisional_reason) for verdict in RunAnalysis(run).verdicts)


def create_source_rows(seed=0, row_count=600):
    """Return rows, a quarter of them fake, in which a word names one of 40 sources and nothing else tells the label."""
    rng = random.Random(seed)
    rows = []
    for index, row in enumerate(create_random_rows(row_count, seed, word_count=4)):
        source = f"site{chr(97 + index % 40 // 8)}{chr(97 + index % 8)}"
        text = f"{row['text']} {source}" if rng.random() < 0.9 else row["text"]
        rows.append({"text": text, "label": "real" if index % 4 else "fake", "site": source})
    return rows


@pytest.fixture
def run_bench(inline_jobs, monkeypatch):
    """Return a function that benchmarks one model on `create_source_rows`, without probes, projections or a report."""
    monkeypatch.setattr("fnd.api.bench.add_report_data", lambda run, *_: run)
    monkeypatch.setattr("fnd.api.bench.write_report", lambda run, *_: run)
    path = write_csv("news.csv", create_source_rows())
    return partial(fnd.bench, datasets=path, models="tfidf+linear-svc", accuracy_only=True, out="out")


def compute_macro_f1(run, **cell_filter):
    predictions = run.predictions.join(run.results.filter(**cell_filter), on="cell_id", how="semi")
    return f1_score(predictions["label"], predictions["predicted"], average="macro")


def test_group_shows_the_drop_in_pooled_macro_f1_beside_fair(run_bench):
    run = run_bench(protocols="group", group="site")
    (table,) = create_shift_tables(RunAnalysis(run))
    ((_, fair_entry, group_entry),) = table.entries
    assert table.columns == ["Model", "fair", "group"]
    assert "macro-F1" in table.caption
    assert fair_entry.value == pytest.approx(compute_macro_f1(run, protocol="fair"))
    assert group_entry.value == pytest.approx(compute_macro_f1(run, protocol="group"))
    assert fair_entry.value > 0.85 > 0.6 > group_entry.value


def test_test_sets_are_shown_beside_the_fair_test_rows(run_bench):
    rows = create_source_rows(seed=1, row_count=200)
    paths = [
        write_csv("similar.csv", rows),
        write_csv("unsigned.csv", [row | {"text": row["text"][:27]} for row in rows]),
        write_csv("fakes.csv", [row for row in rows if row["label"] == "fake"]),
    ]
    run = run_bench(test_sets=paths)
    analysis = RunAnalysis(run)
    table, one_class_table = create_shift_tables(analysis)
    assert table.columns == ["Model", "fair", "similar", "unsigned"]
    assert [entry.value for entry in table.entries[0][1:]] == pytest.approx(
        [compute_macro_f1(run, test_dataset=name) for name in ("news", "similar", "unsigned")]
    )
    recalls = dict(run.results.select("test_dataset", "recall").rows())
    assert [entry.value for entry in one_class_table.entries[0][1:]] == pytest.approx(
        [recalls["news"], recalls["fakes"]]
    )
    assert "in accuracy on the fake rows only" in list(describe_robustness(analysis))[-1]


def test_curve_table_has_the_deciding_metric(run_bench):
    run = run_bench(protocols="curve")
    table = create_curve_table(RunAnalysis(run).evaluations)
    assert table.caption.startswith("Macro-F1")
    assert [entry.value for entry in table.entries[0][1:]] == pytest.approx(
        [compute_macro_f1(run, n_train=row_count) for row_count in (100, 300, 420)]
    )


def test_test_sets_with_one_file_name_are_named_with_their_directories(run_bench):
    paths = [write_csv(f"{name}/test.csv", create_source_rows(seed, 80)) for seed, name in enumerate("ab", 1)]
    (table,) = create_shift_tables(RunAnalysis(run_bench(test_sets=paths)))
    assert table.columns == ["Model", "fair", "a/test", "b/test"]
