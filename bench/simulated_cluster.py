"""A stand-in for a large cluster, in one process: an API server whose pods run at once, and a guest for each pod.

Each guest has an address of its own on loopback and its pod's real keys, speaks the real protocol, and runs nothing.
"""

import asyncio
import hashlib
import ipaddress
import itertools
import json
import socket
import ssl
import sys
import tempfile
import time
from collections import defaultdict

import uvloop
from aiohttp import web

from deskbox.base import workers
from deskbox.guest.shared import locations, protocol

_FIRST_ADDRESS = ipaddress.IPv4Address("127.1.0.0")
_IMAGE_ID = f"sha256:{hashlib.sha256().hexdigest()}"
_DESCRIPTION = {"config": {"Env": ["PATH=/usr/bin:/bin"]}, "folders": ["/home", "/root", "/workspace"], "filled": []}


class Guest(asyncio.Protocol):
    def __init__(self, on_end):
        self._parser, self._on_end = protocol.FrameParser(), on_end

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        for kind, number, payload in self._parser.feed(data):
            if kind == protocol.REQUEST and (answer := self._respond(protocol.unpack_message(payload)[0])):
                self._transport.write(protocol.frame(protocol.REPLY, number, protocol.pack_message(*answer)))

    def _respond(self, request):
        match request["op"]:
            case "hello":
                return {"protocol": protocol.VERSION, "home": "/root"}, b""
            case "usage":
                return {"memory_bytes": 0, "cpu_seconds": 0, "processes": 1}, b""
            case "process.run":
                process = {name: request[name] for name in ("id", "command", "cwd")}
                process |= dict.fromkeys(("timed_out", "cancelled", "out_of_memory"), False)
                process |= {"pid": 2, "started_at": time.time(), "ended_at": time.time(), "exit_code": 0}
                return {
                    "process": process | {"stdout_bytes": 3, "stderr_bytes": 0},
                    "starts": [0, 0],
                    "split": 3,
                }, b"hi\n"
            case "terminal.list":
                return {"terminals": []}, b""
            case "egress.watch":
                return None  # a real one is silent too, until the box connects to something
            case "end" | "shutdown":
                self._on_end()
        return {}, b""


class Cluster:
    def __init__(self):
        self._objects = defaultdict(dict)
        self._versions, self._watchers, self._guests, self._tasks = itertools.count(1), set(), {}, set()

    async def handle(self, request):
        resource, name, part = [*request.match_info["path"].split("/"), None, None][:3]
        objects = self._objects[resource]
        if "watch" in request.query:
            return await self._watch(request)
        if request.method == "POST" or request.content_type == "application/apply-patch+yaml":
            return web.json_response(self._create(resource, json.loads(await request.read())))
        if name is None:
            return web.json_response(self._page(objects, request.query))
        if name not in objects:
            return web.json_response({"reason": "NotFound"}, status=404)
        if request.method == "DELETE":
            return web.json_response(self._delete(resource, name))
        return web.json_response(_DESCRIPTION if part == "log" else objects[name])

    async def accept_for_ever(self, listener):
        loop = asyncio.get_running_loop()
        while True:
            connection, _ = await loop.sock_accept(listener)
            task = asyncio.create_task(self._accept_guest(connection))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _accept_guest(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            pod, tls = self._guests[connection.getsockname()[0]]
            guest = Guest(lambda: self._set_state(pod, terminated={"exitCode": 0}))
            await asyncio.get_running_loop().connect_accepted_socket(lambda: guest, connection, ssl=tls)
        except (KeyError, OSError):
            connection.close()

    def _create(self, resource, manifest):
        name, version = manifest["metadata"]["name"], next(self._versions)
        manifest["metadata"] |= {"uid": str(version), "resourceVersion": str(version)}
        if resource == "secrets":  # which a pod waits for
            pod = self._objects["pods"][name]
            self._guests[pod["status"]["podIP"]] = pod, _tls_of(manifest["stringData"])
            self._set_state(pod, running={})
            return manifest
        self._objects[resource][name] = manifest
        if resource == "pods":
            manifest["status"] = {"podIP": str(_FIRST_ADDRESS + version)}
            if not any("secret" in volume for volume in manifest["spec"].get("volumes", ())):  # it describes an image
                self._set_state(manifest, terminated={"exitCode": 0})
        return manifest

    def _delete(self, resource, name):
        gone = self._objects[resource].pop(name)
        if resource == "pods":
            self._guests.pop(gone["status"]["podIP"], None)
            self._notify_watchers("DELETED", gone)
        return gone

    def _set_state(self, pod, **state):
        pod["status"]["containerStatuses"] = [{"name": "box", "state": state, "imageID": _IMAGE_ID}]
        self._notify_watchers("MODIFIED", pod)

    def _notify_watchers(self, kind, pod):
        for events in self._watchers:
            events.put_nowait(json.dumps({"type": kind, "object": pod}).encode() + b"\n")

    async def _watch(self, request):
        response, events = web.StreamResponse(), asyncio.Queue()
        self._watchers.add(events)
        try:
            await response.prepare(request)
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while True:
                    await response.write(await events.get())
        except OSError:  # which TimeoutError is
            return response
        finally:
            # It keeps no history, so what came between two watches would be lost. A 410 has the server list again.
            self._watchers.discard(events)
            if request.transport:
                await response.write(b'{"type": "ERROR", "object": {"code": 410}}\n')

    def _page(self, objects, query):
        first = int(query.get("continue") or 0)
        end = first + int(query.get("limit", len(objects)))
        more = {"continue": str(end)} if end < len(objects) else {}
        return {"items": list(objects.values())[first:end], "metadata": {"resourceVersion": "1", **more}}


def _tls_of(files):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.verify_mode, tls.num_tickets = ssl.CERT_REQUIRED, 0
    tls.load_verify_locations(cadata=files[locations.SERVER_CERT_FILE])
    with tempfile.NamedTemporaryFile("w") as file:
        print(files[locations.GUEST_KEY_FILE], file=file, flush=True)
        tls.load_cert_chain(file.name)
    return tls


async def main():
    """Prints the API's port. It listens on every address, so run it in a network namespace of its own."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "it would be open to the network"
    workers.allow_many_descriptors()
    cluster, app = Cluster(), web.Application(client_max_size=4 << 20)
    app.router.add_route("*", "/{group:.+}/namespaces/{namespace}/{path:.+}", cluster.handle)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.SockSite(runner, api := socket.create_server(("127.0.0.1", 0))).start()
    with socket.create_server(("", locations.TLS_PORT), backlog=4096) as guest_listener:
        guest_listener.setblocking(False)
        print(api.getsockname()[1], flush=True)
        await cluster.accept_for_ever(guest_listener)


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))
