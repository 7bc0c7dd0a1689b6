"""Lazy loading of the server's large, optional parts. Importing all of them would double its start-up time."""

import asyncio
import gc
import importlib
from typing import Generic, TypeVar

_Part = TypeVar("_Part")

# Two threads that import the same packages can each be handed the other's half-initialized modules.
_import_lock = asyncio.Lock()


class Lazy(Generic[_Part]):
    """The result of a module's `build(*arguments)`. The module is imported and called once, on first use."""

    def __init__(self, module: str, package: str | None, *arguments: object) -> None:
        self._module, self._package, self._arguments = module, package, arguments
        self._part: _Part | None = None

    async def get(self) -> _Part:
        """Returns the part. The import runs in a thread, so that other requests are served meanwhile."""
        if self._part is None:
            async with _import_lock:
                gc.disable()  # imports make no garbage
                try:
                    await asyncio.to_thread(importlib.import_module, self._module, self._package)
                finally:
                    gc.enable()
            gc.collect()
            gc.freeze()  # as after start-up: modules live for ever, so the collector need not walk them
        return self.get_blocking()

    def get_blocking(self) -> _Part:
        if self._part is None:
            self._part = importlib.import_module(self._module, self._package).build(*self._arguments)
        return self._part
