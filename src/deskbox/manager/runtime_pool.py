"""Telling the server's runtime which kinds of box to keep ready, and again whenever a template or an image changes."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable

from ..base.errors import DeskboxError
from ..box.services import Services
from ..catalog.images import Library
from ..catalog.provision import Provisioner
from ..catalog.templates import Templates
from ..runtimes import BoxConfig
from ..state.database import BoxRecord
from ..state.spec import BoxSpec

_FIRST_PAUSE, _LONGEST_PAUSE = 5, 300

log = logging.getLogger("deskbox")


class Warmth:
    def __init__(
        self,
        services: Services,
        templates: Templates,
        library: Library,
        provisioner: Provisioner,
        record_for: Callable[[BoxSpec], BoxRecord],
    ) -> None:
        self._services, self._provisioner, self._record_for = services, provisioner, record_for
        self._task: asyncio.Task[None] | None = None
        templates.on_change = library.on_pull = self._realign

    def start(self) -> None:
        self._task = self._services.spawn(self._align(), quiet=True, is_long=True)

    def _realign(self) -> None:
        if self._task and not self._services.closing:
            self._task.cancel()
            self.start()

    async def _align(self) -> None:
        runtime, pause = await self._services.runtime(self._services.settings.runtime), _FIRST_PAUSE
        while runtime.warm_templates:
            wanted, may_heal = [], False
            for template, count in runtime.warm_templates.items():
                try:
                    wanted.append((await self._config(template), count))
                except DeskboxError as error:
                    log.warning("No box of %s is kept ready. %s", template or "the usual kind", error)
                    may_heal |= error.code not in ("template_not_found", "unsupported", "invalid_request")
            runtime.keep_warm(wanted)
            if not may_heal:
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _config(self, template: str | None) -> BoxConfig:
        record = self._record_for(BoxSpec(template=template))
        capabilities = (await self._services.runtime(record.runtime)).capabilities
        record = dataclasses.replace(record, image_id=await self._provisioner.image_for(record))
        return self._services.defaults.config(record, capabilities)
