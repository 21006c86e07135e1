"""The HTTP server, with its connection limit and its timeout for request headers."""

import asyncio
import ipaddress
import socket
from typing import Any

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fnd.errors import InputError, format_argument
from fnd.logging_utils import logger

MAX_CONNECTION_COUNT = 256
HEADER_TIMEOUT_SECONDS = 10.0


class _HeaderTimeoutProtocol(HttpToolsProtocol):
    """Closes a connection whose next request headers take over `HEADER_TIMEOUT_SECONDS`.

    uvicorn has no such option: its keep-alive timeout starts only after a response, and any received byte cancels it.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, transport.abort)

    def on_headers_complete(self) -> None:
        self._header_timer.cancel()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete:  # otherwise, a pipelined request is being processed
            self._header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self.transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)


def run_server(app: Any, host: str, port: int) -> None:
    """Serve `app` until interrupted. On IPv4 loopback, other `Host` headers are rejected, to prevent DNS rebinding.

    Raises:
        InputError: `host` and `port` cannot be bound.
    """
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            f"Change {format_argument('port')} or {format_argument('host')}."
        ) from error
    with listener:
        address, port = listener.getsockname()[:2]
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if ipaddress.ip_address(address).is_loopback and ":" not in address:
            app = TrustedHostMiddleware(app, ["localhost", "127.0.0.1", host])
        url_host = f"[{host}]" if ":" in host else host
        logger.info(f"Serving on http://{url_host}:{port}/ (Ctrl-C stops it)")
        config = uvicorn.Config(
            app,
            http=_HeaderTimeoutProtocol,
            ws="none",
            proxy_headers=False,  # nothing uses the client's address
            limit_concurrency=MAX_CONNECTION_COUNT + 1,  # uvicorn rejects the connection that reaches the limit
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=3,
        )
        uvicorn.Server(config).run([listener])
