"""Running a request with the rights of the user that it names."""

from __future__ import annotations

import os

from ..shared.protocol import GuestError
from . import users

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Generator
    from typing import Any


def find_other_user(name: str) -> users.User | None:
    """Returns the named user, or None for the box's own. Nothing is cached, because accounts come and go."""
    try:
        user = users.find(name)
    except GuestError:
        if name == _own_name():
            return None
        raise
    if user.uid == os.getuid() and (":" not in name or user.gid == os.getgid()):
        return None
    try:
        if users.can_switch:
            with users.ActingAs(user):
                return user
    except OSError:
        pass
    raise GuestError("one_user", _own_name())


def _own_name() -> str:
    if users.can_switch:
        return users.current().name
    import pwd  # this is the host's own interpreter, and /etc/passwd may not list its users

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


class RunAs:
    """Awaits `work`, acting as `user` during each of its steps and as the box's user whenever it waits."""

    def __init__(self, user: users.User, work: Awaitable[dict[str, Any]]) -> None:
        self._user, self._steps = user, work.__await__()

    def __await__(self) -> Generator[None, None, dict[str, Any]]:
        interruption: BaseException | None = None
        while True:
            try:
                with users.ActingAs(self._user):
                    self._steps.throw(interruption) if interruption else self._steps.send(None)
            except StopIteration as end:
                result: dict[str, Any] = end.value
                return result
            try:
                interruption = None
                yield
            except BaseException as error:
                interruption = error
