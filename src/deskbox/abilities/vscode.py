"""VS Code, as code-server."""

import json
import re

from ..box.box import Box
from ..transport import Stream
from . import tunnels
from .services import Service

# The flag --disable-telemetry alone leaves some of it on. A person's later changes to this file are kept.
_FIRST_SETTINGS = {
    "telemetry.telemetryLevel": "off",
    "chat.disableAIFeatures": True,
    "extensions.autoCheckUpdates": False,
    "workbench.enableExperiments": False,
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "window.autoDetectColorScheme": True,
}

# It needs no password, as only a tunnel reaches its socket. Its own config file is passed over, since that could
# name a port. Its folder is apart from that of any code-server which the user runs, as on the host runtime.
# conda-forge's launcher splits its arguments at spaces, so the workspace is given as the current folder.
_SCRIPT = """
data=${XDG_DATA_HOME:-$HOME/.local/share}/deskbox-vscode
mkdir -p "$data/User" || exit
[ -e "$data/User/settings.json" ] || printf '%s\\n' "$2" > "$data/User/settings.json"
echo 'auth: none' > "$RUN/vscode.yaml"
rm -f "$RUN/vscode.sock" "$RUN/vscode-ipc.sock"
unset PORT
cd "$1" || exit
exec "$CODE_SERVER" --config "$RUN/vscode.yaml" --auth none --socket "$RUN/vscode.sock" --socket-mode 600 \\
    --session-socket "$RUN/vscode-ipc.sock" --user-data-dir "$data" --extensions-dir "$data/extensions" \\
    --disable-telemetry --disable-update-check --disable-workspace-trust --disable-getting-started-override \\
    --ignore-last-opened .
"""

SERVICE = Service(
    name="vscode",
    title="VS Code",
    needs={"CODE_SERVER": ("code-server",)},
    install="micromamba install -c conda-forge code-server",
    script=_SCRIPT,
    ready=re.compile(r"HTTP server listening on (?P<socket>/\S+\.sock)"),
)


async def start(box: Box) -> str:
    """Starts code-server if necessary, and returns the path of its socket in the box."""
    workspace = (await box.running()).workspace
    return (await SERVICE.ensure(box, [workspace, json.dumps(_FIRST_SETTINGS, indent=2)])).facts["socket"]


async def connect(box: Box) -> Stream:
    return await tunnels.connect(box, await start(box))
