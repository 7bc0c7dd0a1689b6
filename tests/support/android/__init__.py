"""A phone for tests: a real adbd, whose Android programs are stand-ins (phone.py).

adbd gives a shell to anyone, on every interface and on vsock. So it runs only in a box with no network, where
seccomp denies vsock, and is reached through `deskbox forward`.
"""

import contextlib
import fcntl
import json
import shutil
import sqlite3
import subprocess
from pathlib import Path

from .. import debian
from ..beds import DEADLINE, need_programs

ENV = {"ADB_USB": "0"}
"""For every server that uses adb, so that it leaves a real phone on this machine alone."""
SIZE = (1080, 2400)

_PROGRAMS = ("screencap", "input", "am", "pm", "cmd", "settings", "uiautomator", "content")
_PACKAGES = ("adbd", "android-libbase", "android-libboringssl", "android-libcutils", "android-liblog")
_LIBRARIES = ("libprotobuf32", "libbrotli1")
_START = """
python3 -c 'import socket; socket.socket(socket.AF_VSOCK)' 2>/dev/null && { echo vsock is open; exit 1; }
mkdir -p /data/local/tmp /sdcard
libraries=$(echo /adbd/usr/lib/*-linux-*)
PATH=/phone/bin:$PATH LD_LIBRARY_PATH=$libraries:$libraries/android /adbd/usr/sbin/adbd >/phone/log 2>&1 &
until grep -qs ':15B3 ' /proc/net/tcp /proc/net/tcp6; do kill -0 $! || { cat /phone/log; exit 1; }; sleep 0.02; done
echo listening
wait
"""


def _adbd():
    return debian.unpacked("adbd", (*_PACKAGES, *_LIBRARIES), {"bookworm": "bookworm-backports", "trixie": "trixie"})


class Phone:
    """The fake phone. `addresses` are two routes to it, which adb treats as two devices."""

    def __init__(self, folder, box, addresses):
        self.folder, self.box, self.addresses, self.address = folder, box, addresses, addresses[0]
        self.reset()

    def reset(self, **behaviour):
        """Clears the phone's state. phone.py lists the behaviours."""
        self.sql("CREATE TABLE IF NOT EXISTS sms (_id INTEGER PRIMARY KEY, address, date, type, read, body)")
        self.sql("DELETE FROM sms")
        self.behave(**behaviour)

    def behave(self, **behaviour):
        (self.folder / "state.json").write_text(json.dumps({"size": SIZE, "events": [], **behaviour}))

    @property
    def events(self):
        """Returns the input received, such as ["tap", 1, 2], ["key", "KEYCODE_BACK"] or ["text", "a"]."""
        with (self.folder / "state.json").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return json.load(file)["events"]

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.folder / "sms.db", timeout=DEADLINE)) as store, store:
            return store.execute(statement, values).fetchall()

    def store(self, address, body, kind=1, read=1):
        date = "(SELECT 1700000000000 + 1000 * count(*) FROM sms)"
        self.sql(f"INSERT INTO sms VALUES (NULL, ?, {date}, ?, ?, ?)", address, kind, read, body)


@contextlib.contextmanager
def phone(holder, folder):
    """Runs a phone in a box of `holder`. Give a server ENV, and ADB_HOST=phone.address or POST /v1/android/connect."""
    need_programs("adb")
    adbd, shared = _adbd(), folder / "phone"
    (shared / "bin").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("phone.py"), shared)
    for name in _PROGRAMS:
        (shared / "bin" / name).write_text(
            "#!/usr/bin/python3 -S\nimport sys\nsys.path.append('/phone')\nimport phone\n"
        )
        (shared / "bin" / name).chmod(0o755)
    with contextlib.ExitStack() as stack:
        mounts = [
            {"source": str(adbd), "target": "/adbd", "read_only": True},
            {"source": str(shared), "target": "/phone"},
        ]
        box = holder.create(runtime="namespaces", network="none", mounts=mounts)
        stack.callback(box.request, "DELETE")
        said = box.get(f"/processes/{box.start(_START)['id']}/output").json()["stdout"]["data"]
        assert said == "listening\n", said
        argv = [*holder.program, "forward", "--json", box.id, "0:5555", "0:5555"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        forward = stack.enter_context(subprocess.Popen(argv, env=holder.env, text=True, **pipes))
        stack.callback(forward.kill)
        told = ""
        while not told.endswith("\n}\n"):
            told += (line := forward.stdout.readline())
            assert line, "deskbox forward ended"
        yield Phone(shared, box, [f"127.0.0.1:{each['local']}" for each in json.loads(told)["forwards"]])
