"""The box's own Docker engine, which starts when something first connects to its socket, or a container needs it."""

from __future__ import annotations

import os

from ..core import children, loop, users
from ..core.login import find_program
from ..core.paths import read_small
from ..shared.locations import BOX_SYS, ENGINE_PROGRAMS, ENGINE_STORE, WHOLE_SYS
from ..shared.protocol import GuestError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.login import Login

_SOCKET, _LOG = "/run/docker.sock", f"{ENGINE_STORE}/dockerd.log"
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# In the box's cgroup namespace, programs in containers read the box's limits, which are the ones that hold for them.
_ARGUMENTS = ("--host=fd://", "--default-cgroupns-mode=host")
_NOT_INSTALLED = (
    "This box has no Docker engine. Install one with: sudo apt-get update && sudo apt-get install docker.io"
)
_ONE_USER = "Docker needs several users, and this box has one. Its owner can run `deskbox doctor` to see the fix."
_CONTAINERD = "/run/containerd"
_RESTART_POLICIES = [b'"RestartPolicy":{"Name":"%s"' % name for name in (b"always", b"unless-stopped")]
_FIRST_PASSED_FD = 3
_NEW_MOUNTS, _BIND_TREE, _FOLLOW_TREE = 0x20000, 0x5000, 0x84000
# How long clients are told why the engine has ended, before the next one starts it again.
_REFUSAL_SECONDS = 1
_LOG_TAIL_BYTES = 2000


class Engine:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._process: children.ProcessTree | None = None

    def listen(self) -> None:
        user = users.current()
        with users.ActingAs(users.ROOT):
            self._listener = loop.listen_at(_SOCKET, 0o660)
            os.chown(_SOCKET, user.uid, user.gid)
        self._listener.setblocking(False)
        self._serving = loop.Task(self._serve())

    def stop(self) -> children.ProcessTree | None:
        """Asks a running engine to stop its containers and exit, and returns it."""
        self._serving.cancel()
        if self._process and self._process.exit_code is None:
            children.send([self._process.pid], children.SIGTERM)
            return self._process
        return None

    async def _serve(self) -> None:
        if _has_containers_to_restart():
            await self._run_or_refuse()
        while True:
            await loop.readable(self._listener.fileno())
            await self._run_or_refuse()

    async def _run_or_refuse(self) -> None:
        try:
            problem = await self._run()
        except GuestError:
            self._refuse(_NOT_INSTALLED)
            return
        except OSError as error:
            problem = f"The Docker engine cannot start: {error.strerror}."
        # Without this, a client that is still waiting would start a broken engine over and over.
        end = loop.run_clock.now() + _REFUSAL_SECONDS
        while problem and await loop.readable(self._listener.fileno(), max(0, end - loop.run_clock.now())):
            self._refuse(problem)

    async def _run(self) -> str:
        """Runs the engine to its end, and returns what to tell clients if it failed."""
        if read_small("/proc/self/uid_map").split()[2:] == [b"1"]:
            return _ONE_USER
        env = self._login.base | self._login.credential_env | users.ROOT.variables
        env["PATH"] = f"{ENGINE_PROGRAMS}:{env.get('PATH', '/bin')}:{_SYSTEM_PATH}"
        program, listener = find_program("dockerd", env, "/"), self._listener.fileno()
        with users.ActingAs(users.ROOT):
            self._process = engine = children.fork(lambda: _become_engine(program, env, listener), [listener])
        await engine.wait()
        if engine.exit_code == 0:
            return ""
        return f"The Docker engine ended with status {engine.exit_code}: {_last_log_line()} (see {_LOG})"

    def _refuse(self, problem: str) -> None:
        try:
            loop.Task(_answer(self._listener._accept()[0], problem))  # type: ignore[attr-defined]
        except OSError:
            pass


def _has_containers_to_restart() -> bool:
    folder = f"{ENGINE_STORE}/containers"
    with users.ActingAs(users.ROOT):
        names = os.listdir(folder) if os.path.isdir(folder) else []
        settings = (read_small(f"{folder}/{name}/hostconfig.json", 1 << 20) for name in names)
        return any(policy in each for each in settings for policy in _RESTART_POLICIES)


async def _answer(client: int, problem: str) -> None:
    """Answers a request with an error, whose text every Docker client shows."""
    body = problem.encode(errors="replace")
    head = b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: %d"
    try:
        os.set_blocking(client, False)
        request = await loop.read(client, 1 << 16)
        await loop.write(client, head % len(body) + b"\r\n\r\n" + (b"" if request.startswith(b"HEAD") else body))
        while await loop.read(client, 1 << 16):  # closing with its body unread would reset the connection
            pass
    except OSError:
        pass
    finally:
        loop.close(client)


def _last_log_line() -> str:
    try:
        with users.ActingAs(users.ROOT), open(os.open(_LOG, os.O_RDONLY | os.O_NONBLOCK), "rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES))
            return log.read(_LOG_TAIL_BYTES).decode(errors="replace").strip().rpartition("\n")[2]
    except OSError as error:
        return str(error.strerror)


def _become_engine(program: str, env: dict[str, str], listener: int) -> None:
    try:
        os.setsid()
        os.set_inheritable(os.dup2(listener, _FIRST_PASSED_FD), True)
        log = os.open(_LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.dup2(log, 1)
        os.dup2(log, 2)
        from ..shared import container_network

        container_network.redirect()
        _make_own_mounts()
        activation = {"LISTEN_FDS": "1", "LISTEN_PID": str(os.getpid())}
        os.execve(program, [program, *_ARGUMENTS], env | activation)
    except OSError as error:
        os.write(2, f"{error}\n".encode())
    finally:
        os._exit(1)


def _make_own_mounts() -> None:
    """In a mount namespace of its own, the mounts of its containers end when they and the engine do."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    for folder in (_CONTAINERD, BOX_SYS):
        os.makedirs(folder, exist_ok=True)
    if (
        libc.unshare(_NEW_MOUNTS)
        or libc.mount(None, b"/", None, ctypes.c_ulong(_FOLLOW_TREE), None)
        or libc.mount(b"/sys", BOX_SYS.encode(), None, ctypes.c_ulong(_BIND_TREE), None)
        # It reads its network devices there.
        or libc.mount(WHOLE_SYS.encode(), b"/sys", None, ctypes.c_ulong(_BIND_TREE), None)
        # Else it would use a containerd that a package has started, which does not see these mounts.
        or libc.mount(b"tmpfs", _CONTAINERD.encode(), b"tmpfs", ctypes.c_ulong(0), b"mode=711")
    ):
        raise OSError(ctypes.get_errno(), f"mounting: {os.strerror(ctypes.get_errno())}")
