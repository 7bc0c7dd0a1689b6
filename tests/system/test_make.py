"""The everyday targets, in a copy of the checkout, since they install into it and delete from it."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from ..support.beds import DEADLINE, need_programs
from ..support.builds import CHECKOUT


@pytest.mark.timeout(300)
@pytest.mark.xdist_group("make")
def test_a_server_is_set_up_run_watched_restarted_stopped_and_cleaned_up_after(tmp_path):
    need_programs("make")
    copy, state = tmp_path / "checkout", tmp_path / "state"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MAKE", "ARGS", "TIERS", "DESKBOX_", "SANDBOX_", "PYTHONDONTWRITEBYTECODE"))
    }
    # Python compiles the few modules that it loads. pip would compile them all, which is most of its time.
    env |= {"DESKBOX_HOME": str(state), "MCP_ADDR": "127.0.0.1:0", "PIP_COMPILE": "0"}
    options = {"cwd": copy, "env": env, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

    def make(target, succeeds=True):
        done = subprocess.run(["make", target], **options)
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    @contextlib.contextmanager
    def in_a_window(target, until):
        with subprocess.Popen(["make", target], start_new_session=True, **options) as process:
            try:
                assert any(until in line for line in process.stdout)
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGTERM)

    make("setup")
    assert "No server is running" in make("status", succeeds=False)
    with in_a_window("start", until="is running") as first:
        assert "default" in make("status")
        assert "make stop" in make("clean", succeeds=False)
        with in_a_window("logs", until="Serving at http://127.0.0.1:"):
            pass
        with in_a_window("restart", until="is running") as second:
            assert first.wait(DEADLINE) == 0
            assert "has ended" in make("stop")
            assert second.wait(DEADLINE) == 0
    assert "no server is running" in make("stop")
    assert f"still in {state}" in make("clean")
    assert ((copy / ".venv").exists(), (state / "state.db").exists()) == (False, True)
