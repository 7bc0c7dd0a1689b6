"""Which user a request to envd acts as, and how its paths are resolved."""

import base64
import dataclasses

from .....abilities.files.paths import Scope
from .....base.errors import DeskboxError
from .....box.box import Box

_MAX_NAME_CHARS = 256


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
