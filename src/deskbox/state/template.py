"""A template: a name for a kind of box."""

import hashlib
import json
import re
from typing import Annotated

from pydantic import Field, JsonValue

from ..base.errors import DeskboxError
from ..egress.policy import Mode
from .spec import AllowRules, Environment, HostPorts, ImageName, Label, Limits, Seconds, Strict, SystemText, Volumes

Commands = Annotated[list[Annotated[SystemText, Field(min_length=1, max_length=100_000)]], Field(max_length=100)]

BUILT_HERE = ("deskbox-toolbox:latest", "deskbox-desktop:latest")
"""Images that `make docker-build` makes, and that no registry is asked for."""


class Template(Strict):
    """What a box leaves out comes from its template, and what that leaves out from the server's settings."""

    description: Label = ""
    image: ImageName | None = None
    """Default: the runtime's."""
    snapshot: Label | None = None
    """Its boxes start with these files. It takes the place of `image` and `setup`."""
    user: Label | None = None
    env: Environment = Field(default={}, max_length=1000)
    limits: Limits = Limits()
    network: Mode | None = None
    allow: AllowRules | None = None
    host_ports: HostPorts | None = None
    volumes: Volumes = []
    runtime_options: dict[Label, JsonValue] = Field(default={}, max_length=100)
    """What only the runtime knows of. A box's own replace these one by one."""
    setup: Commands = []
    """Run once, in order, in a box whose files then become the image of all boxes from this template."""
    setup_timeout_seconds: Seconds = 1800
    """For each of those commands."""
    start: Commands = []
    """Run in the background at each start of a box."""

    def setup_key(self, image_id: str) -> str:
        """It changes with whatever could change the outcome of the set-up."""
        return hashlib.sha256(
            json.dumps([image_id, self.setup, self.env, self.user], sort_keys=True).encode()
        ).hexdigest()[:16]


BUILT_IN = {
    "base": Template(description="The runtime's default image."),
    "python": Template(description="Python, pip, git and a C compiler.", image="python:3.12"),
    "node": Template(description="Node.js, npm, git and a C compiler.", image="node:22"),
    "go": Template(description="Go, git and a C compiler.", image="golang:1"),
    "toolbox": Template(description="Python, Node.js, Go and cloud tools, for a user with sudo.", image=BUILT_HERE[0]),
    "desktop": Template(description="The toolbox with XFCE, Chromium, VS Code and adb.", image=BUILT_HERE[1]),
}


def checked_name(name: str) -> str:
    # It becomes part of an image's name.
    if not (re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", name) and len(name) <= 48):
        message = "A template's name is up to 48 small letters and digits, with single dots, - or _ between them."
        raise DeskboxError("invalid_request", message)
    return name
