"""The MCP server, with every tool set. It is imported on the first MCP request."""

from types import ModuleType

from ..accounts.accounts import Accounts
from ..api.mcp import boxes, browser, code, desktop, files, network, ports, shell, snapshots, terminal, timeline
from ..api.mcp.accounts import android, messaging
from ..api.mcp.serving.transports import Transports
from ..api.mcp.tool import Catalog, Tool
from ..compat import agent_sandbox
from ..compat.agent_sandbox.tool_sets import TOOL_SETS as AGENT_SANDBOX_SETS
from ..compat.agent_sandbox.tool_sets import unknown_tool_result
from ..compat.openmessage.tools import TOOLS as OPENMESSAGE_TOOLS
from ..compat.smyth.container import Container
from ..compat.smyth.tools import build_tools
from ..manager.manager import BoxManager

CORE_TOOLS = (files.read_file, files.write_file, shell.exec_command)


def tools_in(module: ModuleType) -> list[Tool]:
    """Returns a module's tools, in the order in which it defines them."""
    return [value for value in vars(module).values() if isinstance(value, Tool)]


def build_catalog(container: Container) -> Catalog:
    sets = {
        "core": CORE_TOOLS,
        "files": tools_in(files),
        "shell": tools_in(shell),
        "terminal": tools_in(terminal),
        "code": tools_in(code),
        "browser": tools_in(browser),
        "desktop": tools_in(desktop),
        "previews": tools_in(ports),
        "snapshots": tools_in(snapshots),
        "network": tools_in(network),
        "timeline": tools_in(timeline),
        "smyth": build_tools(container),
        **AGENT_SANDBOX_SETS,
        "openmessage": OPENMESSAGE_TOOLS,
        "messaging": tools_in(messaging),
        "android": tools_in(android),
        "boxes": tools_in(boxes),
    }
    return Catalog(sets, {agent_sandbox.MCP_SERVER_NAME: unknown_tool_result})


def build(manager: BoxManager, accounts: Accounts, container: Container) -> Transports:
    return Transports(manager, accounts, build_catalog(container))
