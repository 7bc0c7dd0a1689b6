"""Everyday work in a project, in a default box against the machine, and what such a box costs."""

import dataclasses
import os
import subprocess

from tests.support.server import ok

from .core import create_action, pss, user_env
from .measuring import Figure, Timing, at_most, medians

_TARGET = 1.1
_DEADLINE = 600
_PYTHON_PACKAGES = "flask==3.1.0 pytest==8.3.4 requests==2.32.3 rich==13.9.4"
_NPM_PACKAGES = "eslint@8.57.1 express@4.21.2 typescript@5.7.2"
_NPM_FLAGS = "--cache cache --no-audit --no-fund --no-update-notifier"
_C_FILES, _GIT_FILES = 100, 20_000
_C_PROJECT = f"""
    for n in $(seq {_C_FILES}); do
        printf '#include <%s.h>\\n' math pthread stdio stdlib string sys/socket unistd > part$n.c
        echo "double part$n(int n) {{ double sum = 0; while (n--) sum += sqrt(n); return sum; }}" >> part$n.c
    done
    echo 'int main(void) {{ return 0; }}' > main.c
    echo 'main: $(patsubst %.c,%.o,$(wildcard *.c))' > Makefile"""
_GIT_PROJECT = f"""
    for folder in $(seq {_GIT_FILES // 100}); do mkdir $folder; seq 20000 | split -l 200 - $folder/; done
    sleep 1  # git reads a file again for as long as it is no older than the index
    git init -q; git add .; git -c user.name=Bench -c user.email=bench@example.test -c gc.auto=0 commit -qm all"""


@dataclasses.dataclass(frozen=True)
class Job:
    """Three scripts. `set_up` runs once, on the machine. `before` runs on the same side as each timed `command`."""

    measure: str
    rounds: int
    set_up: str
    before: str
    command: str


JOBS = (
    Job(
        "`pip install`",
        10,
        f"python3 -m venv .venv; cp -a .venv empty; .venv/bin/pip download -q --dest wheels {_PYTHON_PACKAGES}",
        "rm -r .venv; cp -a empty .venv",
        f".venv/bin/pip --isolated install -q --no-index --find-links wheels {_PYTHON_PACKAGES}",
    ),
    Job(
        "`npm ci`",
        10,
        f"echo {{}} > package.json; npm install {_NPM_FLAGS} --no-omit-lockfile-registry-resolved {_NPM_PACKAGES}",
        "rm -r node_modules",
        f"npm ci {_NPM_FLAGS} --offline",
    ),
    Job(f"a C build of {_C_FILES} files", 10, _C_PROJECT, "rm -f main *.o", "make -j2 CFLAGS=-O2 LDLIBS=-lm"),
    Job(f"`git status` of {_GIT_FILES:,} files", 30, _GIT_PROJECT, "git status", "git status"),
)


def everyday(server):
    for number, job in enumerate(JOBS):
        project = server.folder / f"everyday-{number}"
        project.mkdir()
        _run(project, job.set_up, os.environ)
        box = server.create(**project_spec(project))
        yield at_most(f"{job.measure} in a project box, against the machine", *job_times(job, box, project), _TARGET)
        ok(box.request("DELETE"))


def job_times(job, box, project):
    """Returns the box's and the machine's times, taken in turns. The shell measures, which leaves the request out."""
    script = f"""
        {{ {job.before}; }} >&2
        began=$EPOCHREALTIME; {job.command} >&2; echo $began $EPOCHREALTIME"""

    def in_the_box():
        request = {"argv": ["bash", "-ec", script], "timeout": _DEADLINE}
        result = ok(box.request("POST", "/shell/execute", json=request, timeout=2 * _DEADLINE))
        assert result["exit_code"] == 0, result
        return result["stdout"]

    def seconds(output):
        began, ended = map(float, output.split())
        return ended - began

    rounds = [(in_the_box(), _run(project, script, user_env())) for _ in range(job.rounds + 1)]
    return [Timing([seconds(output) for output in side]) for side in zip(*rounds[1:], strict=True)]


def _run(project, script, env):
    done = subprocess.run(["bash", "-ec", script], cwd=project, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def project_spec(project):
    return {"mounts": [{"source": str(project)}], "workspace": str(project), "user": "user"}


def project(server):
    spec = project_spec(server.workspace)
    times = medians(30, create_action(server, server.owner_token, **spec), create_action(server))
    yield at_most("a project box to its first result, against a box with no mount or user", *times)

    server.default.post("/stop")
    before = pss(server.process.pid)
    boxes = [server.create(**spec) for _ in range(20)]
    for box in boxes:
        box.output("echo hi")
    megabytes = (pss(server.process.pid, *(box.outer_pid for box in boxes)) - before) / len(boxes)
    measure = f"one of {len(boxes)} idle project boxes (PSS), with its share of the server"
    yield Figure(measure, f"{megabytes:.1f} MB", "", "", "at most 5 MB", megabytes <= 5)
    for box in boxes:
        ok(box.request("DELETE"))
