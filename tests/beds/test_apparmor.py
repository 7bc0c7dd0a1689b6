"""scripts/install-apparmor and the runtime under Ubuntu's AppArmor rules, in the emulated machine.

A whole server runs under those rules in test_systemd.py.
"""

import shlex
import sys

import pytest

from deskbox.runtimes import kit

from ..support import apparmor, vm
from ..support.apparmor import SET_UP

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("vm")]

WRAPPER, PROFILE = "/etc/deskbox/userns", "/etc/apparmor.d/deskbox-userns"
LABEL = "cat /proc/self/attr/apparmor/current"
# What a server does before its banner, without the minute that the rest of it takes to load here.
PROBE = """
import asyncio, pathlib, tempfile
from deskbox.base.errors import DeskboxError
from deskbox.base.home import Home
from deskbox.runtimes.namespaces import ids, launcher_client, sandbox
home = Home(pathlib.Path(tempfile.mkdtemp()))
home.create()
launcher = launcher_client.Launcher(home, ids.available_ids())
launcher.start()
try:
    asyncio.run(sandbox.probe(launcher, "/usr/bin/bwrap", pathlib.Path("/var/tmp/kit"), home.run / "probe"))
    print("works")
except DeskboxError as error:
    print(error)
"""
BROWSER_WORKER = """
import subprocess
from deskbox.abilities.browser.worker_sandbox import bubblewrap
subprocess.run([*bubblewrap(), "--ro-bind", "/", "/", "sh", "-c", "echo runs; unshare --user true || echo confined"])
"""


def as_user(uid, command):
    return f"setpriv --reuid {uid} --regid {uid} --clear-groups sh -c {shlex.quote(command)}"


def in_session(command):
    return as_user(vm.USER_ID, f"{apparmor.ENTER_SESSION}; exec env {command}")


def test_the_profile_lets_one_user_run_boxes_and_loosens_nothing_else(machine, tmp_path):
    probe = shlex.join([sys.executable, "-c", PROBE])
    machine.copy_in(kit.from_own_interpreter(tmp_path), "/var/tmp/kit")
    apparmor.install(machine)
    assert machine.output(f"{SET_UP} user") == ""  # as on Debian

    # Ubuntu 24.04
    assert "scripts/install-apparmor" in machine.output(in_session(probe))
    set_up = shlex.join(["unshare", "--mount", "sh", "-ec", f"{apparmor.SHOW_SYSCTL}; {SET_UP} user"])
    assert "It lets user run boxes" in machine.output(set_up)
    assert machine.output(set_up) == ""
    assert machine.output(in_session(shlex.join([sys.executable, "-c", BROWSER_WORKER]))) == "runs\nconfined"

    # Ubuntu 25.04 and later, which restrict root's bubblewrap too
    with apparmor.restricted_bubblewrap(machine):
        assert machine.output(in_session(probe)) == "works"
        assert "unpriv_bwrap" in machine.output(in_session(f"bwrap --bind / / {LABEL}"))
        for uid, attempt in ((2000, f"{WRAPPER} true"), (vm.USER_ID, f"echo >> {WRAPPER} || rm -f {WRAPPER}")):
            assert "Permission denied" in machine.run(as_user(uid, attempt)).stderr

        machine.output(f"{apparmor.PARSER} --remove {PROFILE}; echo >> {WRAPPER}")
        assert "root is denied its capabilities" in machine.output(probe)
        machine.output(f"{SET_UP} root")
        assert machine.output(in_session(f"{WRAPPER} {LABEL}")) == "deskbox-userns (unconfined)"

    machine.output(f"{SET_UP} --uninstall user")
    assert machine.run(as_user(vm.USER_ID, WRAPPER)).returncode
    machine.output(f"{WRAPPER}; {SET_UP} --uninstall root")
    assert "deskbox" not in machine.output("ls /etc/apparmor.d; cat /sys/kernel/security/apparmor/profiles")
    assert machine.run("test -e /etc/deskbox").returncode
