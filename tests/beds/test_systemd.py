"""deploy/deskbox.service, under a real systemd."""

import json
import shlex
import subprocess
import sys

import pytest

from ..support import apparmor, vm
from ..support.beds import need_programs

UNIT = vm.CHECKOUT / "deploy/deskbox.service"


def test_systemd_has_no_complaint_about_the_unit(tmp_path):
    need_programs("systemd-analyze")
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace("/opt/deskbox", sys.prefix))
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / UNIT.name], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if UNIT.name in line]) == (0, [])


@pytest.fixture
def ubuntu(machine):
    """The machine with the AppArmor rules of Ubuntu 25.04."""
    apparmor.install(machine)
    with apparmor.restricted_bubblewrap(machine):
        yield machine
        machine.output(f"{apparmor.SET_UP} --uninstall deskbox")


@pytest.mark.timeout(900)
@pytest.mark.xdist_group("vm")
@pytest.mark.usefixtures("ubuntu")
def test_the_service_limits_its_boxes_gives_them_users_under_apparmor_and_stops_them_gently(machine):
    need_programs("curl")

    def call(route, **body):
        argv = ["curl", "-sS", "--fail-with-body", "--oauth2-bearer", "fig", "--json", json.dumps(body)]
        return json.loads(machine.output(f"{shlex.join(argv)} 127.0.0.1:8080/v1/boxes{route} || cat /var/tmp/log >&2"))

    # The machine has none of the usual targets, and no journal.
    machine.output(f"""
        echo deskbox:x:1001:1001::/home/deskbox:/bin/sh >> /etc/passwd; echo deskbox:x:1001: >> /etc/group
        echo deskbox:200000:65536 | tee -a /etc/subuid >> /etc/subgid
        install -d -o deskbox /home/deskbox
        mkdir -p /opt /etc/units/deskbox.service.d; ln -s {shlex.quote(sys.prefix)} /opt/deskbox
        printf 'MCP_AUTH_TOKEN=fig\\nDESKBOX_NETWORK=none\\n' > /etc/deskbox.env
        cd /etc/units; cp {shlex.quote(str(UNIT))} .; cp ../user-units/default.target sysinit.target
        printf '[Service]\\nStandardError=append:/var/tmp/log\\nTimeoutStartSec=400\\n' > deskbox.service.d/test.conf
        echo AppArmorProfile=session >> deskbox.service.d/test.conf; {apparmor.SET_UP} deskbox
        systemctl daemon-reload; systemctl start deskbox || {{ cat /var/tmp/log; exit 1; }}""")
    assert call("", name="web", limits={"memory_mb": 200})["enforced"]["memory_mb"] == "hard"
    limit = "cat /sys/fs/cgroup/system.slice/deskbox.service/deskbox-????????????/memory.max"
    assert machine.output(f"systemctl daemon-reload; {limit}") == str(200 << 20)

    server_label = "cat /proc/$(systemctl show -P MainPID deskbox)/attr/apparmor/current"
    assert machine.output(server_label) == "session (enforce)"
    owners = "touch a; chown 7:8 a; tar cf a.tar a; rm a; tar xf a.tar; stat -c %u:%g a; sudo -u nobody id -u"
    assert call("/web/shell/execute", cmd=owners)["stdout"].split() == ["7:8", "65534"]

    saving = "trap 'sleep 1; echo saved > work; exit' TERM; touch ready; sleep 600 & wait"
    call("/web/processes", cmd=saving)
    call("/web/shell/execute", cmd="until [ -e ready ]; do sleep 0.1; done")
    assert machine.output("systemctl stop deskbox; systemctl show -P Result deskbox") == "success"
    assert machine.output("find /home/deskbox/.deskbox/boxes -type f -name work -exec cat {} +") == "saved"
