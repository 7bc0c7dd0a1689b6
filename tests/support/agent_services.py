"""Stand-ins for the services that coding agents call, over TLS and under their real host names."""

import contextlib
import ctypes
import gzip
import http.server
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import urlsplit

import trustme

from deskbox.images.archives import zstd

from .internet import AGENT_HOSTS
from .model_provider import Raw
from .scripted_model import ScriptedModel
from .subscriptions import Subscriptions


class Request(NamedTuple):
    method: str
    host: str
    path: str
    headers: dict
    body: bytes

    @property
    def credential(self):
        given = self.headers.get("x-api-key") or self.headers.get("x-goog-api-key")
        return given or self.headers.get("authorization", "").removeprefix("Bearer ")


class Services:
    """`model` answers the model APIs and `subscriptions` the sign-ins. `requests` has all that any host was asked."""

    def __init__(self, folder):
        self.authority, self.requests, self.model = folder / "authority.pem", [], ScriptedModel()
        self.subscriptions = Subscriptions()
        self._context, issuer = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), trustme.CA()
        issuer.cert_pem.write_to_path(self.authority)
        issuer.issue_cert(*AGENT_HOSTS).configure_cert(self._context)

    @contextlib.contextmanager
    def running_beside(self, server):
        """Serves from this process, on a port in the server's network namespace."""

        def listen():
            with open(f"/proc/{server.process.pid}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return http.server.ThreadingHTTPServer(("", 443), _Handler)

        with ThreadPoolExecutor(1) as thread:
            web = thread.submit(listen).result()
        web.socket = self._context.wrap_socket(web.socket, server_side=True, do_handshake_on_connect=False)
        web.services = self
        with web:
            threading.Thread(target=web.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield self
            finally:
                web.shutdown()

    def answer(self, request):
        """Returns a `Raw` response, or the text of an event stream."""
        self.requests.append(request)
        if request.headers.get("upgrade"):
            return Raw(426, {"error": {"message": "Use HTTPS."}})
        if request.path.endswith("/codex/models"):
            return Raw(200, {"models": []})
        answer = self.subscriptions.answer(request) or self.model.answer(request)
        return answer or Raw(404, {"error": {"message": "The stand-in has no such route."}})


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with contextlib.suppress(OSError):  # an agent that exits drops its connections
            super().handle()

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        unpack = {"gzip": gzip.decompress, "zstd": zstd.decompress}
        given = unpack.get(headers.get("content-encoding"), bytes)(self._body())
        request = Request(self.command, headers["host"], urlsplit(self.path).path, headers, given)
        answer = self.server.services.answer(request)
        is_raw = isinstance(answer, Raw)
        body = (json.dumps(answer.body) if is_raw else answer).encode()
        self.send_response(answer.status if is_raw else 200)
        self.send_header("Content-Type", "application/json" if is_raw else "text/event-stream")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST  # noqa: N815

    def _body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while piece := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += piece
        return body

    def log_message(self, *_):
        pass
