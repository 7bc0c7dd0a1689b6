"""The current state of this installation's pods, from one watch."""

import asyncio
import logging
import time
from collections.abc import Callable

from ...base.errors import DeskboxError
from ...base.tasks import Changes, backoff
from .api import Api, ApiError, Object

_MAX_RETRY_DELAY = 5

log = logging.getLogger("deskbox")


class PodState:
    def __init__(self, name: str) -> None:
        self.name = name
        self.body: Object = {"metadata": {}, "spec": {}, "status": {}}
        self.is_gone = False
        self.is_deleted_by_us = False
        self.first_seen_at: float | None = None
        """When the pod was first seen. A later listing that lacks it means that it is gone."""
        self._changes = Changes()

    def update(self, body: Object | None, *, is_gone: bool = False) -> None:
        if body:
            body["metadata"].pop("managedFields", None)
            self.body = {"status": {}} | body
        self.is_gone = is_gone
        self.first_seen_at = self.first_seen_at or time.monotonic()
        self._changes.notify()

    async def wait_for_change(self, seconds: float) -> bool:
        return await self._changes.after(self._changes.count, seconds)

    async def until(self, condition: Callable[["PodState"], object]) -> None:
        await self._changes.until(lambda: condition(self))


class PodWatch:
    def __init__(self, api: Api, selector: str) -> None:
        self._api, self._selector = api, selector
        self.states: dict[str, PodState] = {}

    async def open(self) -> None:
        self._task = asyncio.create_task(self._follow(await self._list()))

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def expect(self, name: str) -> PodState:
        return self.states.get(name) or self.states.setdefault(name, PodState(name))

    def forget(self, name: str, last: Object | None = None) -> None:
        if state := self.states.pop(name, None):
            state.update(last, is_gone=True)

    async def _list(self) -> str:
        started_at = time.monotonic()
        pods, version = await self._api.list_all("pods", labelSelector=self._selector)
        listed = {body["metadata"]["name"]: body for body in pods}
        for name, state in list(self.states.items()):
            if name not in listed and (state.first_seen_at or started_at) < started_at:
                self.forget(name)
        for name, body in listed.items():
            self.expect(name).update(body)
        return version

    async def _follow(self, version: str | None) -> None:
        """Applies watch events for ever. While the API server is away, pods run on and count as unchanged."""
        delays, has_warned = backoff(0.1, _MAX_RETRY_DELAY), False
        while True:
            started_at, is_resumed = time.monotonic(), bool(version)
            try:
                version = version or await self._list()
                async for event in self._api.watch("pods", version, labelSelector=self._selector):
                    body, has_warned = event["object"], False
                    version = body["metadata"]["resourceVersion"]
                    if event["type"] == "DELETED":
                        self.forget(body["metadata"]["name"], body)
                    elif event["type"] != "BOOKMARK":
                        self.expect(body["metadata"]["name"]).update(body)
            except DeskboxError as error:
                # List again after any refusal: one for a too new version, from a restored cluster, never heals.
                if isinstance(error, ApiError):
                    version = None
                if is_resumed and getattr(error, "http_status", None) == 410:
                    continue
                if not has_warned:
                    has_warned = True
                    log.warning("The watch on pods broke, and will be retried. Boxes keep running. %s", error)
            if time.monotonic() - started_at > 2 * _MAX_RETRY_DELAY:
                delays = backoff(0.1, _MAX_RETRY_DELAY)
            await asyncio.sleep(next(delays))
