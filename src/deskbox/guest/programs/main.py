"""The guest's entry point. Its argument, if it has one, is the number of a listening socket that it inherits."""

from __future__ import annotations

import _socket
import os
import resource
import sys

from ..core import bootstrap, children, loop
from ..core.connection import Connection
from ..core.paths import printable
from ..ops.commands import Commands
from ..shared import locations, protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields, Handler
    from ..ops.services import Services
    from ..ops.terminals import Terminals

_OPEN_FILES = 65536
# Within the 10 s that an engine allows a container when it shuts down.
_ENGINE_GRACE = 5
_TERMINAL_REQUESTS = ("open", "list", "read", "write", "answer", "state", "resize", "close", "discard", "clear")


def _on_first_use(module: str, name: str) -> Handler:
    """A box that only runs commands does not wait for, or hold, the rest."""
    return lambda call: getattr(__import__(f"deskbox.guest.{module}", fromlist=[name]), name)(call)


class Guest:
    def __init__(self, listener: _socket.socket) -> None:
        self._listener = listener
        self._handlers: dict[str, Handler] = {
            "hello": self._hello,
            "shutdown": self._shutdown,
            "egress.watch": _on_first_use("ops.egress", "watch"),
            "egress.carry": _on_first_use("ops.egress", "carry"),
            **{f"tree.{name}": _on_first_use("ops.trees", name) for name in ("capture", "texts", "clear", "fill")},
        }
        self._home, self._is_isolated = "/", False
        self._lent: Fields = {}
        self._services: Services | None = None
        self._terminals: Terminals | None = None
        listener.setblocking(False)
        loop.on_readable(listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            fd, _ = self._listener._accept()  # type: ignore[attr-defined]
        except OSError:
            return
        Connection(fd, self._handlers)

    async def _hello(self, call: Call) -> Fields:
        """The first hello brings the settings. A later one is from a server that has come back, or lends anew."""
        if call.args["protocol"] == protocol.VERSION and "process.run" not in self._handlers:
            account = call.args.get("account")
            env = bootstrap.move_in(account, call.args["env"]) if account else call.args["env"]
            self._home, self._is_isolated = env.get("HOME", "/"), bool(account)
            commands = self._commands = Commands(call.args, env)
            self._handlers |= {
                "activity": self._activity,
                **{f"terminal.{name}": self._terminal_request for name in _TERMINAL_REQUESTS},
                "process.prepare": commands.prepare,
                "process.start": commands.start,
                "process.run": commands.run,
                "process.read": commands.read,
                "process.list": commands.list_all,
                "process.write": commands.write,
                "process.signal": commands.signal,
                "process.cancel": commands.cancel,
                "process.find": commands.find,
                "process.release": commands.release,
                "process.resize": commands.resize,
                "user.home": _on_first_use("core.run_as", "home"),
                **{f"watch.{name}": _on_first_use("ops.watches", name) for name in ("start", "read", "stop")},
                "file.describe": _on_first_use("ops.files", "describe"),
                "file.read": _on_first_use("ops.files", "read"),
                "file.write": _on_first_use("ops.files", "write"),
                "file.edit": _on_first_use("ops.files", "edit"),
                "file.list": _on_first_use("ops.files", "list_folder"),
                "file.mkdir": _on_first_use("ops.files", "make_folder"),
                "file.delete": _on_first_use("ops.files", "delete"),
                "file.move": _on_first_use("ops.files", "move"),
                "file.search": _on_first_use("ops.files", "search"),
                "file.pack": _on_first_use("ops.files", "pack"),
                "file.unpack": _on_first_use("ops.files", "unpack"),
                "service.survey": self._service_request,
                "service.stop": self._service_request,
                "ports.list": _on_first_use("ops.ports", "list_all"),
                "tunnel": _on_first_use("ops.tunnels", "tunnel"),
            }
        elif roles := (call.args.get("account") or {}).get("carried_roles"):  # it may have had no network until now
            from ..ops import egress

            egress.listen(roles)
        if "process.run" in self._handlers and (lent := call.args.get("lent", {})) != self._lent:
            from ..core.credentials import variables

            self._lent, login = lent, self._commands.login
            login.lent = variables(lent, login.base)
        return {"protocol": protocol.VERSION, "home": printable(self._home)}

    async def _terminal_request(self, call: Call) -> Fields:
        name = call.args["op"].removeprefix("terminal.")
        if self._terminals is None:
            if name == "list":
                return {"terminals": []}
            from ..ops.terminals import Terminals

            self._terminals = Terminals(self._commands.login, self._commands.spool)
        handler: Handler = getattr(self._terminals, "list_all" if name == "list" else name)
        return await handler(call)

    async def _service_request(self, call: Call) -> Fields:
        if self._services is None:
            from ..ops.services import Services

            self._services = Services(self._commands, self._is_isolated)
        return await (self._services.survey if call.args["op"] == "service.survey" else self._services.stop)(call)

    async def _activity(self, call: Call) -> Fields:
        return {"working": self._commands.are_working or (self._terminals is not None and self._terminals.are_working)}

    async def _shutdown(self, call: Call) -> Fields:
        loop.Task(self.leave(call.args["grace"]))
        return {}

    async def leave(self, grace: float) -> None:
        if self._services:
            await self._services.leave()
        if self._terminals:
            self._terminals.hang_up()  # an interactive shell ignores SIGTERM
        if "process.run" in self._handlers:
            self._commands.hang_up()
        await children.end_all(grace)
        os._exit(0)


def _listen() -> int:
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(locations.GUEST_SOCKET)
    os.chmod(locations.GUEST_SOCKET, 0o600)
    listener.listen(128)
    return listener.detach()


def main() -> None:
    listener = int(sys.argv[1]) if sys.argv[1:] else _listen()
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
    guest = Guest(_socket.socket(fileno=listener))
    if not sys.argv[1:]:
        children.on_power_failure(lambda: loop.Task(guest.leave(_ENGINE_GRACE)))
    loop.run_forever()
