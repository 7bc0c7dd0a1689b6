"""`Runtime.diagnose` for a runtime that has to ask a service."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from ..base.errors import DeskboxError
from .interface import Finding


def by_asking(subject: str, ask: Callable[[], Coroutine[Any, Any, list[Finding]]]) -> list[Finding]:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        try:
            return asyncio.run(ask())
        except DeskboxError as error:
            return [Finding(subject, "failed", error.message)]
    return []  # this is the server, which has opened the runtime already
