import gzip
import json
import shutil
import zipfile
from functools import partial
from pathlib import Path

import datasets
import pandas as pd
import polars as pl
import pytest
from factories import create_random_rows, create_splits, write_csv

import fnd
from fnd import InputError, Reading

ROWS = [
    {"text": 'Café “closed”; he said "no",\nthen left.', "label": "fake"},
    {"text": "The second text", "label": "fake"},
    {"text": "NA", "label": "real"},
    {"text": "The fourth text", "label": "real"},
]
EXTENSIONS = ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
COMPRESSIONS = [None, "gz", "zip"]
# Each layout is a path template for a class's table, except for `documents`, which has one text file per row.
LAYOUTS = ["documents", "{}.csv", "fake_news_{}.jsonl", "{}/all.xlsx"]
MAX_XLSX_CELL_CHARACTERS = 32_767
CLASS_COUNTS_BY_USER_FILE = {
    "600 news with valid hoax label.csv": {"real": 372, "fake": 228},
    "spanish_train.xlsx": {"real": 338, "fake": 338},
    "BuzzFeed_*_news_content.csv": {"real": 91, "fake": 91},
}


def load_sorted_rows(dataset, **reading_arguments):
    corpus = fnd.load_corpus(dataset, reading=Reading(**reading_arguments))
    return sorted(corpus.frame.select("text", "label").rows())


def convert_to_sorted_rows(rows):
    return sorted((row["text"], int(row["label"] == "fake")) for row in rows)


def write_table(table, path):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    writers = {
        ".csv": table.write_csv,
        ".tsv": partial(table.write_csv, separator="\t"),
        ".json": table.write_json,
        ".jsonl": table.write_ndjson,
        ".parquet": table.write_parquet,
        ".xlsx": table.write_excel,
    }
    writers[path.suffix](path)
    return path


def compress_path(path, compression):
    """Return the path of a `gz` or `zip` archive of `path`, or `path` itself if `compression` is None."""
    if compression is None:
        return path
    archive_path = Path(f"{path}.{compression}")
    if compression == "gz":
        archive_path.write_bytes(gzip.compress(path.read_bytes()))
    else:
        with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED) as archive:
            for member_path in path.rglob("*") if path.is_dir() else [path]:
                archive.write(member_path)
            archive.writestr("__MACOSX/._x.csv", "\0")
    return archive_path


def write_files_by_class(table, layout):
    for (label,), class_rows in table.group_by("label"):
        if layout == "documents":
            class_directory = Path("corpus", label.title())
            class_directory.mkdir(parents=True)
            for index, text in enumerate(class_rows["text"]):
                (class_directory / f"true story {index}.txt").write_text(text, "utf-8-sig", newline="\r\n")
        else:
            write_table(class_rows.drop("label"), Path("corpus", layout.format(label)))
    Path("corpus/README.md").write_text("About")
    return Path("corpus")


def create_class_label_dataset(rows):
    dataset = datasets.Dataset.from_list([row | {"label": int(row["label"] == "real")} for row in rows])
    return dataset.cast_column("label", datasets.ClassLabel(names=["Fake", "Real"]))


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_rows_round_trip_through_every_format_and_compression(extension, compression):
    path = compress_path(write_table(pl.DataFrame(ROWS), f"t.{extension}"), compression)
    assert load_sorted_rows(path) == convert_to_sorted_rows(ROWS)


@pytest.mark.parametrize("compression", [None, "zip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_labels_are_parsed_from_file_and_directory_names(layout, compression):
    path = compress_path(write_files_by_class(pl.DataFrame(ROWS), layout), compression)
    assert load_sorted_rows(path) == convert_to_sorted_rows(ROWS)


def test_glob_pattern_selects_files_and_reading_maps_their_names_to_classes():
    for name, rows in (("rumours", ROWS[:2]), ("facts", ROWS[2:]), ("satire", ROWS[:1])):
        write_table(pl.DataFrame(rows).drop("label"), f"news_{name}.csv")
    with pytest.raises(InputError, match=r"`reading\.fake` and `reading\.real`"):
        load_sorted_rows("news_*.csv")
    assert load_sorted_rows("news_*s.csv", fake="rumours", real="facts") == convert_to_sorted_rows(ROWS)


@pytest.mark.parametrize("invalid_name", ["not_fake", "notes"])
def test_file_name_without_a_class_is_rejected(invalid_name):
    for name in ("fake", "real", invalid_name):
        write_table(pl.DataFrame(ROWS).drop("label"), f"corpus/{name}.csv")
    with pytest.raises(InputError, match=f"can be inferred for {invalid_name}.csv"):
        load_sorted_rows("corpus")


@pytest.mark.parametrize("names", [("true", "half-true", "false"), ("is_fake=true", "is_fake=false")])
def test_qualified_keyword_in_a_name_is_not_a_label(names):
    for name in names:
        write_table(pl.DataFrame(ROWS).drop("label"), f"corpus/{name}/0.csv")
    with pytest.raises(InputError, match="no class or part can be inferred"):
        load_sorted_rows("corpus")


def test_underscore_files_are_read_and_unmapped_directories_are_counted():
    for name in ("true", "half-true", "false"):
        Path("corpus", name).mkdir(parents=True)
        Path("corpus", name, "_1.txt").write_text(name)
    info = fnd.load_corpus("corpus", reading=Reading(fake="false", real="true")).info
    assert info.class_counts == {"real": 1, "fake": 1}
    assert info.unread == {"other_label": 1}


def test_shard_numbers_and_unrelated_keyword_columns_are_not_labels():
    table = pl.DataFrame({"text": ["a", "b"], "target": [0, 1], "gpt": ["fake", "real"]})
    for shard_index in (0, 1):
        write_table(table, f"corpus/part_{shard_index}.csv")
    with pytest.raises(InputError, match="no class or part can be inferred"):
        load_sorted_rows("corpus", fake="1", real="0")
    with pytest.raises(InputError, match="column 'target'"):
        load_sorted_rows("corpus/part_0.csv")


@pytest.mark.parametrize("root_name", ["test", "hoax"])
def test_root_directory_name_is_not_a_part_or_label(root_name):
    for seed, part in enumerate(("train", "test")):
        write_csv(f"{root_name}/{part}.csv", create_random_rows(10, seed))
    assert set(fnd.load_corpus(compress_path(Path(root_name), "zip")).frame["part"]) == {"train", "test"}


def test_json_paragraphs_are_joined_and_lone_surrogates_replaced():
    Path("t.jsonl").write_text('{"text": ["a", "b"], "label": "fake"}\n{"text": "c\\ud83d", "label": true}')
    assert load_sorted_rows("t.jsonl") == [("a\nb", 1), ("c?", 0)]


def test_label_column_that_contradicts_the_file_name_is_rejected():
    for name in ("fake", "real"):
        write_table(pl.DataFrame(ROWS), f"corpus/{name}.csv")
    with pytest.raises(InputError, match="named for one class"):
        load_sorted_rows("corpus")


def test_files_with_different_text_columns_are_rejected():
    write_table(pl.DataFrame({"title": ["a"], "text": ["b"]}), "corpus/fake.csv")
    write_table(pl.DataFrame({"text": ["c"]}), "corpus/real.csv")
    with pytest.raises(InputError, match="same columns"):
        load_sorted_rows("corpus")


@pytest.mark.parametrize(
    ("row_counts", "expected_sizes"),
    [
        ({"train": 80, "valid": 20, "test": 30}, [80, 20, 30]),
        ({"my_Train": 80, "my_Dev": 20, "my_Test": 30}, [80, 20, 30]),
        ({"train": 80, "test": 30}, [70, 10, 30]),
        ({"train": 80, "validation": 30}, [70, 10, 30]),
    ],
)
def test_file_names_define_the_split(row_counts, expected_sizes):
    rows_by_file = {
        name: create_random_rows(row_count, seed) for seed, (name, row_count) in enumerate(row_counts.items())
    }
    for name, rows in rows_by_file.items():
        write_csv(f"corpus/{name}.csv", rows)
    (split,) = create_splits("fair", fnd.load_corpus("corpus"))
    assert [len(part) for part in split.parts.values()] == expected_sizes
    assert set(split.test["text"]) == {row["text"] for row in list(rows_by_file.values())[-1]}


def test_unmapped_labels_are_dropped_from_a_predefined_test_part():
    write_csv("corpus/train.csv", create_random_rows(80))
    write_csv("corpus/test.csv", [*create_random_rows(20, 1), {"text": "x", "label": "satire"}])
    (split,) = create_splits("fair", fnd.load_corpus("corpus", reading=Reading(fake="fake", real="real")))
    assert len(split.test) == 20
    assert split.dropped == {"other_label": 1}


def test_duplicate_corpora_are_rejected_before_training(inline_jobs):
    rows = create_random_rows(40)
    with pytest.raises(InputError, match="a and b have the same rows"):
        fnd.bench(datasets=[write_csv("a.csv", rows), write_csv("b.csv", rows[::-1])], models="majority")
    assert inline_jobs == []


@pytest.mark.parametrize("create_frame", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, create_class_label_dataset])
def test_rows_round_trip_through_every_frame_type(create_frame):
    assert load_sorted_rows(create_frame(ROWS)) == convert_to_sorted_rows(ROWS)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (None, "^`name` must be a corpus name, a path.*not NoneType"),
        (5, "^`name` must be a corpus name, a path.*not int"),
        (ROWS, "^`name` must be a corpus name, a path.*not list"),
        ({"train": "train.csv"}, "^The part 'train' of `name` must be a pandas or polars frame.*not str"),
        ({"text": ["a"], "label": ["fake"]}, "^The part 'text' of `name` must be.*not list"),
    ],
)
def test_unsupported_dataset_type_error_names_the_argument(dataset, message):
    with pytest.raises(InputError, match=message):
        fnd.load_corpus(dataset)


def test_pandas_booleans_missing_values_and_mixed_types_are_converted():
    frame = pd.DataFrame({"Title": [None, float("nan")], "Text": ["a", 5], "Label": [False, True]}, index=[7, 3])
    assert load_sorted_rows(frame) == [("5", 0), ("a", 1)]


def test_dataset_dict_preserves_shuffled_order_and_parts():
    parts = datasets.DatasetDict(
        train=create_class_label_dataset(create_random_rows(40)).shuffle(0),
        test=create_class_label_dataset(create_random_rows(10, 1)),
    )
    frame = fnd.load_corpus(parts).frame
    assert frame.filter(part="train")["text"].to_list() == list(parts["train"]["text"])
    assert len(frame.filter(part="test")) == 10


def test_column_that_first_appears_in_a_later_batch_is_read():
    rows = [*create_random_rows(2500), {"title": "Late", "text": "é", "label": "fake"}]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert load_sorted_rows("t.jsonl") == convert_to_sorted_rows([*rows[:-1], {"text": "Late é", "label": "fake"}])


def test_encoding_is_detected_beyond_the_first_block():
    rows = [*create_random_rows(9000), {"text": "café", "label": "fake"}]
    assert load_sorted_rows(write_csv("t.csv", rows, "cp1252")) == convert_to_sorted_rows(rows)


def test_cyrillic_code_page_is_detected():
    rows = [{"text": "Это новость о погоде", "label": "real"}, {"text": "Луна сделана из сыра", "label": "fake"}]
    assert load_sorted_rows(write_csv("t.csv", rows, "cp1251")) == convert_to_sorted_rows(rows)


def test_unknown_column_names_are_detected_by_content():
    Path("t.csv").write_text("berita;tagging\nsatu dua tiga;Hoax\nempat lima enam;Valid\n")
    assert load_sorted_rows("t.csv") == [("empat lima enam", 0), ("satu dua tiga", 1)]


def test_data_row_is_not_accepted_as_a_header():
    Path("t.csv").write_text("nol satu dua;Hoax\nsatu dua tiga;Hoax\nempat lima enam;Valid\n")
    assert load_sorted_rows("t.csv") == [("empat lima enam", 0), ("nol satu dua", 1), ("satu dua tiga", 1)]


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet", "t.json", "t.zip", "t.csv.gz"])
@pytest.mark.parametrize(
    ("content", "message"), [(b"version https://git-lfs.github.com/spec/v1", "Git LFS"), (b"\n<html>404", "HTML page")]
)
def test_lfs_pointer_and_html_are_identified_under_any_extension(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_sorted_rows(name)


@pytest.mark.parametrize(("compression", "message"), [("zip", "a zip archive"), ("gz", "gzipped")])
def test_archive_with_a_csv_extension_is_identified(compression, message):
    compress_path(write_csv("t.csv", ROWS), compression).rename("t.csv")
    with pytest.raises(InputError, match=message):
        load_sorted_rows("t.csv")


@pytest.mark.parametrize(
    ("extension", "compression"), [("csv", "gz"), ("csv", "zip"), ("json", None), ("parquet", None), ("xlsx", None)]
)
def test_truncated_file_is_rejected(extension, compression):
    path = compress_path(write_table(pl.DataFrame(create_random_rows(50)), f"t.{extension}"), compression)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=path.name):
        load_sorted_rows(path)


@pytest.mark.parametrize("compression", ["gz", "zip"])
def test_excessive_compression_ratio_is_rejected(monkeypatch, compression):
    monkeypatch.setattr("fnd.data.readers.limits._MAX_UNCHECKED_BYTES", 10**5)
    Path("t.csv").write_text("text,label\n" + f"{'a' * 1000},fake\n" * 10_000)
    with pytest.raises(InputError, match="decompresses to over 200 times"):
        load_sorted_rows(compress_path(Path("t.csv"), compression))


@pytest.mark.parametrize("extension", ["csv", "jsonl", "json", "parquet"])
@pytest.mark.parametrize("repeated_token", ["word ", "word\n"])
def test_text_over_the_length_limit_is_rejected(monkeypatch, extension, repeated_token):
    monkeypatch.setattr("fnd.data.readers.limits.MAX_TEXT_LENGTH", 1000)
    path = write_table(pl.DataFrame([*ROWS, {"text": repeated_token * 300, "label": "fake"}]), f"t.{extension}")
    with pytest.raises(InputError, match="over 1,000 characters"):
        load_sorted_rows(path)


def test_file_over_the_size_limit_is_rejected_before_reading():
    with Path("t.csv").open("wb") as sparse_file:
        sparse_file.truncate(101 * 10**9)
    for api_function in (fnd.load_corpus, fnd.stream):
        with pytest.raises(InputError, match=r"too large|100 GB"):
            api_function("t.csv")


@pytest.mark.parametrize(("file_name", "expected_counts"), CLASS_COUNTS_BY_USER_FILE.items())
def test_real_user_files_round_trip_through_every_format_and_layout(real_data_directory, file_name, expected_counts):
    user_directory = real_data_directory.parent / "user-files"
    if not user_directory.is_dir():
        pytest.skip("needs the directory user-files next to the corpora")
    corpus = fnd.load_corpus(user_directory / file_name)
    assert corpus.info.class_counts == expected_counts
    assert corpus.info.english == file_name.startswith("BuzzFeed")
    expected_rows = sorted(corpus.frame.select("text", "label").rows())
    table = corpus.frame.select("text", label=pl.col("label").replace_strict({0: "real", 1: "fake"}))
    for extension in EXTENSIONS:
        if extension == "xlsx" and table["text"].str.len_chars().max() > MAX_XLSX_CELL_CHARACTERS:
            continue
        path = write_table(table, f"t.{extension}")
        for compression in COMPRESSIONS:
            assert load_sorted_rows(compress_path(path, compression)) == expected_rows
    for layout in LAYOUTS[:3]:
        assert load_sorted_rows(write_files_by_class(table, layout)) == expected_rows
        shutil.rmtree("corpus")
