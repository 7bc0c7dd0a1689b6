"""The MCP tool that lists a box's ports, and creates preview links to them."""

from ...abilities import ports
from ..previews.app import Previews, ShareSeconds
from .tool import Caller, InBox, tool


class PreviewArguments(InBox):
    port: ports.Number | None = None
    share_seconds: ShareSeconds | None = None


@tool("OpenPreview", read_only=False)
async def open_preview(caller: Caller, args: PreviewArguments) -> str:
    """Get a browser URL for a box's port, private unless shareSeconds is set. Omit port to list ports."""
    box = caller.box(args.box)
    if args.port is None:
        lines = [f"{each.port} {each.process}".strip() for each in await ports.list_all(box)]
        return "\n".join(lines) or f"Nothing listens in box {box.name!r}."
    link = Previews.of(caller.boxes).link(caller.principal, box, args.port, caller.url, args.share_seconds)
    return f"{link.url}\nThe link works for {link.expires_at - box.clock.now():.0f} s."
