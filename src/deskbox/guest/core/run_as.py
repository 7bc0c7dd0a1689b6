"""Requests that name a user, and are carried out with that user's rights."""

from __future__ import annotations

import os

from ..shared.protocol import Refusal
from . import users
from .paths import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Generator

    from .connection import Call, Fields, Handler


async def answer(handler: Handler, call: Call) -> Fields:
    call.visitor = _other_user(call.args["user"])
    return await (_Visit(call.visitor, handler(call)) if call.visitor else handler(call))


async def home(call: Call) -> Fields:
    """None for the box's own user, whose home the server was told at the start."""
    return {"home": printable(call.visitor.home) if call.visitor else None}


def _other_user(name: str) -> users.User | None:
    """None if it is the box's own. It is looked up each time, as accounts come and go."""
    try:
        user = users.find(name)
    except Refusal:
        if name == _own_name():
            return None
        raise
    if user.uid == os.getuid() and (":" not in name or user.gid == os.getgid()):
        return None
    try:
        if users.are_several:
            with users.ActingAs(user):
                return user
    except OSError:
        pass
    raise Refusal("one_user", _own_name())


def _own_name() -> str:
    if users.are_several:
        return users.current().name
    import pwd  # this is the host's own interpreter, and /etc/passwd may not list its users

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


class _Visit:
    """The guest is that user during each step of the work, and itself again whenever the work waits."""

    def __init__(self, user: users.User, work: Awaitable[Fields]) -> None:
        self._user, self._steps = user, work.__await__()

    def __await__(self) -> Generator[None, None, Fields]:
        interruption: BaseException | None = None
        while True:
            try:
                with users.ActingAs(self._user):
                    self._steps.throw(interruption) if interruption else self._steps.send(None)
            except StopIteration as end:
                result: Fields = end.value
                return result
            try:
                interruption = None
                yield
            except BaseException as error:
                interruption = error
