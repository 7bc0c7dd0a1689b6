"""scripts/install, for a user whose home is a temporary folder."""

import os
import subprocess
from pathlib import Path

import pytest

from ..support.builds import CHECKOUT
from ..support.server import Server


@pytest.mark.timeout(600)
@pytest.mark.xdist_group("install")
def test_the_command_is_installed_upgraded_and_removed_and_the_boxes_stay(tmp_path):
    home = tmp_path / "user"
    link, root = home / ".local/bin/deskbox", home / ".local/share/deskbox"
    server = Server(tmp_path, program=[str(link)])
    # pip keeps this machine's settings and cache. Compiling every module would be most of its time.
    env = {"XDG_CONFIG_HOME": str(Path.home() / ".config"), "XDG_CACHE_HOME": str(Path.home() / ".cache"), **os.environ}
    env |= {"HOME": str(home), "DESKBOX_HOME": str(server.home), "PIP_COMPILE": "0"}
    for name in ("XDG_DATA_HOME", "EXTRAS", "SHELL"):
        env.pop(name, None)

    def install(*flags, succeeds=True, **variables):
        argv = [CHECKOUT / "scripts/install", *flags]
        done = subprocess.run(argv, env=env | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    assert "no extra named nonsense" in install(succeeds=False, EXTRAS="nonsense")
    assert "is not on your PATH" in install(EXTRAS="")
    completions = [root.parent / "bash-completion/completions/deskbox", root.parent / "zsh/site-functions/_deskbox"]
    assert all("deskbox" in path.read_text() for path in completions)
    (own := root.parent / "fish/vendor_completions.d/deskbox.fish").unlink()
    own.write_text("the user's own")
    try:
        server.start().default.output("echo kept > ~/note")
        assert "A server is running" in install(succeeds=False)
        assert "A server is running" in install("--uninstall", succeeds=False)
        server.stop()

        (stale := root / "venv/stale").touch()
        assert "the extras: none" in install()
        assert ([path.name for path in root.iterdir()], stale.exists()) == (["venv"], False)
        assert server.start().default.output("cat ~/note") == "kept"
    finally:
        server.close()

    assert f"still in {server.home}" in install("--uninstall")
    assert (link.is_symlink(), root.exists(), (server.home / "state.db").exists()) == (False, False, True)
    assert ([path.is_symlink() for path in completions], own.read_text()) == ([False, False], "the user's own")
