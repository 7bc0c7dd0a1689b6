"""Auditing changes to a box: each is refused while a person has control, and gets a snapshot and a timeline event."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from ..auth import calls
from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..guest.shared.requests import Request
from ..projects.reading_commands import only_reads
from ..timeline.format import describe
from ..timeline.store import MAX_FACT_CHARS
from .box import Box

# Ending something must work even when no snapshot can be taken, as on a full disk.
_TERMINATING_ACTIONS = ("signal", "cancel", "close", "stop", "interrupt")
_DRIVEN_BY_INPUT = ("browser", "desktop", "terminal")
_EXIT_FLAGS = ("timed_out", "cancelled", "out_of_memory")
_EXIT_COMMAND_CHARS = 200


class Event:
    """What the timeline records of a request that changes a box. An ability declares it beside the request."""

    def __init__(self, kind: str, action: str, /, **facts: object) -> None:
        self.kind, self.facts = kind, {"action": action, **facts}

    @classmethod
    def of_command(cls, request: Request) -> Self:
        """Returns the event of a request that starts a command. Its environment is recorded by name only."""
        args = request.args
        command, variables = (args.get("command") or " ".join(args["argv"]))[: MAX_FACT_CHARS + 1], list(args["env"])
        return cls("command", "run", command=command, variables=variables or None, process=args["id"], cwd=args["cwd"])


@dataclasses.dataclass(frozen=True)
class Unaudited:
    """Declares why a request that changes a box gets neither an event nor the automatic snapshot."""

    reason: str


Audit = Event | Unaudited


class AuditEntry:
    """Records an event when its block ends, with whatever was added to `facts` and the code of any error."""

    def __init__(self, box: Box, by: Principal, kind: str, /, **facts: Any) -> None:
        self.box, self.by, self.kind, self.facts = box, by, kind, facts
        self._change = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self.facts["action"] not in _TERMINATING_ACTIONS:
            await before_change(self.box, self.by)
            await self._begin_change()
        elif not self.facts.pop("is_abandoned", False):  # a command whose caller has left ends whoever has control
            self.box.control.require(self.by)
        return self

    async def _begin_change(self) -> None:
        folders = self.box.folders
        if self.kind in _DRIVEN_BY_INPUT:
            await folders.before_input()
        elif self.box.record.spec.mounts:
            command = self.facts.get("command") if self.kind == "command" else None
            changing = folders.changing(
                describe(self.kind, self.facts),
                only_reads=lambda: only_reads(command or ""),
                kind="input" if self.facts["action"] == "input" else "work",
            )
            await self._change.enter_async_context(changing)
        try:
            self.box.control.require(self.by)  # a checkpoint can take long enough for a person to step in
        except DeskboxError:
            await self._change.aclose()
            raise

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.record(error)
        await self._change.aclose()

    def add_reply(self, reply: Mapping[str, Any]) -> None:
        if self.facts["action"] == "write":
            self.facts["bytes"] = reply.get("bytes")

    def record(self, error: BaseException | None = None) -> None:
        # A command is free to end without reading its input, as in any pipe.
        if error is not None and error_code(error) != "stdin_closed":
            self.facts["error"] = error_code(error)
        self.box.timeline.record(self.box.record, self.by, self.kind, **self.facts)


class AuditedCommand(AuditEntry):
    """A command, which is also recorded as it starts, so that its effects follow it and a long one is visible."""

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self.record()
        command = self.facts["command"]
        shortened = f"{command[:_EXIT_COMMAND_CHARS]}…" if len(command) > _EXIT_COMMAND_CHARS else command
        self.facts = {"action": "exit", "process": self.facts["process"], "command": shortened}
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None or self.has_ended:
            self.record(error)
        await self._change.aclose()

    @property
    def has_ended(self) -> bool:
        return self.facts.get("exit_code") is not None

    def add_reply(self, reply: Mapping[str, Any]) -> None:
        if isinstance(process := reply.get("process", reply), dict):
            self.facts["exit_code"] = process.get("exit_code")
            for flag in _EXIT_FLAGS:
                if process.get(flag):
                    self.facts[flag] = True


def for_request(box: Box, request: Request, audit: Audit | None) -> AuditEntry | None:
    """Returns the audit entry for a guest request, or None if it has no event or is the server's own."""
    if audit is None and request.operation.changes_box:
        raise TypeError(f"{request.operation.name} changes the box, so it needs an Event or a reason to be Unaudited")
    if not isinstance(audit, Event) or (by := calls.caller()) is None:
        return None
    entry = (AuditedCommand if audit.facts["action"] == "run" else AuditEntry)(box, by, audit.kind, **audit.facts)
    if user := request.args.get("user"):
        entry.facts["user"] = user
    return entry


async def before_change(box: Box, by: Principal) -> None:
    """Refuses an agent while a person has control, and takes the automatic snapshot if one is due."""
    box.control.require(by)
    await box.before_change()
    box.control.require(by)  # a snapshot can take long enough for a person to step in


async def record_raw_input(box: Box, by: Principal, kind: str, /, **facts: str | None) -> None:
    """Audits a piece of raw input before it is sent. The timeline records only that there was input."""
    await before_change(box, by)
    await box.folders.before_input()
    box.timeline.record_throttled(box.record, by, kind, **facts)


def error_code(error: BaseException) -> str:
    if isinstance(error, DeskboxError):
        return error.code
    return "caller_left" if isinstance(error, asyncio.CancelledError | GeneratorExit) else "broken_off"
