"""A web server on this machine, which can misbehave as real ones do."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(re.findall(r"\d+", self.headers.get("Range", "0"))[0]) if server.resumes else 0
        server.starts.append(start)
        content = server.files.get(self.path.removeprefix("/"))
        if content is None or start >= len(content):
            self.send_error(404 if content is None else 416)
            return
        self.send_response(206 if server.resumes else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Serves `files`. Each of `cuts` is the byte at which one reply breaks off."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Files) as server:
        server.files, server.cuts, server.starts, server.resumes = {}, [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
