"""The user's credentials for a registry, from wherever `docker login` keeps them."""

import asyncio
import dataclasses

from ..base.errors import DeskboxError
from .names import Name


@dataclasses.dataclass(frozen=True)
class Credentials:
    """A login for one registry."""

    username: str = ""
    password: str = dataclasses.field(default="", repr=False)
    identity_token: str = dataclasses.field(default="", repr=False)


async def credentials_for(name: Name) -> Credentials | None:
    return await asyncio.to_thread(_look_up, name.registry)


def _look_up(registry: str) -> Credentials | None:
    import docker.auth  # slow to import, and seldom needed
    import docker.errors

    try:
        entry = docker.auth.load_config().resolve_authconfig(registry) or {}
        login = {key.lower(): value for key, value in entry.items()}
    except (docker.errors.DockerException, ValueError, AttributeError) as error:
        message = f"Cannot read your Docker credentials ({error}). Fix ~/.docker/config.json, or run `docker login`."
        raise DeskboxError("pull_failed", message) from None
    if not (login.get("password") or login.get("identitytoken")):
        return None
    return Credentials(login.get("username") or "", login.get("password") or "", login.get("identitytoken") or "")
