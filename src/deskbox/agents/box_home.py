"""The home folder of a box's user, and Deskbox's record there of what an agent has been given."""

import dataclasses
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Self

from pydantic import BaseModel, JsonValue

from ..abilities.files import filesystem
from ..abilities.files.paths import Scope
from ..abilities.shell import commands
from ..base.errors import DeskboxError
from ..box.box import Box

_MAX_FILE_BYTES = 8 << 20
_MAX_OUTPUT_BYTES = 2000


class Given(BaseModel):
    """Kept in the box, to stay true through a rollback or a fork. A box that alters it harms only itself."""

    program_source: str = ""
    """Identifies what the machine had when `program` was chosen."""
    program: str = ""
    copies: dict[str, str] = {}
    """The version of each file that was copied."""
    settings: dict[str, dict[str, JsonValue]] = {}
    """What was merged into each settings file."""


@dataclasses.dataclass(frozen=True)
class BoxHome:
    scope: Scope
    path: str

    @classmethod
    async def of(cls, box: Box) -> Self:
        scope = await Scope.of(box)
        return cls(scope, (await scope.home()).rstrip("/"))

    def absolute(self, path: str) -> str:
        return f"{self.path}/{path}"

    def is_mounted(self, path: str) -> bool:
        """Returns whether the path is in a folder of the person's, where a copy would replace the original."""
        mounts = self.scope.box.record.spec.mounts
        return any(PurePosixPath(self.absolute(path)).is_relative_to(each.target or each.source) for each in mounts)

    async def describe(self, absolute_path: str) -> filesystem.Entry | None:
        try:
            entry = await filesystem.describe(self.scope, absolute_path)
        except DeskboxError as error:
            if error.code not in ("not_found", "not_directory", "permission_denied"):
                raise
            return None
        return None if entry.type == "unknown" else entry

    async def read(self, path: str) -> bytes | None:
        """Returns a file's content, or None if there is none. Raises ValueError for one that is too large."""
        try:
            chunks = filesystem.read(self.scope, self.absolute(path), 0, _MAX_FILE_BYTES + 1)
            data = b"".join([chunk async for chunk in chunks])
        except DeskboxError as error:
            if error.code != "not_found":
                raise
            return None
        if len(data) > _MAX_FILE_BYTES:
            raise ValueError(f"it is over {_MAX_FILE_BYTES >> 20} MB")
        return data

    async def write(self, path: str, data: bytes, mode: int = 0o600) -> None:
        if self.is_mounted(path):
            message = f"Cannot write ~/{path} in the box, as that would change a mounted folder. Mount it elsewhere."
            raise DeskboxError("invalid_request", message)
        await filesystem.write(self.scope, self.absolute(path), data, parents=True, mode=mode)

    async def run(self, script: str, args: Sequence[str], timeout: float) -> tuple[bool, str]:
        """Runs a script outside the project, whose settings could redirect it. Returns its success and last output."""
        argv = ["sh", "-c", f"exec 2>&1\n{script}", "sh", *args]
        result = await commands.run(
            self.scope, commands.Command(argv=argv, cwd="/", timeout=timeout), _MAX_OUTPUT_BYTES
        )
        output = (result.streams[0].head + result.streams[0].tail).decode(errors="replace")
        return result.process.exit_code == 0, f"{output}\n{result.note or ''}".strip()

    async def load_record(self, agent_name: str) -> Given:
        try:
            return Given.model_validate_json(await self.read(_record_path(agent_name)) or b"{}")
        except ValueError:
            return Given()

    async def save_record(self, agent_name: str, given: Given) -> None:
        await self.write(_record_path(agent_name), given.model_dump_json().encode())


def _record_path(agent_name: str) -> str:
    return f".local/state/deskbox/agents/{agent_name}.json"
