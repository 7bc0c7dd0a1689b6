"""Connections to what listens inside a box."""

from ..base.errors import DeskboxError
from ..box.audit import Unaudited
from ..box.box import Box
from ..box.requests import open_request
from ..guest.shared.protocol import GuestError
from ..guest.shared.requests import TUNNEL
from ..transport import Stream
from ..transport.streams import stream_over


async def connect(box: Box, target: int | str) -> Stream:
    """Connects to a port of the box's loopback, or a Unix socket. An open stream does not count as using the box."""

    def explain(error: GuestError) -> DeskboxError | None:
        if error.code != "not_listening":
            return None
        where = f"on port {target}" if isinstance(target, int) else f"at {target}"
        return DeskboxError("not_listening", f"Nothing listens {where} in box {box.name!r}. Start the program first.")

    request = TUNNEL(port=target) if isinstance(target, int) else TUNNEL(path=target)
    async with open_request(box, request, audit=Unaudited("its user audits what it sends"), explain=explain) as channel:
        return await stream_over(channel)
