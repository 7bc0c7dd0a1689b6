"""The listeners that a box needs for outbound traffic, and the proxy environment variables that point to them."""

import logging
import urllib.request
from collections.abc import Collection

from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..guest.shared.locations import DNS_PORT, PROXY_PORT, REDIRECT_PORT
from .policy import NetworkPolicy

BASIC_ROLES = ("redirect", "proxy", "dns-tcp", "dns-udp")
PROXY_ENV = {
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), f"http://127.0.0.1:{PROXY_PORT}"),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1"),
}

log = logging.getLogger("deskbox")


def check_host_ports(ports: Collection[int]) -> None:
    if taken := {REDIRECT_PORT, PROXY_PORT, DNS_PORT} & set(ports):
        raise DeskboxError("unsupported", f"Port {min(taken)} carries a box's own traffic. Choose another host port.")


def roles(policy: NetworkPolicy) -> list[str]:
    if policy.mode == "none":
        return []
    check_host_ports(policy.host_ports)
    return [*BASIC_ROLES, *map(str, policy.host_ports)]


def report_taken(box: str, taken: Collection[str], before: NetworkPolicy | None) -> None:
    """Reports host ports on which the box listens itself. Raises `in_use` for one that was not there `before`."""
    for port in taken:
        if before and int(port) not in before.host_ports:
            message = f"A program in box {box!r} is using port {port}, so it cannot be a host port. Stop that program."
            raise DeskboxError("in_use", message)
        log.warning("A program in box %r is using port %s, so that host port is closed until it restarts.", box, port)


def proxy_env(policy: NetworkPolicy, proxies: dict[str, str]) -> dict[str, str]:
    """Returns a box's proxy environment variables. Behind a host proxy, only programs that use them get out."""
    return PROXY_ENV if proxies.keys() & {"http", "https"} and policy.mode != "none" else {}


def host_proxies(settings: Settings) -> dict[str, str]:
    proxies = urllib.request.getproxies_environment() if settings.carry_over else {}
    usable = {"no": proxies.get("no", "")}
    for scheme in ("http", "https"):
        if url := proxies.get(scheme) or proxies.get("all"):
            url = url if "://" in url else f"http://{url}"
            if url.startswith(("http://", "https://")):
                usable[scheme] = url
            else:
                log.warning("Boxes can use only an HTTP proxy, so their %s traffic goes out directly.", scheme)
    return usable
