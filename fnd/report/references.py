"""The works that a report may cite."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from fnd.experiments.paper import Paper
from fnd.report.escaping import escape_latex


@dataclass(frozen=True)
class Reference:
    """A work that blocks cite by `key`."""

    key: str
    authors: str
    year: int | str
    title: str
    venue: str

    @classmethod
    def from_paper(cls, paper: Paper) -> Reference:
        key = re.sub(r"\W", "", paper.name, flags=re.ASCII)
        return cls(key, paper.authors, paper.year, paper.title, paper.venue)

    def __str__(self) -> str:
        parts = (f"{self.authors.replace(' and others', ' et al.')} ({self.year})", self.title, self.venue)
        return " ".join(part if part.endswith(("?", ".")) else f"{part}." for part in parts if part)


REFERENCES = (
    Reference(
        "ahmed2017", "H. Ahmed and I. Traore and S. Saad", 2017,
        "Detection of online fake news using n-gram analysis and machine learning techniques", "ISDDC, LNCS 10618",
    ),
    Reference(
        "clopper1934", "C. J. Clopper and E. S. Pearson", 1934,
        "The use of confidence or fiducial limits illustrated in the case of the binomial", "Biometrika 26(4)",
    ),
    Reference(
        "crammer2006", "K. Crammer and others", 2006, "Online passive-aggressive algorithms", "JMLR 7",
    ),
    Reference(
        "demsar2006", "J. Demšar", 2006, "Statistical comparisons of classifiers over multiple data sets", "JMLR 7",
    ),
    Reference(
        "devlin2019", "J. Devlin and others", 2019,
        "BERT: Pre-training of deep bidirectional transformers for language understanding", "NAACL",
    ),
    Reference(
        "holm1979", "S. Holm", 1979, "A simple sequentially rejective multiple test procedure",
        "Scandinavian Journal of Statistics 6(2)",
    ),
    Reference(
        "korn1998", "E. L. Korn and B. I. Graubard", 1998,
        "Confidence intervals for proportions with small expected number of positive counts estimated from survey data",
        "Survey Methodology 24(2)",
    ),
    Reference(
        "mcnemar1947", "Q. McNemar", 1947,
        "Note on the sampling error of the difference between correlated proportions or percentages",
        "Psychometrika 12(2)",
    ),
    Reference(
        "mikolov2013", "T. Mikolov and others", 2013, "Efficient estimation of word representations in vector space",
        "arXiv:1301.3781",
    ),
    Reference(
        "nadeau2003", "C. Nadeau and Y. Bengio", 2003, "Inference for the generalization error",
        "Machine Learning 52(3)",
    ),
    Reference(
        "patwa2021", "P. Patwa and others", 2021, "Fighting an infodemic: COVID-19 fake news dataset",
        "arXiv:2011.03327",
    ),
    Reference(
        "pedregosa2011", "F. Pedregosa and others", 2011, "Scikit-learn: Machine learning in Python", "JMLR 12",
    ),
    Reference(
        "reimers2019", "N. Reimers and I. Gurevych", 2019,
        "Sentence-BERT: Sentence embeddings using Siamese BERT-networks", "EMNLP-IJCNLP",
    ),
    Reference(
        "shu2018", "K. Shu and others", 2018,
        "FakeNewsNet: A data repository with news content, social context and spatialtemporal information for studying "
        "fake news on social media", "arXiv:1809.01286",
    ),
    Reference(
        "tango1998", "T. Tango", 1998,
        "Equivalence test and confidence interval for the difference in proportions for the paired-sample design",
        "Statistics in Medicine 17(8)",
    ),
    Reference(
        "wang2012", "S. Wang and C. D. Manning", 2012,
        "Baselines and bigrams: Simple, good sentiment and topic classification", "ACL",
    ),
    Reference(
        "wang2017", "W. Y. Wang", 2017, "“Liar, liar pants on fire”: A new benchmark dataset for fake news detection",
        "ACL",
    ),
    Reference(
        "yin2019", "W. Yin and J. Hay and D. Roth", 2019,
        "Benchmarking zero-shot text classification: Datasets, evaluation and entailment approach", "EMNLP-IJCNLP",
    ),
    Reference(
        "zhou2020", "X. Zhou and A. Mulay and E. Ferrara and R. Zafarani", 2020,
        "ReCOVery: A multimodal repository for COVID-19 news credibility research", "CIKM",
    ),
)  # fmt: skip


def look_up_references(keys: Iterable[str]) -> list[Reference]:
    """Return the works with these keys, sorted by key. Raises `KeyError` for an unknown one."""
    references = {reference.key: reference for reference in REFERENCES}
    return [references[key] for key in sorted(set(keys))]


def format_bibtex(references: Iterable[Reference]) -> str:
    """Return a `@misc` entry for each of `references`."""
    return "".join(
        f"@misc{{{reference.key},\n"
        f"  author = {{{escape_latex(reference.authors)}}},\n"
        f"  title = {{{{{escape_latex(reference.title)}}}}},\n"
        f"  howpublished = {{{escape_latex(reference.venue)}}},\n"
        f"  year = {{{reference.year}}}\n"
        "}\n"
        for reference in references
    )
