"""The configuration that tells each MCP client about this server, in the client's own format."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

from ...base.home import Home
from ...base.settings import Settings

# Where the configuration goes, by client.
INSTRUCTIONS = {
    "claude-code": "Run this in your project:",
    "claude-desktop": "Add this to claude_desktop_config.json (Settings, Developer, Edit Config):",
    "cursor": "Add this to ~/.cursor/mcp.json:",
    "codex": "Add this to ~/.codex/config.toml:",
    "gemini": "Add this to ~/.gemini/settings.json:",
    "opencode": "Add this to ~/.config/opencode/opencode.json:",
    "vscode": "Add this to mcp.json (MCP: Open User Configuration):",
}

# Codex starts without a server that is not `required` and takes over a second, and then uses its own shell. It would
# ask before each call, which `codex exec` answers with no. A first call may wait for a pull.
_CODEX_SETTINGS = {
    "required": True,
    "default_tools_approval_mode": "approve",
    "startup_timeout_sec": 60,
    "tool_timeout_sec": 3600,
}


def http_entry(client: str, url: str, token: str) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {token}"}
    match client:
        case "codex":
            return {"url": url, "http_headers": headers, **_CODEX_SETTINGS}
        case "gemini":
            return {"httpUrl": url, "headers": headers}
        case "opencode":
            return {"type": "remote", "url": url, "headers": headers}
        case "cursor":
            return {"url": url, "headers": headers}
    return {"type": "http", "url": url, "headers": headers}


def stdio_entry(client: str, home: Home, box: str | None, env: dict[str, str], env_file: Path | None) -> dict[str, Any]:
    flags = [] if home.path == Path(Settings.home).expanduser().resolve() else ["--home", str(home.path)]
    if env_file:
        flags += ["--env-file", str(env_file)]
    if box:
        flags += ["--box", box]
    elif client == "cursor":
        flags += ["--root", "${workspaceFolder}"]
    elif client == "vscode":  # it often cannot resolve that variable in the user's configuration
        flags += ["--client-root"]
    # A desktop program does not have the shell's PATH. With -P, files in the project cannot shadow our modules.
    args = ["-P", "-m", "deskbox", "mcp", *flags]
    if client == "opencode":
        return {"type": "local", "command": [sys.executable, *args], **({"environment": env} if env else {})}
    entry = {"command": sys.executable, "args": args, **({"env": env} if env else {})}
    if client == "codex":
        return entry | _CODEX_SETTINGS
    return {"type": "stdio", **entry} if client == "vscode" else entry


def servers_key(client: str) -> str:
    return {"vscode": "servers", "codex": "mcp_servers", "opencode": "mcp"}.get(client, "mcpServers")


def document(client: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Returns a whole configuration file that holds only this entry."""
    return {servers_key(client): {"deskbox": entry}}


def render(client: str, entry: dict[str, Any]) -> str:
    """Returns the text to paste: TOML for Codex, a shell command for Claude Code, and otherwise JSON."""
    if client == "codex":
        return "\n".join(["[mcp_servers.deskbox]", *(f"{key} = {as_toml(value)}" for key, value in entry.items())])
    if client != "claude-code":
        return json.dumps(document(client, entry), indent=2)
    if "command" in entry:
        env = (word for name, value in entry.get("env", {}).items() for word in ("--env", f"{name}={value}"))
        return shlex.join(["claude", "mcp", "add", "deskbox", *env, "--", entry["command"], *entry["args"]])
    header = f"Authorization: {entry['headers']['Authorization']}"
    return shlex.join(["claude", "mcp", "add", "--transport", "http", "deskbox", entry["url"], "--header", header])


def as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {as_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
