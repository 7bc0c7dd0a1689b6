"""A server whose accounts box reaches stand-in web apps on loopback, under the real apps' host names."""

import contextlib
import http.server
import json
import ssl
import threading
from urllib.parse import urlsplit

import trustme

from .server import QUIET_CHROMIUM, Server


class StandIns(http.server.ThreadingHTTPServer):
    """An HTTPS server for apps. Each has `hosts` and `answer(host, path, body)`: HTML, JSON or a redirect URL."""

    def __init__(self, apps):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.apps = {host: app for app in apps for host in app.hosts}
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA().issue_cert(*self.apps).configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, request, client_address):
        """Ignores errors, since Chromium drops connections at any time."""


class _Handler(http.server.BaseHTTPRequestHandler):
    # Or each of a page's requests would cost a TLS handshake.
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def serve(self):
        host, body = self.headers["Host"], self.rfile.read(int(self.headers.get("Content-Length", 0)))
        given = self.server.apps[host].answer(host, self.path, json.loads(body) if body else None)
        is_text = isinstance(given, str)
        moved = is_text and urlsplit(given[:200]).scheme == "https"
        self.send_response(302 if moved else 200)
        self.send_header(*(("Location", given) if moved else ("Cache-Control", "no-store")))
        self.send_header("Content-Type", "text/html; charset=utf-8" if is_text else "application/json")
        content = (given if is_text else json.dumps(given)).encode()
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = serve  # noqa: N815

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def signed_in_server(folder, apps, *flags):
    with StandIns(apps) as sites:
        threading.Thread(target=sites.serve_forever, args=(0.05,), daemon=True).start()
        port = sites.server_address[1]
        rules = "".join(f"MAP {host} 127.0.0.1:{port}, " for host in sites.apps)
        arguments = " ".join([*QUIET_CHROMIUM, "--ignore-certificate-errors"]).replace("=MAP ", f"={rules}MAP ")
        server = Server(folder, *flags, env={"DESKBOX_BROWSER_ARGS": arguments}).start()
        try:
            server.accounts_box = server.create(name="accounts", host_ports=[port])
            yield server
        finally:
            server.close()
            sites.shutdown()
        assert "Traceback" not in server.log, server.log


def override_markers(server, app, text):
    (server.home / "markers").mkdir(exist_ok=True)
    (server.home / "markers" / f"{app}.toml").write_text(text)
