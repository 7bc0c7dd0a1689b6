"""MCP for an agent that runs inside a box: turning it on, and collecting the box's requests.

It is on while the box has a token whose id starts with `inside-`. That token's secret is thrown away. It exists so that
the timeline names the agent, its preview links are signed, and `deskbox token revoke` ends all of it.
"""

import asyncio
import logging
import weakref
from collections.abc import Awaitable, Callable

from ..auth import calls
from ..auth.principal import OWNER, Principal
from ..base.errors import DeskboxError
from ..base.lazy import Lazy
from ..base.tasks import backoff
from ..box.box import Box
from ..box.requests import Reply, call, open_request
from ..guest.shared.locations import KIT, MCP_PROGRAM_NAME
from ..guest.shared.protocol import MAX_MCP_REQUEST
from ..guest.shared.requests import MCP_ACCEPT, MCP_LISTEN
from ..manager.manager import BoxManager
from ..state.spec import ACCOUNTS_BOX
from ..transport import Stream
from ..transport.streams import stream_over

MAX_OPEN_REQUESTS = 16

_TOKEN_PREFIX, _TOKEN_NAME = "inside-", "the agent inside"
# The server's work for a request is charged to no box, so one box may not have all of its time.
_SECONDS_BETWEEN_REQUESTS = 0.02

Answer = Callable[[Principal, Stream], Awaitable[None]]
"""Reads one MCP request from a stream, and writes its response."""

log = logging.getLogger("deskbox")

_instances: "weakref.WeakValueDictionary[int, InsideMcp]" = weakref.WeakValueDictionary()


class InsideMcp:
    def __init__(self, boxes: BoxManager, answer: Lazy[Answer]) -> None:
        self._boxes, self._answer = boxes, answer
        self._serving: dict[str, tuple[Box, asyncio.Task[None]]] = {}
        """By token id."""
        self._lock = asyncio.Lock()
        boxes.tokens.on_revoke.append(self._on_revoke)
        _instances[id(boxes)] = self

    @staticmethod
    def of(boxes: BoxManager) -> "InsideMcp":
        return _instances[id(boxes)]

    def resume(self) -> None:
        """Serves the boxes for which an earlier server had turned it on."""
        boxes = {box.record.id: box for box in self._boxes.list(OWNER)}
        for token in self._boxes.tokens.list(OWNER):
            if token.id.startswith(_TOKEN_PREFIX) and token.box_id in boxes:
                self._start_serving(token.id, boxes[token.box_id])

    async def enable(self, principal: Principal, box: Box) -> str:
        """Turns it on, unless it is on, and returns the path of the MCP server's program in the box."""
        principal.require_owner("give a box's own programs its browser and desktop")
        if box.name == ACCOUNTS_BOX:
            raise DeskboxError("forbidden", "No agent may use the browser that holds your accounts. Use another box.")
        instance = await box.running()
        await call(box, MCP_LISTEN(enabled=True), Reply)
        await self._boxes.tasks.run_shielded(self._ensure_token(principal, box))
        self._boxes.tasks.spawn(self._answer.get())  # now, while the agent starts, as it is slow to import
        return f"{instance.scratch if instance.user is None else KIT}/{MCP_PROGRAM_NAME}"

    async def disable(self, principal: Principal, box: Box) -> None:
        principal.require_owner("take a box's browser and desktop from its own programs")
        async with self._lock:
            if token_id := self._token_id_of(box):
                await self._boxes.tokens.revoke(principal, token_id)

    async def _ensure_token(self, principal: Principal, box: Box) -> None:
        async with self._lock:
            if not self._token_id_of(box):
                tokens = self._boxes.tokens
                token = await tokens.create(principal, "box", box.record.id, _TOKEN_NAME, id_prefix=_TOKEN_PREFIX)
                self._start_serving(token.id, box)
                box.timeline.record(box.record, principal, "box", action="inside_mcp", enabled=True)

    def _token_id_of(self, box: Box) -> str | None:
        return next((token_id for token_id, (served, _) in self._serving.items() if served is box), None)

    def _start_serving(self, token_id: str, box: Box) -> None:
        with calls.unaudited():  # or the task would go on acting as the owner
            task = self._boxes.tasks.spawn(self._serve(Principal("box", token_id, box.record.id, ()), box))
        self._serving[token_id] = box, task
        task.add_done_callback(lambda _: self._serving.pop(token_id, None))

    def _on_revoke(self, token_id: str) -> None:
        if token_id in self._serving:
            box, task = self._serving.pop(token_id)
            task.cancel()
            box.timeline.record(box.record, calls.caller(), "box", action="inside_mcp", enabled=False)
            box.tasks.spawn(call(box, MCP_LISTEN(enabled=False), Reply, background=True), quiet=True)

    async def _serve(self, principal: Principal, box: Box) -> None:
        """Answers the box's requests whenever it runs. That neither starts the box nor keeps it from being idle."""
        slots, delays = asyncio.Semaphore(MAX_OPEN_REQUESTS), backoff(0.1, 5)
        async with asyncio.TaskGroup() as open_requests:
            while not box.tasks.closing:
                await box.state_changes.until(lambda: box.state in ("running", "gone"))
                if box.state == "gone":
                    return
                await slots.acquire()
                try:
                    stream = await _next_connection(box)
                except DeskboxError:
                    slots.release()
                    await box.state_changes.after(box.state_changes.count, next(delays))
                    continue
                delays = backoff(0.1, 5)
                open_requests.create_task(self._answer_one(principal, stream)).add_done_callback(
                    lambda _: slots.release()
                )
                await asyncio.sleep(_SECONDS_BETWEEN_REQUESTS)

    async def _answer_one(self, principal: Principal, stream: Stream) -> None:
        try:
            await (await self._answer.get())(principal, stream)
        except OSError:  # the box left, or was too slow
            pass
        except Exception:
            log.exception("An MCP request from inside a box failed.")
        finally:
            stream[1].transport.abort()


async def _next_connection(box: Box) -> Stream:
    async with open_request(box, MCP_ACCEPT(), timeout=None, background=True) as channel:
        return await stream_over(channel, asyncio.StreamReader(MAX_MCP_REQUEST))
