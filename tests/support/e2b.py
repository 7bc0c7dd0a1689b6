"""E2B's own SDK, pointed at a server on loopback."""

import os

import e2b
import pytest

from .server import Box, ok

WHO = "touch ~/new; echo $(id -un) $(id -gn) $HOME $(stat -c %U ~) $(stat -c %a ~/new) $(sudo id -u) ${BASH:+bash}"


def variables_for(server, token=None):
    return {
        "E2B_API_URL": server.url,
        "E2B_SANDBOX_URL": server.url,
        "E2B_API_KEY": token or server.agent_token,
        "E2B_DOMAIN": "localhost:1",  # a closed port, so that no fallback reaches E2B's cloud
    }


def point_at(monkeypatch, server, token=None):
    for name in list(os.environ):
        if name.startswith("E2B_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in variables_for(server, token).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def e2b_env(server, monkeypatch):
    """Points E2B's SDK at the shared server for this test."""
    point_at(monkeypatch, server)
    return server


@pytest.fixture
def sandbox(e2b_env):
    return e2b.Sandbox.create()


def box_of(server, sandbox):
    return Box(server, ok(server.owner.get(f"/v1/boxes/{sandbox.sandbox_id}")))


def fails(status, words):
    return pytest.raises(e2b.SandboxException, match=f"{status}: .*{words}")


def visit(server, sandbox, port=3000, path="/page", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return server.client(None).get(path, headers={"Host": sandbox.get_host(port), **headers})
