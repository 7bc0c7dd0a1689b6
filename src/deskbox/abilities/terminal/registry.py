"""A box's terminals, by name."""

import asyncio
import contextlib
import re
import secrets
import shlex
import weakref
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ...auth import calls
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.validation import validating
from ...box.audit import AuditEntry, before_change
from ...box.box import Box
from ...box.requests import Reply, call
from ...box.workers import BoxWorkers
from ...guest.shared.protocol import GuestError
from ...guest.shared.requests import TERMINAL_CLOSE, TERMINAL_DISCARD, TERMINAL_LIST, TERMINAL_OPEN, TerminalOpen
from ...runtimes import Instance
from ...state.spec import Environment, SystemText
from ...timeline.format import describe
from ...timeline.store import MAX_FACT_CHARS
from ..files.paths import Scope
from .emulator.limits import MAX_COLS, MAX_ROWS, MIN_SIDE
from .ended import SpareEmulator
from .session import AUDIT, Description, Terminal

MAIN = "main"
MAX_TERMINALS = 32
# A terminal's shell and emulator take over half of this, and opening one must not get a running command killed.
_MB_PER_TERMINAL = 16

# A pager would sit waiting for a key that an agent does not know it must press.
_PAGERS = ("PAGER", "GIT_PAGER", "MANPAGER", "SYSTEMD_PAGER", "AWS_PAGER")
_PERSONS_ENV = {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
_ENV = _PERSONS_ENV | {"COLORTERM": "truecolor"} | dict.fromkeys(_PAGERS, "cat")
_MAX_COMMAND_CHARS = 16_000


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,47}", name):
        raise ValueError("use up to 48 letters, digits, dots, - and _, starting with a letter or digit")
    return name


Name = Annotated[str, AfterValidator(_name)]
Cols = Annotated[int, Field(ge=MIN_SIDE, le=MAX_COLS)]
Rows = Annotated[int, Field(ge=MIN_SIDE, le=MAX_ROWS)]


class TerminalSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    name: Name = MAIN
    command: Annotated[SystemText, Field(max_length=_MAX_COMMAND_CHARS)] | None = None
    """Default: an interactive shell."""
    cwd: SystemText | None = None
    """Default: the workspace."""
    env: Environment = {}
    cols: Cols = 120
    rows: Rows = 32
    shared: bool = False
    """Agents can use it too. `main` and the terminals that agents open are always shared."""


class Program(BaseModel):
    """What a person starts on a terminal that is passed through to their own."""

    argv: list[SystemText] = []
    """Default: an interactive shell."""
    script: SystemText | None = None
    """In place of `argv`."""
    cwd: SystemText | None = None
    env: Environment = {}
    term: Annotated[str, Field(pattern=r"^\w[\w.+-]{0,63}$")] | None = None
    """The person's TERM, which is used if the box has its terminfo entry."""

    @property
    def command(self) -> str | None:
        return (self.script or shlex.join(self.argv)).strip() or None


class _Listing(Reply):
    terminals: Annotated[list[Description], Field(max_length=2 * MAX_TERMINALS)]


class Terminals:
    """The terminals of one run of a box."""

    def __init__(self, box: Box, workers: BoxWorkers) -> None:
        self._box = box
        self._workers, self._spare = workers, SpareEmulator()
        self._by_name: dict[str, Terminal] = {}
        self._is_loaded = False
        self._lock = asyncio.Lock()
        box.control.on_take = self._discard_input

    @classmethod
    async def of(cls, box: Box) -> "Terminals":
        return await cls._of(box, await box.running())

    @classmethod
    async def resume(cls, box: Box) -> None:
        """Resumes recording and emulating the terminals that an earlier server left in the box."""
        if box.instance:
            await cls._of(box, box.instance)

    @classmethod
    async def _of(cls, box: Box, instance: Instance) -> "Terminals":
        terminals = _OF_INSTANCE.get(instance) or _OF_INSTANCE.setdefault(
            instance, cls(box, BoxWorkers.of(box, instance))
        )
        if not terminals._is_loaded:
            await terminals._load()
        return terminals

    async def _load(self) -> None:
        async with self._lock:
            if not self._is_loaded:
                listing = await call(self._box, TERMINAL_LIST(), _Listing, timeout=None, background=True)
                by_name = {description.name: description for description in listing.terminals}
                self._by_name = {name: self._terminal(description) for name, description in by_name.items()}
                self._is_loaded = True

    def _terminal(self, description: Description) -> Terminal:
        return Terminal(self._box, description, self._workers, self._spare)

    def all(self) -> list[Terminal]:
        """Returns the terminals that the caller may see. Those that the owner has not shared are hidden from agents."""
        sees_all = (caller := calls.caller()) is None or caller.is_person
        return [terminal for terminal in self._by_name.values() if sees_all or terminal.is_shared]

    def last_typed_in(self) -> Terminal | None:
        running = (terminal for terminal in self.all() if terminal.is_running)
        return max(running, key=lambda terminal: (terminal.typed_at, terminal.started_at), default=None)

    async def _discard_input(self) -> None:
        """Discards what an agent typed ahead, so that it does not run after a person has taken control."""
        for terminal in self.all():
            with contextlib.suppress(DeskboxError):
                if terminal.is_running and self._box.state == "running":
                    await terminal.call(TERMINAL_DISCARD(id=terminal.id), Reply, background=True, timeout=5)

    def find(self, name: str) -> Terminal | None:
        return next((terminal for terminal in self.all() if terminal.name == name), None)

    def get(self, name: str) -> Terminal:
        if terminal := self.find(name):
            return terminal
        if name in self._by_name:
            message = f"Terminal {name!r} is the owner's own. Use another, such as {MAIN!r}, which you share with them."
            raise DeskboxError("forbidden", message)
        others = f"There are: {', '.join(each.name for each in self.all())}." if self.all() else "Open one."
        raise DeskboxError("terminal_not_found", f"Box {self._box.name!r} has no terminal {name[:48]!r}. {others}")

    async def open(self, principal: Principal, spec: TerminalSpec, *, or_existing: bool = False) -> Terminal:
        """Opens a terminal, replacing an ended one of that name. With `or_existing`, a running one is returned."""
        # Shielded, or a client that hung up could leave a terminal that only the guest knows of.
        return await self._box.tasks.run_shielded(self._open(principal, spec, or_existing))

    async def start(self, principal: Principal, name: str, size: tuple[int, int], program: Program) -> Terminal:
        """Opens a terminal for a passthrough, which the caller must attach at once: the program waits for it."""
        with validating("The terminal"):
            spec = TerminalSpec(name=name, cwd=program.cwd, env=program.env, cols=size[0], rows=size[1])
        label = describe("command", {"action": "run", "command": (program.command or "a shell")[:MAX_FACT_CHARS]})

        async def start() -> Terminal:
            await before_change(self._box, principal)
            async with self._box.folders.changing(label):
                return await self._open(principal, spec, False, program)

        return await self._box.tasks.run_shielded(start())

    async def close(self, principal: Principal, name: str) -> None:
        async def close() -> None:
            async with self._lock:
                terminal = self.get(name)
                async with AuditEntry(self._box, principal, "terminal", action="close", **terminal.audit_fields):
                    await self._close(terminal)

        self._box.control.require(principal)
        await self._box.tasks.run_shielded(close())

    async def _open(
        self, principal: Principal, spec: TerminalSpec, or_existing: bool, program: Program | None = None
    ) -> Terminal:
        async with self._lock:
            if (existing := self._by_name.get(spec.name)) and existing.is_live:
                if or_existing and (existing.is_shared or not spec.shared):
                    return self.get(spec.name)
                advice = (
                    "Use it, or choose another name."
                    if existing.is_shared
                    else "It is not shared. Choose another name."
                )
                raise DeskboxError("already_exists", f"Terminal {spec.name!r} is open. {advice}")
            self._box.control.require(principal)
            await self._free_slot(existing)
            scope = await Scope.of(self._box)
            cwd = scope.absolute(spec.cwd) if spec.cwd else scope.workspace

            def explain(error: GuestError) -> DeskboxError | None:
                if error.code == "not_executable":
                    message = f"Cannot run {str(error)!r}: permission denied. It is not an executable file."
                    return DeskboxError("permission_denied", message)
                missing = {"no_cwd": f"directory {cwd}", "no_program": f"program {error}"}.get(error.code)
                return DeskboxError("cannot_run", f"The box has no {missing}. Choose another.") if missing else None

            name, command = spec.name, program.command if program else (spec.command or "").strip() or None
            private = principal.is_person and not (spec.shared or name == MAIN)
            args = TerminalOpen(
                id=secrets.token_hex(5),
                cwd=cwd,
                env=spec.env,
                name=name,
                command=command,
                cols=spec.cols,
                rows=spec.rows,
                defaults=_ENV,
                private=private,
            )
            if program:
                args["defaults"], args["argv"], args["term"] = _PERSONS_ENV, program.argv, program.term
                args["passthrough"] = True
            fields = {"terminal": name, "command": command, "cwd": cwd, "variables": list(spec.env) or None}
            async with AuditEntry(self._box, principal, "terminal", action="open", **fields) as entry:
                description = await call(self._box, TERMINAL_OPEN(**args), Description, audit=AUDIT, explain=explain)
                terminal = self._by_name[name] = self._terminal(
                    description.model_copy(update={"name": name, "private": private})
                )
                if program:
                    terminal.queries.hold()
                entry.facts |= terminal.audit_fields
            return terminal

    async def _free_slot(self, replaced: Terminal | None) -> None:
        memory_mb, running = self._workers.memory_mb, sum(terminal.is_live for terminal in self.all())
        if 0 < memory_mb < (running + 1) * _MB_PER_TERMINAL:
            message = f"The box's {memory_mb} MB of memory allow it {running} running terminals."
            raise DeskboxError("too_many_terminals", f"{message} Close one, or use a box with a higher memory_mb.")
        if replaced is None and len(self._by_name) >= MAX_TERMINALS:
            replaced = next((terminal for terminal in self._by_name.values() if not terminal.is_live), None)
            if replaced is None:
                raise DeskboxError("too_many_terminals", f"The box has {MAX_TERMINALS} terminals open. Close one.")
        if replaced:
            # A server that an earlier program left running must not end because its place is needed.
            await self._close(replaced, spare_leftovers=True)

    async def _close(self, terminal: Terminal, *, spare_leftovers: bool = False) -> None:
        with contextlib.suppress(DeskboxError) if terminal.gone else contextlib.nullcontext():
            await terminal.call(TERMINAL_CLOSE(id=terminal.id, spare_leftovers=spare_leftovers), Reply)
        del self._by_name[terminal.name]
        terminal.drop(DeskboxError("terminal_not_found", f"Terminal {terminal.name!r} has been closed. Open it again."))


_OF_INSTANCE: weakref.WeakKeyDictionary[Instance, Terminals] = weakref.WeakKeyDictionary()
