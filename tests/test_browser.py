"""The prediction page and the HTML reports, in one shared Chromium.

They are in one module because Playwright occupies the main thread's event loop for as long as the browser is open.
"""

import math
import shutil
from pathlib import Path

import polars as pl
import pytest
from factories import FAKE_TEXT, REAL_TEXT, create_random_rows, create_scripted_run
from multiclass_corpus import MULTICLASS_WORDS, create_multiclass_rows
from playwright.sync_api import expect, sync_playwright
from servers import serve_in_thread

import fnd
from fnd.report.document import Document, Table, TableEntry
from fnd.report.html_page import render_html
from fnd.report.template_context import create_template_context
from fnd.storage.run import write_run

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

PHONE_WIDTH = 390
STORED_DIRECTORY = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page of a phone's size, which must raise no script error."""
    with browser.new_page(viewport={"width": PHONE_WIDTH, "height": 700}) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


@pytest.fixture(scope="module")
def page_url(saved_model_directory):
    with serve_in_thread(fnd.load_model(saved_model_directory)) as port:
        yield f"http://127.0.0.1:{port}/"


def submit_text(page, text):
    page.get_by_label("Paste an article").fill(text)
    page.get_by_role("button", name="Check").press("Enter")


def classify_text(page, text):
    submit_text(page, text)
    page.locator("#result").wait_for()


def read_explanation(page):
    """Return the value of each row, by its name."""
    rows = [row.split("\t") for row in page.locator("#terms tr").all_inner_texts()]
    return {row[0]: float(row[1].split()[0].replace("−", "-")) for row in rows}


def test_page_shows_predictions_and_escapes_markup(page, inline_jobs):
    markup = "<img/src=x/onerror=alert(1)>"
    rows = fnd.load_corpus("sample").frame.select(
        text=pl.col("text") + pl.when(label=1).then(pl.lit(f" {markup}")).otherwise(pl.lit("")),
        label=pl.col("label") == 0,
    )
    model = {"name": "<i>m</i>", "like": "tfidf+pac", "features": {"cleaning": {"tokens": "spaces"}}}
    with serve_in_thread(fnd.train(rows, "model", models=model)) as port:
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("dialog", lambda dialog: (events.append("dialog"), dialog.dismiss()))
        page.goto(f"http://127.0.0.1:{port}/")
        for text, label in ((REAL_TEXT, "real"), (f"{FAKE_TEXT} {markup}", "fake")):
            classify_text(page, text)
            assert page.inner_text("#label") == label
            assert (float(page.inner_text("#probability").split()[-1][:-1]) > 50) == (label == "fake")
    assert markup in page.inner_text("#terms")
    assert page.locator("img, i").count() == 0
    assert "does not check facts" in page.inner_text("body")
    assert "Its most frequent words include" in page.inner_text("#corpus")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
    assert all(event.startswith(f"http://127.0.0.1:{port}/") for event in events)


def test_page_shows_the_tuned_threshold_and_a_fake_label_below_one_half(page, inline_jobs):
    rows = pl.DataFrame(create_random_rows(400)).with_columns(
        label=pl.when(pl.int_range(pl.len()) % 8 == 0).then(pl.lit("fake")).otherwise(pl.lit("real"))
    )
    predictor = fnd.train(rows, "model", models="bow+nb", metric="balanced_accuracy")
    flagged_rows = predictor.predict(rows["text"]).with_columns(rows["text"]).filter(label="fake")
    _, p_fake, text = flagged_rows.sort("p_fake").row(0)
    threshold = predictor.card.class_thresholds[1]
    assert p_fake < 0.5
    with serve_in_thread(predictor) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        classify_text(page, text)
    assert (page.inner_text("#label"), page.inner_text("#probability")) == ("fake", f"{p_fake:.1%}")
    assert page.inner_text("#threshold") == f"{threshold:.1%}"
    values = read_explanation(page)
    assert values["Tuned threshold"] == pytest.approx(math.log((1 - threshold) / threshold), abs=0.006)
    assert values.pop("Total") == pytest.approx(sum(values.values()), abs=0.06)
    assert page.locator("#terms td:nth-child(2)").last.inner_text().endswith("fake")


def test_page_shows_each_class_of_several_as_text(page, inline_jobs):
    rows, class_name = pl.DataFrame(create_multiclass_rows(150)), "<img src=x>"
    with serve_in_thread(fnd.train(rows, "model", models="bow+nb", reading=fnd.Reading(multiclass=True))) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        classify_text(page, " ".join(MULTICLASS_WORDS[class_name][:3]))
    assert page.inner_text("#label") == page.locator("#classes td").first.inner_text() == class_name
    assert set(page.locator("#classes td:first-child").all_inner_texts()) == set(MULTICLASS_WORDS)
    assert page.locator("#terms td:nth-child(2)").last.inner_text().endswith("for")
    assert page.locator("img").count() == 0


def test_page_describes_the_corpus_and_gives_no_verdict_on_another_language(page, page_url):
    page.goto(page_url)
    classify_text(page, "El gobierno anunció hoy nuevas medidas para las escuelas, según el council.")
    assert "Invented news items" in page.inner_text("#corpus")
    assert page.inner_text("#language") == "English"
    assert page.inner_text("#result").startswith("No verdict")
    assert "Probability" not in page.inner_text("#result")
    assert page.inner_text("#known-fraction") == "11%"  # 7 of 62 letters


def test_editing_the_text_cancels_a_slow_request(page, page_url):
    page.goto(page_url)
    page.route("**/api/predict", lambda route: None)
    with page.expect_request("**/api/predict"):
        submit_text(page, FAKE_TEXT)
    assert page.inner_text("#progress") == "Checking…"
    with page.expect_event("requestfailed"):
        page.get_by_label("Paste an article").fill(REAL_TEXT)
    assert (page.is_visible("#result"), page.inner_text("#error"), page.inner_text("#progress")) == (False, "", "")
    page.unroute_all()
    classify_text(page, REAL_TEXT)
    assert page.inner_text("#label") == "real"
    expect(page.get_by_role("button", name="Check")).to_be_focused()


def test_hung_request_times_out_with_a_message(page, page_url):
    page.clock.install()
    page.goto(page_url)
    page.route("**/api/predict", lambda route: None)
    submit_text(page, FAKE_TEXT)
    page.clock.fast_forward(31_000)
    expect(page.get_by_role("alert")).to_have_text("The server did not answer within 30 seconds. Try again.")
    expect(page.get_by_role("button", name="Check")).to_be_focused()


def test_failed_request_gives_a_readable_message(page, page_url):
    page.goto(page_url)
    for handle_route, expected_message in (
        (lambda route: route.abort(), "does not respond"),
        (lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"), "no valid answer (status 502)"),
        (lambda route: route.fulfill(status=200, body="<h1>Log in</h1>"), "no valid answer (status 200)"),
        (lambda route: route.fulfill(status=503, body="Service Unavailable"), "is busy"),
        (lambda route: route.fulfill(status=429, json={"detail": "Too many requests."}), "Too many requests."),
    ):
        page.route("**/api/predict", handle_route, times=1)
        submit_text(page, FAKE_TEXT)
        expect(page.get_by_role("alert")).to_contain_text(expected_message)
        expect(page.get_by_role("button", name="Check")).to_be_focused()


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """A benchmark report, with a claims report and an audit report inside it."""
    directory = tmp_path_factory.mktemp("study")
    model_names = [f"{features}+{name}" for features in ("tfidf", "bow") for name in ("svm", "pac", "nb")]
    costs = dict(zip([*model_names, "bert-base"], (9.0, 10.0, 0.5, 2.0, 100.0, 30.0, 1200.0), strict=True))
    error_indices = {name: range(5 * index) for index, name in enumerate(costs)}
    write_run(create_scripted_run(error_indices, row_count=400, costs=costs), directory)
    fnd.build_report(directory)
    fnd.build_report(STORED_DIRECTORY / "claims-3", out=directory / "claims")
    fnd.build_report(STORED_DIRECTORY / "audit-3", out=directory / "audit #1")
    return directory


def read_column(table, title):
    """Return the first line of each visible cell in the column `title`."""
    index = table.locator("th").all_text_contents().index(title)
    return [
        text.split("\n")[0].strip() for text in table.locator(f"td:nth-child({index + 1}):visible").all_inner_texts()
    ]


@pytest.mark.parametrize("report_name", ["", "claims", "audit #1"])
def test_report_fits_a_phone(page, study_directory, report_name):
    requested_urls, url = [], (study_directory / report_name / "report.html").as_uri()
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(url)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
    boxes = page.locator("img, td:first-child, td.verdict, .grid td:not(.number) + td.number").evaluate_all(
        """elements => elements
            .filter(element => !element.matches(".number ~ .number"))
            .map(element => [element.closest("figure").id, element.getBoundingClientRect().toJSON()])"""
    )
    assert boxes
    assert {name for name, box in boxes if box["left"] < 0 or box["right"] > PHONE_WIDTH or box["width"] < 30} == set()
    assert requested_urls == [url]


def test_header_and_first_column_stay_in_view(page, study_directory):
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 250})
    page.goto((study_directory / "report.html").as_uri())
    container = page.locator("[id^=table-scores] .scroll").first
    offsets = container.evaluate("element => (element.scrollTo(999, 999), [element.scrollLeft, element.scrollTop])")
    assert min(offsets) > 20
    expect(container.locator("..")).to_have_class("clipped")
    container_box = container.bounding_box()
    assert container.locator("th").last.bounding_box()["y"] == pytest.approx(container_box["y"], abs=3)
    assert container.locator("td:first-child").last.bounding_box()["x"] == pytest.approx(container_box["x"], abs=1)


def test_costs_sort_numerically(page, study_directory):
    page.goto((study_directory / "report.html").as_uri())
    table, expected = page.locator("[id^=table-costs]"), ["0.500", "2.00", "9.00", "10.0", "30.0", "100", "1,200"]
    for direction, expected_texts in (("ascending", expected), ("descending", expected[::-1])):
        table.get_by_role("button", name="Training time (s)").click()
        assert read_column(table, "Training time (s)") == expected_texts
        assert table.locator(f"th[aria-sort={direction}]").text_content() == "Training time (s)"


def test_claims_sort_by_value_whatever_their_notation(page):
    page.goto((fnd.claims("karim", arithmetic_only=True).folder.resolve() / "report.html").as_uri())
    table = page.locator("#table-arithmetic-karim")
    table.get_by_role("button", name="Printed").click()
    texts = read_column(table, "Printed")
    assert texts[:5] == ["0.9949", "99.62%", "99.98%", "99.98%", "0.999889"]
    assert texts[5:] == ["4,356", "4,624", "17,121", "21,477", "23,421"]


def test_filter_shows_the_rows_of_matching_models(page, study_directory):
    page.goto((study_directory / "report.html").as_uri())
    table, search_box = page.locator("[id^=table-costs]"), page.get_by_label("Filter models")
    for query, expected_count in (("tfidf+svm", 1), ("TF-IDF", 3), ("pac, BERT", 3), ("", 7), ("unknown", 0)):
        search_box.fill(query)
        assert table.locator("tbody tr:visible").count() == expected_count
    assert table.get_by_text("No model in this table matches").is_visible()
    assert page.locator("figure:not(:has([data-model])) tr[hidden]").count() == 0


def test_contents_and_study_links_reach_their_targets(page, study_directory):
    page.goto((study_directory / "report.html").as_uri())
    assert page.locator("a[href^='#']").evaluate_all(
        "links => links.map(link => link.hash).filter(hash => !document.querySelector(hash))"
    ) == ["#top"]
    page.get_by_text("Contents", exact=True).click()
    page.get_by_label("Contents").get_by_role("link", name="References").first.click()
    expect(page.get_by_role("heading", name="References").first).to_be_in_viewport()
    for label, report_name in (("claims", "claims"), ("audit #1", "audit #1"), ("main", "")):
        page.get_by_label("Reports of this study").get_by_role("link", name=label).click()
        expect(page).to_have_url((study_directory / report_name / "report.html").as_uri())


def test_column_that_a_phone_hides_keeps_its_note_beside_the_name(page):
    rows = [["SVM", TableEntry("ISOT", note="800 of 27,370 train rows"), TableEntry("96.3", 96.3)]]
    document = Document("Title", "Subtitle", [Table("scores", "Caption.", ["Model", "Corpus", "Accuracy"], rows)], "")
    page.set_content(render_html(create_template_context(document), Path()))
    qualifiers = page.locator("td").first.evaluate("cell => getComputedStyle(cell, '::after').content")
    assert qualifiers == '"ISOT (800 of 27,370 train rows)"'


def test_filter_keeps_the_note_of_a_group_on_a_visible_row(page):
    rows = [
        [name, TableEntry(corpus, note=note), TableEntry("96.3", 96.3)]
        for name, corpus, note in (("SVM", "ISOT", "800 train rows"), ("BERT", "ISOT", ""), ("BERT", "LIAR", ""))
    ]
    table = Table("scores", "Caption.", ["Model", "Corpus", "Accuracy"], rows, group_column=1)
    page.set_content(render_html(create_template_context(Document("Title", "Subtitle", [table], "")), Path()))
    for query, expected_qualifiers in (
        ("bert", ["ISOT (800 train rows)", "LIAR"]),
        ("", ["ISOT (800 train rows)", "ISOT", "LIAR"]),
    ):
        page.get_by_label("Filter models").fill(query)
        visible_rows = page.locator("tbody tr:not([hidden])")
        assert (
            visible_rows.evaluate_all("rows => rows.map(row => row.cells[0].dataset.qualifiers)") == expected_qualifiers
        )
        assert visible_rows.first.locator("small").all_text_contents() == ["800 train rows"]
