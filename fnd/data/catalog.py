"""The built-in corpora: their files, mirrors and credits."""

from dataclasses import dataclass, field, replace

from fnd.data.labels import FAKE_NEWS_LABELS

_GITHUB_RAW_URL = "https://raw.githubusercontent.com"
_LIAR_RATINGS = ("pants-fire", "false", "barely-true", "half-true", "mostly-true", "true")


@dataclass(frozen=True)
class CorpusFile:
    """One file of a corpus.

    Attributes:
        class_name: The class of all its rows, if the corpus has one file per class.
        part: The part of all its rows, if the corpus has an official split.
        aliases: Other names that the file may have in the data directory.
    """

    name: str
    sha256: str | None = None
    class_name: str | None = None
    part: str | None = None
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class CorpusSource:
    """A corpus as its authors publish it.

    Attributes:
        directory_name: Its subdirectory of the data directory and of the cache.
        credit: Who labelled it, and its licence.
        row_count: The number of rows in the official files.
        mirrors: The URLs of one zip archive, of each file (with `{file}` for its name), or of one zip archive per file
            (with `{file}.zip`). Without any, the corpus must be in the data directory, unless it `is_bundled`.
        classes_by_label: The class for each value of the label column.
        group_column: The field that has each row's source, by which the protocol `group` holds rows out.
        url_column: The column from whose addresses the field `domain` is derived.
        unused_columns: The columns that are not kept as metadata.
        headerless_columns: The column names, if the files are TSV without a header or quoting.
        is_bundled: Whether the files are in the fnd package.
        citations: Keys of the report's references.
        display_name: Its name in reports, if that is not its key in `CORPORA`.
    """

    directory_name: str
    description: str
    credit: str
    row_count: int
    files: tuple[CorpusFile, ...]
    mirrors: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ("title", "text")
    label_column: str = "label"
    classes_by_label: dict[str, str] = field(default_factory=lambda: {name: name for name in FAKE_NEWS_LABELS.names})
    classes: tuple[str, ...] = FAKE_NEWS_LABELS.names
    group_column: str | None = None
    url_column: str | None = None
    unused_columns: tuple[str, ...] = ()
    headerless_columns: tuple[str, ...] = ()
    is_bundled: bool = False
    citations: tuple[str, ...] = ()
    display_name: str | None = None


_LIAR = CorpusSource(
    directory_name="liar",
    display_name="LIAR",
    description="Short political statements; half-true and above count as real",
    credit="Rated by PolitiFact's editors and collected by Wang (2017); for research use",
    citations=("wang2017",),
    row_count=12_836,
    files=(
        CorpusFile("train.tsv", "23ef8cb7ff57b25c941100d0744039cebc595d65a67ea190f72b330a658d8c36", part="train"),
        CorpusFile("valid.tsv", "8dd3d7ed1a11e78ed7df090c9eddb0f91147f895850c78d49dd7b4e88fd09a16", part="valid"),
        CorpusFile("test.tsv", "ee41e2c741e0019216952625145af8c4aa8c8d3057ec68284b134267bb845e6f", part="test"),
    ),
    mirrors=(
        "https://www.cs.ucsb.edu/~william/data/liar_dataset.zip",
        f"{_GITHUB_RAW_URL}/tfs4/liar_dataset/7b7d03b9b543b873b6441d747a26de77952f2d64/{{file}}",
    ),
    text_columns=("statement",),
    group_column="speaker",
    classes_by_label=dict.fromkeys(_LIAR_RATINGS[:3], "fake") | dict.fromkeys(_LIAR_RATINGS[3:], "real"),
    headerless_columns=(
        "id",
        "label",
        "statement",
        "subject",
        "speaker",
        "job",
        "state",
        "party",
        "barely_true_count",
        "false_count",
        "half_true_count",
        "mostly_true_count",
        "pants_fire_count",
        "context",
    ),
)

CORPORA = {
    "isot": CorpusSource(
        directory_name="isot",
        display_name="ISOT",
        description="News articles from Reuters and from sites flagged as unreliable",
        credit="Labelled by source by Ahmed, Traore and Saad (2017, 2018); reported as CC BY-NC-SA 4.0",
        citations=("ahmed2017",),
        row_count=44_898,
        files=(
            CorpusFile(
                "True.csv", "ba0844414a65dc6ae7402b8eee5306da24b6b56488d6767135af466c7dcb2775", class_name="real"
            ),
            CorpusFile(
                "Fake.csv", "bebf8bcfe95678bf2c732bf413a2ce5f621af0102c82bf08083b2e5d3c693d0c", class_name="fake"
            ),
        ),
        mirrors=(
            "https://onlineacademiccommunity.uvic.ca/isot/wp-content/uploads/sites/7295/2023/03/News-_dataset.zip",
            "https://www.kaggle.com/api/v1/datasets/download/clmentbisaillon/fake-and-real-news-dataset",
            f"{_GITHUB_RAW_URL}/adarshnath27/Fake_and_Real_News_Detector/a0294c67569383a1c84a31f5afe62681a06ac00c/{{file}}.zip",
        ),
    ),
    "mcintire": CorpusSource(
        directory_name="mcintire",
        display_name="McIntire",
        description="Political news articles from around the 2016 US election",
        credit="Labelled by source by George McIntire; no licence stated",
        row_count=6_335,
        files=(
            CorpusFile(
                "fake_or_real_news.csv",
                "bb7fa746dd7148b63b0a10e47b329f4b4825afc85b206d3fea18ecfce28ee731",
                aliases=("news.csv",),
            ),
        ),
        mirrors=(
            f"{_GITHUB_RAW_URL}/joolsa/fake_real_news_dataset/e9610fd6f73479cc0a65a1e4f977674f41c8f592/{{file}}.zip",
            f"{_GITHUB_RAW_URL}/cyachia/fakevsrealnews/0e13e9a258115d12c94b921c5220004e89c20bc5/{{file}}.zip",
        ),
    ),
    "liar": _LIAR,
    "liar6": replace(
        _LIAR,
        display_name="LIAR-6",
        description="Short political statements, with all six ratings",
        classes_by_label={rating: rating for rating in _LIAR_RATINGS},
        classes=_LIAR_RATINGS,
    ),
    "constraint": CorpusSource(
        directory_name="constraint",
        display_name="CONSTRAINT",
        description="Social-media posts about COVID-19",
        credit="Collected and labelled by Patwa et al. (2021); no licence stated",
        citations=("patwa2021",),
        row_count=10_700,
        files=(
            CorpusFile(
                "Constraint_Train.csv", "441f3985bb76eb69d1e488cf292f80add96c4dddfa43ba7c060889607837ddce", part="train"
            ),
            CorpusFile(
                "Constraint_Val.csv", "c610931d0641fe1d9b9495c453f99ae7aa45bf294c7db6333ec84ecebb0b6c3c", part="valid"
            ),
            CorpusFile(
                "english_test_with_labels.csv",
                "7152fc681884a22013218c5dd9a73c6fd99d4b084705723e1e49d18c97ca8281",
                part="test",
            ),
        ),
        mirrors=(
            f"{_GITHUB_RAW_URL}/diptamath/covid_fake_news/030deba36d118c124709fd72d7d5f14c7bc69053/data/{{file}}",
        ),
        text_columns=("tweet",),
    ),
    "covid": CorpusSource(
        directory_name="covid",
        display_name="COVID-19 News",
        description="News articles about COVID-19",
        credit="Collected and labelled by Abhishek Koirala (doi:10.17632/zwfdmp5syg.1); licence not checked",
        row_count=3_119,
        files=(
            CorpusFile("fake_new_dataset.xlsx", "1bbdea2dec428450af56aed2bcb68dac21f0c8cfd6a550e9024eb1f7c62dbaba"),
        ),
        mirrors=(f"{_GITHUB_RAW_URL}/abdelrahmanhegazy1/fakeNews/71e1426f844f6207dc601190d21384c65c50daf9/{{file}}",),
        classes_by_label={"0": "fake", "1": "real"},
    ),
    "recovery": CorpusSource(
        directory_name="recovery",
        display_name="ReCOVery",
        description="News articles about COVID-19, from 55 publishers",
        credit="Labelled by publisher by Zhou et al. (2020); CC BY-NC-SA 4.0",
        citations=("zhou2020",),
        row_count=2_029,
        files=(
            CorpusFile("recovery-news-data.csv", "9b63044e77d4a8d9b8e1d283daf63a338ef3dd4c28bd2ac10121759aabc74982"),
        ),
        mirrors=(f"{_GITHUB_RAW_URL}/apurvamulay/ReCOVery/f0ddb61a7c02523975dca65db0f1a89e72478a85/dataset/{{file}}",),
        text_columns=("title", "body_text"),
        label_column="reliability",
        classes_by_label={"0": "fake", "1": "real"},
        group_column="publisher",
    ),
    "gossipcop": CorpusSource(
        directory_name="gossipcop",
        display_name="GossipCop",
        description="Headlines of celebrity news, a quarter of them fake",
        credit=(
            "Collected from GossipCop and E! Online by Shu et al. (2018), as part of FakeNewsNet; "
            "© Arizona Board of Regents, no licence stated"
        ),
        citations=("shu2018",),
        row_count=22_140,
        files=(
            CorpusFile(
                "gossipcop_real.csv",
                "d721e9a8b7e660da05c089691743c33fecb25367074e936b5fab3d85cdcbe79f",
                class_name="real",
            ),
            CorpusFile(
                "gossipcop_fake.csv",
                "c6932bffadb1230bc61c66bb2ca298f4ef28ce849d268313ad2eed41d18d4c99",
                class_name="fake",
            ),
        ),
        mirrors=(f"{_GITHUB_RAW_URL}/KaiDMML/FakeNewsNet/654361e1c8d5baa751baf1dac5032df621652280/dataset/{{file}}",),
        text_columns=("title",),
        group_column="domain",
        url_column="news_url",
        unused_columns=("tweet_ids",),
    ),
    "sample": CorpusSource(
        directory_name="sample",
        description="Invented news items that ship with fnd, only as a demonstration",
        credit="Model-written and model-labelled",
        row_count=240,
        files=(CorpusFile("sample.csv"),),
        is_bundled=True,
    ),
}
