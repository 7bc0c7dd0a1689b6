"""A server."""

from collections.abc import Mapping
from typing import Any, Self, Unpack

from .. import models
from ..endpoint import Endpoint
from ..options import AnyPath, BoxOptions
from .accounts import AsyncAccounts, AsyncAndroid, AsyncOutlook, AsyncSends, AsyncWhatsApp
from .box import LEASE_SECONDS, QUEUE_SECONDS, AsyncBox
from .connection import TIMEOUT, AsyncConnection
from .library import (
    AsyncImages,
    AsyncRecordings,
    AsyncSecrets,
    AsyncSnapshots,
    AsyncTemplates,
    AsyncTokens,
    AsyncVolumes,
)
from .oversight import AsyncTimeline
from .resource import SLOW, AsyncPart


class AsyncClient(AsyncPart):
    """The server at `url` or DESKBOX_URL, or else this user's own, which is started if it is not running.

    It connects on first use, and can be shared by threads or tasks.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        home: AnyPath | None = None,
        timeout: float = TIMEOUT,
        start_server: bool = True,
    ) -> None:
        """`token` defaults to DESKBOX_TOKEN, and for this user's own server to the owner's.

        `home` picks the own server of another DESKBOX_HOME. `timeout` is how long the server may be silent, beyond the
        time that a call asks it to wait.
        """
        connection = AsyncConnection(Endpoint(url, token, home, start_server=start_server), timeout)
        super().__init__(connection)
        self.boxes = AsyncBoxes(self)
        self.images = AsyncImages(connection)
        self.templates = AsyncTemplates(connection)
        self.volumes = AsyncVolumes(connection)
        self.snapshots = AsyncSnapshots(connection)
        self.secrets = AsyncSecrets(connection)
        self.tokens = AsyncTokens(connection)
        self.recordings = AsyncRecordings(connection)
        self.accounts = AsyncAccounts(connection)
        self.sends = AsyncSends(connection)
        self.outlook = AsyncOutlook(connection)
        self.whatsapp = AsyncWhatsApp(connection)
        self.android = AsyncAndroid(connection)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes its connections. Its boxes stay."""
        await self._connection.aclose()

    def timeline(self, box: str) -> AsyncTimeline:
        """The owner can also name a deleted box."""
        return AsyncTimeline(self._connection, box=box)

    async def timelines(self) -> list[models.TimelineSummary]:
        """The boxes that have one, the latest to be used first."""
        return await self._many(models.TimelineSummary, "timelines", "GET /v1/timelines")

    async def usage(self) -> list[models.UsageSample]:
        """The CPU time and memory of each box that is not stopped."""
        return await self._many(models.UsageSample, "boxes", "GET /v1/usage")

    async def dashboard_url(self, view: str = "/") -> str:
        """A link that signs a browser in as the owner, once and within ten minutes. For the owner."""
        return (await self._one(models.Link, "POST /v1/sessions/links", view=view)).url

    async def health(self) -> models.Health:
        return await self._one(models.Health, "GET /healthz")

    async def shutdown(self) -> None:
        """Ends the server, as SIGTERM does. For the owner."""
        await self._json("POST /v1/server/shutdown")

    async def request(
        self, method: str, path: str, body: object = None, *, query: Mapping[str, object] | None = None, wait: float = 0
    ) -> Any:
        """Any route that takes and gives JSON. `wait` is how long it may be silent on purpose."""
        async with self._connection.open(method, path, body=body, query=query, wait=wait) as response:
            return await response.json()


class AsyncBoxes(AsyncPart):
    def __init__(self, client: AsyncClient) -> None:
        super().__init__(client._connection)
        self._client = client

    async def create(
        self,
        image: str | None = None,
        *,
        wait: float = QUEUE_SECONDS,
        keep: bool = False,
        lease_seconds: float = LEASE_SECONDS,
        **options: Unpack[BoxOptions],
    ) -> AsyncBox:
        """The same as constructing a box with this client."""
        return await AsyncBox(image, client=self._client, wait=wait, keep=keep, lease_seconds=lease_seconds, **options)

    async def get(self, box: str) -> AsyncBox:
        """By id or name. It is not deleted for you."""
        return await AsyncBox.connect(box, client=self._client)

    async def delete(self, box: str) -> None:
        """By id or name. Raises BoxNotFoundError if it is not there."""
        await self._json("DELETE …", box=box, _wait=SLOW)

    async def list(self, labels: Mapping[str, str] | None = None) -> list[models.BoxInfo]:
        """Those that have all of these labels."""
        wanted = [f"{key}={value}" for key, value in (labels or {}).items()]
        return await self._many(models.BoxInfo, "boxes", "GET /v1/boxes", label=wanted)
