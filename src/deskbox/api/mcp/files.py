"""The MCP tools for files."""

from typing import Annotated

from mcp import types
from pydantic import Field

from ...abilities.budget import MARKER, Budget
from ...abilities.files import encodings, filesystem, read
from ...abilities.files.encodings import Encoding
from ...abilities.text import ellipsize
from ...state.spec import SystemText, Text
from .schemas import Connection, Variant
from .tool import AcceptJsonText, Caller, InBox, ToolModel, image_content, text_result, tool, with_note

_MAX_PATH_CHARS = 100
_SKIPPED = {
    "generated": "Skipped generated folders: {}. Set includeGenerated to look inside.",
    "binary": "Skipped binary files: {}.",
    "symlink": "Did not follow symlinks: {}. Give one as path to search it.",
    "unreadable": "Could not read: {}.",
    "kernel": "Skipped the kernel's folders: {}.",
}


class FileArguments(InBox):
    path: SystemText
    """Absolute, or from the workspace."""
    encoding: Encoding | None = None


class ReadArguments(FileArguments):
    start_line: int = Field(1, ge=0)
    line_count: int | None = Field(None, ge=1)
    start_column: int | None = Field(None, ge=0)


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
    page = Budget.of(caller.boxes.settings.max_read_kb << 10)
    wanted = read.Range(max(1, args.start_line), args.line_count, page.size, args.start_column or 1, page.lines)
    view = await read.view(scope, args.path, wanted, args.encoding)
    if isinstance(view, read.Picture):
        return types.CallToolResult(content=[image_content(view.data, view.media_type)])
    note = None
    if view.next_line:
        column = f", startColumn={view.next_column}" if view.next_column else ""
        note = f"{MARKER}\n[Go on with startLine={view.next_line}{column}.]"
    elif view.lines_in_all is not None:
        plural = "" if view.lines_in_all == 1 else "s"
        note = f"[startLine is past the end: the file has {view.lines_in_all} line{plural}.]"
    about_encoding = _encoding_note(view, args.encoding)
    text = view.content.encode(errors="replace")
    asides = [*filter(None, [about_encoding]), *(f"[{each}]" for each in scope.box.folders.explain(text))]
    if advice := read.pdf_advice(scope, args.path, text):  # not every PDF is binary
        asides.append(f"[{advice}]")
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


def _without_edit_file(connection: Connection) -> Variant | None:
    return None if "EditFile" in connection.tools else Variant(description="Create or replace a file.")


@tool("WriteFile", read_only=False, result=WriteResult, variant=_without_edit_file)
async def write_file(caller: Caller, args: WriteArguments) -> types.CallToolResult:
    """Create or replace a file. To change part, use EditFile."""
    scope = await caller.scope(args.box)
    content = encodings.encode(args.content, args.encoding or "utf-8")
    written = await filesystem.write(scope, args.path, content, parents=args.create_dirs)
    path = scope.absolute(args.path)
    note = " ".join(scope.box.folders.take_notices()) or None
    result = WriteResult(path=path, bytes=written.bytes, created=written.created, note=note)
    return text_result(with_note(f"wrote {written.bytes} bytes to {path}", note), result)


class OneEdit(ToolModel):
    old_text: Text
    new_text: Text
    replace_all: bool | None = None


class EditArguments(FileArguments):
    old_text: Text | None = None
    """Exact text, with enough around it to occur once."""
    new_text: Text | None = None
    replace_all: bool = False
    edits: Annotated[list[OneEdit] | None, AcceptJsonText] = Field(None, max_length=filesystem.MAX_EDITS)
    """Instead, several in order: all or none."""


@tool("EditFile", read_only=False)
async def edit_file(caller: Caller, args: EditArguments) -> str:
    """Replace exact text in a file, keeping its encoding and line endings."""
    scope = await caller.scope(args.box)
    listed = [filesystem.Replacement(each.old_text, each.new_text, bool(each.replace_all)) for each in args.edits or ()]
    edits = filesystem.replacements(args.old_text, args.new_text, args.replace_all, listed)
    edited = await filesystem.edit(scope, args.path, edits, encoding=args.encoding)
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
    rows = _search_rows(found.matches, scope.workspace, has_context=args.context > 0)
    fitting = caller.budget.start_of(whole := "".join(f"{row}\n" for row in rows))
    lines = [fitting.rpartition("\n")[0] or fitting] if rows else ["nothing found"]
    if len(fitting) < len(whole):
        lines.append(f"{MARKER}\n[There are more. Narrow the search.]")
    elif found.truncated:
        lines.append(f"{MARKER}\n[There are more. Narrow the search, or raise limit.]")
    if found.undecoded:
        lines.append(f"[{found.undecoded} of the files did not decode. Set encoding to search them.]")
    return "\n".join([*lines, *(_format_skipped(each, scope.workspace) for each in found.skipped)])


def _search_rows(matches: list[filesystem.Match], workspace: str, *, has_context: bool) -> list[str]:
    """Formats matches as grep does: `path:line:text`, `path-line-text` for context, and `--` between groups."""
    rows: dict[tuple[str, int], str] = {}
    for match in matches:
        path = match.path.removeprefix(f"{workspace}/") + ("/" if match.type == "dir" else "")
        if not match.line:
            rows[path, 0] = path
            continue
        for number, text in enumerate(match.before or (), match.line - len(match.before or ())):
            rows.setdefault((path, number), f"{path}-{number}-{text}")
        part = f" [part of a long line, from column {match.column}]" if match.column else ""
        rows[path, match.line] = f"{path}:{match.line}:{match.text}{part}"
        for number, text in enumerate(match.after or (), match.line + 1):
            rows.setdefault((path, number), f"{path}-{number}-{text}")
    lines: list[str] = []
    for (path, number), row in rows.items():
        begins_group = has_context and lines and number and (path, number - 1) not in rows
        lines += ["--", row] if begins_group else [row]
    return lines


def _format_skipped(skipped: filesystem.Skipped, workspace: str) -> str:
    paths = ", ".join(ellipsize(path.removeprefix(f"{workspace}/"), _MAX_PATH_CHARS) for path in skipped.paths)
    more = f" and {skipped.count - len(skipped.paths)} more" if skipped.count > len(skipped.paths) else ""
    return f"[{_SKIPPED[skipped.reason].format(paths + more)}]"
