"""systemctl, service and journalctl in a box, with units and init scripts that the box wrote."""

from ..support.beds import eventually, need
from ..support.server import ok
from ..support.services import answer, write_unit
from ..support.snapshots import changes

# It takes a while to save, which it does only on SIGTERM.
SAVER = "ExecStart=/bin/sh -c 'trap \"sleep 0.2; echo %N >> /saved; exit\" TERM; touch /run/%N; sleep 600 & wait'"
UNTIL_READY = "ExecStartPost=/bin/sh -c 'until [ -e /run/%N ]; do sleep 0.01; done; echo %N >> /started'"
SCRIPT = """#!/bin/sh
case $1 in
    start) [ -e /broken ] && echo no such setting || { setsid sleep 601 & echo $! > /run/old.pid; } ;;
    stop) ;;
    status) kill -0 "$(cat /run/old.pid)" || exit 3 ;;
    *) echo "did $*" ;;
esac
"""


def test_a_unit_runs_with_its_settings_and_reports_as_under_systemd(box):
    assert changes(box) == {}
    box.output("printf '# note\\nFILE=\"from a file\"\\n' > /etc/app.env")
    write_unit(
        box,
        "app",
        *('Environment="WORDS=a b" ONE=1', "EnvironmentFile=/etc/app.env", "EnvironmentFile=-/absent"),
        *("WorkingDirectory=/tmp", "RuntimeDirectory=app", "ExecStartPre=-/bin/false"),
        'ExecStartPre=printf "<%%s>" $WORDS \\\n  ${WORDS} ${FILE} ${CALLER} ${RUNTIME_DIRECTORY} %n',
        *("ExecStartPre=pwd", "ExecStart=sleep 600", "ExecReload=/bin/echo reloaded $MAINPID"),
    )
    assert answer(box, "systemctl daemon-reload && systemctl is-active app") == (3, "inactive")
    assert answer(box, "CALLER=leak systemctl start app.service && systemctl start app") == (0, "")
    pid = box.output("pgrep -xf 'sleep 600'")
    assert box.output("systemctl show -p MainPID --value app") == pid
    code, status = answer(box, "systemctl reload app && service app status")
    assert (code, "Active: active (running)" in status, f"reloaded {pid}" in status) == (0, True, True)
    log = answer(box, "journalctl -u app --no-pager")[1]
    assert "/var/log/deskbox/app.log" in log
    assert "<a><b><a b><from a file><></run/app><app.service>/tmp" in log
    assert box.output("systemctl list-units --no-legend 'ap*'") == "app.service loaded active running app"
    assert box.output("systemctl restart app; pgrep -xf 'sleep 600'") != pid
    assert answer(box, "systemctl stop app && ! pgrep -x sleep && systemctl -q is-active app") == (3, "")
    assert [answer(box, f"systemctl {verb} app")[0] for verb in ("status", "stop", "reload")] == [3, 0, 1]


def test_what_cannot_be_done_is_said_in_one_line(box):
    write_unit(box, "typo", "ExecStart=/usr/bin/absent")
    write_unit(box, "ghost", "User=ghost", "ExecStart=/bin/true")
    write_unit(box, "needy", "Requires=absent.service", "ExecStart=/bin/true")
    write_unit(box, "quote", "ExecStart=/bin/echo 'a")
    for command, code, words in (
        ("systemctl start absent", 5, "write /etc/systemd/system/absent.service"),
        ("systemctl status absent", 4, "not found"),
        ("systemctl enable absent", 1, "not found"),
        ("systemctl start typo", 1, "cannot run /usr/bin/absent: No such file"),
        ("systemctl is-failed typo", 0, "failed"),
        ("systemctl start ghost", 1, "no user 'ghost'"),
        ("systemctl start needy", 1, "requires absent.service"),
        ("systemctl start quote", 1, "no closing quotation"),
        ("systemctl start ../../bin/sh", 1, "not a service's name"),
        ("systemctl enable --now app.timer", 1, "no timer units"),
        ("systemctl --user start app", 1, "with User="),
        ("service docker start", 1, "`containers`"),
        ("systemctl reboot", 1, "does start, stop"),
        ("systemctl start", 1, "name a service"),
        ("service typo", 1, "service NAME start"),
    ):
        got, text = answer(box, command)
        assert (got, words in text, "\n" in text) == (code, True, False), (command, text)


def test_a_service_outlives_a_command_that_times_out_and_holds_none_of_its_output(box):
    write_unit(box, "app", "ExecStart=sleep 600")
    assert box.output("systemctl start app 2>&1 3>&1 | cat; systemctl stop app; echo closed") == "closed"
    process = box.start("systemctl start app; echo started; sleep 601")
    assert ok(box.request("DELETE", f"/processes/{process['id']}"))["cancelled"]
    write_unit(box, "slow", "ExecStartPre=/bin/sh -c 'until [ -e /go ]; do sleep 0.02; done'", "ExecStart=sleep 602")
    assert box.run("systemctl start slow", timeout=1)["timed_out"]
    assert box.output("systemctl is-active app slow") == "active\nactivating"
    stop_meanwhile = "until systemctl is-active slow | grep -q activating; do :; done; systemctl stop slow"
    code, text = answer(box, f"systemctl stop slow; ({stop_meanwhile}) & systemctl start slow")
    assert (code, "stopped while it started" in text) == (1, True)
    assert box.output("touch /go; systemctl start slow; pgrep -a sleep | grep -o '60.$' | sort") == "600\n602"


def test_enabled_services_start_with_the_box_and_all_save_when_it_stops(box):
    write_unit(box, "db", SAVER, "ExecStartPre=sleep 0.2", UNTIL_READY)
    write_unit(box, "app", SAVER.replace("0.2", "0.5"), UNTIL_READY, "After=network.target db.service")
    write_unit(box, "once", "ExecStart=sleep 600")
    box.output("mkdir -p /etc/tmpfiles.d; echo 'd /run/sockets 0750 root - -' > /etc/tmpfiles.d/app.conf")
    assert answer(box, "systemctl is-enabled app") == (1, "disabled")
    box.output("systemctl enable --now db app once && systemctl disable once && rm /started")
    ok(box.post("/stop"))
    ok(box.post("/start"))
    assert box.output("cat /saved /started; stat -c %a /run/sockets").split() == ["app", "db", "db", "app", "750"]
    assert box.output("systemctl is-active app once; systemctl is-enabled app") == "active\ninactive\nenabled"
    assert answer(box, "systemctl disable --now app; systemctl is-active app") == (3, "inactive")


def test_a_service_is_restarted_as_its_unit_says_but_not_for_ever(box):
    write_unit(box, "app", "ExecStart=sleep 600", "Restart=on-failure")
    write_unit(box, "crash", "ExecStart=/bin/sh -c 'echo ran >> /runs; exit 7'", "Restart=always", "RestartSec=10ms")
    first = box.output("systemctl start app crash; pid=$(systemctl show -P MainPID app); kill -9 $pid; echo $pid")
    eventually(lambda: box.run("pgrep -xf 'sleep 600'")["stdout"].strip() not in ("", first))
    eventually(lambda: box.succeeds("systemctl is-failed crash"))
    assert "exited with status 7, and was restarted too often" in answer(box, "systemctl status crash")[1]
    assert box.output("wc -l < /runs") == "5"


def test_start_waits_for_each_type_of_service_and_stop_leaves_nothing(box):
    ready = "import os, socket, time; time.sleep(0.2); open('/ready', 'w'); s = socket.socket(1, 2)\n"
    box.upload("/notify.py", f"{ready}s.sendto(b'READY=1', os.environ['NOTIFY_SOCKET']); time.sleep(600)".encode())
    write_unit(box, "notify", "Type=notify", "ExecStart=/usr/bin/python3 /notify.py")
    write_unit(box, "once", "Type=oneshot", "ExecStart=sleep 0.1", "ExecStart=touch /once")
    write_unit(box, "bad", "Type=oneshot", "ExecStart=/bin/sh -c 'echo the reason; exit 2'")
    daemon = "ExecStart=/bin/sh -c 'trap \"\" TERM; setsid sleep 600 & echo $! > /run/%i.pid'"
    write_unit(box, "fork@", "Type=forking", "PIDFile=/run/%i.pid", daemon, "TimeoutStopSec=100ms")
    box.output("systemctl start notify && test -e /ready && systemctl start once && test -e /once")
    code, text = answer(box, "systemctl start bad")
    assert (code, "exited with status 2" in text, text.endswith("\nthe reason")) == (1, True, True)
    box.output("systemctl start fork@a && test $(systemctl show -P MainPID fork@a) = $(cat /run/a.pid)")
    box.output("systemctl stop fork@a notify && ! pgrep -x 'sleep|python3'")


def test_an_init_script_is_checked_after_it_starts_and_the_machines_package_is_set_up_first(box):
    box.upload("/old", SCRIPT.encode())
    set_up = b'#!/bin/sh\necho "$*" >> /asked; install -D /old /etc/init.d/old\n'
    box.upload("/set-up", set_up)
    box.output("install /set-up /usr/local/sbin/deskbox-set-up; touch /broken")
    code, text = answer(box, "service old start")
    assert (code, text.endswith("no such setting"), box.output("cat /asked")) == (1, True, "--service old")
    assert box.output("rm /broken; service old start && service --status-all | grep old") == "[ + ]  old"
    assert box.output("service old configtest now") == "did configtest now"
    assert answer(box, "service old stop && ! pgrep -x sleep && systemctl is-active old") == (3, "inactive")


def test_apt_starts_and_enables_the_service_of_a_new_package_and_no_other(box):
    has_apt = "test -w /usr/bin -a -x /usr/bin/dpkg-deb && sudo -u nobody true"
    need(box.succeeds(has_apt), "a Debian machine and subordinate ids, for apt in the host image")
    files = {
        "DEBIAN/control": "Package: app\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: test\n",
        "DEBIAN/postinst": "#!/bin/sh\ndeb-systemd-helper enable app.service\n",
        "usr/lib/systemd/system/app.service": "[Service]\nExecStart=sleep 600\n[Install]\nWantedBy=multi-user.target\n",
    }
    for path, text in files.items():
        box.output(f"install -D /dev/stdin /tmp/app/{path}", stdin=text)
    write_unit(box, "old", "ExecStart=sleep 600")
    box.output("cd /etc/systemd/system; mkdir -p multi-user.target.wants; ln -s ../old.service multi-user.target.wants")
    printed = box.output("dpkg-deb -Znone -b /tmp/app && apt-get install -y /tmp/app.deb")
    assert printed.endswith("Started and enabled app.service.")
    assert box.output("systemctl is-active app old; systemctl is-enabled app") == "active\ninactive\nenabled"
