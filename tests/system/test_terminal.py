"""Terminals and recordings across restarts."""

import json
import signal

import psutil

from ..support.beds import eventually
from ..support.processes import cgroups_by_process
from ..support.server import is_running, ok, refused
from ..support.terminals import Terminal, emulators


def recording_of(terminal):
    server = terminal.box.server
    (found,) = (
        item for item in ok(server.owner.get("/v1/recordings"))["recordings"] if item["box_id"] == terminal.box.id
    )
    return found["id"], server.owner.get(f"/v1/recordings/{found['id']}").text


def test_a_terminal_and_who_has_it_outlive_a_killed_server(new_server):
    server = new_server().start()
    box = server.create()
    terminal = Terminal(box)
    with terminal.viewer() as viewer:
        terminal.send("echo cleared; seq 50\n")
        viewer.send_message("clear")
        viewer.wait_for_message("are empty")
    terminal.send("X=kept; printf '\\e[6n'; echo one\n")
    ok(box.post(f"{terminal.route}/resize", cols=70, rows=20))
    terminal.send("mkfifo go; cat go\n", wait_for="quiet")
    ok(box.post("/control/take"))
    workers = emulators(server)
    server.stop(signal.SIGKILL)
    eventually(lambda: not any(is_running(worker.pid) for worker in workers))
    server.start()
    box.output("echo two > go")
    screen = terminal.wait(wait_for="prompt")["screen"]
    assert ("\none\n" in screen["text"], "\ntwo\n" in screen["text"], screen["cols"]) == (True, True, 70)
    assert "cleared" not in terminal.read("scrollback")["text"] + terminal.read("output")["text"]
    refused(server.agent.post(f"{box.path}{terminal.route}/input", json={"text": "x"}), 409, "person_in_control")
    assert terminal.send("echo $X\n")["output"] == "kept\n"
    printed = "".join(json.loads(line)[2] for line in recording_of(terminal)[1].splitlines()[1:])
    assert (printed.count("one\r\n"), printed.count("two\r\n")) == (2, 1)


def test_a_recording_is_bounded_keeps_both_ends_and_outlives_its_box(new_server, tmp_path):
    server = new_server("--recording-mb=1").start()
    terminal = Terminal(server.create(name="web"), cols=60, rows=10)
    for line in ("echo first $((1 + 1))", "seq 2000000", "printf 'last \\e]52;c;aGk=\\a€\\n'"):
        terminal.send(f"{line}\n")
    recording_id, cast = recording_of(terminal)
    header, *events = map(json.loads, cast.splitlines())
    assert (header["version"], header["width"], header["height"], len(cast) < 1_200_000) == (2, 60, 10, True)
    assert [when for when, _, _ in events] == sorted(when for when, _, _ in events)
    assert {kind for _, kind, _ in events} <= {"o", "r", "m"}
    assert "first 2" in "".join(text for _, _, text in events)
    refused(server.agent.delete(f"/v1/recordings/{recording_id}"), 403, "forbidden")
    ok(terminal.box.request("DELETE"))
    refused(server.agent.get(f"/v1/recordings/{recording_id}"), 404, "not_found")
    assert recording_id in server.cli("replay", "--list").stdout
    server.cli("replay", "web/main", "--save", tmp_path / "saved.cast")
    server.cli("replay", tmp_path / "saved.cast", "--save", tmp_path / "saved.cast")
    assert "\nlast €\n" in server.cli("replay", tmp_path / "saved.cast").stdout
    (tmp_path / "bad.cast").write_text(cast.replace("\n[", "\n{", 1))
    assert "damaged at event 1" in server.cli("replay", tmp_path / "bad.cast").stderr


def test_ended_terminals_are_read_without_a_process(new_server):
    server = new_server().start()
    box = server.create()
    ended = []
    for number in range(8):
        ended.append(Terminal(box, f"t{number}", command=f"seq 100; echo last {number}"))
        ended[-1].wait(wait_for="deadline")
    assert len(emulators(server)) <= 2  # the last one's, and the one that it is replacing
    eventually(lambda: not emulators(server))
    for number, terminal in enumerate(ended):
        assert terminal.read()["text"].endswith(f"100\nlast {number}")
        assert terminal.read("scrollback", lines=101)["text"].startswith("1\n2\n")
    assert not emulators(server)
    assert ended[0].read("output")["text"].endswith("100\nlast 0\n")
    with ended[1].viewer(read_only=True) as viewer:
        viewer.wait_for_text("last 1")
    server.stop(signal.SIGKILL)
    server.start()
    assert ended[-1].read()["text"].endswith("last 7")
    eventually(lambda: not emulators(server))


def test_emulators_count_against_their_box_and_are_out_of_its_reach(server, cgroups):
    box = server.create(limits={"memory_mb": 64, "processes": 16})
    before = ok(box.get())["usage"]["memory_bytes"]
    terminals = [Terminal(box, f"t{number}", command="echo up; exec cat") for number in range(4)]
    for terminal in terminals:
        terminal.wait(pattern="up")
    assert ok(box.get())["usage"]["memory_bytes"] - before > 4 * (4 << 20)
    assert "memory_mb" in refused(box.post("/terminals", name="fifth"), 429, "too_many_terminals")
    workers = [each for each, groups in cgroups_by_process(emulators(server)).items() if box.id in groups]
    assert len(workers) == 4
    assert not box.succeeds("grep -l 'emulator.worke[r]' /proc/*/cmdline")
    assert box.run("dd if=/dev/zero of=/dev/null bs=200M count=1")["out_of_memory"]
    ok(box.post("/pause"))
    eventually(lambda: all(worker.status() == psutil.STATUS_SLEEPING for worker in workers))  # and so not frozen
    ok(box.post("/resume"))
    assert all(is_running(worker.pid) for worker in workers)


def test_the_smallest_box_opens_a_terminal(server, cgroups):
    terminal = Terminal(server.create(limits={"memory_mb": 16, "processes": 8}))
    assert terminal.send("echo $((6 * 7))\n")["output"] == "42\n"
