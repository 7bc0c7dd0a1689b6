"""A stand-in for the internet and a private network. It runs in a network and mount namespace that have no way out.

As a script it sets them up, starts stand-in servers on every address, and then becomes the command in its arguments.
"""

import http.server
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading

HOSTS = {"public.test": "203.0.113.5", "intranet.test": "10.1.2.3", "printer.test": "192.168.7.7"}
# Other sites behind the address of public.test.
NEIGHBOURS = ("git.test", "api.test", "other.test", "files.test", "forged.test", "a.wild.test")
# The hosts of coding agents' services, which are behind that address too.
AGENT_HOSTS = (
    *("api.anthropic.com", "platform.claude.com", "api.openai.com", "auth.openai.com", "chatgpt.com"),
    *(f"{name}.googleapis.com" for name in ("generativelanguage", "cloudcode-pa", "oauth2", "www")),
)
MACHINE = "198.51.100.9"
# A public host with no name, one that a router calls unreachable, and one on a network with no route.
NAMELESS, ABSENT, UNROUTED = "203.0.113.77", "203.0.113.200", "203.0.113.201"
IPV6_HOSTS = {"six.test": "2001:db8::6", "private-six.test": "fd12::6"}
WEB_PORT, OTHER_PORT, ECHO_PORT, PROXY_PORT = 80, 8000, 7, 3128
PREFIX = ["unshare", "--net", "--mount", sys.executable, __file__]


class Web(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        address, port = self.connection.getsockname()
        secret = f" {self.path} {self.headers['Proxy-Authorization']}" if port == PROXY_PORT else ""
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{address}:{port}{secret}".encode())

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def log_message(self, *_):
        pass


def echo(listener):
    def serve(connection):
        with connection:
            while data := connection.recv(1 << 16):
                connection.sendall(data)

    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],)).start()


def main():
    commands = ["link set lo up", f"address add {MACHINE}/32 dev lo"]
    commands += [f"route add local {address} dev lo" for address in (*HOSTS.values(), NAMELESS)]
    commands += [f"route add unreachable {ABSENT}"]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
    with tempfile.NamedTemporaryFile("w") as hosts:
        hosts.write(
            "127.0.0.1 localhost loop.test\n" + "".join(f"{address} {name}\n" for name, address in HOSTS.items())
        )
        hosts.write("".join(f"{HOSTS['public.test']} {name}\n" for name in NEIGHBOURS + AGENT_HOSTS))
        hosts.write("".join(f"{address} {name}\n" for name, address in IPV6_HOSTS.items()))
        hosts.flush()
        subprocess.run(["mount", "--bind", hosts.name, "/etc/hosts"], check=True)
    with tempfile.NamedTemporaryFile("w") as resolver:
        resolver.write("nameserver 127.0.0.1\n")
        resolver.flush()
        subprocess.run(["mount", "--bind", resolver.name, "/etc/resolv.conf"], check=True)
    servers = [http.server.ThreadingHTTPServer(("", port), Web) for port in (WEB_PORT, OTHER_PORT, PROXY_PORT)]
    listener = socket.create_server(("", ECHO_PORT))
    parent = os.pidfd_open(os.getpid())
    if os.fork() == 0:
        os.close(1)
        for server in servers:
            threading.Thread(target=server.serve_forever).start()
        threading.Thread(target=echo, args=(listener,)).start()
        select.select([parent], [], [])  # a parent that has given up root cannot send a death signal
        os._exit(0)
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
