"""The test rows on which a verdict's two models disagree, using each model's first seed."""

import numpy as np
import polars as pl

from fnd.analysis.verdicts import Verdict

# Indexed by 2 * is_classical_incorrect + is_transformer_incorrect.
OUTCOMES = ("both correct", "only classical correct", "only transformer correct", "both incorrect")
_DISCORDANT_OUTCOMES = OUTCOMES[1:3]
_EXAMPLE_COUNT_PER_OUTCOME = 3


def count_outcomes(verdict: Verdict) -> list[tuple[str, list[int]]]:
    """Return the name and the counts of `OUTCOMES` of each subset: all rows, each class, and each length tertile."""
    rows = _classify_rows(verdict)
    word_counts = rows["words"].to_numpy()
    tertile_indices = np.searchsorted(np.quantile(word_counts, [1 / 3, 2 / 3]), word_counts)
    subsets = [("all", rows)]
    subsets += [(f"labelled {name}", rows.filter(label=name)) for name in verdict.evaluation.class_names]
    for index in range(3):
        tertile = rows.filter(tertile_indices == index)
        if len(tertile):
            subsets.append((f"{min(tertile['words']):,} to {max(tertile['words']):,} words", tertile))
    return [(name, [int((subset["outcome"] == outcome).sum()) for outcome in OUTCOMES]) for name, subset in subsets]


def select_example_rows(verdict: Verdict) -> pl.DataFrame:
    """Return `row`, `words`, `label` and `outcome` of the first rows that exactly one model classifies correctly."""
    rows = _classify_rows(verdict)
    return pl.concat(rows.filter(outcome=outcome).head(_EXAMPLE_COUNT_PER_OUTCOME) for outcome in _DISCORDANT_OUTCOMES)


def _classify_rows(verdict: Verdict) -> pl.DataFrame:
    evaluation = verdict.evaluation
    is_classical_incorrect = verdict.classical.predicted[0] != evaluation.labels
    is_transformer_incorrect = verdict.transformer.predicted[0] != evaluation.labels
    return evaluation.rows.select("row", "words").with_columns(
        label=pl.Series(np.array(evaluation.class_names)[evaluation.labels]),
        outcome=pl.Series(np.array(OUTCOMES)[2 * is_classical_incorrect + is_transformer_incorrect]),
    )
