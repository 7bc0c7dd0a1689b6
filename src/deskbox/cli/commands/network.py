"""`network`: a box's firewall rules."""

from argparse import Namespace
from typing import Any

from ...client.rest import box_path
from .. import output, project
from ..arguments import CommandSet, argument
from ..connection import client_of

_RULES = argument("rules", nargs="+", metavar="RULE")
_PORTS = argument("ports", nargs="+", type=int, metavar="PORT")

commands = CommandSet()
actions = commands.group("network")


@actions.action("show", "Show a box's rules, and the connections that it was denied.", project.BOX)
def show(args: Namespace) -> None:
    policy = _call(args, "GET", "/network")
    _print_policy(args, policy)
    if policy["denials"] and not args.json:
        print()
        header = ["DENIED", "PORT", "TIMES", "AGO", "REASON", "RULE TO ALLOW IT"]
        output.print_table([header, *map(_denial_row, policy["denials"])])


@actions.action(
    "mode",
    "Change a box's network mode, at once.",
    argument("mode", choices=("public", "allowlist", "none")),
    project.BOX,
)
def set_mode(args: Namespace) -> None:
    _print_policy(args, _call(args, "PUT", "/network", {"mode": args.mode}))


@actions.action("allow", "Add rules: NAME, *.NAME, an address or range, with :PORT; or packages.", _RULES, project.BOX)
def allow(args: Namespace) -> None:
    for rule in args.rules:
        policy = _call(args, "POST", "/network/allow", {"rule": rule})
    _print_policy(args, policy)


@actions.action("rm", "Remove rules, and close the connections that needed them.", _RULES, project.BOX)
def remove_rules(args: Namespace) -> None:
    _print_policy(args, _call(args, "DELETE", "/network/allow", rule=args.rules))


@actions.action(
    "add-port", "Add host ports: ports of this machine's loopback that the box can reach.", _PORTS, project.BOX
)
def add_host_ports(args: Namespace) -> None:
    _print_policy(args, _call(args, "POST", "/network/host-ports", {"ports": args.ports}))


@actions.action("rm-port", "Remove host ports, and close their connections.", _PORTS, project.BOX)
def remove_host_ports(args: Namespace) -> None:
    _print_policy(args, _call(args, "DELETE", "/network/host-ports", port=args.ports))


@actions.action(
    "ssh-agent",
    "Let a box sign with the keys in the server's ssh-agent.",
    argument("state", choices=("on", "off")),
    project.BOX,
)
def set_ssh_agent(args: Namespace) -> None:
    _print_policy(args, _call(args, "PUT", "/network", {"ssh_agent": args.state == "on"}))


def _call(args: Namespace, method: str, route: str, body: object = None, **query: object) -> Any:
    args.box = project.box_name(args, create=True)
    return client_of(args).call(method, box_path(args.box, route), body, **query)


def _denial_row(denial: dict[str, Any]) -> list[str]:
    port = str(denial["port"] or "-")
    age = output.format_age(denial["last_at"])
    return [denial["host"], port, str(denial["count"]), age, denial["reason"], denial["rule"] or "-"]


def _print_policy(args: Namespace, policy: dict[str, Any]) -> None:
    lists = ("allow", "packages", "host_ports", "secrets")
    rows = [[name.replace("_", " "), " ".join(map(str, policy[name]))] for name in lists if policy[name]]
    if policy["ssh_agent"]:
        rows.append(["ssh-agent", "on"])
    output.print_listing(args, policy, ["mode", policy["mode"]], rows)
