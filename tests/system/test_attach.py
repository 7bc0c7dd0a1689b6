"""The real `deskbox attach`, in tmux, with a person and an agent both typing."""

import json
import signal

import anyio
import psutil
import pytest

from ..support.beds import eventually, need_programs
from ..support.server import ok, text_of
from ..support.terminals import Terminal, Window

pytestmark = pytest.mark.anyio


@pytest.fixture
def windows():
    need_programs("tmux", "vim")
    opened = []

    def open_window(server, **size):
        opened.append(Window(server, len(opened), **size))
        return opened[-1]

    yield open_window
    for window in opened:
        window.close()


async def test_two_people_and_an_agent_share_one_keyboard(server, windows):
    ana, ben = windows(server), windows(server, cols=120, rows=40)
    ana.attach("--name ana")
    ben.attach("--name ben --read-only")
    ana.shows("default/main | attached: ana, ben (read-only)", -2)
    async with server.mcp() as client:
        ana.enter("FRUIT=fig; echo set-$FRUIT")
        ben.shows("set-fig")
        assert text_of(await client.call_tool("SendTerminal", {"text": "echo $FRUIT; stty size\n"})).endswith(
            "fig\n28 100\n"
        )
        ana.shows("agent: echo $FRUIT; stty size", -2)
        await client.call_tool("SendTerminal", {"text": "vim -u NONE -N both.txt\n"})
        await client.call_tool("SendTerminal", {"text": "ifrom the agent", "keys": ["Escape"]})
        ben.shows("from the agent", 0)
        ben.enter("dd")
        ben.shows("read-only", -1)
        ana.press("Up", "O", "from ana", "Escape")
        ana.shows("from ana", 0)
        assert "attached: ana" in ana.lines[-2]
        await client.call_tool("SendTerminal", {"text": ":wq\n"})
        assert (server.workspace / "both.txt").read_text() == "from ana\nfrom the agent\n"
        await client.call_tool("SendTerminal", {"text": "echo up; sleep 600\n", "pattern": "up"})
        ana.press("C-c")
        assert "exitCode=130" in text_of(await client.call_tool("ReadTerminal", {"waitFor": "prompt"}))
    ana.tmux("resize-window", "-x", 70, "-y", 20)
    eventually(lambda: ok(server.agent.get("/v1/terminals/main"))["rows"] == 18)
    ana.enter("seq 100")
    ana.shows("\n100\n")
    assert ("Status:" in ana.lines[-1], "\n9\n10\n11\n" in ana.tmux("capture-pane", "-p", "-S", "-500")) == (True, True)


async def test_the_agent_asks_a_person_for_a_password(server, windows):
    async with server.mcp() as client:

        async def call(name, **arguments):
            return text_of(await client.call_tool(name, arguments))

        await call("SendTerminal", text="read -sp 'Password: ' word; echo got ${#word}\n", terminal="deploy")
        assert "deskbox attach default -t deploy" in await call("AskPerson", message="type the sudo password")
        ana = windows(server)
        ana.attach("--name ana")
        ana.shows("The agent asks: type the sudo password", -1)
        ana.enter("hunter2")
        ana.shows("got 7")
        ana.shows("ana has control", -1)
        assert "ana has taken control" in await call("SendTerminal", text="echo no\n")
        assert (await call("AskPerson", waitSeconds=0)).startswith("state=person")
        async with anyio.create_task_group() as person:
            person.start_soon(anyio.to_thread.run_sync, ana.command, "release it worked")
            assert await call("AskPerson") == "state=agent (ana gave control back)\nnote: it worked"
        assert "hunter2" not in await call("ReadTerminal", since=0, terminal="deploy")
        ana.command("take")
        ana.shows("ana has control", -1)
        ana.command("DETACH")
        ana.shows("deskbox release default")
        assert "ana has taken control" in await call("SendTerminal", text="echo no\n")


def test_a_long_request_can_be_read_whole_and_one_for_another_terminal_says_so(box, windows):
    ana = windows(box.server, cols=60)
    ana.attach(box.name)
    ok(box.post("/control/ask", message=" ".join(f"word{number}" for number in range(20))))
    ana.shows("(F12 MORE)", -1)
    for page in ("(1/4) word0", "(2/4)", "(3/4)", "word19"):
        ana.command("more")
        ana.shows(page, -1)
    ok(box.post("/control/ask", message="the password", terminal="deploy"))
    ana.shows("-t deploy")
    ana.enter("echo $((6 * 7))")
    ana.shows("42")
    assert ok(box.get("/control"))["state"] == "asked"


def test_the_command_line_behind_f12(server, box, windows):
    ana = windows(server)
    ana.attach(box.name)
    for line, reply in (
        ("?", "HELP STATUS TAKE RELEASE"),
        ("dance", "Unknown command"),
        ("", "Cancelled"),
        (" Status ", "bash at 100x28"),
    ):
        ana.command(line)
        ana.shows(reply, -1)
    ana.press("F12", "clearx", "BSpace")
    ana.shows("Command: clear", -1)
    ana.press("Enter")
    ana.shows("are empty", -1)
    assert ok(box.get("/terminals/main/output"))["text"] == ""
    ana.press("F12", "BSpace", "echo $((6 * 7))", "Enter")
    ana.shows("42")
    assert "dance" not in ok(box.get("/terminals/main/scrollback"))["text"]
    ana.command("stop")
    ana.shows("status-")
    assert box.state == "stopped"


@pytest.mark.parametrize("way", ["detach", "exit", "signal", "server"])
def test_the_persons_terminal_is_restored_on_every_exit(new_server, windows, way):
    server = new_server().start()
    ana = windows(server)
    ana.enter("stty -g > before")
    ana.attach()
    ana.enter("printf '\\e[?1h\\e[?1000h\\e[?25l\\e[31m'; read; exit 5")
    flags = (
        "display-message",
        "-p",
        "#{keypad_cursor_flag}#{mouse_any_flag}#{cursor_flag}#{wrap_flag} #{scroll_region_lower}",
    )
    eventually(lambda: ana.tmux(*flags) == "1101 29\n")
    (attach,) = psutil.Process(int(ana.tmux("display-message", "-p", "#{pane_pid}"))).children()
    leave, status = {
        "detach": (lambda: ana.command("detach"), 0),
        "exit": (lambda: ana.press("Enter"), 5),
        "signal": (attach.terminate, 143),
        "server": (lambda: server.stop(signal.SIGKILL), 1),
    }[way]
    leave()
    ana.shows(f"status-{status}")
    ana.enter("stty -g | cmp - before && echo same-$((6 * 7))")
    ana.shows("same-42")
    assert (ana.tmux(*flags), any("Status:" in line for line in ana.lines)) == ("0011 29\n", False)


def test_attach_says_what_is_wrong_before_touching_the_screen(server, windows):
    assert "needs a terminal" in server.cli("attach").stderr
    ana = windows(server)
    ana.enter(f"{ana.deskbox} attach nobody")
    ana.shows("There is no box 'nobody'")
    assert ana.lines[0].startswith("outside$")


async def test_serve_attach_follows_each_container_that_is_spawned(new_server, windows):
    server = new_server()
    ana = windows(server)
    ana.enter(f"{ana.deskbox} serve --attach; echo status-$?")
    ana.shows("default/main", -2)
    server.url = json.loads((server.home / "run/server.json").read_text())["url"]
    async with server.mcp("sse", "/mcp", (server.home / "agent.token").read_text().strip()) as client:
        for number in (1, 2):
            await client.call_tool("SpawnContainer", {})
            ana.shows("smyth-container/main", -2)
            ana.enter(f"echo person-$(({number} + 0))")
            ana.shows(f"person-{number}")
            assert f"person-{number}" in text_of(await client.call_tool("GetScreenContent", {}))
            ana.command("exit")
            ana.shows("was deleted", -1)
    ana.press("Enter")
    ana.shows("default/main", -2)
    ana.command("detach")
    ana.shows("The server is still running")
    ana.press("C-c")
    ana.shows("status-0")


def test_a_recording_is_replayed_on_a_terminal(server, box, windows):
    Terminal(box).send("echo played-$((6 * 7))\n")
    ana = windows(server)
    ana.enter(f"{ana.deskbox} replay {box.name} --speed 10; echo status-$?")
    ana.shows("status-0")
    assert "played-42" in ana.lines


def test_a_command_for_a_terminal_that_is_open_is_told_how_to_get_another(server, windows):
    ok(server.agent.post("/v1/terminals", json={"name": "main"}))
    ana = windows(server, cols=200)
    ana.enter(f"{ana.deskbox} attach default -c 'echo hi'")
    ana.shows("deskbox attach default -t NAME -c 'echo hi'")
