# Generated from ../aio/ports.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for ports and previews."""

import time

from .. import models
from ..exceptions import TimedOutError
from ..primitives import sleep
from .resource import Resource


class Ports(Resource):
    """A box's TCP ports, and the preview links that lead to them."""

    def url(self, port: int) -> str:
        """Returns a private link to a port of the box, for any HTTP client. Nothing need listen there yet."""
        return (self._model(models.Preview, "POST …/ports", port=port)).url

    def share(self, port: int, seconds: float) -> models.Preview:
        """Returns a link to give to others. The link, and all access gained through it, expires after `seconds`."""
        return self._model(models.Preview, "POST …/ports", port=port, share_seconds=seconds)

    def wait(self, port: int, timeout: float = 30) -> None:
        """Waits until a program in the box listens on the port. Raises TimedOutError after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        interval = 0.01
        while not any(found.port == port for found in self.list()):
            if time.monotonic() >= deadline:
                message = f"Nothing listens on port {port} after {timeout:g} s. Read the program's output."
                raise TimedOutError("timeout", message)
            interval = min(2 * interval, 0.5)
            sleep(interval)

    def list(self) -> list[models.Port]:
        """Lists the TCP ports that the box's programs listen on."""
        return self._models(models.Port, "ports", "GET …/ports")
