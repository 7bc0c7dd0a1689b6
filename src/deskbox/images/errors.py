"""Turning a registry's error into a message with a next step."""

import re

from ..base.errors import DeskboxError
from ..transport import sanitize
from .names import Name

_REFUSED = re.compile(r"unauthorized|denied|authentication required|no basic auth|invalid username|forbidden", re.I)
_MISSING = re.compile(r"manifest unknown|name unknown|not found|not known|\b404\b", re.I)
_OTHER_PLATFORM = re.compile(r"no matching manifest|no image found in", re.I)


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
