"""The body of a bench report: its abstract, its tables, its prose and its figures."""

import re
import shutil
import subprocess
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from body_numbers import NUMBER_PATTERN, StoredNumbers, is_rounding_of, read_body_lines
from factories import create_imbalanced_corpus, create_predictor, create_scripted_run, create_simulated_run
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as MatplotlibFigure
from pypdf import PdfReader

import fnd
from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.display_names import format_corpus_name, format_model_name
from fnd.report.latex import render_latex_table
from fnd.report.main_rows import create_main_frame
from fnd.report.render import render_markdown
from fnd.report.sections.abstract import compose_abstract
from fnd.report.sections.conclusion import build_conclusion
from fnd.report.sections.main_table import build_main_table, build_summary_table
from fnd.report.sections.quality_cost import build_quality_cost_section
from fnd.report.sections.verdict_table import build_verdict_table
from fnd.storage.merge import merge_runs
from fnd.storage.run import write_run, write_table

REPORTS_DIRECTORY = Path(__file__).parents[2] / "reports"
GRID_MODELS = [f"{features}+{classifier}" for features in ("bow", "tfidf", "word2vec") for classifier in ("svm", "pac")]
COSTS = {"bow+svm": 2.13, "tfidf+pac": 0.377, "bert-base": 517.0}


def create_run(classical_error_count, transformer_error_count, name="news", row_count=1000, **settings):
    """Return a run with 200 test rows by default, in which `bow+svm` is the selected classical model."""
    error_indices = {
        "bow+svm": range(classical_error_count),
        "tfidf+pac": range(classical_error_count + 7),
        "bert-base": range(transformer_error_count),
    }
    settings = {"costs": COSTS, "valid_error_indices": {"tfidf+pac": range(9)}} | settings
    return create_scripted_run(error_indices, row_count, name=name, **settings)


def update_cells(run, model, **values):
    columns = {
        name: pl.when(pl.col("model") == model).then(pl.lit(value)).otherwise(name).cast(run.results.schema[name])
        for name, value in values.items()
    }
    return replace(run, results=run.results.with_columns(**columns))


def list_rows(table):
    """Return each row as a dictionary from a column's title to the entry's text and note."""
    return [
        {title: f"{entry.text} {entry.note}".strip() for title, entry in zip(table.columns, row, strict=True)}
        for row in table.entries
    ]


@pytest.fixture(scope="module")
def study_run():
    """A final verdict and a masked test on `news`, and a provisional verdict from another machine on `posts`."""
    posts_run = create_run(11, 12, "posts", 800, machine_name="m-0d1e2f", costs=COSTS | {"bert-base": 91.0})
    runs = [
        create_run(41, 9, machine_name="m-a1b2c3"),
        create_run(53, 34, protocol="deleaked", machine_name="m-a1b2c3"),
        update_cells(posts_run, "bert-base", epochs=1),
    ]
    return merge_runs(runs)


@pytest.fixture
def study_directory(study_run, tmp_path, monkeypatch):
    """The directory of `study_run`, with its derived tables and report.md."""

    def write_markdown(document, directory):
        (directory / "report.md").write_text(render_markdown(document))

    monkeypatch.setattr("fnd.report.render.render_document", write_markdown)
    write_run(study_run, tmp_path)
    return fnd.build_report(tmp_path).folder


def test_every_number_in_the_body_is_stored_and_a_changed_one_is_detected(study_directory):
    stored_numbers, lines = StoredNumbers(study_directory), read_body_lines(study_directory)
    assert stored_numbers.list_mismatches(lines) == []
    changed_lines = [
        f"{line[: match.start()]}{float(match[0].replace('−', '-')) + 0.13:.3f}{line[match.end() :]}"
        for line in lines
        for match in NUMBER_PATTERN.finditer(line)
        if "." in match[0]
    ]
    assert len(changed_lines) > 50
    assert [line for line in changed_lines if not stored_numbers.list_mismatches([line])] == []


def test_every_number_in_the_body_of_a_real_run_is_stored(sample_run):
    assert StoredNumbers(sample_run.folder).list_mismatches(read_body_lines(sample_run.folder)) == []


def test_reference_study_has_only_stored_numbers_on_at_most_ten_pages():
    directory = shutil.copytree(REPORTS_DIRECTORY / "reference", Path("study"))
    write_table(
        RunAnalysis(fnd.read_run(directory)).create_tables()["pairs.csv"], directory / "pairs.csv"
    )  # uncommitted
    assert len(PdfReader(directory / "report.pdf").pages) <= 10
    assert (
        "tested on McIntire (variant), BERT-base falls to 52.06% accuracy, and Char n-grams + LinearSVC gets 63.94%."
    ) in (directory / "report.md").read_text()
    assert StoredNumbers(directory).list_mismatches(read_body_lines(directory)) == []


def test_main_table_and_main_csv_match_results_csv_in_each_column(sample_run):
    rows = list_rows(next(build_main_table(RunAnalysis(sample_run))))
    cells = sample_run.results.filter(protocol="fair")
    columns = ["model", "accuracy", "f1", "train_seconds", "cpu_latency_p50_ms", "gpu_latency_p50_ms"]
    assert sample_run.table("main").select(columns).rows() == [
        pytest.approx(row) for row in cells.select(columns).rows()
    ]
    for row, cell in zip(rows, cells.to_dicts(), strict=True):
        assert is_rounding_of(row["Accuracy (%)"], 100 * cell["accuracy"])
        assert is_rounding_of(row["F1 (%)"], 100 * cell["f1"])
        assert is_rounding_of(row["Training time (s)"], cell["train_seconds"])
        assert is_rounding_of(row["CPU latency (ms)"], cell["cpu_latency_p50_ms"])
    assert [row["GPU latency (ms)"] for row in rows] == ["CPU only", "CPU only", "not measured"]


def test_first_page_has_the_abstract_the_verdict_and_the_main_table_in_order(sample_run):
    text = " ".join(PdfReader(sample_run.folder / "report.pdf").pages[0].extract_text().split())
    assert re.search(
        r"We measure .* Table 1\. The best transformer .* Caveats: .* Table 2\. Test scores and costs", text
    )
    assert "Model configurations" not in (sample_run.folder / "report.md").read_text()
    assert "Model configurations" in (sample_run.folder / "appendix.md").read_text()


def test_verdict_table_gives_winner_difference_cost_and_caveats_per_corpus(study_run):
    news_row, posts_row = list_rows(next(build_verdict_table(RunAnalysis(study_run))))
    assert list(news_row.values())[:4] == [
        "news 200 test rows",
        "Transformer better",
        "BERT-base 95.5% accuracy",
        "BoW + SVM 79.5% accuracy",
    ]
    assert news_row["Difference"].startswith("+16.0 [")
    assert (news_row["Training time"], posts_row["CPU latency"]) == ("240×", "43×")
    assert news_row["Caveats"] == (
        "On news with source markers masked, BERT-base falls to 83.0% accuracy, and BoW + SVM gets 73.5%. One seed."
    )
    assert posts_row["Verdict"] == "Inconclusive provisional"
    assert posts_row["Caveats"].startswith("Provisional: 1 of 3 epochs. About ")


def test_corpus_without_a_verdict_names_the_missing_family(study_run):
    classical_run = create_scripted_run({"tfidf+svm": range(2)}, 100)
    analysis = RunAnalysis(merge_runs([study_run, classical_run]))
    assert "on the CPU. On made, which has no verdict, TF-IDF + SVM reaches 90%" in compose_abstract(analysis)
    row = list_rows(next(build_verdict_table(analysis)))[-1]
    assert row["Caveats"].startswith("The run has no result of a transformer on this corpus.")


def test_abstract_marks_cost_ratios_that_all_have_a_reduced_budget():
    run = update_cells(create_run(5, 1, row_count=200), "bert-base", epochs=1)
    assert "With a reduced budget, the transformer takes 240 times" in compose_abstract(RunAnalysis(run))


def test_verdict_table_says_that_a_training_time_includes_a_grid_search():
    run = create_run(5, 1, row_count=200)
    specs = tuple(
        spec.model_copy(update={"grid": {"C": (1, 10)}}) if spec.name == "bow+svm" else spec
        for spec in run.record.models
    )
    analysis = RunAnalysis(replace(run, record=run.record.model_copy(update={"models": specs})))
    (row,) = list_rows(next(build_verdict_table(analysis)))
    assert "The training time of BoW + SVM includes a hyperparameter search." in row["Caveats"]


def test_main_frame_has_the_budget_beside_each_score(study_run):
    frame = create_main_frame(RunAnalysis(study_run)).filter(model="bert-base")
    assert frame.select("dataset", "n_train", "n_test", "epochs").rows() == [
        ("news", 700, 200, 3),
        ("posts", 560, 160, 1),
    ]


def test_summary_table_keeps_each_family_together():
    runs = [
        create_scripted_run({classical_name: range(5), "bert-base": range(1)}, row_count, name=name)
        for name, classical_name, row_count in (("news", "chars+pac", 200), ("posts", "bow+svm", 300))
    ]
    table = next(build_summary_table(RunAnalysis(merge_runs(runs))))
    assert [row[0].identifier for row in table.entries] == ["bow+svm", "chars+pac", "bert-base"]


def test_abstract_and_conclusion_call_only_provisional_verdicts_provisional(study_run):
    analysis = RunAnalysis(study_run)
    assert (
        ". The transformer is better on news by 16.0 points. Provisionally, the comparison is inconclusive on posts. "
        "On news, the transformer takes 240 times as long to train"
    ) in compose_abstract(analysis)
    conclusion = list(build_conclusion(analysis))[1].text
    assert re.findall(r"(?:^|\. )(Provisionally[^:.]*)", conclusion) == [
        "Provisionally, the comparison is inconclusive on posts"
    ]


@pytest.mark.parametrize(("transformer_cost", "expected"), [(517.0, True), (0.5, False), (None, False)])
def test_conclusion_rejects_a_worse_transformer_on_cost_only_if_it_costs_more(transformer_cost, expected):
    analysis = RunAnalysis(create_run(2, 20, row_count=300, costs=COSTS | {"bert-base": transformer_cost}))
    conclusion = list(build_conclusion(analysis))[1].text
    assert conclusion.startswith("The classical model is better on news by 30 points of accuracy.")
    assert ("not worth its cost" in conclusion) == expected


def test_abstract_counts_corpora_whose_names_would_exceed_120_words():
    runs = [create_run(8, 0, f"{'long name ' * 30}{index}", 200 + 5 * index) for index in range(2)]
    abstract = compose_abstract(RunAnalysis(merge_runs(runs)))
    assert len(abstract.split()) <= 120
    assert "The transformer is better in 2 of 2 comparisons." in abstract


def test_body_has_no_machine_hash_model_identifier_or_private_term(study_directory):
    body = re.sub(r"\(figures/.*?\)", "", (study_directory / "report.md").read_text())
    assert re.findall(r"\bm-[0-9a-f]{6}|\w\+\w+|bert-base|\bdeleaked\b|\bfair\b|\bcells?\b", body) == []
    assert "machines A and B (each " in body


def test_untimed_run_of_one_model_claims_no_comparison_and_no_cost():
    analysis = RunAnalysis(create_scripted_run({"tfidf+svm": range(2)}, 100))
    assert compose_abstract(analysis) == (
        "We measure the accuracy of 1 fake-news classifier on one corpus. There is no verdict, which needs a classical "
        "model and a transformer on one split. On made, TF-IDF + SVM reaches 90% accuracy."
    )
    (row,) = list_rows(next(build_main_table(analysis)))
    assert list(row.values())[-3:] == ["not measured"] * 3
    assert list(build_quality_cost_section(analysis)) == []


def test_main_table_of_many_models_has_the_standard_the_selected_and_the_custom_ones():
    other_models = ["bow+nb", "bow+tree", "tfidf+nb", "chars+pac", "chars+nb"]
    error_indices = dict.fromkeys(["bert-base", "majority", *other_models, *reversed(GRID_MODELS)], range(5))
    valid_error_indices = {name: range(3) for name in error_indices if name != "chars+pac"}
    run = create_scripted_run(error_indices, 200, valid_error_indices=valid_error_indices)
    analysis = RunAnalysis(run)
    (evaluation,) = analysis.evaluations
    results = [
        replace(result, traits=replace(result.traits, is_custom=result.name == "bow+nb"))
        for result in evaluation.model_results
    ]
    vars(analysis)["evaluations"] = [replace(evaluation, model_results=tuple(results))]
    frame = create_main_frame(analysis)
    assert frame["model"].to_list() == ["bert-base", *GRID_MODELS, "bow+nb", "chars+pac"]
    assert frame.filter("selected")["model"].to_list() == ["bert-base", "chars+pac"]


def test_main_table_gives_mean_and_deviation_over_seeds_and_the_deciding_metric():
    def predict(part, seed):
        return create_predictor(recall=0.5 + 0.2 * seed)(part, seed)

    run = create_simulated_run(create_imbalanced_corpus(1000, 100), {"bow+pac": predict}, "macro_f1", seed_count=3)
    (row,) = list_rows(next(build_main_table(RunAnalysis(run))))
    for title, column in (("Accuracy (%)", "accuracy"), ("F1 (%)", "f1"), ("Macro-F1 (%)", "macro_f1")):
        percents = 100 * run.results[column].to_numpy()
        assert row[title] == f"{np.mean(percents):.1f} ± {np.std(percents, ddof=1):.1f}"


def test_main_table_labels_the_costs_of_a_model_that_ran_on_a_gpu_elsewhere():
    server_run = create_scripted_run(
        {"bert-base": range(1)}, 200, name="news", machine_name="server", costs={"bert-base": 9.0}
    )
    server_run = update_cells(server_run, "bert-base", train_device="cuda", gpu_latency_p50_ms=3.5)
    rows = list_rows(next(build_main_table(RunAnalysis(merge_runs([create_run(5, 1, row_count=200), server_run])))))
    assert [list(row.values())[-4:] for row in rows[-2:]] == [
        ["517", "517", "not measured", "A"],
        ["9.00 GPU", "9.00", "3.50", "B"],
    ]


def test_model_without_a_result_is_named_under_the_main_table():
    run = update_cells(create_run(5, 1, row_count=200), "bert-base", status="failed")
    table, paragraph = build_main_table(RunAnalysis(run))
    assert [row[0].identifier for row in table.entries] == ["bow+svm", "tfidf+pac"]
    assert paragraph.text.startswith("Some or all fits of BERT-base on news gave no result.")


def test_main_table_of_six_classes_says_that_f1_is_their_mean():
    table = next(build_main_table(RunAnalysis(fnd.read_run(REPORTS_DIRECTORY / "h100" / "liar6"))))
    assert "F1 is the mean over the classes." in table.caption


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_main_and_summary_tables_fit_a_two_column_article(study_run):
    analysis = RunAnalysis(study_run)
    main_table, summary_table = next(build_main_table(analysis)), next(build_summary_table(analysis))
    long_name = "hf:an-organisation/a-checkpoint-with-a-long-name_v2+logreg (100% & tuned)"
    widest_row = [
        replace(entry, note="± 11.80") if "%" in title else entry
        for title, entry in zip(main_table.columns, main_table.entries[0], strict=True)
    ]
    main_rows = [
        [
            replace(widest_row[0], text=long_name if row_index == 0 else "TF-IDF + SVM"),
            f"corpus {corpus_index}",
            *widest_row[2:],
        ]
        for corpus_index in range(9)
        for row_index in range(11)
    ]
    tables = [
        main_table,
        summary_table,
        replace(main_table, name="long", rows=main_rows),
        replace(
            summary_table,
            name="wide",
            columns=["Model", *["CONSTRAINT_and_more (subset)"] * 9],
            rows=[[long_name, *[widest_row[2]] * 9]],
        ),
    ]
    sources = list(map(render_latex_table, tables))
    assert not re.search(r"resizebox|sbox|\\begin\{tabular\}", "".join(sources))
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,tabularx}\begin{document}Text." + "\n"
    Path("paper.tex").write_text(preamble + "".join(sources) + r"\end{document}")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert process.returncode == 0, process.stdout[-2000:]
    assert re.findall(r"Overfull.*|Float too large.*", process.stdout) == []
    text = "".join(page.extract_text() for page in PdfReader("paper.pdf").pages)
    assert text.count("11.80") == 2 * len(main_rows) + 9


def test_figure_labels_its_points_without_overlap_or_legend():
    error_indices = {name: range(10 + index % 2) for index, name in enumerate(GRID_MODELS)} | {"bert-base": ()}
    costs = {name: 1 + index / 20 for index, name in enumerate(GRID_MODELS)} | {"bert-base": 500.0}
    *_, figure = build_quality_cost_section(RunAnalysis(create_scripted_run(error_indices, 500, costs=costs)))
    matplotlib_figure = MatplotlibFigure((6.7, figure.height_inches))
    figure.draw(matplotlib_figure)
    renderer = FigureCanvasAgg(matplotlib_figure).get_renderer()
    assert matplotlib_figure.legends == []
    assert len(matplotlib_figure.axes) == 2
    for axes in matplotlib_figure.axes:
        assert {text.get_text() for text in axes.texts} == set(map(format_model_name, error_indices))
        boxes = [text.get_window_extent(renderer) for text in axes.texts]
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_example_rows_without_excerpts_have_a_file_but_are_not_shown(sample_run):
    assert "Example rows" in sample_run.read_latex("examples-sample-fair")
    assert "Example rows" not in (sample_run.folder / "report.html").read_text()


def test_run_gives_its_latex_and_figures(sample_run):
    assert r"\label{tab:main}" in sample_run.read_latex("main")
    figure = sample_run.find_figures()["quality-cost-sample-fair"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.pdf_path.read_bytes().startswith(b"%PDF")
    with pytest.raises(fnd.InputError, match="main"):
        sample_run.read_latex("mian")


def test_run_without_a_report_names_the_function_that_builds_it(study_run, tmp_path):
    with pytest.raises(fnd.InputError, match=r"has no report\. Create one with `fnd\.build_report`"):
        replace(study_run, folder=tmp_path).find_figures()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tfidf+svm", "TF-IDF + SVM"),
        ("chars+linear-svc (tuned)", "Char n-grams + LinearSVC (tuned)"),
        ("bow+pac / bert-base (1 x 64 tokens)", "BoW + PAC / BERT-base (1 x 64 tokens)"),
        ("cascade:tfidf+svm,bert-base", "Cascade: TF-IDF + SVM to BERT-base"),
        ("my model+2", "my model+2"),
    ],
)
def test_model_display_name(name, expected):
    assert format_model_name(name) == expected


def test_only_a_built_in_corpus_has_a_display_name():
    names = [format_corpus_name("liar", edition) for edition in ("official", "subset", "own")]
    assert names == ["LIAR", "LIAR (subset)", "liar"]
