"""A project's settings change, or it gets a new box, while an agent is connected through `deskbox mcp`."""

import json
import subprocess

import pytest

from ...support.cli import stdout_of
from ...support.server import ok
from ..test_mcp_stdio import stdio
from .test_settings import project as project


@pytest.fixture
def agent(server, project):
    (project.folder / "dump.sql").write_text("private")
    with stdio(server, cwd=project.folder) as client:

        def call(tool, **arguments):
            client.send(id=1, method="tools/call", params={"name": tool, "arguments": arguments})
            return client.receive()["result"]

        def run(command, **arguments):
            return call("ExecCommand", command=command, **arguments)["structuredContent"]

        run.call = call
        yield run


@pytest.fixture
def fruit(server):
    ok(server.owner.put("/v1/templates/fruit", json={"env": {"FRUIT": "fig"}}))
    yield {"DESKBOX_TEMPLATE": "fruit"}
    ok(server.owner.delete("/v1/templates/fruit"))


def test_the_session_and_the_runs_move_to_the_new_box_and_the_old_one_keeps_only_its_files(
    server, project, fruit, agent, tmp_path
):
    agent("touch before; echo kept > ~/mine")
    old = project.open()
    ok(server.owner.put("/v1/secrets/api", json={"value": "12345678", "hosts": ["a.example"], "boxes": [old.id]}))
    project.write('hide_paths = ["dump.sql"]')
    stdout_of(project.cli("exec", "--", "true", env=fruit))
    result = agent("echo $FRUIT; cat dump.sql; touch after")
    assert (result["stdout"], "has a new box" in result["stderr"]) == ("fig\n", True)

    info = ok(old.get())
    assert (info["state"], info["mounts"], info["secrets"], info["network"]) == ("stopped", [], [], "none")
    stdout_of(project.cli("cp", f"{info['name']}:/home/user/mine", tmp_path / "mine"))
    assert (tmp_path / "mine").read_text() == "kept\n"
    assert not old.succeeds(f"cat {project.folder}/dump.sql")
    ok(old.request("DELETE"))
    stdout_of(project.cli("undo", "--yes"))
    assert sorted(path.name for path in project.folder.iterdir()) == ["deskbox.toml", "dump.sql", "src"]


def test_a_box_that_is_made_anew_can_undo_what_the_deleted_one_did(project, agent):
    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *identity, *words], cwd=project.folder, text=True)

    git("init", "-q")
    git("add", "dump.sql")
    git("commit", "-qm", "first")
    agent("git rm -q dump.sql; git -c user.name=a -c user.email=a@example.com commit -qm second")
    assert git("log", "--format=%s") == "second\nfirst\n"
    ok(project.open().request("DELETE"))
    project.open()
    assert "has a new box" in agent("true")["stderr"]
    assert "dump.sql" in stdout_of(project.cli("diff"))
    stdout_of(project.cli("undo", "--yes"))
    assert (project.folder / "dump.sql").read_text() == "private"
    assert (git("log", "--format=%s"), git("status", "--porcelain")) == ("first\n", "")


@pytest.mark.parametrize("ending", [("stop",), ("hide", "other")])
def test_settings_that_waited_are_in_force_at_the_next_start(project, agent, ending):
    agent("sleep 600", background=True)
    project.trust('hide_paths = ["dump.sql"]\nenv = {FRUIT = "fig"}')
    project.open()
    assert "is at work" in project.notes
    stdout_of(project.cli(*ending))
    assert agent("cat dump.sql; echo $FRUIT")["stdout"] == "fig\n"
    project.trust("")
    project.open()
    assert agent("cat dump.sql; echo $FRUIT")["stdout"] == "private\n"


def test_a_start_on_use_reads_the_file_and_survives_a_broken_one(project, agent, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "rows").write_text("42")
    project.trust('mounts = [{source = "../data", target = "/data"}]')
    agent("true")
    assert project.open().output("cat /data/rows") == "42"
    box = project.open()
    for text in ('network = "none"\nhide_paths = ["dump.sql"]', "network = "):
        ok(box.post("/stop"))
        project.write(text)
        assert (agent("cat dump.sql /data/rows")["stdout"], ok(box.get())["network"]) == ("", "none")


def test_the_persons_command_does_not_use_up_the_news_of_a_restart(project, agent):
    agent("true")
    project.write('hide_paths = ["dump.sql"]')
    stdout_of(project.cli("exec", "--", "true"))
    assert "was restarted" in json.dumps(agent.call("ReadFile", path="deskbox.toml"))
    assert "was restarted" not in json.dumps(agent("true"))


def test_any_command_applies_a_tightening_and_names_what_waits(project):
    box = project.open()
    project.write('network = "none"\nhide_paths = ["dump.sql"]')
    done = project.cli("network", "show", "--json")
    assert json.loads(stdout_of(done))["mode"] == "none"
    assert "new network" in done.stderr
    assert "does not have the new hide_paths" in project.cli("diff").stderr
    project.write("network = ")
    done = project.cli("stop")
    assert (done.returncode, "were not applied" in done.stderr, box.state) == (0, True, "stopped")


def test_a_path_whose_unhiding_would_lose_work_does_not_hold_up_the_hiding_of_another(project, agent):
    (project.folder / "notes").mkdir()
    agent("true")
    project.open('hide_paths = ["notes"]')
    agent("echo mine > notes/draft")
    project.trust('hide_paths = ["dump.sql"]')
    stdout_of(project.cli("stop"))
    assert agent("cat dump.sql notes/draft")["stdout"] == "mine\n"
