"""Typing on a terminal that is passed through to a box."""

import contextlib

from tests.support.person import Pty

from .measuring import Figure, medians, milliseconds

_MAX_ADDED = 0.005
# The program echoes each key itself, as an editor or an agent does.
_ECHO = "stty raw -echo; echo up; exec cat"


def _press_on(terminal):
    def press():
        terminal.received = b""
        terminal.type(b"x")
        terminal.expect(b"x")

    terminal.expect(b"up")
    return press


def keystroke(server):
    with (
        contextlib.closing(Pty([*server.program, "exec", "-it", "default", _ECHO], server.env)) as in_box,
        contextlib.closing(Pty(["sh", "-c", _ECHO], server.env)) as bare,
    ):
        ours, theirs = medians(1000, _press_on(in_box), _press_on(bare))
    yield Figure(
        "a key to its echo in `exec -it`, against a bare pseudo-terminal",
        milliseconds(ours),
        milliseconds(theirs),
        f"{milliseconds(ours - theirs)} more",
        f"under {_MAX_ADDED * 1000:g} ms more",
        ours - theirs < _MAX_ADDED,
    )
    for terminal in server.owner.get("/v1/terminals").json()["terminals"]:
        if terminal["command"] == _ECHO:
            server.owner.delete(f"/v1/terminals/{terminal['name']}")
