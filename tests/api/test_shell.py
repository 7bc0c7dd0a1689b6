"""Running commands and background processes over REST."""

import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..support.beds import DEADLINE, eventually
from ..support.server import ok, refused


def events_of(box, **body):
    with box.server.owner.stream("POST", f"{box.path}/shell/stream", json=body) as response:
        yield from map(json.loads, response.iter_lines())


@pytest.mark.parametrize(("route", "field"), [("execute", "cmd"), ("run", "command")])
@pytest.mark.parametrize("prefix", ["/v1", "/api/v1"])
def test_agent_sandboxs_shell_routes_start_in_the_home(server, prefix, route, field):
    result = ok(server.agent.post(f"{prefix}/shell/{route}", json={field: "pwd; echo no >&2; exit 4", "extra": 1}))
    expected = {"stdout": "/root\n", "stderr": "no\n", "exit_code": 4, "timed_out": False}
    assert expected.items() <= result.items()


def test_a_missing_or_mistyped_field_is_a_422_that_names_it(server):
    for body, field in (({"cmd": "true", "timeout": "soon"}, "timeout"), ({"cmd": "a\0b"}, "cmd"), ({}, "body")):
        (problem,) = refused(server.agent.post("/v1/shell/execute", json=body), 422, "invalid_request")
        assert (problem["loc"][-1], set(problem)) == (field, {"type", "loc", "msg", "input"})


@pytest.mark.parametrize("body", [b"{", b"\xff", b'{"cmd": "\\ud800"}', b'{"cmd": "x", "timeout": NaN}', b"[" * 10_000])
def test_a_malformed_body_is_refused(server, body):
    response = server.agent.post("/v1/shell/execute", content=body, headers={"Content-Type": "application/json"})
    assert (response.status_code in (400, 422), response.json()["code"]) == (True, "invalid_request")


def test_a_missing_folder_or_program_is_an_error_that_says_so(box):
    assert "/nowhere" in refused(box.post("/shell/execute", cmd="true", cwd="/nowhere"), 500, "cannot_run")
    assert "nothing-like-it" in refused(box.post("/shell/execute", argv=["nothing-like-it"]), 500, "cannot_run")


def test_arguments_reach_a_program_untouched(box):
    assert box.output(None, argv=["printf", "%s|", "$HOME", "a b", "*"]) == "$HOME|a b|*|"


def test_a_signal_shows_as_minus_its_number(box):
    assert box.run("kill -USR1 $$")["exit_code"] == -10


@pytest.mark.parametrize("wrapper", ["", "setsid"])
def test_a_background_child_neither_holds_the_call_nor_dies_of_its_late_write(box, wrapper):
    script = f"mkfifo go done; {wrapper} sh -c 'read x < go; echo late; echo alive > done; sleep 600' & echo ready"
    assert box.output(script) == "ready"
    assert box.output("echo > go; cat done") == "alive"


def test_a_command_given_no_input_sees_its_end_at_once(box):
    assert box.output("cat; echo after") == "after"


def test_a_timeout_keeps_the_output_and_kills_processes_that_left_the_session(box):
    result = box.run("trap '' TERM; echo so far; (setsid env -i sleep 601 &); sleep 602", timeout=1)
    assert (result["stdout"], result["stderr"]) == ("so far\n", "Command timed out after 1s")
    assert (result["exit_code"], result["timed_out"]) == (-1, True)
    assert not box.succeeds("pgrep -x sleep")


def test_a_timeout_does_not_kill_other_commands_or_their_children(box):
    box.output("sleep 600 >/dev/null 2>&1 &")
    assert box.run("sleep 600", timeout=0)["timed_out"]
    assert box.output("pgrep -cx sleep") == "1"


@pytest.mark.parametrize("route", ["execute", "stream"])
def test_hanging_up_ends_the_command(box, route):
    body = json.dumps({"cmd": "echo up; sleep 600", "timeout": None})
    head = f"Host: localhost\r\nAuthorization: Bearer {box.server.agent_token}\r\nContent-Type: application/json"
    with socket.create_connection(("127.0.0.1", box.server.owner.base_url.port)) as connection:
        connection.sendall(
            f"POST {box.path}/shell/{route} HTTP/1.1\r\n{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        (process,) = eventually(lambda: [process for process in box.processes() if process["stdout_bytes"]])
    ended = box.finish(process)
    assert (ended["process"]["cancelled"], ended["stdout"]["data"]) == (True, "up\n")


def test_bad_bytes_become_replacement_characters_unless_base64_is_asked_for(box):
    assert box.run(r"printf 'a\377\000b'")["stdout"] == "a\ufffd\0b"
    data = base64.b64encode(bytes(range(256))).decode()
    assert box.run("cat", stdin=data, encoding="base64")["stdout"] == data


def test_a_character_split_between_writes_is_polled_whole(box):
    process = box.start(r"printf 'a\342\202'; read x; printf '\254'", keep_stdin_open=True)
    route = f"/processes/{process['id']}"
    assert ok(box.get(f"{route}/output"))["stdout"] == {"data": "a", "next_offset": 1, "skipped": 0}
    ok(box.post(f"{route}/stdin", data="\n"))
    assert ok(box.get(f"{route}/output", stdout_offset=1, wait=DEADLINE))["stdout"]["data"] == "€"


def test_a_flood_gives_its_head_and_tail_and_says_what_the_log_lost(box):
    result = box.run("echo START; head -c 200000000 /dev/zero | tr '\\0' x; echo END", timeout=DEADLINE)
    assert result["truncated"]
    assert (result["stdout"][:7], result["stdout"][-5:]) == ("START\nx", "xEND\n")
    assert len(result["stdout"]) < 5 << 20
    assert "... output truncated ...\n" in result["stdout"]
    page = ok(box.get(f"/processes/{result['process_id']}/output", stdout_offset=32 << 20, limit=10))["stdout"]
    assert page["skipped"] == 200_000_010 - (64 << 20)


def test_output_between_the_inline_size_and_the_cap_is_whole(box):
    assert box.run("seq 500000")["stdout"] == "".join(f"{number}\n" for number in range(1, 500001))


def test_parallel_commands_keep_their_own_output_and_codes(box):
    # Each waits until all have started, so they must really run at once.
    script = "touch {0}; until [ $(ls | wc -l) = 8 ]; do sleep 0.01; done; echo job-{0}; exit {0}"
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda number: box.run(script.format(number)), range(8)))
    assert [(result["stdout"], result["exit_code"]) for result in results] == [(f"job-{n}\n", n) for n in range(8)]


def test_a_stream_delivers_output_before_the_end(box):
    events = events_of(box, cmd="echo one; read word; echo $word >&2; exit 5", keep_stdin_open=True)
    process = next(events)["process"]
    assert next(events) == {"type": "stdout", "data": "one\n"}
    ok(box.post(f"/processes/{process['id']}/stdin", data="two\n"))
    second, last = events
    assert (second, last["type"], last["process"]["exit_code"]) == ({"type": "stderr", "data": "two\n"}, "exit", 5)


def test_a_stream_loses_nothing_of_more_than_the_log_holds(box):
    events = list(events_of(box, cmd="head -c 100000000 /dev/zero | tr '\\0' x"))
    assert {event["type"] for event in events} == {"start", "stdout", "exit"}
    assert sum(len(event.get("data", "")) for event in events) == 100_000_000


def test_a_background_command_takes_input_and_signals(box):
    process = box.start("trap 'echo caught; exit 9' INT; echo up; cat; echo closed; sleep 600", keep_stdin_open=True)
    route = f"/processes/{process['id']}"
    ok(box.post(f"{route}/stdin", data="hello\n", close=True))
    eventually(lambda: box.succeeds("pgrep -x sleep"))
    assert "input is closed" in refused(box.post(f"{route}/stdin", data="more"), 409, "stdin_closed")
    assert "TERM" in refused(box.post(f"{route}/signal", signal="LOUD"), 400, "invalid_request")
    ok(box.post(f"{route}/signal", signal="int"))
    ended = box.finish(process)
    assert (ended["stdout"]["data"], ended["process"]["exit_code"]) == ("up\nhello\nclosed\ncaught\n", 9)
    refused(box.get("/processes/unknown"), 404, "process_not_found")


def test_input_that_is_never_read_times_out(box):
    process = box.start("echo up; sleep 600", keep_stdin_open=True)
    response = box.post(f"/processes/{process['id']}/stdin", data="x" * 3_000_000, timeout=0.2)
    assert "only part was sent" in refused(response, 504, "timeout")
    assert ok(box.request("DELETE", f"/processes/{process['id']}"))["cancelled"]


def test_a_script_too_long_for_one_argument_runs(box):
    assert box.output(f"cat <<'END' | wc -c\n{'x' * 300_000}\nEND") == "300001"


def test_a_changed_profile_counts_from_the_next_command_and_a_broken_one_is_survived(box):
    box.output("echo 'echo noise; export FRUIT=fig' >> ~/.bashrc")
    assert box.output("echo $FRUIT") == "fig"
    box.output("echo 'export NUT=pecan' > /etc/profile.d/nut.sh")
    assert box.output("echo $NUT") == "pecan"
    box.output("echo exit >> ~/.bashrc")
    assert "profile" in box.run("true")["stderr"]
    box.output(": > ~/.bashrc")
    assert box.run("true")["stderr"] == ""


def test_killing_every_process_in_a_box_leaves_the_box(box):
    box.run("kill -9 -1; kill -9 1; kill -INT 1; kill 1")
    assert box.output("echo here") == "here"


def test_a_finished_stream_keeps_its_log_until_its_reader_has_it_all(server):
    box = server.create(limits={"disk_mb": 16})
    events = events_of(box, cmd="yes é | head -c 3900000")  # as JSON, more than sockets hold
    ok(box.get(f"/processes/{next(events)['process']['id']}", wait=DEADLINE))
    box.run("head -c 9000000 /dev/zero")
    assert sum(len(event.get("data", "")) for event in events) == 2_600_000


def test_execute_delivers_stdin_even_if_asked_to_keep_it_open(box):
    assert box.output("head -n 1", stdin="fig\n", keep_stdin_open=True, timeout=5) == "fig"


def test_an_environment_that_no_program_could_start_with_is_refused(server):
    most = "x" * ((128 << 10) - len("BIG=") - 1)
    assert server.create(env={"BIG": most}).output("echo ${#BIG}") == str(len(most))
    for env in ({"BIG": most + "x"}, {"BIG": most} | {f"V{number}": most[9:] for number in range(20)}):
        (problem,) = refused(server.owner.post("/v1/boxes", json={"env": env}), 422, "invalid_request")
        assert "BIG" in problem["msg"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("unshare --user true", "deskbox containers on"),
        ("PATH=/nowhere docker ps 2>&1", "deskbox containers on"),
        ("hostname other", "host name"),
        ("touch /tmp/a; ln /tmp/a /dev/shm/a", "`mv` and `cp` work"),
        ("mount -t tmpfs none /mnt", "deskbox mount"),
    ],
)
def test_a_failure_that_is_the_boxs_doing_gets_a_note_with_the_way_out(server, box, command, words):
    assert words in box.run(command)["note"]
    assert words in server.cli("exec", box.name, command).stderr
    assert box.run("echo 'docker: command not found'")["note"] is None
