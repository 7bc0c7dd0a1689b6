"""scripts/install-browser, in a mount namespace that looks like Ubuntu.

Playwright's real installer downloads from a stand-in on loopback, whose `chrome` runs this machine's Chromium.
"""

import http.server
import io
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from ..support.beds import need, need_root
from ..support.builds import CHECKOUT
from ..support.server import SYSTEM_PATH, ok

REAL_CHROMIUM = Path("/usr/lib/chromium/chromium")
SNAP_STUB = "#!/bin/sh\nexec /snap/bin/chromium\n"


class Downloads(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path)
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            entry = zipfile.ZipInfo("ffmpeg-linux" if "ffmpeg" in self.path else f"{Path(self.path).stem}/chrome")
            entry.external_attr = 0o100700 << 16
            archive.writestr(entry, f'#!/bin/sh\ntouch /tmp/downloaded-one-ran\nexec {REAL_CHROMIUM} "$@"\n')
        self.send_response(200)
        self.send_header("Content-Length", str(content.tell()))
        self.end_headers()
        self.wfile.write(content.getvalue())


@pytest.fixture
def downloads():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Downloads) as server:
        server.requested = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def in_mount_namespace(*mounts):
    return ["unshare", "--mount", "sh", "-ec", "; ".join([*mounts, 'exec "$@"']), "sh"]


def test_ubuntu_gets_playwrights_chromium_and_boxes_run_it_and_not_the_snap(new_server, downloads, tmp_path):
    need_root()
    need(REAL_CHROMIUM.exists() and not Path("/opt/google/chrome").exists(), "Debian's Chromium, and no Google Chrome")
    for name in ("opt", "work", "bin"):
        (tmp_path / name).mkdir()
    (tmp_path / "os-release").write_text('ID=ubuntu\nVERSION_ID="24.04"\n')
    for name, script in (("bin/apt-get", f'#!/bin/sh\necho "$@" >> {tmp_path}/apt.log'), ("stub", SNAP_STUB)):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    own_opt = f"mount -t overlay -o lowerdir=/opt,upperdir={tmp_path}/opt,workdir={tmp_path}/work none /opt"
    ubuntu = f"mount --bind {tmp_path}/os-release /etc/os-release", f"mount -t tmpfs none {REAL_CHROMIUM.parent}"
    env = {
        "PATH": f"{tmp_path}/bin:{SYSTEM_PATH}",
        "HOME": str(tmp_path),
        "PLAYWRIGHT_DOWNLOAD_HOST": f"http://127.0.0.1:{downloads.server_port}",
    }

    def set_up(argument):
        argv = [*in_mount_namespace(own_opt, *ubuntu), CHECKOUT / "scripts/install-browser", argument]
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    assert "Installing Playwright's Chromium" in set_up(sys.executable)
    assert ("chrome-linux" in downloads.requested[0], "libnss3" in (tmp_path / "apt.log").read_text()) == (True, True)
    assert set_up(sys.executable) == ""

    server = new_server()
    server.prefix = in_mount_namespace(own_opt, f"mount --bind {tmp_path}/stub /usr/bin/chromium")
    box = server.start().create(user="nobody", env={"HOME": "/tmp"})
    ok(box.get("/browser/tabs"))
    assert box.succeeds("test -e /tmp/downloaded-one-ran && grep -q snap /usr/bin/chromium")
    server.stop()

    set_up("--uninstall")
    assert list((tmp_path / "opt").iterdir()) == []
