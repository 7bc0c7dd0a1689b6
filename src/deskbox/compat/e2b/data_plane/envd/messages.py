"""envd's request messages. As in protobuf, an unknown field is ignored."""

import base64
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from .....abilities.shell.processes import Size
from .....api.routing.context import parse_json
from .....state.spec import Environment, Label, SystemText

Reply = dict[str, Any]


def _from_base64(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("give base64 text")
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


_Bytes = Annotated[bytes, BeforeValidator(_from_base64)]


class Message(BaseModel):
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
