"""What the server asks of a guest on its own account, as a box starts, idles and stops."""

import asyncio
import contextlib

from ..base.errors import DeskboxError
from ..guest.ops.services import STOP_TIMEOUT
from ..guest.shared.protocol import Refusal
from ..runtimes import Instance
from ..state.records import BoxRecord
from ..transport import Link, LinkLostError
from . import handshake
from .guest_client import Guest

FAILURES = OSError, LinkLostError, Refusal, DeskboxError

# How long a box's programs get to save their work after SIGTERM.
_STOP_GRACE = 5
_START_TIMEOUT = 60


async def run_start_commands(guest: Guest, instance: Instance, record: BoxRecord) -> None:
    link = await guest.link()
    for command in handshake.start_commands(record, instance):
        with link.open("process.start", command, _START_TIMEOUT) as channel:
            await channel.result()


async def read_profile(link: Link) -> None:
    """The first command would wait for it."""
    with link.open("process.prepare", {}, _START_TIMEOUT) as channel:
        await channel.result()


async def is_busy(guest: Guest) -> bool:
    try:
        with (await guest.link()).open("activity", {}, _STOP_GRACE) as channel:
            return (await channel.result())[0].get("working") is True
    except FAILURES:
        return False


async def require_answer(link: Link, record: BoxRecord) -> None:
    try:
        with link.open("activity", {}, _STOP_GRACE) as channel:
            await channel.result()
    except FAILURES:
        raise DeskboxError("box_exhausted", f"Box {record.name!r} does not answer. Try again, or stop it.") from None


async def shut_down(guest: Guest, instance: Instance, *, is_paused: bool) -> None:
    """Returns once it has ended, or has had its chance."""
    with contextlib.suppress(*FAILURES):
        async with asyncio.timeout(_STOP_GRACE + 2):
            if is_paused:
                await instance.set_paused(False)
            with (await guest.link()).open("shutdown", {"grace": _STOP_GRACE}, None) as channel:
                await channel.result()
        await asyncio.wait_for(instance.wait(), STOP_TIMEOUT + _STOP_GRACE + 2)
