"""The body's outline of the data and the method, which the appendix gives in full."""

from collections.abc import Iterator

from fnd.analysis.evaluation import SplitEvaluation
from fnd.analysis.run_analysis import RunAnalysis
from fnd.data.drop_reasons import format_drop_counts
from fnd.report.document import Block, BulletList, Heading, Paragraph
from fnd.report.formatting import describe_deciding_metrics, format_count, format_evaluation_name
from fnd.report.main_rows import list_primary_evaluations
from fnd.report.sections.abstract import describe_metrics
from fnd.report.tables import describe_split_sizes


def build_setup_section(analysis: RunAnalysis) -> Iterator[Block]:
    """Yield the rules of the comparison, and each corpus's content, size and dropped rows."""
    if not (evaluations := list_primary_evaluations(analysis)):
        return
    yield Heading("Setup")
    sentences = [
        "Models that are compared share the same train, validation and test rows.",
        describe_metrics(analysis) or f"The deciding metric is {describe_deciding_metrics(evaluations, 'on')}.",
    ]
    if any(map(analysis.get_verdict, evaluations)):
        sentences.append(
            "A verdict is one paired test at the 5% level. It is provisional if the corpus, the budget or the results "
            "are incomplete, or if the models cannot be compared on equal terms."
        )
    if any(evaluation.has_ambiguous_name for evaluation in evaluations):
        sentences.append(
            "A corpus was split in several ways (other files, split seeds or row limits), and models are compared only "
            "within one."
        )
    sentences.append(
        "The appendix has every model's configuration and results, the statistical tests and the references."
    )
    yield Paragraph(" ".join(sentences))
    yield BulletList([_describe_data(analysis, evaluation) for evaluation in evaluations])


def _describe_data(analysis: RunAnalysis, evaluation: SplitEvaluation) -> str:
    split = evaluation.split
    corpus = next(corpus for corpus in analysis.run.record.corpora if corpus.name == split.dataset)
    text = f"{format_evaluation_name(evaluation)}: {corpus.description}. We use {describe_split_sizes(evaluation)}"
    if split.dropped:
        text += f", after dropping {format_count(split.dropped_row_count, 'row')}"
        text += f"{' in the first fold' if evaluation.folds else ''} ({format_drop_counts(split.dropped)})"
    return f"{text}."
