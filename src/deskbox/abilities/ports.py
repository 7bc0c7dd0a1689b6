"""Which ports a box's programs listen on."""

from typing import Annotated

from pydantic import Field

from ..box.box import Box
from ..box.requests import Reply, call
from ..guest.shared.locations import DNS_PORT, PROXY_PORT, REDIRECT_PORT
from ..guest.shared.requests import PORTS_LIST
from .shell import processes

Number = Annotated[int, Field(ge=1, le=65535)]


class Port(Reply):
    port: Number
    process: Annotated[str, Field(max_length=256)]
    """The program's name, or nothing when the box cannot tell."""


class _PortWithPid(Port):
    pid: int


class _Listing(Reply):
    ports: Annotated[list[_PortWithPid], Field(max_length=1000)]


async def list_all(box: Box) -> list[Port]:
    """Returns the box's listening ports. This neither starts a stopped box nor keeps an idle one running."""
    if box.state == "stopped":
        return []
    if box.state != "running":
        raise box.unusable()
    runtime = await box.runtime()
    listing = await call(box, PORTS_LIST(own_network=runtime.capabilities.isolated), _Listing, background=True)
    # Only a service's first process is ours. What a person starts from VS Code or the desktop is theirs.
    everything = await processes.list_all(box, background=True)
    ours = {process.pid for process in everything if process.running and processes.is_service(process.id)}
    egress_ports = {REDIRECT_PORT, PROXY_PORT, DNS_PORT, *box.defaults.network(box.record).host_ports}
    return [
        Port(port=each.port, process=each.process)
        for each in listing.ports
        if (each.pid not in ours if each.pid else each.port not in egress_ports)
    ]
