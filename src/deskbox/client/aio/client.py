"""The SDK's client of a server, and its methods for the list of boxes."""

from collections.abc import Mapping
from typing import Any, Unpack

from .. import models
from ..endpoint import Endpoint
from ..options import AnyPath, BoxOptions
from .accounts import AsyncAccounts, AsyncAndroid, AsyncOutlook, AsyncSends, AsyncWhatsApp
from .agents import AsyncAgents
from .box import CAPACITY_TIMEOUT, LEASE_SECONDS, AsyncBox
from .connection import DEFAULT_TIMEOUT, AsyncConnection
from .images import AsyncImages, AsyncVolumes
from .projects import AsyncProjects
from .resource import SLOW_CALL_TIMEOUT, AsyncBaseClient, AsyncResource
from .secrets import AsyncSecrets
from .snapshots import AsyncSnapshots
from .templates import AsyncTemplates
from .terminal import AsyncRecordings
from .timeline import AsyncTimeline
from .tokens import AsyncTokens


class AsyncClient(AsyncBaseClient):
    """A client of the server at `url` or DESKBOX_URL, or else of this user's own, which is started if need be.

    It connects on first use, and can be shared by threads or tasks.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        home: AnyPath | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        start_server: bool = True,
    ) -> None:
        """Creates a client. `token` defaults to DESKBOX_TOKEN, and for this user's own server to the owner's token.

        `home` selects the server of another DESKBOX_HOME. `timeout` is how many seconds the server may be silent,
        beyond the time that a call asks it to wait. With `start_server` false, no server is ever started.
        """
        connection = AsyncConnection(Endpoint(url, token, home, start_server=start_server), timeout)
        super().__init__(connection)
        self.boxes = AsyncBoxes(self)
        self.projects = AsyncProjects(connection)
        self.images = AsyncImages(connection)
        self.templates = AsyncTemplates(connection)
        self.agents = AsyncAgents(connection)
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

    def timeline(self, box: str) -> AsyncTimeline:
        """Returns the timeline of a box, by id or name. The owner can also name a deleted box."""
        return AsyncTimeline(self._connection, box=box)

    async def timelines(self) -> list[models.TimelineSummary]:
        """Lists the boxes that have a timeline, the most recently used first."""
        return await self._models(models.TimelineSummary, "timelines", "GET /v1/timelines")

    async def usage(self) -> list[models.UsageSample]:
        """Returns the CPU time and memory of each box that is not stopped."""
        return await self._models(models.UsageSample, "boxes", "GET /v1/usage")

    async def dashboard_url(self, view: str = "/") -> str:
        """Returns a link that signs a browser in as the owner, once and within ten minutes. Owner only."""
        return await self._field(str, "url", "POST /v1/sessions/links", view=view)

    async def health(self) -> models.Health:
        return await self._model(models.Health, "GET /healthz")

    async def shutdown(self) -> None:
        """Stops the server, as SIGTERM does. Owner only."""
        await self._json("POST /v1/server/shutdown")

    async def request(
        self, method: str, path: str, body: object = None, *, query: Mapping[str, object] | None = None, wait: float = 0
    ) -> Any:
        """Calls any route that takes and returns JSON. `wait` is how many seconds it is expected to be silent."""
        async with self._connection.open(method, path, body=body, query=query, wait=wait) as response:
            return await response.json()


class AsyncBoxes(AsyncResource):
    def __init__(self, client: AsyncClient) -> None:
        super().__init__(client._connection)
        self._client = client

    async def create(
        self,
        image: str | None = None,
        *,
        wait: float = CAPACITY_TIMEOUT,
        keep: bool = False,
        lease_seconds: float = LEASE_SECONDS,
        **options: Unpack[BoxOptions],
    ) -> AsyncBox:
        """Creates a box, as constructing one with this client does."""
        return await AsyncBox(image, client=self._client, wait=wait, keep=keep, lease_seconds=lease_seconds, **options)

    async def get(self, box: str) -> AsyncBox:
        """Returns the box with this id or name. It is not deleted automatically."""
        return await AsyncBox.connect(box, client=self._client)

    async def delete(self, box: str, *, discard: bool = False) -> None:
        """Deletes the box with this id or name. Raises BoxNotFoundError if there is none. See `Box.delete`."""
        await self._json("DELETE …", box=box, discard=discard or None, _wait=SLOW_CALL_TIMEOUT)

    async def list(self, labels: Mapping[str, str] | None = None) -> list[models.BoxInfo]:
        """Lists the boxes that have all of these labels."""
        selectors = [f"{key}={value}" for key, value in (labels or {}).items()]
        return await self._models(models.BoxInfo, "boxes", "GET /v1/boxes", label=selectors)
