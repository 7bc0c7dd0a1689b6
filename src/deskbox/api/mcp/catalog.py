"""The sets of tools that `?tools=` chooses among."""

import functools

from ...base.errors import DeskboxError
from ...compat.agent_sandbox import tools
from ...compat.smyth import tools as smyth_tools
from ..apps import android_tools, gmessages_tools, outlook_tools, web_chats_tools, whatsapp_tools
from ..apps import tools as messaging_tools
from . import (
    box_tools,
    browser_tools,
    code_tools,
    desktop_tools,
    file_tools,
    network_tools,
    preview_tools,
    shell_tools,
    snapshot_tools,
    terminal_tools,
    timeline_tools,
)
from .tool import Tool

SETS: dict[str, tuple[Tool, ...]] = {
    "core": (file_tools.read_file, file_tools.write_file, shell_tools.exec_command),
    "files": (file_tools.read_file, file_tools.write_file, file_tools.edit_file, file_tools.search_files),
    "shell": (shell_tools.exec_command, shell_tools.read_process, shell_tools.control_process),
    "terminal": (
        terminal_tools.send_terminal,
        terminal_tools.read_terminal,
        terminal_tools.manage_terminal,
        terminal_tools.ask_person,
    ),
    "code": code_tools.TOOLS,
    "browser": browser_tools.TOOLS,
    "desktop": desktop_tools.TOOLS,
    "previews": preview_tools.TOOLS,
    "snapshots": snapshot_tools.TOOLS,
    "network": network_tools.TOOLS,
    "timeline": timeline_tools.TOOLS,
    "smyth": (
        smyth_tools.spawn_container,
        smyth_tools.send_input,
        smyth_tools.send_escaped_input,
        smyth_tools.get_screen_content,
        smyth_tools.destroy_container,
    ),
    "agent-sandbox": tools.with_its_refusals(
        *tools.TOOLS, *outlook_tools.TOOLS, *web_chats_tools.TOOLS, *android_tools.AGENT_SANDBOX_TOOLS
    ),
    "whatsapp-mcp": whatsapp_tools.TOOLS,
    "openmessage": gmessages_tools.TOOLS,
    "messaging": (*messaging_tools.TOOLS, *outlook_tools.OURS),
    "android": android_tools.TOOLS,
    "boxes": (box_tools.list_boxes, box_tools.manage_box),
}

_ALWAYS = "core,files,shell,terminal,browser,desktop,previews,snapshots"


@functools.lru_cache(64)
def choose(sets: str, *, one_box: bool) -> dict[str, Tool]:
    # The list has room for one more set, and a single box needs none for managing boxes.
    names = [name.strip() for name in (sets or f"{_ALWAYS},{'code' if one_box else 'boxes'}").split(",")]
    for name in names:
        if name not in SETS:
            raise DeskboxError(
                "invalid_request", f"There is no tool set {name[:40]!r}. Choose from: {', '.join(SETS)}."
            )
    if {"agent-sandbox", "whatsapp-mcp"} <= set(names):
        raise DeskboxError("invalid_request", "agent-sandbox and whatsapp-mcp have tools of one name. Choose one.")
    return {tool.definition.name: tool for name in names for tool in SETS[name]}
