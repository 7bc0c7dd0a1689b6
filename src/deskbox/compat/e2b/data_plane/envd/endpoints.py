"""The table of envd's endpoints."""

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from .....base.errors import DeskboxError
from . import commands, files, messages, transfers
from .rpc import Endpoint, reading, receiving, streaming, timed_streaming, unary

_PROCESS, _FILESYSTEM = "POST /process.Process", "POST /filesystem.Filesystem"
_ENDPOINTS: dict[str, Endpoint] = {
    f"{_PROCESS}/Start": timed_streaming(messages.Start, commands.start),
    f"{_PROCESS}/Connect": reading(streaming(messages.OnProcess, commands.connect)),
    f"{_PROCESS}/List": reading(unary(messages.Message, commands.list_all)),
    f"{_PROCESS}/Update": unary(messages.Update, commands.update),
    f"{_PROCESS}/SendInput": unary(messages.SendInput, commands.send_input),
    f"{_PROCESS}/StreamInput": receiving(messages.StreamInput, commands.stream_input),
    f"{_PROCESS}/CloseStdin": unary(messages.OnProcess, commands.close_stdin),
    f"{_PROCESS}/SendSignal": unary(messages.SendSignal, commands.send_signal),
    f"{_FILESYSTEM}/Stat": reading(unary(messages.OnPath, files.describe)),
    f"{_FILESYSTEM}/ListDir": reading(unary(messages.ListDir, files.list_folder)),
    f"{_FILESYSTEM}/MakeDir": unary(messages.OnPath, files.make_folder),
    f"{_FILESYSTEM}/Move": unary(messages.Move, files.move),
    f"{_FILESYSTEM}/Remove": unary(messages.OnPath, files.remove),
    f"{_FILESYSTEM}/WatchDir": reading(streaming(messages.Watch, files.watch)),
    f"{_FILESYSTEM}/CreateWatcher": reading(unary(messages.Watch, files.create_watcher)),
    f"{_FILESYSTEM}/GetWatcherEvents": reading(unary(messages.OnWatcher, files.watcher_events)),
    f"{_FILESYSTEM}/RemoveWatcher": reading(unary(messages.OnWatcher, files.remove_watcher)),
    "GET /files": transfers.download,
    "POST /files": transfers.upload,
}


def build() -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        name = f"{scope['method']} {scope['route_path']}"
        if name not in _ENDPOINTS:
            raise DeskboxError("not_found", f"Deskbox's envd has no {name[:200]}.")
        response = await _ENDPOINTS[name](Request(scope, receive))
        await response(scope, receive, send)

    return serve
