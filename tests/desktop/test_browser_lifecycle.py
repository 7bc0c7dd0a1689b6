"""Starting and stopping the browser, and its profile."""

import signal
import subprocess
from pathlib import Path

import pytest

from ..support import site
from ..support.beds import DEADLINE, eventually, need_programs
from ..support.browser import act, value
from ..support.processes import cgroups_by_process, children_with_argument
from ..support.server import ok, refused
from ..support.site import HOME

pytestmark = pytest.mark.xdist_group("browser")


def test_the_profile_survives_a_stop_a_stale_lock_and_a_crash_of_the_server(new_server):
    need_programs("chromium")
    server = new_server("--browser-masking").start()
    box = site.serve_in(server.create())
    act(box, "navigate", url=f"{HOME}/remember")
    assert value(box, "[navigator.webdriver, /Headless/.test(navigator.userAgent), Notification.permission]") == [
        False,
        False,
        "default",
    ]
    ok(box.post("/stop"))
    ok(box.post("/start"))
    profile = "/root/.config/deskbox/browser"
    holder = box.start(f"ln -s $(hostname)-$$ {profile}/SingletonLock; echo up; sleep 600; true")
    assert "Another browser" in refused(box.post("/browser/start"), 502, "service_failed")
    box.output(f"kill {holder['pid']}; ln -sfn oldbox-4242 {profile}/SingletonLock")
    act(site.serve_in(box), "navigate", url=f"{HOME}/cookies")
    server.stop(signal.SIGKILL)
    server.start()
    assert ok(box.get("/browser/text"))["text"] == "cookies: who=ana"


def test_login_hands_the_browser_to_a_person_and_keeps_what_they_did(new_server):
    need_programs("chromium", "Xvnc", "xfwm4")
    server = new_server().start()
    box = site.serve_in(server.default)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*server.program, "login", "--print", f"{HOME}/remember"], env=server.env, text=True, **pipes
    ) as login:
        assert "/boxes/default/desktop" in login.stdout.readline()
        refused(server.agent.post("/v1/browser/navigate", json={"url": HOME}), 409, "person_in_control")
        eventually(lambda: "Chromium" in box.get("/desktop/windows").text)
        assert "saved" in login.communicate("\n", DEADLINE)[1]
    ok(server.agent.post("/v1/browser/navigate", json={"url": f"{HOME}/cookies"}))
    assert ok(box.get("/browser/text"))["text"] == "cookies: who=ana"


def test_a_killed_browsers_leftovers_do_not_lock_its_profile(box):
    need_programs("chromium")
    wrapper = f'#!/bin/sh\nsleep 600 &\necho $$ > /tmp/pid\nexec {box.output("command -v chromium")} "$@"\n'
    box.upload("wrapper", wrapper.encode())
    box.output("install -D wrapper ~/.local/bin/chromium")
    ok(box.post("/browser/start"))
    box.output("kill -9 $(cat /tmp/pid)")
    eventually(lambda: not any(each["exit_code"] is None for each in box.processes()))
    act(box, "navigate", url="data:text/html,<title>back</title>")
    assert value(box, "document.title") == "back"


def test_the_browsers_worker_has_no_capability_and_can_gain_none(box):
    ok(box.get("/browser/tabs"))
    drivers = children_with_argument(box.server.process.pid, "run-driver", recursive=True)
    statuses = "".join(Path(f"/proc/{each.pid}/status").read_text() for each in (drivers[0], drivers[0].parent()))
    assert {int(line.split()[1], 16) for line in statuses.splitlines() if line.startswith("Cap")} == {0}


def test_the_browsers_worker_counts_against_its_box_and_is_not_frozen_with_it(box, cgroups):
    ok(box.get("/browser/tabs"))
    drivers = children_with_argument(box.server.process.pid, "run-driver", recursive=True)
    (ours,) = (text for text in cgroups_by_process(drivers).values() if box.id in text)
    assert not [line for line in ours.splitlines() if box.id in line and ("freezer" in line or line.endswith("/box"))]
