"""`deskbox run`, with an agent of the owner's whose program is bash. The real agents are in tests/beds."""

import json
import os
import shutil
import subprocess

import pytest

from ..support.beds import DEADLINE
from ..support.git import git
from ..support.server import SYSTEM_PATH, ok, refused
from ..support.terminals import Window

KEY = "sk-" + "a1B2c3D4" * 5
PILOT = """
title = "Pilot"
command = "pilot"
args = ["-c"]
install = '''mkdir -p ~/.local/bin && cp /bin/bash ~/.local/bin/pilot && echo >> ~/installs'''
pass_env = ["PILOT_MODEL"]
copy = [".pilot/*.md", ".pilot/skills", ".pilotrc"]
folders = { ".pilot" = "PILOT_HOME" }

[settings.".pilot/settings.json"]
variables = "env"
drop = [["sandbox"], ["deny", "Bash"]]
set = { tools = "{mcp}" }

[keys.PILOT_KEY]
hosts = ["api.pilot.test"]
base_url = "PILOT_URL"
saved_base_url = [{ file = ".pilot/settings.json", key = ["servers", "{use}", "url"], when = { env = "PILOT_KEY" } }]
saved = [{ file = ".pilot/auth.json", key = ["key"] }]
set.".pilot/auth.json" = { key = "{key}" }
"""


class Person:
    """Someone with a home folder, a git project and Pilot, which is installed as Claude Code installs itself."""

    def __init__(self, server, folder):
        self.server, self.home, self.project = server, folder / "home", folder / "app"
        self.env = {"HOME": str(self.home), "PATH": f"{self.home}/.local/bin:{SYSTEM_PATH}"}
        self.write(".local/bin/.keep", "")
        self.update_pilot("1")
        self.project.mkdir()
        git(self.project, "init", "-q", "-b", "main")
        (self.project / "README").write_text("one\n")
        git(self.project, "add", ".")
        git(self.project, "commit", "-qm", "First")

    def write(self, path, text):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(text)

    def update_pilot(self, version):
        self.write(f"versions/{version}", "")
        shutil.copy(shutil.which("bash"), self.home / "versions" / version)
        (self.home / ".local/bin/pilot").unlink(missing_ok=True)
        (self.home / ".local/bin/pilot").symlink_to(self.home / "versions" / version)

    def cli(self, *args, env=None, **options):
        return self.server.cli(*args, env=self.env | (env or {}), **{"cwd": self.project, **options})

    def pilot(self, script, **env):
        done = self.cli("run", "pilot", "--", script, env=env)
        assert done.returncode == 0, done.stderr
        return done

    @property
    def secrets(self):
        return ok(self.server.owner.get("/v1/secrets"))["secrets"]


@pytest.fixture
def person(server, tmp_path):
    (server.home / "agents").mkdir()
    (server.home / "agents/pilot.toml").write_text(PILOT)
    person = Person(server, tmp_path)
    yield person
    shutil.rmtree(server.home / "agents")
    for secret in person.secrets:
        ok(server.owner.delete(f"/v1/secrets/{secret['name']}"))


def test_a_command_works_in_a_pipe_and_its_changes_are_summed_up_and_undone(person):
    (person.project / "docs").mkdir()
    script = "tr a-z A-Z | tee made; echo $(id -un) $PWD $WORD >&2; exit 7"
    done = person.cli("run", "-e", "WORD=pear", "--", "sh", "-c", script, input="hi\n", cwd=person.project / "docs")
    assert (done.returncode, done.stdout) == (7, "HI\n")
    assert done.stderr.startswith(f"user {person.project}/docs pear\n")
    assert "made" in done.stderr
    assert "deskbox undo" in done.stderr
    quiet = person.cli("run", input="echo $0 >/dev/null; cat docs/made")
    assert (quiet.returncode, quiet.stdout, quiet.stderr) == (0, "HI\n", "")
    assert person.cli("undo", "--yes").returncode == 0
    assert not (person.project / "docs/made").exists()


def test_input_that_is_not_ready_is_waited_for_and_input_that_fails_ends_the_command(server, box):
    command = ["run", "-b", box.name, "--", "sh", "-c", "echo ready; exec cat"]
    read_end, write_end = os.pipe2(os.O_NONBLOCK)
    with open(read_end, "rb") as source, open(write_end, "wb", buffering=0) as sink:
        process = subprocess.Popen([*server.program, *command], env=server.env, stdin=source, stdout=subprocess.PIPE)
        assert process.stdout.readline() == b"ready\n"
        done = server.cli(*command, stdin=sink)
        assert (done.returncode, "input could not be passed on" in done.stderr) == (125, True)
        sink.write(b"late")
    assert (process.communicate(timeout=DEADLINE)[0], process.returncode) == (b"late", 0)


def test_review_holds_the_changes_wherever_the_flag_stands(person):
    for words in (["--review", "pilot", "--"], ["pilot", "--review", "--"], ["pilot", "--review"]):
        done = person.cli("run", *words, "echo two >> README")
        assert "deskbox apply" in done.stderr
    assert (person.project / "README").read_text() == "one\n"


def test_a_branch_gets_the_work_and_the_folder_stays_as_it_was(person):
    person.pilot("echo kept > ~/dependency")
    commit = "git -c user.name=P -c user.email=p@example.test commit -qam Second"
    done = person.cli("run", "pilot", "--branch", "try", "--", f"cat ~/dependency >> README && {commit}")
    assert done.returncode == 0, done.stderr
    assert git(person.project, "show", "try:README") == "one\nkept\n"
    assert (person.project / "README").read_text() == "one\n"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["pytest", "-x"], "deskbox run -- pytest -x"),
        (["pilot", "--reveiw", "--", "true"], "'--reveiw' is no option"),
        (["--review", "--branch", "x"], "Leave out --review"),
    ],
)
def test_a_slip_is_refused_before_a_box_is_made(person, words, advice):
    done = person.cli("run", *words)
    assert (done.returncode, advice in done.stderr) == (125, True), done.stderr
    assert [box["name"] for box in ok(person.server.owner.get("/v1/boxes"))["boxes"]] == ["default"]


def test_the_machines_agent_is_used_and_followed_and_otherwise_one_is_installed(person):
    which = "basename $(readlink /proc/$$/exe); cat ~/installs 2>/dev/null | wc -l"
    assert person.pilot(which).stdout.split() == ["1", "0"]
    person.update_pilot("2")
    assert person.pilot(which).stdout.split() == ["2", "0"]
    assert "Read-only" in person.pilot("sudo touch /run/deskbox-programs/x 2>&1; true").stdout
    (person.home / ".local/bin/pilot").unlink()
    person.write(".local/bin/pilot", f'#!/bin/sh\nPILOT_KEY={KEY} exec bash "$@"\n')
    (person.home / ".local/bin/pilot").chmod(0o755)
    assert [person.pilot(which).stdout.split() for _ in range(2)] == [["pilot", "1"]] * 2


def test_a_failed_installation_shows_why_and_a_broken_data_file_is_named(person):
    path = person.server.home / "agents/other.toml"
    path.write_text('title = "Other"\ncommand = "other"\ninstall = "echo no such package; exit 1"\n')
    assert "no such package" in person.cli("run", "other").stderr
    path.write_text('title = "Other"\ncommand = "other"\ncopy = ["../.ssh"]\n')
    assert f"{path}: copy.0: write a path below the home folder" in person.cli("run", "other").stderr
    assert person.pilot("echo fine").stdout == "fine\n"


def test_instructions_and_skills_come_as_copies_without_credentials(person, tmp_path):
    person.write("dotfiles/rules.md", "Be brief.")
    person.write(".pilot/skills/a/run.sh", f"curl -u {KEY} -K {person.home}/.pilot/skills/a/curlrc")
    person.write(".pilot/skills/a/.env", "DB_PASSWORD=jaguar-moon\n")
    person.write(".pilot/skills/old/SKILL.md", "old")
    person.write(".pilot/history", "private")
    (person.home / ".pilot/RULES.md").symlink_to("../dotfiles/rules.md")
    (person.home / ".pilot/skills/a/loop").symlink_to("..")
    done = person.pilot("cd ~/.pilot; cat RULES.md skills/a/run.sh skills/a/.env; ls; echo mine | tee RULES.md own.md")
    assert "Be brief." in done.stdout
    assert "-K /home/user/.pilot/skills/a/curlrc" in done.stdout
    assert not any(text in done.stdout for text in (KEY, "jaguar", "history"))
    assert "skills/a/.env has placeholders" in done.stderr
    assert (person.home / "dotfiles/rules.md").read_text() == "Be brief."

    person.write("dotfiles/rules.md", "Be kind.")
    shutil.rmtree(person.home / ".pilot/skills/old")
    assert person.pilot("cd ~/.pilot; cat RULES.md own.md; ls skills").stdout == "Be kind.mine\na\n"

    person.pilot("ln -s /tmp ~/.pilot/skills/b")
    person.write(".pilot/skills/b/SKILL.md", "b")
    assert "in their way" in person.pilot("rm ~/.pilot/skills/b").stderr
    assert person.pilot("cat ~/.pilot/skills/b/SKILL.md").stdout == "b"

    (person.home / ".pilot").rename(tmp_path / "moved")
    (tmp_path / "moved/NEW.md").write_text("Moved.")
    assert person.pilot("cat ~/.pilot/NEW.md", PILOT_HOME=str(tmp_path / "moved")).stdout == "Moved."


def test_what_settings_and_instructions_name_comes_along(person):
    hooks = [{"command": f"sh {person.home}/bin/guard.sh >> ~/.pilot/log"}, {"command": "$HOME/.pilot/scripts/b.py"}]
    person.write(".pilot/settings.json", json.dumps({"hooks": hooks, "deny": ["Read(~/private.sh)"]}))
    person.write(".pilot/RULES.md", "See @~/notes/style.md, not me@~/private.md")
    person.write("notes/style.md", "And @more.md")
    person.write(".pilotrc", "model: big\napi-key: otter-sun\n")
    for path in ("bin/guard.sh", ".pilot/scripts/b.py", ".pilot/log", "notes/more.md", "private.sh", "private.md"):
        person.write(path, f"text of {path}\n")
    done = person.pilot("cd; grep -rh 'text of' . | sort; cat .pilotrc .pilot/settings.json")
    assert done.stdout.startswith(
        "text of .pilot/scripts/b.py\ntext of bin/guard.sh\ntext of notes/more.md\nmodel: big"
    )
    assert ("sh /home/user/bin/guard.sh" in done.stdout, "otter" in done.stdout) == (True, False)


def test_the_persons_settings_can_send_a_key_elsewhere_and_a_box_that_writes_them_cannot(person):
    def hosts_with(use):
        servers = {name: {"url": f"https://{name}.test", "env": f"{name.upper()}_KEY"} for name in ("pilot", "other")}
        person.write(".pilot/settings.json", json.dumps({"use": use, "servers": servers}))
        person.pilot("true", PILOT_KEY=KEY)
        return [host for secret in person.secrets for host in secret["hosts"]]

    assert (hosts_with("pilot"), hosts_with("other")) == (["pilot.test"], ["api.pilot.test"])
    (person.home / ".pilot").rename(person.project / "dotfiles")
    (person.home / ".pilot").symlink_to(person.project / "dotfiles")
    person.write("diary.md", "private words")
    person.pilot("echo @~/diary.md > dotfiles/RULES.md")
    assert hosts_with("pilot") == []
    assert person.cli("rm").returncode == 0
    (other := person.project.parent / "other").mkdir()
    assert person.cli("run", "pilot", "--", "cat ~/diary.md; true", cwd=other).stdout == ""


def test_a_mounted_folder_of_settings_is_not_overwritten_with_their_copies(person):
    files = {".pilot/settings.json": '{"token": "otter-sun"}', ".pilot/RULES.md": f"Use {person.home}/.pilot/skills."}
    for path, text in files.items():
        person.write(path, text)
    person.cli("run", "--", "true")
    assert person.cli("mount", f"{person.home}/.pilot:/home/user/.pilot").returncode == 0
    assert "in a mounted folder" in person.pilot("true").stderr
    assert {path: (person.home / path).read_text() for path in files} == files


def test_a_box_cannot_turn_a_linked_skill_into_a_private_file(person):
    person.write("diary", "private words")
    person.write(".pilot/.keep", "")
    (person.project / "skills").mkdir()
    (person.home / ".pilot/skills").symlink_to(person.project / "skills")
    person.pilot(f"echo fine > skills/own.md; ln -s {person.home}/diary skills/stolen.md")
    done = person.pilot("cat ~/.pilot/skills/*")
    assert done.stdout == "fine\n"
    assert "stolen.md is left out" in done.stderr


def test_settings_are_merged_and_what_the_box_changed_stays(person):
    servers = {"db": {"args": ["--password", "jaguar-moon", "--port", "5432"], "env": {"DB_TOKEN": "otter-sun"}}}
    mine = {"model": "a", "theme": "dark", "sandbox": True, "deny": ["Bash", "Web"], "servers": servers}
    person.write(".pilot/settings.json", "// mine\n" + json.dumps(mine))
    done = person.pilot("cat ~/.pilot/settings.json; sed -i s/dark/light/ ~/.pilot/settings.json")
    got = json.loads(done.stdout)
    assert (got["model"], got["deny"], "sandbox" in got) == ("a", ["Web"], False)
    assert got["servers"]["db"]["args"][2:] == ["--port", "5432"]
    assert not any(text in done.stdout for text in ("jaguar", "otter"))
    assert "placeholders for password, DB_TOKEN" in done.stderr
    assert person.pilot(f"test -x {got['tools']}").stderr == ""

    person.write(".pilot/settings.json", json.dumps({"model": "b", "theme": "dark"}))
    got = json.loads(person.pilot("cat ~/.pilot/settings.json").stdout)
    assert got == {"model": "b", "theme": "light", "tools": got["tools"]}

    person.write(".pilot/settings.json", '{"model": ')
    done = person.pilot("cat ~/.pilot/settings.json; echo '[' > ~/.pilot/settings.json")
    assert json.loads(done.stdout)["model"] == "b"
    assert "settings.json is left out, as it cannot be read" in done.stderr
    assert "settings.json.broken" in person.pilot("test -f ~/.pilot/settings.json.broken").stderr


def test_a_key_becomes_a_placeholder_wherever_the_person_keeps_it(person):
    look = "echo $PILOT_KEY $PILOT_MODEL $OTHER; env; grep -r '' ~/.pilot ~/.local/state"
    done = person.pilot(look, PILOT_KEY=f"{KEY}\n", PILOT_MODEL="big", OTHER="no")
    placeholder, model = done.stdout.partition("\n")[0].split()
    assert (placeholder[:8], model, KEY in done.stdout) == ("deskbox_", "big", False)
    assert f'"key": "{placeholder}"' in done.stdout
    assert [secret["hosts"] for secret in person.secrets] == [["api.pilot.test"]]
    assert person.cli("run", "--", "printenv", "PILOT_KEY").returncode == 1

    person.write(".pilot/auth.json", json.dumps({"key": f"{KEY}saved"}))
    assert KEY not in person.pilot(look).stdout
    assert len(person.secrets) == 1
    person.write(".pilot/settings.json", json.dumps({"env": {"PILOT_KEY": KEY, "PILOT_URL": "https://gw.test:444/v1"}}))
    done = person.pilot(look)
    assert (KEY in done.stdout, "PILOT_URL=https://gw.test:444/v1" in done.stdout) == (False, True)
    assert [secret["hosts"] for secret in person.secrets] == [["gw.test:444"]]

    shutil.rmtree(person.home / ".pilot")
    process = person.cli("exec", "-d", "--", "sleep", "600")
    person.pilot("true")
    assert len(person.secrets) == 1, process.stderr  # it may be another agent, at work with the key
    assert person.cli("stop").returncode == 0
    assert person.pilot("echo $PILOT_KEY; ls ~/.pilot").stdout == "\nsettings.json\n"
    assert person.secrets == []


def test_a_key_that_cannot_be_kept_from_the_box_does_not_go_in(person):
    done = person.pilot("env", PILOT_KEY=KEY, PILOT_URL="http://localhost:11434")
    assert (KEY in done.stdout, "add-port 11434" in done.stderr) == (False, True)
    assert KEY not in person.cli("run", "pilot", "-e", f"PILOT_KEY={KEY}", "--", "env").stdout
    for env in ({"PILOT_KEY": "tiny"}, {"PILOT_KEY": KEY, "PILOT_URL": "https://me:tiny@gw.test"}):
        done = person.cli("run", "pilot", "--", "env", env=env)
        assert (done.returncode, "unset it" in done.stderr, "tiny" in done.stderr) == (125, True, False)


def test_only_the_owner_prepares_an_agent_and_only_in_their_own_box(person):
    server = person.server
    theirs = ok(server.agent.post("/v1/boxes", json={}))["id"]
    refused(server.agent.post(f"/v1/boxes/{theirs}/agents/pilot", json={}), 403, "forbidden")
    assert "An agent made" in person.cli("run", "-b", theirs, "pilot", "--", "true").stderr


def test_a_failed_setup_stops_a_command_but_not_a_shell(person):
    (person.project / "deskbox.toml").write_text('setup = ["false"]\n')
    person.cli("trust", "--yes")
    assert person.cli("run", "--", "true").returncode == 125
    window = Window(person.server, person.project.parent.name[-12:])
    try:
        window.enter(f"cd {person.project}; {window.deskbox} run")
        window.shows("setup failed")
        window.enter("echo in-$(id -un)")
        window.shows("in-user")
    finally:
        window.close()


def test_an_agent_outlives_its_window_and_the_same_command_returns_to_it(person):
    script = "echo waiting-$((6*7)); read word; echo $word > said; exit 3"
    env = " ".join(f"{name}={value}" for name, value in person.env.items())
    for name in ("first", "second"):
        window = Window(person.server, f"{person.project.parent.name[-12:]}-{name}")
        try:
            if name == "second":
                window.enter(f"{window.deskbox} shutdown")
                window.shows("This ends pilot in app-")
                window.enter("n")
                window.shows("still running")
            window.enter(f"cd {person.project}; {env} {window.deskbox} run pilot -- '{script}'; echo status-$?")
            window.shows("waiting-42")
            if name == "second":
                window.enter("pear")
                window.shows("status-3")
                window.shows("deskbox undo")
        finally:
            window.close()
    assert (person.project / "said").read_text() == "pear\n"
    terminals = [
        terminal
        for box in ok(person.server.owner.get("/v1/boxes"))["boxes"]
        if box["state"] == "running"
        for terminal in ok(person.server.owner.get(f"/v1/boxes/{box['id']}/terminals"))["terminals"]
    ]
    assert not any(terminal["running"] for terminal in terminals)
