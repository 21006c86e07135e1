"""The Pareto front, the recommendation and costs in money, on scripted runs."""

from dataclasses import replace

import polars as pl
import pytest
from factories import create_scripted_run
from hypothesis import given
from hypothesis import strategies as st

import fnd
from fnd.analysis.cascades import select_best_overall
from fnd.analysis.costs import list_pareto_optimal
from fnd.analysis.run_analysis import RunAnalysis
from fnd.metrics.selection import ValidationScore
from fnd.models.spec import ModelSpec
from fnd.models.stages import resolve_with_stages
from fnd.report.document import Paragraph, Table
from fnd.report.sections.costs import build_cost_section
from fnd.report.sections.recommendation import build_pareto_section, describe_recommendations
from fnd.storage.merge import merge_runs
from fnd.storage.run import write_run

LATENCIES_MS = {"weak": 0.1, "cheap": 0.5, "dominated": 2, "bert-base": 50}
# Of 1,000 validation rows, `cheap` has exactly the margin of one point more errors than `bert-base`.
VALID_ERRORS = {"weak": range(11), "cheap": range(10), "dominated": range(10), "bert-base": ()}


def create_run(test_errors=None, names=tuple(LATENCIES_MS), machine_name="one", **columns):
    errors = {name: (test_errors or {}).get(name, ()) for name in names}
    run = create_scripted_run(
        errors, 10_000, costs=LATENCIES_MS, valid_error_indices=VALID_ERRORS, machine_name=machine_name
    )
    return set_columns(run, **columns)


def set_columns(run, **columns):
    """Set columns of `results.csv`, each from a dictionary by model name."""
    expressions = {name: pl.col("model").replace_strict(values, default=None) for name, values in columns.items()}
    return replace(run, results=run.results.with_columns(**expressions))


def get_recommended_row(run):
    return RunAnalysis(run).create_tables()["recommendation.csv"].row(by_predicate=pl.col("recommended"), named=True)


def format_blocks(blocks):
    """Return each paragraph's text, and each table's caption and rows, as lines."""
    lines = [block.text for block in blocks if isinstance(block, Paragraph)]
    for table in (block for block in blocks if isinstance(block, Table)):
        lines += [
            table.caption,
            *(" | ".join(f"{cell.text} {cell.note}".strip() for cell in row) for row in table.entries),
        ]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def run():
    run = create_run()
    assert run.results["n_valid"][0] == 1000
    return run


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), unique=True))
def test_pareto_front_has_exactly_the_points_that_no_other_dominates(points):
    expected = [
        point
        for point in points
        if not any(other != point and other[0] <= point[0] and other[1] >= point[1] for other in points)
    ]
    assert list_pareto_optimal(points, lambda point: point) == sorted(expected)


def test_front_excludes_a_slower_model_with_the_same_score(run):
    (recommendation,) = RunAnalysis(run).recommendations
    assert [result.name for result in recommendation.pareto_front] == ["weak", "cheap", "bert-base"]


@pytest.mark.parametrize(
    ("error_count", "confirmation", "phrase"),
    [(2, "confirmed", "rows confirm this"), (20, "inconclusive", "neither confirm"), (100, "refuted", "rows refute")],
)
def test_test_rows_decide_the_confirmation_but_never_the_choice(error_count, confirmation, phrase):
    run = create_run({"cheap": range(error_count)})
    row = get_recommended_row(run)
    assert (row["model"], row["best"], row["confirmation"]) == ("cheap", "bert-base", confirmation)
    assert row["difference"] == pytest.approx(-error_count / run.results["n_test"][0])
    text = describe_recommendations(RunAnalysis(run))
    assert "100 times as fast" in text
    assert phrase in text


def test_smaller_margin_recommends_the_best_model(run):
    row = get_recommended_row(replace(run, record=run.record.model_copy(update={"margin": 0.005})))
    assert (row["model"], row["confirmation"], row["difference"]) == ("bert-base", "best", None)


def test_mean_latency_replaces_the_median_where_the_run_has_it(run):
    assert get_recommended_row(run)["latency_statistic"] == "p50"
    row = get_recommended_row(set_columns(run, cpu_latency_mean_ms=LATENCIES_MS | {"cheap": 3}))
    assert (row["model"], row["latency_statistic"]) == ("dominated", "mean")


def test_latencies_of_two_machines_are_not_compared():
    runs = create_run(names=["weak", "bert-base"]), create_run(names=["cheap"], machine_name="two")
    recommendations = RunAnalysis(merge_runs(runs)).recommendations
    assert [(item.machine, item.recommended.name, item.speedup) for item in recommendations] == [
        ("one", "bert-base", 1),
        ("two", "cheap", None),
    ]


@pytest.mark.parametrize(("gpu_latency_ms", "expected"), [(1.0, ("cheap", "cpu")), (0.2, ("bert-base", "gpu"))])
def test_cpu_only_model_competes_with_the_gpu_of_its_machine(run, gpu_latency_ms, expected):
    table = RunAnalysis(set_columns(run, gpu_latency_p50_ms={"bert-base": gpu_latency_ms})).create_tables()
    rows = table["recommendation.csv"].filter("recommended", device="gpu")
    assert rows.select("model", "latency_device").rows() == [expected]


@pytest.mark.parametrize(
    ("stage_scores", "expected"),
    [
        ({"chars+pac": 0.8, "tfidf+pac": 0.899}, "tfidf+pac"),
        ({"chars+pac": 0.9, "tfidf+pac": 0.8}, "chars+pac"),
        ({"chars+pac": 0.9}, "chars+pac"),
        ({"chars+pac": 0.8}, "cascade:chars+pac,tfidf+pac"),
        ({"chars+pac": 0.8, "tfidf+pac": None}, "cascade:chars+pac,tfidf+pac"),
    ],
)
def test_cascade_is_not_the_best_model_beside_the_stage_whose_score_it_was_fitted_to(stage_scores, expected):
    scores = stage_scores | {"cascade:chars+pac,tfidf+pac": 0.9}
    best_name = select_best_overall(
        list(scores),
        lambda name: resolve_with_stages(ModelSpec.model_validate(name), []),
        lambda name: ValidationScore(scores[name], name=name),
    )
    assert best_name == expected


def test_failed_cascade_qualifies_the_recommendation_but_not_the_verdict(run):
    is_failed = pl.col("model") == "weak"
    results = run.results.with_columns(
        status=pl.when(is_failed).then(pl.lit("failed")).otherwise("status"),
        family=pl.when(is_failed).then(pl.lit("cascade")).otherwise("family"),
    )
    analysis = RunAnalysis(replace(run, results=results))
    assert analysis.verdicts[0].limitations == RunAnalysis(run).verdicts[0].limitations
    assert "not every fit gave a result" in describe_recommendations(analysis)


def test_reported_latency_is_marked_and_never_recommended(run):
    latencies_ms = {name: latency for name, latency in LATENCIES_MS.items() if name != "cheap"}
    run = set_columns(
        run,
        cpu_latency_p50_ms=latencies_ms,
        reported_latency_mean_ms={"cheap": 0.01},
        reported_cost_per_million={"cheap": 12.5},
        abstentions={"cheap": run.results["n_test"][0] // 20},
    )
    assert get_recommended_row(run)["model"] == "dominated"
    assert "0.0100 reported by the user" in format_blocks(list(build_pareto_section(RunAnalysis(run))))
    assert "cheap | 0.0100 | 12.5 | 5.00" in format_blocks(list(build_cost_section(RunAnalysis(run))))


def test_cross_validation_has_no_recommendation():
    run = create_scripted_run({"cheap": (), "bert-base": ()}, 100, "cv", costs=LATENCIES_MS)
    assert RunAnalysis(run).recommendations == []


def test_energy_is_shown_with_its_components_or_as_not_measured(run):
    assert "Energy not measured" in format_blocks(list(build_cost_section(RunAnalysis(run))))
    run = set_columns(run, train_energy_joules={"bert-base": 900.0}, train_energy_components={"bert-base": "gpu"})
    text = format_blocks(list(build_cost_section(RunAnalysis(run))))
    assert "| 900 GPU only" in text
    assert "cheap | not measured" in text


def test_price_gives_the_cost_of_training_and_of_a_million_documents(run, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("fnd.report.render.render_document", lambda *_: None)
    write_run(set_columns(run, cpu_docs_per_second={"bert-base": 100.0}), tmp_path)
    assert cli("report", tmp_path, "--price-per-hour", 7.2)[0] == 0
    priced_run = fnd.read_run(tmp_path)
    # 50 s of training, and 10,000 s of inference, at 0.002 per second
    costs = priced_run.table("recommendation").filter(model="bert-base").select("train_cost", "cost_per_million")
    assert costs.row(0) == pytest.approx((0.1, 20))
    assert "| 0.100 | 20.0" in format_blocks(list(build_cost_section(RunAnalysis(priced_run))))


def test_merging_keeps_each_machines_price():
    runs = [create_scripted_run({name: ()}, 100, machine_name=name) for name in ("one", "two")]
    runs = [replace(run, record=run.record.apply_price(price)) for price, run in enumerate(runs, 1)]
    assert merge_runs(runs).record.prices_per_hour == {"one": 1, "two": 2}


@pytest.mark.parametrize("price", ["0", "-1", "nan", "inf"])
def test_invalid_price_is_rejected(price, cli):
    status, _, error = cli("bench", "--dataset", "sample", "--model", "majority", "--price-per-hour", price)
    assert status == 2
    assert "price" in error
