"""One box's look-ups with the system's resolver, which cannot be cancelled and so take a thread each."""

import asyncio
import contextlib
import ipaddress
import socket
import threading
from collections.abc import Callable

from ..policy import Address

LOOKUP_LIMIT = "new look-ups", "the box is at its limit of unanswered look-ups; make fewer at once"

_MAX_THREADS = 256
# Names that do answer free their threads well within this.
_QUEUE_TIMEOUT = 2


class Lookups:
    def __init__(self, on_limit: Callable[[str, str], None]) -> None:
        self._on_limit = on_limit
        self._threads = asyncio.Semaphore(_MAX_THREADS)
        self._running: dict[tuple[str, int], asyncio.Future[list[Address] | OSError]] = {}

    async def resolve(self, name: str, family: int, authorize: Callable[[], None]) -> list[Address]:
        """Returns a name's addresses, or raises OSError. `authorize` is called just before the name is sent out."""
        key = name, family
        if key not in self._running:
            try:
                async with asyncio.timeout(_QUEUE_TIMEOUT):
                    await self._threads.acquire()
            except TimeoutError:
                self._on_limit(*LOOKUP_LIMIT)
                raise
            try:
                authorize()
                self._start(key)
            except BaseException:
                self._threads.release()
                raise
        # Shielded, as a client's retries and its other connections wait for the same answer.
        found = await asyncio.shield(self._running[key])
        if isinstance(found, OSError):
            raise type(found)(*found.args)
        return found

    def _start(self, key: tuple[str, int]) -> None:
        loop = asyncio.get_running_loop()
        answer = loop.create_future()

        def finish(found: list[Address] | OSError) -> None:
            answer.set_result(found)
            self._running.pop(key, None)
            self._threads.release()

        def run() -> None:
            found = _look_up(*key)
            with contextlib.suppress(RuntimeError):  # the box has ended, and its loop is closed
                loop.call_soon_threadsafe(finish, found)

        threading.Thread(target=run, daemon=True).start()
        self._running[key] = answer


def _look_up(name: str, family: int) -> list[Address] | OSError:
    """Returns an error rather than raising it, as nobody may be waiting any more."""
    try:
        found = socket.getaddrinfo(name, None, family, socket.SOCK_STREAM)
    except ValueError:
        return socket.gaierror(socket.EAI_NONAME, "not a host name")
    except OSError as error:
        return error
    return list(dict.fromkeys(ipaddress.ip_address(entry[4][0]) for entry in found))
