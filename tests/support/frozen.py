"""Keeping a box frozen for longer than the timeouts of the calls that are under way in it."""

from .server import ok

TIMEOUT = 8
"""Ample for the little that such a call does while its box runs."""


def outlast_timeout(witness):
    """Returns once a TIMEOUT that began after all others has run out, in a box that is not frozen."""
    assert witness.run("sleep 600", timeout=TIMEOUT + 1)["timed_out"]


def pause_past_timeout(box):
    witness = box.server.create(image=box.info["image"])
    ok(box.post("/pause"))
    outlast_timeout(witness)
    ok(box.post("/resume"))
    ok(witness.request("DELETE"))
