"""The agent's skills match the real tools and commands."""

import argparse
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from deskbox.base.errors import STATUS_OF_CODE
from deskbox.base.settings import ACCOUNTS
from deskbox.cli.commands.agent import SKILLS
from deskbox.cli.parser import build_parser
from deskbox.server.introspection import tool_catalog

from ..support import openmessage
from ..support.beds import DEADLINE
from ..support.server import ok, text_of

TEXTS = {path.parent.name: path.read_text() for path in SKILLS.glob("*/SKILL.md")}
MESSAGING = {tool.definition.name: tool.definition.input_schema for tool in tool_catalog().sets["messaging"]}
FENCED = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def recipes(skill, language):
    return [line for kind, block in FENCED.findall(TEXTS[skill]) if kind == language for line in block.splitlines()]


def spans(skill):
    return re.findall(r"`([^`]+)`", FENCED.sub("", TEXTS[skill]))


def calls():
    lines = (line.split(" ", 1) for line in recipes("deskbox-messaging", "mcp"))
    return [(name, json.loads(arguments)) for name, arguments in lines]


def subcommands(parser):
    return next((each.choices for each in parser._actions if isinstance(each, argparse._SubParsersAction)), {})


def test_they_are_installed_in_the_open_format_and_an_edit_is_not_lost(server, tmp_path):
    home = {"HOME": str(tmp_path)}
    installed = [
        Path(path) for path in json.loads(server.cli("skill", "install", "--json", env=home).stdout)["installed"]
    ]
    assert installed == [tmp_path / f".agents/skills/{name}/SKILL.md" for name in ("deskbox", "deskbox-messaging")]
    listed = {each["name"]: each for each in json.loads(server.cli("skill", "ls", "--json").stdout)["skills"]}
    for path in installed:
        facts = yaml.safe_load(path.read_text().split("---\n")[1])
        assert facts.keys() == {"name", "description", "license", "compatibility"}
        assert facts["name"] == path.parent.name
        assert facts["description"] == listed[facts["name"]]["description"][:1024]

    installed[1].write_text("mine")
    refused = server.cli("skill", "install", env=home)
    assert (refused.returncode, "--overwrite" in refused.stderr, installed[1].read_text()) == (1, True, "mine")
    assert server.cli("skill", "install", tmp_path / ".agents/skills", "--overwrite").returncode == 0
    assert installed[1].read_text() == TEXTS["deskbox-messaging"]


@pytest.mark.parametrize("skill", ["deskbox", "deskbox-messaging"])
def test_every_command_and_flag_that_they_name_exists(skill):
    root = build_parser()
    commands = [shlex.split(span)[1:] for span in spans(skill) if span.startswith("deskbox ")]
    assert commands
    for words in commands:
        parser = root
        while words and subcommands(parser):
            parser = subcommands(parser)[words.pop(0)]
        assert {word for word in words if word.startswith("-")} <= parser._option_string_actions.keys()
    lone = {span for span in spans(skill) if span.startswith("--")}
    assert lone <= subcommands(root)["create"]._option_string_actions.keys()


def test_every_tool_argument_and_code_that_they_name_exists():
    assert {name for name, _ in calls()} == MESSAGING.keys()
    for name, arguments in calls():
        jsonschema.validate(arguments, MESSAGING[name])
    arguments = {argument for schema in MESSAGING.values() for argument in schema["properties"]}
    words = {span for span in spans("deskbox-messaging") if re.fullmatch(r"[\w-]+", span)}
    assert words - {*MESSAGING, *arguments, *STATUS_OF_CODE, *ACCOUNTS} == {"sent"}


def test_the_command_line_recipes_work_with_an_agents_token(server):
    env = server.env | {"DESKBOX_TOKEN": server.agent_token}
    deskbox = f'deskbox() {{ {shlex.quote(sys.executable)} -m deskbox "$@"; }}\n'
    for line in recipes("deskbox", "sh"):
        done = subprocess.run(
            ["sh", "-ec", deskbox + line],
            cwd=server.workspace,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        assert (done.returncode, line.partition("# prints: ")[2] in done.stdout) == (0, True), (line, done)
    assert (server.workspace / "result.csv").exists()
    assert [box["name"] for box in ok(server.owner.get("/v1/boxes"))["boxes"] if box["name"] != "default"] == []


@pytest.mark.anyio
async def test_the_recipes_for_text_messages_work(tmp_path):
    """Outlook's need a browser, so they are only checked against the tools' schemas."""
    said = {}
    with (
        openmessage.stand_in() as phone,
        openmessage.server_with(phone, tmp_path, "--send-without-approval=all") as server,
    ):
        async with server.mcp(path="/mcp?tools=messaging") as client:
            for name, arguments in calls():
                if name == "CheckSend":
                    arguments = {"id": re.search(r"send (\w+)", said["SendMessage"])[1]}
                elif name != "ListAccounts" and arguments.get("account") != "google-messages":
                    continue
                result = await client.call_tool(name, arguments)
                assert not result.is_error, text_of(result)
                said[name] = text_of(result)
    assert "Ana Lima" in said["ListChats"]
    assert "tea?" in said["ReadChat"]
    assert "tea for all" in said["SearchMessages"]
    assert said["CheckSend"].startswith("sent")
    assert phone.sent == [(openmessage.ANA, "Yes, at four.")]
