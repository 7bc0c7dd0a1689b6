"""The MCP server, with every tool set. It is imported on the first MCP request."""

from ..accounts.accounts import Accounts
from ..api.mcp import boxes, browser, code, desktop, files, network, ports, shell, snapshots, terminal, timeline
from ..api.mcp.accounts import android, messaging
from ..api.mcp.serving.catalog import Catalog
from ..api.mcp.serving.transports import Transports
from ..compat import agent_sandbox
from ..compat.agent_sandbox.tool_sets import TOOL_SETS as AGENT_SANDBOX_SETS
from ..compat.agent_sandbox.tool_sets import unknown_tool_result
from ..compat.openmessage.tools import TOOLS as OPENMESSAGE_TOOLS
from ..compat.smyth.container import Container
from ..compat.smyth.tools import build_tools
from ..manager.manager import BoxManager

CORE_TOOLS = (files.read_file, files.write_file, shell.exec_command)


def build_catalog(container: Container) -> Catalog:
    sets = {
        "core": CORE_TOOLS,
        "files": files.TOOLS,
        "shell": shell.TOOLS,
        "terminal": terminal.TOOLS,
        "code": code.TOOLS,
        "browser": browser.TOOLS,
        "desktop": desktop.TOOLS,
        "previews": ports.TOOLS,
        "snapshots": snapshots.TOOLS,
        "network": network.TOOLS,
        "timeline": timeline.TOOLS,
        "smyth": build_tools(container),
        **AGENT_SANDBOX_SETS,
        "openmessage": OPENMESSAGE_TOOLS,
        "messaging": messaging.TOOLS,
        "android": android.TOOLS,
        "boxes": boxes.TOOLS,
    }
    return Catalog(sets, {agent_sandbox.MCP_SERVER_NAME: unknown_tool_result})


def build(manager: BoxManager, accounts: Accounts, container: Container) -> Transports:
    return Transports(manager, accounts, build_catalog(container))
