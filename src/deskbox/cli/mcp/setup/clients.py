"""Where each MCP client keeps its user's configuration, and the rules that turn off its own shell and file tools."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

# What to do in a client that has no setting for it.
MANUAL_RULES = {
    "cursor": "Cursor has no file that turns off its own terminal and file tools. They still act on this machine.",
    "vscode": "VS Code's own terminal and file tools still act on this machine. Clear them in Configure Tools.",
    "claude-desktop": "Claude Desktop's chat has no shell or file tools of its own, so there are no rules for it.",
}
GEMINI_POLICY = "deskbox.toml"

_CLAUDE_TOOLS = ["Bash", "PowerShell", "Monitor", "Read", "Edit", "Write", "NotebookEdit", "Glob", "Grep"]
_GEMINI_TOOLS = [
    *("run_shell_command", "read_file", "read_many_files", "write_file", "replace"),
    *("glob", "grep_search", "list_directory"),
]
_OPENCODE_TOOLS = ("bash", "read", "edit", "glob", "grep", "list")


class Rules(NamedTuple):
    file: Path
    values: dict[tuple[str, ...], Any]
    """By the path of keys. The items of a list are added to the person's own."""


def config_path(client: str) -> Path:
    match client:
        case "claude-code":
            return _folder("CLAUDE_CONFIG_DIR") / ".claude.json"
        case "claude-desktop":
            return _applications_folder() / "Claude/claude_desktop_config.json"
        case "cursor":
            return Path.home() / ".cursor/mcp.json"
        case "codex":
            return _folder("CODEX_HOME", ".codex") / "config.toml"
        case "gemini":
            return _folder("GEMINI_CLI_HOME") / ".gemini/settings.json"
        case "opencode":
            with_comments = _folder("XDG_CONFIG_HOME", ".config") / "opencode/opencode.jsonc"
            return with_comments if with_comments.exists() else with_comments.with_suffix(".json")
    return _applications_folder() / "Code/User/mcp.json"


def rules_of(client: str, config: dict[str, Any]) -> Rules | None:
    """`config` is the content of the client's `config_path`."""
    match client:
        case "claude-code":
            file = _folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
            return Rules(file, {("permissions", "deny"): _CLAUDE_TOOLS})
        case "codex":
            # No setting removes its apply_patch, but in a read-only sandbox that needs the person's approval.
            values: dict[tuple[str, ...], Any] = {("sandbox_mode",): "read-only"}
            if "default_permissions" in config:  # it takes precedence
                values["default_permissions",] = ":read-only"
            values |= {("features", name): False for name in ("shell_tool", "view_image")}
            return Rules(config_path(client), values)
        case "gemini":
            rule = {"toolName": _GEMINI_TOOLS, "decision": "deny", "priority": 999}
            return Rules(config_path(client).parent / "policies" / GEMINI_POLICY, {("rule",): [rule]})
        case "opencode":
            return Rules(config_path(client), {("permission", name): "deny" for name in _OPENCODE_TOOLS})
    return None


def _folder(variable: str, in_home: str = "") -> Path:
    return Path(os.environ.get(variable) or Path.home() / in_home)


def _applications_folder() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _folder("XDG_CONFIG_HOME", ".config")
