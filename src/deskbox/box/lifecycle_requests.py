"""The requests that the server itself makes of a guest. They are not audited, and do not count as uses of the box."""

from ..base.errors import DeskboxError
from ..guest.shared.protocol import GuestError
from ..guest.shared.requests import ACTIVITY
from ..state.records import BoxRecord
from ..transport import Link, LinkLostError

FAILURES = OSError, LinkLostError, GuestError, DeskboxError
PROBE_TIMEOUT = 5


async def require_answer(link: Link, record: BoxRecord) -> None:
    try:
        await link.ask(ACTIVITY(), PROBE_TIMEOUT)
    except FAILURES:
        raise DeskboxError("box_exhausted", f"Box {record.name!r} does not answer. Try again, or stop it.") from None
