"""Terminals."""

import contextlib
import subprocess

from .core import bare_echo
from .measuring import Http, Mcp, at_most, medians

SIZE = {"cols": 120, "rows": 32}


def typing(server):
    mcp = Mcp(server.url, server.agent_token, "2025-11-25")

    def send():
        assert mcp.call("SendTerminal", text="echo hi\n")["content"][0]["text"].endswith("output:\nhi\n")

    yield at_most(
        "`echo hi` in a terminal, send to prompt, against `subprocess.run`", *medians(300, send, bare_echo), 10
    )
    server.default.request("DELETE", "/terminals/main")


@contextlib.contextmanager
def _tmux(server):
    command = ["tmux", "-f", "/dev/null", "-S", str(server.folder / "tmux")]
    size = ["-x", str(SIZE["cols"]), "-y", str(SIZE["rows"])]
    subprocess.run([*command, "new-session", "-d", *size, "bash --norc"], cwd=server.workspace, check=True)
    try:
        yield command
    finally:
        subprocess.run([*command, "kill-server"], check=True)


def cat(server):
    rest = Http(server.url, server.agent_token)
    with (server.workspace / "large").open("w") as file:
        for number in range(1_250_000):
            file.write(
                f"{number:09} {'the quick brown fox jumps over the lazy dog, and does it all once again'[:69]}\n"
            )
    rest.call("POST", "/v1/terminals", {"name": "cat", **SIZE})

    def ours():
        turn = rest.call(
            "POST", "/v1/terminals/cat/input", {"text": "cat large\n", "wait_for": "prompt", "timeout": 600}
        )
        assert "001249999" in turn["screen"]["text"]

    with _tmux(server) as tmux:

        def theirs():
            subprocess.run(
                [*tmux, "send-keys", "cat large; tmux wait-for -S done", "Enter", ";", "wait-for", "done"], check=True
            )

        yield at_most("a 100 MB `cat`, recorded, against the same in tmux", *medians(5, ours, theirs), 1)
    rest.call("DELETE", "/v1/terminals/cat")
    (server.workspace / "large").unlink()
