"""The MCP server for agents inside boxes, with the only tools that they get. It is imported on first use."""

from ..abilities.inside_mcp import Answer
from ..accounts.accounts import Accounts
from ..api.mcp import browser, desktop, handover, ports
from ..api.mcp.serving.inside import InsideTransport
from ..api.mcp.tool import Catalog
from ..manager.manager import BoxManager
from .mcp import tools_in


def build(manager: BoxManager, accounts: Accounts) -> Answer:
    tools = [tool for module in (browser, desktop, ports, handover) for tool in tools_in(module)]
    return InsideTransport(manager, accounts, Catalog({"inside": tools}, {}).choose("inside", one_box=True)).answer
