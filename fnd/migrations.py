"""Migrations for the files of earlier releases: runs of formats 1 to 3, and model manifests of formats 1 and 2.

Those formats stored sentences where the current one stores codes. The string literals here must match
the stored files, so they never change, and this module imports nothing from fnd.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

type Json = dict[str, Any]

_DROP_CODES_BY_REASON = {
    "other label": "other_label",
    "not drawn": "not_sampled",
    "blank text": "blank_text",
    "conflicting labels": "conflicting_labels",
    "exact copy": "exact_duplicate",
    "near copy of a held-out row": "duplicate_of_held_out_row",
    "copy of another corpus's test row": "duplicate_in_other_corpus",
    "surplus near copy": "surplus_near_duplicate",
    "no readable date": "no_date",
}
_LEAK_CODES = {"are also train rows": "repeated_rows", "have a copy in another train row": "duplicated_rows"}
_REASON_CODES_BY_PREFIX = {
    "The run stopped before this cell.": "interrupted",
    "Costs not measured: the predictions of ": "imported_predictions",
    "Costs not measured: this cell ran for accuracy only": "accuracy_only",
    "GPU costs not measured: your own code": "custom_code",
    "GPU latency not measured: int8": "cpu_only_backend",
    "GPU costs not measured: for transformers": "no_gpu",
    "GPU costs not measured: classical models": "cpu_only_model",
}
_UNCONVERGED_SUFFIX = ", stopped at its limit of iterations"
_CHECK_CODES_BY_PREFIX = {
    "rows labelled ": "class_rows",
    "blank texts": "blank_texts",
    "rows with a blank ": "blank_column",
    "exact copies ": "exact_duplicates",
    "near copies ": "near_duplicates",
    "rows whose text has conflicting labels": "conflicting_labels",
    **{
        f"official {part} rows with an {kind} copy in {reference_part}": f"{part}_{code}_in_{reference_part}"
        for part, reference_part in (("valid", "train"), ("test", "train"), ("test", "valid"))
        for kind, code in (("exact", "exact"), ("exact or near", "any"))
    },
}
# Columns that are null where an earlier format lacks them.
_NULL_RESULT_COLUMNS = (
    "chosen",
    "yardstick_ms",
    "variant",
    "threshold",
    "train_steps",
    "score_type",
    "balanced_accuracy",
    "mcc",
    *(f"{device}_{name}" for device in ("cpu", "gpu") for name in ("joules_per_document", "energy_components")),
    "train_energy_joules",
    "train_energy_components",
    "abstentions",
    *(f"reported_{name}" for name in ("latency_p50_ms", "latency_p95_ms", "latency_mean_ms", "cost_per_million")),
    *(f"{device}_{name}" for device in ("cpu", "gpu") for name in ("latency_mean_ms", "latency_texts", "backend")),
    "escalated",
)
_NULL_AUDIT_COLUMNS = (
    "metric",
    "valid_score",
    *(f"{name}{suffix}" for name in ("balanced_accuracy", "macro_f1", "f1", "mcc") for suffix in ("", "_low", "_high")),
    "recommended_command",
)
_LEGACY_METHOD_SETTINGS = {
    "latency_texts": 100,
    "warm_up_texts": 5,
    "batch_texts": 256,
    "shingle_tokens": 3,
    "jaccard_threshold": 0.6,
    "boilerplate": None,
    "min_errors_removed": 0.25,
    "full_epochs": 3,
    "full_tokens": 512,
}


def migrate_run_record(record: Json) -> Json:
    """Upgrade the content of `run.json`. Keys of formats 2 and 3 that are not set here have schema defaults."""
    if record["format_version"] >= 4:
        return record
    return record | {
        "format_version": 4,
        "methods": [_LEGACY_METHOD_SETTINGS],
        "models": list(map(_add_family, record["models"])),
        "papers": list(map(_migrate_paper_run, record.get("papers", ()))),
        "corpora": list(map(_migrate_corpus, record["corpora"])),
        "splits": list(map(_migrate_split, record["splits"])),
    }


def migrate_run_table(file_name: str, table: pl.DataFrame) -> pl.DataFrame:
    """Add the columns that a table of an earlier format lacks.

    This depends on the columns of `table`, not on `format_version`: an interrupted rewrite leaves files of two formats.
    """
    migrations_by_file: dict[str, dict[str, Callable[[pl.DataFrame], pl.DataFrame]]] = {
        "results.csv": {
            "reason_code": _add_reason_code,
            "converged": _add_converged,
            "selection_metric": _add_selection_metric,
            **{name: partial(_add_null_column, name) for name in _NULL_RESULT_COLUMNS},
        },
        "audit.csv": {
            "subject": _add_subject,
            **{name: partial(_add_null_column, name) for name in _NULL_AUDIT_COLUMNS},
        },
        "copies.csv": {"check_code": _add_check_code},
    }
    for column, migrate_table in migrations_by_file.get(file_name, {}).items():
        if column not in table:
            table = migrate_table(table)
    return table


def migrate_model_manifest(manifest: Json) -> Json:
    """Upgrade the content of `model.json`."""
    if manifest["format_version"] >= 3:
        return manifest
    card = manifest["card"]
    card = card | {"corpus": _migrate_corpus(card["corpus"]), "split": _migrate_split(card["split"])}
    return manifest | {"format_version": 3, "card": card}


def _add_family(model: Json) -> Json:
    """Format 1 stored no family, and had no custom models."""
    if model["like"] == "majority":
        return {"family": "baseline"} | model
    return {"family": "classical" if model["features"] else "transformer"} | model


def _migrate_paper_run(paper_run: Json) -> Json:
    paper = paper_run["paper"]
    recipes = [recipe | {"models": list(map(_add_family, recipe["models"]))} for recipe in paper["recipe"]]
    return paper_run | {"paper": paper | {"recipe": recipes}}


def _migrate_corpus(corpus: Json) -> Json:
    return corpus | {"unread": _migrate_drop_counts(corpus.get("unread", {}))}


def _migrate_split(split: Json) -> Json:
    split = split | {"dropped": _migrate_drop_counts(split["dropped"])}
    split["violations"] = list(map(_parse_violation, split.pop("broken", ())))
    return split


def _migrate_drop_counts(counts: dict[str, int]) -> dict[str, int]:
    return {_DROP_CODES_BY_REASON[reason]: row_count for reason, row_count in counts.items()}


def _parse_violation(sentence: str) -> Json:
    if leak_match := re.fullmatch(r"test rows that (.+): ([\d,]+) of ([\d,]+)", sentence):
        row_count, test_row_count = (int(count_text.replace(",", "")) for count_text in leak_match.groups()[1:])
        return {"code": _LEAK_CODES[leak_match[1]], "row_count": row_count, "test_row_count": test_row_count}
    column_match = re.fullmatch(r"(?s)the input is only the column “(.*)”", sentence)
    columns = [column_match[1]] if column_match else sentence.removeprefix("the input is ").split(" plus ")
    return {"code": "other_input", "columns": columns}


def _match_prefixes(column: str, codes: dict[str, str]) -> pl.Expr:
    return pl.coalesce(pl.when(pl.col(column).str.starts_with(prefix)).then(pl.lit(codes[prefix])) for prefix in codes)


def _add_reason_code(results: pl.DataFrame) -> pl.DataFrame:
    status_code = pl.col("status").replace_strict({"skipped": "unavailable", "failed": "error"}, default=None)
    return results.with_columns(reason_code=_match_prefixes("reason", _REASON_CODES_BY_PREFIX).fill_null(status_code))


def _add_converged(results: pl.DataFrame) -> pl.DataFrame:
    """Only non-convergence can be inferred: formats 1 and 2 did not check, so the other cells get null."""
    backend = pl.col("backend")
    return results.with_columns(
        converged=pl.when(backend.str.ends_with(_UNCONVERGED_SUFFIX)).then(False),
        backend=backend.str.strip_suffix(_UNCONVERGED_SUFFIX),
    )


def _add_selection_metric(results: pl.DataFrame) -> pl.DataFrame:
    """Accuracy selected everything, without any handling of imbalance. A null `selection_metric` records that."""
    return results.with_columns(selection_metric=None, valid_score=pl.col("valid_accuracy"))


def _add_null_column(name: str, table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.lit(None).alias(name))


def _add_subject(probes: pl.DataFrame) -> pl.DataFrame:
    return probes.with_columns(subject=pl.col("detail").str.extract(r"(?s)“(.*)”"))


def _add_check_code(checks: pl.DataFrame) -> pl.DataFrame:
    return checks.with_columns(check_code=_match_prefixes("check", _CHECK_CODES_BY_PREFIX))
