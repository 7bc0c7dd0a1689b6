"""A pod whose guest answers, and what the runtime itself asks of that guest."""

import asyncio
import contextlib
import functools
import socket
import ssl
from pathlib import Path
from typing import Annotated, TypeVar

import pydantic

from ...base.errors import DeskboxError
from ...guest.programs.pod import FOR_THE_BOX, FOR_THE_POD
from ...guest.shared.protocol import Refusal
from ...transport import Fields, Link, LinkLostError, Secured, plain
from ..backoff import backoff
from ..relayed import Carried, until_one_ends
from . import status
from .api import ApiError
from .keys import Keys
from .manifests import GRACE_SECONDS
from .pods import Pods
from .streams import Dialler, Tasks, in_the_plain
from .watch import Sighting

_TIMEOUT = 60
_ANSWER_TIMEOUT = 30
# An idle box should cost as few descriptors as it can.
_UNUSED_SECONDS = 5
_END_TIMEOUT = GRACE_SECONDS + 10

_Count = Annotated[int, pydantic.Field(ge=0, lt=1 << 63)]
_Model = TypeVar("_Model", bound=pydantic.BaseModel)


class Done(pydantic.BaseModel):
    pass


class Used(pydantic.BaseModel):
    memory_bytes: _Count
    cpu_seconds: Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]
    processes: _Count


class Stored(pydantic.BaseModel):
    bytes: _Count


class GuestPod:
    def __init__(self, pods: Pods, dialler: Dialler, seen: Sighting, keys: Keys, private_folder: Path) -> None:
        self._pods, self._dialler, self._private_folder = pods, dialler, private_folder
        self.seen, self.keys = seen, keys
        self._link: Link | None = None
        self._linking = asyncio.Lock()
        self._asking, self._carrying = 0, Tasks()
        self._hanging_up: asyncio.TimerHandle | None = None

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return self.keys.context(self._private_folder)

    @property
    def is_redirected(self) -> bool:
        return bool(status.container(self.seen, status.REDIRECT))

    async def reach(self, room: str = FOR_THE_BOX) -> Secured:
        """Raises OSError, or DeskboxError if the API server is to blame."""
        context = self._tls
        return Secured(await self._dialler.reach(self.seen, self._carrying), context, room)

    async def connect(self) -> socket.socket:
        return (await in_the_plain(await self.reach(), self._carrying))[0]

    async def stream_for_egress(self) -> Carried:
        async with self._dialler.background_turns:
            return await in_the_plain(await self.reach(), self._carrying)

    async def first_answer(self) -> None:
        """A container runs a moment before its guest listens, and nothing tells when it does."""
        waits, deadline = backoff(0.02, 1), asyncio.get_running_loop().time() + _ANSWER_TIMEOUT
        while True:
            try:
                await self._ask("usage", {})
                self._hang_up()
                return
            except (OSError, LinkLostError, DeskboxError) as error:
                if failure := status.failure(self.seen, self._pods.manifests.kit_image):
                    raise failure from None
                if isinstance(error, ApiError) and error.http_status == 403:
                    raise
                if asyncio.get_running_loop().time() > deadline:
                    raise self._silent(error) from None
            await asyncio.sleep(next(waits))

    async def ask(self, op: str, model: type[_Model], **args: object) -> _Model:
        try:
            return model.model_validate(await self._ask(op, args))
        except (OSError, LinkLostError) as error:
            raise self._silent(error) from None
        except (Refusal, ValueError) as error:
            said = plain(str(error)) if isinstance(error, Refusal) else "an answer of the wrong shape"
            raise DeskboxError("guest_failed", f"The box could not do it: {said}. Try again.") from None

    async def end(self) -> bool:
        """Whether nothing runs in it any more. A node that stays silent about that is not waited for."""
        seen = self.seen
        # Whoever drains a node gives its programs time to save their work.
        is_evicted = status.is_being_deleted(seen) and not seen.is_dismissed
        if not is_evicted:
            await self._pods.delete(seen.name)

        async def hasten() -> None:
            """PID 1 ignores SIGTERM, so the kubelet would wait out the grace."""
            with contextlib.suppress(OSError, LinkLostError, Refusal, DeskboxError):
                await self._ask("end", {"grace": GRACE_SECONDS / 2 if is_evicted else 0})
            await asyncio.sleep(_END_TIMEOUT)

        async def see_it_end() -> None:
            await seen.until(status.is_over)

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_END_TIMEOUT):
                await until_one_ends(see_it_end(), hasten())
        if not status.is_over(seen):  # it may be the watch that is silent
            pod = await self._pods.api.get(f"pods/{seen.name}")
            seen.update(pod, is_gone=pod is None)
        seen.is_dismissed = True
        await self.release()
        return status.is_over(seen)

    async def release(self) -> None:
        self._hang_up()
        for task in self._carrying:
            task.cancel()
        await asyncio.gather(*self._carrying, return_exceptions=True)

    async def _ask(self, op: str, args: Fields) -> Fields:
        if self._hanging_up:
            self._hanging_up.cancel()
        self._asking += 1
        try:
            async with self._linking:
                if self._link is None or self._link.closed:
                    self._link = await Link.over(await self.reach(FOR_THE_POD), lambda _: None)
            with self._link.open(op, args, _TIMEOUT) as channel:
                return (await channel.result())[0]
        finally:
            self._asking -= 1
            if not self._asking:
                self._hanging_up = asyncio.get_running_loop().call_later(_UNUSED_SECONDS, self._hang_up)

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _silent(self, error: Exception) -> DeskboxError:
        said = plain(str(error)).rstrip(".") or "no answer"
        step = "Try again"
        if self._dialler.is_direct:
            step = "If no route or NetworkPolicy lets the server reach pods, set DESKBOX_KUBE_CONNECTION=api"
        return DeskboxError("runtime_unavailable", f"Cannot reach the guest in pod {self.seen.name}: {said}. {step}.")
