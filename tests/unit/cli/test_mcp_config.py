import json
import shlex
import tomllib

import pytest

from deskbox.base.home import Home
from deskbox.cli.mcp.config import http_entry, render, stdio_entry

URL = "http://127.0.0.1:8080/mcp"
HEADERS = {"Authorization": "Bearer t"}
CODEX = {
    "required": True,
    "default_tools_approval_mode": "approve",
    "startup_timeout_sec": 60,
    "tool_timeout_sec": 3600,
}


@pytest.mark.parametrize(
    ("client", "parse", "key", "entry"),
    [
        ("cursor", json.loads, "mcpServers", {"url": URL, "headers": HEADERS}),
        ("gemini", json.loads, "mcpServers", {"httpUrl": URL, "headers": HEADERS}),
        ("vscode", json.loads, "servers", {"type": "http", "url": URL, "headers": HEADERS}),
        ("codex", tomllib.loads, "mcp_servers", {"url": URL, "http_headers": HEADERS, **CODEX}),
        ("opencode", json.loads, "mcp", {"type": "remote", "url": URL, "headers": HEADERS}),
    ],
)
def test_each_client_gets_its_own_format(client, parse, key, entry):
    assert parse(render(client, http_entry(client, URL, "t"))) == {key: {"deskbox": entry}}


def test_claude_code_gets_a_quoted_shell_command():
    words = shlex.split(render("claude-code", http_entry("claude-code", URL, "t")))
    assert words[-3:] == [URL, "--header", "Authorization: Bearer t"]


def test_an_editor_passes_its_workspace_unless_a_box_is_named(tmp_path):
    start = ["-P", "-m", "deskbox", "mcp", "--home", str(tmp_path)]
    assert stdio_entry("cursor", Home(tmp_path), None, {}, None)["args"] == [*start, "--root", "${workspaceFolder}"]
    assert stdio_entry("cursor", Home(tmp_path), "work", {}, None)["args"] == [*start, "--box", "work"]
    assert stdio_entry("vscode", Home(tmp_path), None, {}, None)["args"] == [*start, "--client-root"]


def test_claude_code_gets_the_environment_as_flags(tmp_path):
    entry = stdio_entry("claude-code", Home(tmp_path), None, {"DESKBOX_ALLOW": "a b"}, None)
    assert shlex.split(render("claude-code", entry))[3:7] == ["deskbox", "--env", "DESKBOX_ALLOW=a b", "--"]
