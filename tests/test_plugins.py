"""A model family, a metric, a protocol and a back end, each added from one module outside the package."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl
import pytest
from plugins.lexicon_model import LexiconFactory
from plugins.specificity_metric import Specificity
from plugins.unbatched_backend import UnbatchedBackend
from plugins.uppercase_protocol import UppercaseProtocol
from sklearn.metrics import recall_score

import fnd
from fnd.extensions import BACKENDS, METRICS, MODEL_FACTORIES, PROTOCOLS


@contextmanager
def register_plugins():
    plugins = [
        (MODEL_FACTORIES, LexiconFactory()),
        (METRICS, Specificity()),
        (PROTOCOLS, UppercaseProtocol()),
        (BACKENDS, UnbatchedBackend()),
    ]
    with ExitStack() as stack:
        for registry, plugin in plugins:
            registry.register(plugin)
            stack.callback(registry.unregister, plugin.name)
        yield


@pytest.fixture
def plugin_run():
    """A timed run in real worker processes, which have no registered plug-ins, and its report."""
    models = [
        {"name": "lexicon", "grid": {"min_count": [1000, 2]}},
        "tfidf+pac",
        {"name": "unbatched bert", "like": "bert-tiny", "parameters": {"backend": "unbatched"}},
    ]
    with register_plugins():
        run = fnd.bench(
            datasets="sample",
            models=models,
            protocols=["fair", "uppercase"],
            epochs=1,
            max_tokens=32,
            device="cpu",
            out="plugins",
        )
    return run, (run.folder / "appendix.md").read_text()


def test_plugins_are_benchmarked_and_reported(plugin_run, tmp_path):
    """One test, since each would repeat the run."""
    run, report = plugin_run
    assert run.results["status"].to_list() == ["ok"] * 7  # with the refit on truncated texts

    lexicon_cell = run.results.filter(model="lexicon", protocol="fair").row(0, named=True)
    assert (lexicon_cell["family"], lexicon_cell["backend"], lexicon_cell["chosen"]) == (
        "lexical",
        "word votes",
        '{"min_count": 2}',
    )
    assert lexicon_cell["accuracy"] > 0.7
    assert lexicon_cell["roc_auc"] > 0.7
    assert lexicon_cell["cpu_latency_p50_ms"] > 0
    assert "A vote of the text's words" in report
    assert "lexicon" in (run.folder / "tables" / "headline.tex").read_text()

    predictions = run.predictions.filter(cell_id=lexicon_cell["cell_id"])
    expected_specificity = recall_score(predictions["label"], predictions["predicted"], pos_label="real")
    assert lexicon_cell["specificity"] == pytest.approx(expected_specificity)
    assert (predictions["score"] > 0).to_list() == (predictions["predicted"] == "fake").to_list()
    score_row = run.table("scores").filter(model="lexicon", protocol="fair", metric="specificity").row(0, named=True)
    assert score_row["low"] < expected_specificity == pytest.approx(score_row["mean"])
    assert "| Specificity |" in report

    assert run.results.remove(protocol="truncated")["split_id"].n_unique() == 2
    assert "| sample (demonstration) with test texts in upper case <sub>" in (run.folder / "report.md").read_text()
    assert run.table("verdicts")["protocol"].to_list() == ["fair", "uppercase"]

    transformer_cell = run.results.filter(model="unbatched bert").row(0, named=True)
    assert (transformer_cell["backend"], transformer_cell["cpu_precision"]) == ("transformers, single texts", "fp32")
    assert "run on the back end unbatched" in report

    # The plug-ins are no longer registered.
    rebuilt_run = fnd.build_report(run.folder, out=tmp_path / "copy")
    assert rebuilt_run.table("verdicts").equals(run.table("verdicts"))
    assert fnd.read_run(rebuilt_run.folder).results["specificity"].equals(run.results["specificity"])
    rebuilt_report = (rebuilt_run.folder / "appendix.md").read_text()
    assert "A vote of the text's words" in rebuilt_report
    assert "with test texts in upper case" in rebuilt_report


def test_plugin_model_is_listed_saved_and_loaded(inline_jobs, cli):
    with register_plugins():
        assert "a vote of the text's words" in cli("list")[1]
        card = fnd.train("sample", "model", models="lexicon").card
        test_rows = fnd.load_split("sample")["test"].to_polars()
        predicted_labels = fnd.load_model("model").predict(test_rows["text"])["label"]
    assert ((predicted_labels == "fake") == test_rows["label"].cast(pl.Boolean)).mean() == card.scores["accuracy"]
    with pytest.raises(fnd.InputError, match="Register the plug-in"):
        fnd.load_model("model")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": "lexicon", "parameters": {"size": 1}}, "size"),
        ({"name": "bert-tiny", "parameters": {"backend": "unbatch"}}, "Did you mean 'unbatched'"),
        ({"name": "bert-tiny-int8", "parameters": {"backend": "unbatched"}}, "int8 selects the back end"),
    ],
)
def test_invalid_plugin_parameters_are_rejected_before_training(model, message):
    with register_plugins(), pytest.raises(fnd.InputError, match=message):
        fnd.bench(datasets="sample", models=[model], device="cpu")
    assert not Path("reports").exists()


def test_registry_rejects_builtin_names_and_classes():
    metric = Specificity()
    metric.name = "accuracy"
    with pytest.raises(fnd.InputError, match="is a built-in metric"):
        METRICS.register(metric)
    with pytest.raises(fnd.InputError, match=r"Specificity\(\)"):
        METRICS.register(Specificity)


def test_factories_and_protocols_do_not_import_numerical_libraries():
    program = "import sys, fnd.cli.listing as listing; listing.print_names(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "polars", "sklearn", "torch"} & set(modules) == set()
