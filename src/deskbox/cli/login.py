"""login: a person signs in to sites, in the profile that a box's agent then uses."""

import sys
from argparse import Namespace

from ..base.errors import DeskboxError
from ..client.http import Client, box_path
from . import dashboard
from .session import client_of, person


def run(args: Namespace) -> None:
    client = client_of(args)
    if args.accounts:
        _open_accounts_box(client, args)

    def post(route: str, body: object = None) -> None:
        client.call("POST", box_path(args.box, route), body)

    # Sites are warier of a browser that has no window.
    has_desktop = client.call("GET", box_path(args.box, "/status"))["services"]["vnc"]
    post("/control/take", {"person": person()})
    try:
        post("/browser/start", {"mode": "desktop" if has_desktop else None})
        for number, url in enumerate(args.urls):
            try:
                post("/browser/act", {"action": "new_tab" if number or not has_desktop else "navigate", "url": url})
            except DeskboxError as error:
                print(f"deskbox: {url}: {error}", file=sys.stderr)
        dashboard.show_link(args, dashboard.link(args, f"/boxes/{args.box}/{'desktop' if has_desktop else 'browser'}"))
        print("Sign in there, then press Enter here. Until then the agent cannot use the browser.", file=sys.stderr)
        sys.stdin.readline()
        post("/browser/stop")
        print("The sign-ins are saved in the box's browser profile.", file=sys.stderr)
    finally:
        post("/control/release", {"person": person(), "note": "I was signing in to sites in the browser."})


def _open_accounts_box(client: Client, args: Namespace) -> None:
    web = client.call("GET", "/v1/web-apps")
    args.box, args.urls = web["box"], args.urls or [app["url"] for app in web["apps"]]
    if all(box["name"] != args.box for box in client.call("GET", "/v1/boxes")["boxes"]):
        client.call("POST", "/v1/boxes", {"name": args.box, "start_on_use": True})
    client.call("POST", box_path(args.box, "/start"))
