"""Running `deskbox serve`: starting the server in this process, and announcing it once it is ready."""

import contextlib
import gc
import json
import logging
import os
import socket
import subprocess
import sys
import textwrap
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ..base import logs, workspace
from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.settings import Settings, load
from ..base.version import __version__
from ..runtimes.registry import runtime_class
from .mcp import config as mcp_config
from .wrapping import restart_under_wrapper

if TYPE_CHECKING:
    from ..server.main import Ready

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
    restart_under_wrapper(runtime_class(settings.runtime)(settings))
    notify_socket = os.environ.pop("NOTIFY_SOCKET", None)  # taken out, so that no command inherits it
    if args.detached is not None:
        os.set_inheritable(args.detached, False)

    def on_ready(ready: "Ready") -> None:
        log.info("Serving at %s.", ready.url, extra={"in_banner": True})
        if notify_socket:
            _notify_systemd(notify_socket)
        if args.detached is not None:
            os.write(args.detached, b"\n")
            os.close(args.detached)
        elif args.json or settings.log_format == "text":
            is_private = _is_stdout_a_persons_terminal()
            # A program that asks for JSON is starting the server in order to use it.
            info = _server_info(ready, with_token=is_private or args.json, with_sign_in_link=is_private)
            print(json.dumps(info) if args.json else _banner(ready, info), flush=True)
        if attach:
            attach()

    gc.disable()  # until `serve` is ready: imports create no garbage, and collecting takes a fifth of their time
    import uvloop

    from ..server.main import serve

    with _attached_terminal(Home(settings.home)) if args.attach else contextlib.nullcontext() as attach:
        uvloop.run(serve(settings, on_ready, any_port=args.detached is not None))


def _notify_systemd(address: str) -> None:
    """Reports readiness to systemd, so that `systemctl start` returns once requests are answered, or else fails."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
        sender.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)


def _is_stdout_a_persons_terminal() -> bool:
    """Returns whether credentials may be printed. A pipe or a file may be a log, and so may a container's console.

    An engine records the terminal of the session that its first process leads, as under `docker run -t`.
    """
    return os.isatty(1) and os.getsid(0) != 1


def _server_info(ready: "Ready", *, with_token: bool, with_sign_in_link: bool) -> dict[str, str]:
    """Returns what the banner shows, which is also what --json prints."""
    from ..api.dashboard.links import SignInCodes, sign_in_link
    from ..auth.principal import OWNER

    info = {
        "url": ready.url,
        "dashboard_url": f"{ready.url}/",
        "mcp_url": ready.mcp_url,
        "local_url": ready.local_url,
        "workspace": str(ready.boxes.defaults.root or "/workspace"),
    }
    if with_sign_in_link:
        info["dashboard_url"] = sign_in_link(ready.url, "/", SignInCodes.of(ready.boxes.tokens).issue(OWNER))
    if with_token:
        info["token"] = ready.boxes.tokens.standing["agent"]
    return info


def _banner(ready: "Ready", info: dict[str, str]) -> str:
    settings = ready.boxes.settings
    token = "$MCP_AUTH_TOKEN" if settings.auth_token else info.get("token", "TOKEN")
    token_line = token if settings.auth_token or "token" in info else "`deskbox connect CLIENT` prints it"
    is_private = ready.boxes.defaults.root is None
    entry = mcp_config.http_entry("claude-code", ready.mcp_url, token)
    proxy_line = f"\n  Listening    {ready.local_url} (for your proxy)" if ready.local_url != ready.url else ""
    sign_in_hint = "This link works once; `deskbox open` makes another."
    if "token" not in info:
        sign_in_hint = "`deskbox open` prints a link that signs you in."
    return f"""\
Deskbox {__version__} is running. Ctrl+C stops it and keeps every box's files.

  Dashboard    {info["dashboard_url"]}
               {sign_in_hint}
  MCP          {ready.mcp_url}
  REST         {ready.url}/v1/docs{proxy_line}
  Agent token  {token_line}{" (optional, with --no-auth)" if settings.no_auth else ""}
  Workspace    {info["workspace"]}{" (private; to work on a folder of yours, set SANDBOX_ROOT)" if is_private else ""}

Give your MCP client this, or run `deskbox connect CLIENT` for its own format:

{textwrap.indent(json.dumps(mcp_config.document("claude-code", entry), indent=2), "  ")}
"""


@contextlib.contextmanager
def _attached_terminal(home: Home) -> Iterator[Callable[[], None]]:
    """Yields a function that attaches a terminal in the server's own window, for `serve --attach`.

    The terminal is a separate process, so that a stalled window cannot stall the server. Meanwhile logs go to a file.
    """
    if not (os.isatty(0) and os.isatty(1)):
        message = "--attach needs a terminal. Leave it out, and run `deskbox attach` in one."
        raise DeskboxError("invalid_request", message)
    processes: list[subprocess.Popen[bytes]] = []
    root_logger = logging.getLogger()
    console_handlers = root_logger.handlers

    def start() -> None:
        file_handler = logging.FileHandler(home.logs / "server.log")
        file_handler.setFormatter(console_handlers[0].formatter)
        root_logger.handlers = [file_handler]
        argv = [sys.executable, "-P", "-m", "deskbox", "attach", "--follow", "--home", str(home.path)]
        processes.append(subprocess.Popen(argv))
        threading.Thread(target=restore_logging_on_exit, daemon=True).start()

    def restore_logging_on_exit() -> None:
        exit_code = processes[0].wait()
        root_logger.handlers = console_handlers
        if exit_code == 0:
            print("The server is still running. Ctrl+C stops it.", flush=True)

    try:
        yield start
    finally:
        for process in processes:
            process.terminate()
            process.wait()
