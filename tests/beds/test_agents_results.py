"""Real coding agents, outside a box, pass the largest results of Deskbox's tools on to their models whole."""

import itertools
import json
import re
import subprocess

import pytest

from ..support.beds import DEADLINE
from ..support.real_agents import AGENTS, agents_bed
from ..support.scripted_model import Tool

FILES = {
    "source": "".join(f'    value = "what is on this line"  # L{number}L\n' for number in range(1, 5000)),
    "narrow": "".join(f"L{number}L\n" for number in range(1, 5000)),
}


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    with agents_bed(tmp_path_factory.mktemp("agents"), "--spare-boxes=0") as (server, services):
        for name, content in FILES.items():
            (server.workspace / name).write_text(content)
        yield server, services


def configuration(name, url, token):
    """Returns the path in the agent's home, and the text, of settings that connect it to Deskbox."""
    headers = {"Authorization": f"Bearer {token}"}
    if name == "codex":
        header = f'http_headers = {{ Authorization = "Bearer {token}" }}'
        return ".codex/config.toml", f'[mcp_servers.deskbox]\nurl = "{url}"\nrequired = true\n{header}\n'
    path, settings = {
        "claude": (".claude.json", {"mcpServers": {"deskbox": {"type": "http", "url": url, "headers": headers}}}),
        "gemini": (".gemini/settings.json", {"mcpServers": {"deskbox": {"httpUrl": url, "headers": headers}}}),
        "opencode": (
            ".config/opencode/opencode.json",
            {"mcp": {"deskbox": {"type": "remote", "url": url, "headers": headers}}},
        ),
    }[name]
    return path, json.dumps(settings)


@pytest.mark.parametrize("name", AGENTS)
def test_the_model_gets_every_line_of_a_full_result(bed, tmp_path, name):
    (server, services), agent = bed, AGENTS[name]
    path, text = configuration(name, f"{server.url}/mcp", server.agent_token)
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(text)
    steps = [
        *(Tool("ReadFile", {"path": file}) for file in FILES),
        Tool("ExecCommand", {"command": "cat source"}),
        Tool("SearchFiles", {"path": "source", "pattern": "L", "limit": 2000}),
    ]
    script = services.model.script(*steps, "Done.")
    env = server.env | {"HOME": str(tmp_path), agent.key_variable: "dummy", "PROMPT": script.prompt, "IS_SANDBOX": "1"}
    argv = ["nsenter", "-t", str(server.process.pid), "-n", "-m", "sh", "-c", f"cd; git init -q; {agent.command}"]
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=DEADLINE)
    assert "Done." in done.stdout, done.stdout + done.stderr
    for index, step in enumerate(steps):
        ours, got = "... output truncated ...", script.results[index]
        numbers = sorted({int(number) for number in re.findall(r"L(\d+)L", got)})
        gaps = sum(after - before > 1 for before, after in itertools.pairwise([0, *numbers]))
        assert (ours in got, "truncated" in got.replace(ours, "")) == (True, False), step
        assert (len(numbers) > 300, gaps) == (True, step.name == "ExecCommand"), step
        assert step.name != "ReadFile" or f"startLine={numbers[-1] + 1}" in got
