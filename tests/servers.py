"""A prediction server for tests."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import uvicorn

from fnd.serve.app import build_app
from fnd.serve.server import run_server


@contextmanager
def serve_in_thread(predictor):
    """Serve `predictor` on a free loopback port from a thread, and yield the port."""
    state = SimpleNamespace(server=None, port=None)
    original_run = uvicorn.Server.run

    def record_port_and_run_server(server, sockets):
        state.port = sockets[0].getsockname()[1]
        state.server = server
        original_run(server, sockets)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uvicorn.Server, "run", record_port_and_run_server)
        thread = threading.Thread(target=run_server, args=(build_app(predictor), "127.0.0.1", 0), daemon=True)
        thread.start()
        while thread.is_alive() and not (state.server and state.server.started):
            time.sleep(0.02)
    try:
        yield state.port
    finally:
        state.server.should_exit = True
        thread.join()
