"""The spawner, which runs the `host` runtime's guests for a server that their user cannot reach.

Its arguments are the path of its socket and a folder for the boxes' files. Each connection carries one request in the
format of `rpc`, and each guest listens beside the spawner's socket. It keeps nothing in memory, so it can be restarted.
"""

import asyncio
import contextlib
import dataclasses
import sys
from pathlib import Path

from ..base import rpc
from ..base.errors import DeskboxError
from ..base.home import Home, listen_at
from .box_config import BoxConfig
from .host import LocalGuests
from .host_spawner_client import guest_socket
from .interface import Instance


class Spawner:
    def __init__(self, socket_path: Path, home: Path) -> None:
        self._socket_path, self._boxes, self._guests = socket_path, Home(home).boxes, LocalGuests(home)

    async def serve(self) -> None:
        server = await asyncio.start_unix_server(self._answer, sock=listen_at(self._socket_path))
        await server.serve_forever()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError):
            request, _ = await rpc.read(reader)
            try:
                reply = rpc.result_reply(request, await self._perform(request["op"], request["args"]))
            except (OSError, DeskboxError) as error:
                reply = rpc.error_reply(request, None, str(error))
            writer.write(rpc.encode(reply))

    async def _perform(self, op: str, args: rpc.Fields) -> object:
        box = BoxConfig(id=args["id"], name=args["id"], folder=self._boxes / args["id"], workspace=args["workspace"])
        instance = await self._guests.find(box)
        match op:
            case "start":
                if instance:  # the server could not reach us to end it
                    await instance.kill()
                box.folder.mkdir(parents=True, exist_ok=True)
                self._guests.copy_source()  # each time, because a command may have deleted it
                return _describe(await self._guests.start(box, guest_socket(self._socket_path, box)))
            case "find":
                return instance and _describe(instance)
            case "wait" if instance:
                await instance.wait()
            case "kill" if instance:
                await instance.kill()
            case "pause" | "resume" if instance:
                await instance.set_paused(op == "pause")
            case "usage" if instance:
                return dataclasses.asdict(await instance.usage())
            case "disk_usage":
                return await self._guests.disk_usage(box)
            case "remove":
                guest_socket(self._socket_path, box).unlink(missing_ok=True)
                await self._guests.remove(box)
        return None


def _describe(instance: Instance) -> rpc.Fields:
    return {"workspace": instance.workspace, "env": instance.env, "scratch": instance.scratch}


if __name__ == "__main__":
    asyncio.run(Spawner(*map(Path, sys.argv[1:])).serve())
