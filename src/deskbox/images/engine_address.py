"""Finding the container engine as the docker command does, and connecting to it."""

import asyncio
import contextlib
import dataclasses
import os
import socket
import ssl
import subprocess
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2

from ..base.errors import DeskboxError
from ..base.home import listen_at


@dataclasses.dataclass(frozen=True)
class Address:
    """Where an engine listens, written as in DOCKER_HOST."""

    host: str
    tls: ssl.SSLContext | None = None

    @property
    def is_local(self) -> bool:
        return self.host.startswith("unix://")

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[httpx2.AsyncClient]:
        parts, base, socket_path = urlsplit(self.host), "http://docker", self.host.removeprefix("unix://")
        async with contextlib.AsyncExitStack() as stack:
            if parts.scheme == "ssh":
                socket_path = await stack.enter_async_context(_ssh_tunnel(self.host))
            elif parts.scheme == "tcp":
                port = "" if parts.port else ":2376" if self.tls else ":2375"
                base, socket_path = f"{'https' if self.tls else 'http'}://{parts.netloc}{port}", ""
            limits = httpx2.Limits(max_connections=None)  # each running box holds a few
            transport = httpx2.AsyncHTTPTransport(uds=socket_path or None, verify=self.tls or False, limits=limits)
            async with httpx2.AsyncClient(base_url=base, transport=transport, trust_env=False) as client:
                yield client


def find() -> Address:
    """Returns the engine that DOCKER_HOST or the current context names, or else a standard socket that exists."""
    try:
        if host := os.environ.get("DOCKER_HOST", "").strip():
            address = Address(host if "://" in host else f"tcp://{host}", _tls_from_environment())
        else:
            address = _from_context() or Address(f"unix://{_default_socket()}")
        parts = urlsplit(address.host)
        if parts.scheme not in ("unix", "tcp", "ssh") or parts.port == 0:
            raise ValueError("it must start with unix://, tcp:// or ssh://")
    except (OSError, ValueError) as error:
        message = f"Cannot tell where Docker is: {error}. Check DOCKER_HOST, DOCKER_CERT_PATH and `docker context ls`."
        raise DeskboxError("runtime_unavailable", message) from None
    return address


def _default_socket() -> Path:
    runtime_dir = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    candidates = [Path("/var/run/docker.sock"), Path.home() / ".docker/run/docker.sock", runtime_dir / "docker.sock"]
    candidates += [runtime_dir / "podman/podman.sock", Path("/run/podman/podman.sock")]
    return next((path for path in candidates if os.path.exists(path)), candidates[0])


def _from_context() -> Address | None:
    import docker.errors  # slow to import, and seldom needed
    from docker.context import ContextAPI
    from docker.context.config import get_current_context_name

    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    if name == "default":
        return None
    try:
        context: Any = ContextAPI.get_context(name)
    except docker.errors.DockerException as error:
        raise ValueError(error) from None
    if context is None:
        raise ValueError(f"there is no context {name!r}")
    tls = context.TLSConfig
    return Address(context.Host, tls and _tls(tls.ca_cert, tls.cert, bool(tls.verify)))


def _tls_from_environment() -> ssl.SSLContext | None:
    verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
    if not (verify or os.environ.get("DOCKER_TLS") or os.environ.get("DOCKER_CERT_PATH")):
        return None
    folder = Path(os.environ.get("DOCKER_CERT_PATH") or os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    ca_file, certificate, key = (folder / f"{name}.pem" for name in ("ca", "cert", "key"))
    return _tls(str(ca_file) if verify else None, (str(certificate), str(key)) if key.exists() else None, verify)


def _tls(ca_file: str | None, client_cert: tuple[str, str] | None, verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Docker's own guide makes certificates that it would refuse
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if client_cert:
        context.load_cert_chain(*client_cert)
    return context


@contextlib.asynccontextmanager
async def _ssh_tunnel(host: str) -> AsyncIterator[str]:
    """Yields the path of a Unix socket, each of whose connections is an ssh session to the engine."""
    argv = ["ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "--", host, "docker", "system", "dial-stdio"]
    sessions: list[subprocess.Popen[bytes]] = []

    def accept(listener: socket.socket) -> None:
        sessions[:] = [session for session in sessions if session.poll() is None]
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.setblocking(True)
            fd = connection.fileno()
            sessions.append(subprocess.Popen(argv, stdin=fd, stdout=fd, start_new_session=True))

    loop = asyncio.get_running_loop()
    with tempfile.TemporaryDirectory(prefix="deskbox-", dir="/tmp") as tmp, listen_at(Path(tmp, "ssh")) as listener:
        loop.add_reader(listener.fileno(), accept, listener)
        try:
            yield f"{tmp}/ssh"
        finally:
            loop.remove_reader(listener.fileno())
            for session in sessions:
                session.kill()
                session.wait()
