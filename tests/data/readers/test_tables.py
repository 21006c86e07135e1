import csv
import io
import pickle
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import xlsxwriter
from factories import create_random_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st

import fnd
from fnd import InputError, Reading
from fnd.data.readers.tables import concatenate_batches, read_batches
from fnd.data.readers.unlabelled import read_file_texts

ROWS = create_random_rows(40)
EXPECTED_ROWS = [(row["text"], int(row["label"] == "fake")) for row in ROWS]
SENTENCES_BY_ENCODING = {
    "cp1250": ["Żołnierze wrócili późno do koszar w Gdańsku", "Większość posłów poparła ustawę o świadczeniach"],
    "cp1254": ["Öğrenciler sınav sonuçlarını dün öğrendi", "İzmir'de güneşli hava hafta boyunca sürecek"],
    "cp1252": ["The mayor’s plan — “a café on every corner” — failed", "El niño llegó mañana, según él"],
    "gbk": ["市政府今天宣布了新的交通管理规定", "专家表示这个消息没有任何科学依据"],
    "utf-16-le": ["The council met on Monday", "Nobody voted for the budget"],
}


def load_rows(path, **reading_arguments):
    return fnd.load_corpus(path, reading=Reading(**reading_arguments)).frame.select("text", "label").rows()


def read_texts(path, training_columns=("text",), **reading_arguments):
    batches = read_file_texts(Path(path), Reading(**reading_arguments), training_columns)
    return [text for batch in batches for text in batch]


@pytest.mark.parametrize(("encoding", "sentences"), SENTENCES_BY_ENCODING.items())
def test_encoding_is_detected(encoding, sentences):
    rows = [row | {"text": sentences[index % 2]} for index, row in enumerate(ROWS)]
    assert [text for text, _ in load_rows(write_csv("t.csv", rows, encoding))] == sentences * 20


def test_requested_encoding_overrides_detection_and_is_logged(capsys):
    rows = [row | {"text": "café"} for row in ROWS]
    assert load_rows(write_csv("t.csv", rows), encoding="latin-1")[0] == ("cafÃ©", 0)
    assert "; encoding iso8859-1" in capsys.readouterr().err


def test_requested_encoding_is_decoded_strictly():
    with pytest.raises(InputError, match=r"t\.csv is not valid utf-8"):
        load_rows(write_csv("t.csv", [*ROWS * 200, {"text": "café", "label": "fake"}], "cp1252"), encoding="utf8")


def test_late_byte_that_windows_1252_lacks_is_decoded():
    rows = [*ROWS * 100, {"text": "the council \x95\x81 report", "label": "real"}]
    assert write_csv("t.csv", rows, "latin-1").stat().st_size > 2**18
    assert len(load_rows("t.csv")) == 4001


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_pickle_is_identified(protocol):
    Path("t.pkl").write_bytes(pickle.dumps(ROWS, protocol))
    with pytest.raises(InputError, match=r"is a pickle.*Save it as CSV or Parquet"):
        load_rows("t.pkl")


@given(
    st.lists(st.tuples(*[st.text('ab ,;"\n\té', max_size=8).filter(str.strip)] * 2), min_size=1, max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(30, 60),
)
def test_records_are_independent_of_block_boundaries(texts, line_ending, encoding, block_size):
    rows = [(str(index), *pair) for index, pair in enumerate(texts)]
    csv.writer(content := io.StringIO(), lineterminator="\n").writerows([("id", "title", "text"), *rows])
    with tempfile.TemporaryDirectory() as directory, mock.patch("fnd.data.readers.delimited._BLOCK_SIZE", block_size):
        (path := Path(directory, "t.csv")).write_text(content.getvalue(), encoding, newline=line_ending)
        assert concatenate_batches(read_batches(path, ("title", "text"), needs_blank_rows=True)).rows() == rows


def test_spaces_before_quoted_fields_are_ignored():
    Path("t.csv").write_text('"label", "text"\n"fake", "a, ""b"""\nreal, 12" of snow\n')
    assert load_rows("t.csv") == [('a, "b"', 1), ('12" of snow', 0)]


@pytest.mark.parametrize("template", ["{text},{label}", "{label},{text}", "1,{text},{label}"])
@pytest.mark.parametrize("last_index", [11, 30])
def test_stray_quotes_that_merge_rows_are_reported_with_line_numbers(template, last_index):
    rows = [{"text": "text", "label": "label"}, {"text": '"one\ntwo"', "label": "fake"}, *map(dict, ROWS)]
    rows[10]["text"], rows[last_index]["text"] = '"We will win', 'he is 12"'
    Path("t.csv").write_text("\n".join(template.format(**row) for row in rows))
    with pytest.raises(InputError, match=f"lines 12 to {last_index + 2}: a quoted field has lines that look like rows"):
        load_rows("t.csv")


def test_unbalanced_quote_is_reported_with_its_line_number():
    Path("t.csv").write_text('Export\n\ntext,label\n"a\nb",fake\n"Yes" he said,real\nc,real\n')
    with pytest.raises(InputError, match="line 6: a quotation mark is unbalanced"):
        load_rows("t.csv")


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("reading_arguments", [{}, {"text": 4, "label": 2}])
def test_file_without_a_header_keeps_its_first_row(delimiter, reading_arguments):
    with Path("t.csv").open("w", newline="") as stream:
        records = [(index, row["label"], "news", row["text"]) for index, row in enumerate(ROWS)]
        csv.writer(stream, delimiter=delimiter).writerows(records)
    assert load_rows("t.csv", **reading_arguments) == EXPECTED_ROWS


def test_column_name_takes_precedence_over_a_column_number():
    Path("t.csv").write_text("0,1\nfake,a\nreal,b\n")
    assert load_rows("t.csv", text=1, label=0) == [("a", 1), ("b", 0)]


@pytest.mark.parametrize("header", [("text", "label"), ("berita", "tagging")])
def test_table_on_a_later_sheet_is_read(capsys, header):
    with xlsxwriter.Workbook("t.xlsx") as workbook:
        workbook.add_worksheet("Notes").write_column(0, 0, ["Exported in June", "Ask the desk"])
        workbook.add_worksheet("Empty")
        sheet = workbook.add_worksheet("Rows")
        for index, record in enumerate([["My export"], header, *(row.values() for row in ROWS)]):
            sheet.write_row(index, 0, record)
    assert load_rows("t.xlsx") == EXPECTED_ROWS
    assert "only the sheet 'Rows' is read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("columns", "expected_columns"),
    [
        ({"title": "short", "full_text": "long"}, ("title", "full_text")),
        ({"title": "short", "article": "number", "article body": "long"}, ("title", "article body")),
        ({"title": "short", "tweet_ids": "numbers", "url": "address"}, ("title",)),
        ({"id": "number", "claim": "long"}, ("claim",)),
        ({"id": "number", "标题": "chinese"}, ("标题",)),
        ({"title": "short", "claim": "long"}, "title, claim"),
        ({"title": "job", "full_text": "long"}, "title, full_text"),
        ({"title": "short", "text": "blank", "story": "long"}, "title, text, story"),
        ({"claim": "short", "explanation": "long"}, "claim, explanation"),
    ],
)
def test_text_columns_are_unambiguous_or_the_candidates_are_named(columns, expected_columns):
    def create_values(index, text):
        return {
            "long": text,
            "short": " ".join(text.split()[:4]),
            "job": "Governor of the state",
            "number": index,
            "numbers": "1234567 " * 99,
            "address": f"https://example.org/{text.replace(' ', '-')}",
            "chinese": SENTENCES_BY_ENCODING["gbk"][index % 2],
            "blank": "",
        }

    rows = [
        {name: create_values(index, row["text"])[kind] for name, kind in columns.items()} | {"label": row["label"]}
        for index, row in enumerate(ROWS)
    ]
    write_csv("t.csv", rows)
    if isinstance(expected_columns, tuple):
        assert fnd.load_corpus("t.csv").text_fields == expected_columns
        assert read_texts("t.csv") == [" ".join(row[name] for name in expected_columns) for row in rows]
        return
    for read_file in (fnd.load_corpus, lambda path: read_texts(path, ["tweet"])):
        with pytest.raises(InputError, match=f"could have its text in any of {expected_columns}. Select"):
            read_file("t.csv")


def test_one_column_file_keeps_unquoted_commas_and_empty_lines():
    Path("t.csv").write_text('text\nYes, he said\n\n"No, ""never"""\nFirst, second; third\n')
    assert read_texts("t.csv") == ["Yes, he said", "", 'No, "never"', "First, second; third"]


def test_empty_line_is_not_a_row_of_a_wider_table():
    Path("t.csv").write_text("id,text\n1,a\n\n,\n  \n2,b\n")
    assert read_texts("t.csv") == ["a", "", "b"]
