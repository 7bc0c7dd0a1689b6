"""serve."""

import contextlib
import gc
import json
import logging
import os
import socket
import stat
import sys
import textwrap
from argparse import Namespace
from typing import TYPE_CHECKING

from ..base import logs, workspace
from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.settings import Settings, load
from ..base.version import __version__
from ..runtimes.registry import runtime_class
from . import beside, connect

if TYPE_CHECKING:
    from ..server.main import Ready

_WRAPPED = "_DESKBOX_WRAPPED"

log = logging.getLogger("deskbox")


def run(args: Namespace) -> int:
    settings = load(vars(args))
    try:
        _serve(args, settings)
    except DeskboxError as error:
        if settings.log_format == "text" or args.detached is not None:
            raise
        log.error("%s", error, extra={"facts": {"code": error.code}})
        return 1
    return 0


def _serve(args: Namespace, settings: Settings) -> None:
    logs.set_up(settings, is_detached=args.detached is not None)
    os.environ["PATH"] = workspace.search_path_without(workspace.default_workspace(settings))
    runtime = runtime_class(settings.runtime)(settings)
    if not os.environ.pop(_WRAPPED, None) and (wrapper := runtime.wrapper()):
        os.execvpe(wrapper[0], [*wrapper, sys.executable, *sys.orig_argv[1:]], os.environ | {_WRAPPED: "1"})
    supervisor = os.environ.pop("NOTIFY_SOCKET", None)  # taken out, so that no command inherits it
    if args.detached is not None:
        os.set_inheritable(args.detached, False)

    def on_ready(ready: "Ready") -> None:
        log.info("Serving at %s.", ready.url, extra={"in_banner": True})
        if supervisor:
            _tell_systemd(supervisor)
        if args.detached is not None:
            os.write(args.detached, b"\n")
            os.close(args.detached)
        elif args.json or settings.log_format == "text":  # a collector of logs must not be handed the tokens
            facts = _facts(ready, signs_in=not (supervisor or _prints_to_a_log()))
            print(json.dumps(facts) if args.json else _banner(ready, facts), flush=True)
        for finding in runtime.diagnose():
            if finding.status == "failed":
                log.warning("Boxes will not start: %s: %s. %s", finding.subject, finding.detail, finding.fix)
        if attach:
            attach()

    gc.disable()  # until `serve` is ready: loading makes no garbage, and looking for some takes a fifth of the time
    import uvloop

    from ..server.main import serve

    with beside.attachment(Home(settings.home)) if args.attach else contextlib.nullcontext() as attach:
        uvloop.run(serve(settings, on_ready, any_port=args.detached is not None))


def _tell_systemd(address: str) -> None:
    """So that `systemctl start` returns when requests are answered, and fails if they never are."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices, contextlib.suppress(OSError):
        notices.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)


def _prints_to_a_log() -> bool:
    """A link there would make an owner of whoever reads it, and nohup.out lies in the agent's workspace."""
    return stat.S_ISREG(os.fstat(1).st_mode) or "JOURNAL_STREAM" in os.environ


def _facts(ready: "Ready", *, signs_in: bool) -> dict[str, str]:
    from ..api.dashboard.links import SignInCodes, sign_in_link
    from ..auth.principal import OWNER

    dashboard = f"{ready.url}/"
    if signs_in:
        dashboard = sign_in_link(ready.url, "/", SignInCodes.of(ready.boxes.tokens).issue(OWNER))
    return {
        "url": ready.url,
        "dashboard_url": dashboard,
        "mcp_url": ready.mcp_url,
        "local_url": ready.local_url,
        "token": ready.boxes.tokens.standing["agent"],
        "workspace": str(ready.boxes.defaults.root or "/workspace"),
    }


def _banner(ready: "Ready", facts: dict[str, str]) -> str:
    settings = ready.boxes.settings
    # A token that was set on purpose is known already, and should stay out of service logs.
    token = "$MCP_AUTH_TOKEN" if settings.auth_token else facts["token"]
    private = ready.boxes.defaults.root is None
    entry = connect.http_entry("claude-code", ready.mcp_url, token)
    behind = f"\n  Listening    {ready.local_url} (for your proxy)" if ready.local_url != ready.url else ""
    signing_in = "This link works once; `deskbox open` makes another."
    if "#" not in facts["dashboard_url"]:
        signing_in = "`deskbox open` signs you in."
    return f"""\
Deskbox {__version__} is running. Ctrl+C stops it and keeps every box's files.

  Dashboard    {facts["dashboard_url"]}
               {signing_in}
  MCP          {ready.mcp_url}
  REST         {ready.url}/v1/docs{behind}
  Agent token  {token}{" (optional, with --no-auth)" if settings.no_auth else ""}
  Workspace    {facts["workspace"]}{" (private; to work on a folder of yours, set SANDBOX_ROOT)" if private else ""}

Give your MCP client this, or run `deskbox connect CLIENT` for its own format:

{textwrap.indent(json.dumps(connect.document("claude-code", entry), indent=2), "  ")}
"""
