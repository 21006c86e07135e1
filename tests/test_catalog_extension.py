"""As docs/architecture.md states, a corpus, a classifier or a figure is added by a single edit."""

from pathlib import Path

import pytest
from factories import create_random_rows, create_scripted_run, write_csv

import fnd
from fnd.analysis.run_analysis import RunAnalysis
from fnd.data.catalog import CORPORA, CorpusFile, CorpusSource
from fnd.models.catalog import CLASSIFIERS, Classifier
from fnd.report import builder
from fnd.report.builder import build_document
from fnd.report.document import Figure
from fnd.report.render import render_document

pytestmark = pytest.mark.usefixtures("inline_jobs")


def test_catalog_entry_adds_a_corpus_without_a_mirror(monkeypatch, cli):
    source = CorpusSource(
        "posts", "Posts", "Model-labelled", 100, (CorpusFile("p.csv"),), text_columns=("post",), label_column="verdict"
    )
    monkeypatch.setitem(CORPORA, "posts", source)
    Path("data").mkdir()
    with pytest.raises(fnd.InputError, match=r"no public mirror\. Put p\.csv in posts/ under the data directory"):
        fnd.bench(datasets="posts", models="majority", data_dir="data")
    write_csv("data/posts/p.csv", [{"post": row["text"], "verdict": row["label"]} for row in create_random_rows(100)])
    run = fnd.bench(datasets="posts", models="majority", data_dir="data", accuracy_only=True)
    assert run.results.select("n_train", "edition").row(0) == (70, "variant")
    assert fnd.load_corpus("posts", "data").metadata.columns == []
    assert "posts" in cli("list")[1]


def test_catalog_entry_adds_a_classifier(monkeypatch, cli):
    monkeypatch.setitem(CLASSIFIERS, "ridge", Classifier("sklearn.linear_model:RidgeClassifier", "ridge regression"))
    run = fnd.bench(datasets="sample", models="tfidf+ridge")
    assert "Classifier: ridge regression" in (run.folder / "appendix.md").read_text()
    fnd.train("sample", "model", models="tfidf+ridge")
    assert fnd.load_model("model").card.scores["accuracy"] == run.results["accuracy"].item() > 0.7
    assert "ridge" in cli("list")[1]


def test_section_function_adds_a_figure(monkeypatch):
    def build_length_section(analysis):
        (evaluation,) = analysis.main_evaluations
        yield Figure(
            "lengths",
            "Words in a text.",
            2,
            lambda matplotlib_figure: matplotlib_figure.subplots().hist(evaluation.rows["words"]),
        )

    title, sections = builder._OUTLINES["bench"]
    monkeypatch.setitem(builder._OUTLINES, "bench", (title, (*sections, build_length_section)))
    render_document(build_document(RunAnalysis(create_scripted_run({"bow+svm": ()}, row_count=100))), Path("report"))
    assert sorted(path.name for path in Path("report/figures").glob("lengths.*")) == ["lengths.pdf", "lengths.png"]
    assert all("Words in a text." in Path("report", name).read_text() for name in ("report.md", "report.html"))
