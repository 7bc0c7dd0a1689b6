"""The tools for a box's network. None of them loosens it, whatever the token."""

from typing import Annotated, Literal

from mcp import types

from ...base.errors import DeskboxError
from ...box.box import Box
from ...manager import network
from ...manager.network import NetworkChange, NetworkInfo
from ...state.spec import AllowRules
from .tool import Caller, InBox, MaybeAsList, answer, tool

_DENIALS_SHOWN = 20


@tool("ReadNetwork", reads_only=True)
async def read_network(caller: Caller, args: InBox) -> types.CallToolResult:
    """See what the box may reach, what it was denied, and which secrets its HTTPS requests can carry."""
    box = caller.box(args.box)
    return answer(_text(box, await network.describe(box)))


class TightenArguments(InBox):
    mode: Literal["allowlist", "none"] | None = None
    allow: Annotated[AllowRules | None, MaybeAsList] = None
    """All that is to stay open: names, *.name, addresses or ranges, each with :port if wanted, or `packages`."""


@tool("TightenNetwork", reads_only=False)
async def tighten_network(caller: Caller, args: TightenArguments) -> types.CallToolResult:
    """Let the box reach less, at once. Only the owner can undo it."""
    if args.mode is None and args.allow is None:
        raise DeskboxError("invalid_request", "Give mode or allow.")
    box = caller.box(args.box)
    wanted = NetworkChange(mode=args.mode, allow=args.allow)
    return answer(_text(box, await network.change(box, caller.agent, wanted)))


def _text(box: Box, info: NetworkInfo) -> str:
    lines = [f"mode: {info.mode}", f"allow: {', '.join(info.allow) or '(nothing)'}"]
    for label, items in (("packages", info.packages), ("host ports", info.host_ports)):
        lines += [f"{label}: {', '.join(map(str, items))}"] if items else []
    lines += ["the owner's ssh-agent is at $SSH_AUTH_SOCK"] * info.ssh_agent
    lines += [
        f"secret {name}: for {', '.join(kept.hosts)}; git has it, as does an Authorization header that holds "
        + (" or ".join(f"${variable}" for variable in kept.env) or kept.placeholder)
        for name, kept in box.vault.bound_to(box.record).items()
    ]
    lines += [
        f"denied {denial.count}x: {denial}"
        + (f"; ask the owner to run: deskbox network allow -b {box.name} {denial.rule}" if denial.rule else "")
        for denial in info.denials[:_DENIALS_SHOWN]
    ]
    return "\n".join(lines)


TOOLS = (read_network, tighten_network)
