"""What pulling needs besides the transfer: the user's `docker login`, and a next step for a registry's error."""

import dataclasses
import re

from ..base.errors import DeskboxError
from ..transport import sanitize
from .names import Name

_REFUSED = re.compile(r"unauthorized|denied|authentication required|no basic auth|invalid username|forbidden", re.I)
_MISSING = re.compile(r"manifest unknown|name unknown|not found|not known|\b404\b", re.I)
_OTHER_PLATFORM = re.compile(r"no matching manifest|no image found in", re.I)


@dataclasses.dataclass(frozen=True)
class Credentials:
    username: str = ""
    password: str = dataclasses.field(default="", repr=False)
    identity_token: str = dataclasses.field(default="", repr=False)


def credentials_for(registry: str) -> Credentials | None:
    """Looks up the user's login. It blocks, as it may run a credential helper."""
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


def pull_failure(name: Name, detail: str, *, anonymous: bool) -> DeskboxError:
    detail = sanitize(detail.strip()[-400:])
    if _OTHER_PLATFORM.search(detail):
        return DeskboxError("image_not_found", f"{name} is not built for this kind of processor. Choose another image.")
    if "toomanyrequests" in detail:
        return DeskboxError("pull_failed", f"{name.registry} limits pulls ({detail}). Wait, or run `docker login`.")
    if _REFUSED.search(detail):
        advice = "ask the owner to pull it" if anonymous else f"run `docker login {name.registry}`"
        message = f"{name.registry} refused {name} ({detail}). Check the name; if the image is private, {advice}."
        return DeskboxError("image_not_found", message)
    if _MISSING.search(detail) and "dial tcp" not in detail:
        return DeskboxError("image_not_found", f"{name.registry} has no image {name}. Check its name and tag.")
    message = f"Cannot pull {name} ({detail}). Check the network, or load it with `deskbox image import`."
    return DeskboxError("pull_failed", message)
