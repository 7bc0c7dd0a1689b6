"""The requests that the server itself makes of a guest. They are not audited, and do not count as uses of the box."""

from ..base.errors import DeskboxError
from ..guest.shared.protocol import GuestError
from ..state.records import BoxRecord
from ..transport import Fields, Link, LinkLostError

FAILURES = OSError, LinkLostError, GuestError, DeskboxError
PROBE_TIMEOUT = 5


async def ask(link: Link, op: str, args: Fields, timeout: float | None = 60) -> Fields:
    """Sends a request and returns the guest's reply. Raises one of FAILURES."""
    with link.open(op, args, timeout) as channel:
        return (await channel.result())[0]


async def require_answer(link: Link, record: BoxRecord) -> None:
    try:
        await ask(link, "activity", {}, PROBE_TIMEOUT)
    except FAILURES:
        raise DeskboxError("box_exhausted", f"Box {record.name!r} does not answer. Try again, or stop it.") from None
