"""The MCP tools for a box's network policy. None of them loosens it, whatever the token."""

from typing import Annotated, Literal

from ...base.errors import DeskboxError
from ...box.box import Box
from ...manager import network
from ...manager.network import NetworkChange, NetworkInfo
from ...state.spec import AllowRules
from .tool import AcceptSingleItem, Caller, InBox, tool

_MAX_DENIALS = 20


@tool("ReadNetwork", read_only=True)
async def read_network(caller: Caller, args: InBox) -> str:
    """See what the box may reach, what it was denied, and which secrets its HTTPS requests can carry."""
    box = caller.box(args.box)
    return _format_network(box, await network.describe(box))


class TightenArguments(InBox):
    mode: Literal["allowlist", "none"] | None = None
    allow: Annotated[AllowRules | None, AcceptSingleItem] = None
    """All that stays allowed: hosts, *.name, addresses or ranges, each with :port if wanted, or `packages`."""


@tool("TightenNetwork", read_only=False)
async def tighten_network(caller: Caller, args: TightenArguments) -> str:
    """Restrict the box's network access, at once. Only the owner can undo it."""
    if args.mode is None and args.allow is None:
        raise DeskboxError("invalid_request", "Give mode or allow.")
    box = caller.box(args.box)
    change = NetworkChange(mode=args.mode, allow=args.allow)
    return _format_network(box, await network.change(box, caller.principal, change))


def _format_network(box: Box, info: NetworkInfo) -> str:
    lines = [f"mode: {info.mode}", f"allow: {', '.join(info.allow) or '(nothing)'}"]
    for label, items in (("packages", info.packages), ("host ports", info.host_ports)):
        if items:
            lines.append(f"{label}: {', '.join(map(str, items))}")
    if info.ssh_agent:
        lines.append("the owner's ssh-agent is at $SSH_AUTH_SOCK")
    lines += [
        f"secret {name}: for {', '.join(secret.hosts)}; git has it, as does an Authorization header that holds "
        + (" or ".join(f"${variable}" for variable in secret.env) or secret.placeholder)
        for name, secret in box.vault.bound_to(box.record).items()
        if not secret.sign_in
    ]
    lines += [
        f"denied {denial.count}x: {denial}"
        + (f"; ask the owner to run: deskbox network allow -b {box.name} {denial.rule}" if denial.rule else "")
        for denial in info.denials[:_MAX_DENIALS]
    ]
    return "\n".join(lines)
