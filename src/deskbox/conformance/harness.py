"""A box manager without HTTP, for synchronous test functions."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from ..abilities.files.paths import Scope
from ..abilities.shell import commands, output, processes
from ..abilities.shell.processes import Process
from ..auth.principal import OWNER
from ..base.home import Home
from ..base.settings import Settings
from ..box.box import Box
from ..manager.manager import BoxManager
from ..runtimes import Capabilities
from ..state.spec import BoxSpec

DEADLINE = 120

_Result = TypeVar("_Result")


class Harness:
    def __init__(self, settings: Settings, image: str | None) -> None:
        self.settings = settings
        self._image = image
        self._runner = asyncio.Runner()
        Home(settings.home).create()
        self._open()

    def _open(self) -> None:
        self.boxes = BoxManager(self.settings)
        self.do(self.boxes.open())
        self.capabilities: Capabilities = self.do(self.boxes.runtime(self.settings.runtime)).capabilities

    def restart(self, settings: Settings | None = None) -> None:
        """Replaces the manager with a new one, which finds the boxes still running, as after a crash."""
        self.do(self.boxes.close())
        self.settings = settings or self.settings
        self._open()

    def delete_all(self) -> None:
        async def delete() -> None:
            await asyncio.gather(*(box.delete() for box in self.boxes.list(OWNER)))

        self.do(delete())

    def close(self) -> None:
        self.delete_all()
        self.do(self.boxes.close())
        self._runner.close()

    def do(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        return self._runner.run(asyncio.wait_for(work, DEADLINE))

    def create(self, **spec: Any) -> Box:
        return self.do(self.boxes.create(OWNER, BoxSpec(image=self._image, **spec)))

    def scope(self, box: Box) -> Scope:
        return self.do(Scope.of(box))

    def run(self, box: Box, script: str, **options: Any) -> commands.Result:
        return self.do(commands.run(self.scope(box), commands.Command(script=script, **options), 1 << 20))

    def output(self, box: Box, script: str) -> str:
        """Runs a script that must succeed, and returns its output."""
        result = self.run(box, script)
        stdout, stderr = (output.decode(stream.head) for stream in result.streams)
        if result.process.exit_code:
            raise AssertionError(f"{script!r} exited with {result.process.exit_code}: {stdout}{stderr}")
        return stdout.strip()

    def succeeds(self, box: Box, script: str) -> bool:
        return self.run(box, script).process.exit_code == 0

    def start(self, box: Box, script: str, **options: Any) -> Process:
        """Starts a script, and returns once it has printed something."""
        process = self.do(commands.start(self.scope(box), commands.Command(script=script, **options)))
        return self.do(processes.read(box, process.id, (0, 0), 1, wait=DEADLINE, eager=True)).process

    def finish(self, box: Box, process: Process) -> processes.OutputRead:
        return self.do(processes.read(box, process.id, (0, 0), 1 << 20, wait=DEADLINE))
