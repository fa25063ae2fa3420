"""Serving what one function answers, and nothing else."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote

from eagles.errors import EaglesError


@dataclass(frozen=True)
class Response:
    body: bytes
    kind: str = "text/html; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)


Respond = Callable[[str, str], Response | None]  # to a path and a query


def only(files: Mapping[str, bytes]) -> Respond:
    """They are named as in a folder, with an `index.html`."""
    responses = {f"/{name}": Response(content, "application/octet-stream") for name, content in files.items()}
    responses["/"] = responses["/index.html"] = Response(files["index.html"])
    return lambda path, _query: responses.get(path)


def make_server(respond: Respond, host: str = "127.0.0.1", port: int = 0) -> ThreadingHTTPServer:
    """Bound but not yet serving. Port 0 is any free one."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # Another site could otherwise point a name of its own at this address and read the scene.
            name, (path, _, query) = (
                self.headers.get("Host", "").split(":")[0].lower(),
                self.path.partition("?"),
            )
            with suppress(ConnectionError):  # the tab was closed
                if is_private and name not in ("localhost", "127.0.0.1", host):
                    self.send_error(HTTPStatus.FORBIDDEN)
                elif (response := respond(path, unquote(query))) is None:
                    self.send_error(HTTPStatus.NOT_FOUND)
                else:
                    self.send_response(HTTPStatus.OK)
                    described = {"Content-Type": response.kind, "Content-Length": str(len(response.body))}
                    for header in {**described, **response.headers}.items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(response.body)

        def log_message(self, *_: Any) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except (OSError, OverflowError) as error:
        raise EaglesError(
            f"cannot listen on {host}:{port} ({error}); choose another --port or --host"
        ) from error
    is_private = ip_address(server.socket.getsockname()[0]).is_loopback
    return server
