"""serve."""

import contextlib
import json
import logging
import os
import sys
import textwrap
from argparse import Namespace
from typing import TYPE_CHECKING

from .. import __version__, workspace
from ..home import Home
from ..runtimes.registry import runtime_class
from ..settings import Settings, load
from . import beside, connect

if TYPE_CHECKING:
    from ..gateway.server import Ready

_WRAPPED = "_DESKBOX_WRAPPED"

log = logging.getLogger("deskbox")


def run(args: Namespace) -> None:
    settings = load(vars(args))
    os.environ["PATH"] = workspace.search_path_without(workspace.default_workspace(settings))
    runtime = runtime_class(settings.runtime)(settings)
    if not os.environ.pop(_WRAPPED, None) and (wrapper := runtime.wrapper()):
        os.execvpe(wrapper[0], [*wrapper, sys.executable, *sys.orig_argv[1:]], os.environ | {_WRAPPED: "1"})
    _set_up_logging(settings)
    if args.detached is not None:
        os.set_inheritable(args.detached, False)

    def on_ready(ready: "Ready") -> None:
        if args.detached is not None:
            log.info("Serving at %s.", ready.url)
            os.write(args.detached, b"\n")
            os.close(args.detached)
        else:
            print(json.dumps(_facts(ready)) if args.json else _banner(ready), flush=True)
        for finding in runtime.diagnose():
            if finding.status == "failed":
                log.warning("Boxes will not start: %s: %s. %s", finding.subject, finding.detail, finding.fix)
        if attach:
            attach()

    import uvloop

    from ..gateway.server import serve

    with beside.attachment(Home(settings.home)) if args.attach else contextlib.nullcontext() as attach:
        uvloop.run(serve(settings, on_ready, any_port=args.detached is not None))


def _set_up_logging(settings: Settings) -> None:
    debugging = settings.log_level == "debug"
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level="INFO" if debugging else "WARNING")
    log.setLevel(settings.log_level.upper())


def _facts(ready: "Ready") -> dict[str, str]:
    return {
        "url": ready.url,
        "mcp_url": ready.mcp_url,
        "token": ready.boxes.tokens.standing["agent"],
        "workspace": str(ready.boxes.services.defaults.root or "/workspace"),
    }


def _banner(ready: "Ready") -> str:
    settings, facts = ready.boxes.settings, _facts(ready)
    # A token that was set on purpose is known already, and should stay out of service logs.
    token = "$MCP_AUTH_TOKEN" if settings.auth_token else facts["token"]
    private = ready.boxes.services.defaults.root is None
    entry = connect.http_entry("claude-code", ready.mcp_url, token)
    return f"""\
Deskbox {__version__} is running. Ctrl+C stops it and keeps every box's files.

  MCP          {ready.mcp_url}
  REST         {ready.url}/v1/docs
  Agent token  {token}{" (optional, with --no-auth)" if settings.no_auth else ""}
  Workspace    {facts["workspace"]}{" (private; to work on a folder of yours, set SANDBOX_ROOT)" if private else ""}

Give your MCP client this, or run `deskbox connect CLIENT` for its own format:

{textwrap.indent(json.dumps(connect.document("claude-code", entry), indent=2), "  ")}
"""
