"""`exec -it`, and `cli.tty` beneath it, on a real pseudo-terminal."""

import signal
import subprocess
import sys

import pytest

from ..support.beds import DEADLINE, eventually, need_programs
from ..support.person import Pty
from ..support.server import ok
from ..support.terminals import Terminal, Window

# What `deskbox run` does: it returns to the terminal if that runs, and otherwise starts it.
RUN = """
import sys
from deskbox.cli import tty
from deskbox.client.rest import RestClient, resolve_home
client, box = RestClient(resolve_home()), sys.argv[1]
if tty.is_running(client, box, "job"):
    code = tty.rejoin(client, box, "job")
else:
    code = tty.run(client, box, name="job", argv=sys.argv[2:], cwd=None, env={})
sys.exit(99 if code is None else code)
"""
REPORT_SIZES = """
import os, signal
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
while True:
    print(*os.get_terminal_size())
    signal.sigwait([signal.SIGWINCH])
"""
RAW = "stty raw -echo; "


@pytest.fixture
def on_pty(box):
    opened = []

    def start(*words, env=None, named=False, **options):
        program = [sys.executable, "-c", RUN, box.name] if named else box.server.program
        opened.append(Pty([*program, *words], box.server.env | {"TERM": "xterm-256color"} | (env or {}), **options))
        return opened[-1]

    yield start
    for each in opened:
        each.close()


def job(box):
    return ok(box.get("/terminals/job"))


def screen(box):
    return ok(box.get("/terminals/job/screen"))


def test_a_program_that_ends_at_once_is_shown_with_its_exit_code(box, on_pty):
    for script, code in (("echo one; exit 7", 7), ("echo two; kill $$", 143)):
        person = on_pty("sh", "-c", script, named=True)
        assert (person.wait(), person.received) == (code, script[5:8].encode() + b"\r\n")
        assert person.modes == person.first_modes
    missing = on_pty("exec", "-it", box.name, "no-such-program", "now")
    assert (missing.wait(), b"has no program no-such-program" in missing.received) == (125, True)
    assert box.server.cli("exec", "-it", box.name, input="tty; echo piped").stdout == "not a tty\npiped\n"


def test_running_again_spares_what_the_last_run_left_in_the_background(on_pty):
    assert on_pty("sh", "-c", "trap '' HUP; sleep 600 & echo $! > pid", named=True).wait() == 0
    assert on_pty("sh", "-c", "kill $(cat pid)", named=True).wait() == 0


def test_a_flood_waits_for_a_slow_terminal_and_arrives_whole(box, on_pty):
    person = on_pty("exec", "-it", box.name, "seq 1500000; touch done")
    person.expect(b"1")
    assert not box.succeeds("timeout 1.5 sh -c 'until [ -e done ]; do sleep 0.02; done'")
    assert person.wait() == 0
    assert person.received.split() == [b"%d" % number for number in range(1, 1500001)]


@pytest.mark.parametrize(("term", "seen"), [("vt100", "vt100"), ("xterm-unheard-of", "xterm-256color")])
def test_the_program_gets_the_terminal_s_kind_and_size_and_ctrl_c(box, on_pty, term, seen):
    # No loop of the shell's, since bash ignores a Ctrl+C that comes just as a child exits.
    script = f"echo $TERM $COLORTERM ${{PAGER-none}}; exec python3 -uc '{REPORT_SIZES}'"
    person = on_pty("exec", "-it", box.name, script, env={"TERM": term, "COLORTERM": "24bit"})
    person.expect(f"{seen} 24bit none\r\n100 30\r\n".encode())
    person.resize(133, 41)
    person.expect(b"133 41")
    person.type(b"\x03")
    assert person.wait() == 130


def test_keys_and_drawing_pass_unchanged_and_what_reaches_the_machine_does_not(box, on_pty):
    keys = b"\x1b[13;2u\x1b[<0;3;4M\x1b[I\x1b[200~a\r\x1e.b\x1b[201~\x03\xff"
    drawing = r"\033[>1u\033[?2026h\033[38;2;1;2;3m\033]8;;https://a.test/\007a\033]8;;\007\033[?2026l\033[?1000h"
    hostile = r"\033]52;c;?\007\033[21t\033P@kitty-cmd{}\033\134\033]52;c;aGk=\007"
    person = on_pty("exec", "-it", box.name, f"{RAW}printf '{drawing}{hostile}up'; head -c {len(keys)} > keys")
    person.expect(b"up")
    assert person.received == drawing.encode().decode("unicode_escape").encode() + b"up"
    person.type(b"\x1ec")
    person.expect(b"\x1b]52;c;aGk=\a")
    person.type(keys)
    assert person.wait() == 0
    assert b"\x1b[<1u\x1b[?1000l" in person.received
    assert box.run("od -An -v -tx1 keys")["stdout"].split() == keys.hex(" ").split()


def test_a_query_is_answered_once_by_the_person_s_terminal_or_else_by_the_emulator(box, on_pty):
    ask = r"printf '\033[c'; read -d c reply; echo got-${reply#*\?}; "
    script = f"{RAW}{ask} read -n1 next; echo next-$next; until [ -e left ]; do sleep 0.02; done; {ask} sleep 600"
    person = on_pty("bash", "-c", script, named=True)
    person.expect(b"\x1b[c")
    eventually(lambda: screen(box)["offset"] >= 3)
    person.type(b"\x1b[?1;2c")
    person.expect(b"got-1;2")
    person.type(b"x")
    person.expect(b"next-x")
    person.type(b"\x1e.")
    assert person.wait() == 99
    eventually(lambda: not job(box)["viewers"])
    box.run("touch left")
    eventually(lambda: "got-62;22" in screen(box)["text"])


def test_closing_the_window_leaves_it_working_and_returning_restores_screen_and_modes(box, on_pty):
    modes = r"\033[?1049h\033[>5u\033[>4;2m\033[?1002;1004;1006;2004h\033[3;4H\033[38;2;1;2;3m"
    script = f"seq 50; printf '{modes}ready'; until [ -e left ]; do sleep 0.02; done; seq 9 > done; read; exit 3"
    first = on_pty("bash", "-c", script, named=True)
    first.expect(b"ready")
    first.hang_up()
    assert first.process.wait(DEADLINE) == 99
    box.run("touch left; until [ -e done ]; do sleep 0.02; done")

    second = on_pty(named=True, cols=90, rows=20)
    second.expect(b"\x1b[>4;2m")
    assert [line.text.rstrip() for line in second.screen.view()][:3] == ["", "", "   ready"]
    for wanted in (b"\r1\r\n2\r\n", b"38;2;1;2;3m", b"\x1b[>5u", b"?1002h", b"?1004h", b"?1006h", b"?2004h"):
        assert wanted in second.received
    assert (job(box)["cols"], job(box)["rows"]) == (90, 20)

    third = on_pty("attach", box.name, "-t", "job", "--passthrough")
    assert (second.wait(), b"another window" in second.received, second.modes) == (99, True, second.first_modes)
    assert b"\x1b[<1u\x1b[?1049l\x1b[?1002l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[>4m" in second.received
    third.expect(b"ready")
    third.type(b"\r")
    assert third.wait() == 3


def test_a_flood_goes_on_when_the_person_has_left(box, on_pty):
    person = on_pty("sh", "-c", "echo up; seq 1000000; touch done", named=True)
    person.expect(b"up")
    person.process.kill()
    box.run("until [ -e done ]; do sleep 0.02; done")
    eventually(lambda: job(box)["exit_code"] == 0)


def test_the_dashboard_shows_the_same_screen_and_agents_do_not(box, on_pty):
    person = on_pty(named=True)
    person.type(b"echo $((6 * 7))\r")
    person.expect(b"42\r\n")
    with Terminal(box, "job", is_open=True).viewer(cols=60, rows=10) as viewer:
        viewer.wait_for_text("42")
        viewer.wait_for_message('"cols": 100, "rows": 30, "fixed_size": true')
        viewer.socket.send(b"stty size\r")
        person.expect(b"30 100")
    assert box.server.agent.get(f"{box.path}/terminals/job").status_code == 403
    agent = on_pty("exec", "-it", box.name, "true", env={"DESKBOX_TOKEN": box.server.agent_token})
    assert (agent.wait(), b"owner" in agent.received) == (125, True)


def test_a_program_that_suspends_itself_on_ctrl_z_is_continued(on_pty):
    person = on_pty("bash", "-c", f"{RAW}echo up; head -c1; kill -STOP $$; exit 4", named=True)
    person.expect(b"up")
    person.type(b"\x1a")
    assert person.wait() == 4


def test_attach_shows_a_command_that_fails_at_once(box, on_pty):
    person = on_pty("attach", box.name, "-c", "echo it broke; exit 5")
    assert (person.wait(), "it broke" in "".join(person.screen.text())) == (5, True)


def test_piped_output_is_filtered_on_a_terminal_and_exact_in_a_pipe(box, on_pty):
    script = r"printf '\033[31mred\033[c\033[?1000h\033]52;c;aGk=\007' | tee /dev/stderr"
    person = on_pty("exec", box.name, script, stdout=subprocess.PIPE)
    assert (person.wait(), person.received) == (0, b"\x1b[31mred\x1b[0m")
    with person.process.stdout as pipe:
        assert pipe.read() == b"\x1b[31mred\x1b[c\x1b[?1000h\x1b]52;c;aGk=\a"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_piped_command_gets_signals_and_decides_what_to_do(box, number):
    script = f"trap 'echo caught; exit 9' {number.name[3:]}; echo up; while :; do sleep 0.05; done"
    argv = [*box.server.program, "exec", "-n", "-b", box.name, "--", script]
    with subprocess.Popen(argv, env=box.server.env, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.send_signal(number)
        assert (running.stdout.read(), running.wait(DEADLINE)) == (b"caught\n", 9)


def test_a_closed_pipe_ends_the_command(box):
    argv = [*box.server.program, "exec", "-n", box.name, "yes"]
    with subprocess.Popen(argv, env=box.server.env, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.stdout.close()
        assert running.wait(DEADLINE) == 141
    assert box.processes()[0]["exit_code"] is not None


def test_in_tmux_output_goes_to_the_scrollback_and_leaving_vim_restores_the_window(box):
    need_programs("tmux", "vim")
    window = Window(box.server, f"through-{box.name}")
    try:
        window.enter(f"{window.deskbox} exec -it {box.name} 'seq 3000 3100; vim -u NONE -N'; echo status-$?")
        window.shows("VIM - Vi IMproved")
        window.enter(":set mouse=a")
        state = ("display", "-p", "#{alternate_on}#{mouse_any_flag}")
        eventually(lambda: window.tmux(*state) == "11\n")
        window.press("C-^", ".")
        window.shows("status-125")
        assert window.tmux(*state) == "00\n"
        assert "\n3000\n3001\n" in window.tmux("capture-pane", "-p", "-S", "-500")
    finally:
        window.close()
