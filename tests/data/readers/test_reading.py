import tempfile
from pathlib import Path

import polars as pl
import pytest
from factories import write_csv
from hypothesis import given
from hypothesis import strategies as st

import fnd
from fnd import InputError, Reading

ROWS = [
    {"title": "Café “closed”", "text": 'He said "no",\nthen left; twice.', "label": "fake"},
    {"title": "", "text": "NA", "label": "real"},
    {"title": "Long", "text": "word " * 40_000 + "end", "label": "real"},
]
EXPECTED_ROWS = [('Café “closed” He said "no",\nthen left; twice.', 1), ("NA", 0), ("Long " + ROWS[2]["text"], 0)]


def load_rows(path, **reading_arguments):
    return fnd.load_corpus(path, reading=Reading(**reading_arguments)).frame.select("text", "label").rows()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_rows_round_trip_through_every_encoding_and_delimiter(encoding, delimiter):
    assert load_rows(write_csv("t.csv", ROWS, encoding, delimiter=delimiter)) == EXPECTED_ROWS


@pytest.mark.parametrize("extension", ["parquet", "jsonl", "json"])
def test_rows_round_trip_through_parquet_and_json(extension):
    table = pl.DataFrame(ROWS)
    writers = {"parquet": table.write_parquet, "jsonl": table.write_ndjson, "json": table.write_json}
    writers[extension](f"t.{extension}")
    assert load_rows(f"t.{extension}") == EXPECTED_ROWS


def test_title_rows_blank_rows_and_surrounding_whitespace_are_ignored():
    Path("t.csv").write_text("My export, June\r\n\r\n Text , LABEL ,\r\n,,\r\n one , Fake ,\r\n\r\ntwo,TRUE,\r\n")
    assert load_rows("t.csv") == [("one", 1), ("two", 0)]


@given(
    st.lists(st.text('ab ,;"\n\té中=', min_size=1).filter(str.strip), min_size=2, max_size=6), st.sampled_from(",;\t")
)
def test_arbitrary_texts_round_trip_through_csv(texts, delimiter):
    rows = [{"text": text, "label": ("real", "fake")[index % 2]} for index, text in enumerate(texts)]
    with tempfile.TemporaryDirectory() as directory:
        loaded_rows = load_rows(write_csv(Path(directory) / "t.csv", rows, delimiter=delimiter))
    assert loaded_rows == [(text.strip(), index % 2) for index, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\na,0\nb,1\nc,1\n", r"'1' \(2\), '0' \(1\).*`reading\.fake` and `reading\.real`"),
        ("text,label\na,fake\nb,real\nc,satire\n", "'satire'"),
        ("text,label\na,fake\nb,fake\n", "no real rows"),
        ("text,label\na,fake\nb,c,real\n", "row 3: 3 fields where 2"),
        ('text,label\n"a,fake\nb,real\n', "quotation mark is unbalanced"),
        ("words,label\na,fake\n", r"`reading\.text`"),
        ("text,body,label\na,b,fake\n", "could use any of text, body"),
        ("id,story,subject,truth\n1,a,News,fake\n", "columns are: id, story"),
        ("", "is empty"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("<!DOCTYPE html><html>", "HTML page"),
    ],
)
def test_ambiguous_or_malformed_file_error_names_the_cause(content, message):
    Path("t.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        load_rows("t.csv")


@pytest.mark.parametrize("last_text", ['he is 12"', 'he "left'])
def test_literal_quotes_in_tsv_do_not_merge_rows(last_text):
    Path("t.tsv").write_text(f'My corpus\ntext\tlabel\n"We will win\tfake\nb\treal\n{last_text}\treal\n')
    assert load_rows("t.tsv") == [('"We will win', 1), ("b", 0), (last_text, 0)]


def test_invalid_byte_in_utf8_is_rejected_without_an_encoding_fallback():
    Path("t.csv").write_bytes("text,label\ncafé,fake\n".encode() + b"caf\xe9,real\n")
    with pytest.raises(InputError, match="mixes encodings"):
        load_rows("t.csv")


def test_boolean_labels_under_is_fake_require_an_explicit_mapping():
    Path("t.csv").write_text("text,is_fake\na,true\nb,false\n")
    with pytest.raises(InputError, match=r"`reading\.fake`"):
        load_rows("t.csv", label="is_fake")
    assert load_rows("t.csv", label="is_fake", fake=("true",), real=("false",)) == [("a", 1), ("b", 0)]


def test_requested_labels_are_mapped_and_other_labels_counted():
    Path("t.csv").write_text("text,label\na,0\nb,1.0\nc,2\n")
    corpus = fnd.load_corpus("t.csv", reading=Reading(fake=("0",), real=("1",)))
    assert corpus.frame["label"].to_list() == [1, 0, None]
    assert corpus.info.unread == {"other_label": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"encoding": "utf-99"}, "encoding: there is no encoding called 'utf-99'"),
        ({"label": ["a"]}, r"label: Input should be a valid string, not \['a'\]"),
        ({"fake": [1, None]}, r"fake\[2\]: Input should be a valid string, not None"),
        ({"lable": "a"}, r"lable: no such key\. Did you mean label\?"),
    ],
)
def test_invalid_reading_argument_error_names_the_argument(arguments, message):
    with pytest.raises(InputError, match=rf"^Bad argument to fnd\.Reading: {message}"):
        Reading(**arguments)


@pytest.mark.parametrize(
    ("toml_line", "message"),
    [
        ('reading.encoding = "utf-99"', "reading.encoding: there is no encoding called 'utf-99'"),
        ('reading.lable = "a"', "reading.lable: no such key. Did you mean label?"),
        ('reading = "a"', "reading: write a table, as in { key = value }, not 'a'"),
    ],
)
def test_invalid_reading_table_error_names_the_suite_file_and_key(cli, toml_line, message):
    Path("suite.toml").write_text(f'datasets = ["sample"]\nmodels = ["majority"]\n{toml_line}')
    exit_status, _, stderr = cli("bench", "suite.toml")
    assert exit_status == 2
    assert stderr.startswith(f"Error: suite.toml: {message}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--encoding", "utf-99"], "Error: Bad flag: encoding: there is no encoding called 'utf-99'"),
        (["--text", "story"], "Select one with --text."),
        ([], "Specify the labels of each class with --fake and --real;"),
    ],
)
def test_command_line_errors_name_flags(cli, flags, message):
    Path("t.csv").write_text("text,label\na,0\nb,1\n")
    exit_status, _, stderr = cli("audit", "--dataset", "t.csv", *flags)
    assert exit_status == 2
    assert message in stderr


def test_quotes_in_liar_are_literal_characters(tmp_path):
    (tmp_path / "liar").mkdir()
    lines = ['1\tfalse\t"Opens a quote' + "\t" * 11, '2\thalf-true\tand "closes" it"' + "\t" * 11]
    for part in ("train", "valid", "test"):
        (tmp_path / "liar" / f"{part}.tsv").write_text("\n".join(lines))
    rows = fnd.load_corpus("liar", tmp_path).frame.filter(part="test").select("text", "label").rows()
    assert rows == [('"Opens a quote', 1), ('and "closes" it"', 0)]


@pytest.mark.parametrize(
    ("name", "expected_sizes"),
    [("liar", [10_269, 1_284, 1_283]), ("liar6", [10_269, 1_284, 1_283]), ("constraint", [6420, 2140, 2140])],
)
def test_official_splits_have_their_published_sizes(real_data_directory, name, expected_sizes):
    frame = fnd.load_corpus(name, real_data_directory).frame
    assert [len(frame.filter(part=part)) for part in ("train", "valid", "test")] == expected_sizes


def test_label_1_is_real_in_covid(real_data_directory):
    assert fnd.load_corpus("covid", real_data_directory).info.class_counts == {"real": 2061, "fake": 1058}
