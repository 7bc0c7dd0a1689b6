"""Helpers that call the template routes."""

from .server import ok

RANDOM = "od -An -N8 -tx8 /dev/urandom"


def define(server, name, **template):
    return ok(server.owner.put(f"/v1/templates/{name}", json=template))
