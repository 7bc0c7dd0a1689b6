"""exec."""

import base64
import contextlib
import http.client
import json
import os
import stat
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from ..base.errors import DeskboxError
from ..client.http import Client, box_path
from . import show
from .main import EXEC_FAILED
from .session import client_of

_TIMED_OUT = 124
_DAY = 86400


def run(args: Namespace) -> int:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not words or words[0].startswith("-"):
        raise DeskboxError(
            "invalid_request", "Give flags first, then the box and its command: deskbox exec -w /tmp BOX ls"
        )
    client = client_of(args)
    command = {"cmd": words[0]} if len(words) == 1 else {"argv": words}
    command |= {"cwd": args.cwd, "env": dict(args.env), "timeout": args.timeout}
    if args.background:
        process = client.call("POST", box_path(args.box, "/processes"), command)
        show.as_json(process) if args.json else print(process["id"])
        return 0
    sends_input = not args.no_stdin and (args.stdin or _is_redirected())
    kept = {"stdout": bytearray(), "stderr": bytearray()}
    lost = False
    for event in _events(client, args.box, command | {"encoding": "base64", "keep_stdin_open": sends_input}):
        if event["type"] == "start" and sends_input:
            path = box_path(args.box, f"/processes/{event['process']['id']}/stdin")
            threading.Thread(target=_send_input, args=(client, path), daemon=True).start()
        elif event["type"] in kept and args.json:
            kept[event["type"]] += base64.b64decode(event["data"])
        elif event["type"] in kept:
            stream = getattr(sys, event["type"]).buffer
            stream.write(base64.b64decode(event["data"]))
            stream.flush()
        elif event["type"] == "gap":
            lost = True
            print(
                f"deskbox: {event['bytes']} bytes of {event['stream']} were lost; the box's disk may be full.",
                file=sys.stderr,
            )
        elif event["type"] == "error":
            raise DeskboxError(event["code"], event["detail"])
        elif event["type"] == "exit":
            if args.json:
                show.as_json(event["process"] | {name: data.decode(errors="replace") for name, data in kept.items()})
            if note := event.get("note"):
                print(show.printable(note), file=sys.stderr)
            status = _status(event["process"])
            return EXEC_FAILED if lost else status
    raise DeskboxError("outcome_unknown", "The connection to the server broke. The command may still be running.")


def _events(client: Client, box: str, command: dict[str, Any]) -> Iterator[dict[str, Any]]:
    with client.open("POST", box_path(box, "/shell/stream"), command) as response:
        while True:
            try:
                yield json.loads(response.readline())
            except (ValueError, ConnectionError, http.client.HTTPException):
                return


def _is_redirected() -> bool:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def _send_input(client: Client, path: str) -> None:
    with contextlib.suppress(DeskboxError, OSError):  # the command has ended, or closed its input
        while data := os.read(0, 1 << 20):
            client.call("POST", path, {"data": base64.b64encode(data).decode(), "encoding": "base64", "timeout": _DAY})
        client.call("POST", path, {"close": True})


def _status(process: dict[str, Any]) -> int:
    if process["out_of_memory"]:
        print("deskbox: the box ran out of memory, and the kernel killed a process.", file=sys.stderr)
    if process["timed_out"]:
        print("deskbox: the command timed out.", file=sys.stderr)
        return _TIMED_OUT
    code: int = process["exit_code"]
    return code if code >= 0 else 128 - code
