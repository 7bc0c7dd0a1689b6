"""Browser and desktop actions in the timeline."""

# ruff: noqa: F811

import json
import re

import pytest
from websockets.sync.client import connect

from ..support.beds import need_programs
from ..support.desktops import Desktop, need_desktop
from ..support.server import ok
from ..support.timeline import (
    SECRET,
    AutoSnapshotBox,
    as_agent,
    server,  # noqa: F401
    summaries,
)

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("timeline")]


def test_browser_and_desktop_actions_are_recorded_without_typed_text(server):
    need_programs("chromium")
    need_desktop()
    automatic = AutoSnapshotBox(server)
    box = automatic.box
    with automatic.expect_snapshot_before("browser"):
        ok(as_agent(box, "/browser/act", action="navigate", url="data:text/html,<input type=password>"))
    ok(as_agent(box, "/browser/act", action="fill", selector="input", text=SECRET))
    ok(as_agent(box, "/browser/act", action="press", text="Ctrl+A h Shift+U n Enter"))
    headers = {"Authorization": f"Bearer {server.owner_token}"}
    view = connect(f"ws{server.url[4:]}{box.path}/browser/view", additional_headers=headers, proxy=None, max_queue=None)
    with view, automatic.expect_snapshot_before("browser"):
        view.send(json.dumps({"type": "text", "text": SECRET}))
    with automatic.expect_snapshot_before("browser"):
        ok(as_agent(box, "/cdp/json/new", "PUT"))
    with Desktop(box).viewer(server.owner_token) as viewer, automatic.expect_snapshot_before("desktop"):
        for character in "ab":
            viewer.key(character)
        viewer.look()
    with automatic.expect_snapshot_before("desktop"):
        ok(as_agent(box, "/desktop/click", x=600, y=500))
    ok(as_agent(box, "/desktop/type", text=SECRET))
    ok(as_agent(box, "/desktop/keys", keys=["h", "u", "Escape"]))
    ok(as_agent(box, "/desktop/clipboard", "PUT", text=SECRET))
    told = [
        re.sub(r" (page=|window=|in ).*", "", line) for line in summaries(box, kind=["browser", "desktop", "command"])
    ]
    assert told == [
        "agent: went to data:text/html,<input type=password>",
        "agent: fill selector=input",
        "agent: press keys=Ctrl+A, …, Enter",
        "person: used the mouse or keyboard",
        "agent: drove the browser by CDP",
        "person: used the mouse or keyboard",
        "agent: click x=600 y=500 button=left",
        "agent: typed",
        "agent: press keys=…, Escape",
        "agent: set the clipboard",
    ]
    ok(box.request("DELETE"))
