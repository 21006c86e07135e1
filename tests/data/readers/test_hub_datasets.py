import hashlib
import io
import json
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import datasets
import huggingface_hub
import pytest
from factories import create_random_rows, create_splits

import fnd
from fnd import InputError, Reading

INVERSION_REMEDY = r"Set `reading\.fake` to 1 and `reading\.real` to 0"


def create_dataset(labels, class_names=("Fake", "Real"), seed=0):
    """Return distinct texts with the integer `labels`. With `class_names=None`, the column is not a ClassLabel."""
    dataset = datasets.Dataset.from_dict(
        {"text": [row["text"] for row in create_random_rows(len(labels), seed)], "label": labels}
    )
    return dataset.cast_column("label", datasets.ClassLabel(names=list(class_names))) if class_names else dataset


def load_labels(dataset, **reading_arguments):
    """Return each row's class: 1 for fake, 0 for real, and None for a dropped row."""
    return fnd.load_corpus(dataset, reading=Reading(**reading_arguments)).frame["label"].to_list()


@pytest.fixture
def hub_server(monkeypatch, tmp_path):
    """A loopback server that replaces the Hub. Its `commit_files` updates a repository, and returns the commit hash."""
    files_by_commit, head_commits = {}, {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path).removeprefix("/api").removeprefix("/datasets/")
            owner, name, action, revision, file_name = [*path.split("/", 4), "", "", ""][:5]
            commit = revision if revision in files_by_commit else head_commits.get(f"{owner}/{name}".lower())
            content_by_file_name, error_code, body = files_by_commit.get(commit), None, b""
            if content_by_file_name is None:
                error_code = "RepoNotFound"
            elif action in ("", "revision"):
                body = json.dumps({"id": f"{owner}/{name}", "sha": commit}).encode()
            elif action in ("tree", "paths-info") and not file_name:
                request_body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                file_names = [key for key in content_by_file_name if action == "tree" or key in request_body]
                entries = [
                    {"type": "file", "path": key, "size": len(content_by_file_name[key]), "oid": commit}
                    for key in file_names
                ]
                body = json.dumps(entries).encode()
            elif file_name in content_by_file_name:
                body = content_by_file_name[file_name]
            else:
                error_code = "EntryNotFound"
            self.send_response(404 if error_code else 200)
            headers = {"X-Error-Code": error_code, "X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
            for key, value in (headers | {"Content-Length": str(len(body))}).items():
                if value:
                    self.send_header(key, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback_only(host, *arguments, **options):
        assert host == "127.0.0.1"
        return getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
    url_template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", endpoint)
    monkeypatch.setattr(datasets.config, "HUB_DATASETS_URL", endpoint + "/datasets/{repo_id}/resolve/{revision}/{path}")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)  # it is served by another host

    def commit_files(repository, extra_files=None, **splits):
        content_by_file_name = {"README.md": b"# A mock dataset\n"} | (extra_files or {})
        for split, dataset in splits.items():
            dataset.to_parquet(buffer := io.BytesIO())
            content_by_file_name[f"{split}.parquet"] = buffer.getvalue()
        commit = head_commits[repository.lower()] = hashlib.sha1(repr(content_by_file_name).encode()).hexdigest()
        files_by_commit[commit] = content_by_file_name
        return commit

    yield SimpleNamespace(commit_files=commit_files)
    server.shutdown()
    server.server_close()


def test_hub_dataset_preserves_its_name_classes_and_splits(hub_server):
    hub_server.commit_files("owner/name", train=create_dataset([0, 1, 1]), test=create_dataset([1, 0], seed=1))
    corpus = fnd.load_corpus("hf:owner/name")
    assert corpus.info.name == "owner/name"
    assert corpus.frame.select("part", "label").rows() == [
        ("train", 1),
        ("train", 0),
        ("train", 0),
        ("test", 0),
        ("test", 1),
    ]


def test_revision_matches_the_loaded_rows_online_and_offline(hub_server, monkeypatch):
    def load_revision_and_row_count():
        corpus = fnd.load_corpus("hf:owner/name")
        return corpus.info.revision, len(corpus.frame)

    first_commit = hub_server.commit_files("owner/name", train=create_dataset([0, 1]))
    assert load_revision_and_row_count() == (first_commit, 2)
    second_commit = hub_server.commit_files("owner/name", train=create_dataset([0, 1, 1]))
    assert load_revision_and_row_count() == (second_commit, 3)
    hub_server.commit_files("owner/name", train=create_dataset([0, 1, 1, 1]))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert load_revision_and_row_count() == (second_commit, 3)


def test_revision_selects_an_earlier_commit(hub_server):
    first_commit = hub_server.commit_files("owner/name", train=create_dataset([0, 1]))
    hub_server.commit_files("owner/name", train=create_dataset([0, 1, 1]))
    corpus = fnd.load_corpus("hf:owner/name", reading=Reading(revision=first_commit))
    assert (corpus.info.revision, len(corpus.frame)) == (first_commit, 2)


@pytest.mark.parametrize(
    ("reading_arguments", "expected_sizes", "unused_names"),
    [
        ({}, {"train": 2, "test": 4}, "unsupervised, test_ood"),
        ({"test_split": "test_ood"}, {"train": 2, "test": 8}, "test, unsupervised"),
        ({"train_split": "unsupervised", "valid_split": "train"}, {"train": 6, "valid": 2, "test": 4}, "test_ood"),
    ],
)
def test_split_names_select_the_parts_and_other_splits_are_named(
    capsys, reading_arguments, expected_sizes, unused_names
):
    names = ("train", "test", "unsupervised", "test_ood")
    splits = {name: create_dataset([0, 1] * number, seed=number) for number, name in enumerate(names, 1)}
    assert Counter(fnd.load_corpus(splits, reading=Reading(**reading_arguments)).frame["part"]) == expected_sizes
    assert f"assigned to no part: {unused_names}." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("reading_arguments", "message"),
    [({}, r"no train part among \['english', 'spanish'\]"), ({"train_split": "englsh"}, "Did you mean 'english'")],
)
def test_unknown_split_names_are_rejected_with_the_available_names(reading_arguments, message):
    with pytest.raises(InputError, match=message):
        load_labels({"english": create_dataset([0, 1]), "spanish": create_dataset([0, 1])}, **reading_arguments)


def test_class_label_names_are_the_classes_of_a_multiclass_dataset():
    dataset = create_dataset([0, 1, 2, -1], ["True", "Satire", "False"])
    corpus = fnd.load_corpus(dataset, reading=Reading(multiclass=True))
    assert corpus.info.classes == ("false", "satire", "true")
    assert corpus.frame["label"].to_list() == [2, 1, 0, None]


def test_local_directory_has_no_revision(hub_server):
    create_dataset([0, 1]).to_parquet("local/train.parquet")
    assert fnd.load_corpus("hf:local").info.revision is None


def test_missing_dataset_error_names_the_dataset(hub_server):
    with pytest.raises(InputError, match="hf:owner/absent could not be loaded"):
        fnd.audit("hf:owner/absent")


def test_script_dataset_error_names_the_parquet_export(hub_server):
    hub_server.commit_files("owner/name", {"name.py": b"# A loading script\n"})
    with pytest.raises(InputError, match="hf download owner/name --repo-type dataset --revision refs/convert/parquet"):
        fnd.load_corpus("hf:owner/name")


def test_directory_of_a_parquet_export_is_read():
    for seed, shard_name in enumerate(("train/0000", "train/0001", "validation/0000", "test/0000")):
        create_dataset([0, 1], seed=seed).to_parquet(f"export/default/{shard_name}.parquet")
    frame = fnd.load_corpus("export/default", reading=Reading(fake=0, real=1)).frame
    assert Counter(frame["part"]) == {"train": 4, "valid": 2, "test": 2}


@pytest.mark.parametrize(
    ("class_names", "reading_arguments", "expected_labels"),
    [
        (["Fake", "Real"], {}, [1, 0, 0]),
        (["Fake", "Real"], {"fake": 1, "real": 0}, [0, 1, 1]),
        (["Fake", "Real"], {"fake": "real", "real": "FAKE"}, [0, 1, 1]),
        (["Fake", "Real"], {"fake": 1, "real": "fake"}, [0, 1, 1]),
        (["Real", "Rumour"], {"fake": 1}, [0, 1, 1]),
        (["False", "True"], {}, [1, 0, 0]),
        (["0", "1"], {"fake": 1, "real": 0}, [0, 1, 1]),
        (["1", "2"], {"fake": 1, "real": 2}, [1, 0, 0]),
        (["1", "0"], {"fake": "0=1", "real": "1=0"}, [1, 0, 0]),
    ],
)
def test_reading_overrides_class_label_names(class_names, reading_arguments, expected_labels):
    assert load_labels(create_dataset([0, 1, 1], class_names), **reading_arguments) == expected_labels


@pytest.mark.parametrize(
    ("class_names", "reading_arguments", "message"),
    [
        (["1", "0"], {"fake": 1, "real": 0}, "'1' could be the label 0=1 or 1=0"),
        (["Fake", "Real"], {"fake": 0, "real": "fake"}, "both select the label 0=fake"),
        (["Fake", "Real"], {"fake": 2, "real": 0}, "'2' is not a class.*0=fake, 1=real"),
        (["Fake", "Real"], {"fake": -1, "real": 1}, "'-1' is not a class"),
        (["Fake", "Real"], {"fake": 1}, "Specify the labels of each class"),
        (["a", "b"], {}, r"'1=b' \(2\), '0=a' \(1\)"),
    ],
)
def test_ambiguous_or_incomplete_reading_is_rejected(class_names, reading_arguments, message):
    with pytest.raises(InputError, match=message):
        load_labels(create_dataset([0, 1, 1, -1], class_names), **reading_arguments)


def test_boolean_names_are_not_inferred_under_is_fake():
    with pytest.raises(InputError, match="Specify the labels of each class"):
        load_labels(create_dataset([0, 1], ["False", "True"]).rename_column("label", "is_fake"), label="is_fake")


def test_integer_labels_are_rejected_if_class_name_order_differs_between_parts():
    parts = {"train": create_dataset([0, 1]), "test": create_dataset([0, 1], ["Real", "Fake"], seed=1)}
    assert load_labels(parts) == [1, 0, 0, 1]
    with pytest.raises(InputError, match="different ClassLabel names"):
        load_labels(parts, fake=0, real=1)


def test_label_mapping_is_logged_with_counts(capsys):
    load_labels(create_dataset([0, 1, 1, -1]), fake=1, real=0)
    assert "1 real (0=fake), 2 fake (1=real), 1 dropped as unlabelled" in capsys.readouterr().err


@pytest.mark.parametrize(("class_names", "reading_arguments"), [(["Fake", "Real"], {}), (None, {"fake": 0, "real": 1})])
@pytest.mark.parametrize("has_validation", [True, False])
def test_unlabelled_test_split_is_not_used(capsys, class_names, reading_arguments, has_validation):
    parts = {"train": create_dataset([0, 1] * 40, class_names), "test": create_dataset([-1] * 30, class_names, seed=1)}
    if has_validation:
        parts["validation"] = create_dataset([0, 1] * 10, class_names, seed=2)
    (split,) = create_splits("fair", fnd.load_corpus(parts, reading=Reading(**reading_arguments)))
    assert [len(part) for part in split.parts.values()] == ([70, 10, 20] if has_validation else [56, 8, 16])
    assert split.dropped == {"other_label": 30}
    assert "the test part is not used, because its 30 rows are unlabelled" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["hf:davanstrien/WELFake", "hf:Davanstrien/welfake", "hf:davanstrien/WELFake:default"])
def test_inverted_dataset_requires_explicit_labels(hub_server, name):
    hub_server.commit_files("davanstrien/WELFake", train=create_dataset([0, 1, 1], ["fake", "real"]))
    with pytest.raises(InputError, match=rf"zenodo\.org.*{INVERSION_REMEDY}"):
        load_labels(name)
    assert load_labels(name, fake=1, real=0) == [0, 1, 1]


@pytest.mark.parametrize("class_names", [["fake", "real"], None])
def test_inverted_dataset_is_detected_in_memory_under_any_owner(hub_server, capsys, class_names):
    hub_server.commit_files("owner/WELFake", train=create_dataset([0, 1, 1], class_names))
    dataset = datasets.load_dataset("owner/WELFake", split="train").filter(lambda row: row["text"])
    for reading_arguments in ({}, {"fake": "fake", "real": "real"}, {"fake": 0}):
        with pytest.raises(InputError, match=INVERSION_REMEDY):
            load_labels(dataset, **reading_arguments)
    assert load_labels(dataset, fake=0, real=1) == [1, 0, 0]
    assert "You specified the opposite" in capsys.readouterr().err
    assert load_labels(dataset.cast_column("label", datasets.ClassLabel(names=["real", "fake"]))) == [0, 1, 1]
