"""The layout of `DESKBOX_HOME`, its server lock, and helpers for private files and Unix sockets."""

import contextlib
import fcntl
import json
import os
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .ballast import Ballast
from .errors import DeskboxError

_MAX_SOCKET_PATH = 100


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.database = path / "state.db"
        self.ballast = Ballast(path / "ballast")
        self.boxes = path / "boxes"
        self.logs = path / "logs"
        self.recordings = path / "recordings"
        self.run = path / "run"
        self.api_socket = self.run / "api.sock"
        self.refresh_socket = self.run / "refresh.sock"
        self.clients_lock = self.run / "clients.lock"
        self._server_file = self.run / "server.json"
        self._tokens_file = self.run / "tokens.json"

    def token_file(self, role: str) -> Path:
        return self.path / f"{role}.token"

    def create(self) -> None:
        self.ballast.make_room(urgent=True)
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.path.stat().st_uid != os.geteuid():
                raise PermissionError(0, "it belongs to another user")
            for folder in (self.boxes, self.logs, self.run):
                folder.mkdir(mode=0o700, exist_ok=True)
            self.path.chmod(0o700)
        except OSError as error:
            message = f"Cannot keep state in {self.path}: {error.strerror}. Set DESKBOX_HOME to a folder of your own."
            raise DeskboxError("invalid_settings", message) from error

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Makes this process the home's one server. The kernel releases the lock if the process dies."""
        self.create()
        with (self.run / "server.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                other = self.server()
                where = f" (pid {other['pid']}, at {other['url']})" if other else ""
                advice = "Use it, end it with `deskbox shutdown`, or set another DESKBOX_HOME."
                message = f"A server is already running on {self.path}{where}. {advice}"
                raise DeskboxError("already_running", message) from None
            self._server_file.unlink(missing_ok=True)
            self.ballast.make_room_to_start()
            try:
                yield
            finally:
                for path in (self._server_file, self._tokens_file, self.api_socket, self.refresh_socket):
                    path.unlink(missing_ok=True)

    def is_locked(self) -> bool:
        try:
            with (self.run / "server.lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def announce(self, url: str, mcp_url: str) -> None:
        write_private(self._server_file, json.dumps({"pid": os.getpid(), "url": url, "mcp_url": mcp_url}))

    def announce_tokens(self, tokens: Mapping[Any, str]) -> None:
        """Writes the active tokens, which may come from the server's environment, for this user's clients."""
        overwrite_private(self._tokens_file, json.dumps(tokens))

    def active_token(self, role: str) -> str | None:
        try:
            token: str = json.loads(self._tokens_file.read_text())[role]
        except (OSError, ValueError):
            return None
        return token

    def server(self) -> dict[str, str | int] | None:
        """Returns the pid and URLs of the last server that started here. It may have crashed since."""
        try:
            announced: dict[str, str | int] = json.loads(self._server_file.read_text())
        except (OSError, ValueError):
            return None
        return announced


def write_private(path: Path, text: str, *, durable: bool = True) -> None:
    """Atomically replaces a file with one that only its owner can read."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
        file.write(text)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    temporary.replace(path)
    if durable:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def overwrite_private(path: Path, text: str) -> None:
    """Writes a short private file in place, which works on a full disk. One sector is written whole or not at all."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w", encoding="utf-8") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(text)
        file.truncate()
        os.fsync(file.fileno())


@contextlib.contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """Yields an address for the Unix socket at `path`, through a symlink if the path is too long."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        yield str(path)
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="deskbox-", dir="/tmp") as folder:
        os.symlink(path.parent, f"{folder}/to")
        yield f"{folder}/to/{path.name}"


def listen_at(path: Path, kind: int = socket.SOCK_STREAM) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, kind)
    try:
        with socket_address(path) as address:
            listener.bind(address)
        listener.listen(1024)
    except BaseException:
        listener.close()
        raise
    return listener


def connect_to(path: Path, kind: int = socket.SOCK_STREAM, timeout: float | None = 0) -> socket.socket:
    """Connects to a Unix socket. By default it is non-blocking, so a full backlog is an error, not a wait."""
    connection = socket.socket(socket.AF_UNIX, kind)
    try:
        connection.settimeout(timeout)
        with socket_address(path) as address:
            connection.connect(address)
    except BaseException:
        connection.close()
        raise
    return connection
