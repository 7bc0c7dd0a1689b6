# Generated from ../aio/client.py by scripts/generate_sdk.py. Do not edit.
"""A server."""

from collections.abc import Mapping
from typing import Any, Self, Unpack

from .. import models
from ..endpoint import Endpoint
from ..options import AnyPath, BoxOptions
from .accounts import Accounts, Android, Outlook, Sends, WhatsApp
from .box import LEASE_SECONDS, QUEUE_SECONDS, Box
from .connection import TIMEOUT, Connection
from .library import (
    Images,
    Recordings,
    Secrets,
    Snapshots,
    Templates,
    Tokens,
    Volumes,
)
from .oversight import Timeline
from .resource import SLOW, Part


class Client(Part):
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
        connection = Connection(Endpoint(url, token, home, start_server=start_server), timeout)
        super().__init__(connection)
        self.boxes = Boxes(self)
        self.images = Images(connection)
        self.templates = Templates(connection)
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes its connections. Its boxes stay."""
        self._connection.close()

    def timeline(self, box: str) -> Timeline:
        """The owner can also name a deleted box."""
        return Timeline(self._connection, box=box)

    def timelines(self) -> list[models.TimelineSummary]:
        """The boxes that have one, the latest to be used first."""
        return self._many(models.TimelineSummary, "timelines", "GET /v1/timelines")

    def usage(self) -> list[models.UsageSample]:
        """The CPU time and memory of each box that is not stopped."""
        return self._many(models.UsageSample, "boxes", "GET /v1/usage")

    def dashboard_url(self, view: str = "/") -> str:
        """A link that signs a browser in as the owner, once and within ten minutes. For the owner."""
        return (self._one(models.Link, "POST /v1/sessions/links", view=view)).url

    def health(self) -> models.Health:
        return self._one(models.Health, "GET /healthz")

    def shutdown(self) -> None:
        """Ends the server, as SIGTERM does. For the owner."""
        self._json("POST /v1/server/shutdown")

    def request(
        self, method: str, path: str, body: object = None, *, query: Mapping[str, object] | None = None, wait: float = 0
    ) -> Any:
        """Any route that takes and gives JSON. `wait` is how long it may be silent on purpose."""
        with self._connection.open(method, path, body=body, query=query, wait=wait) as response:
            return response.json()


class Boxes(Part):
    def __init__(self, client: Client) -> None:
        super().__init__(client._connection)
        self._client = client

    def create(
        self,
        image: str | None = None,
        *,
        wait: float = QUEUE_SECONDS,
        keep: bool = False,
        lease_seconds: float = LEASE_SECONDS,
        **options: Unpack[BoxOptions],
    ) -> Box:
        """The same as constructing a box with this client."""
        return Box(image, client=self._client, wait=wait, keep=keep, lease_seconds=lease_seconds, **options)

    def get(self, box: str) -> Box:
        """By id or name. It is not deleted for you."""
        return Box.connect(box, client=self._client)

    def delete(self, box: str) -> None:
        """By id or name. Raises BoxNotFoundError if it is not there."""
        self._json("DELETE …", box=box, _wait=SLOW)

    def list(self, labels: Mapping[str, str] | None = None) -> list[models.BoxInfo]:
        """Those that have all of these labels."""
        wanted = [f"{key}={value}" for key, value in (labels or {}).items()]
        return self._many(models.BoxInfo, "boxes", "GET /v1/boxes", label=wanted)
