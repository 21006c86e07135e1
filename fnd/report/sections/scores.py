"""The results section."""

from collections.abc import Iterator

from fnd.analysis.run_analysis import RunAnalysis
from fnd.report.document import Block, Heading
from fnd.report.tables import create_score_table, create_unfinished_table


def build_results_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield a score table for each main evaluation, then the cells without a result."""
    yield Heading("Results")
    for evaluation in analysis.main_evaluations:
        yield create_score_table(analysis, evaluation)
    if table := create_unfinished_table(analysis.run):
        yield table
