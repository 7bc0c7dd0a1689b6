"""More of the stand-in internet: HTTPS sites with git and package indexes, a name server and a tunnelling proxy.

As a script it serves them in the network that it is started in, and writes down all that they are asked.
"""

import base64
import contextlib
import gzip
import http.server
import io
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import zipfile
from pathlib import Path
from urllib.parse import quote

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
import trustme

TOKEN = "tok/en+0123456789-abcdefghij"
PATH_TOKEN = "Zx81kQp0Lm4TtV7a"
TUNNEL_PORT = 3129
RECORDS = {
    "zone.test.": {
        "SOA": "ns.zone.test. ada.zone.test. 1 2 3 4 5",
        "CAA": '0 issue "ca.test"',
        "HTTPS": '1 . alpn="h2" ipv4hint="203.0.113.5" ech="AAX+DQABAA=="',
        "URI": '1 1 "https://zone.test/"',
    },
    "hints.zone.test.": {"HTTPS": '1 . mandatory="ipv4hint" alpn="h2" ipv4hint="10.1.2.3"'},
    "5.113.0.203.in-addr.arpa.": {"PTR": "public.test."},
    "3.2.1.10.in-addr.arpa.": {"PTR": "intranet.test."},
}
_CERTIFIED = ("public.test", "git.test", "api.test", "other.test", "files.test", "far.test", "*.wild.test")


class Sites:
    def __init__(self, folder):
        self.folder, self.authority = folder, folder / "authority.pem"
        issuer = trustme.CA()
        issuer.cert_pem.write_to_path(self.authority)
        issuer.issue_cert(*_CERTIFIED).private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", folder / "private.git"], check=True)
        (folder / "asked").touch()

    @contextlib.contextmanager
    def running_beside(self, server):
        """Serves the sites in the server's network namespace."""
        argv = ["nsenter", f"--net=/proc/{server.process.pid}/ns/net", sys.executable, "-P", __file__, self.folder]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline()
            yield self

    def requests(self, kind):
        """Returns the recorded requests of one kind."""
        entries = map(json.loads, (self.folder / "asked").read_text().splitlines())
        return [entry for entry in entries if entry["kind"] == kind]


def record(kind, **facts):
    with open("asked", "a") as file:
        file.write(json.dumps({"kind": kind, **facts}) + "\n")


class Site(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body, given = b"" if self.path in ("/careless", "/halt") else self._body(), self.headers["Authorization"] or ""
        plain = base64.b64decode(given[6:]).decode() if given.startswith("Basic ") else given
        record("request", path=self.path, headers=dict(self.headers), signed_in=TOKEN in plain, body=body[:200].hex())
        said = f"<{given}|{plain}>".encode()
        if self.path == "/echo":
            self._reply(200, said, {"X-Seen": given})
        elif self.path == "/trickle":
            packed = b"".join(b"1\r\n%c\r\n" % byte for byte in said) + b"0\r\n\r\n"
            self._reply(200, packed, {"Transfer-Encoding": "chunked"})
        elif self.path in ("/gzip", "/br"):
            self._reply(200, gzip.compress(said[:20]) + gzip.compress(said[20:]), {"Content-Encoding": self.path[1:]})
        elif self.path == "/escaped":
            ways = ("%2f", "%2b"), ("%252F", "%252B"), ("/", "\\u002B"), ("&#x2F;", "&#43;"), ("\\/", "+")
            self._reply(200, " ".join(given.replace("/", slash).replace("+", plus) for slash, plus in ways).encode())
        elif self.path == "/wide":
            self._reply(200, given.encode("utf-16"), {"Content-Type": "text/plain; charset=UTF-16"})
        elif self.path == "/halt":
            self.wfile.write(f"HTTP/1.1 200 OK\r\n\r\n{given[:-1]}".encode())
            self.rfile.read()
        elif self.path in ("/silent", "/silent-stream"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" if self.path == "/silent-stream" else b"")
            with contextlib.suppress(OSError):
                self.rfile.read()
            record("left", path=self.path)
        elif self.path == "/large":
            self._reply(200, bytes(32 << 20))
        elif self.path == "/upgrade":
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            pump(self.connection, self.connection)
        elif self.path.startswith("http://"):  # as a proxy
            login = self.headers["Proxy-Authorization"]
            self._reply(200 if self.command == "TRACE" else 503, f"<{login}|{quote(login)}>".encode())
            self.close_connection = True
        elif self.path == "/open/pip/":
            self._reply(200, b'<a href="https://files.test/pip-1-py3-none-any.whl#sha256=0">pip</a>')
        elif self.path == "/open/npm/latest":
            self._reply(200, b'{"dist": {"tarball": "/moved.tgz"}}')
        elif self.path == "/moved.tgz":
            self._reply(302, b"", {"Location": "https://a.wild.test/npm.tgz"})
        elif self.path.startswith(f"/{PATH_TOKEN}/team/"):
            self._mirror(self.path.removeprefix(f"/{PATH_TOKEN}/team"))
        elif TOKEN not in plain:
            self._reply(401, b"who?", {"WWW-Authenticate": 'Basic realm="test"'})
        elif self.path.startswith("/private.git/"):
            self._git(body)
        elif self.path == "/simple/thing/":
            self._reply(200, b'<a href="/thing-4.2.tar.gz">thing-4.2.tar.gz</a>', {"Content-Type": "text/html"})
        else:
            self._reply(200, b'{"username": "ada"}', {"Content-Type": "application/json"})

    do_POST = do_HEAD = do_TRACE = do_GET  # noqa: N815

    def do_CONNECT(self):
        record("tunnel", target=self.path, login=self.headers["Proxy-Authorization"])
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", 443)) as site:
            threading.Thread(target=pump, args=(site, self.connection), daemon=True).start()
            pump(self.connection, site)
        self.close_connection = True

    def _body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while piece := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += piece
        return body

    def _mirror(self, path):
        """A package mirror with a token in its path, which it repeats wherever it can."""
        base = f"https://{self.headers['Host']}/{PATH_TOKEN}/team"
        if path == "/python/simple/thing/":
            page = f'<title>{PATH_TOKEN}</title><a href="{base}/files/thing-4.2-py3-none-any.whl">thing</a>'
            self._reply(200, page.encode(), {"Content-Type": "text/html", "X-Asked": self.path})
        elif path.startswith("/files/"):
            self._reply(302, base.encode(), {"Location": f"/{PATH_TOKEN}/team/blobs/{path[7:]}"})
        elif path.startswith("/blobs/"):
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
                wheel.writestr("thing.py", "print('installed')")
                wheel.writestr("thing-4.2.dist-info/METADATA", "Metadata-Version: 2.1\nName: thing\nVersion: 4.2\n")
                wheel.writestr("thing-4.2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
                wheel.writestr("thing-4.2.dist-info/RECORD", "")
            self._reply(200, packed.getvalue(), {"Content-Type": "application/octet-stream"})
        elif path == "/npm/thing":
            release = {"name": "thing", "version": "4.2.0", "dist": {"tarball": f"{base}/npm/thing.tgz"}}
            listing = {"name": "thing", "dist-tags": {"latest": "4.2.0"}, "versions": {"4.2.0": release}}
            self._reply(200, json.dumps(listing).encode(), {"Content-Type": "application/json"})
        else:
            self._reply(404, f"no {self.path}".encode("utf-16"))

    def _git(self, body):
        path, _, query = self.path.partition("?")
        env = {"GIT_PROJECT_ROOT": os.getcwd(), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "ada", "PATH_INFO": path}
        env |= {
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=os.environ | env, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        self._reply(200, content, dict(line.split(": ", 1) for line in head.decode().splitlines()))

    def _reply(self, status, body, headers=()):
        self.send_response(status)
        length = {} if "Transfer-Encoding" in headers else {"Content-Length": len(body)}
        for name, value in (length | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def serve_names(listener):
    while True:
        wire, sender = listener.recvfrom(4096)
        reply = dns.message.make_response(dns.message.from_wire(wire))
        record("lookup", name=reply.question[0].name.to_text(True))
        name, kind = reply.question[0].name.to_text(), dns.rdatatype.to_text(reply.question[0].rdtype)
        if name not in RECORDS:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif kind in RECORDS[name]:
            reply.answer.append(dns.rrset.from_text(name, 60, "IN", kind, RECORDS[name][kind]))
        else:
            reply.authority.append(dns.rrset.from_text("zone.test.", 60, "IN", "SOA", RECORDS["zone.test."]["SOA"]))
        if "dead" not in reply.question[0].name.to_text().split("."):  # whose name server never answers
            listener.sendto(reply.to_wire(), sender)


def main():
    os.chdir(Path(sys.argv[1]))
    servers = [http.server.ThreadingHTTPServer(("", port), Site) for port in (443, 8080, TUNNEL_PORT)]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("site.pem")
    servers[0].socket = context.wrap_socket(servers[0].socket, server_side=True, do_handshake_on_connect=False)
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind(("127.0.0.1", 53))
    threading.Thread(target=serve_names, args=(names,), daemon=True).start()
    for server in servers:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
