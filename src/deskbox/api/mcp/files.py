"""The tools for files. ReadFile and WriteFile keep ButterBox's arguments and results."""

from mcp import types
from pydantic import Field

from ...abilities.files import edit, filesystem, read
from ...abilities.shell.output import MARKER
from ...guest.shared.text import GUESSES
from ...state.spec import SystemText, Text
from .tool import Caller, InBox, Shape, answer, image, tool


class FileArguments(InBox):
    path: SystemText
    """In the workspace; absolute, or relative to it."""


class ReadArguments(FileArguments):
    start_line: int = Field(1, ge=0)
    line_count: int | None = Field(None, ge=1)


class ReadResult(Shape):
    path: str
    content: str
    note: str | None = None


# No output schema: with one, clients insist on structured content, and an image must come without.
@tool("ReadFile", reads_only=True)
async def read_file(caller: Caller, args: ReadArguments) -> types.CallToolResult:
    """Read a text file, or some of its lines. PNG, JPEG, GIF and WebP files come back as images."""
    scope = await caller.scope(args.box)
    limit = caller.boxes.settings.max_read_kb << 10
    seen = await read.view(scope, args.path, max(1, args.start_line), args.line_count, limit)
    if isinstance(seen, read.Picture):
        return types.CallToolResult(content=[image(seen.data, seen.media_type)])
    note = None
    if seen.next_line:
        rest = "Read the rest of this long line with a command. " if seen.cut_in_line else ""
        note = f"{MARKER}\n[{rest}Go on with startLine={seen.next_line}.]"
    elif seen.lines_in_all is not None:
        note = f"[startLine is past the end: the file has {seen.lines_in_all} line{'s' * (seen.lines_in_all != 1)}.]"
    # The text block stays the bare content, which a client may write back.
    notes = "\n".join(filter(None, [note, _encoding_note(seen.encoding)]))
    result = ReadResult(path=scope.absolute(args.path), content=seen.content, note=notes or None)
    return answer("\n".join(filter(None, [seen.content, note])), result)


def _encoding_note(encoding: str) -> str | None:
    if encoding in GUESSES:
        return f"[Not UTF-8, so read as {encoding}. If that looks wrong, convert the file with iconv.]"
    return None if encoding == "utf-8" else f"[Read as {encoding}.]"


class WriteArguments(FileArguments):
    content: Text
    create_dirs: bool = False


class WriteResult(Shape):
    path: str
    bytes: int
    created: bool


@tool("WriteFile", reads_only=False, result=WriteResult)
async def write_file(caller: Caller, args: WriteArguments) -> types.CallToolResult:
    """Create a file or replace all of it, as UTF-8. To change part of one, use EditFile."""
    scope = await caller.scope(args.box)
    written = await filesystem.write(scope, args.path, args.content.encode(), parents=args.create_dirs)
    path = scope.absolute(args.path)
    return answer(
        f"wrote {written.bytes} bytes to {path}", WriteResult(path=path, bytes=written.bytes, created=written.created)
    )


class EditArguments(FileArguments):
    old_text: Text
    """The exact text, with enough around it to occur once."""
    new_text: Text
    replace_all: bool = False


@tool("EditFile", reads_only=False)
async def edit_file(caller: Caller, args: EditArguments) -> types.CallToolResult:
    """Replace exact text in a file. Its encoding, line endings and permissions are kept."""
    scope = await caller.scope(args.box)
    done = await edit.edit(scope, args.path, args.old_text, args.new_text, replace_all=args.replace_all)
    lines = ", ".join(map(str, done.lines)) + (", ..." if done.replacements > len(done.lines) else "")
    plural = "s" * (done.replacements > 1)
    return answer(f"made {done.replacements} replacement{plural} in {scope.absolute(args.path)} (line{plural} {lines})")


class SearchArguments(filesystem.Search, InBox):
    model_config = Shape.model_config


@tool("SearchFiles", reads_only=True)
async def search_files(caller: Caller, args: SearchArguments) -> types.CallToolResult:
    """Find files by name (glob) or lines by content (pattern). With neither it lists a folder; set depth to 1 for just
    that folder.
    """
    scope = await caller.scope(args.box)
    found = await filesystem.search(scope, args)
    lines, room = [], caller.boxes.settings.max_output_chars
    for match in found.matches:
        path = match.path.removeprefix(f"{scope.workspace}/") + "/" * (match.type == "dir")
        lines.append(f"{path}:{match.line}:{match.text}" if match.line else path)
        room -= len(lines[-1]) + 1
        if room < 0:
            break
    if found.truncated or len(lines) < len(found.matches):
        lines.append(f"{MARKER}\n[There are more. Narrow the search{', or raise limit' * (room >= 0)}.]")
    return answer("\n".join(lines) or "nothing found")


TOOLS = (read_file, write_file, edit_file, search_files)
