"""The rendered formats of a report, and `fnd report`."""

import csv
import html
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from factories import create_scripted_run, read_markdown_report
from markdown_it import MarkdownIt
from matplotlib.figure import Figure as MatplotlibFigure
from pypdf import PdfReader

import fnd
from fnd.analysis.costs import list_pareto_optimal
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.formatting import format_evaluation_name, format_number, format_percent
from fnd.report.sections.projections import plot_projections
from fnd.storage.merge import merge_runs
from fnd.storage.run import write_run

METACHARACTER_NAMES = ["<script>alert(1)</script>", "a|b_c_%#$x$\\y", "=1+1", "*[w](z)* `q` {é} ^~&amp;"]
LATEX_PREAMBLE = r"\documentclass{article}\usepackage{booktabs,graphicx,longtable,tabularx}\begin{document}"

pytestmark = pytest.mark.renders_figures


def save_run(run, directory):
    Path(directory).mkdir()
    write_run(run, Path(directory))
    return directory


@pytest.fixture(scope="module")
def metacharacter_report_directory(tmp_path_factory):
    """The directory of a report whose model and corpus names have metacharacters of every output format."""
    directory = tmp_path_factory.mktemp("metacharacters") / "run"
    error_indices_by_model = {name: range(5 * index) for index, name in enumerate([*METACHARACTER_NAMES, "bert-base"])}
    costs = dict(zip(error_indices_by_model, (9.0, 10.0, 0.5, 1200.0, 30.0), strict=True))
    fnd.build_report(save_run(create_scripted_run(error_indices_by_model, name="=@_$d$<b>", costs=costs), directory))
    return directory


def parse_table_rows(markup):
    """Return the text of the cells of each HTML table row, without their notes."""
    rows = (re.findall(r"<td[^>]*>(.*?)</td>", row, re.S) for row in re.findall(r"<tr>.*?</tr>", markup, re.S))
    return [
        [html.unescape(re.sub(r"<(small|sub)>.*?</\1>|</?(b|strong)>", "", cell)).strip() for cell in row]
        for row in rows
        if row
    ]


def read_html_reports(directory):
    """Return report.html, and report.md with appendix.md converted to HTML."""
    markdown = read_markdown_report(directory)
    return [(directory / "report.html").read_text(), MarkdownIt("commonmark").enable("table").render(markdown)]


def read_pdf_text(path):
    return "\n".join(page.extract_text() for page in PdfReader(path).pages).replace("\u200b", "")


def count_quoted_texts(run, texts):
    tables = "".join(getattr(run, name).write_json() for name in ("examples", "details", "results", "audit"))
    content = tables + html.unescape((run.folder / "report.html").read_text())
    return sum(text in content for text in texts)


@pytest.mark.parametrize(
    ("table_name", "columns", "format_value"),
    [
        (
            "scores",
            ("accuracy", "precision", "recall", "f1", "macro_f1", "roc_auc"),
            lambda value: f"{100 * value:.0f}",
        ),
        ("costs", ("train_seconds", "cpu_latency_mean_ms", "cpu_latency_p50_ms", "cpu_latency_p95_ms"), format_number),
    ],
    ids=["scores", "costs"],
)
def test_every_format_matches_results_csv(sample_run, table_name, columns, format_value):
    directory = sample_run.folder
    html_tables = [parse_table_rows(markup) for markup in read_html_reports(directory)]
    latex = (directory / "tables" / f"{table_name}-sample-fair.tex").read_text()
    latex = re.sub(r"\\\\\[-2pt\].*?\\end\{tabular\}|\\begin\{tabular\}\[t\]\S*?@\{\}\}|\\textbf|[{}]", "", latex)
    pdf_text = read_pdf_text(directory / "appendix.pdf")
    note_pattern = r"\[[^\]]*\]|\d epochs, \d+ tokens, \d+% truncated(, like a constant answer)?"
    pdf_text = " ".join(re.sub(note_pattern, " ", " ".join(pdf_text.split())).split())
    cells = [
        cell
        for cell in csv.DictReader((directory / "results.csv").read_text().splitlines())
        if cell["protocol"] == "fair"
    ]
    assert len(cells) == 3
    for cell in cells:
        expected = [
            {"majority": "Majority class", "tfidf+svm": "TF-IDF + SVM", "bert-tiny": "BERT-tiny"}[cell["model"]],
            *(format_value(float(cell[name])) if cell[name] else "undefined" for name in columns),
        ]
        for rows in html_tables:
            assert expected in [row[: len(expected)] for row in rows]
        assert " & ".join(expected) in latex
        assert " ".join(expected) in pdf_text


def test_names_are_escaped_in_every_format(metacharacter_report_directory):
    for markup in read_html_reports(metacharacter_report_directory):
        assert set(METACHARACTER_NAMES) <= {row[0] for row in parse_table_rows(markup)}
        assert "<script>alert" not in markup
        assert "$d$<b>" not in markup
    pdf_text = "".join(read_pdf_text(metacharacter_report_directory / "report.pdf").split())
    assert all(name.replace(" ", "") in pdf_text for name in METACHARACTER_NAMES)
    for path in metacharacter_report_directory.glob("*.csv"):
        assert not any(cell.startswith(("=", "@")) for row in csv.reader(path.read_text().splitlines()) for cell in row)
    assert fnd.read_run(metacharacter_report_directory).results["model"].to_list()[:4] == METACHARACTER_NAMES


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_tables_compile_and_preserve_metacharacters(metacharacter_report_directory, sample_run):
    paths = [*metacharacter_report_directory.glob("tables/*.tex"), *sample_run.folder.glob("tables/*.tex")]
    body = "".join(f"\\input{{{path}}}\\clearpage\n" for path in paths)
    Path("tables.tex").write_text(LATEX_PREAMBLE + body + r"\end{document}")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "tables.tex"],
        capture_output=True,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
    )
    assert process.returncode == 0, process.stdout[-2000:]
    pdf_text = "".join(read_pdf_text("tables.pdf").split())
    for expected in ("<script>alert(1)</script>", "a|b", "%#$x$\\y", "=1+1", "*[w](z)*"):
        assert expected in pdf_text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_html_report_sorts_tables_fits_mobile_viewport_and_makes_no_request(metacharacter_report_directory):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 375, "height": 700}
        )
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("dialog", lambda dialog: (events.append("dialog"), dialog.dismiss()))
        page.goto((metacharacter_report_directory / "report.html").as_uri())
        table = page.locator("[id^=table-costs]")
        for expected in (["0.500", "9.00", "10.0", "30.0", "1,200"], ["1,200", "30.0", "10.0", "9.00", "0.500"]):
            table.get_by_role("button", name="Training time (s)").click()
            assert table.locator("td:nth-child(2)").all_inner_texts() == expected
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert events == [(metacharacter_report_directory / "report.html").as_uri()]


def test_bold_marks_scores_not_significantly_below_the_best(metacharacter_report_directory):
    table = (
        (metacharacter_report_directory / "report.html").read_text().split('id="table-scores')[1].split("</table>")[0]
    )
    accuracies = [re.findall(r"<td.*?>(.*?) <small>\[", row)[0].rsplit('">')[-1] for row in table.split("<tr>")[2:]]
    # 5 discordant rows give p = 0.06, and 10 give p = 0.002.
    assert accuracies == ["<b>100.0</b>", "<b>97.5</b>", "95.0", "92.5", "90.0"]


def test_report_is_rebuilt_identically_from_run_directory_without_torch(sample_run):
    Path("copy").mkdir()
    for name in ("run.json", "results.csv", "audit.csv", *(path.name for path in sample_run.folder.glob("*.parquet"))):
        shutil.copy(sample_run.folder / name, "copy")
    program = "import sys, fnd; fnd.build_report('copy'); assert not {'torch', 'evaluate'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
    for name in (
        "report.html",
        "report.md",
        "report.pdf",
        "appendix.pdf",
        "main.csv",
        "verdicts.csv",
        "tables/scores-sample-fair.tex",
    ):
        assert Path("copy", name).read_bytes() == (sample_run.folder / name).read_bytes(), name


@pytest.mark.renders_figures(False)
def test_run_stores_corpus_text_only_with_examples(sample_run):
    text_prefixes = [text[:40] for text in fnd.load_corpus("sample").frame["text"]]
    assert count_quoted_texts(sample_run, text_prefixes) == 0
    shutil.copytree(sample_run.folder, "copy")
    models = sample_run.results.filter(protocol="fair")["model"].to_list()
    run = fnd.bench(datasets="sample", models=models, epochs=2, max_tokens=32, device="cpu", examples=True, out="copy")
    assert count_quoted_texts(run, text_prefixes) > 0


@pytest.mark.renders_figures(False)
def test_merge_writes_new_directory_with_a_cost_table_per_machine(cli):
    save_run(create_scripted_run({"bow+svm": range(9)}, machine_name="laptop", costs={"bow+svm": 1.0}), "first")
    save_run(create_scripted_run({"bert-base": ()}, machine_name="server", costs={"bert-base": 50.0}), "second")
    exit_status, stdout, _ = cli("report", "first", "second")
    assert exit_status == 0
    assert len(fnd.read_run("first").results) == 1
    assert len(fnd.read_run("reports/latest").results) == 2
    assert "no costs measured on one machine" in " ".join(stdout.split())
    assert len(list(Path("reports/latest/tables").glob("costs-*"))) == 2
    assert cli("report", "first", "second", "--out", "first")[0] == 2


def test_merge_prefers_finished_cell_to_failed_cell():
    run = create_scripted_run({"bow+svm": ()})
    failed_run = replace(
        run, results=run.results.with_columns(status=pl.lit("failed")), predictions=run.predictions.clear()
    )
    assert merge_runs([failed_run, run]).results["status"].to_list() == ["ok"]


def test_merge_rejects_different_models_with_the_same_name():
    run = create_scripted_run({"bow+svm": ()})
    modified_spec = run.record.models[0].model_copy(update={"parameters": {"C": 0.1}})
    modified_run = replace(run, record=run.record.model_copy(update={"models": (modified_spec,)}))
    with pytest.raises(fnd.InputError, match=r"different models called 'bow\+svm'"):
        merge_runs([run, modified_run])


def test_two_splits_of_one_corpus_get_different_names():
    runs = [create_scripted_run({"bow+svm": ()}, row_count=row_count) for row_count in (100, 200)]
    assert len({format_evaluation_name(evaluation) for evaluation in RunAnalysis(merge_runs(runs)).evaluations}) == 2


def test_untimed_run_merges_with_timed_run_under_every_protocol(inline_jobs):
    settings = {
        "datasets": "sample",
        "models": ["bow+pac", "majority"],
        "protocols": ["fair", "cv", "curve", "deleaked", "temporal"],
    }
    fnd.bench(accuracy_only=True, seeds=2, out="untimed", **settings)
    fnd.bench(out="timed", **settings | {"protocols": "fair"})
    report = read_markdown_report(fnd.build_report("untimed", "timed").folder)
    for expected in ("in each of 10 folds", "Seed SD", "Learning curve on", "CPU latency against"):
        assert expected in report


@pytest.mark.parametrize(
    ("file_name", "corrupt_bytes", "message"),
    [
        ("run.json", lambda content: content[:50], "is damaged"),
        ("run.json", lambda content: json.dumps(json.loads(content) | {"format_version": 99}).encode(), "newer fnd"),
        ("predictions.parquet", lambda content: content[:-50], "is damaged"),
        ("results.csv", lambda content: content.replace(b"accuracy", b"x"), "is damaged"),
    ],
)
def test_corrupt_or_newer_run_directory_is_rejected(cli, sample_run, file_name, corrupt_bytes, message):
    shutil.copytree(sample_run.folder, "copy")
    path = Path("copy", file_name)
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    exit_status, _, stderr = cli("report", "copy")
    assert exit_status == 2
    assert message in stderr


def test_percent_precision_depends_on_row_count():
    assert [format_percent(0.98765, row_count) for row_count in (48, 400, 8980)] == ["99", "98.8", "98.77"]


def test_numbers_have_three_significant_digits():
    assert [format_number(value) for value in (0.012345, 9.996, 12345)] == ["0.0123", "10.0", "12,300"]


def test_pareto_front_excludes_dominated_points():
    assert list_pareto_optimal([(1, 80), (2, 80), (3, 95), (3, 90), (9, 94)], tuple) == [(1, 80), (3, 95)]


def test_outlier_is_clipped_in_tsne_panels_only():
    columns = ("pca_1", "pca_2", "tsne_1", "tsne_2", "tsne3_1", "tsne3_2", "tsne3_3")
    points = pl.DataFrame({name: [*range(101), 1e6] for name in columns}, strict=False).with_columns(label=pl.lit("a"))
    matplotlib_figure = MatplotlibFigure()
    plot_projections(points, ["a"], matplotlib_figure)
    assert [max(axes.lines[0].get_xdata()) for axes in matplotlib_figure.axes] == [1e6, 229, 229]
