"""What has become of this installation's pods, from one watch."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from ...base.errors import DeskboxError
from ..backoff import backoff
from .api import Api, ApiError, Object

_LONGEST_PAUSE = 5

_Result = TypeVar("_Result")

log = logging.getLogger("deskbox")


class Sighting:
    """One pod, as it was last seen."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.pod: Object = {"metadata": {}, "spec": {}, "status": {}}
        self.is_gone = False
        self.is_dismissed = False
        """It was we who deleted it."""
        self.known_since: float | None = None
        """From then on, a listing that lacks it means that it is gone."""
        self._changed = asyncio.Event()

    def update(self, pod: Object | None, *, is_gone: bool = False) -> None:
        if pod:
            pod["metadata"].pop("managedFields", None)
            self.pod = {"status": {}} | pod
        self.is_gone = is_gone
        self.known_since = self.known_since or time.monotonic()
        self._changed.set()

    async def changes_within(self, seconds: float) -> bool:
        self._changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._changed.wait()
        return False

    async def until(self, outcome: Callable[["Sighting"], _Result | None]) -> _Result:
        while not (result := outcome(self)):
            self._changed.clear()
            await self._changed.wait()
        return result


class PodWatch:
    def __init__(self, api: Api, selector: str) -> None:
        self._api, self._selector = api, selector
        self.sightings: dict[str, Sighting] = {}

    async def open(self) -> None:
        self._task = asyncio.create_task(self._follow(await self._list()))

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def expect(self, name: str) -> Sighting:
        return self.sightings.get(name) or self.sightings.setdefault(name, Sighting(name))

    def forget(self, name: str, last: Object | None = None) -> None:
        if sighting := self.sightings.pop(name, None):
            sighting.update(last, is_gone=True)

    async def _list(self) -> str:
        began = time.monotonic()
        pods, version = await self._api.list_all("pods", labelSelector=self._selector)
        listed = {pod["metadata"]["name"]: pod for pod in pods}
        for name, sighting in list(self.sightings.items()):
            if name not in listed and (sighting.known_since or began) < began:
                self.forget(name)
        for name, pod in listed.items():
            self.expect(name).update(pod)
        return version

    async def _follow(self, version: str | None) -> None:
        """Pods go on while the API server is away, so they count as unchanged until it is back."""
        waits, has_warned = backoff(0.1, _LONGEST_PAUSE), False
        while True:
            began, is_resumed = time.monotonic(), bool(version)
            try:
                version = version or await self._list()
                async for event in self._api.watch("pods", version, labelSelector=self._selector):
                    pod, has_warned = event["object"], False
                    version = pod["metadata"]["resourceVersion"]
                    if event["type"] == "DELETED":
                        self.forget(pod["metadata"]["name"], pod)
                    elif event["type"] != "BOOKMARK":
                        self.expect(pod["metadata"]["name"]).update(pod)
            except DeskboxError as error:
                # After any refusal, as one for a version that is too new, from a restored cluster, never heals either.
                if isinstance(error, ApiError):
                    version = None
                if is_resumed and getattr(error, "http_status", None) == 410:
                    continue
                if not has_warned:
                    has_warned = True
                    log.warning("The watch on pods broke, and will be taken up again. Boxes go on. %s", error)
            if time.monotonic() - began > 2 * _LONGEST_PAUSE:
                waits = backoff(0.1, _LONGEST_PAUSE)
            await asyncio.sleep(next(waits))
