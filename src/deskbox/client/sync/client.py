# Generated from ../aio/client.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's client of a server, and its methods for the list of boxes."""

from collections.abc import Mapping
from typing import Any, Unpack

from .. import models
from ..endpoint import Endpoint
from ..options import AnyPath, BoxOptions
from .accounts import Accounts, Android, Outlook, Sends, WhatsApp
from .agents import Agents
from .box import CAPACITY_TIMEOUT, LEASE_SECONDS, Box
from .connection import DEFAULT_TIMEOUT, Connection
from .images import Images, Volumes
from .projects import Projects
from .resource import SLOW_CALL_TIMEOUT, BaseClient, Resource
from .secrets import Secrets
from .snapshots import Snapshots
from .templates import Templates
from .terminal import Recordings
from .timeline import Timeline
from .tokens import Tokens


class Client(BaseClient):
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
        connection = Connection(Endpoint(url, token, home, start_server=start_server), timeout)
        super().__init__(connection)
        self.boxes = Boxes(self)
        self.projects = Projects(connection)
        self.images = Images(connection)
        self.templates = Templates(connection)
        self.agents = Agents(connection)
        self.volumes = Volumes(connection)
        self.snapshots = Snapshots(connection)
        self.secrets = Secrets(connection)
        self.tokens = Tokens(connection)
        self.recordings = Recordings(connection)
        self.accounts = Accounts(connection)
        self.sends = Sends(connection)
        self.outlook = Outlook(connection)
        self.whatsapp = WhatsApp(connection)
        self.android = Android(connection)

    def timeline(self, box: str) -> Timeline:
        """Returns the timeline of a box, by id or name. The owner can also name a deleted box."""
        return Timeline(self._connection, box=box)

    def timelines(self) -> list[models.TimelineSummary]:
        """Lists the boxes that have a timeline, the most recently used first."""
        return self._models(models.TimelineSummary, "timelines", "GET /v1/timelines")

    def usage(self) -> list[models.UsageSample]:
        """Returns the CPU time and memory of each box that is not stopped."""
        return self._models(models.UsageSample, "boxes", "GET /v1/usage")

    def dashboard_url(self, view: str = "/") -> str:
        """Returns a link that signs a browser in as the owner, once and within ten minutes. Owner only."""
        return self._field(str, "url", "POST /v1/sessions/links", view=view)

    def health(self) -> models.Health:
        return self._model(models.Health, "GET /healthz")

    def shutdown(self) -> None:
        """Stops the server, as SIGTERM does. Owner only."""
        self._json("POST /v1/server/shutdown")

    def request(
        self, method: str, path: str, body: object = None, *, query: Mapping[str, object] | None = None, wait: float = 0
    ) -> Any:
        """Calls any route that takes and returns JSON. `wait` is how many seconds it is expected to be silent."""
        with self._connection.open(method, path, body=body, query=query, wait=wait) as response:
            return response.json()


class Boxes(Resource):
    def __init__(self, client: Client) -> None:
        super().__init__(client._connection)
        self._client = client

    def create(
        self,
        image: str | None = None,
        *,
        wait: float = CAPACITY_TIMEOUT,
        keep: bool = False,
        lease_seconds: float = LEASE_SECONDS,
        **options: Unpack[BoxOptions],
    ) -> Box:
        """Creates a box, as constructing one with this client does."""
        return Box(image, client=self._client, wait=wait, keep=keep, lease_seconds=lease_seconds, **options)

    def get(self, box: str) -> Box:
        """Returns the box with this id or name. It is not deleted automatically."""
        return Box.connect(box, client=self._client)

    def delete(self, box: str, *, discard: bool = False) -> None:
        """Deletes the box with this id or name. Raises BoxNotFoundError if there is none. See `Box.delete`."""
        self._json("DELETE …", box=box, discard=discard or None, _wait=SLOW_CALL_TIMEOUT)

    def list(self, labels: Mapping[str, str] | None = None) -> list[models.BoxInfo]:
        """Lists the boxes that have all of these labels."""
        selectors = [f"{key}={value}" for key, value in (labels or {}).items()]
        return self._models(models.BoxInfo, "boxes", "GET /v1/boxes", label=selectors)
