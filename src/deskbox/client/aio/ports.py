"""The SDK's methods for ports and previews."""

import time

from .. import models
from ..exceptions import TimedOutError
from ..primitives import async_sleep
from .resource import AsyncResource


class AsyncPorts(AsyncResource):
    """A box's TCP ports, and the preview links that lead to them."""

    async def url(self, port: int) -> str:
        """Returns a private link to a port of the box, for any HTTP client. Nothing need listen there yet."""
        return (await self._model(models.Preview, "POST …/ports", port=port)).url

    async def share(self, port: int, seconds: float) -> models.Preview:
        """Returns a link to give to others. The link, and all access gained through it, expires after `seconds`."""
        return await self._model(models.Preview, "POST …/ports", port=port, share_seconds=seconds)

    async def wait(self, port: int, timeout: float = 30) -> None:
        """Waits until a program in the box listens on the port. Raises TimedOutError after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        interval = 0.01
        while not any(found.port == port for found in await self.list()):
            if time.monotonic() >= deadline:
                message = f"Nothing listens on port {port} after {timeout:g} s. Read the program's output."
                raise TimedOutError("timeout", message)
            interval = min(2 * interval, 0.5)
            await async_sleep(interval)

    async def list(self) -> list[models.Port]:
        """Lists the TCP ports that the box's programs listen on."""
        return await self._models(models.Port, "ports", "GET …/ports")
