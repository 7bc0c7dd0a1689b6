"""Everyday jobs print the same on the machine and in a default box with a project mounted.

Each job is a script in everyday/, which starts in an empty project and installs its own libraries.
"""

import functools
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from deskbox.runtimes.namespaces.host_image import preferences

from ..support import ordinary_user
from ..support.beds import need, need_programs, need_root
from ..support.server import SYSTEM_PATH, Server, ok

TIMEOUT = 300
pytestmark = pytest.mark.timeout(2 * TIMEOUT)

SCRIPTS = Path(__file__).with_name("everyday")
# For each job, something that it prints only if it did its work, and the programs or files that it needs.
JOBS = {
    "python": ("4 passed", "python3", "gcc"),
    "node": ("# pass 3", "npm"),
    "c": ("detected memory leaks", "cmake", "gcc", "make"),
    "rust": ("42 EUR", "cargo", "/usr/share/cargo/registry"),
    "go": ("--- PASS: TestOverHTTP", "go", "/usr/share/gocode/src/github.com/google/go-cmp"),
    "java": ("OK (3 tests)", "javac", "/usr/share/java/junit4.jar"),
    "database": ("500500", "/usr/lib/postgresql"),
    "dev_server": ('full-reload\nexport default "after"', "npm"),
    "browser": ("the button says 42", "npm", "chromium"),
    "debuggers": ("$1 = 43", "gcc", "gdb", "strace"),
    "archives": ("moved/program ['user.origin']", "zip", "unzip", "rsync"),
    "owners": ("1234:5678 copied", "tar"),
    "permissions": ("cat: unreadable: Permission denied",),
    "git": (" program\n", "git"),
    "shell": ("from the temporary folder", "script", "ps"),
}
# The others run as root on the machine, where the toolchains in root's home are closed to other users.
NOT_FOR_ROOT = ("database", "permissions")
ONLY_FOR_ROOT = ("owners",)
QUICK = ("c", "debuggers", "archives", "git", "shell")
# A job, who runs the server, and who runs the box's commands.
CASES = [
    *((job, "root", "user") for job in JOBS if job not in ONLY_FOR_ROOT),
    *((job, "root", "root") for job in (*QUICK, *ONLY_FOR_ROOT)),
    *((job, "ordinary", "user") for job in (*QUICK, *NOT_FOR_ROOT)),
]


@pytest.fixture(scope="module")
def server_of(tmp_path_factory):
    """Starts each server once. Root's has the toolchains, mirrors and certificates of the shell that runs the tests."""
    need_root()
    started = []

    @functools.cache
    def start(who):
        folder = tmp_path_factory.mktemp("everyday") / who
        options = {"env": own_settings()} if who == "root" else {"prefix": ordinary_user.prefix("many", folder)}
        started.append(Server(folder, "--spare-boxes=0", **options))
        return started[-1].start()

    yield start
    for server in started:
        server.close()
    for server in started:
        assert "Traceback" not in server.log, server.log


@pytest.fixture(scope="module")
def on_the_machine(tmp_path_factory):
    @functools.cache
    def output_of(job):
        folder = tmp_path_factory.mktemp(job) / "machine"
        project, home = folder / "project", folder / "home"
        for path in (project, home):
            path.mkdir(parents=True)
        env = own_settings() | {"HOME": str(home), "SHELL": "/bin/bash", "LANG": "C.UTF-8"}
        prefix = []
        if job in NOT_FOR_ROOT:
            prefix, env["PATH"] = ordinary_user.prefix("one", folder), SYSTEM_PATH

        def run(argv):
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "umask": 0o022}
            done = subprocess.run([*prefix, *argv], cwd=project, env=env, timeout=TIMEOUT, **options)
            return done.returncode, done.stdout.decode()

        return perform(job, project, run)

    return output_of


def own_settings():
    """The variables that lead to this user's toolchains, mirrors and certificates, even from another home."""
    usual = {"RUSTUP_HOME": ".rustup", "NPM_CONFIG_USERCONFIG": ".npmrc", "PIP_CONFIG_FILE": ".config/pip/pip.conf"}
    own = {name: os.environ[name] for name in ("HOME", "PATH", *usual, *preferences.VARIABLES) if name in os.environ}
    return {name: str(Path.home() / path) for name, path in usual.items()} | own


def in_a_box(server, job, project, user):
    mounted = {"mounts": [{"source": str(project)}], "workspace": str(project)}
    box = server.create(**mounted, **({} if user == "root" else {"user": user}))

    def run(argv):
        request = {"argv": argv, "timeout": TIMEOUT}
        result = ok(box.request("POST", "/shell/execute", json=request, timeout=2 * TIMEOUT))
        return result["exit_code"], result["stdout"]

    try:
        return perform(job, project, run)
    finally:
        ok(box.request("DELETE"))


def perform(job, project, run):
    """Returns the output of a job that must succeed. If it asks for an edit, that is made from the machine."""
    script = (SCRIPTS / "common.sh").read_text() + (SCRIPTS / f"{job}.sh").read_text()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run, ["bash", "-c", script])
        while wait([running], 0.1).not_done:
            if (project / "ready").exists():
                (project / "word.js~").write_text('export default "after"\n')
                (project / "word.js~").replace(project / "word.js")  # as an editor saves
                break
    code, output = running.result()
    assert code == 0, f"in {project}:\n{output}"
    return output.replace(str(project), "PROJECT")


def owner_of(path):
    info = path.lstat()
    return info.st_uid, info.st_gid


@pytest.mark.parametrize(("job", "who", "user"), CASES)
def test_a_job_goes_in_a_box_as_it_does_on_the_machine(server_of, on_the_machine, job, who, user):
    proof, *needs = JOBS[job]
    for name in needs:
        need(Path(name).exists(), name) if name.startswith("/") else need_programs(name)
    expected = on_the_machine(job)
    assert proof in expected

    server = server_of(who)
    project, owner = server.workspace / f"{job}-{user}", owner_of(server.workspace)
    project.mkdir()
    os.chown(project, *owner)
    assert in_a_box(server, job, project, user) == expected
    assert {owner_of(path) for path in (project, *project.rglob("*"))} == {owner}


def test_every_script_is_a_job():
    assert {path.stem for path in SCRIPTS.iterdir()} == {"common", *JOBS}


def test_an_agent_is_installed_from_npm_until_the_machine_has_it(server_of, tmp_path):
    """Prettier stands in for an agent that is a Node script, as it is a twentieth of the size."""
    server = server_of("root")
    (server.home / "agents").mkdir()
    (server.home / "agents/tidy.toml").write_text('title = "Tidy"\ncommand = "prettier"\nnpm = "prettier"\n')
    (project := tmp_path / "project").mkdir()
    first = server.cli("run", "tidy", "--", "--parser=json", input="[1,2]", cwd=project, env={"PATH": SYSTEM_PATH})
    assert (first.stdout, "installing Tidy" in first.stderr) == ("[1, 2]\n", True), first.stderr

    install = ["npm", "install", "--global", "--prefix", tmp_path / "npm", "prettier@3.0.0"]
    subprocess.run(install, check=True, capture_output=True, timeout=TIMEOUT)
    env = {"PATH": f"{tmp_path}/npm/bin:{os.environ['PATH']}"}
    assert server.cli("run", "tidy", "--", "--version", cwd=project, env=env).stdout == "3.0.0\n"
    assert server.cli("stop", cwd=project).returncode == 0
