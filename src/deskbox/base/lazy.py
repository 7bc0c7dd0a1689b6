"""Importing a large part at its first use. With all of them, the server would take twice as long to start."""

import asyncio
import gc
import importlib
from types import ModuleType

# Two threads that import the same packages can each be handed the other's half-made modules.
_one_at_a_time = asyncio.Lock()


async def load(name: str, package: str | None) -> ModuleType:
    """In a thread, so that other requests go on."""
    async with _one_at_a_time:
        module = await asyncio.to_thread(importlib.import_module, name, package)
    gc.collect()
    gc.freeze()  # as after start-up
    return module
