"""What `deskbox serve` prints. Only a person's terminal gets credentials, since anything else may be a log."""

import contextlib
import json
import os
import re
import subprocess

import pytest
from websockets.sync.client import connect

from ..support.beds import eventually, need_root


@contextlib.contextmanager
def serving(server, channel, *flags, prefix=()):
    """Yields what the server printed as it started, and its tokens."""
    reader, writer = channel()
    argv = [*prefix, *server.program, "serve", "--runtime=host", *flags]
    options = {"cwd": server.workspace, "env": server.env, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, stdout=writer, **options) as process, open(reader) as output:
        os.close(writer)
        try:
            said = ""
            while not re.search(r"^(  }|{.*})$", said, re.MULTILINE):
                said += output.readline() or pytest.fail(f"it ended after {said!r}")
            yield said, json.loads((server.home / "run/tokens.json").read_text())
        finally:
            if server.cli("shutdown").returncode:
                process.kill()


def credentials_in(text, tokens):
    return [secret for secret in (*tokens.values(), "code=") if secret in text]


def test_a_terminal_gets_the_agent_token_and_a_link_that_signs_in(new_server):
    with serving(new_server(), os.openpty) as (said, tokens):
        assert credentials_in(said, tokens) == [tokens["agent"], "code="]


def test_a_pipe_gets_no_credential(new_server):
    with serving(new_server(), os.pipe) as (said, tokens):
        assert credentials_in(said, tokens) == []
        assert "`deskbox open`" in said
        assert "`deskbox connect CLIENT`" in said


def test_a_program_that_asks_for_json_gets_the_agent_token_alone(new_server):
    with serving(new_server(), os.pipe, "--json") as (said, tokens):
        assert credentials_in(said, tokens) == [tokens["agent"]]


def test_a_file_gets_no_credential(new_server):
    server = new_server()
    with (log := server.folder / "nohup.out").open("w") as output:
        server.process = subprocess.Popen([*server.program, "serve"], env=server.env, stdout=output)
    eventually(lambda: "mcpServers" in log.read_text())
    assert credentials_in(log.read_text(), json.loads((server.home / "run/tokens.json").read_text())) == []


def test_a_containers_console_gets_no_credential(new_server):
    need_root()
    container = ("unshare", "--pid", "--kill-child", "--mount-proc", "setsid")
    with serving(new_server(), os.openpty, prefix=container) as (said, tokens):
        assert credentials_in(said, tokens) == []


def test_a_debug_log_has_no_query_string(new_server):
    server = new_server("--runtime=host", "--log-level=debug").start()
    url = f"{server.url.replace('http', 'ws')}/websockify?token={server.owner_token}"
    with contextlib.suppress(Exception), connect(url, proxy=None):
        pass
    server.owner.get("/v1/boxes", params={"token": server.owner_token})
    server.stop()
    assert "'/websockify'" in server.log
    assert server.owner_token not in server.log + (server.home / "logs/server.log").read_text()
