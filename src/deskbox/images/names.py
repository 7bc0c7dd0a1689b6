"""Image names, parsed as Docker parses them."""

import dataclasses
import ipaddress
import re
from typing import Self

from ..base.errors import DeskboxError

HOST_IMAGE = "host"
HUB = "docker.io"
LOCAL = "localhost"
"""The registry name of images that were built here, and are never pulled."""

_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    r"(?:(?P<registry>(?:localhost|[a-zA-Z0-9][a-zA-Z0-9-]*(?:\.[a-zA-Z0-9-]+)+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
    r"|[a-zA-Z0-9][a-zA-Z0-9-]*:\d{1,5})/)?"
    rf"(?P<path>{_COMPONENT}(?:/{_COMPONENT})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)
_ID = re.compile(r"(?:sha256:)?[0-9a-f]{12,64}")


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def canonical_name(text: str) -> str:
    """Returns the canonical spelling of an image's name, which is the short one that `docker images` shows."""
    text = text.strip()
    return text if text == HOST_IMAGE or is_id(text) else str(Name.parse(text))


@dataclasses.dataclass(frozen=True)
class Name:
    """A parsed image reference. It has either a tag or a digest."""

    registry: str
    path: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _NAME.fullmatch(text) if len(text) <= 400 else None
        if not match or text == HOST_IMAGE or is_id(text):
            message = f"{text[:100]!r} is not an image's name. Write it like python:3.12 or example.com/team/tool:1."
            raise DeskboxError("invalid_request", message)
        registry = (match["registry"] or HUB).lower()
        registry = HUB if registry == f"index.{HUB}" else registry
        path = f"library/{match['path']}" if registry == HUB and "/" not in match["path"] else match["path"]
        return cls(registry, path, None if match["digest"] else match["tag"] or "latest", match["digest"])

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.path}"

    @property
    def full_name(self) -> str:
        return self.repository + (f"@{self.digest}" if self.digest else f":{self.tag}")

    @property
    def is_on_loopback(self) -> bool:
        host = re.sub(r":\d+$", "", self.registry).strip("[]")
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    def __str__(self) -> str:
        short = self.full_name.removeprefix(f"{HUB}/") if self.registry == HUB else self.full_name
        first = self.path.partition("/")[0]
        if self.registry == HUB and ("." in first or first == LOCAL):  # it would read as another registry
            return self.full_name
        return short.removeprefix("library/") if self.registry == HUB and self.path.count("/") == 1 else short
