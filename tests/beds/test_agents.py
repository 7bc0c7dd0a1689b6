"""`deskbox run` with the real agents, against stand-ins for their services."""

import json
import shutil

import pytest

from ..support.git import git
from ..support.real_agents import AGENTS, agents_bed, installed
from ..support.scripted_model import Shell, Tool
from ..support.server import SYSTEM_PATH
from ..support.terminals import Window

KEY = "real-key-of-the-person"
VARIABLES = {name: agent.key_variable for name, agent in AGENTS.items()} | {"codex": "OPENAI_API_KEY"}
INSTRUCTIONS = {
    "claude": ".claude/CLAUDE.md",
    "codex": ".codex/AGENTS.md",
    "gemini": ".gemini/GEMINI.md",
    "opencode": ".config/opencode/AGENTS.md",
}
WITH_PROMPT = {"claude": ["-p"], "codex": ["exec"], "gemini": ["-p"], "opencode": ["run"]}


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    with agents_bed(tmp_path_factory.mktemp("agents"), "--spare-boxes=0") as (server, services):
        for name, path in INSTRUCTIONS.items():
            (server.user_home / path).parent.mkdir(parents=True, exist_ok=True)
            (server.user_home / path).write_text(f"Always address {name} as captain.")
        yield server, services


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "app"
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    git(folder, "commit", "-q", "--allow-empty", "-m", "First")
    return folder


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_edits_commits_and_calls_a_tool_with_a_key_that_it_never_sees(bed, project, name):
    server, services = bed
    script = services.model.script(
        Shell("echo hello > greeting && git add greeting && git commit -qm 'Add a greeting'"),
        Shell("id -un; env; cat ~/.codex/auth.json"),
        Tool("OpenPreview", {"port": 4321}),
        "All done.",
    )
    done = server.cli("run", name, "--", *WITH_PROMPT[name], script.prompt, env={VARIABLES[name]: KEY}, cwd=project)
    assert (done.returncode, "All done." in done.stdout) == (0, True), done.stderr
    assert git(project, "log", "-1", "--format=%an: %s") == "Ada: Add a greeting\n"
    assert script.credentials == {KEY}
    assert "/home/user" in script.results[1]
    assert not any(KEY.encode() in request.body for request in script.requests)
    assert "4321" in script.results[2]
    assert any(f"address {name} as captain".encode() in request.body for request in script.requests)
    for text in ("greeting", "Add a greeting", AGENTS[name].key_host, "deskbox undo"):
        assert text in done.stderr
    assert server.cli("undo", "--yes", cwd=project).returncode == 0
    assert (git(project, "log", "--format=%s"), (project / "greeting").exists()) == ("First\n", False)


def test_claude_from_its_own_installer_asks_nothing_outlives_its_window_and_resumes(bed, project):
    server, services = bed
    program = server.user_home / ".local/share/claude/versions/1.0.0"
    program.parent.mkdir(parents=True)
    shutil.copy(installed() / "claude", program)
    (server.user_home / ".local/bin").mkdir()
    (server.user_home / ".local/bin/claude").symlink_to(program)
    (server.user_home / ".claude.json").write_text(json.dumps({"primaryApiKey": KEY, "theme": "light"}))
    env = {"PATH": f"{server.user_home}/.local/bin:{SYSTEM_PATH}"}
    script = services.model.script(Shell("until [ -e go ]; do touch ready; sleep 0.1; done"), "The kettle is on.")

    def in_window(name, work):
        window = Window(server, name)
        try:
            window.enter(f"cd {project}; PATH={env['PATH']} {window.deskbox} run claude; echo status-$?")
            work(window)
        finally:
            window.close()

    def begin(window):
        window.shows("bypass permissions on")
        window.press("-l", script.prompt)
        window.shows(script.prompt)
        window.press("Enter")
        window.shows("touch ready")

    def finish(window):
        window.shows("The kettle is on.")
        window.press("-l", "/exit")
        window.shows("/exit")
        window.press("Enter")
        window.shows("status-0")

    in_window("first", begin)
    (project / "go").touch()
    in_window("second", finish)
    assert server.cli("stop", cwd=project).returncode == 0
    later = services.model.script("Yes.")
    done = server.cli("run", "claude", "--continue", "-p", later.prompt, env=env, cwd=project)
    assert done.returncode == 0, done.stderr
    assert b"The kettle is on." in later.requests[0].body
