"""The splits that `fnd export` writes, and their test rows: label leakage and row IDs."""

import polars as pl
import pytest
from factories import create_random_rows, write_csv

import fnd


def export_test_rows(rows, directory):
    fnd.export(write_csv(f"{directory}.csv", rows), directory)
    return pl.read_ndjson(f"{directory}/test.jsonl")


def create_official_split_rows(test_labels):
    test_rows = [
        row | {"label": label, "split": "test"}
        for row, label in zip(create_random_rows(200, 1), test_labels, strict=True)
    ]
    return [row | {"split": "train"} for row in create_random_rows(100)] + sorted(
        test_rows, key=lambda row: row["label"]
    )


def test_exported_test_rows_do_not_change_with_their_labels():
    """Only the split ID prefix of an `id` may differ."""
    first_export = export_test_rows(create_official_split_rows(["fake"] * 100 + ["real"] * 100), "first")
    second_export = export_test_rows(create_official_split_rows(["real", "real", "real", "fake"] * 50), "second")
    assert first_export.columns == ["id", "text"]
    id_without_split_prefix = pl.col("id").str.replace(r"^\w+-", "")
    assert first_export.with_columns(id_without_split_prefix).equals(
        second_export.with_columns(id_without_split_prefix)
    )


def test_predictions_for_duplicate_texts_with_conflicting_labels_are_matched_by_id():
    rows = create_official_split_rows(["fake", "real"] * 100)
    rows.append(rows[-1] | {"label": "fake"})
    labels_by_text = {row["text"]: row["label"] for row in rows}
    predictions = export_test_rows(rows, "split").select("id", predicted=pl.col("text").replace_strict(labels_by_text))
    predictions.write_csv("predictions.csv")
    run = fnd.bench(datasets="split.csv", models="predictions:predictions.csv", accuracy_only=True)
    assert run.results["accuracy"].item() == pytest.approx(200 / 201)


def test_sequential_ids_in_split_order_are_rejected(sample_split):
    ids = [f"s{sample_split.split_id[:10]}-test-{index}" for index in range(len(sample_split.test))]
    pl.DataFrame({"id": ids, "predicted": "fake"}).write_csv("predictions.csv")
    with pytest.raises(fnd.InputError, match=r"Use the ids from `fnd\.export`"):
        fnd.bench(datasets="sample", models="predictions:predictions.csv")


@pytest.mark.parametrize(
    ("arguments", "protocol"),
    [({"group": "site"}, "group"), ({"test_sets": "extra.csv"}, "test-set"), ({"protocols": "perturbed"}, "perturbed")],
)
def test_exported_splits_are_those_that_bench_and_load_split_use(arguments, protocol):
    write_csv(
        "corpus.csv", [row | {"site": f"site {index // 10}"} for index, row in enumerate(create_random_rows(200))]
    )
    write_csv("extra.csv", create_random_rows(30, seed=1))
    directories = fnd.export("corpus.csv", "splits", **arguments)
    exported_rows = pl.concat(pl.read_ndjson(directory / "test.jsonl") for directory in directories)
    exported_rows.select("id", predicted=pl.lit("fake")).write_csv("predictions.csv")
    run = fnd.bench(datasets="corpus.csv", models="predictions:predictions.csv", accuracy_only=True, **arguments)
    assert set(run.results.select("protocol", "status").rows()) == {("fair", "ok"), (protocol, "ok")}
    assert run.results["n_test"].sum() == len(exported_rows)

    cell = run.results.filter(protocol=protocol).row(-1, named=True)
    selection = {"fold": cell["fold"], "variant": cell["variant"]}
    split_arguments = {"protocol": protocol} if "protocols" in arguments else arguments
    expected_rows = exported_rows.filter(pl.col("id").str.contains(cell["split_id"][:10]))
    for dataset in (
        fnd.load_split("corpus.csv", **selection, **split_arguments),
        fnd.load_split("corpus.csv", **selection, protocol=protocol, run=run),
    ):
        assert sorted(dataset["test"].to_polars().select("id", "text").rows()) == sorted(expected_rows.rows())
