"""The guest's entry point. Its argument, if it has one, is the number of a listening socket that it inherits."""

from __future__ import annotations

import _socket
import os
import resource
import sys
import time

from ..core import bootstrap, children, loop
from ..core.connection import Connection
from ..core.paths import printable
from ..ops.commands import Commands
from ..shared import locations, protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..core.connection import Call, Fields, Handler
    from ..ops.engine import Engine
    from ..ops.mcp import McpSocket
    from ..ops.services import Services
    from ..ops.terminals import Terminals
    from ..shared import requests

_OPEN_FILES = 65536
# Within the 10 s that an engine allows a container when it shuts down.
_ENGINE_GRACE = 5
# The first command should find an enabled database running, but a service that hangs must not keep the box shut.
_SERVICES_START_WAIT = 10
# These requests have a handler of the same name.
_PROCESS_REQUESTS = ("prepare", "start", "run", "read", "write", "signal", "cancel", "find", "release", "resize")
_FILE_REQUESTS = ("describe", "read", "write", "edit", "delete", "move", "search", "pack", "unpack")
_TERMINAL_REQUESTS = ("open", "read", "write", "answer", "state", "resize", "close", "discard", "clear", "release")
_POSIX_REQUESTS = (
    *("hold_open", "read", "write", "sync", "stat", "statvfs"),
    *("set_attributes", "realpath", "readlink", "list_folder", "change"),
)


def _lazy(load: Callable[[], object], name: str) -> Handler:
    """Defers loading a handler until its first request, so that a box pays only for what it uses."""
    return lambda call, args: getattr(load(), name)(call, args)


def _from_ops(module: str, name: str) -> Handler:
    return _lazy(lambda: __import__(f"deskbox.guest.ops.{module}", fromlist=[name]), name)


async def _stop_clock(call: Call, args: requests.NoArgs) -> Fields:
    """Stops the clock for as long as this request is open, so that a server that dies cannot leave it stopped."""
    loop.run_clock.stop()
    try:
        call.end()  # tells the server that it can freeze the box now
        await call.receive()
    finally:
        loop.run_clock.start()
    return {}


class Guest:
    """Routes requests to their handlers. Most are available only after the first `hello`."""

    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {
            "hello": self._hello,
            "shutdown": self._shutdown,
            "clock.stop": _stop_clock,
            **{f"egress.{name}": _from_ops("egress", name) for name in ("watch", "carry")},
            **{f"tree.{name}": _from_ops("trees", name) for name in ("capture", "texts", "clear", "fill")},
        }
        self._home, self._is_isolated, self._is_configured = "/", False, False
        self._notice = self._scratch = ""
        self._credentials: requests.Credentials = {}
        self._engine: Engine | None = None
        self._mcp: McpSocket | None = None
        self._services: Services | None = None
        self._terminals: Terminals | None = None

    async def _hello(self, call: Call, args: requests.Hello) -> Fields:
        """Applies the first hello's settings. A later hello can only add egress listeners and change credentials."""
        account = args.get("account")
        is_first = args["protocol"] == protocol.VERSION and not self._is_configured
        if is_first:
            self._notice = bootstrap.catch_up_with_machine() if account else ""
            env = bootstrap.set_up(account, args["env"]) if account else args["env"]
            self._home, self._is_isolated = env.get("HOME", "/"), bool(account)
            self._commands, self._scratch = Commands(args, env), args["scratch"]
            self._add_handlers(self._commands)
            self._is_configured = True
            if account and account.get("containers"):
                from ..ops.engine import Engine

                self._engine = Engine(self._commands.login)
                self._engine.listen()
        if account and (roles := account.get("carried_roles")):
            from ..ops import egress

            egress.listen(roles)
        if self._is_configured and (credentials := args.get("lent", {})) != self._credentials:
            from ..core.credentials import variables

            self._credentials, login = credentials, self._commands.login
            login.credential_env = variables(credentials, login.base)
        if is_first and (starting := self._systemctl("box-start", locations.ENABLED_SERVICES)):
            await starting.wait(_SERVICES_START_WAIT)
        return {"protocol": protocol.VERSION, "home": printable(self._home), "notice": self._notice}

    def _systemctl(self, verb: str, folder: str) -> children.ProcessTree | None:
        """Runs systemctl if `folder` shows that the box has services, so that other boxes pay nothing for them."""
        if not (self._is_isolated and os.path.isdir(folder)):
            return None
        from ..core import system_services

        return system_services.run(verb, self._commands.login.base | self._commands.login.credential_env)

    def _add_handlers(self, commands: Commands) -> None:
        self.handlers |= {
            "activity": self._activity,
            "writers": self._writers,
            "user.home": self._user_home,
            "process.list": commands.list_all,
            **{f"process.{name}": getattr(commands, name) for name in _PROCESS_REQUESTS},
            "process.hang_up": commands.hang_up_one,
            "file.list": _from_ops("files", "list_folder"),
            "file.edit_as": _from_ops("files", "edit"),
            "file.edit_many": _from_ops("files", "edit"),
            "file.mkdir": _from_ops("files", "make_folder"),
            **{f"file.{name}": _from_ops("files", name) for name in _FILE_REQUESTS},
            **{f"posix.{name}": _from_ops("posix", name) for name in _POSIX_REQUESTS},
            "terminal.list": self._list_terminals,
            **{f"terminal.{name}": _lazy(self._load_terminals, name) for name in _TERMINAL_REQUESTS},
            **{f"watch.{name}": _from_ops("watches", name) for name in ("start", "read", "stop")},
            "service.survey": _lazy(self._load_services, "find_programs"),
            "service.stop": _lazy(self._load_services, "stop"),
            **{f"mcp.{name}": _lazy(self._load_mcp, name) for name in ("listen", "accept")},
            "ports.list": _from_ops("ports", "list_all"),
            "tunnel": _from_ops("tunnels", "tunnel"),
        }

    def _load_terminals(self) -> Terminals:
        if self._terminals is None:
            from ..ops.terminals import Terminals

            self._terminals = Terminals(self._commands.login, self._commands.spool)
        return self._terminals

    def _load_services(self) -> Services:
        if self._services is None:
            from ..ops.services import Services

            self._services = Services(self._commands, self._is_isolated)
        return self._services

    def _load_mcp(self) -> McpSocket:
        if self._mcp is None:
            from ..ops.mcp import McpSocket

            self._mcp = McpSocket(self._is_isolated, self._scratch)
        return self._mcp

    async def _list_terminals(self, call: Call, args: requests.NoArgs) -> Fields:
        return {"terminals": self._terminals.describe() if self._terminals else []}

    async def _user_home(self, call: Call, args: requests.AsUser) -> Fields:
        """The home is None for the box's own user, since the reply to `hello` has it."""
        return {"home": printable(call.user.home) if call.user else None}

    @property
    def _is_working(self) -> bool:
        return self._commands.are_working or (self._terminals is not None and self._terminals.are_working)

    async def _activity(self, call: Call, args: requests.NoArgs) -> Fields:
        return {"working": self._is_working}

    async def _writers(self, call: Call, args: requests.NoArgs) -> Fields:
        """Says whether a command, or anything that one left behind, runs. Services and idle shells do not count."""
        shells = self._terminals.shells if self._terminals else []
        services = [process.tree for process in self._commands.running]
        return {"running": self._is_working or children.any_left_running(services, shells)}

    async def _shutdown(self, call: Call, args: requests.Shutdown) -> Fields:
        loop.Task(self.shut_down(args["grace"]))
        return {}

    async def shut_down(self, grace: float) -> None:
        deadline = time.monotonic() + protocol.SERVICE_STOP_TIMEOUT
        engine = self._engine.stop() if self._engine else None
        stopping = [engine, self._systemctl("box-stop", locations.SERVICE_STATES)]
        if self._services:
            await self._services.stop_all()
        for process in filter(None, stopping):
            await process.wait(max(0, deadline - time.monotonic()))
        if self._terminals:
            self._terminals.hang_up()  # an interactive shell ignores SIGTERM
        if self._is_configured:
            self._commands.hang_up()
        await children.end_all(grace)
        os._exit(0)


def main() -> None:
    listener = int(sys.argv[1]) if sys.argv[1:] else loop.listen_at(locations.GUEST_SOCKET).detach()
    os.set_inheritable(listener, False)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES), hard))
    except (OSError, ValueError):
        pass
    # Whatever else the runtime's tools left open is a way out of the box.
    os.closerange(3, listener)
    os.closerange(listener + 1, _OPEN_FILES)
    os.umask(0o022)
    os.chdir("/")
    children.adopt_orphans()
    guest = Guest()
    loop.on_connection(_socket.socket(fileno=listener), lambda fd: Connection(fd, guest.handlers))
    if not sys.argv[1:]:
        children.on_power_failure(lambda: loop.Task(guest.shut_down(_ENGINE_GRACE)))
    loop.run_forever()
