"""The E2B API's commands and PTYs, through its sync and async SDKs."""

# ruff: noqa: F811

import json

import e2b
import pytest
from e2b import CommandExitException, InvalidArgumentException, NotFoundException, PtySize, SandboxException

from ..support.beds import DEADLINE
from ..support.e2b import e2b_env, point_at, sandbox  # noqa: F401
from ..support.e2b_sdks import sdk  # noqa: F401
from ..support.server import Box, ok

pytestmark = pytest.mark.anyio

SIZE = PtySize(rows=24, cols=80)


def box_of(server, sandbox):
    return Box(server, ok(server.owner.get(f"/v1/boxes/{sandbox.sandbox_id}")))


async def test_a_command_has_its_user_folder_variables_and_streams(sdk):
    assert await sdk.output("id -un; pwd; cat") == "user\n/home/user"
    assert await sdk.output("id -un; pwd; echo $HOME", user="root") == "root\n/root\n/root"
    assert await sdk.output("mkdir in; echo $0", shell=["/bin/sh", "-c"]) == "/bin/sh"
    assert await sdk.output("echo $PWD $A", cwd="~/in", envs={"A": "é $b"}) == "/home/user/in é $b"
    assert await sdk.output("") == ""
    assert await sdk.output(f"echo {'x' * 200_000} | wc -c") == "200001"
    out, err = [], []
    result = await sdk.commands.run(
        r"printf '\342\202'; echo no >&2; printf '\254'", on_stdout=out.append, on_stderr=err.append
    )
    assert ("".join(out), err, result.stdout, result.exit_code, result.error) == ("€", ["no\n"], "€", 0, None)
    sizes = []  # more than a log holds
    await sdk.commands.run("head -c 70M /dev/zero", on_stdout=lambda text: sizes.append(len(text)), retain_output=False)
    assert sum(sizes) == 70 << 20


async def test_a_commands_failures_raise_their_own_classes(sdk):
    with pytest.raises(CommandExitException) as failure:
        await sdk.output("echo so far; echo why >&2; exit 3")
    failed = failure.value
    assert (failed.exit_code, failed.stdout, failed.stderr, failed.error) == (3, "so far\n", "why\n", "exit status 3")
    for options in ({"cwd": "/nowhere"}, {"shell": ["/no/shell"]}, {"envs": {"A=B": "c"}}):
        with pytest.raises(InvalidArgumentException):
            await sdk.output("true", **options)
    with pytest.raises(e2b.AuthenticationException, match="no user 'ghost'"):
        await sdk.output("true", user="ghost")
    with pytest.raises(e2b.TimeoutException):
        await sdk.output("exec 3>lock; flock 3; sleep 600", timeout=0.5)
    assert await sdk.output("flock lock echo ended", timeout=DEADLINE) == "ended"

    handle = await sdk.commands.run("sleep 600", background=True)
    await sdk.kill()
    for call in (handle.wait, sdk.commands.list, lambda: sdk.output("true"), lambda: sdk.files.read("a")):
        with pytest.raises(e2b.SandboxNotRunningException):
            await call()


async def test_a_background_command_is_listed_fed_left_and_found_again(sdk):
    assert await sdk.commands.list() == []
    handle = await sdk.commands.run("tac", background=True, stdin=True, envs={"A": "b"}, cwd="/tmp")
    assert await sdk.commands.list() == [
        e2b.ProcessInfo(handle.pid, None, "/bin/bash", ["-l", "-c", "tac"], {"A": "b"}, "/tmp")
    ]
    await handle.send_stdin("1\n")
    await handle.disconnect()
    await sdk.commands.send_stdin(handle.pid, b"2\n")
    await sdk.stream_input(sdk.commands, handle.pid, ["3\n", b"4\n"])
    again = await sdk.commands.connect(handle.pid)
    await again.close_stdin()
    assert (await again.wait()).stdout == "4\n3\n2\n1\n"

    assert await sdk.commands.kill(handle.pid) is False
    for call in (
        lambda: sdk.commands.connect(handle.pid),
        lambda: sdk.commands.send_stdin(handle.pid, "late"),
        lambda: sdk.commands.close_stdin(handle.pid),
        lambda: sdk.stream_input(sdk.commands, handle.pid, ["late"]),
    ):
        with pytest.raises(NotFoundException):
            await call()

    deaf = await sdk.commands.run("sleep 600", background=True)
    with pytest.raises(SandboxException, match="takes no input"):
        await deaf.send_stdin("hello")
    with pytest.raises(e2b.TimeoutException):
        await (await sdk.commands.connect(deaf.pid, timeout=0.5)).wait()
    assert await deaf.kill() is True
    with pytest.raises(CommandExitException) as failure:
        await deaf.wait()
    assert (failure.value.exit_code, failure.value.error) == (-1, "signal: killed")

    loud = await sdk.commands.run("read; head -c 20M /dev/zero; echo done >pipe", background=True, stdin=True)
    await sdk.output("mkfifo pipe")
    await loud.disconnect()
    await loud.send_stdin("\n")
    assert await sdk.output("cat pipe", timeout=DEADLINE) == "done"


async def test_a_pty_carries_raw_bytes_and_only_its_client_answers_queries(sdk):
    handle, until = await sdk.screen(sdk.pty.create, SIZE, user="root", cwd="/tmp", envs={"A": "b"})
    await sdk.pty.send_stdin(handle.pid, b"echo $(stty size) $(id -un) $PWD $A $TERM; printf '\\377!'\n")
    assert b"24 80 root /tmp b xterm-256color\r\n\xff!" in await until(b"\xff!")
    await sdk.pty.resize(handle.pid, PtySize(rows=50, cols=132))
    await sdk.pty.send_stdin(handle.pid, b"stty -echo size; printf '\\e[6n'; read -rd R a; echo \"<${a#??}>\"\n")
    assert b"50 132" in await until(b"\x1b[6n")
    await sdk.stream_input(sdk.pty, handle.pid, [b"\x1b[7", b";7R"])
    await until(b"<7;7>")
    with pytest.raises(InvalidArgumentException, match="Ctrl"):
        await sdk.commands.close_stdin(handle.pid)
    await handle.disconnect()

    again, until = await sdk.screen(sdk.pty.connect, handle.pid)
    await sdk.pty.send_stdin(handle.pid, b"sh -c 'echo $((6*7))s; exec sleep 600'\n")
    assert b"<7;7>" not in await until(b"42s")
    await sdk.pty.send_stdin(handle.pid, b"\x03")
    await sdk.pty.send_stdin(handle.pid, b"exit 5\n")
    with pytest.raises(CommandExitException) as failure:
        await again.wait()
    assert failure.value.exit_code == 5

    other, _ = await sdk.screen(sdk.pty.create, SIZE)
    assert [await sdk.pty.kill(other.pid), await other.kill()] == [True, False]
    for call in (
        lambda: sdk.pty.resize(other.pid, SIZE),
        lambda: sdk.pty.send_stdin(other.pid, b"a"),
        lambda: sdk.screen(sdk.pty.connect, other.pid),
    ):
        with pytest.raises(NotFoundException):
            await call()
    with pytest.raises(InvalidArgumentException):
        await sdk.screen(sdk.pty.create, PtySize(rows=1 << 20, cols=80))


def test_a_person_in_control_holds_the_sdk_off_and_the_timeline_records_actions(e2b_env, sandbox):
    box, pty = box_of(e2b_env, sandbox), sandbox.pty.create(SIZE)
    for key in b"secret":
        sandbox.pty.send_stdin(pty.pid, bytes([key]))
    sandbox.files.write("note", "text", user="root")
    sandbox.files.exists("note")
    sandbox.commands.list()
    events = [event for event in ok(box.get("/timeline"))["events"] if event["kind"] != "box"]
    text = json.dumps(events)
    assert (len(events), text.count("sent input"), "secret" in text) == (3, 1, False), text
    assert "wrote /root/note (4 bytes) [as root]" in text

    ok(box.post("/control/take", person="Ana"))
    for call in (
        lambda: sandbox.pty.create(SIZE),
        lambda: sandbox.pty.send_stdin(pty.pid, b"\n"),
        lambda: sandbox.commands.send_stdin(pty.pid, "\n"),
        lambda: sandbox.pty.resize(pty.pid, SIZE),
        pty.kill,
        lambda: sandbox.commands.run("true"),
        lambda: sandbox.files.write("note", "other"),
    ):
        with pytest.raises(SandboxException, match="Ana has taken control"):
            call()
    assert sandbox.files.read("/root/note", user="root") == "text"
    ok(box.post("/control/release", person="Ana"))
    assert pty.kill()
