"""The MCP tools for files."""

from mcp import types
from pydantic import Field

from ...abilities.files import encodings, filesystem, read
from ...abilities.files.encodings import Encoding
from ...abilities.shell.output import MARKER
from ...state.spec import SystemText, Text
from .tool import Caller, InBox, ToolModel, image_content, text_result, tool, with_note


class FileArguments(InBox):
    path: SystemText
    """Absolute, or from the workspace."""
    encoding: Encoding | None = None


class ReadArguments(FileArguments):
    start_line: int = Field(1, ge=0)
    line_count: int | None = Field(None, ge=1)


class ReadResult(ToolModel):
    path: str
    content: str
    encoding: str | None = None
    """Left out for plain UTF-8."""
    note: str | None = None


# No output schema: with one, clients insist on structured content, and an image must come without.
@tool("ReadFile", read_only=True)
async def read_file(caller: Caller, args: ReadArguments) -> types.CallToolResult:
    """Read a text file, or some of its lines, or a PNG, JPEG, GIF or WebP image."""
    scope = await caller.scope(args.box)
    limit = caller.boxes.settings.max_read_kb << 10
    view = await read.view(scope, args.path, read.Range(max(1, args.start_line), args.line_count, limit), args.encoding)
    if isinstance(view, read.Picture):
        return types.CallToolResult(content=[image_content(view.data, view.media_type)])
    note = None
    if view.next_line:
        rest = "Read the rest of this long line with a command. " if view.cut_in_line else ""
        note = f"{MARKER}\n[{rest}Go on with startLine={view.next_line}.]"
    elif view.lines_in_all is not None:
        plural = "" if view.lines_in_all == 1 else "s"
        note = f"[startLine is past the end: the file has {view.lines_in_all} line{plural}.]"
    about_encoding = _encoding_note(view, args.encoding)
    text = view.content.encode(errors="replace")
    asides = [*filter(None, [about_encoding]), *(f"[{each}]" for each in scope.box.folders.explain(text))]
    notes = "\n".join(filter(None, [note, *asides]))
    encoding = None if view.encoding == "utf-8" else view.encoding
    result = ReadResult(path=scope.absolute(args.path), content=view.content, encoding=encoding, note=notes or None)
    # The first block stays the bare content, which a client may write back.
    answer = text_result("\n".join(filter(None, [result.content, note])), result)
    answer.content += [types.TextContent(text=aside) for aside in asides]
    return answer


def _encoding_note(view: read.Lines, given: str | None) -> str | None:
    if not view.is_guess:
        is_expected = view.encoding == (given or "utf-8")
        return None if is_expected else f"[Read as {view.encoding}. Set encoding to write it back that way.]"
    if view.encoding == "utf-8":
        return "[Some bytes are not UTF-8, and are shown as U+FFFD. If you know the file's encoding, set encoding.]"
    return f"[Not UTF-8. Read as {view.encoding}, which is a guess: check the text. Set encoding to edit or write it.]"


class WriteArguments(FileArguments):
    content: Text
    create_dirs: bool = False


class WriteResult(ToolModel):
    path: str
    bytes: int
    created: bool
    note: str | None = None


@tool("WriteFile", read_only=False, result=WriteResult)
async def write_file(caller: Caller, args: WriteArguments) -> types.CallToolResult:
    """Create or replace a file. To change part, use EditFile."""
    scope = await caller.scope(args.box)
    content = encodings.encode(args.content, args.encoding or "utf-8")
    written = await filesystem.write(scope, args.path, content, parents=args.create_dirs)
    path = scope.absolute(args.path)
    note = " ".join(scope.box.folders.take_notices()) or None
    result = WriteResult(path=path, bytes=written.bytes, created=written.created, note=note)
    return text_result(with_note(f"wrote {written.bytes} bytes to {path}", note), result)


class EditArguments(FileArguments):
    old_text: Text
    """Exact text, with enough around it to occur once."""
    new_text: Text
    replace_all: bool = False


@tool("EditFile", read_only=False)
async def edit_file(caller: Caller, args: EditArguments) -> str:
    """Replace exact text in a file, keeping its encoding and line endings."""
    scope = await caller.scope(args.box)
    edited = await filesystem.edit(
        scope, args.path, args.old_text, args.new_text, replace_all=args.replace_all, encoding=args.encoding
    )
    lines = ", ".join(map(str, edited.lines)) + (", ..." if edited.replacements > len(edited.lines) else "")
    plural = "s" if edited.replacements > 1 else ""
    made = f"made {edited.replacements} replacement{plural} in {scope.absolute(args.path)} (line{plural} {lines})"
    made += "" if edited.encoding in (None, "utf-8") else f", as {edited.encoding}"
    return with_note(made, " ".join(scope.box.folders.take_notices()))


class SearchArguments(filesystem.Search, InBox):
    model_config = ToolModel.model_config


@tool("SearchFiles", read_only=True)
async def search_files(caller: Caller, args: SearchArguments) -> str:
    """Find files by name (glob) or lines by content (pattern). With neither, list a folder, to depth."""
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
    lines = lines or ["nothing found"]
    if found.undecoded:
        lines.append(f"[{found.undecoded} of the files did not decode. Set encoding to search them.]")
    return "\n".join(lines)
