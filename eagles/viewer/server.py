"""Serving one page, and nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from typing import Any

from eagles.errors import EaglesError


@contextmanager
def listening(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, OverflowError) as error:
        raise EaglesError(
            f"cannot listen on {host}:{port} ({error}); choose another --port or --host"
        ) from error


def make_server(page: bytes, host: str = "127.0.0.1", port: int = 0) -> ThreadingHTTPServer:
    """Bound but not yet serving. Port 0 is any free one."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # Another site could otherwise point a name of its own at this address and read the scene.
            name = self.headers.get("Host", "").split(":")[0].lower()
            if is_private and name not in ("localhost", "127.0.0.1", host):
                self.send_error(HTTPStatus.FORBIDDEN)
            elif self.path.split("?")[0] != "/":
                self.send_error(HTTPStatus.NOT_FOUND)
            else:
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", "text/html; charset=utf-8")
                self.send_header("Content-Length", str(len(page)))
                self.end_headers()
                with suppress(ConnectionError):  # the tab was closed
                    self.wfile.write(page)

        def log_message(self, *_: Any) -> None:
            pass

    with listening(host, port):
        server = ThreadingHTTPServer((host, port), Handler)
    is_private = ip_address(server.socket.getsockname()[0]).is_loopback
    return server
