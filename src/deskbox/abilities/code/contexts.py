"""A code context: a stable name for one kernel after another."""

import asyncio
import contextlib
import weakref

from ...base.errors import DeskboxError
from ...base.tasks import Changes
from ...box.box import Box
from .kernel import Kernel, Setup
from .models import Context, State


def not_found(context_id: str) -> DeskboxError:
    message = f"There is no context {context_id[:40]!r} in this box. A box forgets them when it stops."
    return DeskboxError("context_not_found", f"{message} List its contexts, or create one.")


class LiveContext:
    def __init__(self, box: Box, setup: Setup, kernel: Kernel | None = None) -> None:
        self.box = box
        self.setup = setup
        self.kernel = kernel
        self.cell_lock = asyncio.Lock()
        """Held by the cell that is running."""
        self.is_running_a_cell = False
        self.is_closed = False
        self.opening: asyncio.Task[None] | None = None
        """The task that starts the first kernel, if this server created the context."""
        self.changes = Changes(box.run_clock)
        self._last_known_kernel: Kernel | None = kernel
        """The kernel that callers believe to hold their variables."""
        self._kernel_lock = asyncio.Lock()
        self._instance = weakref.ref(box.instance) if box.instance else lambda: None

    def describe(self) -> Context:
        is_dead = self.kernel is not None and self.kernel.exit_reason is not None
        is_busy = self.cell_lock.locked() or self._kernel_lock.locked()
        state: State = "busy" if is_busy else "dead" if is_dead else "idle"
        return Context(id=self.setup.id, language=self.setup.language, cwd=self.setup.cwd, state=state)

    async def require_box_running(self) -> None:
        """Raises unless the context's box is still running, so that checking on a kernel never restarts the box."""
        await self.box.settled(timeout=0)
        if self.box.state != "running":
            raise self.box.unusable()
        if self.box.instance is not self._instance():
            raise not_found(self.setup.id)

    async def ready(self) -> Kernel:
        """Returns the context's kernel, starting a new one if the last has died."""
        async with self._kernel_lock:
            if self.is_closed:
                raise not_found(self.setup.id)
            if self.kernel and self.kernel.is_connected and not self.kernel.exit_reason:
                return self.kernel
            await self.require_box_running()
            if self.kernel is None or await self.kernel.has_died():
                self.kernel = await Kernel.start(self.box, self.setup)
            else:
                await self.kernel.connect()
            return self.kernel

    def take_exit_reason(self) -> str | None:
        """Returns how the kernel ended, if it has ended since this was last called."""
        known = self._last_known_kernel
        self._last_known_kernel = self.kernel if self.kernel and not self.kernel.exit_reason else None
        return known.exit_reason if known else None

    async def restart(self) -> None:
        async with self._kernel_lock:
            if self.kernel and self.setup.env is None:
                with contextlib.suppress(DeskboxError):  # one that is past answering must still be replaceable
                    await self.kernel.connect()
            await self._end("was restarted")
        await self.ready()

    async def close(self) -> None:
        async with self._kernel_lock:
            await self._end("was closed with its context")
            self.is_closed = True

    async def _end(self, exit_reason: str) -> None:
        if self.kernel:
            await self.kernel.end(exit_reason)
        self._last_known_kernel = None
