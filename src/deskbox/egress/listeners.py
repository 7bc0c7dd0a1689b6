"""The listeners that a box needs for outbound traffic, and the proxy environment variables that point to them."""

import logging
import urllib.request

from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..guest.shared.locations import DNS_PORT, PROXY_PORT, REDIRECT_PORT
from .policy import NetworkPolicy

PROXY_ENV = {
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), f"http://127.0.0.1:{PROXY_PORT}"),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1"),
}

log = logging.getLogger("deskbox")


def roles(policy: NetworkPolicy) -> list[str]:
    if policy.mode == "none":
        return []
    if taken := {REDIRECT_PORT, PROXY_PORT, DNS_PORT} & set(policy.host_ports):
        raise DeskboxError("unsupported", f"Port {min(taken)} carries a box's own traffic. Choose another host port.")
    return ["redirect", "proxy", "dns-tcp", "dns-udp", *map(str, policy.host_ports)]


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
