"""An agent drives real programs through a real MCP client."""

import re

import pytest

from ..support.beds import need_programs
from ..support.server import ok, text_of

pytestmark = pytest.mark.anyio


@pytest.fixture
async def client(server):
    async with server.mcp("handshake") as connected:
        yield connected


@pytest.fixture
def send(client):
    async def send(text="", **arguments):
        return text_of(await client.call_tool("SendTerminal", {"text": text, **arguments}))

    return send


async def test_a_command_gives_its_output_and_exit_code_and_the_shell_remembers(send):
    assert re.fullmatch(
        r"reason=prompt exitCode=0 \(.*\)\noffset=\d+\noutput:\nhi\n", await send("cd /tmp; X=5; echo hi\n")
    )
    assert (await send("echo $X $PWD; (exit 3)", keys=["Enter"])).startswith("reason=prompt exitCode=3")
    assert (await send(keys='["Up", "Enter"]')).endswith("output:\n5 /tmp\n")


async def test_vim_is_driven_to_save_a_file(server, send):
    need_programs("vim")
    opened = await send("vim -u NONE -N notes.txt\n")
    assert re.match(r"reason=input .*\n.* foreground=vim\S* size=120x32 cursor=1:1 fullScreen\nscreen:\n\n~", opened), (
        opened
    )
    await send("ione\nthree", keys=["Escape", "Up", "o", "t", "w", "o", "Escape"])
    assert "one\ntwo\nthree\n~" in await send(keys=["Down"])
    assert (await send(":wq\n")).startswith("reason=prompt exitCode=0")
    assert (server.workspace / "notes.txt").read_text() == "one\ntwo\nthree\n"


async def test_less_is_still_running_until_q_and_git_needs_no_pager(send):
    need_programs("less", "git")
    commit = "git -c user.name=A -c user.email=a@example.test commit -q --allow-empty -m"
    await send(f"git init -q; for n in $(seq 60); do {commit} change-$n; done\n")
    log = await send("git log\n")
    assert (log.startswith("reason=prompt exitCode=0"), "change-60\n" in log, "change-1\n" in log) == (True, True, True)
    assert "still running" in await send("seq 500 | less\n")
    assert "\n32\n33\n" in await send(keys=["Down", "Down"])
    assert (await send("q")).startswith("reason=prompt exitCode=0")


async def test_python_is_waited_for_while_it_works_and_takes_a_paste(send):
    assert (await send("/usr/bin/python3 -q\n")).endswith(">>> ")
    assert "\n42\n" in await send("import time; time.sleep(1); print(6 * 7)\n")
    await send(paste="def double(n):\n    return 2 * n\n", keys=["Enter"])
    assert "\n16\n" in await send("double(8)\n")
    assert "KeyboardInterrupt" in await send(keys=["Ctrl+C"])
    assert (await send(keys=["Ctrl+D"])).startswith("reason=prompt exitCode=0")


@pytest.mark.parametrize(
    "program",
    [
        "read -rsp 'Password: ' word; echo ${#word}",
        """/usr/bin/python3 -c 'import getpass; print(len(getpass.getpass()))'""",
    ],
)
async def test_a_password_prompt_is_noticed_and_its_answer_is_not_shown(send, program):
    asked = await send(f"{program}\n")
    assert (asked.startswith("reason=input"), asked.endswith("Password: ")) == (True, True), asked
    answered = await send("hunter2\n")
    assert (answered.startswith("reason=prompt"), "7\n" in answered, "hunter2" in answered) == (True, True, False)


async def test_an_installers_plain_question_is_noticed(send):
    assert (await send("""sh -c 'printf "Go on? "; read answer; echo "so $answer"'\n""")).startswith("reason=input")
    assert "so yes\n" in await send("yes\n")


@pytest.mark.parametrize(("line", "code"), [("echo bye; exit 7", 7), ("set -e; false", 1)])
async def test_an_ended_terminal_says_so_and_opens_again(client, send, line, code):
    assert (await send(f"{line}\n")).startswith(f"reason=exit exitCode={code}")
    refusal = await send("echo again\n")
    assert f"has ended with exit code {code}" in refusal
    assert 'ManageTerminal with action="open" and terminal="main"' in refusal
    assert line in text_of(await client.call_tool("ReadTerminal", {}))
    await client.call_tool("ManageTerminal", {"action": "open"})
    assert (await send("echo again\n")).endswith("output:\nagain\n")


async def test_named_terminals_have_their_own_commands_and_sizes(client, send):
    async def call(name, **arguments):
        return text_of(await client.call_tool(name, arguments))

    opened = await call(
        "ManageTerminal", action="open", terminal="sizes", command="while stty size; do read x; done", cols=40, rows=9
    )
    assert opened.endswith("screen:\n9 40")
    await call("ManageTerminal", action="resize", terminal="sizes", cols=50)
    assert "9 50" in await send("\n", terminal="sizes")
    await send("true\n")
    assert [line.split(":")[0] for line in (await call("ReadTerminal", view="list")).splitlines()] == ["sizes", "main"]
    assert "cols" in await call("ManageTerminal", action="resize", cols=0, rows=0)
    await call("ManageTerminal", action="close", terminal="sizes")
    assert "There are: main" in await call("ReadTerminal", terminal="sizes")


async def test_a_long_job_is_followed_by_offset_and_then_found_in_the_scrollback(server, client, send):
    started = await send("mkfifo go; seq 100; cat go\n", pattern="^100$")
    assert started.startswith("reason=pattern")
    since = int(re.search(r"offset=(\d+)", started)[1])
    assert (await send(timeoutSeconds=0.3)).startswith("reason=deadline")
    server.default.output(f"echo finished > {server.workspace}/go")
    new = text_of(await client.call_tool("ReadTerminal", {"since": since, "waitFor": "prompt"}))
    assert (new.startswith("reason=prompt exitCode=0"), "finished\n" in new, "\n99\n" in new) == (True, True, False)
    assert "\n1\n2\n3\n" in text_of(await client.call_tool("ReadTerminal", {"view": "scrollback"}))


async def test_an_unknown_key_lists_the_known_ones_and_nothing_is_sent(send):
    refusal = await send("touch sent\n", keys=["Banana"])
    assert all(name in refusal for name in ("'Banana'", "Enter", "PageDown", "F12", "Ctrl+"))
    assert (await send("ls\n")).endswith("(empty)")


async def test_a_model_with_the_owners_token_cannot_stop_a_box_that_a_person_has_taken(server, box):
    ok(box.post("/control/take"))
    async with server.mcp(token=server.owner_token) as client:
        refusal = await client.call_tool("ManageBox", {"action": "stop", "box": box.id})
    assert (refusal.meta["deskbox/code"], box.state) == ("person_in_control", "running")
