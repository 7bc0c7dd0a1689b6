"""Templates: named sets of box settings, and the built-in ones."""

import hashlib
import json
import re
from typing import Annotated

from pydantic import Field, JsonValue

from ..base.errors import DeskboxError
from ..egress.policy import Mode
from .spec import (
    AllowRules,
    Environment,
    HostPorts,
    ImageName,
    Label,
    Limits,
    Seconds,
    StrictModel,
    SystemText,
    Volumes,
)

Commands = Annotated[list[Annotated[SystemText, Field(min_length=1, max_length=100_000)]], Field(max_length=100)]

LOCALLY_BUILT_IMAGES = ("deskbox-toolbox:latest", "deskbox-desktop:latest")
"""The images that `make docker-build` builds. They are never pulled from a registry."""


class Template(StrictModel):
    """Defaults for a box's spec. A field that the template also leaves out follows the server's settings."""

    description: Label = ""
    image: ImageName | None = None
    """Default: the runtime's."""
    snapshot: Label | None = None
    """The snapshot whose files the boxes start with. It replaces `image` and `setup`."""
    user: Label | None = None
    env: Environment = Field(default={}, max_length=1000)
    limits: Limits = Limits()
    network: Mode | None = None
    allow: AllowRules | None = None
    host_ports: HostPorts | None = None
    containers: bool = False
    """The boxes may make namespaces and run a container engine, whoever creates them."""
    volumes: Volumes = []
    runtime_options: dict[Label, JsonValue] = Field(default={}, max_length=100)
    """Runtime-specific options. A box's own options override these key by key."""
    setup: Commands = []
    """Commands that run once, in order, in a box whose files become the image of this template's boxes."""
    setup_timeout_seconds: Seconds = 1800
    """The timeout of each `setup` command."""
    start: Commands = []
    """Commands that run in the background each time a box starts."""

    def setup_key(self, image_id: str) -> str:
        """Returns a cache key that covers everything that could change the result of the setup."""
        inputs = json.dumps([image_id, self.setup, self.env, self.user], sort_keys=True)
        return hashlib.sha256(inputs.encode()).hexdigest()[:16]


BUILT_IN = {
    "base": Template(description="The runtime's default image."),
    "python": Template(description="Python, pip, git and a C compiler.", image="python:3.12"),
    "node": Template(description="Node.js, npm, git and a C compiler.", image="node:22"),
    "go": Template(description="Go, git and a C compiler.", image="golang:1"),
    "toolbox": Template(
        description="Python, Node.js, Go and cloud tools, for a user with sudo.", image=LOCALLY_BUILT_IMAGES[0]
    ),
    "desktop": Template(description="The toolbox with XFCE, Chromium, VS Code and adb.", image=LOCALLY_BUILT_IMAGES[1]),
}


def checked_name(name: str) -> str:
    # A template's name becomes part of an image's name.
    if not (re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", name) and len(name) <= 48):
        message = "A template's name is up to 48 small letters and digits, with single dots, - or _ between them."
        raise DeskboxError("invalid_request", message)
    return name
