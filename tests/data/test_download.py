import hashlib
import io
import re
import socket
import threading
import time
import zipfile
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import fnd
from fnd.data import download
from fnd.data.catalog import CORPORA, CorpusFile
from fnd.data.download import get_cache_directory
from fnd.errors import UnavailableError

CSV_CONTENT = b"title,text,label\nA,one,FAKE\nB,two,REAL\nC,three,REAL\n"


def create_zip(content, name="t.csv"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(f"deep/../inside/{name}", content)
    return buffer.getvalue()


def create_responses():
    """Return the response body for each URL path."""
    return {
        "/valid/t.csv": CSV_CONTENT,
        "/valid.zip": create_zip(CSV_CONTENT),
        "/corrupt/t.csv": CSV_CONTENT.replace(b"one", b"1"),
        "/corrupt.zip": create_zip(CSV_CONTENT)[:40],
        "/altered.zip": create_zip(CSV_CONTENT + b"D,four,FAKE\n"),
        "/html/t.csv": b"<!DOCTYPE html><p>Please sign in",
        "/truncated/t.csv": CSV_CONTENT,
        "/zipped/t.csv.zip": create_zip(CSV_CONTENT),
        "/zipped/u.csv.zip": create_zip(CSV_CONTENT, "u.csv"),
    }


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    """Record the delays between attempts, without sleeping."""
    delays = []
    monkeypatch.setattr(download.download_file.retry, "sleep", delays.append)
    return delays


@pytest.fixture
def mirror_server(monkeypatch):
    """A loopback server with the files of `create_responses`, and the list of its `requested_paths`.

    `register_corpus` adds the corpus `t`, whose mirrors are paths on the server. The first requests then get its
    `failures`: each a status, a (status, Retry-After) pair, or the name of a transfer error.
    """
    responses = create_responses()
    requested_paths, pending_failures, shutdown_event = [], [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            body = responses.get(self.path, b"")
            failure = pending_failures.pop(0) if pending_failures else None
            failure, retry_after = failure if isinstance(failure, tuple) else (failure, None)
            if failure not in ("close before headers", "stall before headers"):
                self.send_response(failure if isinstance(failure, int) else 200 if body else 404)
                self.send_header("Content-Length", str(len(body)))
                if retry_after:
                    self.send_header("Retry-After", retry_after)
                self.end_headers()
                self.wfile.write(body[:20] if "truncated" in self.path or isinstance(failure, str) else body)
            if failure in ("stall before headers", "stall in body"):
                shutdown_event.wait()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def register_corpus(*mirror_paths, failures=(), file_names=("t.csv",)):
        pending_failures[:] = failures
        mirrors = tuple(f"http://127.0.0.1:{server.server_port}{path}" for path in mirror_paths)
        files = tuple(CorpusFile(name, hashlib.sha256(CSV_CONTENT).hexdigest()) for name in file_names)
        monkeypatch.setitem(
            CORPORA, "t", replace(CORPORA["mcintire"], directory_name="t", row_count=3, files=files, mirrors=mirrors)
        )

    yield SimpleNamespace(register_corpus=register_corpus, requested_paths=requested_paths)
    shutdown_event.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("mirror", ["/valid/{file}", "/valid.zip", "/zipped/{file}.zip"])
def test_download_is_verified_and_cached(mirror_server, mirror):
    mirror_server.register_corpus(mirror)
    for _ in range(2):
        corpus = fnd.load_corpus("t")
        assert corpus.info.edition == "official"
        assert corpus.rows["text"][:] == ["A one", "B two", "C three"]
    assert len(mirror_server.requested_paths) == 1


@pytest.mark.parametrize(
    ("mirror", "cause"),
    [
        ("/corrupt/{file}", "wrong checksum"),
        ("/altered.zip", "wrong checksum"),
        ("/corrupt.zip", "not a zip"),
        ("/html/{file}", "HTML page"),
        ("/truncated/{file}", "connection was interrupted"),
        ("/missing/{file}", "HTTP 404 Not Found"),
    ],
)
def test_failed_mirror_leaves_the_cache_empty_and_falls_back_to_the_next(mirror_server, mirror, cause):
    mirror_server.register_corpus(mirror)
    with pytest.raises(UnavailableError, match=f"Put t.csv in t/ under the data directory.*{cause}"):
        fnd.load_corpus("t")
    assert list((get_cache_directory() / "corpora" / "t").iterdir()) == []
    mirror_server.register_corpus(mirror, "/valid.zip")
    assert len(fnd.load_corpus("t").rows) == 3


@pytest.mark.parametrize("failure", [429, 500, 502, 503, 504, "close before headers", "close in body"])
def test_transient_failures_are_retried_with_exponential_backoff(mirror_server, retry_delays, failure):
    mirror_server.register_corpus("/valid/{file}", failures=[failure] * 3)
    assert fnd.load_corpus("t").info.edition == "official"
    assert retry_delays == [1, 2, 4]


@pytest.mark.parametrize("failure", ["stall before headers", "stall in body"])
def test_read_timeouts_are_retried_and_reported(mirror_server, monkeypatch, failure):
    monkeypatch.setattr(download, "_READ_TIMEOUT_SECONDS", 0.05)
    mirror_server.register_corpus("/valid/{file}", failures=[failure] * 4)
    with pytest.raises(UnavailableError, match=r"\(timeout\)"):
        fnd.load_corpus("t")
    assert len(mirror_server.requested_paths) == 4


@pytest.mark.parametrize(
    ("failure", "request_count", "message"),
    [
        (503, 4, "HTTP 503 Service Unavailable"),
        (429, 4, "HTTP 429 Too Many Requests"),
        ((429, "3600"), 1, "HTTP 429 Too Many Requests"),
        (404, 1, "HTTP 404 Not Found"),
        (403, 1, "HTTP 403 Forbidden"),
    ],
)
def test_attempts_are_bounded_and_the_error_names_the_status(mirror_server, failure, request_count, message):
    mirror_server.register_corpus("/valid/{file}", failures=[failure] * 10)
    with pytest.raises(UnavailableError, match=message):
        fnd.load_corpus("t")
    assert len(mirror_server.requested_paths) == request_count


@pytest.mark.parametrize(("retry_after", "expected_delay"), [("17", 17), ("0", 1), ("soon", 1), ("-5", 1)])
def test_retry_after_in_seconds_sets_the_delay(mirror_server, retry_delays, retry_after, expected_delay):
    mirror_server.register_corpus("/valid/{file}", failures=[(429, retry_after)])
    fnd.load_corpus("t")
    assert retry_delays == [expected_delay]


def test_retry_after_as_a_date_sets_the_delay(mirror_server, retry_delays):
    mirror_server.register_corpus("/valid/{file}", failures=[(503, formatdate(time.time() + 40, usegmt=True))])
    fnd.load_corpus("t")
    assert retry_delays == [pytest.approx(35, abs=5)]


@pytest.mark.parametrize("error", [socket.gaierror(), OSError("Network is unreachable"), TimeoutError()])
def test_connect_errors_are_not_retried(mirror_server, monkeypatch, retry_delays, error):
    def raise_connection_error(*_, **__):
        raise error

    mirror_server.register_corpus("/valid/{file}")
    monkeypatch.setattr("urllib3.util.connection.create_connection", raise_connection_error)
    with pytest.raises(UnavailableError, match="no connection"):
        fnd.load_corpus("t")
    assert retry_delays == []


def test_fallback_mirror_supplies_only_the_missing_files(mirror_server):
    mirror_server.register_corpus("/valid/{file}", "/zipped/{file}.zip", file_names=("t.csv", "u.csv"))
    assert fnd.load_corpus("t").info.edition == "official"
    assert mirror_server.requested_paths == ["/valid/t.csv", "/valid/u.csv", "/zipped/u.csv.zip"]


def test_mirror_with_one_archive_per_file_is_supported(mirror_server):
    mirror_server.register_corpus("/zipped/{file}.zip", file_names=("t.csv", "u.csv"))
    assert len(fnd.load_corpus("t").frame) == 6


def test_github_mirrors_are_pinned_to_commits():
    mirrors = [mirror for source in CORPORA.values() for mirror in source.mirrors if "github" in mirror]
    assert [mirror for mirror in mirrors if not re.search("/[0-9a-f]{40}/", mirror)] == []


def test_corrupt_cache_file_is_downloaded_again(mirror_server):
    mirror_server.register_corpus("/valid.zip")
    fnd.load_corpus("t")
    (get_cache_directory() / "corpora" / "t" / "t.csv").write_bytes(CSV_CONTENT[:-14])
    assert len(fnd.load_corpus("t").rows) == 3


@pytest.mark.parametrize(
    ("content", "expected_edition"),
    [(CSV_CONTENT, "official"), (CSV_CONTENT[:-13], "subset"), (CSV_CONTENT.replace(b"one", b"1"), "variant")],
)
def test_local_files_take_precedence_and_determine_the_edition(mirror_server, tmp_path, content, expected_edition):
    mirror_server.register_corpus("/valid.zip")
    (tmp_path / "t").mkdir()
    (tmp_path / "t" / "t.csv").write_bytes(content)
    assert fnd.load_corpus("t", tmp_path).info.edition == expected_edition
    assert mirror_server.requested_paths == []


def test_incomplete_corpus_error_names_the_missing_file(tmp_path):
    (tmp_path / "isot").mkdir()
    (tmp_path / "isot" / "True.csv").write_bytes(CSV_CONTENT)
    with pytest.raises(UnavailableError, match=r"Put Fake\.csv in isot/ under the data directory"):
        fnd.load_corpus("isot", tmp_path)
