"""Terminals over REST and WebSocket."""

import base64
import hashlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from ..support.beds import DEADLINE, eventually
from ..support.server import is_running, ok, refused, text_of
from ..support.terminals import Terminal, emulators


@pytest.fixture
def terminal(box):
    return Terminal(box, cols=80, rows=24)


def agent_input_of(terminal):
    with terminal.viewer() as viewer:
        viewer.wait_for_message("agent_input")
        return viewer.messages[-1]["agent_input"]


def test_a_terminal_has_nothing_of_the_servers_environment_and_no_typed_set_up(terminal):
    assert terminal.read("scrollback")["text"] == f"root@{terminal.box.name}:/workspace#"
    listing = terminal.send("env; history; ls /proc/$$/fd\n")["output"]
    assert ("TERM=xterm-256color" in listing, "pear" in listing, "deskbox_" in listing) == (True, False, False)
    assert listing.split()[-4:] == ["0", "1", "2", "255"]


def test_the_users_own_prompt_and_hooks_are_kept(box):
    box.upload("/root/.bashrc", b"""PROMPT_COMMAND='PS1="last=$? "';\n""")
    turn = Terminal(box).send("(exit 4)\n")
    assert (turn["reason"], turn["exit_code"], turn["screen"]["text"].endswith("last=4")) == ("prompt", 4, True)


def test_the_wait_ends_at_the_last_prompt_of_several_lines(terminal):
    terminal.send("PS0='$(sleep 0.1)'\n")  # widens the moment between a prompt and the next command's mark
    turn = terminal.send("true\nsleep 0.3; echo $((6 * 7))\n(exit 9)\n")
    assert (turn["reason"], turn["exit_code"], "42\n" in turn["output"]) == ("prompt", 9, True)


def test_an_unfinished_command_is_a_prompt_with_no_exit_code(terminal):
    assert [terminal.send(line)["exit_code"] for line in ("echo 'open\n", "shut'; false\n")] == [None, 1]


def test_waiting_works_in_a_shell_without_prompt_marks(box):
    turn = Terminal(box, command="sh -i").send("sleep 0.6; echo $((6 * 7))\n", wait_for="prompt")
    assert (turn["reason"], "42\n" in turn["output"], turn["screen"]["foreground"]) == ("input", True, "sh")


@pytest.mark.parametrize("command", [None, "sh -i"])
def test_a_pattern_does_not_match_the_echo_of_its_own_command(box, command):
    terminal = Terminal(box, command=command, cols=20)
    turn = terminal.send("sleep 0.3; touch mark; echo all done; sleep 600\n", pattern="all d.ne")
    assert (turn["reason"], turn["match"], box.output("ls")) == ("pattern", "all done", "mark")
    assert terminal.wait(pattern="done")["reason"] == "pattern"
    assert terminal.wait(pattern="done", since=turn["screen"]["offset"], timeout=0.1)["reason"] == "deadline"


@pytest.mark.parametrize(
    ("first", "lines"),
    [
        ("", "cd /workspace\nsleep 0.5; touch mark; echo DONE\n"),
        ("sleep 0.5\n", "sleep 0.5; touch mark; echo DONE\n"),
        ("python3 -q\n", "import os\nos.system('sleep 0.5; touch mark; echo DONE')\n"),
    ],
)
def test_nor_the_echo_of_lines_typed_ahead(terminal, first, lines):
    terminal.send(first, wait_for="none" if "sleep" in first else "auto")
    assert (terminal.send(lines, pattern="DONE")["reason"], terminal.box.output("ls")) == ("pattern", "mark")


@pytest.mark.parametrize(
    "setting", ["set -e", "set -x", 'PROMPT_COMMAND="true; $PROMPT_COMMAND"', "PROMPT_COMMAND=true", "PS1='new> '"]
)
def test_exit_codes_survive_shell_customisation(terminal, setting):
    terminal.send(f"{setting}\n")
    turn = terminal.send("echo hi; (exit 3) 2>/dev/null && echo no\n")
    assert (turn["reason"], turn["exit_code"], turn["wants_more"], "deskbox" in turn["output"]) == (
        "prompt",
        3,
        False,
        False,
    )
    assert turn["output"].endswith("hi\n")


def test_a_prompt_drawn_again_after_a_resize_stays_out_of_the_output(terminal):
    for cols in range(60, 90):
        ok(terminal.box.post(f"{terminal.route}/resize", cols=cols, rows=24))
        assert terminal.send("stty size\n")["output"] == f"24 {cols}\n"


def test_a_nested_shells_prompt_ends_the_wait_for_one(terminal):
    assert [terminal.send(line, wait_for="prompt")["reason"] for line in ("bash\n", "exit\n")] == ["input", "prompt"]


def test_a_spinner_reads_as_its_last_state(terminal):
    assert terminal.send("printf 'abcdef\\e[1Gxy\\e[K\\n10%%\\r99%%\\n'\n")["output"] == "xy\n99%\n"


def test_taking_control_drops_what_the_agent_had_typed_ahead(server, terminal):
    terminal.send("mkfifo go; cat go; head -1 > heard\n", wait_for="quiet")
    with ThreadPoolExecutor() as pool:
        body = {"paste": "from the agent\n" * 100_000}
        pasting = pool.submit(server.agent.post, f"{terminal.box.path}{terminal.route}/input", json=body)
        terminal.wait(pattern="from the agent")
        ok(terminal.box.post("/control/take"))
    assert "only part was sent" in refused(pasting.result(), 409, "person_in_control")
    terminal.box.output("echo > go")
    terminal.send("from the person\n", wait_for="prompt")
    assert terminal.box.output("cat heard") == "from the person"


def test_an_agents_viewer_cannot_keep_the_terminal_small_for_a_person(server, terminal):
    with terminal.viewer(server.agent_token, cols=2, rows=2) as agent, terminal.viewer(cols=90, rows=30) as person:
        agent.wait_for_message("viewers")
        person.send_message("take")
        person.wait_for_message('"cols": 90')


def test_a_pattern_that_is_missed_gives_way_to_the_prompt_only_at_the_deadline(terminal):
    assert terminal.send("echo other\n", pattern="never", timeout=0.3)["reason"] == "deadline"
    assert terminal.send("echo one; sleep 600\n", wait_for="quiet", quiet_seconds=0.2)["reason"] == "quiet"
    assert terminal.read()["foreground"] == "sleep"


def test_a_bad_or_slow_pattern_is_refused(terminal):
    route = f"{terminal.route}/input"
    assert "not valid" in refused(terminal.box.post(route, text="touch sent\n", pattern="("), 400, "invalid_request")
    assert terminal.send("ls\n")["output"] == ""
    slow = terminal.box.post(route, text="echo $(printf 'a%.0s' {1..60})!\n", pattern="(a+)+$")
    assert "too slow" in refused(slow, 400, "invalid_request")


def test_arrow_keys_follow_the_programs_cursor_mode(terminal):
    for switch, expected in (("l", "^[[A^[[1;5C"), ("h", "^[OA^[[1;5C")):
        terminal.send(f"printf '\\e[?1{switch}'; read x\n")
        assert terminal.send(keys=["Up", "ctrl-right", "Enter"])["output"].startswith(expected)


def test_a_paste_of_any_length_arrives_whole(terminal):
    text = "".join(f"{number} é\t{'x' * (number * 37 % 9000)}\n" for number in range(500))
    terminal.send("cat > pasted\n")
    assert terminal.send(paste=text, keys=["Ctrl+D"])["reason"] == "prompt"
    assert terminal.box.output("sha1sum < pasted").split()[0] == hashlib.sha1(text.encode()).hexdigest()


def test_a_paste_at_the_prompt_runs_nothing_until_enter(terminal):
    terminal.send(paste="touch one\n\x1b[201~\ntouch two\n")
    assert terminal.box.output("ls") == ""


def test_ctrl_c_gets_past_a_paste_that_nothing_reads(terminal):
    terminal.send("echo up; sleep 600\n", pattern="up")
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(terminal.box.post, f"{terminal.route}/input", paste="# a line\n" * 100_000)
        terminal.wait(pattern="a line")
        assert terminal.send(keys=["Ctrl+C"])["exit_code"] == 130
    assert "only part was sent" in stuck.result().text


def test_a_query_is_answered_once_to_a_program_that_waits_for_it(terminal):
    with terminal.viewer() as first, terminal.viewer() as second:
        turn = terminal.send(
            "clear; stty -echo; printf 'ab\\e[6n'; read -rd R at; read -t 0.2 more; stty "
            'echo; echo " ${at#??}|$more."\n',
            wait_for="prompt",
        )
        assert "1;3|." in turn["output"]
        for viewer in (first, second):
            viewer.wait_for_text("1;3|.")
            assert b"6n" not in viewer.received.replace(b"e[6n", b"")


def test_attaching_types_nothing_and_viewers_agree(terminal):
    before = terminal.send("printf '\\e[6n\\e[c\\e]52;c;aGk=\\a\\e]0;title\\a\\e[1;31mred\\e[m 你好\\n'\n")["screen"]
    with terminal.viewer() as first:
        for _ in range(2):
            with terminal.viewer() as second:
                second.until(lambda: second.text == before["text"])
        first.until(lambda: first.text == before["text"])
        assert (b"\x1b[0;1;31mred" in first.received, b"\x1b]" in first.received) == (True, False)
    assert terminal.read() == before
    assert terminal.send("echo clean\n")["output"] == "clean\n"


@pytest.mark.parametrize(
    "flood", ["yes", "cat /dev/urandom", r"yes $'x\e[65535b\e[999S\e[6n'", r"printf '\e]'; yes | tr -d '\n'"]
)
def test_a_flood_and_a_stalled_viewer_stop_nothing(server, terminal, flood):
    before, neighbour = psutil.Process(server.process.pid).memory_info().rss, Terminal(server.create())
    small = socket.create_connection(("127.0.0.1", server.owner.base_url.port))
    small.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    with terminal.viewer(options={"sock": small, "max_queue": 1, "compression": None}), terminal.viewer() as watching:
        terminal.send(f"{flood}\n", wait_for="none")
        eventually(lambda: terminal.read()["offset"] > (200_000 if "65535" in flood else 20_000_000))
        assert neighbour.send("echo fine\n")["output"] == "fine\n"
        assert terminal.send(keys=["Ctrl+C"], wait_for="prompt")["reason"] == "prompt"
        terminal.send(keys=["Ctrl+C"], wait_for="prompt")
        terminal.send("printf '\\ec'; echo calm $((6 * 7))\n", wait_for="prompt")
        watching.wait_for_text("calm 42")
    assert psutil.Process(server.process.pid).memory_info().rss < before + (50 << 20)


@pytest.mark.parametrize(("cols", "rows", "size"), [(0, 0, [80, 24]), (1, 1, [2, 2]), (10**9, 10**9, [500, 200])])
def test_any_window_size_is_survived(terminal, cols, rows, size):
    assert "cols" in str(
        refused(terminal.box.post(f"{terminal.route}/resize", cols=cols, rows=rows), 422, "invalid_request")
    )
    with terminal.viewer(cols=cols, rows=rows) as viewer:
        viewer.wait_for_message("viewers")
        assert [terminal.read()[name] for name in ("cols", "rows")] == size
        viewer.socket.send("nonsense")
        viewer.wait_for_message("notice")
        assert terminal.send("true\n")["exit_code"] == 0


def test_the_size_is_the_smallest_typists_and_a_smaller_watcher_sees_the_cursor(terminal):
    with terminal.viewer(cols=100, rows=40) as large, terminal.viewer(cols=30, rows=5, read_only=True) as watcher:
        with terminal.viewer(cols=60, rows=50) as narrow:
            narrow.wait_for_message("viewers")
            assert terminal.send("seq 20; stty size\n")["output"].endswith("40 60\n")
        eventually(lambda: terminal.read()["cols"] == 100)
        watcher.wait_for_text("40 60")
        watcher.socket.send(b"touch no\r")
        watcher.wait_for_message("read-only")
        large.socket.send(b"ls; echo $((6 * 7))\r")
        large.wait_for_text("42")
    assert terminal.box.output("ls") == ""


def test_a_killed_emulator_is_replaced_with_the_screen_intact(server, terminal):
    before = terminal.send("seq 5\n")["screen"]
    for worker in emulators(server):
        worker.kill()
        eventually(lambda worker=worker: not is_running(worker.pid))
    assert terminal.read() == before


def test_closing_kills_child_processes_and_stopping_notifies_viewers(server, terminal):
    box = terminal.box
    terminal.send("nohup setsid sleep 600 & sleep 601 &\n")
    ok(box.request("DELETE", terminal.route))
    assert not box.succeeds("pgrep -x sleep")
    with Terminal(box).viewer() as viewer:
        viewer.wait_for_text("#")
        ok(box.post("/pause"))
        ok(box.post("/resume"))
        viewer.socket.send(b"echo $((6 * 7))\r")
        viewer.wait_for_text("42")
        ok(box.post("/stop"))
        viewer.wait_for_message("ended")
    ok(box.request("DELETE"))
    eventually(lambda: not emulators(server))


def test_a_shell_at_its_prompt_is_idle_but_a_viewer_is_not(server):
    watched = Terminal(server.create(idle_timeout_seconds=2))
    with watched.viewer():
        idle = Terminal(server.create(idle_timeout_seconds=2.5))
        eventually(lambda: idle.box.state == "stopped")
        assert watched.box.state == "running"


def test_the_number_of_terminals_is_bounded_and_ended_ones_make_way(box):
    first = Terminal(box, "first")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: Terminal(box, f"t{number}"), range(31)))
    assert "Close one" in refused(box.post("/terminals"), 429, "too_many_terminals")
    refused(box.post("/terminals", name="first"), 409, "already_exists")
    first.send("exit\n")
    assert Terminal(box).info["running"]


def test_the_websocket_checks_token_origin_and_box(server, terminal):
    url = f"ws{server.url[4:]}{terminal.box.path}{terminal.route}/attach"
    offered = [
        "deskbox.v1",
        "deskbox.token." + base64.urlsafe_b64encode(server.owner_token.encode()).decode().rstrip("="),
    ]
    for options, status in (({}, 401), ({"subprotocols": offered, "origin": "https://other.test"}, 403)):
        with pytest.raises(InvalidStatus) as refusal:
            connect(url, proxy=None, **options)
        assert refusal.value.response.status_code == status
    with connect(url, proxy=None, subprotocols=offered, origin=server.url) as browser:
        assert (browser.subprotocol, b"workspace#" in browser.recv(DEADLINE)) == ("deskbox.v1", True)
    with terminal.viewer(ok(server.owner.post("/v1/tokens", json={"box": "default"}))["token"]) as stranger:
        stranger.wait_for_message("forbidden")
    made = ok(server.owner.post("/v1/tokens", json={}))
    with terminal.viewer(made["token"]) as revoked:
        revoked.wait_for_text("#")
        ok(server.owner.delete(f"/v1/tokens/{made['id']}"))
        with pytest.raises(ConnectionClosed):
            revoked.wait_for_message("never")


@pytest.mark.anyio
async def test_while_a_person_has_control_an_agent_can_only_look(server, terminal):
    box, route = terminal.box, terminal.box.path + terminal.route
    for action in ("take", "release"):
        refused(server.agent.post(f"{box.path}/control/{action}"), 403, "forbidden")
    ok(box.post("/control/take", person="Ana"))
    for response in (
        server.agent.post(f"{route}/input", json={"text": "touch no\n"}),
        server.agent.post(f"{route}/resize", json={"cols": 5, "rows": 5}),
        server.agent.post(f"{box.path}/terminals", json={"name": "other"}),
        server.agent.delete(route),
        server.agent.post(f"{box.path}/stop"),
        server.agent.delete(box.path),
    ):
        assert "Ana has taken control" in refused(response, 409, "person_in_control")
    assert ok(server.agent.delete(f"{box.path}/control/ask"))["state"] == "person"
    with terminal.viewer(server.agent_token, cols=10, rows=10) as agent:
        agent.socket.send(b"touch no\r")
        agent.wait_for_message("Ana has taken control")
    async with server.mcp(token=server.owner_token) as client:
        assert "Ana has taken control" in text_of(
            await client.call_tool("SendTerminal", {"box": box.id, "text": "touch no\n"})
        )
    assert (ok(server.agent.get(f"{route}/screen"))["cols"], box.output("ls")) == (80, "")
    assert server.cli("release", box.name, "--note", "over to you").returncode == 0
    assert ok(server.agent.get(f"{box.path}/control"))["note"] == "over to you"
    ok(server.agent.post(f"{route}/input", json={"text": "true\n"}))


@pytest.mark.parametrize("program", ["read -s word", "stty raw -echo; word=$(head -c 8); stty sane"])
def test_unechoed_input_is_neither_shown_nor_stored(server, terminal, program):
    with terminal.viewer() as viewer:
        terminal.send(f"{program}\n")
        viewer.wait_for_message(f'"agent_input": "{program}"')
        terminal.send("hun", keys=[*"ker7", "Enter"])
        assert agent_input_of(terminal) == "(not echoed) <Enter>"
        terminal.send("echo \x1b[Dlast\n", keys=["Ctrl+L"])
        viewer.wait_for_message("<Ctrl+L>")
        assert not any(
            word in json.dumps(viewer.messages) + viewer.received.decode() for word in ("hun", "ker7", "u001b")
        )
    stored = [
        path
        for path in server.home.rglob("*")
        if path.is_file() and not {"kits", "host-images", "packages"} & set(path.parts)
    ]
    assert not [path for path in stored if os.access(path, os.R_OK) and b"hunker7" in path.read_bytes()]


def test_a_secret_is_not_shown_because_later_output_has_the_same_word(terminal):
    terminal.send("stty raw -echo; word=$(head -c 9); stty sane; echo; echo post''gres=#\n")
    terminal.send("postgres\n", wait_for="prompt")
    assert agent_input_of(terminal) == "(not echoed)"
