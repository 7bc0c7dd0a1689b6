"""Each preview's origin: a subdomain where that is possible, and otherwise a port of its own."""

import contextlib
import json
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

from ...auth.principal import OWNER
from ...base.errors import DeskboxError
from ...base.home import write_private
from ...manager.manager import BoxManager
from ..http.listeners import DEFAULT_ADDRESS, bind
from .keys import LABEL, Target

_MAX_PORTS = 100
# So that one box cannot take them all.
_MAX_PORTS_PER_BOX = 25
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")


class Origins:
    def __init__(self, boxes: BoxManager, listen: Callable[[socket.socket], None]) -> None:
        self._boxes, self._settings, self._listen = boxes, boxes.settings, listen
        self._domains = ("localhost", self._settings.preview_domain)
        self._file = self._settings.home / "preview-ports.json"
        self._by_port: dict[int, Target] = {}
        """In order of assignment, oldest first."""
        host, port = self._settings.addr or DEFAULT_ADDRESS
        self._host, first = self._settings.preview_addr or (host, port and port + 1)
        self._range = range(first, min(first + _MAX_PORTS, 65536)) if first else None

    def resume(self) -> None:
        """Listens again on the ports that links already name."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            for port, *target in json.loads(self._file.read_text()):
                if self._range is None or port in self._range:
                    self._try_listen(port, Target(*target))

    def target_of(self, host: str, port: int | None) -> Target | None:
        """Returns the preview that a request is for, by its Host and the port that it arrived on."""
        if port in self._by_port:
            return self._by_port[port]
        label, _, domain = host.partition(":")[0].partition(".")
        parts = LABEL.fullmatch(label) if domain in self._domains else None
        return Target(parts["port"], parts["box_id"]) if parts else None

    def has_port(self, port: int | None) -> bool:
        return port in self._by_port

    def is_local(self, base_url: str) -> bool:
        """Returns whether a client at `base_url` gets subdomains of localhost, which no certificate covers."""
        base, settings = urlsplit(base_url), self._settings
        is_configured = settings.preview_domain or settings.preview_addr
        return not is_configured and base.scheme == "http" and base.hostname in _LOCAL_NAMES

    def origin(self, target: Target, base_url: str) -> str:
        base, settings = urlsplit(base_url), self._settings
        if settings.preview_domain or self.is_local(base_url):
            port = f":{base.port}" if base.port else ""
            return f"{base.scheme}://{target.label}.{settings.preview_domain or 'localhost'}{port}"
        if base.scheme == "https" and not (settings.tls_cert or settings.preview_addr):
            raise DeskboxError(
                "unsupported",
                "Behind a proxy, previews and VS Code need names of their own. Set DESKBOX_PREVIEW_DOMAIN; "
                "or DESKBOX_PREVIEW_ADDR, to serve them past the proxy without TLS.",
            )
        name = base.netloc.removesuffix(f":{base.port}")
        return f"{'https' if settings.tls_cert else 'http'}://{name}:{self._port_of(target)}"

    def _port_of(self, target: Target) -> int:
        """Returns a preview's own port, assigning one if need be."""
        # On a shared port previews would be one origin, and could read each other.
        if known := next((port for port, each in self._by_port.items() if each == target), None):
            return known
        if sum(each.box_id == target.box_id for each in self._by_port.values()) >= _MAX_PORTS_PER_BOX:
            advice = "Use one of their ports, or set DESKBOX_PREVIEW_DOMAIN."
            raise DeskboxError("in_use", f"The box has {_MAX_PORTS_PER_BOX} previews. {advice}")
        unused = self._range or ([0] if len(self._by_port) < _MAX_PORTS else [])
        attempts = (self._try_listen(port, target) for port in unused if port not in self._by_port)
        port = next(filter(None, attempts), None) or self._reassign_port(target)
        write_private(self._file, json.dumps([[port, *each] for port, each in self._by_port.items()]), durable=False)
        return port

    def _try_listen(self, port: int, target: Target) -> int | None:
        try:
            listener = bind(self._host, port)
        except OSError:
            return None
        port = int(listener.getsockname()[1])
        self._by_port[port] = target
        self._listen(listener)
        return port

    def _reassign_port(self, target: Target) -> int:
        """Reassigns a deleted box's port. This is the last resort, since a browser may still hold that box's data."""
        alive = {box.record.id for box in self._boxes.list(OWNER)}
        for port, old in self._by_port.items():
            if old.box_id not in alive:
                del self._by_port[port]
                self._by_port[port] = target
                return port
        raise DeskboxError(
            "in_use",
            f"None of the {_MAX_PORTS} ports for previews is free at {self._host or 'this machine'}. "
            "Delete a box that has some, check DESKBOX_PREVIEW_ADDR, or set DESKBOX_PREVIEW_DOMAIN.",
        )
