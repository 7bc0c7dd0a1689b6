"""The table of envd's endpoints."""

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from .....base.errors import DeskboxError
from . import commands, files, messages, transfers
from .rpc import Endpoint, client_stream, read_only, server_stream, timed_server_stream, unary

_PROCESS, _FILESYSTEM = "POST /process.Process", "POST /filesystem.Filesystem"
_ENDPOINTS: dict[str, Endpoint] = {
    f"{_PROCESS}/Start": timed_server_stream(messages.Start, commands.start),
    f"{_PROCESS}/Connect": read_only(server_stream(messages.ProcessRequest, commands.connect)),
    f"{_PROCESS}/List": read_only(unary(messages.Message, commands.list_all)),
    f"{_PROCESS}/Update": unary(messages.Update, commands.update),
    f"{_PROCESS}/SendInput": unary(messages.SendInput, commands.send_input),
    f"{_PROCESS}/StreamInput": client_stream(messages.StreamInput, commands.stream_input),
    f"{_PROCESS}/CloseStdin": unary(messages.ProcessRequest, commands.close_stdin),
    f"{_PROCESS}/SendSignal": unary(messages.SendSignal, commands.send_signal),
    f"{_FILESYSTEM}/Stat": read_only(unary(messages.PathRequest, files.describe)),
    f"{_FILESYSTEM}/ListDir": read_only(unary(messages.ListDir, files.list_folder)),
    f"{_FILESYSTEM}/MakeDir": unary(messages.PathRequest, files.make_folder),
    f"{_FILESYSTEM}/Move": unary(messages.Move, files.move),
    f"{_FILESYSTEM}/Remove": unary(messages.PathRequest, files.remove),
    f"{_FILESYSTEM}/WatchDir": read_only(server_stream(messages.Watch, files.watch_folder)),
    f"{_FILESYSTEM}/CreateWatcher": read_only(unary(messages.Watch, files.create_watcher)),
    f"{_FILESYSTEM}/GetWatcherEvents": read_only(unary(messages.WatcherRequest, files.watcher_events)),
    f"{_FILESYSTEM}/RemoveWatcher": read_only(unary(messages.WatcherRequest, files.remove_watcher)),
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
