"""Real packages from the machine's apt sources, in a project's box on the host image."""

import pytest

from ..support import ordinary_user
from ..support.beds import need_programs, need_root
from ..support.server import ok

SECONDS = 500


@pytest.mark.timeout(SECONDS + 100)
@pytest.mark.parametrize("ids", ["root", "many"])
def test_apt_installs_databases_and_tools_that_then_run(new_server, ids):
    need_root()
    need_programs("apt-get", "newuidmap")
    server = new_server()
    if ids != "root":
        server.prefix = ordinary_user.prefix(ids, server.folder)
    project = str(server.start().workspace)
    box = server.create(user="user", mounts=[{"source": project}], workspace=project)
    # Installing `hostname` again replaces one of the machine's own packages.
    install = "sudo apt-get install -y --no-install-recommends"
    script = f"sudo apt-get update && {install} postgresql redis-server imagemagick && {install} --reinstall hostname"
    result = ok(box.request("POST", "/shell/execute", json={"cmd": script, "timeout": SECONDS}, timeout=SECONDS + 50))
    assert result["exit_code"] == 0, result
    box.output("sudo service postgresql start && sudo systemctl start redis-server")
    assert box.output("sudo -iu postgres psql -Atc 'select 6 * 7'; redis-cli ping") == "42\nPONG"
    assert box.output("/usr/bin/convert -size 3x2 xc:red dot.png && identify -format %wx%h dot.png") == "3x2"
    assert (server.workspace / "dot.png").stat().st_uid == server.workspace.stat().st_uid
    assert box.output("sudo dpkg --audit; stat -c %U /usr/bin/hostname /bin/hostname | sort -u") == "root"
