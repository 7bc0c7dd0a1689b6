"""A running box of the kubernetes runtime."""

import contextlib
from typing import Any

from ...base.errors import DeskboxError
from ...guest.shared.requests import POD_DISK, POD_PAUSE, POD_RESUME, POD_USAGE
from ...transport import TlsSocket
from ..box_config import BoxConfig
from ..interface import Usage
from ..relayed import Relay, RelayedInstance
from . import status
from .guest_pod import DiskResponse, EmptyResponse, GuestPod, UsageResponse
from .state import BoxState


class PodInstance(RelayedInstance):
    def __init__(self, box: BoxConfig, guest: GuestPod, run: dict[str, Any], *, may_be_paused: bool = False) -> None:
        super().__init__(box, run)
        self.guest, self.folders = guest, run["folders"]
        self.has_ended = False
        self._may_be_paused = may_be_paused
        self._disk_bytes: int | None = None

    async def connect(self) -> TlsSocket:
        return await self.guest.dial()

    async def _open_stream(self) -> Relay:
        return await self.guest.stream_for_egress()

    async def wait(self) -> None:
        await self.guest.pod.until(status.why_it_ends)

    async def kill(self) -> None:
        if not self.has_ended:
            changes: dict[str, Any] = {"pod": None, "run": {}} if await self.guest.terminate() else {}
            self.has_ended = True
            if self._disk_bytes is not None:
                changes["disk_bytes"] = self._disk_bytes
            with contextlib.suppress(DeskboxError):  # it has ended, whether or not that can be recorded
                await BoxState.change(self._box.folder, may_be_paused=False, **changes)
        await self.release()

    async def release(self) -> None:
        await super().release()
        await self.guest.release()

    async def set_paused(self, paused: bool) -> None:
        """Pauses or resumes the box.

        Resuming one that was never paused sends nothing, as a starting server resumes every box and must not need them
        all to respond.
        """
        if paused or self._may_be_paused:
            self._may_be_paused = True
            await BoxState.change(self._box.folder, may_be_paused=True)
            await self.guest.request(POD_PAUSE() if paused else POD_RESUME(), EmptyResponse)
            await BoxState.change(self._box.folder, may_be_paused=paused)
            self._may_be_paused = paused

    async def usage(self) -> Usage:
        return Usage(**dict(await self.guest.request(POD_USAGE(), UsageResponse)))

    async def disk_usage(self) -> int:
        self._disk_bytes = (await self.guest.request(POD_DISK(folders=self.folders), DiskResponse)).bytes
        return self._disk_bytes

    def explain_end(self) -> str:
        return status.why_it_ends(self.guest.pod) or super().explain_end()

    def explain_failure(self) -> str:
        ended = status.state(self.guest.pod, "terminated")
        if ended.get("reason") == "OOMKilled":
            return "It ran out of memory. Raise limits.memory_mb."
        if detail := status.message_of(ended):
            return f"Its guest ended at once: {detail}. Run `deskbox doctor`."
        return "Its pod ended at once. Try again."
