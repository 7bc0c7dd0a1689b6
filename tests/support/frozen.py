"""Keeping a box frozen for longer than the timeouts of the calls that are under way in it."""

from .server import ok

TIMEOUT = 8
"""Ample for the little that such a call does while its box runs."""


def outlast_timeout(server):
    """Returns once a TIMEOUT that began after all others has run out, in a box that is not frozen."""
    witness = server.create()
    assert witness.run("sleep 600", timeout=TIMEOUT + 1)["timed_out"]
    ok(witness.request("DELETE"))


def pause_past_timeout(box):
    ok(box.post("/pause"))
    outlast_timeout(box.server)
    ok(box.post("/resume"))
