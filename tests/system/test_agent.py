"""`deskbox agent`, with real boxes and a stand-in for the model's provider."""

import base64
import contextlib
import io
import json
import logging
import os
import pty
import signal
import socket
import subprocess
import warnings
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

from deskbox.cli.main import main

from ..support.beds import DEADLINE, eventually
from ..support.model_provider import Call, Raw, stand_in
from ..support.server import ok, stop_detached_server

pytestmark = pytest.mark.xdist_group("agent")

KEY, OTHER_KEY = "sk-pear-0123456789", "sk-plum-9876543210"
HOSTILE = "\x1b]52;c;aGk=\x07\x9b2J\u202e"


@pytest.fixture
def model():
    with stand_in() as provider:
        yield provider


@pytest.fixture
def agent(server, model, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, as the providers' packages take seconds to import."""
    monkeypatch.chdir(server.workspace)
    addresses = {"OPENAI_BASE_URL": f"{model.url}/v1", "ANTHROPIC_BASE_URL": model.url}

    def run(*args, stdin="", **env):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with (
            mock.patch.dict(os.environ, server.env | addresses | {"HOME": str(tmp_path)} | env, clear=True),
            warnings.catch_warnings(),
        ):
            status = main(["agent", *args])
        logging.disable(logging.NOTSET)
        return status, *capsys.readouterr()

    return run


def write_vault(home, content):
    path = home / ".smyth/.sre/vault.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps({"default": content}).encode())
    return path


def local(model):
    return "--base-url", f"{model.url}/v1", "--model", "small"


@pytest.mark.parametrize(
    ("provider", "path", "picture"),
    [
        ("openai", "/v1/responses", '"image_url": "data:image/png;base64,{}"'),
        ("anthropic", "/v1/messages", '"data": "{}"'),
        (
            "openai-compatible",
            "/v1/chat/completions",
            '"url": "data:image/png;base64,{}"',
        ),
    ],
)
def test_it_does_a_task_in_the_folders_box(agent, server, model, provider, path, picture):
    Image.new("RGB", (8, 8), "teal").save(server.workspace / "shot.png")
    (server.workspace / "hostile").write_text(f"before{HOSTILE}after")
    model.script = [
        Call("ExecCommand", {"command": "echo $((6 * 7))th | tee made; cat hostile", "env": {"X": HOSTILE}}),
        Call("ReadFile", {"path": "absent"}),
        Call("ReadFile", {"path": "shot.png"}),
        f"Done{HOSTILE}.\n\tGrüße\u00a0👩\u200d💻",
    ]
    flags = local(model) if provider == "openai-compatible" else ()
    status, out, err = agent("count", *flags, **{f"{provider.upper().replace('-', '_')}_API_KEY": KEY})

    assert (status, out) == (0, "Done?]52;c;aGk=??2J?.\n\tGrüße\u00a0👩\u200d💻\n"), err
    assert (server.workspace / "made").read_text() == "42th\n"
    assert "* ExecCommand" in err
    assert "before2J?after" in err
    assert err.replace("\n", "").isprintable()
    first, ran, failed, looked = model.requests
    assert (first.path, first.key) == (path, KEY)
    assert f"Its workspace is {server.workspace}" in first.text
    assert "ControlBrowser" in first.text
    assert "ManageBox" not in first.text
    assert "42th" in ran.text
    assert "read file: " in failed.text
    assert picture.format(base64.b64encode((server.workspace / "shot.png").read_bytes()).decode()) in looked.text


def test_the_model_has_a_token_for_one_box_and_only_the_accounts_given(agent, server, model, box):
    other = server.create()
    model.script = [Call("ExecCommand", {"command": "touch /tmp/in", "box": other.id}), Call("ListAccounts", {}), "no"]
    flags = "-", *local(model), "--box", box.name, "--account", "outlook", "--json"
    status, out, _ = agent(*flags, stdin="piped task", OPENAI_API_KEY=KEY)

    assert (status, json.loads(out)) == (0, {"answer": "no", "box": box.name})
    assert not other.succeeds("test -e /tmp/in")
    assert "piped task" in model.requests[0].text
    assert KEY not in str(model.requests[0].headers), "no provider was named, so its key must stay here"
    accounts = model.requests[2].body["messages"][-1]["content"]
    assert [json.loads(line)["account"] for line in accounts.splitlines()] == ["outlook"]
    (token,) = (each for each in ok(server.owner.get("/v1/tokens"))["tokens"] if each["box_id"] == box.id)
    assert (token["role"], bool(token["expires_at"])) == ("box", True)

    own = ok(server.owner.post("/v1/tokens", json={"box": box.id}))["token"]
    model.script = [Call("ExecCommand", {"command": "touch /tmp/remote"}), "yes"]
    assert agent("go", *local(model), "--box", box.id, DESKBOX_URL=server.url, DESKBOX_TOKEN=own)[:2] == (0, "yes\n")
    assert box.succeeds("test -e /tmp/remote")


def test_its_steps_are_bounded(agent, model, box):
    model.script = [Call("ExecCommand", {"command": "echo >> steps"})] * 5
    status, _, err = agent("loop", *local(model), "--box", box.id, "--max-steps", "3")
    assert (status, len(model.requests), box.output("wc -l < steps")) == (1, 3, "3")
    assert "deskbox: The task is not finished after 3 steps" in err


def test_a_conversation_remembers_until_it_is_told_to_forget(agent, model, box):
    model.script = ["apple", "birch", "cedar"]
    status, out, _ = agent(*local(model), "--box", box.id, stdin="uno\n\ndos\n/new\ntres\n/exit\nnever\n")
    assert (status, out) == (0, "apple\nbirch\ncedar\n")
    said = [[each["content"] for each in request.body["messages"][1:]] for request in model.requests]
    assert said == [["uno"], ["uno", "apple", "dos"], ["tres"]]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_providers_failure_is_a_clear_error(agent, model, box, provider):
    variable = f"{provider.upper()}_API_KEY"
    for status, kind, told in (
        (401, "authentication_error", f"does not accept the key. Check {variable}. (bad [the key] ?]52"),
        (429, "rate_limit_error", "takes no more requests for now"),
        (500, "api_error", "had an internal error"),
        (200, "not a stream", "--base-url"),
    ):
        model.script = [Raw(status, {"type": "error", "error": {"type": kind, "message": f"bad {KEY} {HOSTILE}"}})]
        result, out, err = agent("go", "--box", box.id, **{variable: KEY})
        assert (result, out, KEY in err) == (1, "", False)
        assert told in err.splitlines()[-1]


def test_configuration_errors_are_named(agent, model, box):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for flags, env, told in (
            ((), {}, "Set OPENAI_API_KEY or ANTHROPIC_API_KEY"),
            (("-m", "claude-x"), {"OPENAI_API_KEY": KEY}, "There is no key for anthropic"),
            ((), {"DESKBOX_AGENT_PROVIDER": "acme"}, "There is no provider 'acme'"),
            ((), {"DESKBOX_AGENT_MODEL": "llama"}, "Say who serves 'llama'"),
            ((), {"DESKBOX_AGENT_BASE_URL": model.url}, "needs both --base-url and --model"),
            (("--base-url", "localhost:11434"), {}, "must be like http://"),
            ((), {"OPENAI_API_KEY": "“sk-curly”"}, "OPENAI_API_KEY holds a space or another character"),
            ((*local(model), "--tools", "shel"), {}, "There is no tool set 'shel'"),
            (("--base-url", nowhere, "-m", "small"), {}, f"The connection to {nowhere} failed"),
        ):
            status, _, err = agent("go", "--box", box.id, *flags, **env)
            assert (status, told in err) == (1, True), err
    assert model.requests == []


def test_keys_come_from_smyths_vault_as_people_save_it(agent, model, box, tmp_path):
    text = json.dumps({"default": {"echo": "", "openai": "", "Anthropic": f" {KEY}\n"}}, indent=2).replace("\n", "\r\n")
    for content, env, used in (
        (text.encode("utf-8-sig"), {}, KEY),
        (text.encode("utf-16"), {}, KEY),
        ({"openai": None, "anthropic": "$env(MINE)"}, {"MINE": KEY}, KEY),
        ({"openai": KEY, "anthropic": KEY}, {"ANTHROPIC_API_KEY": OTHER_KEY}, OTHER_KEY),
    ):
        write_vault(tmp_path, content)
        model.script = ["hello"]
        assert agent("go", "--box", box.id, **env)[:2] == (0, "hello\n")
        assert model.requests.pop().key == used
    for content, told in (
        (f'{{"default": {{"openai": "{KEY}",}}}}'.encode(), "line 1 column"),
        (f'{{"openai": "{KEY}"}}'.encode(), 'must be like {"default"'),
        ({"openai": [KEY]}, "must be a key in quotes"),
    ):
        path = write_vault(tmp_path, content)
        status, _, err = agent("go", "--box", box.id)
        assert (status, told in err, str(path) in err, KEY in err) == (1, True, True, False), err

    write_vault(tmp_path, {"openai": KEY})
    status, _, err = agent("go", "--root", str(tmp_path))
    assert (status, "could read your keys" in err, model.requests) == (1, True, [])


def test_a_person_can_interrupt_it_and_the_server_that_it_starts_has_no_key(new_server, model):
    server = new_server()
    keys = {"OPENAI_COMPATIBLE_API_KEY": KEY, "ANTHROPIC_API_KEY": OTHER_KEY, "A_COPY": f"Bearer {KEY}"}
    env = server.env | keys | {"DESKBOX_PASS_ENV": "*", "PLAIN": "fig"}
    model.script = [
        Call("ExecCommand", {"command": "env > seen; trap 'touch ended' TERM; touch began; sleep 60 & wait"})
    ]
    model.script += ["Stopped.", Call("ExecCommand", {"command": "touch again; sleep 60"})]
    keyboard, terminal = pty.openpty()
    with contextlib.ExitStack() as stack:
        stack.callback(stop_detached_server, server)
        for descriptor in (keyboard, terminal):
            stack.callback(os.close, descriptor)
        argv, pipe = [*server.program, "agent", *local(model)], subprocess.PIPE
        process = subprocess.Popen(argv, cwd=server.workspace, env=env, stdin=terminal, stdout=pipe, stderr=pipe)
        stack.callback(process.kill)

        os.write(keyboard, b"wait a minute\n")
        eventually((server.workspace / "began").exists)
        process.send_signal(signal.SIGINT)
        eventually((server.workspace / "ended").exists)
        os.write(keyboard, b"what happened?\n")
        assert process.stdout.readline() == b"Stopped.\n"
        roles = [each["role"] for each in model.requests[1].body["messages"]]
        assert roles[1:] == ["user", "assistant", "tool", "user"]

        pid = json.loads((server.home / "run/server.json").read_text())["pid"]
        for seen in (Path(f"/proc/{pid}/environ").read_text(), (server.workspace / "seen").read_text()):
            assert ("PLAIN=fig" in seen, KEY in seen, OTHER_KEY in seen) == (True, False, False)

        os.write(keyboard, b"once more\n")
        eventually((server.workspace / "again").exists)
        process.send_signal(signal.SIGINT)
        os.write(keyboard, b"\x04")
        err = process.communicate(timeout=DEADLINE)[1].decode()
    assert (process.returncode, err.count("Interrupted."), "Traceback" in err) == (0, 2, False), err
