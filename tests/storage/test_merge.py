"""`fnd report` with `--out`, and models that two runs share."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from factories import create_scripted_run

import fnd
from fnd.file_utils import write_atomically
from fnd.storage.merge import merge_runs
from fnd.storage.run import write_run

ERROR_INDICES = {"bow+svm": range(9), "bow+pac": range(5)}


@pytest.fixture(autouse=True)
def _disabled_rendering(monkeypatch):
    monkeypatch.setattr(
        "fnd.report.render.render_document", lambda document, directory: (directory / "report.md").touch()
    )


def store_run(run, directory):
    Path(directory).mkdir()
    write_run(run, Path(directory))


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("[!.]*")}


def interrupt_run(run):
    results = run.results.with_columns(status=pl.lit("skipped"), reason_code=pl.lit("interrupted"))
    return replace(run, results=results, predictions=run.predictions.clear(), details=run.details.clear())


@pytest.mark.parametrize(
    "modify_run",
    [
        pytest.param(interrupt_run, id="interrupted"),
        pytest.param(lambda run: replace(run, results=run.results.with_columns(train_seconds=9.0)), id="other timings"),
    ],
)
def test_run_with_an_equal_record_does_not_overwrite_finished_cells(modify_run):
    finished_run = create_scripted_run(ERROR_INDICES, row_count=100)
    store_run(modify_run(finished_run), "source")
    store_run(finished_run, "target")
    expected_files = read_files("target")
    with pytest.raises(fnd.InputError, match="already holds another run"):
        fnd.build_report("source", out="target")
    assert read_files("target") == expected_files


@pytest.mark.parametrize("file_name", ["predictions.parquet", "results.csv", "scores.csv", "verdicts.csv", None])
def test_merge_is_idempotent_after_an_interrupt_at_any_file(monkeypatch, file_name):
    for model_name, error_indices in ERROR_INDICES.items():
        store_run(create_scripted_run({model_name: error_indices}, row_count=100), model_name)
    fnd.build_report(*ERROR_INDICES, out="expected")

    def interrupt_write(path):
        if path.name == file_name:
            raise KeyboardInterrupt
        return write_atomically(path)

    if file_name:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("fnd.storage.run.write_atomically", interrupt_write)
            fnd.build_report(*ERROR_INDICES, out="merged")
    else:
        fnd.build_report(*ERROR_INDICES, out="merged")
    fnd.build_report(*ERROR_INDICES, out="merged")
    assert read_files("merged") == read_files("expected")


def test_runs_merge_unless_they_record_different_revisions_of_a_model():
    run = create_scripted_run({"bert-base": ()}, row_count=100)

    def set_revision(revision):
        models = (run.record.models[0].model_copy(update={"revision": revision}),)
        return replace(run, record=run.record.model_copy(update={"models": models}))

    assert len(merge_runs([set_revision(None), set_revision("a" * 40), set_revision(None)]).results) == 1
    with pytest.raises(fnd.InputError, match="differ in revision"):
        merge_runs([set_revision(None), set_revision("a" * 40), set_revision("b" * 40)])


def create_run_with_metric(model_name, selection_metric, requested_metric=None, name="made"):
    run = create_scripted_run({model_name: ()}, row_count=100, name=name)
    return replace(
        run,
        record=run.record.model_copy(update={"metric": requested_metric}),
        results=run.results.with_columns(selection_metric=pl.lit(selection_metric, pl.String)),
    )


def set_train_counts(run, protocol, real_count, fake_count):
    (split,) = run.record.splits
    counts = split.counts | {"train": {"real": real_count, "fake": fake_count}}
    splits = (split.model_copy(update={"protocol": protocol, "counts": counts}),)
    return replace(run, record=run.record.model_copy(update={"splits": splits}))


@pytest.mark.parametrize("other_metric", ["accuracy", None])
def test_runs_that_selected_by_different_metrics_on_one_corpus_are_refused(other_metric):
    runs = [create_run_with_metric("bow+svm", "mcc", "mcc"), create_run_with_metric("bert-base", other_metric)]
    with pytest.raises(fnd.InputError, match="on made by different metrics: mcc and accuracy"):
        merge_runs(runs)


def test_each_corpus_keeps_its_metric_in_a_merged_run():
    runs = [
        create_run_with_metric("bow+svm", "mcc", "mcc"),
        create_run_with_metric("bow+svm", "accuracy", name="other"),
    ]
    merged_run = merge_runs(runs)
    assert merged_run.record.metric is None
    assert merged_run.results.select("dataset", "selection_metric").rows() == [("made", "mcc"), ("other", "accuracy")]


def test_run_without_tuned_thresholds_merges_only_on_a_balanced_corpus():
    legacy_run, run = create_run_with_metric("bow+svm", None), create_run_with_metric("bert-base", "accuracy")
    assert len(merge_runs([legacy_run, run]).results) == 2
    with pytest.raises(fnd.InputError, match="tuned no thresholds"):
        merge_runs([set_train_counts(legacy_run, "fair", 630, 70), run])


@pytest.mark.parametrize(("protocol", "real_count", "fake_count"), [("temporal", 630, 70), ("fair", 9, 1)])
@pytest.mark.parametrize("other_protocol", ["fair", "temporal"])
def test_runs_without_tuned_thresholds_always_merge(protocol, real_count, fake_count, other_protocol):
    runs = [
        set_train_counts(create_run_with_metric("bow+svm", None), protocol, real_count, fake_count),
        set_train_counts(create_run_with_metric("bert-base", None), other_protocol, 35, 35),
    ]
    assert len(merge_runs(runs).results) == len(merge_runs(runs[::-1]).results) == 2


@pytest.mark.parametrize(
    ("protocol", "real_count", "fake_count", "other_protocol"),
    [("temporal", 630, 70, "fair"), ("fair", 9, 1, "fair"), ("temporal", 630, 70, "temporal")],
)
def test_skewed_split_does_not_make_a_corpus_imbalanced(protocol, real_count, fake_count, other_protocol):
    runs = [
        set_train_counts(create_run_with_metric("bow+svm", None), protocol, real_count, fake_count),
        set_train_counts(create_run_with_metric("bert-base", "accuracy"), other_protocol, 35, 35),
    ]
    assert len(merge_runs(runs).results) == len(merge_runs(runs[::-1]).results) == 2


def test_runs_with_and_without_a_step_floor_merge_unless_it_added_steps():
    run = create_scripted_run({"bert-base": ()}, row_count=100)  # 70 train rows: 3 epochs of 5 steps

    def set_steps(min_steps, train_steps):
        spec = run.record.models[0].apply_budget(None, None)
        models = (spec.model_copy(update={"parameters": spec.parameters | {"min_steps": min_steps}}),)
        results = run.results.with_columns(train_steps=pl.lit(train_steps, pl.Int64))
        return replace(run, record=run.record.model_copy(update={"models": models}), results=results)

    assert len(merge_runs([set_steps(0, None), set_steps(10, 15)]).record.models) == 2
    with pytest.raises(fnd.InputError, match="to reach its `min_steps`"):
        merge_runs([set_steps(0, None), set_steps(400, 200)])
    with pytest.raises(fnd.InputError, match=r"differ in parameters\.min_steps"):
        merge_runs([set_steps(300, 200), set_steps(400, 200)])
