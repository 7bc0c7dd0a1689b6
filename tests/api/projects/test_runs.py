"""A run as one step for diff and undo, and its summary."""

# ruff: noqa: F811

from deskbox.base.home import Home
from deskbox.cli import runs
from deskbox.client.rest import RestClient

from ...support.beds import eventually
from ...support.server import ok
from .test_git_in_boxes import LOG, desk  # noqa: F401


def begin(desk, name="command"):
    runs.begin(RestClient(Home(desk.server.home)), desk.box.id, name)


def summary(desk, name="command"):
    return runs.summary(RestClient(Home(desk.server.home)), desk.box.id, name)


def run(desk, script):
    begin(desk)
    desk.agent(script)
    return summary(desk)


def last_run(desk):
    return sorted(each["path"].rpartition("/")[2] for each in ok(desk.box.get("/diff", since="last_run"))["changes"])


def test_each_run_that_changes_something_is_a_step_of_its_own(desk):
    desk.open()
    assert run(desk, "true") == []
    run(desk, "touch first")
    assert run(desk, "touch second")[0] == "1 file changed (1 added): second"
    assert run(desk, "ls") == []
    begin(desk)
    desk.agent("touch temporary")
    desk.agent("rm temporary")
    assert summary(desk) == []
    assert last_run(desk) == ["second"]
    ok(desk.box.post("/undo"))
    assert desk.person("git status -s") == "?? first"
    run(desk, "touch third")
    desk.agent("touch outside-a-run")
    assert last_run(desk) == ["outside-a-run"]


def test_a_run_that_nobody_ended_is_summed_up_when_the_next_takes_its_name(desk, capsys):
    desk.open()
    begin(desk)
    desk.agent("touch .envrc")
    assert run(desk, "true") == []
    assert capsys.readouterr().err.splitlines() == [
        "deskbox: An earlier run ended while its window was closed. This is its summary:",
        "  1 file changed (1 added): .envrc",
        "  Read now, as your machine runs them unasked: .envrc",
    ]


def test_the_summary_names_what_undo_cannot_restore(desk):
    desk.person("mkdir node_modules .venv; touch node_modules/x .venv/pyvenv.cfg")
    desk.open()
    assert run(desk, "rm -r .venv")[1:] == ["Undo cannot restore these, as checkpoints leave them out: .venv/"]
    done = desk.server.cli("undo", "--yes", cwd=desk.folder)
    assert (done.returncode, "cannot restore .venv" in done.stdout) == (1, True)
    assert run(desk, "rm -r node_modules app")[1:] == [
        "Undo cannot restore these, as checkpoints leave them out: node_modules/",
        "`deskbox diff` shows the run's changes, and `deskbox undo` takes the rest back.",
    ]


def test_what_a_run_leaves_running_does_not_hide_it(desk):
    desk.open()
    begin(desk)
    desk.box.start("touch early; echo; until test -e go; do sleep 0.05; done; touch late")
    summary(desk)
    (desk.folder / "go").touch()
    eventually(lambda: "late" in last_run(desk))
    assert "early" in last_run(desk)


def test_a_command_stays_one_run_beside_another_and_an_abandoned_run_takes_in_no_later_one(desk):
    desk.open()
    begin(desk, "slow")
    process = desk.box.start("touch one; echo; read line; touch two", keep_stdin_open=True)
    run(desk, "ls")
    ok(desk.box.post(f"/processes/{process['id']}/stdin", data="\n"))
    desk.box.finish(process)
    assert last_run(desk) == ["one", "two"]
    run(desk, "touch three")
    assert last_run(desk) == ["three"]


def test_the_summary_says_what_a_run_did_and_what_to_do_next(desk):
    desk.person("commit .mcp.json {}; commit gone")
    desk.open()
    port = int(desk.server.url.rpartition(":")[2])
    ok(desk.box.request("PUT", "/network", json={"mode": "allowlist", "allow": [], "host_ports": [port]}))
    lines = run(
        desk,
        f"""
        python3 -c "import urllib.request; urllib.request.urlopen('http://localhost:{port}/healthz')"
        commit a "$(printf 'red \\033[31m')"; rm gone; echo x > app/first; echo x > app/.envrc; echo [] > .mcp.json
        mkdir -p node_modules/x; touch node_modules/x/y; git tag v1; getent hosts denied.test || true
        """,
    )
    commit = desk.person("git rev-parse HEAD")
    assert lines == [
        "5 files changed (3 added, 1 modified, 1 deleted): app/.envrc, a, app/first, gone, node_modules/",
        "Read now, as your machine runs them unasked: app/.envrc",
        "1 commit:",
        f"  {commit[:7]} red ?[31m",
        f"In git: tag v1 was created at {commit[:10]}",
        "Reached: localhost",
        "Denied: denied.test",
        "  To allow: deskbox network allow public:denied.test",
        "Waiting for trust: .mcp.json",
        "  Read them with `deskbox diff`, then `deskbox apply --trust`.",
        "`deskbox diff` shows the run's changes, and `deskbox undo` takes them back.",
    ]
    assert run(desk, "true") == []
    assert run(desk, "echo [1] > .mcp.json")[0] == "Waiting for trust: .mcp.json"


def test_the_summary_of_a_review_says_what_waits(desk):
    desk.open(review=True)
    assert run(desk, "true") == []
    lines = run(desk, "commit a; echo x > .envrc")
    assert (lines[0], lines[1][10:]) == ("1 commit in the box:", "a")
    assert lines[2:4] == ["Waiting for review: .envrc, a", "  These also need --trust: .envrc"]
    assert "deskbox undo" not in str(lines)


def test_an_agent_on_one_terminal_is_one_run_beside_the_person_and_other_commands(desk):
    desk.open()
    begin(desk, "agent")
    script = "echo 1 > one; git add one; git commit -qm one; read line; echo 2 > two"
    ok(desk.box.post("/terminals", name="agent", command=script))
    eventually(lambda: desk.person(f"{LOG} -1") == "one")
    eventually(lambda: any(each["git_changes"] for each in ok(desk.box.get("/checkpoints"))["checkpoints"]))
    assert run(desk, "ls") == []
    ok(desk.box.post("/terminals/agent/input", text="\n"))
    eventually(lambda: ok(desk.box.get("/terminals"))["terminals"][0]["exit_code"] == 0)
    assert summary(desk, "agent")[0] == "2 files changed (2 added): one, two"
    desk.person("echo mine > mine")
    ok(desk.box.post("/undo"))
    assert desk.person(f"git status -s; {LOG}") == "?? mine\napp/first"
