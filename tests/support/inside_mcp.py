"""An MCP client for the server that a box has inside."""

import json
import shlex

from .mcp_requests import initialize
from .server import DEADLINE, ok

COMMAND = "/.deskbox/deskbox-mcp"
TOOLS = ["ReadBrowser", "ControlBrowser", "ReadDesktop", "ControlDesktop", "OpenPreview", "AskPerson"]


class Session:
    """An MCP client whose server is a process in the box."""

    def __init__(self, box, command=COMMAND, **options):
        self.box, self.offset, self.unread, self.last_id = box, 0, "", 1
        self.path = (
            f"/processes/{ok(box.post('/processes', cmd=shlex.quote(command), keep_stdin_open=True, **options))['id']}"
        )
        self.send(initialize())
        self.offer = self.receive()["result"]

    def send(self, message):
        ok(self.box.post(f"{self.path}/stdin", data=json.dumps(message) + "\n"))

    def receive(self):
        while "\n" not in self.unread:
            page = ok(self.box.get(f"{self.path}/output", stdout_offset=self.offset, wait=DEADLINE))
            assert page["stdout"]["data"], page
            self.unread += page["stdout"]["data"]
            self.offset = page["stdout"]["next_offset"]
        line, _, self.unread = self.unread.partition("\n")
        return json.loads(line)

    def start(self, method, **params):
        self.last_id += 1
        self.send({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
        return self.last_id

    def request(self, method, **params):
        number = self.start(method, **params)
        response = self.receive()
        assert response["id"] == number
        return response

    def call(self, name, **arguments):
        return self.request("tools/call", name=name, arguments=arguments)["result"]["content"][0]["text"]

    def tool_names(self):
        return [tool["name"] for tool in self.request("tools/list")["result"]["tools"]]


def enable(box):
    return ok(box.request("PUT", "/inside-mcp"))["command"]
