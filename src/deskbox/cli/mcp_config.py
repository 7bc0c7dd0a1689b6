"""The configuration that tells each MCP client about this server, in the client's own format."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

from ..base.home import Home
from ..base.settings import Settings

# Where the configuration goes, by client.
INSTRUCTIONS = {
    "claude-code": "Run this in your project:",
    "claude-desktop": "Add this to claude_desktop_config.json (Settings, Developer, Edit Config):",
    "cursor": "Add this to ~/.cursor/mcp.json:",
    "codex": "Add this to ~/.codex/config.toml:",
    "gemini": "Add this to ~/.gemini/settings.json:",
    "vscode": "Add this to mcp.json (MCP: Open User Configuration):",
}


def http_entry(client: str, url: str, token: str) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {token}"}
    match client:
        case "codex":
            return {"url": url, "http_headers": headers}
        case "gemini":
            return {"httpUrl": url, "headers": headers}
        case "cursor":
            return {"url": url, "headers": headers}
    return {"type": "http", "url": url, "headers": headers}


def stdio_entry(client: str, home: Home, box: str | None, env: dict[str, str], env_file: Path | None) -> dict[str, Any]:
    flags = [] if home.path == Path(Settings.home).expanduser().resolve() else ["--home", str(home.path)]
    if env_file:
        flags += ["--env-file", str(env_file)]
    if box:
        flags += ["--box", box]
    elif client in ("cursor", "vscode"):
        flags += ["--root", "${workspaceFolder}"]
    # A desktop program does not have the shell's PATH. With -P, files in the project cannot shadow our modules.
    entry = {"command": sys.executable, "args": ["-P", "-m", "deskbox", "mcp", *flags], **({"env": env} if env else {})}
    return {"type": "stdio", **entry} if client == "vscode" else entry


def document(client: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Returns a whole configuration file that holds only this entry."""
    key = {"vscode": "servers", "codex": "mcp_servers"}.get(client, "mcpServers")
    return {key: {"deskbox": entry}}


def render(client: str, entry: dict[str, Any]) -> str:
    """Returns the text to paste: TOML for Codex, a shell command for Claude Code, and otherwise JSON."""
    if client == "codex":
        return "\n".join(["[mcp_servers.deskbox]", *(f"{key} = {_toml(value)}" for key, value in entry.items())])
    if client != "claude-code":
        return json.dumps(document(client, entry), indent=2)
    if "command" in entry:
        env = (word for name, value in entry.get("env", {}).items() for word in ("--env", f"{name}={value}"))
        return shlex.join(["claude", "mcp", "add", "deskbox", *env, "--", entry["command"], *entry["args"]])
    header = f"Authorization: {entry['headers']['Authorization']}"
    return shlex.join(["claude", "mcp", "add", "--transport", "http", "deskbox", entry["url"], "--header", header])


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
