"""A box's contexts. Their kernels are its processes, which is how the next server finds them."""

import asyncio
import dataclasses
import secrets
import weakref
from collections.abc import Mapping
from typing import Self

from ...auth import calls
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...box.audit import AuditEntry
from ...box.box import Box
from ...runtimes import Instance
from ..files.paths import Scope
from ..shell import processes
from .contexts import LiveContext, not_found
from .kernel import Kernel, Setup
from .models import LANGUAGES, Cell, Context, Language
from .runs import INTERRUPT_GRACE, Run

MAX_CONTEXTS = 32

_contexts: weakref.WeakKeyDictionary[Instance, dict[str, LiveContext]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Interpreter:
    """One caller's access to a box's code contexts."""

    box: Box
    principal: Principal
    scope: Scope
    """The caller's scope, whose workspace is a context's default working directory."""
    _all: dict[str, LiveContext]

    @classmethod
    async def of(cls, scope: Scope, principal: Principal) -> Self:
        box = scope.box
        instance = await box.running()
        if instance not in _contexts:
            found: dict[str, LiveContext] = {}
            for process in await processes.list_all(box):
                if len(found) < MAX_CONTEXTS and (setup := Setup.of(process)):
                    found[setup.id] = LiveContext(box, setup, Kernel(box, setup, process.id))
            _contexts.setdefault(instance, found)
        return cls(box, principal, scope, _contexts[instance])

    async def start(self, cell: Cell) -> Run:
        """Starts a cell, and returns once there is a kernel for it."""
        self.box.control.require(self.principal)
        context_id = cell.context or cell.language or "python"
        if context_id not in self._all and context_id in LANGUAGES and cell.language in (None, context_id):
            self._add(Setup(context_id, context_id, self.scope.workspace, {}))
        context = await self._opened(self._get(context_id))
        if cell.language not in (None, context.setup.language):
            message = f"Context {context_id!r} runs {context.setup.language}, not {cell.language}."
            raise DeskboxError("invalid_request", f"{message} Leave out the language, or name another context.")
        return Run(context, self.principal, cell)

    async def create(
        self, context_id: str | None, language: Language, cwd: str | None, env: Mapping[str, str]
    ) -> Context:
        if context_id in LANGUAGES and context_id != language:
            raise DeskboxError("invalid_request", f"The id {context_id!r} is for that language. Choose another.")
        setup = Setup(context_id or secrets.token_hex(4), language, self.scope.absolute(cwd or "."), env)
        async with self._audited("create", setup, cwd=setup.cwd, variables=list(env) or None):
            context = await self._opened(self._add(setup))
        return context.describe()

    async def list_all(self) -> list[Context]:
        running = {process.id for process in await processes.list_all(self.box) if process.running}
        listed = []
        for context in self._all.values():
            listed.append(described := context.describe())
            if described.state == "idle" and context.kernel and context.kernel.process_id not in running:
                described.state = "dead"
        return listed

    async def interrupt(self, context_id: str) -> Context:
        """Interrupts the running cell and waits briefly for it to end. If it keeps running, the context stays busy."""
        context = self._get(context_id)
        async with self._audited("interrupt", context.setup):
            if context.kernel and context.is_running_a_cell:
                context.kernel.interrupt()
                await context.changes.after(context.changes.count, INTERRUPT_GRACE)
        return context.describe()

    async def restart(self, context_id: str) -> Context:
        context = await self._opened(self._get(context_id))
        async with self._audited("restart", context.setup):
            await self.box.tasks.run_shielded(context.restart())  # a disconnect must leave no untracked kernel
        return context.describe()

    async def close(self, context_id: str) -> None:
        context = self._get(context_id)

        async def close() -> None:
            await context.close()
            self._forget(context)

        async with self._audited("close", context.setup):
            await self.box.tasks.run_shielded(close())

    def _get(self, context_id: str) -> LiveContext:
        if context_id not in self._all:
            raise not_found(context_id)
        return self._all[context_id]

    def _add(self, setup: Setup) -> LiveContext:
        if setup.id in self._all:
            raise DeskboxError("already_exists", f"There is a context {setup.id!r} already. Use it, or delete it.")
        if len(self._all) >= MAX_CONTEXTS:
            raise DeskboxError("too_many_contexts", f"The box has {MAX_CONTEXTS} contexts already. Delete one.")
        self._all[setup.id] = context = LiveContext(self.box, setup)
        context.opening = self.box.tasks.spawn(self._open(context), quiet=True)
        return context

    def _forget(self, context: LiveContext) -> None:
        if self._all.get(context.setup.id) is context:
            del self._all[context.setup.id]

    async def _open(self, context: LiveContext) -> None:
        try:
            await context.ready()
        except DeskboxError:
            self._forget(context)
            raise

    async def _opened(self, context: LiveContext) -> LiveContext:
        if context.opening:
            await asyncio.shield(context.opening)
        return context

    def _audited(self, action: str, setup: Setup, **facts: object) -> AuditEntry:
        self.box.control.require(self.principal)
        by = calls.caller() or self.principal
        return AuditEntry(self.box, by, "code", action=action, context=setup.id, language=setup.language, **facts)
