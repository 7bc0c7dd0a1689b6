"""What a box can offer: its services, and the programs that are installed in it."""

from ..auth.calls import unaudited
from ..box.box import Box
from . import vscode
from .browser import chromium
from .browser.session import Browser
from .desktop import service as desktop
from .files.paths import Scope
from .shell import commands, output

SERVICES = {"vnc": desktop.SERVICE, "browser": chromium.SERVICE, "vscode": vscode.SERVICE}
_PROGRAMS = """
    python3 pip uv node npm pnpm yarn bun go cargo java mvn ruby php gcc g++ clang make cmake git gh glab curl wget
    ssh jq rg zip unzip vim tmux sqlite3 psql kubectl aws gcloud rclone
"""
# Versions are asked only where they decide what code can be written: some programs take seconds to tell.
_PROBE_SCRIPT = """
for name; do
    command -v "$name" >/dev/null || continue
    case $name in
        python3 | node | cargo | gcc) version=$("$name" --version 2>/dev/null) ;;
        go) version=$(go version 2>/dev/null) ;;
        *) version= ;;
    esac
    echo $name $(echo "$version" | grep -oE '[0-9]+(\\.[0-9]+)+' | head -n 1)
done
"""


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


async def installed_programs(scope: Scope) -> list[str]:
    """Returns the common programs that the box has, some with their versions."""
    command = commands.Command(argv=["sh", "-c", _PROBE_SCRIPT, "probe", *_PROGRAMS.split()], timeout=20)
    with unaudited():
        result = await commands.run(scope, command, 4096)
    return output.decode(result.streams[0].head).splitlines()
