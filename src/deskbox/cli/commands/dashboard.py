"""`open` and `login`, which both take the user's browser to the dashboard."""

import os
import shutil
import sys
from argparse import ArgumentParser, Namespace
from subprocess import DEVNULL, Popen

from ...base.errors import DeskboxError
from ...client.rest import RestClient, box_path
from .. import output, project
from ..arguments import CommandSet, argument, flag
from ..connection import client_of, user_name

commands = CommandSet()


@commands.command("open", project.OPTIONAL_BOX, flag("--print", help="Only print the link."))
def open_dashboard(args: Namespace) -> None:
    box = args.box or project.project_box_name(args, create=True)
    _show_view(args, f"/boxes/{client_of(args).call('GET', box_path(box))['name']}" if box else "/")


def _add_box_or_accounts(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("-b", "--box", help="Default: the box that works on the current folder, or default.")
    group.add_argument("--accounts", action="store_true", help="Use the accounts box. URLs default to its web apps.")


@commands.command(
    "login",
    argument("urls", nargs="*", metavar="URL"),
    _add_box_or_accounts,
    flag("--print", help="Only print the link to the browser."),
)
def login(args: Namespace) -> None:
    if not args.accounts:
        args.box = project.box_name(args)
    client = client_of(args)
    if args.accounts:
        _start_accounts_box(client, args)

    def post(route: str, body: object = None) -> None:
        client.call("POST", box_path(args.box, route), body)

    # Sites are warier of a headless browser.
    has_desktop = client.call("GET", box_path(args.box, "/status"))["services"]["vnc"]
    post("/control/take", {"person": user_name()})
    try:
        post("/browser/start", {"mode": "desktop" if has_desktop else None})
        for index, url in enumerate(args.urls):
            try:
                post("/browser/act", {"action": "new_tab" if index or not has_desktop else "navigate", "url": url})
            except DeskboxError as error:
                print(f"deskbox: {url}: {error}", file=sys.stderr)
        _show_view(args, f"/boxes/{args.box}/{'desktop' if has_desktop else 'browser'}")
        output.print_note("Sign in there, then press Enter here. Until then the agent cannot use the browser.")
        sys.stdin.readline()
        post("/browser/stop")
        output.print_note("The sign-ins are saved in the box's browser profile.")
    finally:
        post("/control/release", {"person": user_name(), "note": "I was signing in to sites in the browser."})


def _start_accounts_box(client: RestClient, args: Namespace) -> None:
    web_apps = client.call("GET", "/v1/web-apps")
    args.box = web_apps["box"]
    args.urls = args.urls or [app["url"] for app in web_apps["apps"]]
    if all(box["name"] != args.box for box in client.call("GET", "/v1/boxes")["boxes"]):
        client.call("POST", "/v1/boxes", {"name": args.box, "start_on_use": True})
    client.call("POST", box_path(args.box, "/start"))


def _show_view(args: Namespace, view: str) -> None:
    """Prints a one-time sign-in link to a view such as `/boxes/default/browser`, and opens it unless flags forbid."""
    url = client_of(args).call("POST", "/v1/sessions/links", {"view": view})["url"]
    if args.json:
        output.print_json({"url": url})
        return
    print(output.printable(url), flush=True)
    if not args.print:
        next_step = "Opening it in your browser." if _launch_browser(url) else "Open it in a browser."
        output.print_note(f"{next_step} It works once, and makes whoever uses it the owner.")


def _launch_browser(url: str) -> bool:
    # Not `webbrowser`, which with no display would spend the link on a text browser.
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    system_opener = "open" if sys.platform == "darwin" else "xdg-open" if has_display else ""
    program = shutil.which(os.environ.get("BROWSER", "")) or shutil.which(system_opener)
    if not (program and url.startswith(("http://", "https://"))):  # a remote server chose the URL
        return False
    Popen([program, url], stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
    return True
