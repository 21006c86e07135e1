"""The JSON API and the server of `fnd serve`."""

import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from factories import REAL_TEXT
from servers import serve_in_thread

import fnd
from fnd.serve.app import MAX_BODY_BYTES, MAX_TEXT_COUNT


@pytest.fixture(scope="module")
def port(saved_model_directory):
    with serve_in_thread(fnd.load_model(saved_model_directory)) as port:
        yield port


def send_request(port, body=None, path="/api/predict", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        connection.request(
            "GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body, headers
        )
        response = connection.getresponse()
        content = response.read()
        return response.status, json.loads(content) if "json" in response.getheader("content-type") else content


@pytest.mark.parametrize("repeat_count", [1, 20])
def test_api_predictions_match_the_loaded_model(port, saved_model_directory, repeat_count):
    texts = ["SHOCKING miracle cure!", " ", "The council approved the budget."] * repeat_count
    status, response = send_request(port, {"texts": texts})
    expected = fnd.load_model(saved_model_directory).predict(texts, coverage=True).to_dicts()
    assert (status, response["predictions"]) == (200, expected)


def test_explain_adds_the_released_terms_and_the_explanation(port, saved_model_directory):
    predictor = fnd.load_model(saved_model_directory)
    prediction, blank_prediction = send_request(port, {"texts": [REAL_TEXT, " "], "explain": True})[1]["predictions"]
    assert [tuple(term.values()) for term in prediction["terms"]] == predictor.list_top_terms(REAL_TEXT, "real")
    assert prediction["explanation"] == predictor.explain_text(REAL_TEXT).model_dump()
    assert (blank_prediction["terms"], blank_prediction["explanation"]) == ([], None)


def test_health_endpoint_returns_the_model_name(port):
    assert send_request(port, path="/health") == (200, {"status": "ok", "model": "tfidf+linear-svc"})


def test_openapi_schema_has_the_operation_ids_and_the_text_limit(port):
    paths = send_request(port, path="/openapi.json")[1]["paths"]
    route = paths["/api/predict"]["post"]
    assert route["operationId"] == "predict_api_predict_post"
    assert paths["/health"]["get"]["operationId"] == "health_health_get"
    assert (
        route["requestBody"]["content"]["application/json"]["schema"]["properties"]["texts"]["maxItems"]
        == MAX_TEXT_COUNT
    )


@pytest.mark.parametrize(
    "body",
    [
        {"texts": "one"},
        {"text": ["a"]},
        {"texts": [1]},
        {"texts": ["a"] * (MAX_TEXT_COUNT + 1)},
        b"{",
        b"\xff",
        b'{"texts": ["\\ud800"]}',
    ],
)
def test_invalid_body_returns_422_with_the_expected_format(port, body):
    status, response = send_request(port, body)
    assert status == 422
    assert '{"texts": [...]}' in response["detail"]


def test_oversized_body_returns_413_with_or_without_content_length(port):
    assert send_request(port, b"", **{"Content-Length": str(MAX_BODY_BYTES + 1)})[0] == 413
    assert send_request(port, iter([b" " * (MAX_BODY_BYTES + 1)]))[0] == 413


def test_unknown_host_header_returns_400(port):
    assert send_request(port, path="/health", Host="example.test")[0] == 400


def test_port_in_use_exits_with_status_2(cli, saved_model_directory):
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        exit_status, _, stderr = cli("serve", saved_model_directory, "--port", bound_socket.getsockname()[1])
    assert exit_status == 2
    assert "Change --port" in stderr


def test_slow_request_does_not_block_health_check_and_full_queue_returns_429(saved_model_directory, monkeypatch):
    monkeypatch.setattr("fnd.serve.app.MAX_PENDING_REQUEST_COUNT", 1)
    start_event, release_event = threading.Event(), threading.Event()

    def classify_texts(texts):
        start_event.set()
        release_event.wait(30)
        return [{"label": "fake", "p_fake": 0.9}]

    predictor = fnd.load_model(saved_model_directory)
    blocking_predictor = SimpleNamespace(
        **vars(predictor) | {"model": SimpleNamespace(is_linear=False)},
        card=predictor.card,
        classify_texts=classify_texts,
    )
    with serve_in_thread(blocking_predictor) as port, ThreadPoolExecutor() as pool:
        pending_response = pool.submit(send_request, port, {"texts": ["a"]})
        start_event.wait(30)
        assert send_request(port, path="/health")[0] == 200
        assert send_request(port, {"texts": ["b"]})[0] == 429
        assert not pending_response.done()
        release_event.set()
        assert pending_response.result()[0] == 200


PARTIAL_HEADERS = b"POST /api/predict HTTP/1.1\r\nHost: localhost\r\n"


def open_connection(port, content):
    connection = socket.create_connection(("127.0.0.1", port), timeout=20)
    connection.sendall(content)
    return connection


def read_until_closed(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


@pytest.mark.parametrize("declared_length", [100, MAX_BODY_BYTES])
def test_stalled_body_returns_408_and_closes_the_connection(port, monkeypatch, declared_length):
    monkeypatch.setattr("fnd.serve.app.BODY_TIMEOUT_SECONDS", 0.05)
    connection = open_connection(port, PARTIAL_HEADERS + b"Content-Length: %d\r\n\r\n{" % declared_length)
    assert read_until_closed(connection).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("content", [b"", PARTIAL_HEADERS])
def test_stalled_headers_close_the_connection(port, monkeypatch, content):
    monkeypatch.setattr("fnd.serve.server.HEADER_TIMEOUT_SECONDS", 0.2)
    assert read_until_closed(open_connection(port, content)) == b""


def test_stalled_headers_of_a_second_request_close_the_connection(port, monkeypatch):
    monkeypatch.setattr("fnd.serve.server.HEADER_TIMEOUT_SECONDS", 0.5)
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        connection.request("GET", "/health")
        connection.getresponse().read()
        connection.sock.sendall(PARTIAL_HEADERS)
        assert read_until_closed(connection.sock) == b""


def test_connection_beyond_the_limit_returns_503(saved_model_directory, monkeypatch):
    monkeypatch.setattr("fnd.serve.server.MAX_CONNECTION_COUNT", 2)
    with serve_in_thread(fnd.load_model(saved_model_directory)) as port, ExitStack() as stack:
        statuses = []
        for _ in range(3):
            connection = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)))
            connection.request("GET", "/health")
            statuses.append(connection.getresponse().status)
    assert statuses == [200, 200, 503]
