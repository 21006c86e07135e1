"""Ordinary inputs that resemble another layout, header or encoding."""

from pathlib import Path

import polars as pl
import pytest

import fnd
from fnd import InputError, Reading

SENTENCE = "The council met on Tuesday and voted on bridge number {}"
ROWS = [f"{SENTENCE.format(index)},{('fake', 'real')[index % 2]}" for index in range(10)]


def write_file(name, *lines, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(lines), encoding=encoding)
    return name


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1252", ["It’s not true", "Beyoncé is dead", "The price rose to £5", "A plan – said the mayor", "“No”"]),
        ("cp1250", ["Zażółć gęślą jaźń", "Rząd ogłosił nowe święto", "Łódź", "Minister powiedział, że ceny wzrosną"]),
    ],
)
def test_short_documents_share_one_code_page_beside_unicode_documents(encoding, texts):
    for index, text in enumerate(texts):
        write_file(f"corpus/{('fake', 'real')[index % 2]}/{index}.txt", text, encoding=encoding)
    write_file("corpus/fake/8.txt", "Café in UTF-8")
    write_file("corpus/real/9.txt", "Café in UTF-16", encoding="utf-16")
    assert set(fnd.load_corpus("corpus").frame["text"]) == {*texts, "Café in UTF-8", "Café in UTF-16"}


@pytest.mark.parametrize("topic", ["training", "development", "rumor", "valid", "covid-test"])
def test_topic_directory_changes_neither_class_nor_part(topic):
    for part in ("train", "test"):
        for label in ("fake", "real"):
            for name in (topic, "health"):
                write_file(f"corpus/{part}/{label}/{name}/1.txt", f"{part} {label} {name}")
    corpus = fnd.load_corpus("corpus")
    expected = [[part, corpus.info.classes[label]] for part, label in corpus.frame.select("part", "label").rows()]
    assert [text.split()[:2] for text in corpus.frame["text"]] == expected
    assert len(expected) == 8


def test_every_downloaded_hub_shard_is_read():
    for name in (
        "train-00000-of-00002-8c7d51654e3f1a20",
        "train-00001-of-00002-0f3a9b1c7e2d4a65",
        "test-00000-of-00001",
    ):
        write_file(f"corpus/{name}.csv", "text,label", *ROWS)
    assert fnd.load_corpus("corpus").frame["part"].sort().to_list() == ["test"] * 10 + ["train"] * 20


def test_text_with_one_comma_on_each_line_is_one_row():
    post = '"' + "\n".join(f"Posted on October {day}, 2016" for day in range(1, 8)) + '\nThe end",fake'
    assert len(fnd.load_corpus(write_file("t.csv", "text,label", *ROWS, post)).frame) == 11


@pytest.mark.parametrize(
    ("first_line", "is_header"),
    [
        ("Isi berita yang lengkap,Kelas", True),
        ("message,fake", True),
        ("Obama resigns,fake", False),
        ("政府宣布新的政策,fake", False),
    ],
)
def test_first_row_is_data_only_if_it_looks_like_the_others(first_line, is_header):
    corpus = fnd.load_corpus(write_file("t.csv", first_line, *ROWS[1::2], ROWS[0]), reading=Reading(text=1, label=2))
    assert len(corpus.frame) == (6 if is_header else 7)


def test_column_of_class_keywords_is_not_the_label_beside_another_candidate():
    rows = [f"{SENTENCE.format(index)},{index % 2},{('reliable', 'unreliable')[index % 3 > 0]}" for index in range(9)]
    with pytest.raises(InputError, match="is_fake, source_rating"):
        fnd.load_corpus(write_file("t.csv", "text,is_fake,source_rating", *rows))


def test_short_texts_are_read_and_a_fact_check_is_not():
    table = pl.DataFrame({"label": ["fake", "real"], "text": ["Vaccines kill", "Stocks fall"]}).with_columns(
        fact_check_article=pl.lit(SENTENCE)
    )
    assert fnd.load_corpus(table).text_fields == ("text",)
    with pytest.raises(InputError, match="any of headline, fact_check_article"):
        fnd.load_corpus(table.rename({"text": "headline"}))
