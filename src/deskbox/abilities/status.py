"""Which of its services a box can offer."""

from ..box.box import Box
from . import desktop, vscode
from .browser import chromium
from .browser.session import Browser

SERVICES = {"vnc": desktop.SERVICE, "browser": chromium.SERVICE, "vscode": vscode.SERVICE}


async def services_of(box: Box) -> tuple[dict[str, bool], list[str]]:
    """Returns whether each service is installed, and so starts on use, and the names of those that are running."""
    if not (box.state == "running" or (box.state == "stopped" and box.record.spec.start_on_use)):
        return dict.fromkeys(SERVICES, False), []
    available = {name: await service.is_available(box) for name, service in SERVICES.items()}
    return available, [name for name, service in SERVICES.items() if await service.is_running(box)]


async def start_service(box: Box, name: str) -> None:
    """Starts a service as its first use would."""
    if name == "browser":
        await (await Browser.of(box)).tabs()
    else:
        await (desktop.environment(box) if name == "vnc" else vscode.start(box))
