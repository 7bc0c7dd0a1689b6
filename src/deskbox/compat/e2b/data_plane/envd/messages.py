"""envd's requests: their messages, the user that they act as, and how their paths are resolved."""

import base64
import dataclasses
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from .....abilities.files.paths import Scope
from .....abilities.shell.processes import Size
from .....api.routing.context import parse_json
from .....base.errors import DeskboxError
from .....box.box import Box
from .....state.spec import Environment, Label, SystemText

Reply = dict[str, Any]

_MAX_NAME_CHARS = 256


def _from_base64(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("give base64 text")
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


_Bytes = Annotated[bytes, BeforeValidator(_from_base64)]


class Message(BaseModel):
    """The base of request messages. As in protobuf, an unknown field is ignored."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, defer_build=True)

    @classmethod
    def parse(cls, data: bytes) -> Self:
        return parse_json(cls, data, "The message")


class Config(Message):
    cmd: Annotated[SystemText, Field(min_length=1)]
    args: list[SystemText] = []
    envs: Environment = {}
    cwd: SystemText | None = None


class Pty(Message):
    size: Size


class Start(Message):
    process: Config
    pty: Pty | None = None
    tag: Label | None = None
    stdin: bool = True
    """Clients from before this field count on an open input."""


class Selector(Message):
    pid: Annotated[int, Field(ge=0, lt=1 << 32)] | None = None
    tag: Label | None = None


class ProcessRequest(Message):
    process: Selector


class Update(ProcessRequest):
    pty: Pty | None = None


class SendSignal(ProcessRequest):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL", 15, 9]


class Input(Message):
    stdin: _Bytes = b""
    pty: _Bytes = b""


class InputEvent(Message):
    input: Input


class SendInput(ProcessRequest, InputEvent):
    pass


class StreamInput(Message):
    start: ProcessRequest | None = None
    data: InputEvent | None = None


class PathRequest(Message):
    path: SystemText = ""


class Move(Message):
    source: Annotated[SystemText, Field(min_length=1)]
    destination: Annotated[SystemText, Field(min_length=1)]


class ListDir(PathRequest):
    depth: Annotated[int, Field(ge=0)] = 1


class Watch(PathRequest):
    recursive: bool = False
    include_entry: bool = False


class WatcherRequest(Message):
    watcher_id: Annotated[SystemText, Field(max_length=8192)]


def user_in(authorization: str) -> str | None:
    """Returns the user that a Basic Authorization header names. It only selects the user, and is not a credential."""
    scheme, _, encoded = authorization.partition(" ")
    try:
        return base64.b64decode(encoded, validate=True).decode().partition(":")[0] if scheme == "Basic" else None
    except ValueError:
        raise DeskboxError("invalid_request", "The Authorization header must be the base64 of `USER:`.") from None


async def scope_of(box: Box, user: str | None) -> Scope:
    """Returns the user's file scope, in which relative paths and commands start in the user's home."""
    if user and (len(user) > _MAX_NAME_CHARS or not user.isprintable()):
        raise DeskboxError("invalid_request", "That is not a user's name.")
    scope = await Scope.of(box, user=None if user == box.record.user else user)
    return dataclasses.replace(scope, workspace=await scope.home())


def from_home(path: str) -> str:
    """Makes a path that starts with `~` relative, since a scope would take `~` for an ordinary name."""
    if "\0" in path:
        raise DeskboxError("invalid_request", "A path cannot hold a NUL character.")
    return f".{path[1:]}" if path in ("", "~") or path.startswith("~/") else path
