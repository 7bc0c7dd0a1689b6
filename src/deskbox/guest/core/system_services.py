"""The guest's half of systemctl: starting the enabled services with the box, and stopping all of them with it."""

from __future__ import annotations

import os

from ..shared.locations import SYSTEMCTL
from . import children, users


def run(verb: str, env: dict[str, str]) -> children.ProcessTree | None:
    """Starts `systemctl VERB` as root. A box in which that fails must still start and stop."""
    try:
        with open(os.devnull, "r+b", 0) as nowhere, users.ActingAs(users.ROOT):
            return children.spawn([SYSTEMCTL, verb], env, "/", [nowhere.fileno()] * 3)
    except OSError:
        return None
