"""Helpers that call the browser routes."""

from .server import ok


def act(box, action, **fields):
    return ok(box.post("/browser/act", action=action, **fields))


def value(box, script):
    return ok(box.post("/browser/evaluate", js=script))["result"]
