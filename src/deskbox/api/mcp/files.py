"""The MCP tools for files."""

from mcp import types
from pydantic import Field

from ...abilities.files import filesystem, read
from ...abilities.shell.output import MARKER
from ...guest.shared.text import FALLBACK_ENCODINGS
from ...state.spec import SystemText, Text
from .tool import Caller, InBox, ToolModel, image_content, text_result, tool


class FileArguments(InBox):
    path: SystemText
    """In the workspace; absolute, or relative to it."""


class ReadArguments(FileArguments):
    start_line: int = Field(1, ge=0)
    line_count: int | None = Field(None, ge=1)


class ReadResult(ToolModel):
    path: str
    content: str
    note: str | None = None


# No output schema: with one, clients insist on structured content, and an image must come without.
@tool("ReadFile", read_only=True)
async def read_file(caller: Caller, args: ReadArguments) -> types.CallToolResult:
    """Read a text file, or some of its lines. PNG, JPEG, GIF and WebP files come back as images."""
    scope = await caller.scope(args.box)
    limit = caller.boxes.settings.max_read_kb << 10
    view = await read.view(scope, args.path, max(1, args.start_line), args.line_count, limit)
    if isinstance(view, read.Picture):
        return types.CallToolResult(content=[image_content(view.data, view.media_type)])
    note = None
    if view.next_line:
        rest = "Read the rest of this long line with a command. " if view.cut_in_line else ""
        note = f"{MARKER}\n[{rest}Go on with startLine={view.next_line}.]"
    elif view.lines_in_all is not None:
        plural = "" if view.lines_in_all == 1 else "s"
        note = f"[startLine is past the end: the file has {view.lines_in_all} line{plural}.]"
    # The text block stays the bare content, which a client may write back.
    notes = "\n".join(filter(None, [note, _encoding_note(view.encoding)]))
    result = ReadResult(path=scope.absolute(args.path), content=view.content, note=notes or None)
    return text_result("\n".join(filter(None, [view.content, note])), result)


def _encoding_note(encoding: str) -> str | None:
    if encoding in FALLBACK_ENCODINGS:
        return f"[Not UTF-8, so read as {encoding}. If that looks wrong, convert the file with iconv.]"
    return None if encoding == "utf-8" else f"[Read as {encoding}.]"


class WriteArguments(FileArguments):
    content: Text
    create_dirs: bool = False


class WriteResult(ToolModel):
    path: str
    bytes: int
    created: bool


@tool("WriteFile", read_only=False, result=WriteResult)
async def write_file(caller: Caller, args: WriteArguments) -> types.CallToolResult:
    """Create a file or replace all of it, as UTF-8. To change part of one, use EditFile."""
    scope = await caller.scope(args.box)
    written = await filesystem.write(scope, args.path, args.content.encode(), parents=args.create_dirs)
    path = scope.absolute(args.path)
    result = WriteResult(path=path, bytes=written.bytes, created=written.created)
    return text_result(f"wrote {written.bytes} bytes to {path}", result)


class EditArguments(FileArguments):
    old_text: Text
    """The exact text, with enough around it to occur once."""
    new_text: Text
    replace_all: bool = False


@tool("EditFile", read_only=False)
async def edit_file(caller: Caller, args: EditArguments) -> str:
    """Replace exact text in a file. Its encoding, line endings and permissions are kept."""
    scope = await caller.scope(args.box)
    edited = await filesystem.edit(scope, args.path, args.old_text, args.new_text, replace_all=args.replace_all)
    lines = ", ".join(map(str, edited.lines)) + (", ..." if edited.replacements > len(edited.lines) else "")
    plural = "s" if edited.replacements > 1 else ""
    return f"made {edited.replacements} replacement{plural} in {scope.absolute(args.path)} (line{plural} {lines})"


class SearchArguments(filesystem.Search, InBox):
    model_config = ToolModel.model_config


@tool("SearchFiles", read_only=True)
async def search_files(caller: Caller, args: SearchArguments) -> str:
    """Find files by name (glob) or lines by content (pattern). With neither it lists a folder; set depth to 1 for just
    that folder.
    """
    scope = await caller.scope(args.box)
    found = await filesystem.search(scope, args)
    lines, budget = [], caller.max_output_chars
    for match in found.matches:
        path = match.path.removeprefix(f"{scope.workspace}/") + ("/" if match.type == "dir" else "")
        lines.append(f"{path}:{match.line}:{match.text}" if match.line else path)
        budget -= len(lines[-1]) + 1
        if budget < 0:
            break
    if found.truncated or len(lines) < len(found.matches):
        advice = "Narrow the search, or raise limit" if budget >= 0 else "Narrow the search"
        lines.append(f"{MARKER}\n[There are more. {advice}.]")
    return "\n".join(lines) or "nothing found"
