"""The tools for what only email has: folders."""

from mcp import types
from pydantic import Field

from ....accounts.outlook.channel import Outlook
from ....state.spec import SystemText
from ..tool import Caller, ToolModel, text_result, tool


class MoveArguments(ToolModel):
    chat: SystemText = Field(min_length=1, max_length=1000)
    """The conversation's id."""
    folder: SystemText = Field(min_length=1, max_length=1000)
    """The folder's name, or the start of it."""


@tool("ListFolders", read_only=True, open_world=True)
async def list_folders(caller: Caller, args: ToolModel) -> types.CallToolResult:
    """List Outlook's folders, each indented under its parent."""
    folders = await caller.accounts.channel(caller.principal, Outlook).folders()
    return text_result("\n".join("  " * min(folder.level - 1, 20) + folder.name for folder in folders))


@tool("MoveEmail", read_only=False, open_world=True)
async def move_email(caller: Caller, args: MoveArguments) -> types.CallToolResult:
    """Move an Outlook conversation to a folder. That also marks it as read."""
    outlook = caller.accounts.channel(caller.principal, Outlook)
    caller.accounts.rules.require_writable("outlook")
    bookmark = outlook.bookmarks[caller.principal.token_id]
    moved = await outlook.move(args.chat, args.folder, bookmark.query)
    bookmark.remove(moved.row.id)
    return text_result(f"moved to {moved.folder!r}")


TOOLS = (list_folders, move_email)
