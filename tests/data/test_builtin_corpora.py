"""The declarations of the built-in corpora, and the source of each row."""

from urllib.parse import urlsplit

import polars as pl
import pytest
from factories import write_csv

import fnd
from fnd.data.catalog import CORPORA
from fnd.data.domains import extract_domains
from fnd.report.references import look_up_references


@pytest.mark.parametrize(
    ("url", "expected_domain"),
    [
        ("https://www.example.com/a.b/c?d=e.org", "example.com"),
        ("example.com/archive/1", "example.com"),
        (" HTTP://Example.COM:8080 ", "example.com"),
        ("example.com?id=1", "example.com"),
        ("www.example.co.uk/news", "example.co.uk"),
        ("https://tv.news.example.com.au/", "example.com.au"),
        ("https://web.archive.org/web/20180726041157/https://www.example.com/story", "example.com"),
        ("web.archive.org/web/20150911015838im_/example.org/story", "example.org"),
        ("https://web.archive.org/web/2018/http:/www.example.net/", "example.net"),
        ("https://archive.org/details/show", "archive.org"),
        ("http://192.0.2.165/story", "192.0.2.165"),
        (" ", ""),
        (None, ""),
    ],
)
def test_domain_is_extracted_from_an_address(url, expected_domain):
    assert pl.select(extract_domains(pl.lit(url, pl.String))).item() == expected_domain


def write_gossipcop_files(real_rows, fake_rows):
    for class_name, rows in (("real", real_rows), ("fake", fake_rows)):
        write_csv(f"data/gossipcop/gossipcop_{class_name}.csv", rows)


def test_gossipcop_keeps_the_domain_and_drops_the_tweet_ids():
    long_ids = "\t".join(["284329075902926848"] * 10_000)
    write_gossipcop_files(
        [{"id": "1", "news_url": "https://www.example.com/a", "title": "Wedding dress", "tweet_ids": long_ids}],
        [{"id": "2", "news_url": "", "title": "Secret wedding", "tweet_ids": ""}],
    )
    corpus = fnd.load_corpus("gossipcop", "data")
    assert corpus.frame.select("text", "label").rows() == [("Wedding dress", 0), ("Secret wedding", 1)]
    assert corpus.metadata.columns == ["id", "news_url", "domain"]
    assert corpus.fields[corpus.info.group_column].to_list() == ["example.com", ""]


def test_copy_without_the_source_column_is_rejected():
    write_gossipcop_files([{"id": "1", "title": "Wedding dress"}], [{"id": "2", "title": "Secret wedding"}])
    with pytest.raises(fnd.InputError, match=r"lacks the column 'news_url'.*official gossipcop_real\.csv"):
        fnd.load_corpus("gossipcop", "data")


def test_every_citation_has_a_reference():
    keys = {key for source in CORPORA.values() for key in source.citations}
    assert {reference.key for reference in look_up_references(keys)} == keys


@pytest.mark.parametrize(
    ("name", "class_counts", "group_column"),
    [
        ("recovery", {"real": 1_364, "fake": 665}, "publisher"),
        ("gossipcop", {"real": 16_817, "fake": 5_323}, "domain"),
        ("liar", {"real": 7_167, "fake": 5_669}, "speaker"),
    ],
)
def test_official_files_have_the_published_counts(real_data_directory, name, class_counts, group_column):
    corpus = fnd.load_corpus(name, real_data_directory)
    assert (corpus.info.edition, corpus.info.class_counts) == ("official", class_counts)
    assert len(corpus.frame) == corpus.info.official_rows
    assert corpus.info.group_column == group_column
    assert group_column in corpus.metadata.columns


def test_gossipcop_domains_are_suffixes_of_the_hosts_that_urllib_parses(real_data_directory):
    fields = fnd.load_corpus("gossipcop", real_data_directory).fields
    assert len(fields.filter(domain="")) == len(fields.filter(news_url="")) == 269
    for url, domain in fields.filter(pl.col("domain") != "").select("news_url", "domain").rows():
        original_url = url.split("/", 5)[5] if "//web.archive.org/web/" in url else url
        host = urlsplit(original_url if original_url.startswith("http") else f"//{original_url}").hostname
        assert f".{host}".endswith(f".{domain}")
